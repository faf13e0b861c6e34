"""Finding the ridges of a design: where one term can stand in for another."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.regression.model import Cells, Model
from bhpm_sk.regression.terms import Array, Factor, Term

_MOST_DIRECTIONS = 400


class Directions(NamedTuple):
    """Rows of changes that leave every cell's mean as it is; see `Ridge` in _ridges.pxi."""

    of_intercept: Array
    of_outer: Array
    of_inner: Array
    pull: Array


@dataclass(frozen=True)
class Trades:
    """Terms go by their position, and an outer term of None is the coefficients."""

    ridges: list[tuple[int | None, int, Directions]]
    nestings: list[tuple[int, int, NDArray[np.int32]]]
    #: The coefficients that no ridge moves.
    free: NDArray[np.bool_]


def find_trades(model: Model, cells: Cells) -> Trades:
    """Find the predictors and the terms that are constant within each level of a term."""
    examples = [np.unique(level, return_index=True)[1] for level in cells.levels]
    ridges: list[tuple[int | None, int, Directions]] = []
    nestings = []
    free = np.arange(len(cells.design)) > 0
    for k, (term, level, example) in enumerate(
        zip(model.terms, cells.levels, examples, strict=True)
    ):
        same_level = example[level]
        constant = np.array([(row == row[same_level]).all() for row in cells.design])
        free &= ~constant
        rows = np.flatnonzero(constant)[1:]
        directions = _directions(term, cells.design[rows][:, example], rows, len(cells.design))
        ridges.append((None, k, directions))

    for outer, inner in permutations(range(len(model.terms)), 2):
        parent = cells.levels[outer][examples[inner]]
        if (parent[cells.levels[inner]] != cells.levels[outer]).any():
            continue
        levels = np.arange(len(examples[outer]))
        if isinstance(model.terms[inner], Factor):
            nestings.append((outer, inner, parent))
        elif isinstance(model.terms[outer], Factor) and len(levels) <= _MOST_DIRECTIONS:
            indicators = (parent == levels[:, None]).astype(float)
            ridges.append(
                (outer, inner, _directions(model.terms[inner], indicators, levels, len(levels)))
            )
    return Trades(ridges, nestings, free)


def _directions(
    inner: Term, by_level: Array, positions: NDArray[np.intp], n_outer: int
) -> Directions:
    """Rotate the outer variables' effects on a term's levels so that they are independent."""
    centre = by_level.mean(axis=1)
    centred = by_level - centre[:, None]
    rotation = np.linalg.eigh(centred @ inner.stiffen(centred).T)[1].T
    of_intercept, of_inner = -rotation @ centre, -rotation @ centred
    of_outer = np.zeros((len(rotation), n_outer))
    of_outer[:, positions] = rotation
    if isinstance(inner, Factor):  # a walk has no level of its own
        of_intercept = np.append(of_intercept, 1)
        of_outer = np.vstack([of_outer, np.zeros(n_outer)])
        of_inner = np.vstack([of_inner, -np.ones(by_level.shape[1])])
    return Directions(of_intercept, of_outer, of_inner, inner.stiffen(of_inner))
