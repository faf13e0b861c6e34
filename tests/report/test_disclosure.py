"""Nothing but the permitted rows and columns reaches a file."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bhpm_sk
from bhpm_sk.datasets import simulate_cohort, simulate_hospitals, simulate_outcomes
from bhpm_sk.report import export, html_report, write_results


def everything_in(folder):
    """Return all the text of all the files, that of the plots included."""
    text = "".join(path.read_text("utf-8") for path in folder.iterdir())
    images = re.findall(r"svg\+xml;base64,([^\"]+)", text)
    plain = re.sub(r"base64,[^\"]+", "", text)
    return plain + "".join(
        re.sub(r"base64,[^\"]+", "", base64.b64decode(i).decode()) for i in images
    )


def test_effects_leave_only_if_both_arms_have_enough_patients(tmp_path):
    table = simulate_outcomes(
        n_groups=2, outcomes_per_group=3, events_per_cell=60, random_state=0
    ).table
    table = table.replace({"outcome_1": "SECRET", "outcome_2": "partly"})
    table["patients_with_event"], table["note"] = table["count"], "PRIVATE"
    table.loc[
        table.eval("outcome == 'SECRET' and treatment == 1"), ["count", "patients_with_event"]
    ] = 10, 9
    small = table.eval("outcome == 'partly' and treatment == 2 and cluster == 'cluster_2'")
    table.loc[small, ["count", "patients_with_event", "exposure"]] = 0, 0, 987.654
    model = bhpm_sk.BayesianHierarchicalPoisson(pooling="outcomes", random_state=0).fit(table)

    write_results(model, table, folder=tmp_path)
    results = write_results(model, table, folder=tmp_path, min_count=10, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {
        "effects.csv",
        "overall_effects.csv",
        "report.html",
    }
    assert set(results.tables) == {"effects", "overall_effects", "checks"}
    assert list(results.tables["checks"]) == ["statistic", "misfit", "advice"]
    effects, overall = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("effects", "overall_effects")
    )
    assert list(effects) == [*model.effects_, "signal"]
    assert (len(effects), len(overall), results.n_withheld) == (18 - 3 - 1, 6 - 2, 6)
    assert effects[["count", "baseline_count"]].min(axis=None) >= 10
    text = everything_in(tmp_path)
    assert not re.search(r"SECRET|PRIVATE|987\.654", text)
    assert text.count("6 results with a count of fewer than 10 patients are withheld") == 5


def test_rates_and_the_case_that_nothing_may_leave(tmp_path):
    table = simulate_hospitals(n_hospitals=30, random_state=0)
    model = bhpm_sk.GammaPoissonShrinkage(unit="hospital", random_state=0).fit(table)
    write_results(model, table, folder=tmp_path / "some", min_count=12)
    text, totals = everything_in(tmp_path / "some"), table.groupby("hospital")["count"].sum()
    assert (
        set(re.findall(r"hospital_\d+", text))
        == set(totals.index[totals >= 12])
        != set(totals.index)
    )
    small = table["hospital"] == totals.idxmin()
    other = table.assign(count=table["count"] + (small & (table["year"] == 2020)))
    released = [
        export(clone(model).fit(t), t, min_count=12).tables["rates"] for t in (table, other)
    ]
    pd.testing.assert_frame_equal(*released, check_exact=True)
    write_results(model, table, folder=tmp_path / "none", min_count=10**6)
    assert "hospital_" not in everything_in(tmp_path / "none")


def test_a_regression_lists_levels_only_on_request_and_small_ones_never(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"patient": [f"NHS{i // 4}" for i in range(200)], "count": rng.poisson(5, 200)}
    )
    table = table.assign(
        ward=rng.choice(["w1", "w2"], 200), drug=rng.choice(["a", "b"], 200), flag=0
    )
    table.loc[0, ["ward", "drug", "flag", "count"]] = "SECRET", "rare", 1, 2
    model = bhpm_sk.HierarchicalPoissonRegressor(
        random_effects=["patient", "ward"], random_state=0
    ).fit(table)
    write_results(model, table, folder=tmp_path / "all", show=["ward"])
    assert not any(b"NHS" in path.read_bytes() for path in (tmp_path / "all").iterdir())
    with xr.open_datatree(tmp_path / "all" / "posterior.nc") as tree:
        assert list(tree.children) == ["posterior"]
        assert {"effect_ward", "effect_patient"} & set(tree["posterior"]) == {"effect_ward"}

    results = write_results(model, table, folder=tmp_path / "safe", show=["ward"], min_count=5)
    assert not re.search("NHS|SECRET|rare|flag", everything_in(tmp_path / "safe"))
    assert results.tables["coefficients"]["level"].dropna().tolist() == ["b", "w1", "w2"]


def test_indicators_transformers_and_settings_are_no_way_round():
    X = pd.DataFrame({"b": [0, *[1] * 30, *[0] * 29], "c": [*[0] * 31, *[1] * 29]})
    y, model = [1, *[9] * 59], bhpm_sk.HierarchicalPoissonRegressor(random_state=0)
    results = export(model.fit(X, y), X, y, min_count=10)
    assert (results.n_withheld, results.settings["random_state"]) == (3, "withheld")
    with pytest.raises(ValueError, match="cannot see through"):
        export(make_pipeline(StandardScaler(), model).fit(X, y), X, y, min_count=10)

    frame = pd.DataFrame(
        {"treatment": [1, 2] * 30, "exposure": 1, "falls": 1, "SECRET": np.eye(60)[0]}
    )
    last = bhpm_sk.BayesianHierarchicalPoisson(random_state=0)
    pipeline = make_pipeline(bhpm_sk.CountAggregator(["falls", "SECRET"]), last).fit(frame)
    assert "SECRET" not in html_report(export(pipeline, frame, min_count=10))


def test_a_pipelines_report_says_what_was_left_out_and_repeats_from_its_seed():
    records = bhpm_sk.PatientRecords(*simulate_cohort(n_patients=900, n_outcomes=4, random_state=0))
    last = bhpm_sk.BayesianHierarchicalPoisson(baseline="old", n_draws=20, n_warmup=0)
    pipeline = make_pipeline(bhpm_sk.PersonTimeAggregator(washout_days=365), last)
    with pytest.warns(UserWarning, match="not converged"):
        results = export(pipeline.fit(records), records)
    page = html_report(results)
    assert page.index("have not converged") < page.index("Findings") < page.index("not a new user")
    assert "not a new user" not in html_report(export(pipeline, records, min_count=1))
    before = last.effects_
    with pytest.warns(UserWarning, match="not converged"):
        pipeline.set_params(
            bayesianhierarchicalpoisson__random_state=results.settings["random_state"]
        ).fit(records)
    pd.testing.assert_frame_equal(last.effects_, before)


def test_a_search_hides_no_transformer_from_min_count():
    table = simulate_hospitals(n_hospitals=12, random_state=0)[["hospital", "exposure", "count"]]
    pipeline = make_pipeline(FunctionTransformer(), bhpm_sk.GammaPoissonShrinkage(unit="hospital"))
    search = GridSearchCV(pipeline, {"gammapoissonshrinkage__shape": [1]}, cv=2).fit(table)
    with pytest.raises(ValueError, match="cannot see through transformers"):
        export(search, table, min_count=5)
