"""Tables as they really come, and the errors that bad ones get."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes

TABLE = simulate_outcomes(n_treatments=3, n_groups=2, outcomes_per_group=3, random_state=0).table
NAMED = TABLE.assign(
    treatment=TABLE["treatment"].map({1: "warfarin", 2: "apixaban", 3: "edoxaban"})
)


def fit(table, y=None, **parameters):
    return BayesianHierarchicalPoisson(random_state=0, **parameters).fit(table, y)


def changed(column, value, table=TABLE):
    table = table.astype({column: object})
    table.loc[[4, 7], column] = value
    return table.infer_objects()


@pytest.fixture(scope="module")
def effects():
    return fit(TABLE).effects_


@pytest.mark.parametrize(
    "disguise",
    [
        lambda table: table.sample(frac=1, random_state=0),
        lambda table: table.set_axis([0] * len(table)),
        lambda table: table[table.columns[::-1]].assign(notes="checked"),
        lambda table: table.set_axis(
            ["Cluster", "OUTCOME.GRP", "Outcome", "trt.grp", "Count", "Exposure"], axis="columns"
        ),
        lambda table: table.astype({"cluster": "category", "count": float}),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.to_dict("list"),
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        pa.Table.from_pandas,
    ],
)
def test_one_table_in_any_form_gives_one_result(effects, disguise):
    assert_frame_equal(fit(disguise(TABLE)).effects_, effects, check_dtype=False)


def test_counts_may_come_as_y(effects):
    assert_frame_equal(fit(TABLE.drop(columns="count"), TABLE["count"].tolist()).effects_, effects)


def test_columns_can_be_mapped_and_combined(effects):
    table = TABLE.rename(columns={"treatment": "drug", "cluster": "age"}).assign(sex="F")
    mapped = fit(table, columns={"treatment": "drug", "cluster": ["sex", "age"]}).effects_
    assert_frame_equal(mapped, effects.assign(cluster="F/" + effects["cluster"]))


def test_clusters_and_groups_are_optional():
    model = fit(TABLE.query("cluster == 'cluster_1'").drop(columns=["cluster", "outcome_group"]))
    assert model.converged_
    assert len(model.effects_) == 12


def test_effects_repeat_the_data_of_both_arms(effects):
    merged = effects.merge(TABLE, on=["treatment", "cluster", "outcome", "count", "exposure"])
    baseline = TABLE.query("treatment == 1")[["cluster", "outcome", "count", "exposure"]]
    baseline.columns = ["cluster", "outcome", "baseline_count", "baseline_exposure"]
    assert len(merged) == len(effects.merge(baseline)) == len(effects) == 36


def test_an_absent_cell_is_one_without_exposure_and_not_a_zero_count():
    gone = TABLE.index.isin([0, 20, 45])
    absent = fit(TABLE[~gone])
    unexposed = TABLE.copy()
    unexposed.loc[gone, ["count", "exposure"]] = 0
    assert_frame_equal(absent.effects_, fit(unexposed).effects_)
    assert absent.not_estimable_[["treatment", "outcome", "reason"]].to_numpy().tolist() == [
        [2, "outcome_1", "no baseline exposure"],
        [2, "outcome_3", "no treatment exposure"],
        [3, "outcome_1", "no baseline exposure"],
        [3, "outcome_4", "no treatment exposure"],
    ]
    assert len(absent.effects_) == absent.theta_[0, 0].count() == 32


@pytest.mark.parametrize("pooling", ["none", "groups", "weak"])
@pytest.mark.parametrize(
    "table",
    [
        TABLE.query("cluster != 'cluster_2' or outcome_group != 'group_1'"),
        TABLE.query("outcome not in ['outcome_2', 'outcome_3']"),
        TABLE.query("outcome == 'outcome_1' and cluster == 'cluster_1' and treatment < 3"),
        TABLE.assign(count=TABLE["count"] * (TABLE["treatment"] != 2)),
        TABLE.assign(count=TABLE["count"] * (TABLE["treatment"] != 1)),
        TABLE.assign(count=0),
        TABLE.assign(count=TABLE["count"] * 10**7, exposure=1e-9),
    ],
    ids=["lacks", "lone", "one pair", "idle arm", "idle baseline", "no events", "huge"],
)
def test_awkward_tables_converge_to_finite_results(table, pooling):
    model = fit(table, pooling=pooling)
    assert model.converged_
    assert np.isfinite(model.effects_.select_dtypes("number")).all(axis=None)
    assert np.isfinite(model.summary().select_dtypes("number")).all(axis=None)
    assert np.isfinite(model.predict(TABLE[TABLE["treatment"] < 3])).all()


def test_the_baseline_is_the_lowest_number_or_the_first_of_an_order():
    assert fit(TABLE.assign(treatment=TABLE["treatment"] * 5 + 4)).baseline_ == 9
    order = ["warfarin", "edoxaban", "apixaban"]
    ordered = NAMED.astype({"treatment": pd.CategoricalDtype(order, ordered=True)})
    assert fit(ordered).baseline_ == "warfarin"
    enum = pl.from_pandas(NAMED).cast({"treatment": pl.Enum(order)})
    assert fit(enum).baseline_ == "warfarin"


@pytest.mark.parametrize(
    "table",
    [
        NAMED,
        NAMED.astype({"treatment": "category"}),
        pl.from_pandas(NAMED).cast({"treatment": pl.Categorical}),
    ],
)
def test_the_alphabet_does_not_choose_the_baseline(table):
    with pytest.raises(ValueError, match=r"`baseline`.*'apixaban', 'edoxaban', 'warfarin'"):
        fit(table)


def test_changing_the_baseline_inverts_a_clear_effect():
    table = TABLE.query("treatment < 3")
    forward, backward = (fit(table, baseline=b).signals().iloc[0] for b in (1, 2))
    assert forward["outcome"] == backward["outcome"]
    assert min(forward["p_increase"], backward["p_decrease"]) > 0.99


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (changed("count", -1), "'count' is negative in rows 4, 7"),
        (changed("count", 0.5), "'count' is not a whole number in rows 4, 7"),
        (changed("count", np.nan), "'count' is missing .* in rows 4, 7"),
        (changed("count", "<5"), "'count' is not a number in rows 4, 7"),
        (changed("count", 1e13), "'count' is above the limit .* in rows 4, 7"),
        (changed("exposure", 0), "'exposure' is zero although there are events in rows 4, 7"),
        (changed("exposure", -2), "'exposure' is negative in rows 4, 7"),
        (changed("exposure", np.inf), "'exposure' is infinite in rows 4, 7"),
        (changed("cluster", None), "'cluster' has no label in rows 4, 7"),
        (changed("outcome", " "), "'outcome' has no label in rows 4, 7"),
        (changed("cluster", "Cluster_1"), "'cluster' has labels that differ only in case"),
        (changed("outcome_group", "other"), "'outcome_group' puts the outcome 'outcome_2' in"),
        (TABLE.drop(columns="exposure"), "no column 'exposure'.*columns="),
        (TABLE.drop(columns="count"), "no column 'count'"),
        (TABLE.query("treatment == 1"), "'treatment' needs two treatments"),
        (TABLE[:0], "no rows"),
        (TABLE.iloc[[0, 19]], "Nothing can be compared"),
        (pd.concat([TABLE, TABLE[4:5]]), "rows 4, 54 .*identical"),
        (TABLE.rename(columns={"cluster": "age"}), "rows 0, 6, 12 .*differ in column 'age'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_by_column_and_row(table, message):
    with pytest.raises(ValueError, match=message):
        fit(table)


def test_a_missing_baseline_is_named():
    with pytest.raises(ValueError, match=r"baseline 'placebo' is not in column 'treatment'"):
        fit(NAMED, baseline="placebo")


def test_repeated_rows_add_up_on_request():
    table = TABLE.drop(columns="cluster")
    totals = table.groupby(["outcome_group", "outcome", "treatment"], as_index=False).sum()
    assert_frame_equal(fit(table, repeated="sum").effects_, fit(totals).effects_)


def test_recurrent_events_are_warned_of():
    with pytest.warns(UserWarning, match="not Poisson"):
        fit(TABLE.assign(patients_with_event=TABLE["count"] // 2))


def test_too_many_cells_are_refused_before_they_are_laid_out():
    wide = {"outcome": range(3000), "treatment": range(3000), "count": 0, "exposure": 1}
    with pytest.raises(ValueError, match="9,000,000 cells"):
        fit(pd.DataFrame(wide))
