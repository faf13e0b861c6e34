"""Which signals rest on the prior."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from bhpm_sk.checks.fitted import join
from bhpm_sk.outcomes import BayesianHierarchicalPoisson, OutcomePriors
from bhpm_sk.tables.columns import LABEL_ROLES


def prior_sensitivity(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    priors: Mapping[str, OutcomePriors] | None = None,
    n_jobs: int | None = None,
    **rule: Any,
) -> pd.DataFrame:
    """Refit under other priors, and show which signals come or go.

    Parameters
    ----------
    model : fitted BayesianHierarchicalPoisson, or a pipeline that ends in one
        The fit to question.
    X, y
        What it was fitted to.
    priors : dict, optional
        From names to `OutcomePriors`. By default the slab is half and twice as wide and, with
        a point mass, zero effects are expected much more and much less often.
    n_jobs : int, optional
        How many fits joblib runs at once.
    **rule
        The arguments of `signals`: ``threshold`` or ``fdr``, and ``overall``.

    Returns
    -------
    pandas.DataFrame
        A row per effect that any prior flags: its labels; its evidence ``as fitted`` and under
        each other prior; whether it is a ``signal`` as fitted; and under which that ``changes``.
    """
    fitted = join(model, X, y)
    if not isinstance(fitted.model, BayesianHierarchicalPoisson) or not fitted.is_training_data:
        raise ValueError("Pass a BayesianHierarchicalPoisson, and the rows that it was fitted to.")
    priors = _alternatives(fitted.model) if priors is None else priors
    refits = Parallel(n_jobs=n_jobs)(
        delayed(_evidence)(clone(fitted.model).set_params(priors=own), rule, fitted.table, y)
        for own in priors.values()
    )
    fits = [_evidence(fitted.model, rule), *refits]
    results = dict(zip(["as fitted", *priors], fits, strict=True))
    evidence = pd.DataFrame({name: own["evidence"] for name, own in results.items()})
    flagged = pd.DataFrame({name: own["signal"] for name, own in results.items()})
    evidence, flagged = evidence[flagged.any(axis=1)], flagged[flagged.any(axis=1)]
    differs = flagged.ne(flagged["as fitted"], axis="index").to_numpy()
    changes = [", ".join(flagged.columns[row]) for row in differs]
    table = evidence.assign(signal=flagged["as fitted"], changes=changes)
    return table.sort_values("as fitted", ascending=False).reset_index()


def _alternatives(model: BayesianHierarchicalPoisson) -> dict[str, OutcomePriors]:
    own = model.priors or OutcomePriors()
    factors: dict[str, dict[str, float]] = {
        "narrower slab": {"sigma2_theta_scale": 0.25},
        "wider slab": {"sigma2_theta_scale": 4},
    }
    if model.point_mass:
        factors["more zeros"] = {"alpha_pi_rate": 0.1, "alpha_pi": 10}
        factors["fewer zeros"] = {"beta_pi_rate": 0.1, "alpha_pi_rate": 10, "beta_pi": 10}
    return {
        name: clone(own).set_params(**{key: getattr(own, key) * by for key, by in changes.items()})
        for name, changes in factors.items()
    }


def _evidence(model: BayesianHierarchicalPoisson, rule: dict[str, Any], *data: Any) -> pd.DataFrame:
    """Return every effect's evidence and flag, after fitting to any data given."""
    if data:
        model.fit(*data)
    table = model._with_flags(**rule)
    return table.set_index([role for role in LABEL_ROLES if role in table])
