"""Every variant and build leaves the joint distribution of parameters and data unchanged.

The prior is written out again here, so a model that is wired wrongly fails too.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from joint_distribution import LIMIT, advance, worst_drift
from sklearn.base import clone

from bhpm_sk import BayesianHierarchicalPoisson, OutcomePriors
from bhpm_sk.outcomes.chains import build_chain
from bhpm_sk.outcomes.controls import ScalarSettings
from bhpm_sk.outcomes.model import CLUSTER_MEAN, POOLINGS, lay_out, specify
from bhpm_sk.outcomes.table import collect_cells, find_roles

# All different, so that no two can be swapped unnoticed.
PRIORS = OutcomePriors(
    mu_gamma_0_mean=0.3,
    mu_theta_0_mean=-0.2,
    mu_gamma_0_variance=0.3,
    mu_theta_0_variance=0.2,
    tau2_gamma_0_shape=5,
    tau2_gamma_0_scale=0.9,
    tau2_theta_0_shape=6,
    tau2_theta_0_scale=0.7,
    tau2_gamma_0=0.5,
    tau2_theta_0=0.35,
    sigma2_gamma_shape=4.5,
    sigma2_gamma_scale=1.1,
    sigma2_theta_shape=5.5,
    sigma2_theta_scale=1.8,
    alpha_pi_rate=0.6,
    beta_pi_rate=1.4,
    alpha_pi=1.7,
    beta_pi=0.9,
    s0_variance=0.25,
    w2_shape=4,
    w2_scale=0.6,
    omega2_shape=3.5,
    omega2_scale=0.4,
    kappa2_shape=4.2,
    kappa2_scale=1.3,
    alpha_rho=2.2,
    beta_rho=1.3,
)
STRUCTURES = [  # hierarchy, pooling, cluster effects
    *product([2, 3], ["none"], [False]),
    *product([2, 3], ["groups"], [False, True]),
    (3, "weak", False),
    (2, "outcomes", False),
    (3, "outcomes", True),
]


def make_cells(kind, pooling):
    """Common events in two full arms, or rare ones in three ragged arms."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [range(2 if kind == "common" else 3), range(3), range(9)],
        names=["treatment", "cluster", "outcome"],
    )
    table = index.to_frame(index=False).assign(count=0)
    table["outcome_group"] = np.digitize(table["outcome"], [1, 4])
    table["exposure"] = rng.uniform(0.3, 2, len(table)) * (20 if kind == "common" else 0.8)
    if kind == "ragged":
        table.loc[rng.random(len(table)) < 0.1, "exposure"] = 0
        table = table[rng.random(len(table)) > 0.15].query("cluster != 1 or outcome_group != 1")
    roles, keys = find_roles(table, None, has_y=False), POOLINGS[pooling].pair
    return collect_cells(table, None, roles, baseline=None, sum_repeated=False, pair_keys=keys)


