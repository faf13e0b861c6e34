"""Calibration by simulation: every family and kind of effect keeps the joint distribution.

The prior and the likelihood are written out again here.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joint_distribution import LIMIT, advance, worst_drift
from scipy import stats
from scipy.special import expit, logit
from sklearn.base import clone

from bhpm_sk import HierarchicalPoissonRegressor, RegressionPriors
from bhpm_sk.regression.chains import ChainBuilder
from bhpm_sk.regression.columns import Roles
from bhpm_sk.regression.model import STANDARD, STANDARD_ZERO, lay_out, specify
from bhpm_sk.regression.terms import Walk
from bhpm_sk.tables.labels import alike

PRIORS = RegressionPriors(
    intercept_mean=0.4,
    intercept_sd=0.6,
    coef_sd=0.4,
    zero_coef_sd=0.7,
    sigma_rate=2.5,
    walk_sigma_rate=4.0,
    dispersion_rate=1.5,
    zero_alpha=2.0,
    zero_beta=3.5,
)
ON_THE_RATE = clone(PRIORS).set_params(rate_mean=1.0, rate_sd=2.0)
FAMILIES = [("poisson", False), ("poisson", True), ("negative_binomial", False)]
FAMILIES += [("negative_binomial", ["x", "kind"])]
STRUCTURES = {
    "pooled": {"fixed_effects": []},
    "fixed": {"fixed_effects": ["x", "kind", "size"]},
    "crossed": {"fixed_effects": ["x", "size"], "random_effects": ["site", "kind"]},
    "nested": {"fixed_effects": ["x"], "random_effects": ["region", ("region", "site"), "row"]},
    "walk": {
        "fixed_effects": ["x", "after"],
        "random_effects": ["season", ("year", "kind")],
        "random_walks": ["year"],
    },
    "blocks": {
        "fixed_effects": [],
        "random_effects": [("season", "kind")],
        "random_walks": ["year", "era"],
    },
}


def make_table():
    rng = np.random.default_rng(0)
    site, year = rng.integers(0, 6, 20), rng.choice([0, 1, 2, 5, 5.5, 7], 20)
    table = pd.DataFrame({"site": site, "region": site // 2, "size": site**2, "year": year})
    table = table.assign(
        after=year > 3, era=year // 2, season=year % 2, kind=rng.choice(list("abc"), 20)
    )
    table = table.assign(x=rng.normal(site, 1), exposure=rng.choice([0.3, 1, 6], 20))
    return pd.concat([table, table[:8]]).assign(row=range(28), count=rng.poisson(3, 28))


TABLE = make_table()


class Study:
    """Many replicates of one design. Values are indexed [replicate, member]."""

    def __init__(self, family, zero_inflated, structure, priors=PRIORS):
        estimator = HierarchicalPoissonRegressor(
            zero_inflated=zero_inflated, **STRUCTURES[structure]
        )
        self.roles, self.priors = Roles.of(estimator, TABLE.columns), priors
        self.flags = {"is_overdispersed": family != "poisson", "is_inflated": bool(zero_inflated)}
        self.model, self.cells = specify(TABLE, None, self.roles, priors, **self.flags)
        self.layout = lay_out(self.model)

    def linear(self, columns, sd, intercept, standard):
        """Return the linear predictor by row, and the intercept and coefficients as reported."""
        if not columns:
            return intercept + np.zeros(len(TABLE)), intercept, standard
        design = pd.concat([pd.get_dummies(TABLE[[c]], drop_first=True) for c in columns], axis=1)
        design = design.astype(float)
        coef = standard * sd / np.where(design.isin([0, 1]).all(), 1, design.std(ddof=0))
        intercept = intercept - coef @ design.mean().to_numpy()[:, None]
        return intercept + coef @ design.to_numpy().T, intercept, coef

    def draw_prior(self, rng, n):
        priors, values = self.priors, {}
        values[STANDARD] = rng.normal(size=(n, self.layout[STANDARD].size))
        values[STANDARD][:, 0] = rng.normal(priors.intercept_mean, priors.intercept_sd, n)
        if priors.rate_mean:
            law = stats.truncnorm(
                -priors.rate_mean / priors.rate_sd, np.inf, priors.rate_mean, priors.rate_sd
            )
            values[STANDARD][:, 0] = np.log(law.rvs(n, random_state=rng))
        if STANDARD_ZERO in self.layout:
            values[STANDARD_ZERO] = rng.normal(size=(n, self.layout[STANDARD_ZERO].size))
            values[STANDARD_ZERO][:, 0] = logit(rng.beta(priors.zero_alpha, priors.zero_beta, n))
        if "dispersion" in self.layout:
            values["dispersion"] = -2 * np.log(rng.exponential(1 / priors.dispersion_rate, (n, 1)))
        for term in self.model.terms:
            is_walk = isinstance(term, Walk)
            sigma = rng.exponential(
                1 / (priors.walk_sigma_rate if is_walk else priors.sigma_rate), (n, 1)
            )
            effects = sigma * rng.normal(size=(n, len(term.levels)))
            if is_walk:
                gaps = np.diff(term.levels, prepend=term.levels[0])
                effects = np.cumsum(effects * np.sqrt(gaps / np.median(gaps[1:])), axis=1)
                effects -= effects.mean(axis=1, keepdims=True)
            values[f"sigma_{term.name}"], values[term.variable] = sigma, effects
        return values

    def laws(self, values):
        """Return each row's mean and zero probability, and what the chain should report."""
        reported, zero_prob = {}, 0
        log_mean, reported["intercept"], reported["coef"] = self.linear(
            self.roles.fixed, self.priors.coef_sd, *np.split(values[STANDARD], [1], axis=1)
        )
        if STANDARD_ZERO in values:
            log_odds, reported["zero_intercept"], reported["zero_coef"] = self.linear(
                self.roles.zero,
                self.priors.zero_coef_sd,
                *np.split(values[STANDARD_ZERO], [1], axis=1),
            )
            zero_prob, reported["zero_prob"] = expit(log_odds), expit(reported["zero_intercept"])
        for term in self.model.terms:
            log_mean = log_mean + values[term.variable][:, self.codes(term)]
        return TABLE["exposure"].to_numpy() * np.exp(log_mean), zero_prob, reported

    def codes(self, term):
        return TABLE.groupby(term.name.split(":")).ngroup().to_numpy()

    def cell_of_rows(self):
        """Number rows as the model does its cells."""
        columns = [TABLE[name].to_numpy() for name in (*self.roles.fixed, *self.roles.zero)]
        exposure = [TABLE["exposure"].to_numpy()] * any(self.flags.values())
        return alike([*map(self.codes, self.model.terms), *columns, *exposure], len(TABLE))[0]

    def statistics(self, values, counts):
        result = {}
        for name, value in values.items():
            result[name] = np.log(value) if name.startswith("sigma") else value
            result[f"{name} in size"] = np.abs(result[name] - (name == "dispersion"))
        mean, zero_prob, _ = self.laws(values)
        residual = np.log((counts + 1) / (mean + 1))
        result |= {"residual": residual, "misfit": np.abs(residual)}
        if "dispersion" in values:
            result["misfit by dispersion"] = np.abs(residual) * expit(values["dispersion"])
        if STANDARD_ZERO in values:
            result["zeros"] = (zero_prob - (counts == 0)) ** 2
        for term in self.model.terms:
            standardised = values[term.variable] / values[f"sigma_{term.name}"]
            result[f"{term.variable} over sigma"] = np.abs(np.diff(standardised))
        return result

    def drift(self, instruction_set, priors=None, exposure_factor=1.0, n=3000):
        rng = np.random.default_rng(1)
        before = self.draw_prior(rng, n)
        mean, zero_prob, _ = self.laws(before)
        if "dispersion" in before:
            shape = np.exp(before["dispersion"])
            mean = mean * rng.gamma(shape, 1 / shape, mean.shape)
        counts = rng.poisson(mean * exposure_factor * (rng.random(mean.shape) >= zero_prob)) * 1.0

        builder = ChainBuilder(
            self.model, self.cells, self.layout, priors or self.priors, instruction_set
        )
        builder.run_pilot(np.random.SeedSequence(2))
        leaps = np.vstack([builder.geometry.leaps, 2 * builder.geometry.root[-1]])
        builder.geometry = replace(builder.geometry, leaps=leaps)
        chain = builder(np.random.SeedSequence(3))
        chain.warm_up(100)
        states, cell = np.zeros((n, self.layout.size)), self.cell_of_rows()
        for name, value in before.items():
            states[:, self.layout[name].span] = value
        for state, count in zip(states, counts, strict=True):
            zeros, events = (
                np.bincount(cell, v, len(self.cells.rows)) for v in (count == 0, count)
            )
            histogram = count, np.ones(len(count))
            chain.likelihood.set_data(
                replace(self.cells, zeros=zeros, events=events, histogram=histogram)
            )
            chain.state[:] = state
            advance(chain, 8)
            state[:] = chain.state
        after = {name: states[:, self.layout[name].span] for name in before}
        for name, expected in self.laws(after)[2].items():
            if name in self.layout:
                np.testing.assert_allclose(states[:, self.layout[name].span], expected, atol=1e-9)
        return worst_drift(self.statistics(before, counts), self.statistics(after, counts))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_the_joint_distribution_is_kept(family, structure, instruction_set):
    score, name = Study(*family, structure).drift(instruction_set)
    assert score < LIMIT, name


@pytest.mark.parametrize("priors", [PRIORS, ON_THE_RATE], ids=["normal", "on the rate"])
@pytest.mark.parametrize("structure", ["crossed", "walk"])
def test_more_closely_under_either_prior_of_the_intercept(structure, priors):
    score, name = Study(*FAMILIES[-1], structure, priors).drift("auto", n=20_000)
    assert score < LIMIT, name


@pytest.mark.parametrize("name", ["sigma_rate", "walk_sigma_rate", "dispersion_rate", "zero_beta"])
def test_a_planted_error_in_a_prior_is_caught(name):
    priors = clone(PRIORS).set_params(**{name: 1.3 * getattr(PRIORS, name)})
    assert Study(*FAMILIES[-1], "walk").drift("auto", priors, n=20_000)[0] > LIMIT


def test_a_planted_error_in_the_likelihood_is_caught():
    assert Study("poisson", False, "crossed").drift("auto", exposure_factor=1.03)[0] > LIMIT
