"""Repeat the simulation study of Carragher et al. (2020), and try where pooling outcomes loses.

14,000 patients are in 10 clusters and on 4 treatments, with 9 outcomes in 3 groups. Treatment 2
raises outcomes 3, 4 and 5 in every cluster, and treatment 3 outcomes 7 and 8 in cluster 9. A
cell is flagged if p_increase exceeds 0.9, or 0.95 without a point mass. Flags are per 1,000
data sets, of 32,000 true and 238,000 false.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import show
from joblib import Parallel, delayed

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.checks import power
from bhpm_sk.datasets import simulate_design

SHARES = np.array([0.025, 0.05, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1, 0.175, 0.2])
DAYS = np.array([557, 444, 275, 499, 533, 460, 312, 167, 540, 287])
RATIOS = {
    1: [2, 1.5, 1.01, 2, 1.1],
    2: [1.5, 1.25, 1.01, 1.5, 1.1],
    3: [2, 1.5, 1.5, 2, 1.5],
    4: [1.1, 1.1, 1.01, 1.1, 1.01],
}
SHORT = {"n_chains": 1, "n_warmup": 200, "n_draws": 400, "thin": 6, "keep": [], "n_jobs": 1}
published = partial(BayesianHierarchicalPoisson.published, **SHORT)
#: Each model, and the true and false flags that the paper has for it.
MODELS = {
    "point mass, groups": (published(), [(20183, 7), (14722, 8), (31261, 12), (68, 5)]),
    "point mass, none": (
        published(pooling="none"),
        [(18391, 67), (10190, 54), (27751, 48), (99, 36)],
    ),
    "no point mass, groups": (
        published(point_mass=False),
        [(21669, 6792), (17355, 6488), (31341, 6912), (4265, 6574)],
    ),
    "outcomes": (BayesianHierarchicalPoisson(pooling="outcomes", **SHORT), [(np.nan, np.nan)] * 4),
}


def null_design(rng: np.random.Generator) -> pd.DataFrame:
    """Return the study without effects, with baseline rates drawn for each cluster and outcome."""
    arm, cluster, outcome = np.indices((4, 10, 9)).reshape(3, -1)
    allotted = np.where(cluster < 5, np.array([0.2, 0.2, 0.2, 0.4])[arm], 0.25)
    return pd.DataFrame(
        {
            "treatment": arm + 1,
            "cluster": cluster + 1,
            "outcome_group": np.digitize(outcome, [2, 5]),
            "outcome": outcome + 1,
            "exposure": 14_000 * (SHARES * DAYS)[cluster] * allotted,
            "rate": rng.normal(0.001, 0.0001, (10, 9))[cluster, outcome],
            "rate_ratio": 1.0,
        }
    )


def count_flags(name: str, scenario: int, seed: int) -> tuple[int, int]:
    """Return the true and false flags in one data set."""
    rng = np.random.default_rng([scenario, seed])
    design = null_design(rng)
    for outcome, ratio in zip([3, 4, 5, 7, 8], RATIOS[scenario], strict=True):
        where = "treatment == 2" if outcome < 7 else "treatment == 3 and cluster == 9"
        design.loc[design.eval(where) & (design["outcome"] == outcome), "rate_ratio"] = ratio
    model = MODELS[name][0].set_params(random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # one short chain is not held to the targets
        effects = model.fit(simulate_design(design, random_state=rng)).effects_
    flagged = effects["p_increase"].to_numpy() > (0.9 if model.point_mass else 0.95)
    is_true = design["rate_ratio"].to_numpy()[90:] > 1
    return int((flagged & is_true).sum()), int((flagged & ~is_true).sum())


def repeat_the_paper(n_studies: int) -> None:
    """Print the paper's table beside ours."""
    rows = []
    for name, (_, figures) in MODELS.items():
        for scenario, paper in zip(RATIOS, figures, strict=True):
            jobs = (delayed(count_flags)(name, scenario, seed) for seed in range(n_studies))
            flags = 1000 * np.array(Parallel(n_jobs=-1)(jobs))
            errors = flags.std(axis=0) / np.sqrt(n_studies)
            row = {"model": name, "scenario": scenario}
            for kind, *values in zip(
                ("true", "false"), flags.mean(axis=0), errors, paper, strict=True
            ):
                row |= dict(zip([kind, f"{kind} SE", f"{kind} in paper"], values, strict=True))
            rows.append(row)
    show(f"The published study, from {n_studies} data sets each", rows)


def try_harder_cases(n_studies: int) -> None:
    """Print power and false flags, at the default threshold, where pooling outcomes could lose."""
    base = null_design(np.random.default_rng(0)).query("treatment < 3")
    hit, cluster = base.eval("treatment == 2 and outcome in (3, 7)"), base["cluster"]
    older, treated = cluster > 5, base["treatment"] == 2
    confounded = base.assign(
        rate=base["rate"] * np.where(older, 5, 1) / 100,
        exposure=base["exposure"] * np.where(older == treated, 1.8, 0.2),
    )
    designs = {
        "1.25 in every cluster": (base, 1.25),
        "1.5 in one cluster": (base, np.where(cluster == 4, 1.5, 1)),
        "1.5 in three clusters": (base, np.where(cluster.isin([4, 6, 9]), 1.5, 1)),
        "1.5 and 1/1.5, five each": (base, np.where(older, 1.5, 1 / 1.5)),
        "3, two events a cell": (base.assign(rate=base["rate"] / 70), 3),
        "3, rare and confounded": (confounded, 3),
        "none, rare and confounded": (confounded, 1),
    }
    rows = []
    for label, (design, ratio) in designs.items():
        for pooling in ("groups", "outcomes"):
            model = BayesianHierarchicalPoisson(pooling=pooling, n_jobs=1)
            design = design.assign(rate_ratio=np.where(hit, ratio, 1))
            result = power(model, design, n_studies=n_studies, random_state=0)
            rows.append({"true ratio": label, "pooling": pooling, **result.summary})
    show(f"Harder cases, from {n_studies} data sets each", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    n_studies = parser.parse_args().studies
    repeat_the_paper(n_studies)
    try_harder_cases(max(n_studies // 10, 10))
