"""Agreement with maximum likelihood in R, and with published ELPDs."""

import warnings

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from bhpm_sk import HierarchicalPoissonRegressor, read_table

NMES = {"fixed_effects": ["hospital", "health", "chronic", "gender", "school", "insurance"]}
NMES_ZERO = ["hospital", "chronic", "insurance", "school", "gender"]
SITES = {"fixed_effects": ["mined"], "random_effects": ["site", "spp"]}
CROSSED = {"fixed_effects": [], "random_effects": ["region", "age_group"], "zero_inflated": True}
NEGATIVE_BINOMIAL = {"family": "negative_binomial"}
MODELS = {
    ("nmes1988", "poisson"): NMES,
    ("nmes1988", "nb"): NMES | NEGATIVE_BINOMIAL,
    ("nmes1988", "zip"): NMES | {"zero_inflated": True},
    ("nmes1988", "zinb"): NMES | NEGATIVE_BINOMIAL | {"zero_inflated": NMES_ZERO},
    ("salamanders", "poisson_crossed"): SITES,
    ("salamanders", "zip_crossed"): SITES | {"zero_inflated": True},
    ("salamanders", "nb_crossed"): SITES | NEGATIVE_BINOMIAL,
    ("salamanders", "zip_mined"): SITES | {"random_effects": ["site"], "zero_inflated": ["mined"]},
    ("ships", "poisson"): {"exposure": "service"},
    ("ships", "poisson_crossed"): {"exposure": "service", "random_effects": ["type", "year"]},
    ("gp_visits", "zip_pooled"): CROSSED | {"random_effects": []},
    ("gp_visits", "zip_crossed"): CROSSED,
    ("gp_visits", "zinb_crossed"): CROSSED | NEGATIVE_BINOMIAL,
    ("gp_visits", "zip_fixed"): {"fixed_effects": ["region", "age_group"], "zero_inflated": True},
}


def load(reference_data, name):
    table = read_table(reference_data / name / f"{name}.csv")
    table = table.rename(columns={"visits": "count", "incidents": "count"})
    kinds = {"mined": pd.CategoricalDtype(["yes", "no"]), "year": "category", "period": "category"}
    return table.astype({column: kind for column, kind in kinds.items() if column in table})


@pytest.mark.parametrize(("data", "name"), MODELS)
def test_maximum_likelihood(reference_data, data, name):
    model = HierarchicalPoissonRegressor(**MODELS[data, name], random_state=0)
    summary = model.fit(load(reference_data, data)).summary()
    ours = {}
    for row in summary.itertuples():
        part = "zero_logit" if row.variable.startswith("zero") else "count"
        key = part, f"{row.term}{'' if pd.isna(row.level) else row.level}"
        figures = row.median, row.sd
        if row.variable.endswith(("intercept", "prob")):
            key = part, "(Intercept)"
        if row.variable == "zero_prob":
            figures = logit(row.median), row.sd / (row.median * (1 - row.median))
        if row.variable.startswith(("sigma", "dispersion")):
            key = ("re_sd", row.term) if "sigma" in row.variable else ("dispersion", "theta")
        if row.variable == "dispersion":
            ours["dispersion", "Log(theta)"] = np.log(row.median), row.sd / row.median
        ours[key] = figures

    expected = pd.read_csv(reference_data / data / "mle.csv").query("model == @name")
    for row in expected[expected["component"] != "fit"].itertuples():
        median, sd = ours[
            row.component, row.term.replace("factor(", "").replace("r)", "r").replace("d)", "d")
        ]
        # Likelihood and posterior are close only where there are many rows and no variances.
        is_normal = (
            "random_effects" not in MODELS[data, name] and name != "zinb" and data != "ships"
        )
        # Maximum likelihood underestimates a variance.
        low, high = (
            (0, 1) if row.component == "re_sd" else (-0.15, 0.15) if is_normal else (-0.6, 0.6)
        )
        assert low < (median - row.estimate) / sd < high, row
        if is_normal and name != "nb":  # glm.nb's errors are from the expected information
            assert sd == pytest.approx(row.se, rel=0.07), row


@pytest.mark.parametrize(("name", "elpd"), [("zip_pooled", -10_967), ("zip_crossed", -6131)])
def test_elpd_through_arviz(reference_data, name, elpd):
    table = load(reference_data, "gp_visits")
    model = HierarchicalPoissonRegressor(**MODELS["gp_visits", name], random_state=0).fit(table)
    with warnings.catch_warnings(action="ignore"):
        result = arviz.loo(model.to_arviz(table.dropna()))
    assert getattr(result, "elpd_loo" if hasattr(result, "elpd_loo") else "elpd") == pytest.approx(
        elpd, abs=3
    )


def test_whole_cells_are_imputed_far_better_than_by_pooling(reference_data):
    table = load(reference_data, "gp_visits").dropna()
    cell = table.groupby(["region", "age_group"]).ngroup()
    held_out = (cell % 7 == 0).to_numpy()
    errors = []
    for name in ("zip_crossed", "zip_pooled"):
        y = table["count"].mask(held_out)
        model = HierarchicalPoissonRegressor(**MODELS["gp_visits", name], random_state=0)
        imputed = model.fit(table, y).impute(table, y, random_state=0).mean(axis=0)
        errors.append(
            np.mean((table["count"] - imputed)[held_out].groupby(cell).mean() ** 2) ** 0.5
        )
    assert errors[0] < errors[1] / 3
