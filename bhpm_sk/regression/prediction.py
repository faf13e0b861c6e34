"""Rates for any rows, whether or not the fit saw their levels and times."""

import zlib
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from bhpm_sk.mcmc.population import Draws, Population
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.parameters import check_size
from bhpm_sk.predictive import CountLaw, Rows
from bhpm_sk.regression.model import STANDARD, STANDARD_ZERO, Model, key_of
from bhpm_sk.regression.terms import Array, Factor, Walk
from bhpm_sk.tables.columns import require_column
from bhpm_sk.tables.labels import alike, sum_by
from bhpm_sk.tables.positions import find, read_exposure


class FactorRows:
    """A factor's effects on some rows. New levels are drawn from its population."""

    def __init__(
        self, term: Factor, frame: pd.DataFrame, posterior: Posterior, sigma: Draws, seed: int
    ) -> None:
        labels, key = term.read(frame), key_of(term)
        self.term, self.sigma = term, sigma
        self.codes = labels.codes_among(term.levels)  # negative for new levels
        self._population = Population(posterior, {key: self.codes}, {key: labels.hashes()}, seed)

    def draws(self, rows: NDArray[np.intp]) -> Draws:
        """Draw the effects."""
        name, size = self.term.variable, self.sigma.size

        def from_population(new: Population) -> Draws:
            return self.sigma * new.simulate(name, new.codes, lambda rng, _: rng.normal(size=size))

        return self._population.take(rows).known_or(name, from_population)

    def log_average(self, rows: NDArray[np.intp]) -> Draws:
        """Draw log E[exp(effect)], the expectation being over new levels."""
        return self._population.take(rows).known_or(self.term.variable, lambda _: self.sigma**2 / 2)

    def given_the_rest(self, rows: NDArray[np.intp]) -> tuple[Draws | float, Draws]:
        """Return the effects' mean and variance, were their rows not in the fit."""
        return 0.0, self.sigma**2


class WalkRows:
    """A walk's values at some rows' times: Brownian motion, pinned at the fitted times."""

    def __init__(
        self, term: Walk, frame: pd.DataFrame, posterior: Posterior, sigma: Draws, seed: int
    ) -> None:
        self.term, self.sigma, self._posterior, self._seed = term, sigma, posterior, seed
        self._times, self._time = np.unique(term.read(frame), return_inverse=True)
        known = term.times
        self._after = np.searchsorted(known, self._times).clip(1, len(known) - 1)
        early, late = known[self._after - 1], known[self._after]
        inside = self._times.clip(early, late)
        self._weight = ((inside - early) / (late - early))[:, None]
        bridge = (inside - early) * (late - inside) / (late - early)
        self._variance = (bridge + np.abs(self._times - inside))[:, None] / term.unit
        position = np.where(self._times == late, self._after, self._after - 1)
        is_known = known[position] == self._times
        self.codes = np.where(is_known, position, -1 - np.arange(len(position)))[self._time]

    def _between(self, rows: NDArray[np.intp]) -> Draws:
        after, weight = self._after[self._time[rows]], self._weight[self._time[rows]]
        values = (1 - weight) * self._posterior.samples(self.term.variable, after - 1)
        return values + weight * self._posterior.samples(self.term.variable, after)

    @cached_property
    def _departures(self) -> Draws:
        """One path for all the rows, so that a forecast's years hang together."""
        times = np.union1d(self._times, self.term.times[[self._after - 1, self._after]])
        shape = len(times), self.sigma.size
        check_size(f"The paths over {self.term.name!r}", (3, *shape), "Use fewer times.")
        rng = np.random.default_rng([self._seed, zlib.crc32(self.term.variable.encode())])
        gaps = np.diff(times, prepend=times[0]) / self.term.unit
        path = np.cumsum(np.sqrt(gaps)[:, None] * rng.standard_normal(shape), axis=0)
        early, late = (path[times.searchsorted(self.term.times[self._after - k])] for k in (1, 0))
        return path[times.searchsorted(self._times)] - early - self._weight * (late - early)

    def draws(self, rows: NDArray[np.intp]) -> Draws:
        """Draw the walk."""
        if (self.codes[rows] >= 0).all():
            return self._posterior.samples(self.term.variable, self.codes[rows])
        return self._between(rows) + self.sigma * self._departures[self._time[rows]]

    def log_average(self, rows: NDArray[np.intp]) -> Draws:
        """Draw log E[exp(walk)], the expectation being over new times."""
        return self._between(rows) + self.sigma**2 * self._variance[self._time[rows]] / 2

    def given_the_rest(self, rows: NDArray[np.intp]) -> tuple[Draws | float, Draws]:
        """Return the walk's mean and variance, given its values at all other fitted times."""
        time, stiffness, name = self.codes[rows].clip(0), self.term.stiffness, self.term.variable
        before, after = stiffness[time - 1, None], stiffness[time, None]  # 0 beyond either end
        mean = before * self._posterior.samples(name, (time - 1) % len(stiffness))
        mean += after * self._posterior.samples(name, (time + 1) % len(stiffness))
        is_new = self.codes[rows, None] < 0
        mean = np.where(is_new, self._between(rows), mean / (before + after))
        variance = np.where(is_new, self._variance[self._time[rows]], 1 / (before + after))
        return mean, self.sigma**2 * variance


