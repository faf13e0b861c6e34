"""What a fitted model says about rows of data, in the form that `base` works with."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, xlogy

from bhpm_sk.tables import validation

_LARGEST_POISSON_MEAN = 1e18  # NumPy draws 64-bit integers


def poisson_log_pmf(counts: ArrayLike, mean: ArrayLike) -> NDArray[np.float64]:
    """Return log Poisson(counts; mean), where a mean of zero is allowed."""
    counts = np.asarray(counts)
    return np.asarray(xlogy(counts, mean) - mean - gammaln(counts + 1))


@dataclass(frozen=True)
class CountLaw:
    """The distribution of each row's count under each posterior sample: [row, sample]."""

    log_rate: NDArray[np.float64]
    exposure: NDArray[np.float64]  # a column

    def take(self, rows: slice, samples: slice | NDArray[np.intp]) -> Self:
        """Select rows and samples."""
        return type(self)(self.log_rate[rows, samples], self.exposure[rows])

    def mean(self) -> NDArray[np.float64]:
        """Return the expected counts."""
        return self.exposure * np.exp(self.log_rate.clip(max=600))

    def log_pmf(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the log probabilities of one count per row."""
        counts = counts[:, None]
        constant = xlogy(counts, self.exposure) - gammaln(counts + 1)
        return np.asarray(counts * self.log_rate - self.mean() + constant)

    def sample(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Draw one count for each row and sample."""
        return rng.poisson(self.mean().clip(max=_LARGEST_POISSON_MEAN))


class Rows(ABC):
    """Validated rows, joined to a posterior.

    Attributes
    ----------
    frame, count_column, exposure_column
        The user's table, and the names of those two columns if it has them.
    exposure
        For each row.
    cell
        Rows with the same code share their rate, and add up in a score.
    n_samples
        The number of posterior samples.
    """

    frame: pd.DataFrame
    count_column: Hashable | None
    exposure_column: Hashable | None
    exposure: NDArray[np.float64]
    cell: NDArray[np.intp]
    n_samples: int

    def __len__(self) -> int:
        return len(self.exposure)

    def counts(self, y: ArrayLike | None) -> NDArray[np.float64]:
        """Return the validated counts: `y`, or else the table's own."""
        counts = validation.as_counts(validation.counts_of(self.frame, y, self.count_column))
        validation.refuse_events_without_exposure(counts, self.exposure, self.exposure_column)
        return counts

    @abstractmethod
    def law(self, rows: NDArray[np.intp], exposure: NDArray[np.float64]) -> CountLaw:
        """Return the law of some rows' counts, were their exposure as given."""

    @abstractmethod
    def typical_rate(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return what `predict` gives per unit of exposure."""
