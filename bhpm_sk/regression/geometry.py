"""The shape of the coefficients' posterior, which their proposals are matched to.

None of this can bias the result: it is fixed before sampling, and only shapes proposals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.regression.model import Cells, Model
from bhpm_sk.regression.terms import Array
from bhpm_sk.tables.labels import sum_by

_STEP = 1e-5


@dataclass(frozen=True)
class Geometry:
    """See `Coefficients` and `Follower` in _coefficients.pxi."""

    design: Array
    shares: list[Array]  # for each term, or for none
    root: Array
    leaps: Array


def share_out(
    model: Model, cells: Cells, free: NDArray[np.bool_], weight: Array, sigmas: list[float]
) -> tuple[Array, list[Array]]:
    """Split the `free` predictors into what each term can explain, and the rest."""
    if not (model.terms and free.any()):
        return cells.design, []
    design = cells.design.copy()
    shares = [np.zeros((len(design), len(term.levels))) for term in model.terms]
    totals = [sum_by(level, weight) for level in cells.levels]
    for j in np.flatnonzero(free):
        for _ in range(3 if len(shares) > 1 else 1):  # backfitting
            for k, (term, level) in enumerate(zip(model.terms, cells.levels, strict=True)):
                design[j] += shares[k][j].take(level)
                centred = design[j] - np.average(design[j], weights=weight)
                shares[k][j] = term.smooth(totals[k], sum_by(level, weight * centred), sigmas[k])
                design[j] -= shares[k][j].take(level)
    return design, shares


def cell_curvature(chain: Any, size: int) -> Array:
    """Return how fast the slope of each cell's likelihood falls with its log mean."""
    slopes = []
    for step in (0, _STEP):
        chain.coefficients.probe(step * np.eye(1, size)[0])
        slopes.append(chain.likelihood.proposed_slopes()[0])
    return np.asarray((slopes[0] - slopes[1]) / _STEP)


def covariance_root(chain: Any, design: Array, zero_design: Array, prior: Array) -> Array:
    """Return a square root of the inverse of the posterior's curvature at the current state.

    Moving an intercept moves every cell alike, so differences give all the cells' curvatures.
    """
    n_mean, n_both, size = len(design), len(design) + len(zero_design), len(prior)
    gradient = chain.coefficients.probe(np.zeros(size))[1]
    cells = chain.likelihood.proposed_slopes()
    falls, columns = {}, {}
    for j in sorted({0, n_mean, n_both} - {size}, reverse=True):
        step = 0.01 if j == n_both else _STEP  # the dispersion's slope has rounding errors
        columns[j] = (gradient - chain.coefficients.probe(step * np.eye(1, size, j)[0])[1]) / step
        falls[j] = (cells - chain.likelihood.proposed_slopes()) / step

    curvature = prior.copy()
    mean, zero = slice(n_mean), slice(n_mean, n_both)
    curvature[mean, mean] += (design * falls[0][0]) @ design.T
    if len(zero_design):
        rows, logit = chain.likelihood.zero_variance(), falls[n_mean]
        curvature[zero, zero] += (zero_design * (rows - logit[1])) @ zero_design.T
        curvature[zero, mean] += (zero_design * logit[0]) @ design.T
    for j, column in columns.items():
        curvature[j] = curvature[:, j] = column
    # Away from the mode, or along a flat ridge, the curvature can be about zero or negative.
    values, vectors = np.linalg.eigh(curvature)
    return np.ascontiguousarray(vectors / np.sqrt(np.abs(values).clip(min=0.1)))


def climb(chain: Any, design: Array, zero_design: Array, prior: Array) -> tuple[Array, float]:
    """Go to the coefficients' mode by Newton's method; return the root, and the log gain."""
    total = 0.0
    for _ in range(100):
        root = covariance_root(chain, design, zero_design, prior)
        force = chain.coefficients.probe(np.zeros(len(root)))[1] @ root
        if force @ force < 0.01:
            break
        step = root @ force
        step /= max(np.abs(step).max() / 3, 1)
        for length in 0.5 ** np.arange(30):
            if (gain := chain.coefficients.probe(length * step)[0]) > 0:
                total += gain
                chain.coefficients.accept_probe()
                break
        else:
            break
    return root, total


def find_leaps(chain: Any, root: Array) -> Array:
    """At the mode, find the parameters with a long tail, and a step that would span it.

    Such are a category without events, or a dispersion when there is no overdispersion.
    """
    covariance, probe, leaps = root @ root.T, chain.coefficients.probe, []
    for direction in covariance / np.sqrt(np.diag(covariance))[:, None]:
        reach = 0.0
        for sign in (-1, 1):
            distance = 4.0  # standard deviations, where a normal has fallen by 8
            while distance < 100 and probe(sign * distance * direction)[0] > -5.5:
                reach, distance = max(reach, distance), 1.5 * distance
        if reach:
            leaps.append(max(0.7 * reach, 4) * direction)
    return np.reshape(leaps, (-1, len(root)))
