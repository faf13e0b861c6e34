"""The grouped-outcome model: which variables each variant has, and how they are indexed."""

from collections.abc import Collection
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
    has_overall_effects: bool = False

    @property
    def pair(self) -> tuple[str, ...]:
        """The keys of a pair, ordered so that each group's pairs lie side by side."""
        within = ["outcome", "cluster"] if self.has_overall_effects else ["cluster", "outcome"]
        return tuple(dict.fromkeys([*self.group, *within]))


POOLINGS = {
    "none": Pooling(group=("cluster", "outcome_group"), family=("cluster",)),
    "groups": Pooling(group=("outcome_group",), family=()),
    "weak": Pooling(group=("cluster", "outcome_group"), family=()),
    "outcomes": Pooling(group=("outcome_group",), family=(), has_overall_effects=True),
}

#: The chains move mu_gamma + s under this name, which users never see.
CLUSTER_MEAN = "mu_gamma + s"


@dataclass(frozen=True)
class PointMass:
    """pi ~ Beta(alpha_pi, beta_pi), with shapes that are constants or have these rates."""

    name: str
    keys: tuple[str, ...]
    shape_keys: tuple[str, ...]
    shapes: tuple[float, float]
    rates: tuple[float, float] | None


@dataclass(frozen=True)
class Effect:
    """A log rate ratio that is normal or, with a point mass, perhaps zero."""

    slab: Normal
    point_mass: PointMass | None


@dataclass(frozen=True)
class Model:
    """The priors of the baseline log rates and of the log rate ratios.

    Theta is the cell's own effect plus, if there is one, its outcome's overall effect.
    """

    gamma: Normal
    own: Effect
    overall: Effect | None = None

    @property
    def effects(self) -> list[Effect]:
        """The terms of theta."""
        return [self.overall, self.own] if self.overall else [self.own]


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

    by = ("treatment",)
    keys = (*pooling.group, "outcome") if pooling.has_overall_effects else pooling.pair
    pi = PointMass(
        "pi",
        keys=by + pooling.group,
        shape_keys=by + pooling.family,
        shapes=(priors.alpha_pi, priors.beta_pi),
        rates=(priors.alpha_pi_rate, priors.beta_pi_rate) if hierarchy == 3 else None,
    )
    name = "phi" if pooling.has_overall_effects else "theta"
    slab = Normal(name, by + keys, group_mean("theta", by), variance("sigma2_theta", pi.keys))
    effect = Effect(slab, pi if point_mass else None)

    gamma_mean, spread = group_mean("gamma", ()), variance("sigma2_gamma", pooling.group)
    has_s = cluster_effects and "cluster" not in pooling.group and len(cells.levels["cluster"]) > 1
    s0, s_keys = Normal("s0", ("cluster",), 0.0, priors.s0_variance), (*pooling.group, "cluster")
    if not pooling.has_overall_effects:
        if has_s:
            gamma_mean = Normal(CLUSTER_MEAN, s_keys, gamma_mean, variance("w2", ()), crossed=s0)
        return Model(Normal("gamma", keys, gamma_mean, spread), effect)

    s = Normal("s", s_keys, s0, variance("w2", ())) if has_s else None
    a = Normal("a", keys, gamma_mean, spread)
    for part, default in zip(("shape", "scale"), (3, 1) if point_mass else (1, 0.01), strict=True):
        values[f"kappa2_{part}"] = values[f"kappa2_{part}"] or default
    rho = PointMass("rho", by, by, (priors.alpha_rho, priors.beta_rho), rates=None)
    delta = Normal("delta", by + pooling.pair, 0.0, variance("kappa2", by))
    gamma = Normal("gamma", pooling.pair, a, variance("omega2", ()), crossed=s)
    return Model(gamma, Effect(delta, rho if point_mass else None), overall=effect)


def probability_names(model: Model, effect: Effect) -> list[str]:
    """Name what the chains report of an effect, in their order."""
    names = ["p_increase", "p_null", "p_decrease"][: 3 if effect.point_mass else 1]
    if effect is model.overall:
        return [f"overall {name}" for name in names]
    return [*names, "p_departs"] if model.overall and effect.point_mass else names


def lay_out(model: Model, cells: Cells, keep: Collection[str] | None = None) -> Layout:
    """Give every variable its place in a chain's state. Effects are kept whatever `keep` is."""
    effects = cells.effect_codes()
    variables = {node.name: (node.keys, cells.pairs) for node in model.gamma.with_ancestors()}
    if CLUSTER_MEAN in variables:
        variables["s"] = variables[CLUSTER_MEAN]
    variables["theta"] = model.own.slab.keys, effects
    for effect in model.effects:
        variables |= {node.name: (node.keys, effects) for node in effect.slab.with_ancestors()}
        if prior := effect.point_mass:
            variables[prior.name] = prior.keys, effects
            if prior.rates:
                variables |= dict.fromkeys(["alpha_pi", "beta_pi"], (prior.shape_keys, effects))
    kept = {*variables} if keep is None else {*keep, "theta", "phi"}
    if unknown := sorted(kept - {*variables, "phi"}):
        names = [name for name in variables if name != CLUSTER_MEAN]
        raise ValueError(f"keep has {unknown}, but this model's variables are {names}.")
    kept |= {CLUSTER_MEAN} if "s" in kept else set()

    layout = Layout(cells.levels)
    for name in sorted(variables, key=lambda name: name not in kept):
        layout.add(name, *variables[name], kind="stored" if name in kept else "parameter")
    for effect in model.effects:
        for name in probability_names(model, effect):
            layout.add(name, effect.slab.keys, effects, kind="probability")

    if CLUSTER_MEAN in layout:
        layout[CLUSTER_MEAN].reported[:] = False
    for name in {"theta", model.own.slab.name}:
        layout[name].reported = cells.estimable
    if model.overall:
        layout["phi"].reported[:] = False
        layout["phi"].reported[layout["phi"].find(effects)[cells.estimable]] = True
    return layout
