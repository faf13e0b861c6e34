"""Independent draws of the population, from which the units' own are made on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.mcmc.trace import Estimates
from bhpm_sk.mcmc.variates import draw_gammas
from bhpm_sk.shrinkage.hyperposterior import Hyperposterior
from bhpm_sk.shrinkage.quadrature import Array

#: Independent draws need no chains, but ArviZ's diagnostics do.
N_CHAINS = 4


@dataclass(frozen=True)
class UnitPosterior(Posterior):
    """`draws` holds only the population's parameters, so memory is never units times draws."""

    hyperposterior: Hyperposterior
    refit: Callable[[Array, Array], Hyperposterior]
    shape: Array  # by sample
    rate: Array
    count: Array  # by unit
    exposure: Array
    seed: int

    def draw_rates(self, count: Array, exposure: Array, seeds: NDArray[Any]) -> Array:
        """Draw the rates of units with these totals, each from a generator of its own."""
        rates = draw_gammas(self.shape + count[:, None], self.seed, seeds)
        rates /= self.rate + exposure[:, None]
        return np.maximum(rates, 1e-300, out=rates)

    def take(self, samples: NDArray[np.intp]) -> Self:
        """Keep only some samples, as one chain."""
        own: dict[str, Any] = {"shape": self.shape[samples], "rate": self.rate[samples]}
        return replace(super().take(samples), **own, seed=self.seed + 1 + int(samples[0]))

    def _at(self, positions: NDArray[np.intp]) -> Array:
        unit = positions - self.layout["lambda"].span.start
        if (unit >= 0).all():
            return self.draw_rates(self.count[unit], self.exposure[unit], unit)
        return np.vstack([super()._at(positions[unit < 0]), self._at(positions[unit >= 0])])


def collect(
    hyperposterior: Hyperposterior,
    refit: Callable[[Array, Array], Hyperposterior],
    draws: Array,
    rates: pd.DataFrame,
    has_mean: dict[str, bool],
    seed: int,
) -> UnitPosterior:
    """Label draws of the shape and the rate; `has_mean` names those that are estimated."""
    layout, nodes = Layout({}, columns=["unit"]), hyperposterior.rule(30)
    stored, means, sds = [], [], []
    for name, is_finite in has_mean.items():
        layout.add_scalar(name).is_logged = not is_finite
        values, at_nodes = draws[nodes._fields.index(name)], getattr(nodes, name)
        values, at_nodes = (values, at_nodes) if is_finite else (np.log(values), np.log(at_nodes))
        stored.append(values)
        means.append(at_nodes @ nodes.weight)
        sds.append(np.sqrt((at_nodes - means[-1]) ** 2 @ nodes.weight))
    layout.add_vector("lambda", "unit", pd.Index(rates["unit"]))
    mean, sd = np.append(means, rates["mean"]), np.append(sds, rates["sd"])
    size, ones = draws.shape[1], np.ones(len(mean))
    return UnitPosterior(
        layout,
        np.column_stack(stored).reshape(N_CHAINS, size // N_CHAINS, -1),
        Estimates(mean, sd, mcse=sd / np.sqrt(size), ess=size * ones, r_hat=ones),
        hyperposterior,
        refit,
        shape=draws[0],
        rate=draws[1],
        count=rates["count"].to_numpy(float),
        exposure=rates["exposure"].to_numpy(),
        seed=seed,
    )
