"""A file as people save it reads as the clean one does, or says why it cannot."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bhpm_sk import read_table

TABLE = pd.DataFrame(
    {
        "cluster": ["007", "07", "7", "007"],
        "outcome_group": ["NA", "None", "null", "NA"],
        "outcome": ["Ménière's disease", "Nausea, vomiting", 'Rash; "severe"', "Œdème"],
        "treatment": [1, 2, 1, 2],
        "count": [0, 1200, 3, 14],
        "exposure": [1305.5, 0.25, 12345.75, 1e-05],
    }
)
R_HEADERS = ["Cluster", "Outcome.Grp", "Outcome", "Trt.Grp", "Count", "Exposure"]


def csv(table=TABLE, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **options})


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return write_and_read


FORMS = {
    "clean": csv(),
    "tabs": csv(sep="\t"),
    "bars": csv(sep="|"),
    "semicolons": csv(sep=";"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands": csv().replace("1200", '"1,200"').replace("12345.75", '"12,345.75"'),
    "all quoted": csv(quoting=1),
    "Windows line ends": csv(lineterminator="\r\n"),
    "old Mac line ends": csv(lineterminator="\r"),
    "byte-order mark": csv().encode("utf-8-sig"),
    "Windows-1252": csv().encode("cp1252"),
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "upper-case headers": csv(TABLE.rename(columns=str.upper)),
    "R headers": csv(header=R_HEADERS),
    "R row names": csv(TABLE.rename(str), sep=" ", index=True, index_label=False, quoting=2),
    "pandas index": csv(index=True),
    "blank rows": "\n" + csv().replace("\n", "\n\n,,,,,\n"),
    "empty columns": csv().replace("\n", ",,\n"),
    "title": "Adverse events, by arm\nExported 4 January;,,,,,\n\n" + csv(),
    "Excel's separator line": "sep=;\n" + csv(sep=";"),
    "joined files": csv(TABLE[:2]) + csv(TABLE[2:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_in_any_form(read, form):
    assert_frame_equal(read(FORMS[form]), TABLE)


def test_other_headers_below_a_title(read):
    table = read("Ward returns\nWard;Deaths;Bed days\nA;1;2,5\nB;3;4,25\n")
    assert table.to_dict("list") == {"Ward": ["A", "B"], "Deaths": [1, 3], "Bed days": [2.5, 4.25]}


def test_a_header_alone_is_an_empty_table(read):
    assert read(csv(TABLE[:0])).columns.tolist() == list(TABLE)


def test_parquet(tmp_path):
    TABLE.set_axis(R_HEADERS, axis="columns").set_index("Cluster").to_parquet(
        tmp_path / "t.parquet"
    )
    assert_frame_equal(read_table(tmp_path / "t.parquet"), TABLE)


def test_excel(tmp_path):
    path = tmp_path / "table.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame(["Adverse events"]).to_excel(book, sheet_name="a", index=False, header=False)
        TABLE.to_excel(book, sheet_name="a", index=False, startrow=3, startcol=1)
        TABLE[:1].to_excel(book, sheet_name="b", index=False)
    assert_frame_equal(read_table(path, sheet="a"), TABLE)
    with pytest.raises(ValueError, match=r"sheets \['a', 'b'\] all hold data"):
        read_table(path)


def test_rs_tables_as_shipped(reference_data):
    for path in (reference_data / "bhpm").glob("*.txt"):
        expected = pd.read_csv(path, sep=r"\s+").reset_index(drop=True)[R_HEADERS]
        assert_frame_equal(read_table(path)[list(TABLE)], expected.set_axis(list(TABLE), axis=1))


def test_a_doubtful_decimal_mark_is_asked_for(read):
    text = "outcome;count;exposure\nrash;3;1.234\n"
    with pytest.raises(ValueError, match=r"'1.234' \(column 'exposure', line 2\).*decimal="):
        read(text)
    assert [read(text, decimal=mark)["exposure"][0] for mark in ".,"] == [1.234, 1234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"PK\x03\x04\x00\x00\x81\x8d\xff", "not text"),
        ("outcome;count;exposure\na;1;2.5\nb;1;2,5\n", "decimal point but .* a decimal comma"),
        ("outcome,count,exposure\na,<5,2\n", "'<5' .*line 2.* is not a number"),
        ("outcome,count,exposure\na,1,2\nb,c,1,2\nd,1,2\n", "line 3 has more fields"),
        ("outcome,count,Count\na,1,2\n", "same name"),
        ('outcome,count,exposure\na,1,2\n"b,1,2\nc,1,2\n', "quotation mark"),
        ('outcome,count,exposure\n"a,1,2\n"b,1,2\nc,1,2\n', "left open in line 2"),
    ],
)
def test_an_unreadable_file_says_why(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(("last", "n_rows"), [("Total,7", 2), ("Total,8", 3), ("C,7", 3)])
def test_a_last_row_is_dropped_only_if_it_is_the_total(last, n_rows, tmp_path):
    (tmp_path / "t.csv").write_text(f"hospital,count\n1,3\n2,4\n{last}\n")
    assert len(read_table(tmp_path / "t.csv")) == n_rows


def test_a_label_that_other_rows_have_marks_no_total(tmp_path):
    (tmp_path / "t.csv").write_text("cluster,outcome,count\nall,a,1\nall,b,1\nall,c,2\n")
    assert len(read_table(tmp_path / "t.csv")) == 3
