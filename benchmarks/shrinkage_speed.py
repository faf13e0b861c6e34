"""Time GammaPoissonShrinkage at several sizes, and beside PyMC with nutpie if installed.

Our draws are independent. We are charged for the whole fit, its table of rates included, and
for drawing every unit's rate; the peer for its kept draws only.
"""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import peak_megabytes, show, worst_ess
from peers import pymc_models

from bhpm_sk import GammaPoissonShrinkage
from bhpm_sk.datasets import simulate_hospitals


def our_efficiency(n_draws: int) -> float:
    """Return effective draws per CPU-second at 100 units: the best of five runs."""
    table, seconds = simulate_hospitals(n_hospitals=100, n_years=1, random_state=0), []
    for _ in range(5):
        start = time.process_time()
        model = GammaPoissonShrinkage(n_draws=n_draws, random_state=1).fit(table)
        rates = model._posterior.samples("lambda", np.arange(100))
        seconds.append(time.process_time() - start)
    draws = np.dstack([model._posterior.draws, rates.T.reshape(4, -1, 100)])
    return worst_ess(draws) / min(seconds)


def fit_at(n_units: int) -> dict[str, object]:
    """Return the time and memory of a default fit."""
    table = simulate_hospitals(n_hospitals=n_units, n_years=1, random_state=0)
    start = time.perf_counter()
    GammaPoissonShrinkage(unit="hospital", random_state=1).fit(table)
    return {"units": n_units, "seconds": time.perf_counter() - start, "MB": peak_megabytes()}


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        show("The default fit", list(pool.map(fit_at, [100, 10_000, 100_000, 1_000_000])))
    ours, peer = {n: our_efficiency(n) for n in (4000, 100_000)}, np.nan
    if pymc_models.IS_INSTALLED:
        hospitals = simulate_hospitals(n_hospitals=100, n_years=1, random_state=0)
        names = ["log_shape", "log_mean", "lambda"]
        peer = pymc_models.sample(pymc_models.shrinkage(hospitals), names, 5000)[0]
    else:
        print("PyMC with nutpie is absent.")
    rows = [{"draws": n, "ours": x, "nutpie": peer, "ratio": x / peer} for n, x in ours.items()]
    show("Effective draws of the worst parameter per CPU-second, 100 units", rows)
