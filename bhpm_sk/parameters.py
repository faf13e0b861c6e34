"""Checking and resolving the parameters that users pass."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
Priors = TypeVar("Priors", bound=BaseEstimator)

MAX_ARRAY_BYTES = 8e9


def seed_sequence(random_state: Seed) -> np.random.SeedSequence:
    """Turn any of scikit-learn's or NumPy's ways to give a seed into one that can spawn."""
    if isinstance(random_state, np.random.Generator):
        return np.random.SeedSequence(int(random_state.integers(2**63)))
    if isinstance(random_state, Integral):
        check_integer("random_state", random_state, 0)
        return np.random.SeedSequence(int(random_state))
    return np.random.SeedSequence(int(check_random_state(random_state).randint(2**63, dtype="i8")))


def check_integer(
    name: str, value: object, low: int, high: float = np.inf, *, or_auto: bool = False
) -> None:
    """Refuse a parameter that is not an integer within bounds."""
    if or_auto and isinstance(value, str) and value == "auto":
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        auto = "'auto' or " if or_auto else ""
        raise ValueError(f"{name} must be {auto}an integer {bounds}; got {value!r}.")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a parameter that is not one of `choices`."""
    if not isinstance(value, Hashable) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


def listed(value: Any) -> list[Any]:
    """Take one name, or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def check_priors(priors: object, kind: type[Priors]) -> Priors:
    """Return valid priors, the defaults for None. Only a default may be None."""
    if priors is None:
        return kind()
    if not isinstance(priors, kind):
        raise TypeError(f"priors must be {kind.__name__}(...) or None; got {priors!r}.")
    for name, value in priors.get_params().items():
        is_location = name.endswith("_mean") and not name.startswith("rate")
        low, high = (-100, 100) if is_location else (1e-6, 1e6)
        is_valid = isinstance(value, Real) and low <= float(value) <= high
        if not is_valid and not (value is None and getattr(kind, name) is None):
            raise ValueError(f"priors.{name} must be from {low:g} to {high:g}; got {value!r}.")
    return priors


def check_size(what: str, shape: Sequence[int], advice: str) -> None:
    """Refuse to build an array of floats that would exhaust an ordinary machine."""
    size = 8 * np.prod(shape, dtype=float)
    if size > MAX_ARRAY_BYTES:
        raise ValueError(
            f"{what} would take {size / 1e9:.0f} GB, above the limit of "
            f"{MAX_ARRAY_BYTES / 1e9:.0f} GB. {advice}"
        )
