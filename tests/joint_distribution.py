"""Geweke's joint-distribution test, with independent replicates.

Draw parameters from the prior and data given them, so that the parameters are an exact
posterior draw. An exact sampler started there stays in the posterior, and any function of
parameters and data has the same expectation before and after its sweeps.
"""

import numpy as np

#: With about 50,000 statistics in the whole suite, exact samplers stay below this.
LIMIT = 5.2


def advance(chain, n_sweeps):
    """Run a chain without tuning."""
    size = len(chain.state)
    buffers = np.zeros(size), np.zeros((1, size)), np.zeros(size), np.zeros((1, 1))
    chain.sample(0, n_sweeps, n_sweeps, n_sweeps, *buffers)


def worst_drift(before, after):
    """Return the largest z score and its name, from statistics indexed [replicate, member]."""
    scores = {}
    for name in before:
        change = (1.0 * after[name] - before[name]).reshape(len(before[name]), -1)
        change = np.column_stack([change, change.mean(axis=1)])
        error = change.std(axis=0) / np.sqrt(len(change))
        assert np.isfinite(change).all(), name
        assert error[-1] > 0, f"{name} never moved"
        scores[name] = np.abs(change.mean(axis=0)[error > 0] / error[error > 0]).max()
    return max((score, name) for name, score in scores.items())
