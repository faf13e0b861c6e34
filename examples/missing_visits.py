"""Fit three models to visits with excess zeros, and impute the cells that are missing."""

import argparse

import pandas as pd

from bhpm_sk import HierarchicalPoissonRegressor, read_table
from bhpm_sk.datasets import simulate_visits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="region, age_group, visits; by default simulated")
path = parser.parse_args().file
visits = (
    read_table(path).rename(columns={"visits": "count"})
    if path
    else simulate_visits(random_state=0)
)
cell, missing = ["region", "age_group"], visits["count"].isna()

variants = {
    "pooled": {},
    "hierarchical": {"random_effects": cell},
    "negative binomial": {"random_effects": cell, "family": "negative_binomial"},
}
scores = {}
for name, parameters in variants.items():
    model = HierarchicalPoissonRegressor(
        zero_inflated=True, fixed_effects=[], random_state=0, **parameters
    ).fit(visits)
    scores[name] = model.score(visits[~missing])
    print(f"{name}: {scores[name]:.3f} nats gained per visit")

completed = pd.DataFrame(
    model.impute(visits, random_state=0).T, pd.MultiIndex.from_frame(visits[cell])
)
means = completed[missing.to_numpy()].groupby(cell).mean()
imputed = means.quantile([0.5, 0.025, 0.975], axis="columns").T
print("\nMean visits in the missing cells, under the negative binomial:")
print(imputed.set_axis(["median", "low", "high"], axis="columns").round(1).to_string())
