"""The result of sampling, and its labelled views."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bhpm_sk.mcmc import draw_statistics
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.trace import Estimates
from bhpm_sk.threads import map_chunks

_MOST_TO_TRANSPOSE = 8_000_000


@dataclass(frozen=True)
class Posterior:
    """Stored draws, indexed [chain, draw, position], and estimates from every sweep."""

    layout: Layout
    draws: NDArray[np.float64]
    estimates: Estimates

    @property
    def n_samples(self) -> int:
        """The number of stored draws in all chains together."""
        return int(self.draws.shape[0] * self.draws.shape[1])

    def samples(self, name: str, members: ArrayLike) -> NDArray[np.float64]:
        """Return the draws of some members of a variable, a row per member."""
        if self.layout[name].span.start >= self.layout.n_stored:
            raise ValueError(f"That needs the draws of {name}, which `keep` left out.")
        samples = self._at(self.layout[name].span.start + np.asarray(members))
        return np.exp(samples) if self.layout[name].is_logged else samples

    @cached_property
    def _by_position(self) -> NDArray[np.float64]:
        """A copy from which rows are read several times as fast."""
        return np.ascontiguousarray(self.draws.reshape(self.n_samples, -1).T, dtype=float)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_by_position"}

    def _at(self, positions: NDArray[np.intp]) -> NDArray[np.float64]:
        if self.draws.size <= _MOST_TO_TRANSPOSE:
            return self._by_position.take(positions, axis=0)
        samples = np.empty((len(positions), *self.draws.shape[:2]))
        for chain, draws in enumerate(self.draws):
            samples[:, chain] = draws.take(positions, axis=1).T
        return samples.reshape(len(positions), self.n_samples)

    def take(self, samples: NDArray[np.intp]) -> Self:
        """Keep only some samples, as one chain."""
        return replace(self, draws=self.draws[np.divmod(samples, self.draws.shape[1])][None])

    def by_chain(self, positions: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return stored draws as the state has them, indexed [parameter, chain, draw]."""
        return self._at(positions).reshape(-1, *self.draws.shape[:2])

    def quantiles(
        self, name: str, members: NDArray[np.intp], levels: list[float], n_jobs: int | None
    ) -> NDArray[np.float64]:
        """Return quantiles of some members of a variable, a column per level."""
        result = np.empty((len(members), len(levels)))

        def fill(rows: slice) -> None:
            ordered = self.samples(name, members[rows])
            ordered.sort(axis=1)
            result[rows] = draw_statistics.quantiles(ordered, levels)

        map_chunks(fill, len(members), self.n_samples, n_jobs)
        return result

    def summary(self, prob: float, n_jobs: int | None) -> pd.DataFrame:
        """Return a row per reported parameter."""
        draw_statistics.check_prob(prob)
        variables = self.layout.reported()
        labels, positions = self.layout.label(variables)
        median, r_hat = np.empty((2, len(positions)))
        interval = np.empty((len(positions), 2))

        def fill(rows: slice) -> None:
            samples = self.by_chain(positions[rows])
            r_hat[rows] = draw_statistics.rank_r_hat(samples)
            samples = samples.reshape(len(samples), -1)
            samples.sort(axis=1)
            median[rows] = draw_statistics.quantiles(samples, [0.5])[:, 0]
            interval[rows] = draw_statistics.highest_density_interval(samples, prob)

        map_chunks(fill, len(positions), self.n_samples, n_jobs)
        table = pd.DataFrame(
            {
                **labels,
                "mean": self.estimates.mean[positions],
                "sd": self.estimates.sd[positions],
                "median": median,
                "hdi_low": interval[:, 0],
                "hdi_high": interval[:, 1],
                "mcse": self.estimates.mcse[positions],
                "ess": self.estimates.ess[positions],
                "r_hat": r_hat,
            }
        )
        for variable in (v for v in variables if v.is_logged):
            ordered = np.sort(self.samples(variable.name, np.flatnonzero(variable.reported)))
            low, median, high = draw_statistics.quantiles(ordered, [0.16, 0.5, 0.84]).T
            interval = draw_statistics.highest_density_interval(ordered, prob)
            own = table["variable"] == variable.name
            spread = (high - low) / 2
            error = 1.25 * spread / np.sqrt(np.minimum(table["ess"][own], self.n_samples))
            figures = [median, spread, median, *interval.T, error]
            table.loc[own, "mean":"mcse"] = np.column_stack(figures)
        return table
