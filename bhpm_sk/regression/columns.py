"""The roles of a regression's columns, given by name or by position."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from bhpm_sk.parameters import listed
from bhpm_sk.tables.positions import find, find_exposure, require


@dataclass(frozen=True)
class Roles:
    """Which columns do what."""

    count: Hashable | None
    exposure: Hashable | None
    fixed: list[Hashable]
    zero: list[Hashable]
    factors: list[tuple[Hashable, ...]]
    walks: list[Hashable]

    @classmethod
    def of(cls, estimator: Any, columns: pd.Index) -> Self:
        """Resolve an estimator's parameters against a table's columns."""

        def named(value: Any) -> list[Hashable]:
            names = [] if value is None else listed(value)
            return list(dict.fromkeys(require(columns, name) for name in names))

        count, exposure = find(columns, "count"), find_exposure(columns, estimator.exposure)
        effects = () if estimator.random_effects is None else estimator.random_effects
        factors = list(dict.fromkeys(tuple(named(term)) for term in listed(effects)))
        walks = named(estimator.random_walks)
        inflated = estimator.zero_inflated
        zero = [] if pd.api.types.is_bool(inflated) else named(inflated)

        outcomes = {count, find(columns, "patients_with_event")}
        grouping = {*walks, *(column for factor in factors for column in factor)}
        if estimator.fixed_effects is None:
            fixed = [name for name in columns if name not in {*outcomes, exposure, *grouping}]
        else:
            fixed = named(estimator.fixed_effects)
        if misused := outcomes & {*fixed, *zero, *grouping, exposure} - {None}:
            raise ValueError(f"Column {misused.pop()!r} is an outcome, and cannot be a predictor.")
        if () in factors:
            raise ValueError("Each of random_effects must name at least one column.")
        return cls(count, exposure, fixed, zero, factors, walks)

    @property
    def needed(self) -> list[Hashable]:
        """The columns that prediction needs."""
        grouping = [column for factor in self.factors for column in factor]
        exposure = [] if self.exposure is None else [self.exposure]
        return list(dict.fromkeys([*self.fixed, *self.zero, *grouping, *self.walks, *exposure]))
