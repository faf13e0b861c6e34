"""The examples run, and find what they say they do."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_find_signals(monkeypatch):
    signals = run("find_signals.py", monkeypatch)["signals"]
    assert signals["true_rate_ratio"].tolist() == [2.5] * 9


def test_confounding_by_age(monkeypatch):
    assert run("confounding_by_age.py", monkeypatch)["flagged"] == {
        "No strata": ["outcome_01", "outcome_12"],
        "Age bands": ["outcome_12"],
        "Propensity strata": ["outcome_12"],
    }


def test_trial_from_adam(monkeypatch, reference_data):
    signals = run("trial_from_adam.py", monkeypatch, reference_data / "cdisc_pilot")["signals"]
    assert (signals["outcome"] == "APPLICATION SITE PRURITUS").sum() == 2


def test_missing_visits(monkeypatch, reference_data):
    for arguments in ([], [reference_data / "gp_visits" / "gp_visits.csv"]):
        result = run("missing_visits.py", monkeypatch, *arguments)
        assert list(result["scores"].values()) == sorted(result["scores"].values())
        assert len(result["imputed"]) == 5


def test_hospital_rates(monkeypatch):
    errors = list(run("hospital_rates.py", monkeypatch)["errors"].values())
    assert errors == sorted(errors, reverse=True)
