"""The regression model of one table: its terms, its cells, and the layout of its state."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.regression.columns import Roles
from bhpm_sk.regression.predictors import Predictors
from bhpm_sk.regression.priors import RegressionPriors
from bhpm_sk.regression.terms import Array, Factor, Term, Walk
from bhpm_sk.tables import validation
from bhpm_sk.tables.labels import alike, sum_by, sum_in_order
from bhpm_sk.tables.positions import read_exposure

#: The chains move these standardised coefficients, which users never see.
STANDARD, STANDARD_ZERO = "standardised coef", "standardised zero_coef"
_LANES = 16


@dataclass(frozen=True)
class Model:
    """What a fit keeps of its specification. It holds no rows."""

    roles: Roles
    predictors: Predictors
    zero_predictors: Predictors | None  # None without zero inflation
    terms: list[Term]
    is_overdispersed: bool
    #: For each term, each categorical predictor and the whole: the rows that bound a rate.
    support: list[Array]

    def sigma_of(self, term: Term) -> str:
        """Name a term's standard deviation."""
        is_shared = sum(other.name == term.name for other in self.terms) > 1
        return f"sigma_{term.variable if is_shared and isinstance(term, Walk) else term.name}"


@dataclass(frozen=True)
class Cells:
    """Rows that are alike but for their counts, padded with empty cells to whole vectors."""

    rows: Array
    zeros: Array
    events: Array
    log_exposure: Array
    histogram: tuple[Array, Array]  # the distinct counts, and how often each occurs
    design: Array
    zero_design: Array
    levels: list[NDArray[np.int32]]

    @property
    def exposure(self) -> Array:
        """The total of each cell's rows."""
        return self.rows * np.exp(self.log_exposure)


def specify(
    frame: pd.DataFrame,
    y: ArrayLike | None,
    roles: Roles,
    priors: RegressionPriors,
    *,
    is_overdispersed: bool,
    is_inflated: bool,
) -> tuple[Model, Cells]:
    """Validate a table, and collapse the rows that have both a count and exposure."""
    column = validation.counts_of(frame, y, roles.count)
    exposure = read_exposure(frame, roles.exposure)
    counts = validation.as_counts(column, allow_missing=True, allow_fractions=True)
    validation.refuse_events_without_exposure(counts, exposure, roles.exposure)
    _warn_of_fractions(counts)
    used = np.flatnonzero(~np.isnan(counts) & (exposure > 0))
    if not len(used):
        raise ValueError("No row has both a count (not NaN) and some exposure.")
    counts, exposure = counts[used], exposure[used]

    predictors, values = Predictors.learn(frame, roles.fixed, used, priors.coef_sd)
    zero_predictors, zero_values = Predictors.learn(frame, roles.zero, used, priors.zero_coef_sd)
    learnt: list[tuple[Term, NDArray[np.intp]]] = [
        *(Factor.learn(frame, columns, used) for columns in roles.factors),
        *(Walk.learn(frame, column, used) for column in roles.walks),
    ]
    # Only under the plain Poisson do rows of different exposure add up.
    adds_up = not (is_overdispersed or is_inflated)
    keys = [*(codes for _, codes in learnt), *(v[used] for v in (*values, *zero_values))]
    cell, example = alike(keys if adds_up else [*keys, exposure], len(used))
    example = np.resize(example, -(-len(example) // _LANES) * _LANES)
    rows = sum_by(cell, np.ones(len(cell)), len(example))
    mean_exposure = exposure[example]
    if adds_up:
        totals = sum_in_order(cell, exposure, len(example))
        mean_exposure = np.where(rows > 0, totals / rows.clip(min=1), 1)
    distinct, frequencies = np.unique(counts if is_overdispersed else [0.0], return_counts=True)
    zero_design = zero_predictors.design(zero_values, used[example])
    cells = Cells(
        rows=rows,
        zeros=sum_by(cell, counts == 0, len(example)),
        events=sum_by(cell, counts, len(example)),
        log_exposure=np.log(mean_exposure),
        histogram=(distinct, frequencies.astype(float)),
        design=predictors.design(values, used[example]),
        zero_design=zero_design if is_inflated else zero_design[:0],
        levels=[codes[example].astype(np.int32) for _, codes in learnt],
    )

    groupings = [(codes, len(term.levels)) for term, codes in learnt]
    groupings += [(codes[used], size) for codes, size in predictors.categorical(values)]
    groupings.append((np.zeros(len(used), dtype=np.intp), 1))
    # Zeros alone bound nothing if they could be structural.
    is_binding = counts > 0 if is_inflated else np.ones(len(used))
    support = [sum_by(codes, is_binding, size) for codes, size in groupings]
    terms, of_zeros = [term for term, _ in learnt], zero_predictors if is_inflated else None
    return Model(roles, predictors, of_zeros, terms, is_overdispersed, support), cells


def _warn_of_fractions(counts: Array) -> None:
    if (counts > np.floor(counts)).any():
        warnings.warn(
            "Some counts are fractions. If they are rates, the intervals will be wrong: pass "
            "the numbers of events, with their denominators in the `exposure` column.",
            stacklevel=4,
        )


def lay_out(model: Model) -> Layout:
    """Give every variable its place in the state of a chain."""
    layout = Layout({}, columns=["term", "level"])

    def add_coefficients(prefix: str, predictors: Predictors) -> None:
        has_any = len(predictors.scale) > 0
        layout.add_scalar(f"{prefix}intercept" if has_any or not prefix else "zero_prob")
        if has_any:
            variable = layout.add_vector(f"{prefix}coef", f"{prefix}predictor", predictors.names())
            variable.labels = dict(predictors.labels().items())

    def add_standard(name: str, predictors: Predictors) -> None:
        layout.add_vector(name, name, predictors.names().insert(0, "intercept")).reported[:] = False

    add_coefficients("", model.predictors)
    if model.zero_predictors:
        add_coefficients("zero_", model.zero_predictors)
    # These three lie end to end, and move as one block.
    add_standard(STANDARD, model.predictors)
    if model.zero_predictors:
        add_standard(STANDARD_ZERO, model.zero_predictors)
    if model.is_overdispersed:
        layout.add_scalar("dispersion").is_logged = True
    for term in model.terms:
        layout.add_scalar(model.sigma_of(term)).labels = {"term": term.name}
    for term in model.terms:
        variable = layout.add_vector(term.variable, key_of(term), term.levels)
        variable.labels = {"term": term.name, "level": term.levels.to_numpy(object)}
    return layout


def key_of(term: Term) -> str:
    """Name the dimension of a term's values."""
    return f"{term.name}_{'time' if isinstance(term, Walk) else 'level'}"
