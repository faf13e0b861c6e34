"""Simulated infections in hospitals."""

import numpy as np
import pandas as pd

from bhpm_sk.datasets.outcomes import numbered
from bhpm_sk.parameters import Seed, check_integer, seed_sequence


def simulate_hospitals(
    *, n_hospitals: int = 60, n_years: int = 5, shape: float = 12.0, random_state: Seed = None
) -> pd.DataFrame:
    """Simulate yearly infections in hospitals of very different sizes.

    The rate is about 2 per 1,000 bed-days. It is 40% higher in teaching hospitals, varies
    between six regions, and falls by 5% a year.

    Parameters
    ----------
    n_hospitals, n_years : int
        The size of the table.
    shape : float, default=12
        Of the gamma distribution of what is left: each hospital's own factor.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    pandas.DataFrame
        ``hospital, region, teaching, year, exposure, count, true_rate``, with exposure in
        thousands of bed-days.
    """
    check_integer("n_hospitals", n_hospitals, 1)
    check_integer("n_years", n_years, 1)
    rng = np.random.default_rng(seed_sequence(random_state))
    region, teaching = rng.integers(0, 6, n_hospitals), rng.random(n_hospitals) < 0.3
    own = rng.gamma(shape, 1 / shape, n_hospitals) * rng.lognormal(0, 0.15, 6)[region]
    hospital, year = np.indices((n_hospitals, n_years)).reshape(2, -1)
    rate = 2 * (own * 1.4**teaching)[hospital] * 0.95**year
    exposure = rng.lognormal(0.5, 1.2, n_hospitals)[hospital]
    return pd.DataFrame(
        {
            "hospital": numbered("hospital", n_hospitals)[hospital],
            "region": numbered("region", 6)[region[hospital]],
            "teaching": teaching[hospital],
            "year": 2020 + year,
            "exposure": exposure,
            "count": rng.poisson(rate * exposure),
            "true_rate": rate,
        }
    )