class Study:
    """Many replicates of one design. Values are indexed [replicate, member]."""

    def __init__(self, kind, point_mass, hierarchy, pooling, cluster_effects):
        self.cells = make_cells(kind, pooling)
        self.hierarchy, self.point_mass, self.pooling = hierarchy, point_mass, pooling
        self.cluster_effects = cluster_effects
        self.layout = lay_out(self.model(PRIORS), self.cells)
        # What has gamma's hierarchy and theta's.
        self.members = {"gamma": "gamma", "theta": "theta"}
        if pooling == "outcomes":
            self.members = {"gamma": "a", "theta": "phi"}

    def model(self, priors):
        return specify(
            self.cells,
            priors,
            point_mass=self.point_mass,
            hierarchy=self.hierarchy,
            pooling=POOLINGS[self.pooling],
            cluster_effects=self.cluster_effects,
        )

    def at(self, values, name, child):
        return values[name][:, self.layout[name].find(self.layout[child].codes)]

    def draw_prior(self, rng, n):
        prior, values = PRIORS.get_params(), {}

        def size(name):
            return n, self.layout[name].size

        def normal(name, mean, variance):
            values[name] = rng.normal(mean, np.sqrt(variance), size(name))

        def variance(name, child):
            values[name] = prior[f"{name}_scale"] / rng.gamma(prior[f"{name}_shape"], 1, size(name))
            return self.at(values, name, child)

        for of, member in self.members.items():
            group, top, spread = f"mu_{of}", f"mu_{of}_0", f"tau2_{of}_0"
            if self.hierarchy == 3:
                normal(top, prior[f"{top}_mean"], prior[f"{top}_variance"])
                normal(group, self.at(values, top, group), variance(spread, group))
            else:
                normal(group, prior[f"{top}_mean"], prior[spread])
            mean = self.at(values, group, member)
            if of == "gamma" and self.cluster_effects:
                normal("s0", 0, prior["s0_variance"])
                normal("s", self.at(values, "s0", "s"), variance("w2", "s"))
                if member == "gamma":
                    values[CLUSTER_MEAN] = self.at(values, group, "s") + values["s"]
                    mean = mean + self.at(values, "s", of)
            normal(member, mean, variance(f"sigma2_{of}", member))
        if self.point_mass:
            shapes = [prior["alpha_pi"], prior["beta_pi"]]
            for i, name in enumerate(["alpha_pi", "beta_pi"] if self.hierarchy == 3 else []):
                values[name] = 1 + rng.exponential(1 / prior[f"{name}_rate"], size(name))
                shapes[i] = self.at(values, name, "pi")
            values["pi"] = rng.beta(*shapes, size("pi"))
            values[member] *= rng.random(size(member)) > self.at(values, "pi", member)
        if self.pooling == "outcomes":
            s = self.at(values, "s", "gamma") if self.cluster_effects else 0
            normal("gamma", self.at(values, "a", "gamma") + s, variance("omega2", "gamma"))
            normal("delta", 0, variance("kappa2", "delta"))
            if self.point_mass:
                values["rho"] = rng.beta(prior["alpha_rho"], prior["beta_rho"], size("rho"))
                values["p_departs"] = rng.random(size("delta")) > self.at(values, "rho", "delta")
                values["delta"] *= values["p_departs"]
            values["theta"] = self.at(values, "phi", "theta") + values["delta"]
        for prefix, name in {"": "theta", "overall ": "phi"}.items():
            for p, test in {"increase": np.greater, "null": np.equal, "decrease": np.less}.items():
                if f"{prefix}p_{p}" in self.layout:
                    values[f"{prefix}p_{p}"] = test(values[name], 0)
        assert set(values) == set(self.layout.variables)
        return values

    def expected(self, values):
        gamma = values["gamma"][:, None]
        theta = values["theta"].reshape(len(gamma), -1, gamma.shape[2])
        return self.cells.exposure * np.exp(np.concatenate([gamma, gamma + theta], axis=1))

    def statistics(self, values, counts):
        result = {}
        for name, value in values.items():
            is_positive = name.startswith(
                ("sigma2", "tau2", "w2", "alpha", "beta", "omega", "kappa")
            )
            result[name] = np.log(value) if is_positive else value * 1.0
            if "p_" not in name:
                result[f"{name} squared"] = result[name] ** 2
        residual = np.sqrt(counts + 0.4) - np.sqrt(self.expected(values) + 0.15)
        result |= {"residual": residual, "misfit": np.abs(residual)}
        excess = (counts[:, 1:] > counts[:, :1]).reshape(len(counts), -1)
        result["p_increase by data"] = values["p_increase"] * (excess - 0.5)
        for of, member in self.members.items():
            spread = np.abs(values[member] - self.at(values, f"mu_{of}", member))
            spread /= np.sqrt(self.at(values, f"sigma2_{of}", member))
            result[f"{of} about its group"] = spread * (values[member] != 0)
        if self.pooling == "outcomes":
            result["delta by kappa"] = values["delta"] ** 2 / self.at(values, "kappa2", "delta")
            result["delta by phi"] = values["delta"] * self.at(values, "phi", "delta")
            result["gamma about a"] = np.abs(values["gamma"] - self.at(values, "a", "gamma"))
        if self.point_mass:
            is_zero = values[member] == 0
            result["is zero"], result["theta is zero"] = is_zero * 1.0, values["theta"] == 0
            result["is zero by pi"] = (is_zero - self.at(values, "pi", member)) ** 2
        return result

    def drift(self, instruction_set, carries, priors=PRIORS, exposure_factor=1.0, n=2500, **tuning):
        rng = np.random.default_rng(1)
        before = self.draw_prior(rng, n)
        counts = rng.poisson(self.expected(before)).astype(float)
        parts = self.model(priors), self.layout, self.cells
        scalar = ScalarSettings.collect(BayesianHierarchicalPoisson(**tuning), *parts)
        chain = build_chain(*parts, np.random.SeedSequence(2), instruction_set, scalar)
        getattr(chain, "overall", chain.cells).carries = carries
        for level in (chain.cells.gamma, getattr(chain, "overall", chain.cells).theta):
            while (level := level.parent) is not None:
                level.many = 1 if carries else 30
        exposure = self.cells.exposure * exposure_factor
        states = np.hstack([before[name] for name in self.layout.variables])
        for state, count in zip(states, counts, strict=True):
            chain.set_data(count, exposure)
            chain.state[:] = state
            advance(chain, 8)
            state[:] = chain.state
        after = {name: states[:, self.layout[name].span] for name in before}
        return worst_drift(self.statistics(before, counts), self.statistics(after, counts))


