"""The command, on files as people save them."""

import shutil
import subprocess
import sys

import arviz
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bhpm_sk
from bhpm_sk.cli import main
from bhpm_sk.datasets import simulate_cohort, simulate_hospitals, simulate_outcomes, simulate_visits

SCRIPT = "</td><script>alert(1)</script><img src=x>"
LABELS = {
    "outcome_1": "=1+1",
    "outcome_2": SCRIPT,
    "outcome_3": "$x^$ \N{GREEK SMALL LETTER BETA}",
    "group_1": "@g",
}
TABLE = simulate_outcomes(
    n_groups=2, outcomes_per_group=3, share_affected=0.5, random_state=0
).table.replace(LABELS)


@pytest.fixture(autouse=True)
def _work_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return main(line.split())


def save(table, name):
    """As a European spreadsheet would."""
    with open(name, "w", encoding="utf-16") as file:
        file.write("My study\n\n")
        table.rename(columns=str.upper).to_csv(
            file, sep=";", decimal=",", index=False, date_format="%d.%m.%Y"
        )


def test_help_imports_no_numerical_library():
    code = "import sys; from bhpm_sk import cli; cli._parser().format_help(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "scipy", "sklearn"} & set(modules)


def test_the_demo_never_overwrites(tmp_path, capsys):
    assert run("demo") == 0
    assert "9 are signals" in capsys.readouterr().out
    assert "theta" in arviz.from_netcdf("results/posterior.nc")["posterior"]
    assert run("demo --out results") == 1
    assert capsys.readouterr().err.endswith("or pass --overwrite.\n")
    assert run("demo --min-count 30") == 0
    assert sorted(path.name for path in (tmp_path / "results-2").iterdir()) == [
        "effects.csv",
        "report.html",
    ]


def test_fit_keeps_labels_text(tmp_path):
    save(TABLE.rename(columns={"treatment": "drug"}), "t.csv")
    assert run("fit t.csv --baseline 1 --column treatment=drug --out o") == 0
    expected = bhpm_sk.BayesianHierarchicalPoisson(random_state=0).fit(TABLE).effects_
    assert_frame_equal(
        bhpm_sk.read_table("o/effects.csv")[list(expected)], expected, check_dtype=False
    )
    as_a_spreadsheet_sees_it = pd.read_csv("o/effects.csv")
    assert not as_a_spreadsheet_sees_it["outcome"].str.startswith("=").any()
    assert set(as_a_spreadsheet_sees_it["outcome_group"]) == {"'@g", "group_2"}
    assert "<script" not in (tmp_path / "o" / "report.html").read_text("utf-8")


def test_aggregate_then_fit():
    cohort = simulate_cohort(n_patients=1500, n_outcomes=4, random_state=0)
    for name, table in zip("abc", cohort, strict=True):
        save(table, f"{name}.csv")
    rules = "--strata sex --age-bands 0 65 --lag-days 7 --study-end 2018 --prior-outcome-days ever"
    assert run(f"aggregate a.csv b.csv c.csv {rules} --out o") == 0
    aggregator = bhpm_sk.PersonTimeAggregator(
        ["sex"], age_bands=[0, 65], lag_days=7, study_end=2018, prior_outcome_days="ever"
    )
    expected = aggregator.fit_transform(bhpm_sk.PatientRecords(*cohort)).astype({"age_band": str})
    assert_frame_equal(bhpm_sk.read_table("o/table.csv"), expected)
    assert run("fit o/table.csv --baseline old --out o") == 0


def test_regress_and_shrink():
    table = simulate_hospitals(n_hospitals=20, random_state=0).rename(columns={"count": "cases"})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["year"] - 2020, unit="D")
    save(table, "h.csv")
    line = "regress h.csv --count cases --fixed teaching --random hospital --walk day --out r"
    assert run(line) == 1
    assert run(f"{line} --day-first") == 0
    assert pd.read_csv("r/coefficients.csv")["level"].iloc[-1].startswith("2020-01-05")
    assert run("shrink h.csv --count cases --unit hospital --out s") == 0
    expected = bhpm_sk.GammaPoissonShrinkage(unit="hospital", random_state=0).fit(
        table, table["cases"]
    )
    assert_frame_equal(pd.read_csv("s/rates.csv"), expected.rates_)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nothing.csv", "No such file"),
        ("fit t.csv", "set --baseline to one of"),
        ("fit t.csv --baseline a --min-count 0", "min_count must be"),
        ("fit t.csv --baseline a --out t.csv", "t.csv"),
        ("shrink t.csv --count deaths", "no column 'deaths'"),
        ("regress t.csv", "may identify patients"),
        ("aggregate t.csv", "Give episodes, events"),
        ("aggregate t.csv t.csv", "--column patient=NAME"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(line, message, tmp_path, capsys):
    TABLE.replace({"treatment": {1: "a", 2: "b"}}).assign(patient_id=1).to_csv("t.csv", index=False)
    assert run(line) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_an_interruption_leaves_the_earlier_results_whole(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "effects.csv").write_text("earlier")
    monkeypatch.setattr("bhpm_sk.report.files._write_draws", interrupt)
    assert run("demo --out . --overwrite") == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.browser
def test_in_a_browser_reports_ask_for_nothing_and_fit_the_page(tmp_path):
    from playwright.sync_api import sync_playwright

    save(TABLE, "t.csv")
    save(simulate_hospitals(random_state=0), "h.csv")
    assert run("fit t.csv --pooling outcomes --out a") == 0
    save(simulate_visits(random_state=0).assign(exposure=1), "v.csv")
    assert run("regress v.csv --random region age_group --show region age_group --out b") == 0
    assert run("shrink h.csv --unit hospital --out c") == 0
    with sync_playwright() as playwright:
        page, seen = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            [],
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: seen.append(str(what)))
        page.on("request", lambda request: seen.append(request.url))
        page.set_viewport_size({"width": 800, "height": 1000})
        addresses = [(tmp_path / name / "report.html").as_uri() for name in "abc"]
        for address in addresses:
            page.goto(address)
            assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") >= 4
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert [what for what in seen if not what.startswith("data:")] == addresses
