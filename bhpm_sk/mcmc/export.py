"""Draws as xarray and ArviZ objects. Both libraries are imported only when used."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.parameters import check_size
from bhpm_sk.threads import chunks

if TYPE_CHECKING:
    import xarray as xr


def _coordinate(labels: pd.Index) -> NDArray[Any]:
    # netCDF takes only numbers, times and plain strings.
    return labels.to_numpy() if labels.dtype.kind in "biufM" else labels.to_numpy(dtype=str)


def labelled_draws(
    posterior: Posterior, name: str, determined_by: Mapping[str, str]
) -> "xr.DataArray":
    """Return a variable's draws with a dimension per key, and NaN where it has no member.

    A key that another determines, as an outcome does its group, becomes a coordinate.
    """
    import xarray as xr

    variable, levels = posterior.layout[name], posterior.layout.levels
    codes = variable.codes
    implied = [key for key in codes if determined_by.get(key) in codes]
    dims = [key for key in levels if key in codes and key not in implied]
    n_chains, n_draws, _ = posterior.draws.shape
    shape = (n_chains, n_draws, *(len(levels[key]) for key in dims))
    check_size(f"The draws of {name}", shape, "Use summary(), or lower max_memory.")

    values = np.full(shape, np.nan)
    members = np.flatnonzero(variable.reported)
    by_sample, cells = values.reshape(posterior.n_samples, -1), members
    if dims:
        cells = np.ravel_multi_index([codes[key][members] for key in dims], shape[2:])
    for some in chunks(len(members), posterior.n_samples):
        by_sample[:, cells[some]] = posterior.samples(name, members[some]).T

    coords: dict[str, Any] = {"chain": np.arange(n_chains), "draw": np.arange(n_draws)}
    coords |= {key: _coordinate(levels[key]) for key in dims}
    for key in implied:
        along = determined_by[key]
        code_of_level = np.empty(len(levels[along]), dtype=np.intp)
        code_of_level[codes[along]] = codes[key]
        coords[key] = (along, _coordinate(levels[key])[code_of_level])
    return xr.DataArray(values, coords, dims=["chain", "draw", *dims], name=name)


def posterior_dataset(
    posterior: Posterior, determined_by: Mapping[str, str], without: Collection[str] = ()
) -> "xr.Dataset":
    """Return the draws of all the variables that users see."""
    import xarray as xr

    variables = {}
    for variable in posterior.layout.reported():
        if variable.name not in without:
            draws = labelled_draws(posterior, variable.name, determined_by)
            # Other variables use the implied keys as dimensions, and netCDF takes no slash.
            names = {key: f"{key}_label" for key in draws.coords if key not in draws.dims}
            names |= {key: str(key).replace("/", "_") for key in draws.dims if "/" in str(key)}
            variables[variable.name.replace("/", "_")] = draws.rename(names)
    return xr.Dataset(variables)


def to_arviz(
    posterior: Posterior,
    determined_by: Mapping[str, str],
    by_row: Mapping[str, NDArray[Any]],
) -> Any:
    """Build ArviZ's container. `by_row` holds further groups, as [row] or [row, sample]."""
    import xarray as xr

    groups = {"posterior": posterior_dataset(posterior, determined_by)}
    for group, values in by_row.items():
        dims = ["row"]
        if values.ndim == 2:
            dims = ["chain", "draw", "row"]
            values = values.T.reshape(*posterior.draws.shape[:2], -1)
        coords = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
        groups[group] = xr.Dataset({"count": (dims, values)}, coords)
    return as_arviz(groups)


def as_arviz(groups: Mapping[str, "xr.Dataset"]) -> Any:
    """Put groups in the container of the installed ArviZ."""
    import arviz
    import xarray as xr

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
