"""Rates of any arm, and comparisons of any two, by cluster or standardised over clusters."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc import draw_statistics
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.outcomes.table import Cells
from bhpm_sk.tables import validation
from bhpm_sk.tables.labels import alike, encode, name_some, sum_by
from bhpm_sk.threads import chunks

Array = NDArray[np.float64]


@dataclass(frozen=True)
class _Sets:
    """Sets of pairs, end to end, each with weights that add up to 1."""

    labels: pd.DataFrame
    pairs: NDArray[np.intp]
    owner: NDArray[np.intp]
    weights: Array


@dataclass(frozen=True)
class Rates:
    """Events `per` so much exposure, with intervals of probability `prob`."""

    cells: Cells
    posterior: Posterior
    per: float
    prob: float
    weights: Mapping[Hashable, float] | None

    def __post_init__(self) -> None:
        draw_statistics.check_prob(self.prob)
        if not 0 < self.per < np.inf:
            raise ValueError(f"per must be an amount of exposure, such as 1000; got {self.per!r}.")

    def arm(self, label: Hashable) -> int:
        """Return a treatment's position."""
        arm = int(encode(pd.Series([label], name="treatment")).codes_among(self.cells.arms)[0])
        if arm < 0:
            raise ValueError(f"There is no treatment {label!r} among {name_some(self.cells.arms)}.")
        return arm

    def standardised(self) -> pd.DataFrame:
        """Return each arm's rate of each outcome, over the clusters that all its arms have."""
        exposed, outcome = self.cells.exposure > 0, self.cells.pairs["outcome"]
        has_outcome = np.array([sum_by(outcome, own)[outcome] > 0 for own in exposed])
        is_common, tables = (exposed == has_outcome).all(axis=0), []
        for arm, label in enumerate(self.cells.arms):
            sets = self._sets(np.asarray(exposed[arm] & is_common), by_cluster=False)
            table = sets.labels.join(self._totals(sets, arm))
            table.insert(0, "treatment", label)
            table["crude_rate"] = self.per * _crude_rate(table)
            limits = [self._interval(rates) for rates in self._draws(sets, arm)]
            table[_with_limits("rate")] = np.vstack([np.empty((0, 3)), *limits])
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def contrast(
        self, arm: int, other: int, by_cluster: bool, exceeding: float | None
    ) -> pd.DataFrame:
        """Compare two arms wherever both have exposure."""
        sets = self._sets(self.cells.exposure[[arm, other]].min(axis=0) > 0, by_cluster)
        own, theirs = self._totals(sets, arm), self._totals(sets, other)
        table = sets.labels.join([own, theirs.add_prefix("comparator_")])
        table.insert(0, "treatment", self.cells.arms[arm])
        table.insert(1, "comparator", self.cells.arms[other])
        table["crude_rate_ratio"] = _crude_rate(own) / _crude_rate(theirs)
        figures = [np.empty((0, 7))]
        for first, second in zip(self._draws(sets, arm), self._draws(sets, other), strict=True):
            ratio, difference = first / second, first - second
            above = (ratio > (exceeding or 1)).mean(axis=1, keepdims=True)
            figures.append(np.hstack([self._interval(ratio), self._interval(difference), above]))
        names = [*_with_limits("rate_ratio"), *_with_limits("rate_difference")]
        table[[*names, "p_exceeds"]] = np.vstack(figures)
        return table.drop(columns=["p_exceeds"] if exceeding is None else [])

    def _sets(self, is_usable: NDArray[np.bool_], by_cluster: bool) -> _Sets:
        cells, weights = self.cells, self.cells.exposure.sum(axis=0)
        if self.weights is not None and not by_cluster:
            given = pd.Series(self.weights, name="weights")
            position = encode(pd.Series(cells.levels["cluster"])).codes_among(given.index)
            if (position < 0).any():
                raise ValueError(
                    f"weights lacks {name_some(cells.levels['cluster'][position < 0])}."
                )
            weights = validation.as_exposures(given)[position][cells.pairs["cluster"]]
        pairs = np.flatnonzero(is_usable & (weights > 0))
        keys = ["cluster", "outcome_group", "outcome"][0 if by_cluster else 1 :]
        owner, example = alike([cells.pairs[key][pairs] for key in keys], len(pairs))
        labels = {key: cells.levels[key][cells.pairs[key][pairs[example]]] for key in keys}
        order = np.argsort(owner, kind="stable")
        pairs, owner = pairs[order], owner[order]
        shares = weights[pairs] / sum_by(owner, weights[pairs])[owner]
        return _Sets(pd.DataFrame(labels), pairs, owner, shares)

    def _totals(self, sets: _Sets, arm: int) -> pd.DataFrame:
        count = sum_by(sets.owner, self.cells.count[arm, sets.pairs]).astype(np.int64)
        exposure = sum_by(sets.owner, self.cells.exposure[arm, sets.pairs])
        return pd.DataFrame({"count": count, "exposure": exposure})

    def _draws(self, sets: _Sets, arm: int) -> Iterator[Array]:
        """Yield the rates of a few sets at a time, by set and sample."""
        start = np.searchsorted(sets.owner, np.arange(len(sets.labels) + 1))
        longest = int(np.diff(start).max(initial=1))
        for some in chunks(len(sets.labels), longest * self.posterior.n_samples):
            own = slice(start[some.start], start[some.stop])
            log_rate = self.posterior.samples("gamma", sets.pairs[own])
            if arm:
                effects = (arm - 1) * self.cells.count.shape[1] + sets.pairs[own]
                log_rate += self.posterior.samples("theta", effects)
            weighted = self.per * sets.weights[own, None] * np.exp(log_rate)
            yield np.add.reduceat(weighted, start[some] - own.start)

    def _interval(self, draws: Array) -> Array:
        levels = [0.5, (1 - self.prob) / 2, (1 + self.prob) / 2]
        return draw_statistics.quantiles(np.sort(draws), levels)


def _crude_rate(totals: pd.DataFrame) -> pd.Series:
    return totals["count"] / totals["exposure"]


def _with_limits(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]
