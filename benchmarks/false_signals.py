"""Count the signals that BayesianHierarchicalPoisson invents in simulated studies.

Each study has 220 outcomes in 22 groups, two treatments and two clusters. When confounded,
one cluster is 5 times as frail as the other and 90% treated against 10%.
"""

import argparse
from functools import partial

import pandas as pd
from common import show
from joblib import Parallel, delayed

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes

SIZE = {"n_clusters": 2, "n_groups": 22, "outcomes_per_group": 10}
CONFOUNDED = {"frailty": 5, "allocation_odds": 9}
DESIGNS = {
    "no effects, rare, confounded": {"share_affected": 0, "events_per_cell": 1, **CONFOUNDED},
    "5% effects, rare, confounded": {"events_per_cell": 1, "rate_ratio": 5, **CONFOUNDED},
    "5% effects, rare": {"events_per_cell": 1, "rate_ratio": 5},
    "5% weak effects, rare": {"events_per_cell": 1, "rate_ratio": 2.5},
    "5% effects, common": {"events_per_cell": 40, "rate_ratio": 2},
    "5% weak effects, common": {"events_per_cell": 40, "rate_ratio": 1.4},
}
MODELS = {
    "default": BayesianHierarchicalPoisson,
    "published": BayesianHierarchicalPoisson.published,
    "outcomes": partial(BayesianHierarchicalPoisson, pooling="outcomes"),
}
RULES = {"0.95": {}, "fdr 0.05": {"fdr": 0.05}}


def one_study(design: str, model: str, seed: int) -> list[dict[str, object]]:
    """Return the true and false flags of each rule."""
    study = simulate_outcomes(**SIZE, **DESIGNS[design], random_state=seed)
    fit = MODELS[model](random_state=seed, n_jobs=1).fit(study.table)
    rows = []
    for rule, arguments in RULES.items():
        flagged = fit.signals(**arguments).merge(study.truth)
        n_true = ((flagged["true_rate_ratio"] > 1) & (flagged["p_increase"] > 0.5)).sum()
        counts = {"true": n_true, "false": len(flagged) - n_true, "any": len(flagged) > 0}
        rows.append({"design": design, "model": model, "rule": rule, **counts})
    return rows


def main() -> None:
    """Run the studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["default"])
    options = parser.parse_args()
    results = Parallel(n_jobs=-1)(
        delayed(one_study)(design, model, seed)
        for design in DESIGNS
        for model in options.models
        for seed in range(options.studies)
    )
    studies = pd.DataFrame([row for rows in results for row in rows])
    totals = studies.groupby(["design", "model", "rule"], sort=False).sum().reset_index()
    totals["false share"] = totals["false"] / (totals["true"] + totals["false"])
    totals = totals.rename(columns={"any": "studies with flags"})
    show(f"Flags in {options.studies} studies", totals.to_dict("records"))


if __name__ == "__main__":
    main()
