"""Draws for any labels: the posterior's where it has them, else from their population."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.mcmc.hierarchy import InverseGamma, Normal
from bhpm_sk.mcmc.layout import Codes
from bhpm_sk.mcmc.posterior import Posterior

Draws = NDArray[np.float64]  # indexed [row, posterior sample]


@dataclass(frozen=True)
class Population:
    """Rows of labels, of which the fit may not have seen some.

    A new member's draws are seeded by the `hashes` of its labels. So rows that share a new
    label share its draws, whichever other rows are asked about, and in whichever order.
    """

    posterior: Posterior
    codes: Codes
    hashes: Mapping[str, NDArray[np.uint64]]
    seed: int

    def __len__(self) -> int:
        return len(next(iter(self.codes.values())))

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        """Select rows."""
        return replace(
            self,
            codes={key: codes[rows] for key, codes in self.codes.items()},
            hashes={key: hashes[rows] for key, hashes in self.hashes.items()},
        )

    def members(self, name: str) -> NDArray[np.intp]:
        """Return each row's member of a variable, or -1."""
        return self.posterior.layout[name].find(self.codes)

    def known_or(self, name: str, otherwise: Callable[[Self], Draws]) -> Draws:
        """Return a variable's posterior draws, and for new members what `otherwise` gives."""
        members = self.members(name)
        draws = self.posterior.samples(name, members.clip(0))
        if (new := members < 0).any():
            draws[new] = otherwise(self.take(new))
        return draws

    def simulate(
        self, name: str, keys: Iterable[str], draw: Callable[[np.random.Generator, int], Draws]
    ) -> Draws:
        """Call `draw(rng, row)` for each row, with the generator of its member of `name`."""
        hashes = [self.hashes[key] for key in keys]
        draws = np.empty((len(self), self.posterior.n_samples))
        for row in range(len(self)):
            entropy = [self.seed, zlib.crc32(name.encode()), *(int(h[row]) for h in hashes)]
            draws[row] = draw(np.random.default_rng(entropy), row)
        return draws

    def constant(self, value: float) -> Draws:
        """Return draws that are all `value`."""
        return np.full((len(self), self.posterior.n_samples), value, dtype=float)

    def variance(self, node: float | InverseGamma) -> Draws:
        """Draw a variance."""
        if not isinstance(node, InverseGamma):
            return self.constant(node)
        size = self.posterior.n_samples

        def from_prior(rng: np.random.Generator, _: int) -> Draws:
            return node.scale / rng.standard_gamma(node.shape, size).clip(1e-100)

        return self.known_or(node.name, lambda new: new.simulate(node.name, node.keys, from_prior))

    def normal(self, node: float | Normal) -> Draws:
        """Draw a normal variable."""
        if not isinstance(node, Normal):
            return self.constant(node)
        return self.known_or(node.name, lambda new: new.new_normal(node))

    def mean_of(self, node: Normal) -> Draws:
        """Draw the prior mean of a normal variable."""
        return self.normal(node.mean) + (self.normal(node.crossed) if node.crossed else 0)

    def new_normal(self, node: Normal) -> Draws:
        """Draw new members of a normal variable."""
        size = self.posterior.n_samples
        noise = self.simulate(node.name, node.keys, lambda rng, _: rng.standard_normal(size))
        return self.mean_of(node) + np.sqrt(self.variance(node.variance)) * noise

    def log_average(self, node: float | Normal) -> Draws:
        """Draw log E[exp(variable)], the expectation being over the members that are new."""
        if not isinstance(node, Normal):
            return self.constant(node)
        return self.known_or(node.name, lambda new: new.log_average_of_new(node))

    def log_average_of_new(self, node: Normal) -> Draws:
        """Draw log E[exp(variable)] for new members."""
        crossed = self.log_average(node.crossed) if node.crossed else 0
        return self.log_average(node.mean) + crossed + self.variance(node.variance) / 2
