"""What a fitted model says about rows of data, in the form that `base` works with."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, xlogy

from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.mcmc.variates import draw_gammas, draw_poissons
from bhpm_sk.tables import validation


def poisson_log_pmf(counts: ArrayLike, mean: ArrayLike) -> NDArray[np.float64]:
    """Return log Poisson(counts; mean), where a mean of zero is allowed."""
    counts = np.asarray(counts)
    return np.asarray(xlogy(counts, mean) - mean - gammaln(counts + 1))


def log_sum_exp(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return SciPy's logsumexp over the first axis, faster and spoiling `values`."""
    peak = values.max(axis=0)
    values -= peak
    return peak + np.log(np.exp(values, out=values).sum(axis=0))


@dataclass(frozen=True)
class CountLaw:
    """The distribution of each row's count under each posterior sample.

    It is Poisson or, with a dispersion, negative binomial, apart from any structural zeros.
    Every field broadcasts to [row, sample].
    """

    log_rate: NDArray[np.float64]
    exposure: NDArray[np.float64]
    dispersion: NDArray[np.float64] | None = None
    zero_prob: NDArray[np.float64] | None = None

    def take(self, samples: NDArray[np.intp]) -> Self:
        """Select samples."""

        def part(values: NDArray[np.float64] | None) -> Any:
            return values if values is None or values.shape[1] == 1 else values.take(samples, 1)

        return type(self)(*map(part, vars(self).values()))

    def mean_at_risk(self) -> NDArray[np.float64]:
        """Return the expected counts of rows that are not structural zeros."""
        rate = np.minimum(self.log_rate, 600)
        return self.exposure * np.exp(rate, out=rate)

    def mean(self) -> NDArray[np.float64]:
        """Return the expected counts."""
        mean = self.mean_at_risk()
        return mean if self.zero_prob is None else mean * (1 - self.zero_prob)

    def log_pmf(
        self, counts: NDArray[np.float64], variance: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """Return the log probabilities of one count per row.

        With a `variance`, they are averaged over a normal error in the log rate.
        """
        y = counts[:, None]
        log_pmf = xlogy(y, self.exposure) - gammaln(y + 1)
        if variance is not None:
            arrays = np.broadcast_arrays(self.log_rate, variance, self.exposure, y)
            log_pmf = log_pmf + load_build("bhpm_sk.mcmc._kernels").integrate_log_rates(
                *(np.ravel(array) for array in arrays),
                None if self.dispersion is None else np.ravel(self.dispersion + 0 * self.log_rate),
            ).reshape(self.log_rate.shape)
        elif self.dispersion is None:
            log_pmf = log_pmf + y * self.log_rate - self.mean_at_risk()
        else:
            shortfall = (y + self.dispersion) * np.log1p(self.mean_at_risk() / self.dispersion)
            log_pmf = log_pmf + y * self.log_rate - shortfall
        if self.dispersion is not None:
            log_pmf += log_rising(counts, self.dispersion)
        if self.zero_prob is not None:
            zero_prob, is_zero = np.broadcast_to(self.zero_prob, log_pmf.shape), counts == 0
            log_pmf += np.log1p(-self.zero_prob)
            log_pmf[is_zero] = np.log(zero_prob[is_zero] + np.exp(log_pmf[is_zero]))
        return log_pmf

    def sample(self, rng: np.random.Generator, *, rows_alike: bool = False) -> NDArray[np.int64]:
        """Draw one count for each row and sample.

        If `rows_alike`, all rows get the same random numbers, so that none depends on the others.
        """
        mean = self.mean_at_risk()
        shape = mean[: 1 if rows_alike else None].shape
        if self.dispersion is not None:
            noise = draw_gammas(np.broadcast_to(self.dispersion, shape), int(rng.integers(2**63)))
            mean *= noise / self.dispersion
        if self.zero_prob is not None:
            mean *= rng.random(shape) >= self.zero_prob
        return draw_poissons(mean, rng, rows_alike=rows_alike)


def log_rising(counts: NDArray[np.float64], shape: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return log[Gamma(shape + count) / (Gamma(shape) shape^count)], by [count, shape]."""
    distinct, position = np.unique(counts, return_inverse=True)
    kernels = load_build("bhpm_sk.mcmc._kernels")
    return kernels.log_rising(distinct, np.ascontiguousarray(shape).ravel()).T[position]


class Rows(ABC):
    """Validated rows, joined to a posterior.

    Attributes
    ----------
    frame, count_column, exposure_column
        The user's table, and the names of those two columns if it has them.
    exposure
        For each row.
    cell
        Rows with the same code share their rate and, if `add_up`, are one row to a score.
    n_samples
        The number of posterior samples.
    """

    add_up: ClassVar[bool] = True
    allow_fractions: ClassVar[bool] = False
    frame: pd.DataFrame
    count_column: Hashable | None
    exposure_column: Hashable | None
    exposure: NDArray[np.float64]
    cell: NDArray[np.intp]
    n_samples: int

    def __len__(self) -> int:
        return len(self.exposure)

    def counts(self, y: ArrayLike | None, *, allow_missing: bool = False) -> NDArray[np.float64]:
        """Return the validated counts: `y`, or else the table's own."""
        column = validation.counts_of(self.frame, y, self.count_column)
        counts = validation.as_counts(
            column, allow_missing=allow_missing, allow_fractions=self.allow_fractions
        )
        validation.refuse_events_without_exposure(counts, self.exposure, self.exposure_column)
        return counts

    @abstractmethod
    def law(self, rows: NDArray[np.intp], exposure: NDArray[np.float64]) -> CountLaw:
        """Return the law of some rows' counts, were their exposure as given."""

    def log_likelihood(
        self, rows: NDArray[np.intp], counts: NDArray[np.float64], exposure: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the log probabilities of some rows' counts, by row and sample."""
        return self.law(rows, exposure).log_pmf(counts)

    def predictive_log_likelihood(
        self, rows: NDArray[np.intp], counts: NDArray[np.float64], exposure: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Do the same for new counts, where only the average over samples matters."""
        return self.log_likelihood(rows, counts, exposure)

    @abstractmethod
    def held_out_log_likelihood(
        self, rows: NDArray[np.intp], counts: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Do the same for fitted rows, with their own parameters integrated out."""

    def exact_leave_one_out(self, counts: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """Return each row's log probability given all the others, if that needs no sampling."""
        return None

    def related(self) -> NDArray[np.intp]:
        """Return the rows in the order in which they are cheapest to hold out."""
        return np.arange(len(self))

    @abstractmethod
    def replicate(self, rows: NDArray[np.intp]) -> tuple[CountLaw, CountLaw]:
        """Return the law of fitted rows with their own parameters drawn anew, and without them.

        A parameter of its own can fit any count, so keeping it would hide every misfit.
        """

    @abstractmethod
    def typical_rate(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return what `predict` gives per unit of exposure."""
