"""Assembling the compiled sampler for a regression, and starting it near the data."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from bhpm_sk.mcmc.instruction_sets import load_build
from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.regression import geometry
from bhpm_sk.regression.geometry import Geometry
from bhpm_sk.regression.model import STANDARD, STANDARD_ZERO, Cells, Model
from bhpm_sk.regression.priors import RegressionPriors
from bhpm_sk.regression.terms import Array, Walk
from bhpm_sk.regression.trades import find_trades
from bhpm_sk.tables.labels import sum_by

_MOST_ROUNDS, _SWEEPS_PER_ROUND = 30, 10


class ChainBuilder:
    """Makes the chains of one fit. A pilot finds the posterior and its shape for them all."""

    def __init__(
        self,
        model: Model,
        cells: Cells,
        layout: Layout,
        priors: RegressionPriors,
        instruction_set: str,
    ) -> None:
        if (priors.rate_mean is None) != (priors.rate_sd is None):
            raise ValueError("Give both priors.rate_mean and priors.rate_sd, or neither.")
        self.model, self.cells, self.layout, self.priors = model, cells, layout, priors
        self.kernels = load_build("bhpm_sk.regression._regression", instruction_set)
        self.trades = find_trades(model, cells)
        self.log_crude_rate = float(np.log((cells.events.sum() + 0.5) / cells.exposure.sum()))
        start = layout[STANDARD].span.start
        size = len(cells.design) + len(cells.zero_design) + model.is_overdispersed
        self.block = slice(start, start + size)
        self.geometry = Geometry(cells.design, [], np.eye(size), np.empty((0, size)))
        self.start = self._crude_start()

    def __call__(self, seed: np.random.SeedSequence) -> Any:
        """Return a `RegressionChain` that is ready to warm up, from its own starting point."""
        for_sweeps, for_start = seed.spawn(2)
        rng, chain = np.random.default_rng(for_start), self.assemble(for_sweeps)
        step = self.geometry.root @ rng.standard_normal(len(self.geometry.root))
        chain.refresh()
        # A skewed posterior can have a wall where the normal approximation has a tail.
        while not chain.coefficients.probe(step)[0] > -2 * len(step) - 5 and step.any():
            step /= 2
        chain.coefficients.accept_probe()
        for term in self.model.terms:
            chain.state[self.layout[self.model.sigma_of(term)].span] *= rng.lognormal(0, 0.5)
        return chain

    def run_pilot(self, seed: np.random.SeedSequence) -> None:
        """Alternate Newton's method for the coefficients with a few sweeps for the terms."""
        for number, own in enumerate(seed.spawn(_MOST_ROUNDS)):
            chain = self.assemble(own)
            gain = self._fit_geometry(chain)
            # In equilibrium, the mode is about half a nat per coefficient above a draw.
            is_done = not self.model.terms or (number > 1 and gain < len(self.geometry.root) + 3)
            chain.warm_up(0 if is_done else _SWEEPS_PER_ROUND)
            self.start = chain.state.copy()
            if is_done:
                leaps = geometry.find_leaps(chain, self.geometry.root)
                self.geometry = replace(self.geometry, leaps=leaps)
                break

    def _fit_geometry(self, chain: Any) -> float:
        """Take the coefficients to their mode, and return how far up that was."""
        model, cells, root = self.model, self.cells, self.geometry.root
        chain.refresh()
        sigmas = [float(chain.state[self.layout[model.sigma_of(t)].span][0]) for t in model.terms]
        weight = geometry.cell_curvature(chain, len(root)).clip(min=1e-12)
        design, shares = geometry.share_out(model, cells, self.trades.free, weight, sigmas)
        self._set_geometry(chain, replace(self.geometry, design=design, shares=shares))
        chain.refresh()

        prior = np.eye(len(root))
        for term, share, sigma in zip(model.terms, shares, sigmas, strict=False):
            prior[: len(design), : len(design)] += share @ term.stiffen(share).T / sigma**2
        root, gain = geometry.climb(chain, design, cells.zero_design, prior)
        self.geometry = replace(self.geometry, design=design, shares=shares, root=root)
        self._set_geometry(chain, self.geometry)
        return gain

    def assemble(self, seed: np.random.SeedSequence) -> Any:
        """Return a chain at the common starting point."""
        kernels, model, cells, priors = self.kernels, self.model, self.cells, self.priors
        chain = kernels.RegressionChain(self.layout.size, seed)
        chain.state[:] = self.start

        def view(name: str) -> Array:
            return chain.state[self.layout[name].span]

        likelihood = kernels.Likelihood(cells, model.is_overdispersed, bool(model.zero_predictors))
        intercept = kernels.Intercept(view(STANDARD), *self._intercept_prior())
        values = [(view(term.variable), view(model.sigma_of(term))) for term in model.terms]
        terms = []
        for term, own, level in zip(model.terms, values, cells.levels, strict=True):
            if isinstance(term, Walk):
                terms.append(kernels.Walk(chain, likelihood, *own, level, priors.walk_sigma_rate))
                terms[-1].set_times(term.stiffness, intercept)
            else:
                terms.append(kernels.Factor(chain, likelihood, *own, level, priors.sigma_rate))

        trades = [kernels.Nesting(terms[o], terms[i], up) for o, i, up in self.trades.nestings]
        for outer, inner, directions in self.trades.ridges:
            above = (view(STANDARD), np.ones(1)) if outer is None else values[outer]
            trades.append(kernels.Ridge(intercept, *above, terms[inner], directions))

        reports, start = [], 0
        for name, columns in ((STANDARD, model.predictors), (STANDARD_ZERO, model.zero_predictors)):
            if columns is not None:
                reported = chain.state[start : (start := start + len(view(name)))]
                as_probability = name == STANDARD_ZERO and "zero_prob" in self.layout
                scales = columns.centre, columns.scale
                reports.append(kernels.Report(view(name), *scales, reported, as_probability))

        block = kernels.Coefficients(chain, likelihood, intercept, chain.state[self.block], priors)
        chain.set_model(likelihood, block, terms, trades, reports)
        self._set_geometry(chain, self.geometry)
        return chain

    def _set_geometry(self, chain: Any, shape: Geometry) -> None:
        parts = zip(self.model.terms, chain.terms.items, shape.shares, strict=False)
        followers = [self.kernels.Follower(own, s, term.stiffen(s)) for term, own, s in parts]
        chain.coefficients.set_geometry(
            shape.design, self.cells.zero_design, shape.root, shape.leaps, followers
        )

    def _intercept_prior(self) -> tuple[float, float, float, float]:
        priors = self.priors
        if priors.rate_mean is None or priors.rate_sd is None:
            mean = self.log_crude_rate if priors.intercept_mean is None else priors.intercept_mean
            return mean, priors.intercept_sd**-2, 0, 0
        # The mode of the log rate, and half its curvature there, to allow for the left tail.
        rate = priors.rate_mean / 2 + np.hypot(priors.rate_mean / 2, priors.rate_sd)
        precision = (1 + (rate / priors.rate_sd) ** 2) / 2
        return float(np.log(rate)), precision, priors.rate_mean, priors.rate_sd**-2

    def _crude_start(self) -> Array:
        """Fit the terms alone as Poisson rates, with a little shrinkage."""
        cells, layout = self.cells, self.layout
        state = np.zeros(layout.size)
        state[self.block.start] = self.log_crude_rate
        if STANDARD_ZERO in layout:
            share_of_zeros = (cells.zeros.sum() + 1) / (cells.rows.sum() + 2)
            state[layout[STANDARD_ZERO].span.start] = logit(share_of_zeros / 2)
        expected = cells.exposure * np.exp(self.log_crude_rate)
        for term, level in list(zip(self.model.terms, cells.levels, strict=True)) * 3:
            values = state[layout[term.variable].span]
            change = np.log((sum_by(level, cells.events) + 1) / (sum_by(level, expected) + 1))
            expected *= np.exp(change)[level]
            values += change - change.mean()
            state[self.block.start] += change.mean()
            roughness = values @ term.stiffen(values) / len(values)
            state[layout[self.model.sigma_of(term)].span] = np.sqrt(roughness + 0.01)
        return state
