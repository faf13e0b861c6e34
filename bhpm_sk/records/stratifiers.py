"""Fitting a scikit-learn clusterer or discretiser so that it keeps nothing of any patient."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline

#: The centre of fewer patients than this would give them away.
SMALLEST_CLUSTER = 5
_ATTRIBUTES_THAT_ARE_PATIENTS = (
    "cluster_centers_indices_",
    "subcluster_centers_",
    "support_vectors_",
    "_fit_X",
)


def fit_stratifier(stratifier: Any, covariates: pd.DataFrame, treatment: pd.Series) -> Any:
    """Return a fitted copy. One that predicts gets standardised, one-hot covariates."""
    if not hasattr(stratifier, "predict") and not hasattr(stratifier, "transform"):
        raise TypeError(
            "stratifier must be able to assign new patients, with predict or transform, as "
            f"KMeans, KBinsDiscretizer and PropensityStrata can; got {stratifier!r}."
        )
    if covariates.empty:
        raise ValueError(f"No patient who is followed has all of {list(covariates)}.")
    model = clone(stratifier)
    for name, value in model.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            model.set_params(**{name: 0})
        if name.rpartition("__")[2] == "encode":
            model.set_params(**{name: "ordinal"})
    if hasattr(model, "predict") and not isinstance(model, Pipeline):
        model = make_pipeline(_encoder(covariates), model)

    # In an order of their own, so that the order of the user's rows does not matter.
    hashes = pd.util.hash_pandas_object(covariates.assign(_=treatment.to_numpy()), index=False)
    rows = np.argsort(hashes.to_numpy())
    _fit_without_small_clusters(model, covariates.iloc[rows], treatment.iloc[rows])
    _forget_patients(model)
    return model


def _fit_without_small_clusters(model: Any, covariates: pd.DataFrame, treatment: pd.Series) -> None:
    """Refit without the patients of small clusters, who will join the nearest of the others."""
    for _ in range(20):
        model.fit(covariates, treatment)
        if not hasattr(model, "predict"):
            return
        cluster = pd.factorize(model.predict(covariates))[0]
        is_hidden = np.bincount(cluster)[cluster] >= SMALLEST_CLUSTER
        if is_hidden.all():
            return
        if not is_hidden.any():
            break
        covariates, treatment = covariates[is_hidden], treatment[is_hidden]
    raise ValueError(
        f"The stratifier keeps finding strata of under {SMALLEST_CLUSTER} patients. "
        "Ask it for fewer."
    )


def _encoder(covariates: pd.DataFrame) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = list(covariates.select_dtypes("number"))
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((StandardScaler(), numbers), remainder=one_hot)


def _forget_patients(model: Any) -> None:
    for part in _estimators_in(model):
        vars(part).pop("labels_", None)
        if any(name in vars(part) for name in _ATTRIBUTES_THAT_ARE_PATIENTS):
            raise TypeError(
                f"{type(part).__name__} keeps patients' rows, which a fitted pipeline must not "
                "hold. Use KMeans, GaussianMixture or PropensityStrata."
            )


def _estimators_in(value: Any) -> Iterator[BaseEstimator]:
    if isinstance(value, BaseEstimator):
        yield value
        value = list(vars(value).values())
    for item in value if isinstance(value, list | tuple) else []:
        yield from _estimators_in(item)


def assign_stratum(model: Any, covariates: pd.DataFrame) -> pd.Series:
    """Return each patient's stratum, numbered from 1; none where a covariate is missing."""
    complete = covariates.notna().all(axis="columns").to_numpy()
    strata = np.full(len(covariates), None)
    if complete.any():
        assign = model.predict if hasattr(model, "predict") else model.transform
        values = assign(covariates[complete])
        values = np.asarray(values.toarray() if sparse.issparse(values) else values)
        if values.dtype.kind not in "biuf" or (values % 1 != 0).any():
            raise TypeError(
                "stratifier must number its strata, as a clusterer or discretiser does."
            )
        bins = pd.DataFrame(values.reshape(len(values), -1).astype(int) + 1)
        labels = bins.drop_duplicates().to_numpy().tolist()
        labels = [row[0] if len(row) == 1 else "-".join(map(str, row)) for row in labels]
        strata[complete] = np.array(labels, object)[bins.groupby(list(bins), sort=False).ngroup()]
    return pd.Series(strata, index=covariates.index)
