"""Plots on matplotlib. Each takes `ax` and returns the axes that it drew on."""

from bhpm_sk.plots.chains import rank, trace
from bhpm_sk.plots.effects import forest, heat_map, volcano
from bhpm_sk.plots.fit import coefficients, imputed_cells, residuals, rootogram
from bhpm_sk.plots.units import caterpillar, funnel

__all__ = [
    "caterpillar",
    "coefficients",
    "forest",
    "funnel",
    "heat_map",
    "imputed_cells",
    "rank",
    "residuals",
    "rootogram",
    "trace",
    "volcano",
]
