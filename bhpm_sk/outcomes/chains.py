"""Assembling the compiled sampler for a model, and starting it near the data."""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.mcmc.hierarchy import build_level, index_into
from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.runner import Chain
from bhpm_sk.outcomes.controls import ScalarSettings
from bhpm_sk.outcomes.model import Effect, Model, probability_names
from bhpm_sk.outcomes.table import Cells
from bhpm_sk.tables.labels import sum_by


def build_chain(
    model: Model,
    layout: Layout,
    cells: Cells,
    seed: np.random.SeedSequence,
    instruction_set: str,
    scalar: ScalarSettings | None = None,
) -> Any:
    """Return an `OutcomeChain` or an `OverallChain` that is ready to warm up."""
    kernels = load_build("bhpm_sk.outcomes._sampler", instruction_set)
    for_sweeps, for_start = seed.spawn(2)
    rng = np.random.default_rng(for_start)
    chain = (kernels.OverallChain if model.overall else kernels.OutcomeChain)(
        layout.size, for_sweeps
    )

    def view(name: str) -> NDArray[np.float64]:
        return chain.state[layout[name].span]

    def compare(baseline: Any, effect: Effect, name: str, is_sparse: bool) -> Any:
        names = probability_names(model, effect)
        reported = chain.state[layout[names[0]].span.start : layout[names[-1]].span.stop]
        comparison = kernels.Comparison(
            baseline,
            build_level(effect.slab, layout, kernels, chain, rng),
            effect.point_mass and _build_point_mass(effect, layout, kernels, chain, rng),
            reported.reshape(len(names), -1),
        )
        comparison.carries = is_sparse and scalar is None
        if scalar:
            comparison.scalar = kernels.ScalarUpdates(chain, *scalar.of(name, effect.slab.name))
        return comparison

    gamma = build_level(model.gamma, layout, kernels, chain, rng)
    is_sparse = _has_sparse_cells(cells)
    # The means need no start: the first move draws them given these.
    log_rates = _jittered_log_rates(cells, rng)
    view("gamma")[:] = log_rates[0]
    view("theta")[:] = (log_rates[1:] - log_rates[0]).ravel()
    if model.overall is None:
        cluster_effects = view("s") if "s" in layout else None
        chain.set_model(compare(gamma, model.own, "gamma", is_sparse), cluster_effects)
    else:
        for name, member in (("a", "gamma"), ("phi", "theta")):
            outcome = index_into(layout, name, member)
            view(name)[:] = sum_by(outcome, view(member)) / np.bincount(outcome)
        view("delta")[:] = view("theta") - view("phi")[outcome]
        chain.set_model(
            compare(gamma, model.own, "gamma", True),
            compare(gamma.parent, model.overall, "a", is_sparse),
            view("theta"),
            index_into(layout, "mu_gamma", "s") if "s" in layout else None,
        )
    chain.set_data(cells.count, cells.exposure)
    return chain


def acceptance_rates(model: Model, layout: Layout, chains: list[Any]) -> NDArray[np.float64]:
    """Return the share of accepted one-cell updates by position in the state, or NaN."""
    rates = np.full(layout.n_parameters, np.nan)
    for part, baseline, effect in (("cells", "gamma", model.own), ("overall", "a", model.overall)):
        if effect is not None:
            parts = [getattr(chain, part) for chain in chains]
            counters = {baseline: "gamma_accepted", effect.slab.name: "theta_accepted"}
            for name, counter in counters.items():
                accepted = np.sum([getattr(own, counter) for own in parts], axis=0)
                rates[layout[name].span] = accepted / sum(own.n_updates for own in parts)
    return rates


def _build_point_mass(
    effect: Effect, layout: Layout, kernels: ModuleType, chain: Chain, rng: np.random.Generator
) -> Any:
    prior, n_treatments = effect.point_mass, len(layout.levels["treatment"])
    assert prior is not None

    def by_treatment(name: str, low: float, high: float) -> NDArray[np.float64]:
        values = chain.state[layout[name].span]
        values[:] = rng.uniform(low, high, len(values))
        return values.reshape(n_treatments, -1)

    pi = by_treatment(prior.name, 0.1, 0.9)
    group_of_pair = index_into(layout, prior.name, effect.slab.name).reshape(n_treatments, -1)[0]
    if prior.rates:
        alpha, beta = by_treatment("alpha_pi", 1.1, 4), by_treatment("beta_pi", 1.1, 4)
        family_of_group = index_into(layout, "alpha_pi", "pi")[: pi.shape[1]]
    else:
        alpha, beta = (np.full((n_treatments, 1), float(shape)) for shape in prior.shapes)
        family_of_group = np.zeros(pi.shape[1], dtype=np.intp)
    return kernels.PointMass(chain, pi, alpha, beta, group_of_pair, family_of_group, prior.rates)


def _jittered_log_rates(cells: Cells, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return crude log rates, each drawn towards its pair's, and that towards the table's."""
    pair_rate = (cells.count.sum(axis=0) + 0.5) / (
        cells.exposure.sum(axis=0) + 0.5 / cells.crude_rate
    )
    events = cells.count + 1
    noise = rng.standard_normal(events.shape) / np.sqrt(events)
    return np.asarray(np.log(events / (cells.exposure + 1 / pair_rate)) + noise)


def _has_sparse_cells(cells: Cells) -> bool:
    """Tell whether priors weigh about as much as data, when Gibbs steps alone mix slowly."""
    return bool(np.mean(1 / (1 + 0.2 * cells.count)) > 0.3)
