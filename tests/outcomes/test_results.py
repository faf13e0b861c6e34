"""What a fitted model reports: effects, signals, summaries and labelled draws."""

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from bhpm_sk import BayesianHierarchicalPoisson, OutcomePriors
from bhpm_sk.datasets import simulate_outcomes
from bhpm_sk.outcomes.effects import select_signals

STUDY = simulate_outcomes(n_treatments=3, n_groups=4, outcomes_per_group=4, random_state=0)


@pytest.fixture(scope="module")
def model():
    return BayesianHierarchicalPoisson(n_draws=4000, random_state=0).fit(STUDY.table)


def at_rows(draws, table):
    keys = [key for key in draws.dims if key in table]
    return draws.sel({key: xr.DataArray(table[key].tolist(), dims="row") for key in keys})


def test_effects_summarise_the_labelled_draws(model):
    effects, sample = model.effects_, ["chain", "draw"]
    theta = at_rows(model.theta_, effects)
    assert theta["outcome_group"].to_numpy().tolist() == effects["outcome_group"].tolist()
    assert_allclose(effects["theta_mean"], theta.mean(sample), atol=1e-12)
    assert_allclose(effects["theta_sd"], theta.std(sample, ddof=1), atol=1e-9)
    ratios = np.exp(theta.quantile([0.025, 0.5, 0.975], sample)).T
    assert_allclose(effects[["rate_ratio_low", "rate_ratio", "rate_ratio_high"]], ratios)
    shares = np.column_stack([(np.sign(theta) == sign).mean(sample) for sign in (1, 0, -1)])
    assert_allclose(effects[["p_increase", "p_null", "p_decrease"]], shares, atol=0.015)
    assert_allclose(effects[["p_increase", "p_null", "p_decrease"]].sum(axis=1), 1)


def test_the_signals_are_the_true_effects(model):
    flagged = model.signals().merge(STUDY.truth)
    assert (flagged["true_rate_ratio"] > 1).all()
    assert len(flagged) == (STUDY.truth["true_rate_ratio"] > 1).sum()


def made_up_effects(evidence):
    evidence, rises = np.array(evidence), np.arange(len(evidence)) % 2
    columns = {"p_increase": evidence * rises, "p_decrease": evidence * (1 - rises)}
    return pd.DataFrame(columns).assign(theta_mean=1.0, theta_sd=1.0)


def test_a_threshold_flags_either_direction_strongest_first():
    effects = made_up_effects([0.96, 0.95, 0.2, 0.99])
    assert select_signals(effects, None, None).index.tolist() == [3, 0]
    assert select_signals(effects, 0.9, None).index.tolist() == [3, 0, 1]


def test_fdr_flags_the_longest_run_but_nothing_weak():
    effects = made_up_effects([0.91, 1, 0.92, 0.89, 0.99])
    assert select_signals(effects, None, 0.04).index.tolist() == [1, 4, 2]
    assert select_signals(effects, None, 0.5).index.tolist() == [1, 4, 2, 0]


@pytest.mark.parametrize("arguments", [{"threshold": 95}, {"fdr": 5}, {"threshold": 1, "fdr": 0.1}])
def test_bad_rules_are_refused(model, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        model.signals(**arguments)


def test_signals_without_a_point_mass_say_what_they_bound():
    model = BayesianHierarchicalPoisson(point_mass=False, random_state=0).fit(STUDY.table)
    assert (model.effects_["p_null"] == 0).all()
    with pytest.warns(UserWarning, match="only wrong signs"):
        model.signals()


def test_confounded_clusters_invent_signals_only_without_cluster_effects():
    def n_studies_flagged(**parameters):
        design = {"n_clusters": 2, "n_groups": 11, "outcomes_per_group": 10, "events_per_cell": 1}
        design |= {"share_affected": 0, "frailty": 5, "allocation_odds": 9}
        tables = [simulate_outcomes(**design, random_state=seed).table for seed in range(5)]
        model = BayesianHierarchicalPoisson(random_state=0, **parameters)
        return sum(len(model.fit(table).signals()) > 0 for table in tables)

    assert n_studies_flagged() == 0
    assert n_studies_flagged(cluster_effects=False) >= 3


def test_the_summary_agrees_with_arviz(model):
    summary, posterior = model.summary(prob=0.9), model.to_arviz().posterior
    assert summary.columns.tolist() == [
        *["variable", "treatment", "cluster", "outcome_group", "outcome"],
        *["mean", "sd", "median", "hdi_low", "hdi_high", "mcse", "ess", "r_hat"],
    ]
    assert set(summary["variable"]) == set(posterior.data_vars)
    for _, row in summary.groupby("variable").tail(1).iterrows():
        draws = posterior[row["variable"]]
        draws = draws.sel({key: row[key] for key in draws.dims[2:]}).to_numpy()
        assert row["mean"] == pytest.approx(draws.mean())
        assert row["median"] == pytest.approx(np.median(draws))
        assert row["r_hat"] == pytest.approx(arviz.rhat(draws), abs=1e-4)
        assert row["ess"] == pytest.approx(arviz.ess(draws, method="mean"), rel=0.3)
        assert np.mean((draws >= row["hdi_low"]) & (draws <= row["hdi_high"])) >= 0.9


def test_the_export_has_the_likelihood_and_survives_netcdf(model, tmp_path):
    table = STUDY.table.query("treatment == 2")
    exported = model.to_arviz(table)
    log_rate = at_rows(model.gamma_, table) + at_rows(model.theta_, table)
    expected = stats.poisson.logpmf(table["count"], np.exp(log_rate) * table["exposure"].to_numpy())
    assert_allclose(exported.log_likelihood["count"], expected)
    assert_allclose(exported.observed_data["count"], table["count"])
    replicated = exported.posterior_predictive["count"].mean(["chain", "draw"])
    assert_allclose(replicated, model.predict(table), rtol=0.02)
    exported.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_dataset(tmp_path / "fit.nc", group="posterior", engine="h5netcdf") as stored:
        assert_allclose(stored["theta"], model.theta_)
        assert stored["outcome"].to_numpy().tolist() == sorted(set(table["outcome"]))


def test_published_keeps_the_users_priors_and_leaves_them_alone():
    priors = OutcomePriors(sigma2_theta_scale=2)
    model = BayesianHierarchicalPoisson.published(priors=priors, pooling="weak")
    assert model.priors == OutcomePriors(sigma2_theta_scale=2, mu_gamma_0_mean=0)
    assert (model.cluster_effects, model.pooling, priors.mu_gamma_0_mean) == (False, "weak", None)


@pytest.mark.parametrize("value", [0, -1, np.nan, "3", None])
def test_a_bad_prior_is_named(value):
    model = BayesianHierarchicalPoisson(priors=OutcomePriors(w2_shape=value))
    with pytest.raises(ValueError, match="w2_shape"):
        model.fit(STUDY.table)
