"""Simulated visits to a doctor."""

import numpy as np
import pandas as pd

from bhpm_sk.datasets.outcomes import numbered
from bhpm_sk.parameters import Seed, check_integer, seed_sequence


def simulate_visits(
    *,
    n_regions: int = 7,
    people_per_cell: int = 30,
    n_missing_cells: int = 5,
    zero_prob: float = 0.2,
    dispersion: float = 5.0,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Simulate yearly visits by region and age group, where whole cells are missing.

    The log rate is U-shaped in age, and varies between regions with a standard deviation
    of 0.15.

    Parameters
    ----------
    n_regions, people_per_cell, n_missing_cells : int
        The size of the table, which has ten age groups.
    zero_prob : float, default=0.2
        The share of people who never attend.
    dispersion : float, default=5
        Of the others' negative binomial counts; infinite for Poisson counts.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    pandas.DataFrame
        ``region, age_group, count``, with a row per person and NaN in the missing cells.
    """
    check_integer("n_regions", n_regions, 1)
    check_integer("people_per_cell", people_per_cell, 1)
    check_integer("n_missing_cells", n_missing_cells, 0, 10 * n_regions - 1)
    rng = np.random.default_rng(seed_sequence(random_state))
    cell = np.arange(10 * n_regions).repeat(people_per_cell)
    region, decade = np.divmod(cell, 10)
    mean = np.exp(1.2 + 0.06 * (decade - 3.5) ** 2 + rng.normal(0, 0.15, n_regions)[region])
    if np.isfinite(dispersion):
        mean *= rng.gamma(dispersion, 1 / dispersion, len(cell))
    counts = rng.poisson(mean * (rng.random(len(cell)) >= zero_prob)).astype(float)
    counts[np.isin(cell, rng.choice(10 * n_regions, n_missing_cells, replace=False))] = np.nan
    ages = pd.Index([f"{age}-{age + 9}" for age in range(0, 100, 10)])
    return pd.DataFrame(
        {
            "region": numbered("region", n_regions)[region],
            "age_group": ages[decade],
            "count": counts,
        }
    )
