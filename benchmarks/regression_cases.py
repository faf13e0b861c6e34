"""The regressions that the benchmarks fit: a table and the estimator's parameters."""

from typing import Any

import numpy as np
import pandas as pd
from common import reference_data

from bhpm_sk import read_table

CASES = ["gp_visits", "nmes1988", "salamanders", "crossed"]


def crossed(n_rows: int, n_levels: int, seed: int = 0) -> pd.DataFrame:
    """Simulate Poisson counts with two crossed factors and a predictor."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, n_levels, (2, n_rows))
    x = rng.normal(size=n_rows)
    effects = rng.normal(0, [[0.5], [0.3]], (2, n_levels))
    count = rng.poisson(np.exp(0.5 + 0.2 * x + effects[0, a] + effects[1, b]))
    return pd.DataFrame({"a": a, "b": b, "x": x, "count": count})


def load(case: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a case's table, with its counts in the column ``count``, and its model."""
    if case == "crossed":
        return crossed(100_000, 1000), {"random_effects": ["a", "b"]}
    table = read_table(reference_data() / case / f"{case}.csv").rename(columns={"visits": "count"})
    zero = ["hospital", "chronic", "insurance", "school", "gender"]
    return table.dropna(subset="count"), {
        "gp_visits": {
            "fixed_effects": [],
            "random_effects": ["region", "age_group"],
            "zero_inflated": True,
        },
        "nmes1988": {
            "fixed_effects": ["health", *zero],
            "family": "negative_binomial",
            "zero_inflated": zero,
        },
        "salamanders": {
            "fixed_effects": ["mined"],
            "random_effects": ["site", "spp"],
            "zero_inflated": True,
        },
    }[case]
