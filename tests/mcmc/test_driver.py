"""Stopping rules, memory, seeds, threads and Ctrl-C."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes

TABLE = simulate_outcomes(n_groups=3, outcomes_per_group=4, random_state=0).table


def fit(**parameters):
    return BayesianHierarchicalPoisson(**{"random_state": 0, **parameters}).fit(TABLE)


def test_auto_meets_every_target():
    model = fit()
    assert model.converged_
    assert model.summary()["ess"].min() >= model.diagnostics_.min_ess >= 400
    assert model.diagnostics_.max_r_hat <= 1.01
    assert model.effects_["mcse"].max() <= 0.01


def test_the_cap_warns_once_and_names_the_worst_parameter():
    with pytest.warns(ConvergenceWarning, match="max_sweeps") as caught:
        model = fit(max_sweeps=40)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert model.diagnostics_.worst_parameter in str(caught[0].message)
    assert not model.converged_
    assert model.diagnostics_.n_sweeps == 40


def test_fixed_lengths_are_kept():
    diagnostics = fit(n_chains=3, n_draws=1500, n_warmup=77, thin=3).diagnostics_
    assert (diagnostics.n_chains, diagnostics.n_warmup) == (3, 77)
    assert (diagnostics.n_draws, diagnostics.thin, diagnostics.n_sweeps) == (1500, 3, 4500)


def test_a_single_chain_converges():
    assert fit(n_chains=1).converged_


def test_less_memory_thins_the_draws_but_not_the_means():
    roomy, tight = fit(), fit(max_memory="300KB")
    assert tight._posterior.draws.nbytes <= 300_000 < roomy._posterior.draws.nbytes
    assert_frame_equal(tight.summary()[["mean", "sd"]], roomy.summary()[["mean", "sd"]])


def test_draws_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="max_memory"):
        fit(n_draws=10**9)


def test_one_seed_gives_one_result_whatever_the_threads(instruction_set):
    alone = fit(n_jobs=1, instruction_set=instruction_set)
    assert alone.diagnostics_.instruction_set == instruction_set
    with ThreadPoolExecutor(3) as pool:
        for other in pool.map(lambda n: fit(n_jobs=n, instruction_set=instruction_set), [2, 3, -1]):
            assert_frame_equal(other.summary(), alone.summary(), check_exact=True)
    assert not fit(random_state=1).effects_.equals(alone.effects_)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_generators_are_seeds(make):
    assert_frame_equal(fit(random_state=make(3)).effects_, fit(random_state=make(3)).effects_)


def test_verbose_shows_a_bar_and_quiet_nothing(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(verbose=True)
    assert "100%" in capsys.readouterr().err


def test_ctrl_c_stops_the_chains_and_leaves_nothing_fitted():
    model = BayesianHierarchicalPoisson(n_warmup=10**12)
    threads_before = threading.active_count()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(TABLE)
    assert time.monotonic() - start < 1.3
    timer.join()
    assert threading.active_count() == threads_before
    with pytest.raises(NotFittedError):
        model.signals()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_chains", 0),
        ("n_draws", "many"),
        ("n_draws", 100.0),
        ("n_warmup", -1),
        ("thin", 0),
        ("max_sweeps", 1),
        ("max_memory", "lots"),
        ("instruction_set", "sse9"),
        ("n_jobs", 0),
        ("random_state", -1),
        ("point_mass", "yes"),
        ("hierarchy", 4),
        ("pooling", "all"),
        ("repeated", "mean"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*{value}"):
        fit(**{name: value})
