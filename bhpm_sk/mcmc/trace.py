"""What is kept of the chains: sums over every sweep, and thinned draws."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.mcmc._diagnostics import monte_carlo_error
from bhpm_sk.threads import map_chunks


class Estimates(NamedTuple):
    """For each entry of the chains' state, from every sweep."""

    mean: NDArray[np.float64]
    sd: NDArray[np.float64]
    mcse: NDArray[np.float64]
    ess: NDArray[np.float64]
    r_hat: NDArray[np.float64]


class Trace:
    """A record of fixed size, which gets coarser as the chains get longer.

    Sums over consecutive batches of sweeps give means, split R-hat and Monte Carlo errors.
    They are measured from `origin`, a typical state, so that squares lose no precision.
    Draws are kept of the first `n_stored` entries of the state.
    """

    def __init__(
        self, origin: NDArray[np.float64], n_chains: int, n_stored: int, capacity: int, thin: int
    ) -> None:
        self.origin = origin.copy()
        self.n_sweeps = 0
        self.batch_size = 1
        self.thin = thin
        # More batches give steadier errors. Large models make do with fewer, and with single
        # precision, whose rounding is far below their Monte Carlo errors.
        size = n_chains * len(origin)
        n_batches = 2 ** int(max(np.clip(np.log2(4e6 / size), 4, 8), min(np.log2(8e7 / size), 6)))
        dtype = np.float64 if len(origin) < 100_000 else np.float32
        self.batch_sums: NDArray[Any] = np.zeros((n_chains, n_batches, len(origin)), dtype)
        self.squares = np.zeros((n_chains, len(origin)))
        self._draws: NDArray[Any] = np.empty((n_chains, capacity, n_stored), dtype)

    @property
    def draws(self) -> NDArray[np.float64]:
        """The stored draws, indexed [chain, draw, parameter]."""
        return self._draws[:, : self.n_sweeps // self.thin]

    def make_room(self, n_sweeps: int, map_chains: Callable[..., Iterable[None]] = map) -> None:
        """Merge batches and drop alternate draws until `n_sweeps` in all will fit."""
        merged = dropped = 1
        while n_sweeps > self.batch_sums.shape[1] * self.batch_size * merged:
            merged *= 2
        while n_sweeps // (self.thin * dropped) > self._draws.shape[1]:
            dropped *= 2

        def coarsen(sums: NDArray[Any], draws: NDArray[Any]) -> None:
            # Row by row, since NumPy would copy the whole of an overlapping slice.
            if merged > 1:
                starts = range(0, len(sums), merged)
                for row, start in enumerate(starts):
                    sums[row] = sums[start : start + merged].sum(axis=0)
                sums[len(starts) :] = 0
            if dropped > 1:
                for row, kept in enumerate(draws[dropped - 1 :: dropped]):
                    draws[row] = kept

        if self.n_sweeps:
            list(map_chains(coarsen, self.batch_sums, self.draws))
        self.batch_size *= merged
        self.thin *= dropped

    def arguments(self, chain: int, stop: int) -> tuple[object, ...]:
        """Return the arguments with which `Chain.sample` records up to sweep `stop`."""
        buffers = self.batch_sums[chain], self.squares[chain], self._draws[chain]
        return self.n_sweeps, stop, self.batch_size, self.thin, self.origin, *buffers

    def estimates(self, n_jobs: int | None = None) -> Estimates:
        """Summarise every sweep so far."""
        parts = map_chunks(self._estimate, len(self.origin), self.batch_sums[..., 0].size, n_jobs)
        return Estimates(*np.hstack(parts))

    def _estimate(self, entries: slice) -> Estimates:
        sums, squares = self.batch_sums[..., entries], self.squares[:, entries]
        n_chains, total = len(sums), len(sums) * self.n_sweeps
        half = self.n_sweeps // self.batch_size // 2
        batches = sums[:, : 2 * half]
        half_sums = batches.reshape(n_chains, 2, half, -1).sum(axis=2, dtype=float)
        half_sums = half_sums.reshape(2 * n_chains, -1)
        length = half * self.batch_size

        mean = (half_sums.sum(axis=0) + sums[:, 2 * half :].sum(axis=(0, 1))) / total
        spread = np.maximum(squares.sum(axis=0) / total - mean**2, 0)
        mcse = monte_carlo_error(batches) / self.batch_size * np.sqrt(length * 2 / self.n_sweeps)
        between = half_sums.var(axis=0) / length**2
        within = np.maximum(spread - between, 0) * length / (length - 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat = np.sqrt(1 - 1 / length + between * 2 * n_chains / (2 * n_chains - 1) / within)
            ess = np.minimum(spread / mcse**2, total * np.log10(total))
        # An effect that is zero in every sweep of every chain has converged perfectly.
        constant = spread == 0
        return Estimates(
            mean=self.origin[entries] + mean,
            sd=np.sqrt(spread * total / (total - 1)),
            mcse=mcse,
            ess=np.where(constant, total, ess),
            r_hat=np.where(constant, 1, r_hat),
        )
