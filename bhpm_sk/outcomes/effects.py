"""Tables of treatment effects, and which of them are signals."""

import numpy as np
import pandas as pd

from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.outcomes.table import Cells
from bhpm_sk.tables.labels import sum_by

DEFAULT_THRESHOLD = 0.95
#: Without this floor, strong signals would earn room under the rate for very weak ones.
LEAST_EVIDENCE = 0.9


def tabulate_effects(
    cells: Cells, posterior: Posterior, name: str, n_jobs: int | None
) -> pd.DataFrame:
    """Return a row per estimable member of theta, or of phi, sorted by its labels."""
    layout, estimates = posterior.layout, posterior.estimates
    variable, prefix = layout[name], "overall " if name == "phi" else ""
    codes = {key: own for key in cells.levels if (own := variable.codes.get(key)) is not None}
    order = np.lexsort(list(codes.values())[::-1])
    members = order[variable.reported[order]]
    member_of_cell = variable.find(cells.effect_codes())

    def total(values: np.ndarray) -> np.ndarray:
        """Add up the cells that have exposure on both sides."""
        by_cell = np.broadcast_to(values, cells.count[1:].shape).ravel()
        return sum_by(member_of_cell, by_cell * cells.estimable)[members]

    def of(name: str, statistic: np.ndarray) -> np.ndarray:
        return np.asarray(statistic[layout[name].span][members])

    names = [p for p in ("p_increase", "p_null", "p_decrease", "p_departs") if prefix + p in layout]
    probabilities = {p: of(prefix + p, estimates.mean).clip(0, 1) for p in names}
    probabilities.setdefault("p_null", np.zeros(len(members)))
    probabilities.setdefault("p_decrease", 1 - probabilities["p_increase"])
    ratio, low, high = np.exp(posterior.quantiles(name, members, [0.5, 0.025, 0.975], n_jobs)).T
    return pd.DataFrame(
        {
            **{key: cells.levels[key][own[members]] for key, own in codes.items()},
            "count": total(cells.count[1:]).astype(np.int64),
            "exposure": total(cells.exposure[1:]),
            "baseline_count": total(cells.count[0]).astype(np.int64),
            "baseline_exposure": total(cells.exposure[0]),
            "theta_mean": of(name, estimates.mean),
            "theta_sd": of(name, estimates.sd),
            "rate_ratio": ratio,
            "rate_ratio_low": low,
            "rate_ratio_high": high,
            **probabilities,
            "mcse": np.max([of(prefix + p, estimates.mcse) for p in names], axis=0),
        }
    )


def list_not_estimable(cells: Cells) -> pd.DataFrame:
    """Return every treatment, cluster and outcome that has no effect to report, and why."""
    levels = cells.levels
    exposed = np.zeros((len(cells.count), len(levels["cluster"]), len(levels["outcome"])), bool)
    exposed[:, cells.pairs["cluster"], cells.pairs["outcome"]] = cells.exposure > 0
    treatment, cluster, outcome = np.nonzero(~(exposed[1:] & exposed[0]))
    reasons = np.array(["no exposure", "no baseline exposure", "no treatment exposure"])
    reason = exposed[treatment + 1, cluster, outcome] + 2 * exposed[0, cluster, outcome]
    return pd.DataFrame(
        {
            "treatment": levels["treatment"][treatment],
            "cluster": levels["cluster"][cluster],
            "outcome_group": levels["outcome_group"][cells.group_of_outcome()[outcome]],
            "outcome": levels["outcome"][outcome],
            "reason": reasons[reason],
        }
    )


def evidence_of(effects: pd.DataFrame) -> pd.Series:
    """Return the probability of each effect's likelier direction."""
    return np.maximum(effects["p_increase"], effects["p_decrease"])


def direction_of(effects: pd.DataFrame) -> pd.Series:
    """Return 1 for each ``signal`` of an increase, -1 for one of a decrease, and otherwise 0."""
    return np.sign(effects["p_increase"] - effects["p_decrease"]) * effects["signal"]


def select_signals(
    effects: pd.DataFrame, threshold: float | None = None, fdr: float | None = None
) -> pd.DataFrame:
    """Return the flagged rows, strongest first."""
    if threshold is not None and fdr is not None:
        raise ValueError("Give either threshold or fdr, not both.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a probability, such as 0.95; got {threshold!r}.")
    if fdr is not None and not 0 < fdr < 1:
        raise ValueError(f"fdr must be between 0 and 1, such as 0.05; got {fdr!r}.")

    evidence = evidence_of(effects).to_numpy()
    # Among effects that are certain, the clearest comes first.
    clarity = (effects["theta_mean"].abs() / effects["theta_sd"]).to_numpy()
    order = np.lexsort([-clarity, -evidence.round(12)])
    evidence = evidence[order]
    if fdr is None:
        flagged = evidence > (DEFAULT_THRESHOLD if threshold is None else threshold)
    else:
        false_share = np.cumsum(1 - evidence) / np.arange(1, len(evidence) + 1)
        flagged = (false_share <= fdr) & (evidence >= LEAST_EVIDENCE)
    return effects.iloc[order[flagged]]
