"""Simulated tables of grouped outcomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bhpm_sk.parameters import Seed, check_integer, seed_sequence
from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import find_column, require_column
from bhpm_sk.tables.frames import Table, to_pandas


class SimulatedStudy(NamedTuple):
    """A table to fit, and the effects that generated it.

    Attributes
    ----------
    table : pandas.DataFrame
        ``cluster, outcome_group, outcome, treatment, count, exposure``.
    truth : pandas.DataFrame
        The labels and ``true_rate_ratio`` of each non-baseline cell, to merge with
        ``effects_`` or ``signals()``.
    """

    table: pd.DataFrame
    truth: pd.DataFrame


def simulate_outcomes(
    *,
    n_treatments: int = 2,
    n_clusters: int = 3,
    n_groups: int = 8,
    outcomes_per_group: int = 6,
    events_per_cell: float = 40.0,
    share_affected: float = 0.05,
    rate_ratio: float = 2.5,
    frailty: float = 1.0,
    allocation_odds: float = 1.0,
    random_state: Seed = None,
) -> SimulatedStudy:
    """Simulate a study in which treatments raise the rates of a few outcomes.

    Baseline log rates vary with a standard deviation of 0.5 between outcome groups, and of
    0.5 within them. Treatments are numbered from 1, the baseline.

    Parameters
    ----------
    n_treatments, n_clusters, n_groups, outcomes_per_group : int
        The size of the table.
    events_per_cell : float, default=40
        The mean count that is expected without treatment effects.
    share_affected : float, default=0.05
        The share of outcomes that each treatment affects, in all clusters. It is rounded
        up to a whole number of outcomes.
    rate_ratio : float, default=2.5
        The effect on those outcomes.
    frailty : float, default=1
        How many times the last cluster's rates are the first's.
    allocation_odds : float, default=1
        The odds of being treated in the last cluster, and of being on the baseline in the
        first. With `frailty` this confounds: 9 means 90% treated against 10%.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    SimulatedStudy
    """
    check_integer("n_treatments", n_treatments, 2)
    check_integer("n_clusters", n_clusters, 1)
    check_integer("n_groups", n_groups, 1)
    check_integer("outcomes_per_group", outcomes_per_group, 1)
    if not 0 <= share_affected <= 1:
        raise ValueError(f"share_affected must be from 0 to 1; got {share_affected!r}.")
    if not min(events_per_cell, rate_ratio, frailty, allocation_odds) > 0:
        raise ValueError("events_per_cell, rate_ratio, frailty and allocation_odds must exceed 0.")
    rng = np.random.default_rng(seed_sequence(random_state))
    n_outcomes = n_groups * outcomes_per_group

    # Arrays are indexed [treatment, cluster, outcome].
    group_of_outcome = np.repeat(np.arange(n_groups), outcomes_per_group)
    log_rate = rng.normal(0, 0.5, n_groups)[group_of_outcome] + rng.normal(0, 0.5, n_outcomes)
    rate = np.geomspace(1, frailty, n_clusters)[:, None] * np.exp(log_rate)
    odds = np.geomspace(1 / allocation_odds, allocation_odds, n_clusters)
    shares = np.vstack([np.ones(n_clusters), *[odds] * (n_treatments - 1)])
    exposure = (1000 * n_treatments * shares / shares.sum(axis=0))[:, :, None]
    expected = exposure * rate
    expected *= events_per_cell / expected.mean()

    ratio = np.ones_like(expected)
    for of_treatment in ratio[1:]:
        n_affected = int(np.ceil(round(share_affected * n_outcomes, 9)))
        of_treatment[:, rng.choice(n_outcomes, n_affected, replace=False)] = rate_ratio

    treatment, cluster, outcome = np.indices(ratio.shape).reshape(3, -1)
    labels = pd.DataFrame(
        {
            "cluster": numbered("cluster", n_clusters)[cluster],
            "outcome_group": numbered("group", n_groups)[group_of_outcome[outcome]],
            "outcome": numbered("outcome", n_outcomes)[outcome],
            "treatment": treatment + 1,
        }
    )
    table = labels.assign(
        count=rng.poisson(expected * ratio).ravel(), exposure=exposure[treatment, cluster, 0]
    )
    truth = labels.assign(true_rate_ratio=ratio.ravel())[treatment > 0]
    return SimulatedStudy(table, truth.reset_index(drop=True))


def simulate_design(design: Table, *, random_state: Seed = None) -> pd.DataFrame:
    """Simulate the counts of a planned study.

    Parameters
    ----------
    design : table
        The table that the study will give, with ``rate`` in place of ``count``: the baseline's
        rate per unit of exposure in the row's cluster and outcome. An optional ``rate_ratio``
        multiplies it, and is 1 on the baseline's rows and wherever there is no effect.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    pandas.DataFrame
        The design with ``count`` in place of those two.
    """
    frame = to_pandas(design, "design")
    names = [require_column(frame.columns, name) for name in ("exposure", "rate")]
    names += filter(None, [find_column(frame.columns, "rate_ratio")])
    expected = np.prod([validation.as_exposures(frame[name]) for name in names], axis=0)
    counts = np.random.default_rng(seed_sequence(random_state)).poisson(expected)
    return frame.drop(columns=names[1:]).assign(count=counts)


def numbered(stem: str, size: int) -> pd.Index:
    """Return labels such as outcome_01, which sort in order."""
    return pd.Index([f"{stem}_{number:0{len(str(size))}}" for number in range(1, size + 1)])
