"""The same sweep over Parquet partitions, on a real cluster of two processes."""

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    PartitionedRecords,
    PatientRecords,
    PersonTimeAggregator,
    PropensityStrata,
)
from bhpm_sk.datasets import simulate_cohort

COHORT = simulate_cohort(n_patients=2000, random_state=0)
COHORT.events.loc[5, "outcome"] = "only once"
COHORT.events.loc[6, "patient"] = -1
COHORT.patients.loc[:3, "sex"] = None
RULES = {"age_bands": [0, 65], "lag_days": 30, "washout_days": 90, "prior_outcome_days": 30}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def write(tables, folder):
    for i, frame in enumerate(tables):
        dd.from_pandas(frame, npartitions=3).to_parquet(folder / str(i), write_index=False)
    return [folder / str(i) for i in range(len(tables))]


@pytest.fixture(scope="module")
def records(client, tmp_path_factory):
    tables = [COHORT.episodes.astype({"patient": np.int32}), *COHORT[1:]]
    return PartitionedRecords(*write(tables, tmp_path_factory.mktemp("cohort")), n_partitions=4)


@pytest.mark.parametrize(
    "parameters", [RULES, {"covariates": ["age", "sex"], "stratifier": PropensityStrata(4)}]
)
def test_partitions_give_the_same_table_and_accounts(records, parameters):
    parted = PersonTimeAggregator(["sex"], **parameters)
    whole = clone(parted)
    assert_frame_equal(parted.fit_transform(records), whole.fit_transform(PatientRecords(*COHORT)))
    assert_frame_equal(parted.accounting_, whole.accounting_)
    assert_frame_equal(parted.attrition_, whole.attrition_)


def test_text_identifiers_and_more_partitions_than_patients(client, tmp_path):
    tables = [frame[frame["patient"] < 15].astype({"patient": str}) for frame in COHORT[:2]]
    records = PartitionedRecords(*write(tables, tmp_path), n_partitions=16)
    assert_frame_equal(
        PersonTimeAggregator().fit_transform(records),
        PersonTimeAggregator().fit_transform(PatientRecords(*tables)),
    )


def test_errors_give_positions_in_the_whole_table(client, tmp_path):
    episodes = COHORT.episodes.copy()
    episodes.loc[2222, "end"] = pd.Timestamp("2001")
    records = PartitionedRecords(*write([episodes, COHORT.events], tmp_path), n_partitions=2)
    with pytest.raises(
        ValueError, match="'end' of the episodes table is before the start in row 2222"
    ):
        PersonTimeAggregator().fit(records)
    with pytest.raises(ValueError, match="has numbers, which cannot match"):
        PartitionedRecords(*write([episodes, COHORT.events.astype({"patient": str})], tmp_path))


@pytest.mark.parametrize("partitioned", [False, True])
def test_cross_validation_on_the_cluster(records, partitioned):
    records = records.persist() if partitioned else PatientRecords(*COHORT)
    model = BayesianHierarchicalPoisson(baseline="old", random_state=0)
    pipeline = make_pipeline(PersonTimeAggregator(age_bands=[0, 65]), model)
    with joblib.parallel_config(backend="dask"):
        scores = cross_val_score(pipeline, records, cv=2, n_jobs=2, error_score="raise")
    assert_allclose(scores, cross_val_score(pipeline, records, cv=2, error_score="raise"))
