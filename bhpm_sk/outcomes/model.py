"""The grouped-outcome model: which variables each variant has, and how they are indexed."""

from dataclasses import dataclass

import numpy as np

from bhpm_sk.mcmc.hierarchy import InverseGamma, Normal
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.outcomes.priors import OutcomePriors
from bhpm_sk.outcomes.table import Cells


@dataclass(frozen=True)
class Pooling:
    """The keys of the second level (a group) and of the third (a family of groups)."""

    group: tuple[str, ...]
    family: tuple[str, ...]

    @property
    def pair(self) -> tuple[str, ...]:
        """The keys of a pair, ordered so that each group's pairs lie side by side."""
        return tuple(dict.fromkeys([*self.group, "cluster", "outcome"]))


POOLINGS = {
    "none": Pooling(group=("cluster", "outcome_group"), family=("cluster",)),
    "groups": Pooling(group=("outcome_group",), family=()),
    "weak": Pooling(group=("cluster", "outcome_group"), family=()),
}

#: The chains move mu_gamma + s under this name, which users never see.
CLUSTER_MEAN = "mu_gamma + s"


@dataclass(frozen=True)
class PointMass:
    """pi ~ Beta(alpha_pi, beta_pi), with shapes that are constants or have these rates."""

    keys: tuple[str, ...]
    shape_keys: tuple[str, ...]
    shapes: tuple[float, float]
    rates: tuple[float, float] | None


@dataclass(frozen=True)
class Model:
    """The priors of the baseline log rates and of the log rate ratios."""

    gamma: Normal
    theta: Normal
    point_mass: PointMass | None


def specify(
    cells: Cells,
    priors: OutcomePriors,
    *,
    point_mass: bool,
    hierarchy: int,
    pooling: Pooling,
    cluster_effects: bool,
) -> Model:
    """Describe one variant of the model."""
    values = priors.get_params()
    if values["mu_gamma_0_mean"] is None:
        values["mu_gamma_0_mean"] = float(np.log(cells.crude_rate))

    def variance(name: str, keys: tuple[str, ...]) -> InverseGamma:
        return InverseGamma(name, keys, values[f"{name}_shape"], values[f"{name}_scale"])

    def group_mean(of: str, by: tuple[str, ...]) -> Normal:
        top, spread = f"mu_{of}_0", f"tau2_{of}_0"
        group, family = by + pooling.group, by + pooling.family
        if hierarchy == 2:
            return Normal(f"mu_{of}", group, values[f"{top}_mean"], values[spread])
        top_mean = Normal(top, family, values[f"{top}_mean"], values[f"{top}_variance"])
        return Normal(f"mu_{of}", group, top_mean, variance(spread, family))

    gamma_mean = group_mean("gamma", ())
    if cluster_effects and "cluster" not in pooling.group and len(cells.levels["cluster"]) > 1:
        s0 = Normal("s0", ("cluster",), 0.0, priors.s0_variance)
        keys = (*pooling.group, "cluster")
        gamma_mean = Normal(CLUSTER_MEAN, keys, gamma_mean, variance("w2", ()), crossed=s0)

    by = ("treatment",)
    return Model(
        gamma=Normal("gamma", pooling.pair, gamma_mean, variance("sigma2_gamma", pooling.group)),
        theta=Normal(
            "theta",
            by + pooling.pair,
            group_mean("theta", by),
            variance("sigma2_theta", by + pooling.group),
        ),
        point_mass=PointMass(
            keys=by + pooling.group,
            shape_keys=by + pooling.family,
            shapes=(priors.alpha_pi, priors.beta_pi),
            rates=(priors.alpha_pi_rate, priors.beta_pi_rate) if hierarchy == 3 else None,
        )
        if point_mass
        else None,
    )


def lay_out(model: Model, cells: Cells) -> Layout:
    """Give every variable of the model its place in the state of a chain."""
    layout, effects = Layout(cells.levels), cells.effect_codes()
    for node in model.gamma.with_ancestors():
        variable = layout.add(node.name, node.keys, cells.pairs)
        if node.name == CLUSTER_MEAN:
            variable.reported[:] = False
            layout.add("s", node.keys, cells.pairs)
    for node in model.theta.with_ancestors():
        layout.add(node.name, node.keys, effects)
    layout["theta"].reported = cells.estimable

    probabilities = ["p_increase"]
    if model.point_mass:
        probabilities += ["p_null", "p_decrease"]
        layout.add("pi", model.point_mass.keys, effects)
        if model.point_mass.rates:
            layout.add("alpha_pi", model.point_mass.shape_keys, effects)
            layout.add("beta_pi", model.point_mass.shape_keys, effects)
    for name in probabilities:
        layout.add(name, model.theta.keys, effects, stored=False)
    return layout
