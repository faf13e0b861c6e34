"""Whatever the shapes and sizes, a finite result or a clear error; and fits keep to themselves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from bhpm_sk import BayesianHierarchicalPoisson, GammaPoissonShrinkage, HierarchicalPoissonRegressor
from bhpm_sk.datasets import simulate_outcomes

SHORT = {"max_sweeps": 600, "n_chains": 2, "random_state": 0}


def wild_table(rng):
    shape = rng.integers([2, 1, 1], [5, 5, 9])
    treatment, cluster, outcome = np.indices(shape).reshape(3, -1)
    table = pd.DataFrame({"treatment": treatment, "cluster": cluster, "outcome": outcome})
    table["outcome_group"] = outcome // rng.integers(1, 5)
    table["exposure"] = 10 ** rng.uniform(*np.sort(rng.uniform(-9, 12, 2)), len(table))
    table["count"] = rng.poisson(10 ** rng.uniform(*np.sort(rng.uniform(-3, 9, 2)), len(table)))
    table.loc[rng.random(len(table)) < rng.choice([0, 0.3]), "count"] = 0
    return table[(rng.random(len(table)) > 0.15) | (cluster + outcome == 0)]


def wild_model(kind, rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    if kind == "outcomes":
        variant = {
            "pooling": pick("none", "groups", "weak", "outcomes"),
            "point_mass": pick(True, False),
        }
        return BayesianHierarchicalPoisson(
            **variant, sampler=pick("laplace", "laplace", "slice"), **SHORT
        )
    if kind == "shrinkage":
        return GammaPoissonShrinkage(
            shape=pick(None, None, 1), unit=pick(None, "outcome"), random_state=0
        )
    return HierarchicalPoissonRegressor(
        family=pick("poisson", "negative_binomial"),
        zero_inflated=pick(False, True, ["outcome"]),
        random_effects=pick((), ["cluster"], ["cluster", ("cluster", "outcome")]),
        random_walks=pick((), ["treatment"]),
        **SHORT,
    )


@pytest.mark.filterwarnings("ignore:The chains have not converged")
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kind", ["outcomes", "regression", "shrinkage"])
def test_wild_tables(kind, seed):
    rng = np.random.default_rng(seed)
    table, model = wild_table(rng), wild_model(kind, rng)
    if kind == "shrinkage" and not table["count"].any():
        with pytest.raises(ValueError, match="improper"):
            model.fit(table)
        return
    model.fit(table)
    assert np.isfinite(model.summary().loc[:, "mean":"hdi_high"]).all(axis=None)
    for name in ("effects_", "rates_"):
        assert np.isfinite(getattr(model, name, table).select_dtypes("number")).all(axis=None)
    rows = pd.concat([table, table.assign(cluster=99, outcome=99)[:1]])
    for result in (model.predict(rows), model.predict_interval(rows), model.log_predictive(rows)):
        assert np.isfinite(result).all()


TABLE = simulate_outcomes(random_state=0).table
MODELS = [
    BayesianHierarchicalPoisson(pooling="outcomes", random_state=0),
    HierarchicalPoissonRegressor(
        random_effects=["outcome"], fixed_effects=["treatment"], random_state=0
    ),
    GammaPoissonShrinkage(unit="outcome", random_state=0),
]


def test_fits_in_threads_do_not_disturb_each_other():
    def summarise(model):
        return clone(model).fit(TABLE).summary()

    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(summarise, MODELS * 2))
    for alone, other in zip(list(map(summarise, MODELS)) * 2, together, strict=True):
        assert_frame_equal(other, alone, check_exact=True)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_fit_that_fails_late_changes_nothing(model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    fresh, fitted = clone(model), clone(model).fit(TABLE)
    monkeypatch.setattr("bhpm_sk.mcmc.driver.Posterior", interrupt)
    monkeypatch.setattr("bhpm_sk.shrinkage.estimator.collect", interrupt)
    for estimator in (fresh, fitted):
        before = dict(vars(estimator))
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(TABLE[10:])
        assert vars(estimator).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(estimator).items())


def test_limits_are_refused_with_advice(monkeypatch):
    wide = pd.DataFrame({"kind": (np.arange(9000) % 3000).astype(str), "count": 1})
    with pytest.raises(ValueError, match=r"limit is 2,000\. Move columns"):
        HierarchicalPoissonRegressor().fit(wide)
    with pytest.raises(ValueError, match="Raise max_memory"):
        HierarchicalPoissonRegressor(random_effects=["kind"], n_draws=10**7).fit(wide)
    with pytest.raises(ValueError, match="above the limit of 8 GB"):
        GammaPoissonShrinkage().fit(wide[:50]).sample_predictive(wide, n_draws=10**9)
    monkeypatch.setattr("bhpm_sk.regression.terms.MAX_LEVELS", 100)
    with pytest.raises(ValueError, match="limit of 100 levels"):
        HierarchicalPoissonRegressor(random_effects=["kind"]).fit(wide)
