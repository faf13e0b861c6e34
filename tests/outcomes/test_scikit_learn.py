"""scikit-learn's contract. Checks that feed a float array are repeated on a labelled table."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from bhpm_sk import BayesianHierarchicalPoisson, OutcomePriors
from bhpm_sk.datasets import simulate_outcomes

TABLE = simulate_outcomes(n_groups=3, outcomes_per_group=4, random_state=0).table
METHODS = ["predict", "predict_interval", "log_predictive"]


def unfitted():
    return BayesianHierarchicalPoisson(random_state=0)


@pytest.fixture(scope="module")
def model():
    return unfitted().fit(TABLE)


def test_a_check_fails_only_because_its_array_has_no_named_columns():
    results = check_estimator(unfitted(), on_fail=None, on_skip=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    failures.pop("check_positive_only_tag_during_fit", None)  # breaks itself in scikit-learn 1.6
    for name, error in failures.items():
        causes = f"{error} {error.__cause__} {error.__context__}"
        assert "named columns" in causes or "There is no column" in causes, (name, error)
    assert sum(result["status"] == "passed" for result in results) >= 10


def test_fit_returns_self_and_changes_neither_parameters_nor_data():
    """check_estimators_fit_returns_self, _overwrite_params, _readonly_memmap_input."""
    model = unfitted().set_params(priors__w2_scale=0.2, columns={"cluster": ["cluster"]})
    parameters, table = pickle.dumps(model.get_params()), TABLE.copy()
    counts = TABLE["count"].to_numpy(dtype=float)
    counts.flags.writeable = False
    assert model.fit(table, counts) is model
    assert pickle.dumps(model.get_params()) == parameters
    assert_frame_equal(table, TABLE)


def test_fit_adds_only_private_and_fitted_attributes(model):
    """check_dont_overwrite_parameters, check_n_features_in, check_fit_check_is_fitted."""
    added = set(vars(model)) - set(vars(unfitted()))
    assert all(name.startswith("_") or name.endswith("_") for name in added)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (6, list(TABLE))
    for call in (lambda m: m.predict(TABLE), lambda m: m.summary(), lambda m: m.theta_):
        with pytest.raises(NotFittedError):
            call(clone(model))


def test_refitting_forgets_the_last_fit(model):
    """check_fit_idempotent."""
    refitted = unfitted().fit(TABLE[TABLE["cluster"] != "cluster_1"]).fit(TABLE)
    assert_frame_equal(refitted.summary(), model.summary())


@pytest.mark.parametrize("method", METHODS)
def test_rows_are_predicted_independently_and_leave_no_trace(model, method):
    """check_methods_subset_invariance, _sample_order_invariance, check_dict_unchanged."""
    rows, before = np.random.default_rng(0).permutation(len(TABLE))[:20], dict(vars(model))
    call = getattr(model, method)
    assert_allclose(call(TABLE.iloc[rows]), call(TABLE)[rows])
    assert_array_equal(call(pl.from_pandas(TABLE)), call(TABLE))
    assert len(call(TABLE[:0])) == 0
    assert all(value is before[name] for name, value in vars(model).items())


def test_pickling(model):
    """check_estimators_pickle."""
    copy = pickle.loads(pickle.dumps(model))
    assert_frame_equal(copy.summary(), model.summary())
    assert_array_equal(copy.predict_interval(TABLE), model.predict_interval(TABLE))


def test_bad_input_to_prediction_is_refused(model):
    """check_n_features_in_after_fitting, check_estimators_nan_inf, check_supervised_y_no_nan."""
    with pytest.raises(ValueError, match="no column 'cluster'"):
        model.predict(TABLE.drop(columns="cluster"))
    with pytest.raises(ValueError, match="'exposure' is missing"):
        model.predict(TABLE.assign(exposure=np.nan))
    with pytest.raises(ValueError, match="'y' is infinite"):
        model.score(TABLE, np.full(len(TABLE), np.inf))
    with pytest.raises(ValueError, match="one count for each"):
        model.score(TABLE, [1, 2])
    with pytest.raises(ValueError, match="real numbers"):
        model.predict(TABLE.astype({"exposure": complex}))


def test_it_learns(model):
    """check_regressors_train, check_supervised_y_2d."""
    with pytest.warns(DataConversionWarning):
        assert model.score(TABLE, TABLE[["count"]]) == model.score(TABLE) > 0.05
    assert np.corrcoef(model.predict(TABLE), TABLE["count"])[0, 1] > 0.95


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_may_change_the_number_of_rows(model, routing):
    drop_totals = FunctionTransformer(lambda table: table[table["cluster"] != "total"])
    with_totals = pd.concat([TABLE, TABLE[:5].assign(cluster="total")])
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(drop_totals, unfitted()).fit(with_totals)
        assert pipeline.score(with_totals) == model.score(TABLE)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_search_over_priors_rejects_an_absurd_one(convert):
    folds = KFold(3, shuffle=True, random_state=0)
    grid = {"priors__mu_theta_0_mean": [0, 6]}
    estimator = unfitted().set_params(point_mass=False, hierarchy=2, priors__tau2_theta_0=0.01)
    search = GridSearchCV(estimator, grid, cv=folds, error_score="raise").fit(convert(TABLE))
    assert search.best_estimator_.priors == OutcomePriors(tau2_theta_0=0.01)
    scores = cross_val_score(estimator, convert(TABLE), cv=folds)
    assert scores.mean() == pytest.approx(search.best_score_)
