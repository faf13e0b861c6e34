"""Comparing counts with replicates of them, a few replicates at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from bhpm_sk.checks.fitted import Array, Fitted
from bhpm_sk.predictive import Rows
from bhpm_sk.tables.labels import Labels, encode
from bhpm_sk.tables.positions import find, require
from bhpm_sk.threads import map_chunks

Statistics = Mapping[str, Callable[[Array], float]]
LARGEST_TALLIED_COUNT = 60
MAX_GROUPS = 10_000
_VALUES_IN_MEMORY = 20_000_000


@dataclass(frozen=True)
class Comparison:
    """Each array is indexed [observed or replicated, draw, ...]; and sums add over folds."""

    n_rows: int
    sums: dict[str, Array]
    maximum: Array
    own: dict[str, Array]  # the user's statistics
    totals: dict[Any, Array]  # by group

    @classmethod
    def pool(cls, folds: Sequence[Self]) -> Self:
        """Join the comparisons of different rows."""
        totals: dict[Any, Array] = {}
        for fold in folds:
            totals |= {group: totals.get(group, 0) + total for group, total in fold.totals.items()}
        return cls(
            sum(fold.n_rows for fold in folds),
            {name: np.sum([fold.sums[name] for fold in folds], axis=0) for name in folds[0].sums},
            np.max([fold.maximum for fold in folds], axis=0),
            {name: np.mean([fold.own[name] for fold in folds], axis=0) for name in folds[0].own},
            totals,
        )


def groups_of(rows: Rows, by: Any) -> Labels:
    """Code the column to total by, or by default the rows' treatment or size."""
    frame = rows.frame
    if by is not None:
        labels = encode(frame[require(frame.columns, by)], missing_label="missing")
        if len(labels.levels) > MAX_GROUPS:
            raise ValueError(f"Column {by!r} has more than the limit of {MAX_GROUPS:,} groups.")
        return labels
    # The model may well have ignored the exposure, which is then what to look at.
    column = find(frame.columns, "exposure") if rows.exposure_column is None else None
    size = pd.Series(rows.exposure) if column is None else pd.to_numeric(frame[column])
    quarter = (4 * (size.rank().to_numpy() - 0.5) / len(size)).astype(np.intp).clip(0, 3)
    names = ["least", "less", "more", "most"]
    if size.nunique() < 2:
        return Labels(0 * quarter, pd.Index(["all"]))
    return Labels(quarter, pd.Index([f"{name} exposure" for name in names]))


def replicate(
    fitted: Fitted,
    *,
    by: Any,
    statistics: Statistics,
    n_draws: int,
    rng: np.random.Generator,
    interval: Array | None = None,
) -> tuple[Comparison, Array]:
    """Return the comparison, and each row's randomised quantile residual.

    For held-out rows, `interval` has the limits whose coverage is to be counted.
    """
    model, rows = fitted.model, fitted.rows
    used = np.flatnonzero(~np.isnan(fitted.counts))
    counts, groups = fitted.counts[used], groups_of(rows, by)
    membership = sparse.csr_array(
        (np.ones(len(used)), (groups.codes[used], np.arange(len(used)))),
        (len(groups.levels), len(used)),
    )
    limits = None if interval is None else interval[used]
    is_fitted = interval is None and fitted.is_training_data
    predicted = None if is_fitted else model.predict(fitted.table)

    def describe(sets: Array) -> dict[str, Array]:
        """Take the statistics of data sets, indexed [row, set]."""
        tallies = map_chunks(lambda own: _tally(sets[own]), len(sets), sets.shape[1], model.n_jobs)
        result: dict[str, Any] = {"frequencies": sum(tallies, _tally(sets[:0]))}
        if limits is not None:
            result["covered"] = ((limits[:, :1] <= sets) & (sets <= limits[:, 1:])).sum(axis=0)
        result |= {"maximum": sets.max(axis=0, initial=0), "totals": (membership @ sets).T}
        return result | {
            f"own {n}": np.array([f(s) for s in sets.T], float) for n, f in statistics.items()
        }

    samples = np.resize(rng.permutation(rows.n_samples), n_draws)
    n_batches = min(-(-n_draws * max(len(used), 1) // _VALUES_IN_MEMORY), n_draws)
    batches, scatters, below, equal = [], [], np.zeros(len(used)), np.zeros(len(used))
    for batch in np.array_split(samples, n_batches):
        own_rows, seed = fitted.rows_under(batch), int(rng.integers(2**63))
        sets, scatter = _draw(own_rows, used, counts, predicted, seed, model.n_jobs)
        below += np.count_nonzero(sets < counts[:, None], axis=1)
        equal += np.count_nonzero(sets == counts[:, None], axis=1)
        batches.append(describe(sets))
        scatters.append(scatter)

    both = {}
    for name, observed in describe(counts[:, None]).items():
        replicated = np.concatenate([batch[name] for batch in batches])
        both[name] = np.array(np.broadcast_arrays(observed, replicated), dtype=float)
    own = {name: both.pop(f"own {name}") for name in statistics}
    totals = dict(zip(groups.levels, np.moveaxis(both.pop("totals"), 2, 0), strict=True))
    maximum, residuals = both.pop("maximum"), np.full(len(rows), np.nan)
    both["scatter"] = np.concatenate(scatters, axis=1)
    residuals[used] = special.ndtri((below + (equal + 1) * rng.random(len(used))) / (n_draws + 1))
    return Comparison(len(used), both, maximum, own, totals), residuals


def _tally(sets: Array) -> NDArray[np.intp]:
    """Return how often each count occurs in each set, the large ones together in a last bin."""
    n_bins, n_sets = LARGEST_TALLIED_COUNT + 2, sets.shape[1]
    bins = np.minimum(sets, n_bins - 1).astype(np.intp)
    bins += n_bins * np.arange(n_sets)
    return np.bincount(bins.ravel(), minlength=n_bins * n_sets).reshape(n_sets, n_bins)


def _draw(
    rows: Rows,
    used: NDArray[np.intp],
    counts: Array,
    predicted: Array | None,
    seed: int,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Return a replicate per sample, and the scatter of the counts and of the replicates.

    New rows scatter about what was `predicted`, and fitted ones about each sample's mean.
    """
    sets = np.empty((len(used), rows.n_samples))

    def fill(some: slice) -> Array:
        own = used[some]
        if predicted is None:
            law, typical = rows.replicate(own)
            centre = typical.mean_at_risk().clip(max=1e18)
        else:
            law, centre = rows.law(own, rows.exposure[own]), predicted[own, None]
        sets[some] = law.sample(np.random.default_rng([seed, some.start]))
        root = np.broadcast_to(np.sqrt(centre + 0.125), law.log_rate.shape)
        both, is_inflated = (counts[some, None], sets[some]), law.zero_prob is not None
        return np.array([_scatter(values, root, is_inflated) for values in both])

    parts = map_chunks(fill, len(used), rows.n_samples, n_jobs)
    return sets, sum(parts, np.zeros((2, rows.n_samples, 2)))


def _scatter(counts: Array, root_of_centre: Array, is_inflated: bool) -> Array:
    """Return by sample the sum of squared residuals, about 1 each for a Poisson, and their number.

    Under zero inflation the zeros are left out, since they would drown the rest.
    """
    residuals = np.sqrt(counts + 0.375) - root_of_centre
    number = np.full(residuals.shape[1], len(residuals))
    if is_inflated:
        residuals *= counts > 0
        number[:] = np.count_nonzero(counts, axis=0)
    return np.column_stack([4 * np.einsum("ij,ij->j", residuals, residuals), number])
