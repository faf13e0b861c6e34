"""Simulated patient records."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from bhpm_sk.datasets.outcomes import numbered
from bhpm_sk.parameters import Seed, check_integer, seed_sequence


class SimulatedCohort(NamedTuple):
    """The three tables of `PatientRecords`, in the order that it takes them."""

    episodes: pd.DataFrame
    events: pd.DataFrame
    patients: pd.DataFrame


def simulate_cohort(
    *,
    n_patients: int = 20_000,
    n_outcomes: int = 12,
    rate_ratio: float = 2.0,
    share_switching: float = 0.2,
    random_state: Seed = None,
) -> SimulatedCohort:
    """Simulate a cohort in which age drives both the choice of drug and one outcome.

    Older patients more often get the drug ``"new"`` than ``"old"``. The rate of the first
    outcome doubles with every 15 years of age, and owes nothing to the drug. The rate of the
    last is `rate_ratio` times as high on ``"new"``. The others depend on neither.

    Parameters
    ----------
    n_patients, n_outcomes : int
        The size of the cohort. Outcomes come in groups of four.
    rate_ratio : float, default=2
        The one true effect.
    share_switching : float, default=0.2
        The share of patients who go on to the other drug, after a gap.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    SimulatedCohort
    """
    check_integer("n_patients", n_patients, 1)
    check_integer("n_outcomes", n_outcomes, 2)
    rng = np.random.default_rng(seed_sequence(random_state))
    age = rng.uniform(40, 90, n_patients)
    entry = rng.integers(0, 4 * 365, n_patients)
    starts_on_new = rng.random(n_patients) < expit((age - 65) / 10)

    switching = np.flatnonzero(rng.random(n_patients) < share_switching)
    patient = np.concatenate([np.arange(n_patients), switching])
    is_new = np.concatenate([starts_on_new, ~starts_on_new[switching]])
    days = rng.integers(30, 700, len(patient))
    restart = entry[switching] + days[switching] + rng.integers(1, 60, len(switching))
    start = np.concatenate([entry, restart])

    yearly_rate = np.full((len(patient), n_outcomes), 0.04)
    yearly_rate[:, 0] *= 2 ** ((age[patient] - 65) / 15)
    yearly_rate[is_new, -1] *= rate_ratio
    counts = rng.poisson(yearly_rate * days[:, None] / 365.25)
    episode, outcome = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), n_outcomes)
    episodes = {
        "patient": patient + 1,
        "treatment": np.where(is_new, "new", "old"),
        "start": _dates(start),
        "end": _dates(start + days - 1),
    }
    events = {
        "patient": patient[episode] + 1,
        "outcome_group": numbered("group", -(-n_outcomes // 4))[outcome // 4],
        "outcome": numbered("outcome", n_outcomes)[outcome],
        "date": _dates(start[episode] + rng.integers(0, days[episode])),
    }
    patients = {
        "patient": np.arange(n_patients) + 1,
        "sex": rng.choice(["F", "M"], n_patients),
        "birth_date": _dates(entry - (age * 365.25).astype(int)),
        "observed_from": _dates(entry - rng.integers(0, 3000, n_patients)),
        "observed_to": _dates(entry + 1500),
    }
    return SimulatedCohort(*map(pd.DataFrame, (episodes, events, patients)))


def _dates(days: ArrayLike) -> pd.DatetimeIndex:
    return pd.to_datetime(days, unit="D", origin="2015-01-01")
