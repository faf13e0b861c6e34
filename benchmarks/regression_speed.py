"""Time HierarchicalPoissonRegressor beside PyMC with nutpie, if installed, and compare them.

The measure is effective draws of the worst parameter per CPU-second of kept sweeps. The peer
gets the best of centred and non-centred effects and of two mass matrices. "rms z" and "max z"
are the differences of all posterior means, in Monte Carlo errors.
"""

import argparse
import time

import numpy as np
from common import show, worst_ess
from peers import pymc_models
from regression_cases import CASES, crossed, load

from bhpm_sk import HierarchicalPoissonRegressor, available_instruction_sets
from bhpm_sk.mcmc._diagnostics import monte_carlo_error


def compare(case: str, with_peer: bool, target_accept: float) -> dict[str, object]:
    """Return one case's figures."""
    table, parameters = load(case)
    row: dict[str, object] = {"case": case}
    n_draws = 1000 if case == "crossed" else 20_000
    for build in reversed(available_instruction_sets()):
        model = HierarchicalPoissonRegressor(
            **parameters, n_draws=n_draws, instruction_set=build, random_state=1
        ).fit(table)
        posterior = model.to_arviz()["posterior"]
        names = list(posterior.data_vars)
        ours = np.dstack([posterior[name].values.reshape(4, n_draws, -1) for name in names])
        ran = model.diagnostics_
        row[build] = speed = worst_ess(ours) / (
            ran.cpu_seconds * n_draws / (n_draws + ran.n_warmup)
        )
    start = time.perf_counter()
    HierarchicalPoissonRegressor(**parameters, random_state=1).fit(table)
    row["default fit s"] = time.perf_counter() - start
    if with_peer:
        forms = [True, False] if "random_effects" in parameters else [True]
        models = (pymc_models.regression(table, parameters, centred) for centred in forms)
        runs = [
            pymc_models.sample(m, names, 400 if case == "crossed" else 2000, target_accept)
            for m in models
        ]
        peer, theirs = max(runs, key=lambda run: run[0])
        error = np.hypot(monte_carlo_error(ours), monte_carlo_error(theirs))
        z = (ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / error
        row |= {"nutpie": peer, "ratio": speed / peer}
        row |= {"rms z": np.sqrt(np.mean(z**2)), "max z": np.abs(z).max()}
    return row


def scale(n_rows: int, n_levels: int) -> dict[str, object]:
    """Return the cost of a sweep with two crossed factors."""
    table = crossed(n_rows, n_levels)
    start = time.perf_counter()
    model = HierarchicalPoissonRegressor(random_effects=["a", "b"], random_state=1).fit(table)
    ran = model.diagnostics_
    per_row = 1e9 * ran.cpu_seconds / (ran.n_chains * (ran.n_warmup + ran.n_sweeps) * n_rows)
    row = {"rows": n_rows, "levels": n_levels, "ns per row and sweep": per_row}
    return row | {"default fit s": time.perf_counter() - start, "converged": ran.converged}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--without-pymc", action="store_true")
    parser.add_argument("--target-accept", type=float, default=0.8, help="the peer's")
    options = parser.parse_args()
    if options.scaling:
        sizes = [(10_000, 100), (100_000, 1000), (1_000_000, 1000), (1_000_000, 10_000)]
        show("Two crossed factors", [scale(*size) for size in sizes])
    else:
        with_peer = pymc_models.IS_INSTALLED and not options.without_pymc
        if not with_peer:
            print("PyMC with nutpie is absent or not wanted: timing bhpm_sk alone.")
        show(
            "Effective draws per CPU-second",
            [compare(c, with_peer, options.target_accept) for c in options.cases],
        )
