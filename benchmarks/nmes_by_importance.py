"""Check the zero-inflated negative binomial on nmes1988 by importance sampling.

One coefficient of the zeros has a long flat tail, about which samplers disagree. The density
here is written afresh, and our draws only shape a proposal with heavier tails.
"""

import numpy as np
import pandas as pd
from common import show
from regression_cases import load
from scipy import special, stats

from bhpm_sk import HierarchicalPoissonRegressor

N_PROPOSALS = 300_000


class Posterior:
    """Of the intercept and coefficients, those of the zeros, and the log dispersion."""

    def __init__(self, table: pd.DataFrame, columns: list[str], zero_columns: list[str]) -> None:
        self.counts = table["count"].to_numpy()
        self.designs = [
            pd.concat([pd.get_dummies(table[[n]], drop_first=True) for n in names], axis=1) * 1.0
            for names in (columns, zero_columns)
        ]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Evaluate rows of parameters."""
        *blocks, log_size = np.hsplit(points, [self.designs[0].shape[1] + 1, -1])
        total, linear, at_means = 0.0, [], []
        for block, design in zip(blocks, self.designs, strict=True):
            spread = np.where(design.isin([0, 1]).all(), 1, design.std(ddof=0))
            total += stats.norm.logpdf(block[:, 1:], 0, 2.5 / spread).sum(axis=1)
            linear.append(block[:, :1] + block[:, 1:] @ design.to_numpy().T)
            at_means.append(linear[-1].mean(axis=1))
        total += stats.norm.logpdf(at_means[0], np.log(self.counts.mean()), 2.5)
        total += stats.logistic.logpdf(at_means[1])
        total -= (np.exp(-log_size / 2) + log_size / 2)[:, 0]

        size, y = np.exp(log_size), self.counts
        distinct, position = np.unique(y, return_inverse=True)
        log_sum = np.logaddexp(log_size, linear[0])
        at_risk = size * (log_size - log_sum) + y * (linear[0] - log_sum)
        at_risk += (special.gammaln(distinct + size) - special.gammaln(size))[:, position]
        at_risk[:, y == 0] = np.logaddexp(at_risk[:, y == 0], linear[1][:, y == 0])
        return total + (at_risk - np.logaddexp(0, linear[1])).sum(axis=1)


if __name__ == "__main__":
    table, parameters = load("nmes1988")
    model = HierarchicalPoissonRegressor(**parameters, n_draws=5000, thin=10, random_state=1)
    summary, posterior = model.fit(table).summary()[:-1], model.to_arviz()["posterior"]
    draws = np.hstack([own.values.reshape(20_000, -1) for own in posterior.data_vars.values()])
    draws[:, -1] = np.log(draws[:, -1])

    # Equal parts for the bulk and for stretches of the tail.
    longest = draws[:, np.argmin(stats.skew(draws))]
    parts = [draws[longest <= edge] for edge in np.quantile(longest, [1, 0.2, 0.02])]
    parts.append(draws[longest > np.quantile(longest, 0.2)])
    laws = [stats.multivariate_t(own.mean(axis=0), np.cov(own.T), df=5) for own in parts]
    points = np.vstack([law.rvs(N_PROPOSALS // 4, seed) for seed, law in enumerate(laws)])
    log_proposal = special.logsumexp([law.logpdf(points) for law in laws], axis=0)
    target = Posterior(table, parameters["fixed_effects"], parameters["zero_inflated"])
    log_density = np.concatenate([target.log_density(own) for own in np.split(points, 3000)])
    weights = special.softmax(log_density - log_proposal)
    means = weights @ points[:, :-1]
    errors = np.sqrt(weights**2 @ (points[:, :-1] - means) ** 2)
    z = (summary["mean"] - means) / np.hypot(summary["mcse"], errors)
    rows = summary[["variable", "term", "mean"]].assign(by_importance=means, z=z)
    show(f"{1 / (weights @ weights):,.0f} effective proposals", rows.to_dict("records"))