@pytest.mark.parametrize(("kind", "carries"), [("common", False), ("ragged", True)])
@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
@pytest.mark.parametrize("point_mass", [True, False])
def test_the_joint_distribution_is_kept(point_mass, structure, kind, carries, instruction_set):
    score, name = Study(kind, point_mass, *structure).drift(instruction_set, carries)
    assert score < LIMIT, name


@pytest.mark.parametrize(("kind", "carries"), [("common", True), ("ragged", False)])
def test_either_set_of_moves_is_exact_on_either_table(kind, carries):
    score, name = Study(kind, True, 3, "groups", True).drift("auto", carries, n=20_000)
    assert score < LIMIT, name


@pytest.mark.parametrize("kind", ["common", "ragged"])
def test_pooling_outcomes_more_closely(kind):
    score, name = Study(kind, True, 3, "outcomes", True).drift("auto", True, n=20_000)
    assert score < LIMIT, name


@pytest.mark.parametrize("pooling", ["groups", "outcomes"])
@pytest.mark.parametrize("point_mass", [True, False])
@pytest.mark.parametrize("sampler", ["slice", "metropolis"])
def test_the_scalar_samplers(sampler, point_mass, pooling):
    study, tuning = Study("ragged", point_mass, 3, pooling, True), {"point_mass_weight": 0.3}
    score, name = study.drift("auto", False, sampler=sampler, **tuning)
    assert score < LIMIT, name


@pytest.mark.parametrize(("name", "factor"), [("alpha_rho", 1.2), ("kappa2_scale", 1.1)])
def test_a_planted_error_in_a_prior_of_departures_is_caught(name, factor):
    priors = clone(PRIORS).set_params(**{name: getattr(PRIORS, name) * factor})
    assert Study("ragged", True, 3, "outcomes", True).drift("auto", True, priors)[0] > LIMIT


@pytest.mark.parametrize(
    ("name", "factor"),
    [("sigma2_theta_scale", 1.1), ("w2_scale", 1.2), ("beta_pi_rate", 1.2), ("s0_variance", 1.3)],
)
def test_a_planted_error_in_a_prior_is_caught(name, factor):
    priors = clone(PRIORS).set_params(**{name: getattr(PRIORS, name) * factor})
    assert Study("ragged", True, 3, "groups", True).drift("auto", True, priors)[0] > LIMIT


def test_a_planted_error_in_the_likelihood_is_caught():
    study = Study("common", True, 3, "groups", True)
    assert study.drift("auto", False, exposure_factor=1.01)[0] > LIMIT


@pytest.mark.parametrize(("alpha", "beta"), [(0.1, 1), (0.05, 0.05), (1, 0.02)])
def test_a_prior_of_pi_beyond_double_precision_is_kept(alpha, beta):
    table = pd.DataFrame(
        [(arm, outcome) for arm in (0, 1) for outcome in range(3)], columns=["treatment", "outcome"]
    ).assign(count=[5, 5, 5, 0, 0, 0], exposure=[5, 5, 5, 1e-20, 1e-20, 1e-20])
    priors = OutcomePriors(alpha_pi=alpha, beta_pi=beta, tau2_theta_0=1)
    options = {"n_draws": 1000, "thin": 100, "random_state": 0}
    effects = BayesianHierarchicalPoisson(hierarchy=2, priors=priors, **options).fit(table).effects_
    assert (abs(effects["p_null"] - alpha / (alpha + beta)) < 4 * effects["mcse"]).all()
    assert effects["mcse"].max() < 0.005
