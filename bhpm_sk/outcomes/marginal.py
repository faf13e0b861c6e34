"""A cell's likelihood with its own parameters integrated out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bhpm_sk.mcmc.population import Draws
from bhpm_sk.predictive import CountLaw, log_sum_exp

_NODES_PER_PEAK = 8


class OwnPriors(NamedTuple):
    """By cell and sample: gamma's prior, the own effect's, and any overall effect."""

    gamma_mean: Draws
    gamma_variance: Draws
    overall: Draws
    pi: Draws
    mean: Draws
    variance: Draws

    def log_marginal(self, counts: Draws, exposure: Draws, gamma: Draws, doubt: Draws) -> Draws:
        """Return each count's log probability, for a normal gamma with variance `doubt`."""
        on, off = (
            CountLaw(gamma + self.overall + mean, exposure[:, None]).log_pmf(counts, variance)
            for mean, variance in ((0, doubt), (self.mean, doubt + self.variance))
        )
        return _mix(self.pi, on, off)

    def given_other_arms(self, counts: Draws, exposure: Draws) -> Draws:
        """For the arms of one pair, return each count's log probability given the others.

        Gamma's posterior has a peak for each set of arms that could share it, so the nodes
        are spread over all the arms' crude rates.
        """
        mean, variance = self.gamma_mean[0], self.gamma_variance[0]
        time = (exposure * np.exp(self.overall.mean(axis=1)))[exposure > 0]
        events = counts[exposure > 0]
        events, time = np.append(events, events.sum()), np.append(time, time.sum())
        spread = np.sqrt(np.median(variance) + mean.var())
        precision = events + spread**-2
        crude = (events * np.log(events.clip(0.5) / time) + mean.mean() / spread**2) / precision
        centres = np.append(crude, [mean.mean()] * 2)
        scales = np.append(precision**-0.5, [spread, 2 * spread + np.ptp(crude)])
        gamma, log_weight = _nodes(centres, 0.8 * scales)

        # Without overall effects, the likelihood of no effect is the same in every sample.
        overall = self.overall if self.overall.any() else self.overall[:, :1]
        by_arm = []  # of log likelihoods, by node and sample
        for arm, (count, own) in enumerate(zip(counts, exposure, strict=True)):
            law = CountLaw(gamma[:, None] + (overall[arm] if arm else 0), np.full((1, 1), own))
            by_arm.append(law.log_pmf(np.full(1, count)))
            if arm:
                slab = CountLaw(law.log_rate + self.mean[arm], law.exposure)
                off = slab.log_pmf(np.full(len(gamma), count), self.variance[arm][None])
                by_arm[-1] = _mix(self.pi[arm], by_arm[-1], off)
        joint = log_weight[:, None] - (gamma[:, None] - mean) ** 2 / (2 * variance) + sum(by_arm)
        without = np.array([log_sum_exp(joint - own) for own in by_arm])
        return log_sum_exp(joint) - without


def _mix(pi: Draws, on: Draws, off: Draws) -> Draws:
    """Return log(pi e^on + (1 - pi) e^off)."""
    if not pi.any():
        return off
    mixed = np.exp(np.minimum(on - off, 600))
    mixed *= pi
    mixed += np.maximum(1 - pi, 1e-300)
    mixed = np.log(mixed, out=mixed) + np.maximum(off, on - 600)
    return mixed if pi.all() else np.where(pi == 0, off, mixed)


def _nodes(centres: Draws, scales: Draws) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return evenly spaced quantiles of a mixture of logistics, and their log weights."""
    size = _NODES_PER_PEAK * len(centres)
    wanted = (np.arange(size) + 0.5) / size
    grid = np.sort((centres + scales * np.linspace(-7, 7, 400)[:, None]).ravel())
    nodes = np.interp(wanted, expit((grid[:, None] - centres) / scales).mean(axis=1), grid)
    below = expit((nodes[:, None] - centres) / scales)
    return nodes, -np.log((below * (1 - below) / scales).sum(axis=1))
