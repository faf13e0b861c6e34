"""Rates for rows of known and new units."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.predictive import CountLaw, Rows
from bhpm_sk.shrinkage.hyperposterior import Nodes
from bhpm_sk.shrinkage.posterior import UnitPosterior
from bhpm_sk.shrinkage.quadrature import Array
from bhpm_sk.tables.columns import require_column
from bhpm_sk.tables.labels import Labels, encode
from bhpm_sk.tables.positions import find, read_exposure
from bhpm_sk.threads import chunks


class UnitRows(Rows):
    """Without a column of units, every row is a new one."""

    def __init__(
        self,
        frame: pd.DataFrame,
        unit: Hashable | None,
        exposure: Hashable | None,
        posterior: UnitPosterior,
    ) -> None:
        unit, exposure = (
            None if name is None else require_column(frame.columns, name, "It was used in fit.")
            for name in (unit, exposure)
        )
        self.frame, self.count_column = frame, find(frame.columns, "count")
        self.exposure, self.exposure_column = read_exposure(frame, exposure), exposure
        self.n_samples, self._posterior = posterior.n_samples, posterior
        if unit is None:
            labels = Labels(np.arange(len(frame)), pd.RangeIndex(len(frame)))
            self._unit = np.full(len(frame), -1)
        else:
            labels = encode(frame[unit])
            self._unit = labels.codes_among(posterior.layout.levels["unit"])
        self.cell, self._labels = labels.codes, labels
        self._is_known = self._unit >= 0
        self._count = np.where(self._is_known, posterior.count[self._unit.clip(0)], 0)
        self._exposure = np.where(self._is_known, posterior.exposure[self._unit.clip(0)], 0)

    def law(self, rows: NDArray[np.intp], exposure: Array) -> CountLaw:
        """Return the law of some rows' counts, were their exposure as given."""
        seeds = self._seeds[rows]
        rates = self._posterior.draw_rates(self._count[rows], self._exposure[rows], seeds)
        return CountLaw(np.log(rates, out=rates), exposure[:, None])

    @cached_property
    def _seeds(self) -> NDArray[np.uint64]:
        return np.where(self._is_known, self._unit.astype(np.uint64), self._labels.hashes())

    def log_likelihood(self, rows: NDArray[np.intp], counts: Array, exposure: Array) -> Array:
        """Return log probabilities by row and sample, with a new unit's rate integrated out."""
        result, new = np.empty((len(rows), self.n_samples)), ~self._is_known[rows]
        result[~new] = super().log_likelihood(rows[~new], counts[~new], exposure[~new])
        result[new] = self.predictive_log_likelihood(rows[new], counts[new], exposure[new])
        return result

    def predictive_log_likelihood(
        self, rows: NDArray[np.intp], counts: Array, exposure: Array
    ) -> Array:
        """Integrate out a known unit's rate too."""
        return self._given(counts, exposure, self._count[rows], self._exposure[rows])

    def held_out_log_likelihood(self, rows: NDArray[np.intp], counts: Array) -> Array:
        """Integrate out the unit's rate, given its other rows."""
        return self._given(counts, self.exposure[rows], *self._others(rows, counts))

    def _others(self, rows: NDArray[np.intp], counts: Array) -> tuple[Array, Array]:
        time = self._exposure[rows] - self.exposure[rows]
        return (self._count[rows] - counts).clip(0), time.clip(0)

    def exact_leave_one_out(self, counts: Array) -> Array:
        """Reweight two quadrature rules, and where they disagree integrate without the row."""
        posterior, rules = self._posterior, []
        size = 24 if len(self) < 3000 else 6
        for nodes in map(posterior.hyperposterior.rule, (size, size * 3 // 2)):
            rules.append(np.empty(len(self)))
            for some in chunks(len(self), len(nodes.weight)):
                rows = np.arange(some.start, some.stop)
                others = self._others(rows, counts[rows])
                log_pmf = self._given(counts[rows], self.exposure[rows], *others, nodes)
                rules[-1][rows] = -logsumexp(-log_pmf, b=nodes.weight, axis=1)
        for row in np.flatnonzero(np.abs(rules[0] - rules[1]) > 2e-3):
            rows = np.array([row])
            count, exposure = posterior.count.copy(), posterior.exposure.copy()
            others = self._others(rows, counts[rows])
            unit = self._unit[row] if self._is_known[row] else row
            count[unit], exposure[unit] = others[0][0], others[1][0]
            nodes = posterior.refit(count, exposure).rule(40)
            log_pmf = self._given(counts[rows], self.exposure[rows], *others, nodes)
            rules[1][row] = logsumexp(log_pmf, b=nodes.weight)
        return rules[1]

    def replicate(self, rows: NDArray[np.intp]) -> tuple[CountLaw, CountLaw]:
        """Draw each unit's rate again, from the population."""
        posterior, exposure = self._posterior, self.exposure[rows, None]
        rates = posterior.draw_rates(np.zeros(len(rows)), np.zeros(len(rows)), self.cell[rows])
        average = np.broadcast_to(np.log(posterior.shape / posterior.rate), rates.shape)
        return CountLaw(np.log(rates), exposure), CountLaw(average, exposure)

    def _given(
        self, counts: Array, exposure: Array, events: Array, time: Array, nodes: Nodes | None = None
    ) -> Array:
        """Integrate out the rate of units that have had `events` in `time`."""
        population = nodes or self._posterior
        shape = population.shape + events[:, None]
        mean = exposure[:, None] * shape / (population.rate + time[:, None])
        return load_build("bhpm_sk.shrinkage._marginal").log_pmf(counts, shape, mean)

    def typical_rate(self, rows: NDArray[np.intp]) -> Array:
        """Return the posterior mean rate or, without exposure in the fit, the median average."""
        posterior = self._posterior
        means = posterior.estimates.mean[posterior.layout["lambda"].span][self._unit[rows].clip(0)]
        return np.where(self._is_known[rows], means, np.median(posterior.shape / posterior.rate))
