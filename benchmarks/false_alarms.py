"""How often the checks raise an alarm on data from the right model, and what intervals cover."""

from typing import Any

import numpy as np
import pandas as pd
from common import show
from regression_cases import crossed

from bhpm_sk import GammaPoissonShrinkage, HierarchicalPoissonRegressor, checks


def check(model: Any, table: Any, seed: int) -> dict[str, Any]:
    """Return the verdicts on one data set."""
    fitted = checks.predictive_check(model.fit(table), table, random_state=seed)
    held_out = checks.cross_validated_check(model, table, cv=3, n_draws=400, random_state=seed)
    return {
        "model": type(model).__name__,
        "alarms": bool(fitted.misfits),
        "held-out alarms": bool(held_out.misfits),
        "coverage": held_out.coverage,
        "randomised coverage": np.mean(np.abs(held_out.residuals) < 1.645),
    }


if __name__ == "__main__":
    rows = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        size = rng.lognormal(2, 1, 80)
        units = {"exposure": size, "count": rng.poisson(size * rng.gamma(4, 0.25, 80))}
        rows.append(check(GammaPoissonShrinkage(random_state=0), units, seed))
        regressor = HierarchicalPoissonRegressor(random_effects=["a", "b"], random_state=0)
        rows.append(check(regressor, crossed(400, 15, seed), seed))
    means = pd.DataFrame(rows).groupby("model", as_index=False).mean()
    show("Shares of 100 data sets", means.to_dict("records"))
