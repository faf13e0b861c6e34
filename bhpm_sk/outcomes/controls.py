"""Settings that users give parameter by parameter: starting values and step sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.hierarchy import index_into
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.outcomes.model import CLUSTER_MEAN, Model
from bhpm_sk.outcomes.table import Cells
from bhpm_sk.tables import validation
from bhpm_sk.tables.frames import Table, to_pandas
from bhpm_sk.tables.labels import encode, sum_by

#: One number, a dict of them by variable, or a table with ``variable``, labels and ``value``.
Settings: TypeAlias = float | Mapping[str, Any] | Table | None

_VARIANCES = ("sigma2_", "tau2_", "w2", "omega2", "kappa2")
_TUNING = {  # each sampler's parameters, its width first
    "laplace": [],
    "slice": ["slice_width", "point_mass_weight"],
    "metropolis": ["step_size", "point_mass_weight"],
}


def _as_table(name: str, settings: Settings, variables: Sequence[str]) -> pd.DataFrame:
    if np.isscalar(settings):
        settings = dict.fromkeys(variables, settings)
    if isinstance(settings, Mapping):
        rows = [
            (variable, chain if np.ndim(values) else None, value)
            for variable, values in settings.items()
            for chain, value in enumerate(np.atleast_1d(values))
        ]
        return pd.DataFrame(rows, columns=["variable", "chain", "value"])
    table = to_pandas(settings, name)
    if not {"variable", "value"} <= set(table):
        raise ValueError(f"{name} needs the columns 'variable' and 'value', and any labels.")
    return table


def resolve(
    name: str, settings: Settings, layout: Layout, variables: Sequence[str], n_chains: int = 1
) -> NDArray[np.float64]:
    """Return values by chain and position in the state, NaN where none is given.

    A missing label or chain stands for all, and a row that gives more of them prevails.
    """
    result = np.full((n_chains, layout.n_parameters), np.nan)
    if settings is None:
        return result
    table = _as_table(name, settings, variables).reset_index(drop=True)
    table = table.reindex(columns=["variable", "value", "chain", *layout.levels])
    values = validation.as_numbers(table["value"].rename(f"value of {name}"))
    given = table.drop(columns=["variable", "value"]).notna()
    kinds = given.assign(variable=table["variable"]).groupby(["variable", *given], dropna=False)
    least_specific_first = sorted(kinds.indices.items(), key=lambda kind: sum(kind[0][1:]))
    for (variable, has_chain, *has_key), rows in least_specific_first:
        if variable not in variables:
            raise ValueError(f"{name} has {variable!r}, but can only set {list(variables)}.")
        own = table.iloc[rows]
        pairs = _match(own[list(compress(layout.levels, has_key))], layout, variable)
        if len(unmatched := np.setdiff1d(rows, pairs["row"])):
            where = validation.name_rows(unmatched)
            raise ValueError(f"The labels of {name} match no parameter of {variable} in {where}.")
        chain: Any = slice(None)
        if has_chain:
            if not own["chain"].isin(range(n_chains)).all():
                raise ValueError(f"The chains of {name} must be from 0 to {n_chains - 1}.")
            chain = table["chain"].to_numpy()[pairs["row"]].astype(int)
        result[chain, layout[variable].span.start + pairs["member"]] = values[pairs["row"]]
    return result


def _match(labels: pd.DataFrame, layout: Layout, variable: str) -> pd.DataFrame:
    """Pair each ``row`` of labels with every ``member`` of a variable that has them."""
    wanted = {key: encode(own).codes_among(layout.levels[key]) for key, own in labels.items()}
    members, no_code = layout[variable].codes, -(2**40)
    present = {key: members.get(key, no_code) for key in wanted}
    return pd.merge(
        pd.DataFrame({"row": labels.index, **wanted}),
        pd.DataFrame({"member": range(layout[variable].size), **present}),
        how="inner" if wanted else "cross",
    )


def starting_values(
    settings: Settings, model: Model, layout: Layout, n_chains: int
) -> NDArray[np.float64]:
    """Return the user's starting values by chain and position, NaN where there is none."""
    derived = {CLUSTER_MEAN, "theta" if model.overall else "s"}
    parameters = [v for v in layout.variables.values() if v.span.start < layout.n_parameters]
    names = [variable.name for variable in parameters if variable.name not in derived]
    values = resolve("initial_values", settings, layout, names, n_chains)
    for name in names:
        _check_range(f"initial_values of {name}", values[:, layout[name].span], *_range_of(name))
    return values


def _range_of(variable: str) -> tuple[float, float]:
    if variable in ("pi", "rho"):
        return 0, 1
    if variable in ("alpha_pi", "beta_pi"):
        return 1, 1e6
    return (1e-12, 1e12) if variable.startswith(_VARIANCES) else (-200, 200)


def _check_range(name: str, values: NDArray[np.float64], low: float, high: float) -> None:
    if ((values <= low) | (values >= high)).any():
        raise ValueError(f"The {name} must be between {low:g} and {high:g}.")


@dataclass(frozen=True)
class ScalarSettings:
    """The tuning of the slice or the Metropolis sampler, by position in the state."""

    layout: Layout
    slices: bool
    widths: NDArray[np.float64]
    zero_weights: NDArray[np.float64]

    @classmethod
    def collect(cls, estimator: Any, model: Model, layout: Layout, cells: Cells) -> Self | None:
        """Read an estimator's parameters; the default sampler needs none of this."""
        usable = _TUNING[estimator.sampler]
        for unused in ("slice_width", "step_size", "point_mass_weight"):
            if unused not in usable and getattr(estimator, unused) is not None:
                raise ValueError(f"sampler={estimator.sampler!r} has no use for {unused}.")
        if not usable:
            return None
        name = usable[0]
        effects = [effect.slab.name for effect in model.effects]
        events = {"gamma": cells.count.sum(axis=0), effects[-1]: cells.count[1:].ravel()}
        if model.overall:
            for total, part in (("a", "gamma"), ("phi", "delta")):
                events[total] = sum_by(index_into(layout, total, part), events[part])
        widths = resolve(name, getattr(estimator, name), layout, list(events))[0]
        _check_range(name, widths, 1e-12, 1e3)
        for variable, count in events.items():
            own = widths[layout[variable].span]
            own[:] = np.where(np.isnan(own), 2.4 / np.sqrt(count + 3), own)
        weights = resolve("point_mass_weight", estimator.point_mass_weight, layout, effects)[0]
        _check_range("point_mass_weight", weights, 0, 1)
        return cls(layout, name == "slice_width", widths, np.nan_to_num(weights, nan=0.5))

    def of(self, baseline: str, effect: str) -> tuple[Any, ...]:
        """Return the arguments of `ScalarUpdates` for one comparison."""
        first, second = self.layout[baseline].span, self.layout[effect].span
        return self.slices, self.widths[first], self.widths[second], self.zero_weights[second]
