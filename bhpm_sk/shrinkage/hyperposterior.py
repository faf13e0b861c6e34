"""The posterior of the population's shape and rate, with every unit's own rate integrated out."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.shrinkage.quadrature import Array, tabulate
from bhpm_sk.tables.labels import alike

#: Rates are kept within this many nats of the pooled one, so that arithmetic stays finite.
RANGE = 200


class Nodes(NamedTuple):
    """Weighted values of the population's parameters."""

    shape: Array
    rate: Array
    weight: Array


class Hyperposterior(ABC):
    """A distribution of shape and rate that turns two uniform numbers into a draw."""

    has_fixed_shape = True

    @abstractmethod
    def place(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the shape at the `first` quantile, and given that the rate at the `second`."""

    def rule(self, size: int) -> Nodes:
        """Return a Gauss-Hermite rule in the two quantiles' normal scores."""
        first, weight = special.roots_hermitenorm(1 if self.has_fixed_shape else size)
        second, more = special.roots_hermitenorm(size)
        weight = np.outer(weight / weight.sum(), more / more.sum()).ravel()
        scores = first.repeat(size), np.tile(second, len(first))
        kept = weight > 1e-9
        shape, rate = self.place(*(special.ndtr(score[kept]) for score in scores))
        return Nodes(shape, rate, weight[kept] / weight[kept].sum())


@dataclass(frozen=True)
class Conjugate(Hyperposterior):
    """With one exposure and a fixed shape, rate / (rate + exposure) is Beta(alpha, beta)."""

    shape: float
    exposure: float
    alpha: float
    beta: float

    def place(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the shape, and the rate at the `second` quantile."""
        share = special.betaincinv(self.alpha, self.beta, second).clip(np.exp(-RANGE))
        rest = special.betainccinv(self.beta, self.alpha, second).clip(np.exp(-RANGE))
        return np.full(len(second), self.shape), self.exposure * share / rest


def conjugate(count: Array, exposure: Array, shape: float | None, prior: Any) -> Conjugate | None:
    """Return the closed form, if there is one."""
    if shape is None or np.ptp(exposure) > 0:
        return None
    alpha, beta = shape * len(count), count.sum()
    if prior is not None:
        by_position = dict(zip(["a", "b", "loc", "scale"], prior.args, strict=False))
        given = {"loc": 0, "scale": 1} | by_position | prior.kwds
        if (prior.dist.name, given["loc"], given["scale"]) != ("betaprime", 0, exposure[0]):
            return None
        alpha, beta = alpha + given["a"], beta + given["b"]
    return Conjugate(float(shape), exposure[0], alpha, beta)


class Scale:
    """A positive parameter's prior, on a line that covers its support: mostly its logarithm."""

    def __init__(self, prior: Any) -> None:
        self.prior = prior
        self.low, self.high = (0.0, np.inf) if prior is None else map(float, prior.support())

    def value(self, position: Array) -> Array:
        """Map the line to the parameter."""
        if self.high == np.inf:
            return self.low + np.exp(position)
        return self.low + (self.high - self.low) * special.expit(position)

    def position(self, value: Array) -> Array:
        """Map the parameter to the line, and values outside the support to near its ends."""
        if self.high == np.inf:
            return np.log(np.maximum(value - self.low, 0.01 * self.low))
        share = (value - self.low) / (self.high - self.low)
        return special.logit(share.clip(0.01 * self.low / self.high, 0.99))

    def log_prior(self, position: Array) -> Array:
        """Return the log density on the line, which without a prior is flat."""
        if self.prior is None:
            return np.zeros_like(position)
        slope = position
        if self.high < np.inf:
            slope = special.log_expit(position) + special.log_expit(-position)
        ends = np.nextafter(self.low, 1e300), np.nextafter(self.high, 0)
        inside = self.value(position).clip(*ends)
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.prior.logpdf(inside), neginf=-1e200).clip(-1e200) + slope


class Integrated(Hyperposterior):
    """Numerical: a table of the shape's marginal, and at each of its nodes one of the rate."""

    def __init__(
        self,
        count: Array,
        exposure: Array,
        shape: float | None,
        priors: tuple[Any, Any],
        n_threads: int,
    ) -> None:
        self.shape, self.has_fixed_shape = shape, shape is not None
        self.shapes, self.rates = Scale(priors[0]), Scale(priors[1])
        self.pooled = (count.sum() or 0.5) / exposure.sum()
        with ThreadPoolExecutor(n_threads) as threads:
            likelihood = _Likelihood(count, exposure, threads, n_threads)
            if shape is not None:
                self.given_shape = self._tabulate_rates(likelihood, np.array([float(shape)]))
                return

            def log_marginal(_: NDArray[np.intp], position: Array) -> Array:
                values = self._shape_at(position)
                log_prior = self.shapes.log_prior(position)
                if priors[0] is None:  # z / (shape + z)^2, for the smallest expected count z
                    log_z = np.log(self.pooled * exposure.min())
                    log_prior = position - 2 * np.logaddexp(position, log_z)
                rates = self._tabulate_rates(likelihood, values)
                return log_prior + likelihood.of_shape(values) + rates.log_integrals

            start = self.shapes.position(np.array([likelihood.rough_shape(self.pooled)]))
            spacing = 0.1 if len(count) < 10_000 else 0.25
            scale = np.array([min(3 / np.sqrt(len(count)), 1)])
            self.marginal = tabulate(log_marginal, start, scale, spacing)
            shapes = self._shape_at(self.marginal.nodes[0])
            self.given_shape = self._tabulate_rates(likelihood, shapes)

    def _shape_at(self, position: Array) -> Array:
        return self.shapes.value(position.clip(-60, 100))

    def _rate_at(self, position: Array) -> Array:
        return self.rates.value(position.clip(*self._limits))

    @property
    def _limits(self) -> tuple[float, float]:
        centre = float(self.rates.position(np.array([1 / self.pooled]))[0])
        return centre - RANGE, centre + RANGE

    def _tabulate_rates(self, likelihood: "_Likelihood", shape: Array) -> Any:
        def within_limits(row: NDArray[np.intp], position: Array) -> Array:
            average = shape[row] / self._rate_at(position)
            return self.rates.log_prior(position) - likelihood.misfit(shape[row], average)

        def log_density(row: NDArray[np.intp], position: Array) -> Array:
            inside = position.clip(*self._limits)
            values = within_limits(row, inside)
            if (beyond := position - inside).any():  # where the tails are straight lines
                out = beyond != 0
                fall = within_limits(row[out], inside[out] - np.sign(beyond[out])) - values[out]
                values[out] -= np.abs(beyond[out]) * np.maximum(fall, 1e-5)
            return values

        information = 1 / (1 / (shape * likelihood.n_units) + 1 / (likelihood.n_events + 1))
        start = self.rates.position(shape / self.pooled)
        return tabulate(log_density, start, np.minimum(information**-0.5, 1), 0.25)

    def place(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the shape at the `first` quantile, and given that the rate at the `second`."""
        top = np.zeros(len(first), dtype=np.intp)
        if self.shape is not None:
            rate = self._rate_at(self.given_shape.quantile(top, second))
            return np.full(len(top), float(self.shape)), rate
        position, nodes = self.marginal.quantile(top, first), self.marginal.nodes[0]
        above = np.searchsorted(nodes, position).clip(1, len(nodes) - 1)
        share = (position - nodes[above - 1]) / (nodes[above] - nodes[above - 1])
        lower, upper = (self.given_shape.quantile(row, second) for row in (above - 1, above))
        return self._shape_at(position), self._rate_at(lower + share * (upper - lower))


class _Likelihood:
    """Of the units with exposure, of which identical ones are evaluated once."""

    def __init__(
        self, count: Array, exposure: Array, threads: ThreadPoolExecutor, n_threads: int
    ) -> None:
        self.n_units, self.n_events = len(count), count.sum()
        kind, example = alike([count, exposure], len(count))
        self._units = count[example], exposure[example], np.bincount(kind).astype(float)
        distinct, repeats = np.unique(count, return_counts=True)
        self._counts = distinct, repeats.astype(float)
        self._kernels = load_build("bhpm_sk.shrinkage._marginal")
        self._threads, self._n_threads = threads, n_threads

    def rough_shape(self, pooled: float) -> float:
        """Estimate the shape by the method of moments."""
        count, exposure, repeats = self._units
        expected = pooled * exposure
        excess = repeats @ ((count - expected) ** 2 / expected - 1)
        return float((self.n_events + 1) / max(excess, np.sqrt(self.n_units)))

    def of_shape(self, shape: Array) -> Array:
        """Return the log likelihood that perfectly fitting averages would have."""
        return self._kernels.total_best_fit(*self._counts, shape)

    def misfit(self, shape: Array, average: Array) -> Array:
        """Return how far below that it is at each shape and average rate."""
        evaluate = partial(self._kernels.total_misfit, *self._units)
        if len(shape) * len(self._units[0]) < 200_000:
            return evaluate(shape, average)
        parts = (np.array_split(values, self._n_threads) for values in (shape, average))
        return np.concatenate(list(self._threads.map(evaluate, *parts)))


def integrate(
    count: Array, exposure: Array, *, shape: float | None, priors: tuple[Any, Any], n_threads: int
) -> Hyperposterior:
    """Return the posterior, given the units' totals and the priors of the shape and the rate."""
    if not count.any() and priors[1] is None:
        raise ValueError(
            "Every count is zero, so under the default prior the posterior is improper. Give "
            "a proper rate_prior, such as scipy.stats.betaprime(1, 1) or scipy.stats.gamma(1)."
        )
    observed = count[exposure > 0], exposure[exposure > 0]
    return conjugate(*observed, shape, priors[1]) or Integrated(*observed, shape, priors, n_threads)
