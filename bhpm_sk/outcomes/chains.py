"""Assembling the compiled sampler for a model, and starting it near the data."""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.mcmc.hierarchy import build_level, index_into
from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.runner import Chain
from bhpm_sk.outcomes.model import Model, PointMass
from bhpm_sk.outcomes.table import Cells


def build_chain(
    model: Model, layout: Layout, cells: Cells, seed: np.random.SeedSequence, instruction_set: str
) -> Any:
    """Return an `OutcomeChain` that is ready to warm up."""
    kernels = load_build("bhpm_sk.outcomes._sampler", instruction_set)
    for_sweeps, for_start = seed.spawn(2)
    rng = np.random.default_rng(for_start)
    chain = kernels.OutcomeChain(layout.size, for_sweeps)
    chain.set_model(
        build_level(model.gamma, layout, kernels, chain, rng),
        build_level(model.theta, layout, kernels, chain, rng),
        model.point_mass and _build_point_mass(model.point_mass, layout, kernels, chain, rng),
        chain.state[layout.n_stored :].reshape(-1, layout["theta"].size),
        chain.state[layout["s"].span] if "s" in layout else None,
    )
    chain.set_data(cells.count, cells.exposure)
    chain.carries = _has_sparse_cells(cells)

    # The means need no start: the first move draws them given these.
    log_rates = _jittered_log_rates(cells, rng)
    chain.state[layout["gamma"].span] = log_rates[0]
    chain.state[layout["theta"].span] = (log_rates[1:] - log_rates[0]).ravel()
    return chain


def _build_point_mass(
    prior: PointMass, layout: Layout, kernels: ModuleType, chain: Chain, rng: np.random.Generator
) -> Any:
    n_treatments = len(layout.levels["treatment"])

    def by_treatment(name: str, low: float, high: float) -> NDArray[np.float64]:
        values = chain.state[layout[name].span]
        values[:] = rng.uniform(low, high, len(values))
        return values.reshape(n_treatments, -1)

    pi = by_treatment("pi", 0.1, 0.9)
    group_of_pair = index_into(layout, "pi", "theta")[: layout["gamma"].size]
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
