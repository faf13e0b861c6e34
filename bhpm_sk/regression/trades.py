"""Finding the ridges of a design: where one term can stand in for another."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from bhpm_sk.regression.model import Cells, Model
from bhpm_sk.regression.terms import Array, Factor, Term, Walk

_MOST_DIRECTIONS = 400
_MOST_ENTRIES = 20_000_000


class Directions(NamedTuple):
    """Rows of changes that leave every cell's mean as it is; see `Ridge` in _ridges.pxi."""

    of_intercept: Array
    of_outer: Array
    of_inner: Array
    outer_pull: Array
    inner_pull: Array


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
    for k, (term, example) in enumerate(zip(model.terms, examples, strict=True)):
        same_level = example[cells.levels[k]]
        constant = np.array([(row == row[same_level]).all() for row in cells.design])
        free &= ~constant
        rows = np.flatnonzero(constant)[1:]
        of_outer = np.eye(len(cells.design))[rows]
        ridges.append((None, k, _directions(None, term, of_outer, cells.design[rows][:, example])))

    fineness = [(len(term.levels), isinstance(term, Factor)) for term in model.terms]
    for pair in combinations(range(len(model.terms)), 2):
        outer, inner = sorted(pair, key=fineness.__getitem__)
        parent = cells.levels[outer][examples[inner]]
        is_nested = (parent[cells.levels[inner]] == cells.levels[outer]).all()
        if is_nested and isinstance(model.terms[inner], Factor):
            nestings.append((outer, inner, parent))
            continue
        # Levels that cells link form blocks, and each block can be traded as a whole.
        n_outer, size = len(examples[outer]), len(examples[outer]) + len(examples[inner])
        links = cells.levels[outer], n_outer + cells.levels[inner]
        graph = coo_array((np.ones(len(links[0])), links), shape=(size, size))
        n_blocks, block = csgraph.connected_components(graph, directed=False)
        if 1 < n_blocks <= min(_MOST_DIRECTIONS, _MOST_ENTRIES // size):
            members = np.hsplit((block == np.arange(n_blocks)[:, None]).astype(float), [n_outer])
            directions = _directions(model.terms[outer], model.terms[inner], *members)
            ridges.append((outer, inner, directions))
    return Trades(ridges, nestings, free)


def _directions(outer: Term | None, inner: Term, of_outer: Array, by_level: Array) -> Directions:
    """From changes of the outer values and what they add to each inner level, make trades."""
    of_intercept = -by_level.mean(axis=1)
    of_inner = -by_level - of_intercept[:, None]
    if isinstance(outer, Walk):
        of_intercept += of_outer.mean(axis=1)
        of_outer = of_outer - of_outer.mean(axis=1, keepdims=True)
    # Rotated, they are about independent, so one Gibbs step along each is enough.
    values, vectors = np.linalg.eigh(of_inner @ inner.stiffen(of_inner).T)
    rotation = vectors.T[values > 1e-9 * values.max(initial=0) if outer else slice(None)]
    of_intercept = rotation @ of_intercept
    of_outer, of_inner = rotation @ of_outer, rotation @ of_inner
    if outer is None and isinstance(inner, Factor):  # a walk has no level of its own
        of_intercept = np.append(of_intercept, 1)
        of_outer = np.vstack([of_outer, np.zeros(of_outer.shape[1])])
        of_inner = np.vstack([of_inner, -np.ones(by_level.shape[1])])
    outer_pull = outer.stiffen(of_outer) if outer else of_outer
    return Directions(of_intercept, of_outer, of_inner, outer_pull, inner.stiffen(of_inner))
