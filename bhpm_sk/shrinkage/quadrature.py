"""Tabulating smooth densities on the real line, many at once, with no grid to choose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

Array = NDArray[np.float64]
#: Takes each point's row and position, and returns its log density.
LogDensity = Callable[[NDArray[np.intp], Array], Array]

_NEGLIGIBLE = 25  # nats below the peak
_FARTHEST = 14  # sinh of this many scales from the peak
_REFINEMENT = 16


@dataclass(frozen=True)
class Densities:
    """Row i has its nodes at ``centre[i] + scale[i] * sinh(steps)``.

    These are dense at the peak and reach far into heavy tails, and the trapezoid rule on
    them converges exponentially.
    """

    centre: Array
    scale: Array
    steps: Array
    log_masses: Array  # by row and node

    @property
    def nodes(self) -> Array:
        """The positions, by row and node."""
        return self.centre[:, None] + self.scale[:, None] * np.sinh(self.steps)

    @property
    def log_integrals(self) -> Array:
        """Each row's normalising constant."""
        return logsumexp(self.log_masses, axis=1)

    @cached_property
    def _distribution(self) -> tuple[Array, Array]:
        """Finer steps, and the rows' distribution functions end to end, row i from i to i + 1."""
        fine = np.linspace(self.steps[0], self.steps[-1], _REFINEMENT * len(self.steps))
        heights = self.log_masses - self.log_integrals[:, None]
        # A soft floor keeps the spline from ringing where the density falls off a cliff.
        heights = np.logaddexp(heights, -_NEGLIGIBLE - 5)
        density = np.exp(CubicSpline(self.steps, heights, axis=1)(fine))
        below = np.cumsum(density, axis=1) - (density + density[:, :1]) / 2
        return fine, (below / below[:, -1:] + np.arange(len(below))[:, None]).ravel()

    def quantile(self, row: NDArray[np.intp], probability: Array) -> Array:
        """Invert the given rows' distribution functions."""
        fine, below = self._distribution
        wanted = row + probability.clip(1e-10, 1 - 1e-10)
        step = np.interp(wanted, below, np.tile(fine, len(self.centre)))
        return self.centre[row] + self.scale[row] * np.sinh(step)


def tabulate(log_density: LogDensity, start: Array, scale: Array, spacing: float) -> Densities:
    """Find each density's peak from a rough `start` and `scale`, and work outwards."""
    centre, scale = _find_peaks(log_density, start.astype(float), scale.astype(float))
    half = round(_FARTHEST / spacing)
    steps = np.linspace(-half * spacing, half * spacing, 2 * half + 1, dtype=np.float64)
    log_masses = np.full((len(centre), len(steps)), -np.inf)

    def fill(wanted: NDArray[np.bool_]) -> None:
        row, node = np.nonzero(wanted)
        values = log_density(row, centre[row] + scale[row] * np.sinh(steps[node]))
        log_masses[row, node] = values + np.log(spacing * scale[row] * np.cosh(steps[node]))

    # A normal density is done after the first batch.
    done = np.tile(np.abs(steps) < 2.8, (len(centre), 1))
    fill(done)
    reach = round(1 / spacing)
    while True:
        matters = log_masses > log_masses.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first, last = matters.argmax(axis=1), len(steps) - 1 - matters[:, ::-1].argmax(axis=1)
        node, rows = np.arange(len(steps)), np.arange(len(centre))
        first = np.where(done[rows, (first - 1).clip(0)], first, first - reach)
        last = np.where(done[rows, (last + 1).clip(max=2 * half)], last, last + reach)
        wanted = (node >= first[:, None]) & (node <= last[:, None]) & ~done
        if not wanted.any():
            used = done.any(axis=0)
            return Densities(centre, scale, steps[used], log_masses[:, used])
        fill(wanted)
        done |= wanted


def _find_peaks(log_density: LogDensity, centre: Array, scale: Array) -> tuple[Array, Array]:
    """Climb by fitting parabolas, within a radius that grows until the slope turns."""
    active = np.arange(len(centre))
    radius, heading = np.ones(len(centre)), np.zeros(len(centre))
    for _ in range(200):
        width = scale[active] / 2
        points = centre[active] + width * np.array([[-1], [0], [1]])
        left, middle, right = log_density(np.tile(active, 3), points.ravel()).reshape(3, -1)
        slope = (right - left) / (2 * width)
        curvature = np.maximum((2 * middle - left - right) / width**2, 1e-12)
        step = slope / curvature
        radius[active] *= np.where(step * heading[active] < 0, 0.25, 1.5)
        heading[active] = step
        centre[active] += step.clip(-radius[active], radius[active])
        # On the log scale, a density has features of width 1 however flat its peak is.
        scale[active] = new = np.clip(curvature**-0.5, width / 50, 1)
        is_near = np.minimum(np.abs(step), radius[active]) < 0.3 * new
        active = active[~(is_near & (width < 2 * new))]
        if not len(active):
            return centre, scale
    raise ValueError("The posterior has no peak that can be found. Check the priors.")
