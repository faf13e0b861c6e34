"""Pooling outcomes across clusters, contrasts, and the controls that R's users expect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes
from bhpm_sk.mcmc import classical

STUDY = simulate_outcomes(
    n_treatments=3, n_groups=3, outcomes_per_group=4, frailty=3, allocation_odds=3, random_state=0
)


def fit(table=STUDY.table, **parameters):
    return BayesianHierarchicalPoisson(random_state=0, **parameters).fit(table)


@pytest.fixture(scope="module")
def model():
    return fit()


def ten_clusters(ratios, events=60):
    """Return a table in which only the first outcome is affected, by a ratio per cluster."""
    size = {"n_clusters": len(ratios), "n_groups": 2, "outcomes_per_group": 4}
    table = simulate_outcomes(**size, share_affected=0, random_state=0).table.drop(columns="count")
    cluster, outcome = (pd.factorize(table[key])[0] for key in ("cluster", "outcome"))
    ratio = np.where((outcome == 0) & (table["treatment"] == 2), np.take(ratios, cluster), 1)
    return table.assign(count=np.random.default_rng(0).poisson(events * ratio * (1 + outcome / 9)))


def test_a_weak_effect_in_every_cluster_is_found_only_by_pooling():
    table = ten_clusters([1.3] * 10, events=100)
    pooled = fit(table, pooling="outcomes")
    assert pooled.signals(overall=True)["outcome"].tolist() == ["outcome_1"]
    assert pooled.signals()["outcome"].tolist() == ["outcome_1"] * 10
    assert len(fit(table).signals()) < 3
    overall = pooled.overall_effects_.iloc[0]
    assert overall["rate_ratio_low"] < 1.3 < overall["rate_ratio_high"]
    assert (
        overall["count"] == table.query("outcome == 'outcome_1' and treatment == 2")["count"].sum()
    )


@pytest.mark.parametrize("events", [200, 1e6])
@pytest.mark.parametrize("ratios", [[3] + [1] * 9, [2] * 5 + [0.5] * 5, [2, 1], [2]])
def test_departures_are_found_and_the_chains_cross_between_explanations(ratios, events):
    effects = fit(ten_clusters(ratios, events), pooling="outcomes", max_sweeps=10**6).effects_
    own = effects[effects["outcome"] == "outcome_1"]
    assert_allclose(own["rate_ratio"], ratios, rtol=0.25)
    if ratios[0] == 3:
        assert (own["p_departs"] > 0.5).tolist() == [True] + [False] * 9
    if 0.5 in ratios:
        assert own["p_departs"].between(0.1, 0.95).all()


@pytest.mark.parametrize("point_mass", [True, False])
def test_a_new_cluster_gets_the_overall_effect(point_mass):
    table = ten_clusters([2.0] * 6)
    pooled = fit(table, pooling="outcomes", point_mass=point_mass)
    rows = table.query("cluster == 'cluster_1' and outcome == 'outcome_1'").assign(cluster="new")
    baseline, treated = pooled.predict(rows)
    assert treated / baseline == pytest.approx(2, rel=0.15)
    assert np.isfinite(pooled.score(rows))
    assert {"phi", "delta", "theta", "a", "s"} < set(pooled.to_arviz()["posterior"])


def test_contrasts_by_cluster(model):
    table = model.contrast(exceeding=2, per=10)
    columns = ["treatment", "cluster", "outcome", "count", "rate_ratio", "rate_ratio_low"]
    assert_frame_equal(table[columns], model.effects_[columns], rtol=1e-4)
    cell = {"cluster": "cluster_2", "outcome": "outcome_05"}
    gamma, theta = model.gamma_.sel(cell), model.theta_.sel(cell)
    two, three = (np.exp(gamma + theta.sel(treatment=arm)).to_numpy() for arm in (2, 3))
    row = (
        model.contrast(3, 2, exceeding=1.05, per=10).set_index(list(cell)).loc[tuple(cell.values())]
    )
    assert_allclose(
        row[["rate_ratio_high", "rate_difference_low", "p_exceeds"]].astype(float),
        [
            np.quantile(three / two, 0.975),
            np.quantile(10 * (three - two), 0.025),
            np.mean(three / two > 1.05),
        ],
    )
    assert row["crude_rate_ratio"] == row["count"] / row["comparator_count"]


def test_standardising_removes_confounding_by_cluster(model):
    table = model.contrast(2, by_cluster=False).merge(
        STUDY.truth.drop(columns="cluster").drop_duplicates()
    )
    assert (table["crude_rate_ratio"] / table["true_rate_ratio"]).median() > 1.3
    assert_allclose(table["rate_ratio"], table["true_rate_ratio"], rtol=0.15)
    weights = {"cluster_1": 3, "cluster_2": 0, "cluster_3": 1}
    rate = np.exp(model.gamma_.sel(outcome="outcome_01")).to_numpy() @ [750, 0, 250]
    assert model.standardised_rates(weights)["rate"][0] == pytest.approx(np.median(rate))
    with pytest.raises(ValueError, match="weights lacks 'cluster_2'"):
        model.standardised_rates({"cluster_1": 1})


def test_a_cell_without_exposure_leaves_its_cluster_out():
    ragged = fit(STUDY.table.drop(index=0))
    assert len(ragged.contrast(2)) == 35 < len(ragged.contrast(3, 2))
    rates = ragged.standardised_rates().query("outcome == 'outcome_01'")
    kept = STUDY.table.query("outcome == 'outcome_01' and cluster != 'cluster_1'")
    assert_array_equal(rates["count"], kept.groupby("treatment")["count"].sum())


@pytest.mark.parametrize("sampler", ["slice", "metropolis"])
def test_the_scalar_samplers_give_the_same_posterior(model, sampler):
    ours, theirs = model.summary(), fit(sampler=sampler).summary()
    z = ((ours["mean"] - theirs["mean"]) / np.hypot(ours["mcse"], theirs["mcse"])).dropna()
    assert np.sqrt(np.mean(z**2)) < 1.3
    assert z.abs().max() < 5


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_step_sizes_overall_and_by_parameter_show_in_the_acceptance_rates(model):
    steps = pd.DataFrame(
        {"variable": "gamma", "outcome": ["outcome_03", None], "value": [30, 1e-3]}
    )
    rates = fit(sampler="metropolis", step_size=steps, n_draws=300).acceptance_rates_
    rates = rates[rates["variable"] == "gamma"].groupby("outcome")["rate"].mean()
    assert rates.pop("outcome_03") < 0.02
    assert rates.min() > 0.95
    assert model.acceptance_rates_["rate"].between(0.8, 1).all()


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_starting_values_by_chain():
    still = {"sampler": "metropolis", "step_size": 1e-9, "point_mass": False, "n_warmup": 0}
    started = fit(**still, n_chains=2, n_draws=20, initial_values={"theta": [0.5, -1], "gamma": -3})
    assert_allclose(started.theta_.mean(["draw", "treatment", "cluster", "outcome"]), [0.5, -1])
    assert_allclose(started.gamma_, -3)
    one = pd.DataFrame({"variable": ["theta"], "treatment": 3, "chain": 1, "value": 9})
    theta = fit(**still, n_draws=20, initial_values=one).theta_
    assert (theta > 8).sum() == (theta.sel(chain=1, treatment=3) > 8).sum() == 20 * 36


def test_keeping_fewer_variables_changes_no_result(model):
    lean = fit(keep=["pi"])
    assert set(lean.summary()["variable"]) == {"theta", "pi"}
    assert_frame_equal(lean.effects_, model.effects_)
    with pytest.raises(ValueError, match="gamma, which `keep` left out"):
        lean.predict(STUDY.table)


def test_classical_diagnostics(model):
    noise = np.random.default_rng(0).normal(size=(1, 3, 4000))
    draws = lfilter([1], [1, -0.6], noise) * np.array([[1], [1.2], [1]]) + np.array(
        [[0], [0], [0.5]]
    )
    draws[0, 0, :400] += 0.6
    # From gelman.diag(autoburnin = FALSE) and geweke.diag of R's coda 0.19.
    assert_allclose(np.ravel(classical.gelman_rubin(draws)), [1.0385445, 1.1195693], rtol=1e-6)
    assert_allclose(classical.geweke(draws)[0], [3.82, 0.96, -0.06], rtol=0.15, atol=0.05)
    summary = model.convergence_summary()
    assert summary.loc["theta", "parameters"] == 72
    assert 1 < summary.loc["gamma", "gelman_rubin_worst"] < 1.01
    single = fit(n_chains=1).convergence()
    assert single["gelman_rubin"].isna().all()
    assert 0.6 < single["geweke"].std() < 1.5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"keep": ["tau"]}, "keep has"),
        ({"step_size": 0.1}, "no use for step_size"),
        ({"sampler": "slice", "slice_width": -1}, "slice_width must be between"),
        ({"sampler": "slice", "point_mass_weight": 1}, "between 0 and 1"),
        ({"initial_values": {"pi": 2}}, "pi must be between 0 and 1"),
        ({"initial_values": {"phi": 0}}, "can only set"),
        ({"initial_values": {"theta": [0] * 5}}, "chains of initial_values"),
        (
            {"initial_values": pd.DataFrame({"variable": ["pi"], "cluster": "x", "value": 0.5})},
            "match no",
        ),
    ],
)
def test_bad_controls(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(**parameters)


def test_only_pooled_outcomes_have_overall_effects(model):
    with pytest.raises(AttributeError, match="pooling='outcomes'"):
        model.signals(overall=True)
