"""Plots draw what the tables say, legibly at any size, with labels as text."""

from itertools import pairwise

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    GammaPoissonShrinkage,
    HierarchicalPoissonRegressor,
    plots,
)
from bhpm_sk.checks import predictive_check
from bhpm_sk.datasets import simulate_hospitals, simulate_outcomes, simulate_visits
from bhpm_sk.plots.units import funnel_limits

MATHEMATICS = r"$\notacommand{$ "


@pytest.fixture(autouse=True)
def _close():
    yield
    pyplot.close("all")


def assert_legible(ax):
    ax.figure.canvas.draw()
    whole, page = ax.get_tightbbox(), ax.figure.bbox.padded(1)
    assert page.contains(*whole.p0)
    assert page.contains(*whole.p1)
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels if label.get_text()]
        assert not any(a.overlaps(b) for a, b in pairwise(boxes))


@pytest.fixture(scope="module", params=[(1, 5), (100, 20)], ids=["5 outcomes", "2000 outcomes"])
def model(request):
    groups, each = request.param
    table = simulate_outcomes(
        n_clusters=2, n_groups=groups, outcomes_per_group=each, random_state=0
    ).table
    table["outcome"] = MATHEMATICS * 5 + table["outcome"]
    return BayesianHierarchicalPoisson(point_mass=groups == 1, random_state=0).fit(table)


@pytest.mark.parametrize("plot", [plots.forest, plots.volcano, plots.heat_map])
def test_effects(model, plot):
    assert_legible(plot(model))


def test_the_forest_plot_draws_the_rate_ratios_on_the_given_axes(model):
    ax, effects = pyplot.subplots()[1], model.effects_[:8]
    assert plots.forest(effects, ax=ax) is ax
    drawn = np.concatenate([line.get_xdata() for line in ax.lines if line.get_marker() in "o^v"])
    assert_allclose(np.sort(drawn), np.sort(effects["rate_ratio"]))


@pytest.mark.parametrize("plot", [plots.trace, plots.rank])
@pytest.mark.parametrize("model", [(1, 5)], indirect=True)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
def test_chains(model, plot):
    axes = plot(model, n_parameters=2)
    axes[0, 0].figure.canvas.draw()
    summary = model.summary()
    worst = summary["variable"][summary["ess"].idxmin()]
    assert worst in axes[0, 0].get_title() + axes[0, 0].get_ylabel()
    assert axes[1, 0].has_data()


@pytest.mark.parametrize("n", [5, 2000])
def test_units(n):
    table = simulate_hospitals(n_hospitals=n, n_years=1, random_state=0)
    table["hospital"] = MATHEMATICS + table["hospital"]
    model = GammaPoissonShrinkage(
        unit="hospital", n_draws=80_000 if n < 9 else 4000, random_state=0
    ).fit(table)
    assert_legible(plots.funnel(model))
    assert_legible(plots.caterpillar(model))
    limits = funnel_limits(model, table["exposure"] + 100)[:1]
    interval = model.predict_interval({"hospital": ["new"], "exposure": limits["exposure"]})
    assert_allclose(limits[["low_95", "high_95"]], interval / limits["exposure"].item(), rtol=0.1)


def test_a_regression_and_its_checks():
    visits, cell = simulate_visits(random_state=0), ["region", "age_group"]
    model = HierarchicalPoissonRegressor(random_effects=cell, random_state=0).fit(visits)
    check = predictive_check(model, visits, random_state=0)
    cells = plots.imputed_cells(model, visits, by=cell)
    assert [len(line.get_xdata()) for line in cells.lines] == [65, 5]
    for ax in (cells, plots.coefficients(model), plots.rootogram(check), plots.residuals(check)):
        assert_legible(ax)
