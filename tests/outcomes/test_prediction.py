"""Predictions and scores against their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes

TABLE = simulate_outcomes(n_groups=4, outcomes_per_group=4, random_state=0).table


@pytest.fixture(scope="module")
def model():
    return BayesianHierarchicalPoisson(n_draws=2000, random_state=0).fit(TABLE)


@pytest.fixture(scope="module")
def means(model):
    """Expected counts by [sample, row]; the table is sorted as the draws are."""
    gamma, theta = (draws.to_numpy().reshape(8000, -1) for draws in (model.gamma_, model.theta_))
    return np.exp(np.hstack([gamma, gamma + theta])) * TABLE["exposure"].to_numpy()


def test_predict_is_the_mean_of_exp(model, means):
    assert_allclose(model.predict(TABLE.drop(columns="count")), means.mean(axis=0))
    assert_allclose(model.predict(TABLE.eval("exposure = 2 * exposure")), 2 * means.mean(axis=0))


def test_intervals(model, means):
    limits = model.predict_interval(TABLE, prob=0.8, kind="mean")
    assert_allclose(limits, np.quantile(means, [0.1, 0.9], axis=0).T)
    for level, limit in zip([0.1, 0.9], model.predict_interval(TABLE, prob=0.8).T, strict=True):
        assert (stats.poisson.cdf(limit, means).mean(axis=0) > level - 0.015).all()
        assert (stats.poisson.cdf(limit - 1, means).mean(axis=0) < level + 0.015).all()


def test_predictive_draws_have_the_right_mean_and_variance(model, means):
    draws = model.sample_predictive(TABLE, n_draws=8000, random_state=0)
    assert_allclose(draws.mean(axis=0), means.mean(axis=0), rtol=0.02)
    assert_allclose(draws.var(axis=0), means.mean(axis=0) + means.var(axis=0), rtol=0.08)


def test_log_predictive_and_score(model, means):
    counts, weights = TABLE["count"].to_numpy(), np.arange(len(TABLE)) % 3
    expected = special.logsumexp(stats.poisson.logpmf(counts, means), axis=0, b=1 / len(means))
    assert_allclose(model.log_predictive(TABLE), expected)
    crude = counts.sum() / TABLE["exposure"].sum() * TABLE["exposure"]
    gains = expected - stats.poisson.logpmf(counts, crude)
    assert model.score(TABLE) == pytest.approx(gains.sum() / counts.sum())
    weighted = model.score(TABLE, sample_weight=weights)
    assert weighted == pytest.approx(weights @ gains / (weights @ counts))


def test_rows_of_one_cell_add_up_before_scoring(model):
    parts = [TABLE["count"] // 3, TABLE["count"] - TABLE["count"] // 3]
    split = pd.concat([TABLE.assign(count=part, exposure=TABLE["exposure"] / 2) for part in parts])
    assert model.score(split) == pytest.approx(model.score(TABLE))


def test_no_exposure_predicts_nothing_with_certainty(model):
    idle = TABLE.assign(count=0, exposure=0)
    assert not model.predict(idle).any()
    assert not model.predict_interval(idle).any()
    assert not model.log_predictive(idle).any()


def test_a_new_outcome_is_drawn_from_its_group(model):
    rows = TABLE.query("outcome == 'outcome_01' and cluster == 'cluster_2'").assign(outcome="new")
    posterior = model.to_arviz().posterior
    labels = {"outcome_group": "group_1", "cluster": "cluster_2", "treatment": 2}
    names = ["mu_gamma", "s", "sigma2_gamma", "mu_theta", "sigma2_theta", "pi"]
    mu, s, sigma2, mu_theta, sigma2_theta, pi = (
        posterior[name].sel({key: labels[key] for key in posterior[name].dims[2:]}).values.ravel()
        for name in names
    )
    rate = np.exp(mu + s + sigma2 / 2)
    ratio = pi + (1 - pi) * np.exp(mu_theta + sigma2_theta / 2)
    assert_allclose(model.predict(rows), np.median([rate, rate * ratio], 1) * 1000, rtol=1e-6)

    rng, repeats = np.random.default_rng(0), (20, len(mu))
    gamma = rng.normal(mu + s, np.sqrt(sigma2), repeats)
    theta = rng.normal(mu_theta, np.sqrt(sigma2_theta), repeats) * (rng.random(repeats) > pi)
    expected = np.quantile(1000 * np.exp([gamma, gamma + theta]), [0.1, 0.9], axis=(1, 2)).T
    assert_allclose(model.predict_interval(rows, prob=0.8, kind="mean"), expected, rtol=0.06)


@pytest.mark.parametrize("pooling", ["none", "groups", "weak"])
@pytest.mark.parametrize("hierarchy", [2, 3])
@pytest.mark.parametrize(
    "new", [{"cluster": "new"}, {"outcome": "new", "outcome_group": "new"}], ids=str
)
def test_new_labels_get_wider_intervals_whatever_the_other_rows(pooling, hierarchy, new):
    hierarchy = 3 if pooling == "weak" else hierarchy
    model = BayesianHierarchicalPoisson(pooling=pooling, hierarchy=hierarchy, random_state=0)
    model.fit(TABLE)
    known = TABLE.iloc[[0, -1]]
    both = pd.concat([known, known.assign(**new)])
    widths = np.diff(np.log(model.predict_interval(both, kind="mean")))
    assert (widths[2:] > widths[:2]).all()
    for method in (model.predict, model.predict_interval, model.log_predictive):
        assert np.isfinite(method(both)).all()
        assert_array_equal(method(both[::-1][:2]), method(both)[::-1][:2])


def test_a_new_treatment_is_an_error_that_names_it(model):
    with pytest.raises(ValueError, match=r"treatments that fit did not see, 7,"):
        model.predict(TABLE.assign(treatment=7))


def test_an_outcome_cannot_change_group(model):
    with pytest.raises(ValueError, match="'outcome_01' in another group"):
        model.predict(TABLE.assign(outcome_group="group_2"))


def test_a_large_count_in_a_cell_without_exposure_is_not_left_to_lucky_draws():
    cell = TABLE.tail(1).assign(count=10**8, exposure=lambda row: 1e7 * row["exposure"])
    model = BayesianHierarchicalPoisson(point_mass=False, random_state=0).fit(TABLE[:-1])
    draws = model.to_arviz()["posterior"].isel(
        treatment=-1, cluster=-1, outcome=-1, outcome_group=-1
    )
    # So many events fix the log rate, and so have its prior density over their number.
    density = stats.norm.pdf(
        np.log(1e8 / cell["exposure"].item()),
        draws["gamma"] + draws["mu_theta"],
        np.sqrt(draws["sigma2_theta"]),
    )
    assert_allclose(model.log_predictive(cell), np.log(density.mean() / 1e8), atol=1e-3)