class RegressionRows(Rows):
    """Rows with the fit's predictors, and any levels and times."""

    add_up = False
    allow_fractions = True

    def __init__(self, frame: pd.DataFrame, model: Model, posterior: Posterior, seed: int) -> None:
        roles, hint = model.roles, "It was used in fit."
        self.frame, self.count_column = frame, find(frame.columns, "count")
        needed = {name: require_column(frame.columns, name, hint) for name in roles.needed}
        frame = frame[list(needed.values())].set_axis(list(needed), axis="columns")
        self.exposure, self.exposure_column = read_exposure(frame, roles.exposure), roles.exposure
        self.n_samples, self.model, self._posterior = posterior.n_samples, model, posterior

        self._seed = seed
        self.values = model.predictors.read(frame)
        self.zero_values = model.zero_predictors.read(frame) if model.zero_predictors else []
        self.terms: list[FactorRows | WalkRows] = []
        for term in model.terms:
            fitted = frame, posterior, posterior.samples(model.sigma_of(term), [0]), seed
            rows = WalkRows(term, *fitted) if isinstance(term, Walk) else FactorRows(term, *fitted)
            self.terms.append(rows)
        self._draws = {
            name: posterior.samples(name, np.arange(posterior.layout[name].size))
            for name in (STANDARD, STANDARD_ZERO, "dispersion")
            if name in posterior.layout
        }

    @cached_property
    def cell(self) -> NDArray[np.intp]:  # type: ignore[override]
        """A code for each combination of predictors and levels."""
        keys = [*(rows.codes for rows in self.terms), *self.values, *self.zero_values]
        return alike(keys, len(self))[0]

    def log_likelihood(self, rows: NDArray[np.intp], counts: Array, exposure: Array) -> Draws:
        """Return log probabilities by row and sample, with new levels integrated out."""
        return self._integrated(rows, counts, exposure, [t.codes[rows] < 0 for t in self.terms])

    def held_out_log_likelihood(self, rows: NDArray[np.intp], counts: Array) -> Draws:
        """Integrate out the levels that have no other row."""
        own = [is_alone[rows] for is_alone in self._is_alone]
        return self._integrated(rows, counts, self.exposure[rows], own)

    @cached_property
    def _is_alone(self) -> list[NDArray[np.bool_]]:
        levels = [term.codes.clip(-1) + 1 for term in self.terms]
        sizes = [sum_by(level, self.exposure > 0) for level in levels]
        return [
            (size[level] <= 1) | (level == 0) for size, level in zip(sizes, levels, strict=True)
        ]

    def _apart(
        self, rows: NDArray[np.intp], are_own: list[NDArray[np.bool_]]
    ) -> tuple[list[Draws], Draws]:
        """Return the terms with the marked rows' at their prior means, and those rows' variance."""
        effects, variance = [], np.zeros((len(rows), self.n_samples))
        for term, is_own in zip(self.terms, are_own, strict=True):
            if not is_own.any():
                effects.append(term.draws(rows))
                continue
            effects.append(np.empty_like(variance))
            effects[-1][~is_own] = term.draws(rows[~is_own])
            effects[-1][is_own], doubt = term.given_the_rest(rows[is_own])
            variance[is_own] += doubt
        return effects, variance

    def _integrated(
        self,
        rows: NDArray[np.intp],
        counts: Array,
        exposure: Array,
        are_own: list[NDArray[np.bool_]],
    ) -> Draws:
        if not np.any(are_own):
            return self.law(rows, exposure).log_pmf(counts)
        effects, variance = self._apart(rows, are_own)
        return self._law(rows, exposure, effects).log_pmf(counts, variance)

    def replicate(self, rows: NDArray[np.intp]) -> tuple[CountLaw, CountLaw]:
        """Draw again the levels that have no other row."""
        effects, variance = self._apart(rows, [is_alone[rows] for is_alone in self._is_alone])
        centre = self._law(rows, self.exposure[rows], effects)
        if not variance.any():
            return centre, centre
        noise = np.random.default_rng([self._seed, rows[0]]).standard_normal(variance.shape)
        return replace(centre, log_rate=centre.log_rate + np.sqrt(variance) * noise), centre

    def law(self, rows: NDArray[np.intp], exposure: Array) -> CountLaw:
        """Return the law of some rows' counts, were their exposure as given."""
        return self._law(rows, exposure, [term.draws(rows) for term in self.terms])

    def _law(self, rows: NDArray[np.intp], exposure: Array, effects: list[Draws]) -> CountLaw:
        log_rate = self.model.predictors.design(self.values, rows).T @ self._draws[STANDARD]
        for effect in effects:
            log_rate += effect
        zero_prob = None
        if predictors := self.model.zero_predictors:
            design = predictors.design(self.zero_values, rows if self.zero_values else rows[:1])
            zero_prob = expit((design.T @ self._draws[STANDARD_ZERO]).clip(-700, 36))
        return CountLaw(log_rate, exposure[:, None], self._draws.get("dispersion"), zero_prob)

    @cached_property
    def _is_unbounded(self) -> NDArray[np.bool_]:
        """Mark the rows whose rate has no posterior mean that draws could estimate."""
        # Under a negative binomial, n rows bound a rate only as its power -n * dispersion.
        dispersion = np.quantile(self._draws.get("dispersion", 2.0), 0.05)
        categories = [codes for codes, _ in self.model.predictors.categorical(self.values)]
        levels = [*(term.codes for term in self.terms), *categories, np.zeros(len(self), int)]
        by_level = zip(levels, self.model.support, strict=True)
        return np.any([(c < 0) | (n[c.clip(0)] * dispersion < 2) for c, n in by_level], axis=0)

    def typical_rate(self, rows: NDArray[np.intp]) -> Array:
        """Return the posterior mean rate or, where no data bound it, a median instead."""
        rates, is_unbounded = np.empty(len(rows)), self._is_unbounded[rows]
        if len(bounded := rows[~is_unbounded]):
            rates[~is_unbounded] = self.law(bounded, np.ones(1)).mean().mean(axis=1)
        if len(rest := rows[is_unbounded]):
            law = self._law(rest, np.ones(1), [term.log_average(rest) for term in self.terms])
            rates[is_unbounded] = np.median(law.mean(), axis=1)
        return rates
