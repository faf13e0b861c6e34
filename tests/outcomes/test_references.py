"""Agreement with R bhpm and with an independent sampler, and the known findings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bhpm_sk import BayesianHierarchicalPoisson, read_table

SIMULATED = Path(__file__).parents[1] / "data" / "simulated"
VARIANTS = sorted(path.stem for path in (SIMULATED / "posterior").iterdir())
KEYS = ["variable", "treatment", "cluster", "outcome_group", "outcome"]


def assert_agreement(table, reference_file, variant, n_sweeps, **parameters):
    *_, hierarchy, pooling = variant.split("_")
    model = BayesianHierarchicalPoisson.published(
        point_mass=variant.startswith("point"),
        hierarchy=int(hierarchy[1]),
        pooling=pooling,
        n_draws=200,
        thin=n_sweeps // 200,
        random_state=0,
        **parameters,
    ).fit(read_table(table))
    effects = model.effects_.assign(variable="theta")[[*KEYS, "p_increase", "p_null"]]
    ours = model.summary().merge(effects.astype(dict.fromkeys(KEYS, object)), how="left")
    ours = ours.set_index([ours[key].fillna("").astype(str) for key in KEYS])
    theirs = pd.read_csv(reference_file, dtype=dict.fromkeys(KEYS, str))
    theirs = theirs.set_index([theirs[key].fillna("") for key in KEYS])
    assert set(ours.index) == set(theirs.index)
    ours = ours.loc[theirs.index]

    z = (ours["mean"] - theirs["mean"]) / np.hypot(ours["mcse"], theirs["mcse"])
    assert np.sqrt(np.mean(z**2)) < 1.35
    assert z.abs().max() < 5, z.abs().idxmax()
    assert np.abs(np.log(ours["sd"] / theirs["sd"])).median() < 0.015
    # The reference's error in pi is shared by all its probabilities, and does not average out.
    shared = np.nan_to_num(theirs["mcse"][theirs["variable"] == "pi"].mean())
    for name in ("p_increase", "p_null"):
        assert not (ours[name] - theirs[name]).abs().max() > 0.04
        assert not abs((ours[name] - theirs[name]).mean()) > max(0.003, 3 * shared)


@pytest.mark.parametrize("variant", VARIANTS)
def test_simulated_table(variant):
    reference = SIMULATED / "posterior" / f"{variant}.csv"
    assert_agreement(SIMULATED / "table.csv", reference, variant, 20_000)


@pytest.mark.parametrize("variant", VARIANTS)
def test_demo_table(reference_data, variant):
    folder = reference_data / "bhpm"
    reference = folder / "posterior_demo" / f"{variant}.csv"
    assert_agreement(folder / "demo.cluster.data.txt", reference, variant, 20_000)


@pytest.mark.parametrize("variant", ["point_mass_h3_groups", "no_point_mass_h3_groups"])
def test_multi_treatment_table(reference_data, variant):
    folder = reference_data / "bhpm"
    reference = folder / "posterior_multi" / f"{variant}.csv"
    assert_agreement(folder / "bhpm.multi.treatments.txt", reference, variant, 8000)


def test_cdisc_table(reference_data):
    files = [reference_data / "cdisc_pilot" / name for name in ("table.csv", "posterior.csv")]
    assert_agreement(*files, "point_mass_h3_groups", 20_000, baseline="Placebo")


@pytest.mark.parametrize(
    "make", [BayesianHierarchicalPoisson, BayesianHierarchicalPoisson.published]
)
def test_the_published_example(reference_data, make):
    model = make(random_state=0).fit(read_table(reference_data / "bhpm" / "demo.cluster.data.txt"))
    flagged = model.signals(threshold=0.8)[["treatment", "cluster", "outcome"]]
    assert set(flagged.itertuples(index=False, name=None)) == {
        *((2, cluster, "G00-99_Outcome1") for cluster in set(model.effects_["cluster"])),
        (2, "M/0-64", "G00-99_Outcome2"),
    }
    assert len(flagged) == 4


@pytest.mark.parametrize("name", ["demo.cluster.data", "bhpm.cluster.data1", "bhpm.cluster.data2"])
def test_the_default_converges_on_rs_tables(reference_data, name):
    table = read_table(reference_data / "bhpm" / f"{name}.txt")
    assert BayesianHierarchicalPoisson(random_state=0).fit(table).converged_


def test_the_default_converges_on_the_multi_treatment_table_in_any_order(reference_data):
    table = read_table(reference_data / "bhpm" / "bhpm.multi.treatments.random.order.txt")
    fits = [
        BayesianHierarchicalPoisson(random_state=0).fit(rows)
        for rows in (table, read_table(reference_data / "bhpm" / "bhpm.multi.treatments.txt"))
    ]
    assert all(fit.converged_ for fit in fits)
    assert_frame_equal(fits[0].effects_, fits[1].effects_)


@pytest.mark.parametrize("parameters", [{}, {"hierarchy": 2, "pooling": "none"}], ids=str)
def test_the_unit_of_exposure_does_not_matter(reference_data, parameters):
    table = read_table(reference_data / "cdisc_pilot" / "table.csv")
    model = BayesianHierarchicalPoisson(baseline="Placebo", random_state=0, **parameters)
    in_days = model.fit(table).effects_
    in_years = model.fit(table.assign(exposure=table["exposure"] / 365.25)).effects_
    assert model.converged_
    difference = in_days["p_increase"] - in_years["p_increase"]
    assert (difference.abs() < 5 * np.hypot(in_days["mcse"], in_years["mcse"])).all()


def test_the_trials_known_signal_is_found(reference_data):
    table = read_table(reference_data / "cdisc_pilot" / "table.csv")
    model = BayesianHierarchicalPoisson(baseline="Placebo", random_state=0).fit(table)
    found = model.signals().query("outcome == 'APPLICATION SITE PRURITUS'")
    assert model.converged_
    assert set(found["treatment"]) == {"Xanomeline High Dose", "Xanomeline Low Dose"}
    assert (found["rate_ratio_low"] > 1).all()
