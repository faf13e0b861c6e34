"""ArviZ's plots of the parameters that mixed worst."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bhpm_sk.mcmc.export import as_arviz
from bhpm_sk.plots import style


def _draw(kind: str, model: Any, n_parameters: int, ax: Any) -> Any:
    import arviz
    import xarray as xr

    check_is_fitted(model)
    posterior = model._posterior
    positions = posterior.layout.label(posterior.layout.reported())[1]
    worst = positions[np.argsort(posterior.estimates.ess[positions], kind="stable")[:n_parameters]]
    names = [style.text(posterior.layout.describe(position), 60) for position in worst]
    variables = {f"v{i}": (["chain", "draw"], d) for i, d in enumerate(posterior.by_chain(worst))}
    coords = dict(zip(["chain", "draw"], map(np.arange, posterior.draws.shape), strict=False))
    data = as_arviz({"posterior": xr.Dataset(variables, coords)})
    labeller = arviz.labels.MapLabeller(dict(zip(variables, names, strict=True)))
    if ax is None:
        from matplotlib import pyplot

        n_columns = 2 if kind == "trace" and arviz.__version__.startswith("0.") else 1
        size = style.WIDTH, 1.8 * len(worst)
        ax = pyplot.subplots(len(worst), n_columns, figsize=size, layout="constrained")[1]
    axes = np.reshape(np.array(ax, dtype=object), (len(worst), -1))
    if arviz.__version__.startswith("0."):
        target = {"axes": axes} if kind == "trace" else {"ax": axes}
    else:
        plots = xr.Dataset(
            {
                name: xr.DataArray(np.array(own[0], dtype=object))
                for name, own in zip(variables, axes, strict=True)
            }
        )
        figure = xr.Dataset({"figure": np.array(axes[0, 0].figure, dtype=object)})
        canvas = xr.DataTree.from_dict({"/": figure, "plot": plots})
        collection = arviz.PlotCollection(data["posterior"].dataset, canvas, backend="matplotlib")
        collection.aes = collection.generate_aes_dt({"color": ["chain"]})
        target = {"plot_collection": collection}
    getattr(arviz, f"plot_{kind}")(data, labeller=labeller, **target)
    return axes


def trace(model: Any, *, n_parameters: int = 4, ax: Any = None) -> Any:
    """Plot the chains of the parameters with the least effective sample size.

    Parameters
    ----------
    model : fitted estimator
        One that runs chains.
    n_parameters : int, default=4
        How many to plot.
    ax : array of matplotlib.axes.Axes, optional
        A row for each: of two under ArviZ 0.x, which adds densities, and later of one.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    return _draw("trace", model, n_parameters, ax)


def rank(model: Any, *, n_parameters: int = 4, ax: Any = None) -> Any:
    """Plot the ranks of each chain's draws, for the parameters that mixed worst.

    Parameters
    ----------
    model, n_parameters
        As for `trace`.
    ax : array of matplotlib.axes.Axes, optional
        One for each parameter.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    return _draw("rank", model, n_parameters, ax)
