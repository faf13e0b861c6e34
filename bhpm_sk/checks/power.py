"""How often a planned study would find its true effects, and invent others."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from bhpm_sk.datasets import simulate_design
from bhpm_sk.outcomes import BayesianHierarchicalPoisson
from bhpm_sk.outcomes.effects import direction_of
from bhpm_sk.outcomes.table import encode_labels, find_roles
from bhpm_sk.parameters import Seed, check_integer, seed_sequence
from bhpm_sk.tables.columns import LABEL_ROLES, find_column
from bhpm_sk.tables.frames import Table, to_pandas


class Power(NamedTuple):
    """The result of `power`.

    Attributes
    ----------
    summary : pandas.Series
        ``power``, the share of true effects flagged in the right direction; ``true_flags`` and
        ``false_flags`` per study; the ``false_share`` of all flags; and the share of
        ``studies_with_false_flags``.
    effects : pandas.DataFrame
        Each effect's labels and ``true_rate_ratio``, and the shares of studies that flagged
        an ``increase`` and a ``decrease``.
    """

    summary: pd.Series
    effects: pd.DataFrame


def power(
    estimator: BayesianHierarchicalPoisson,
    design: Table,
    *,
    n_studies: int = 200,
    n_jobs: int | None = -1,
    random_state: Seed = None,
    **rule: Any,
) -> Power:
    """Simulate a design many times, and count the true and the false signals.

    Parameters
    ----------
    estimator : BayesianHierarchicalPoisson
        It is cloned for each study.
    design : table
        As for `bhpm_sk.datasets.simulate_design`.
    n_studies : int, default=200
        How many to simulate.
    n_jobs : int or None, default=-1
        How many joblib runs at once.
    random_state : int, Generator or RandomState, optional
        The seed.
    **rule
        The arguments of `signals`: ``threshold`` or ``fdr``, and ``overall``. A true overall
        effect is taken to be the median of the clusters' rate ratios.

    Returns
    -------
    Power
    """
    check_integer("n_studies", n_studies, 1)
    design = to_pandas(design, "design")
    seeds = seed_sequence(random_state).generate_state(n_studies)
    first = _fit(estimator, design, int(seeds[0]))
    truth = _truth(first, design, bool(rule.get("overall")))
    others = Parallel(n_jobs=n_jobs)(
        delayed(_simulate_flags)(estimator, design, int(seed), rule) for seed in seeds[1:]
    )
    flags = np.array([_flags(first, rule), *others])
    direction = np.sign(np.log(truth["true_rate_ratio"].to_numpy()).round(12))
    n_true = ((flags == direction) & (flags != 0)).sum(axis=1)
    n_false = (flags != 0).sum(axis=1) - n_true
    summary = {
        "power": n_true.mean() / np.count_nonzero(direction) if direction.any() else np.nan,
        "true_flags": n_true.mean(),
        "false_flags": n_false.mean(),
        "false_share": n_false.sum() / max((n_true + n_false).sum(), 1),
        "studies_with_false_flags": (n_false > 0).mean(),
    }
    shares = {"increase": (flags > 0).mean(axis=0), "decrease": (flags < 0).mean(axis=0)}
    return Power(pd.Series(summary), truth.assign(**shares))


def _fit(estimator: BayesianHierarchicalPoisson, design: pd.DataFrame, seed: int) -> Any:
    table = simulate_design(design, random_state=seed)
    return clone(estimator).set_params(random_state=seed).fit(table)


def _flags(model: BayesianHierarchicalPoisson, rule: dict[str, Any]) -> np.ndarray:
    return direction_of(model._with_flags(**rule)).to_numpy(np.int8)


def _simulate_flags(
    estimator: Any, design: pd.DataFrame, seed: int, rule: dict[str, Any]
) -> np.ndarray:
    return _flags(_fit(estimator, design, seed), rule)


def _truth(model: BayesianHierarchicalPoisson, design: pd.DataFrame, overall: bool) -> pd.DataFrame:
    labels = encode_labels(design, find_roles(design, model.columns, has_y=True), strict=False)
    column = find_column(design.columns, "rate_ratio")
    cells = pd.DataFrame({role: own.levels[own.codes] for role, own in labels.items()})
    cells["true_rate_ratio"] = 1.0 if column is None else design[column].to_numpy(float)
    if (cells["true_rate_ratio"][cells["treatment"] == model.baseline_] != 1).any():
        raise ValueError(f"rate_ratio must be 1 on the rows of the baseline, {model.baseline_!r}.")
    effects = model.overall_effects_ if overall else model.effects_
    keys = [role for role in effects if role in LABEL_ROLES]
    return effects[keys].join(cells.groupby(keys)["true_rate_ratio"].median(), on=keys)
