"""Where each labelled parameter lies in a chain's state vector."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

#: For each label column, such as "cluster", an integer code per row.
Codes: TypeAlias = Mapping[str, NDArray[np.intp]]


class Variable:
    """A model variable, with a member for each combination of its keys that occurs.

    Members are sorted by the keys, in order. `reported` marks those that users see. `labels`
    holds their entries in the label columns of a summary, by default their keys' labels.
    A variable `is_logged` if the state holds its logarithm, because it has no posterior mean.
    """

    def __init__(self, name: str, start: int, sizes: Mapping[str, int], rows: Codes) -> None:
        self.name = name
        self.sizes = dict(sizes)
        self._members = np.unique(self._flatten(rows))
        self.size = len(self._members)
        self.span = slice(start, start + self.size)
        self.reported = np.ones(self.size, dtype=bool)
        self.labels: Mapping[str, object] | None = None
        self.is_logged = False

    def _flatten(self, rows: Codes) -> NDArray[np.intp]:
        if not self.sizes:
            return np.zeros(max(map(len, rows.values()), default=1), dtype=np.intp)
        codes = [rows[key] for key in self.sizes]
        return np.ravel_multi_index(codes, tuple(self.sizes.values()), mode="clip")

    @property
    def codes(self) -> dict[str, NDArray[np.intp]]:
        """The members' keys."""
        if not self.sizes:
            return {}
        codes = np.unravel_index(self._members, tuple(self.sizes.values()))
        return dict(zip(self.sizes, codes, strict=True))

    def find(self, rows: Codes) -> NDArray[np.intp]:
        """Return the member that each row belongs to, or -1 if it has none."""
        wanted = self._flatten(rows)
        position = np.searchsorted(self._members, wanted).clip(max=self.size - 1)
        found = self._members[position] == wanted
        for key in self.sizes:
            found &= rows[key] >= 0
        return np.where(found, position, -1)


class Layout:
    """A model's variables in order: those whose draws are stored, other parameters, probabilities.

    Parameters
    ----------
    levels : mapping
        The labels of each key.
    columns : list of str, optional
        The label columns of a summary, by default the keys.
    """

    def __init__(
        self, levels: Mapping[str, pd.Index], columns: Iterable[str] | None = None
    ) -> None:
        self.levels = dict(levels)
        self.columns = list(levels if columns is None else columns)
        self.variables: dict[str, Variable] = {}
        self.size = 0
        self.n_stored = self.n_parameters = 0

    def __getitem__(self, name: str) -> Variable:
        return self.variables[name]

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def add(
        self,
        name: str,
        keys: Iterable[str],
        rows: Codes,
        *,
        kind: Literal["stored", "parameter", "probability"] = "stored",
    ) -> Variable:
        """Append a variable with a member for each combination of `keys` in `rows`."""
        variable = Variable(name, self.size, {key: len(self.levels[key]) for key in keys}, rows)
        self.variables[name] = variable
        self.size += variable.size
        if kind == "stored":
            self.n_stored = self.size
        if kind != "probability":
            self.n_parameters = self.size
        return variable

    def add_scalar(self, name: str) -> Variable:
        """Append a variable with one member."""
        return self.add(name, (), {})

    def add_vector(self, name: str, key: str, levels: pd.Index) -> Variable:
        """Append a variable with a member for each level of a key of its own."""
        self.levels[key] = levels
        return self.add(name, [key], {key: np.arange(len(levels))})

    def reported(self) -> list[Variable]:
        """Return the variables that have draws for users to see."""
        return [
            variable
            for variable in self.variables.values()
            if variable.span.start < self.n_stored and variable.reported.any()
        ]

    def label(
        self, variables: Iterable[Variable]
    ) -> tuple[dict[str, NDArray[np.object_]], NDArray[np.intp]]:
        """Return the label columns and the positions of the variables' reported members.

        As objects, integer labels stay integers beside missing ones.
        """
        labels = {name: np.full(self.size, None) for name in ("variable", *self.columns)}
        positions = []
        for variable in variables:
            own = variable.labels
            if own is None:
                own = {k: self.levels[k].to_numpy(object)[c] for k, c in variable.codes.items()}
            for column, values in {"variable": variable.name, **own}.items():
                labels[column][variable.span] = values
            positions.append(variable.span.start + np.flatnonzero(variable.reported))
        members = np.concatenate(positions)
        return {column: values[members] for column, values in labels.items()}, members

    def describe(self, position: int) -> str:
        """Name an entry of the state, as in 'mu_theta[2, Cardiac]'."""
        variable = next(v for v in self.variables.values() if position < v.span.stop)
        member = position - variable.span.start
        labels = [str(self.levels[key][codes[member]]) for key, codes in variable.codes.items()]
        return f"{variable.name}[{', '.join(labels)}]" if labels else variable.name
