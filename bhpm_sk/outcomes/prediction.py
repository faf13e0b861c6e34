"""Rates for any rows, whether or not the fit saw their clusters and outcomes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.mcmc.population import Draws, Population
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.outcomes.model import Model, PointMass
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
        log_rate[treated] += population.take(treated).known_or("theta", self._new_theta)
        return log_rate

    def _new_theta(self, new: Population) -> Draws:
        theta = new.new_normal(self._model.theta)
        if self._model.point_mass:
            chance = new.simulate(
                "is_zero", self._model.theta.keys, lambda rng, _: rng.random(self.n_samples)
            )
            theta[chance < _pi(new, self._model.point_mass, average=False)] = 0
        return theta

    def _log_average_rate(self, rows: NDArray[np.intp], pair: NDArray[np.intp]) -> Draws:
        """Average over the parameters of cells without exposure, which only their prior knows."""
        population, model = self._population.take(rows), self._model
        informed = (pair >= 0) & self._cells.exposure[:, pair].any(axis=0)
        log_rate = population.log_average_of_new(model.gamma)
        log_rate[informed] = population.take(informed).normal(model.gamma)

        treated = self._arm[rows] > 0
        log_ratio = population.take(treated).log_average_of_new(model.theta)
        if model.point_mass:
            pi = _pi(population.take(treated), model.point_mass, average=True)
            log_ratio = np.logaddexp(np.log(pi), np.log1p(-pi) + log_ratio)
        log_rate[treated] += log_ratio
        return log_rate


def _pi(population: Population, prior: PointMass, *, average: bool) -> Draws:
    """Draw the probability of no effect; for a new group, its expectation if `average`."""

    def for_new_groups(new: Population) -> Draws:
        alpha, beta = (_shape(new, prior, which) for which in (0, 1))
        if average:
            return alpha / (alpha + beta)
        return new.simulate("pi", prior.keys, lambda rng, row: rng.beta(alpha[row], beta[row]))

    return population.known_or("pi", for_new_groups)


def _shape(population: Population, prior: PointMass, which: int) -> Draws:
    if prior.rates is None:
        return population.constant(prior.shapes[which])
    name, mean = ("alpha_pi", "beta_pi")[which], 1 / prior.rates[which]

    def from_prior(rng: np.random.Generator, _: int) -> Draws:
        return 1 + rng.exponential(mean, population.posterior.n_samples)

    return population.known_or(name, lambda new: new.simulate(name, prior.shape_keys, from_prior))
