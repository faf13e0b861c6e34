"""Rates for any rows, whether or not the fit saw their clusters and outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.population import Draws, Population
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.outcomes.marginal import OwnPriors
from bhpm_sk.outcomes.model import Effect, Model, PointMass
from bhpm_sk.outcomes.table import Cells, Roles, encode_labels
from bhpm_sk.predictive import CountLaw, Rows
from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import find_column, require_column
from bhpm_sk.tables.labels import name_some, refuse_second_groups


class OutcomeRows(Rows):
    """Rows with a treatment that the fit saw, and any cluster and outcome."""

    def __init__(
        self,
        frame: pd.DataFrame,
        fitted_roles: Roles,
        cells: Cells,
        model: Model,
        posterior: Posterior,
        seed: int,
    ) -> None:
        roles = {
            role: [require_column(frame.columns, name, "It was used in fit.") for name in names]
            for role, names in fitted_roles.items()
            if role != "count"
        }
        self.frame = frame
        self.count_column = find_column(frame.columns, fitted_roles.get("count", ["count"])[0])
        self.exposure_column = roles["exposure"][0]
        self.exposure = validation.as_exposures(frame[self.exposure_column])
        self.n_samples = posterior.n_samples
        self._cells, self._model = cells, model

        labels = encode_labels(frame, roles, strict=False)
        codes = {key: labels[key].codes_among(levels) for key, levels in cells.levels.items()}
        treatments = labels["treatment"]
        self._arm = treatments.codes_among(cells.arms)
        if (unseen := self._arm < 0).any():
            names = name_some(treatments.levels[np.unique(treatments.codes[unseen])])
            advice = f"It saw {name_some(cells.arms)}."
            problem = f"has treatments that fit did not see, {names},"
            validation.refuse(unseen, roles["treatment"][0], problem, advice)
        fitted_group = cells.group_of_outcome()[codes["outcome"].clip(0)]
        moved = (codes["outcome"] >= 0) & (codes["outcome_group"] != fitted_group)
        refuse_second_groups(
            labels["outcome"], moved, roles.get("outcome_group", [None])[0], "in fit"
        )

        sizes = [max(len(column.levels), 1) for column in labels.values()]
        self.cell = np.ravel_multi_index([column.codes for column in labels.values()], sizes)
        hashes = {key: column.hashes() for key, column in labels.items()}
        self._population = Population(posterior, codes, hashes, seed)

    def labels(self) -> pd.DataFrame:
        """Return each fitted row's treatment, cluster and outcome, as `effects_` spells them."""
        codes, levels = self._population.codes, self._cells.levels
        own = {key: levels[key][codes[key]] for key in ("cluster", "outcome")}
        return pd.DataFrame({"treatment": self._cells.arms[self._arm], **own})

    def law(self, rows: NDArray[np.intp], exposure: NDArray[np.float64]) -> CountLaw:
        """Return the law of some rows' counts, were their exposure as given."""
        return CountLaw(self._log_rate(rows), exposure[:, None])

    def typical_rate(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the posterior mean rate or, if a cell had no exposure, a median instead."""
        pair = self._population.take(rows).members("gamma")
        observed = (pair >= 0) & (self._cells.exposure[self._arm[rows], pair] > 0)
        rates = np.empty(len(rows))
        rates[observed] = np.exp(self._log_rate(rows[observed])).mean(axis=1)
        log_averages = self._log_average_rate(rows[~observed], pair[~observed])
        rates[~observed] = np.exp(np.median(log_averages, axis=1))
        return rates

    def _log_rate(self, rows: NDArray[np.intp]) -> Draws:
        population, treated = self._population.take(rows), self._arm[rows] > 0
        log_rate = population.normal(self._model.gamma)
        for effect in self._model.effects:
            log_rate[treated] += _draw(population.take(treated), effect)
        return log_rate

    def _log_average_rate(self, rows: NDArray[np.intp], pair: NDArray[np.intp]) -> Draws:
        """Average over the parameters of cells without exposure, which only their prior knows."""
        population, model = self._population.take(rows), self._model
        informed = (pair >= 0) & self._cells.exposure[:, pair].any(axis=0)
        log_rate = population.log_average_of_new(model.gamma)
        log_rate[informed] = population.take(informed).normal(model.gamma)

        treated = self._arm[rows] > 0
        population = population.take(treated)
        log_rate[treated] += _log_average(population, model.own)
        if overall := model.overall:
            log_rate[treated] += population.known_or("phi", lambda new: _log_average(new, overall))
        return log_rate

    def _own_priors(self, population: Population, treated: NDArray[np.bool_]) -> OwnPriors:
        """Return the priors of some cells' own parameters, given all the others."""
        model, of_treated = self._model, population.take(treated)
        priors = OwnPriors(
            population.mean_of(model.gamma),
            population.variance(model.gamma.variance),
            *(population.constant(value) for value in (0, 1, 0, 0)),
        )
        priors.mean[treated] = of_treated.mean_of(model.own.slab)
        priors.variance[treated] = of_treated.variance(model.own.slab.variance)
        point_mass = model.own.point_mass
        priors.pi[treated] = _pi(of_treated, point_mass, average=False) if point_mass else 0
        if model.overall:
            priors.overall[treated] = _draw(of_treated, model.overall)
        return priors

    def log_likelihood(self, rows: NDArray[np.intp], counts: Draws, exposure: Draws) -> Draws:
        """Return log probabilities by row and sample, with a new cell's rate integrated out."""
        new = self._population.take(rows).members("gamma") < 0
        if not new.any():
            return super().log_likelihood(rows, counts, exposure)
        result = np.empty((len(rows), self.n_samples))
        result[~new] = super().log_likelihood(rows[~new], counts[~new], exposure[~new])
        priors = self._own_priors(self._population.take(rows[new]), self._arm[rows[new]] > 0)
        result[new] = priors.log_marginal(
            counts[new], exposure[new], priors.gamma_mean, priors.gamma_variance
        )
        return result

    def predictive_log_likelihood(
        self, rows: NDArray[np.intp], counts: Draws, exposure: Draws
    ) -> Draws:
        """Also integrate out the effect in a cell that had no exposure: few draws would fit."""
        pair, arm = self._population.take(rows).members("gamma"), self._arm[rows]
        empty = (pair >= 0) & (arm > 0) & (self._cells.exposure[arm, pair] == 0)
        if not empty.any():
            return self.log_likelihood(rows, counts, exposure)
        result = np.empty((len(rows), self.n_samples))
        result[~empty] = self.log_likelihood(rows[~empty], counts[~empty], exposure[~empty])
        population = self._population.take(rows[empty])
        priors = self._own_priors(population, arm[empty] > 0)
        gamma = population.normal(self._model.gamma)
        result[empty] = priors.log_marginal(counts[empty], exposure[empty], gamma, 0 * gamma)
        return result

    def held_out_log_likelihood(self, rows: NDArray[np.intp], counts: Draws) -> Draws:
        """Integrate out gamma and every arm's theta, given the other arms' counts."""
        cells, arm = self._cells, self._arm[rows]
        pair = self._population.take(rows).members("gamma")
        result = self.log_likelihood(rows, counts, self.exposure[rows])
        # A row that is only part of its cell has no parameter of its own.
        is_whole = (self.exposure[rows] == cells.exposure[arm, pair]) & (self.exposure[rows] > 0)
        n_arms = len(cells.count)
        for own in np.unique(pair[is_whole]):
            members = np.flatnonzero(is_whole & (pair == own))
            population = self._population.take(rows[members[:1]].repeat(n_arms))
            population = replace(
                population, codes={**population.codes, "treatment": np.arange(n_arms) - 1}
            )
            priors = self._own_priors(population, np.arange(n_arms) > 0)
            by_arm = priors.given_other_arms(cells.count[:, own], cells.exposure[:, own])
            result[members] = by_arm[arm[members]]
        return result

    def related(self) -> NDArray[np.intp]:
        """Return the rows in an order that keeps each pair's arms together."""
        return np.argsort(self._population.members("gamma"), kind="stable")

    def replicate(self, rows: NDArray[np.intp]) -> tuple[CountLaw, CountLaw]:
        """Draw each cell's gamma and theta again, from their groups."""
        population, treated = self._population.take(rows), self._arm[rows] > 0
        priors, exposure = self._own_priors(population, treated), self.exposure[rows, None]
        log_rate = population.new_normal(self._model.gamma) + priors.overall
        log_rate[treated] += _draw_new(population.take(treated), self._model.own)
        centre = priors.gamma_mean + priors.overall + (1 - priors.pi) * priors.mean
        return CountLaw(log_rate, exposure), CountLaw(centre, exposure)


def _draw(population: Population, effect: Effect) -> Draws:
    return population.known_or(effect.slab.name, lambda new: _draw_new(new, effect))


def _draw_new(new: Population, effect: Effect) -> Draws:
    values = new.new_normal(effect.slab)
    if effect.point_mass:
        name, size = f"{effect.slab.name} is zero", values.shape[1]
        chance = new.simulate(name, effect.slab.keys, lambda rng, _: rng.uniform(size=(size,)))
        values[chance < _pi(new, effect.point_mass, average=False)] = 0
    return values


def _log_average(new: Population, effect: Effect) -> Draws:
    log_ratio = new.log_average_of_new(effect.slab)
    if not effect.point_mass:
        return log_ratio
    pi = _pi(new, effect.point_mass, average=True)
    return np.logaddexp(np.log(pi), np.log1p(-pi) + log_ratio)


def _pi(population: Population, prior: PointMass, *, average: bool) -> Draws:
    """Draw the probability of no effect; for a new group, its expectation if `average`."""

    def for_new_groups(new: Population) -> Draws:
        alpha, beta = (_shape(new, prior, which) for which in (0, 1))
        if average:
            return alpha / (alpha + beta)
        return new.simulate(
            prior.name, prior.keys, lambda rng, row: rng.beta(alpha[row], beta[row])
        )

    return population.known_or(prior.name, for_new_groups)


def _shape(population: Population, prior: PointMass, which: int) -> Draws:
    if prior.rates is None:
        return population.constant(prior.shapes[which])
    name, mean = ("alpha_pi", "beta_pi")[which], 1 / prior.rates[which]

    def from_prior(rng: np.random.Generator, _: int) -> Draws:
        return 1 + rng.exponential(mean, population.posterior.n_samples)

    return population.known_or(name, lambda new: new.simulate(name, prior.shape_keys, from_prior))
