"""Rates for rows of known and new units."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.predictive import CountLaw, Rows
from bhpm_sk.shrinkage.posterior import UnitPosterior
from bhpm_sk.shrinkage.quadrature import Array
from bhpm_sk.tables.columns import require_column
from bhpm_sk.tables.labels import Labels, encode
from bhpm_sk.tables.positions import find, read_exposure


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
        labels = Labels(np.arange(len(rows)), self._labels.levels[self.cell[rows]])
        seeds = np.where(self._is_known[rows], self._unit[rows].astype(np.uint64), labels.hashes())
        rates = self._posterior.draw_rates(self._count[rows], self._exposure[rows], seeds)
        return CountLaw(np.log(rates), exposure[:, None])

    def log_likelihood(self, rows: NDArray[np.intp], counts: Array, exposure: Array) -> Array:
        """Return log probabilities by row and sample, with a new unit's rate integrated out."""
        result, known = np.empty((len(rows), self.n_samples)), self._is_known[rows]
        result[known] = super().log_likelihood(rows[known], counts[known], exposure[known])
        result[~known] = self._given(
            counts[~known], exposure[~known], *np.zeros((2, (~known).sum()))
        )
        return result

    def _given(self, counts: Array, exposure: Array, events: Array, time: Array) -> Array:
        """Integrate out the rate of units that have had `events` in `time`."""
        shape = self._posterior.shape + events[:, None]
        mean = exposure[:, None] * shape / (self._posterior.rate + time[:, None])
        return load_build("bhpm_sk.shrinkage._marginal").log_pmf(counts, shape, mean)

    def typical_rate(self, rows: NDArray[np.intp]) -> Array:
        """Return the posterior mean rate or, without exposure in the fit, the median average."""
        posterior = self._posterior
        means = posterior.estimates.mean[posterior.layout["lambda"].span][self._unit[rows].clip(0)]
        return np.where(self._is_known[rows], means, np.median(posterior.shape / posterior.rate))
