import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from repdiag import InputError, RepdiagWarning
from repdiag.stats.table import cells
from repdiag.stats.table.columns import as_numbers, find_column
from repdiag.stats.table.reader import read_table, write_table

CLEAN = "modèle,seed,val/acc,he (layer 2)\nété,0,0.081,0.25\nhiver,1,0.875,1.125\nété,2,0.5,-3.5\n"
EXPECTED = pd.DataFrame(
    {
        "modèle": ["été", "hiver", "été"],
        "seed": [0, 1, 2],
        "val/acc": [0.081, 0.875, 0.5],
        "he (layer 2)": [0.25, 1.125, -3.5],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": "\n".join('"' + r.replace(";", '","') + '"' for r in EUROPEAN.splitlines()),
    "percent": CLEAN.replace("0.081", "8.1%").replace("0.875", "87.5 %").replace("0.5", "50%"),
    "true minus": CLEAN.replace("-", "−"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Results, final\n\n" + CLEAN,
    "padded title": "Results;;;\nExported;2024;;\n;;;\n" + EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n"),
    "index": "\n".join(f"{i},{row}" for i, row in zip(["", 0, 1, 2], LINES, strict=True)),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "joined files": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]),
    "decomposed accents": CLEAN.replace("é", "e\u0301").replace("è", "e\u0300"),
    **{e: CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.fixture
def read(tmp_path):
    def read(content, *measures):
        path = tmp_path / "mes données.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, measures)

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_clean_table(read, form):
    pd.testing.assert_frame_equal(read(SAVED[form], "val/acc", "he (layer 2)"), EXPECTED, check_exact=True)


@pytest.mark.filterwarnings("error")
def test_workbook_with_a_title_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("runs")
    for row in [["Results"], [], list(EXPECTED), *EXPECTED.to_numpy().tolist()]:
        sheet.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.xlsx"), EXPECTED)

    ratings = book.create_sheet("ratings")
    for row in [["rater", "seed"], *([rater, 1] for rater in range(50))]:
        ratings.append(row)
    book.save(tmp_path / "a.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.xlsx", ["seed", "val/acc"]), EXPECTED)
    with pytest.warns(RepdiagWarning, match="2 sheets that could be the table.*'ratings'"):
        assert len(read_table(tmp_path / "a.xlsx", ["seed"])) == 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("Unnamed: 0\n0\n1\n", "no column 'a'"),
        ("1,2\n3,4\n", "no column 'a'"),
        ("a,b,a\n1,2,3\n", "its own name"),
        ("a,b\nx,0,5\ny,0,25\n", "line 2 has 3 cells"),
        (CLEAN[:-7], "line 4 has 3 cells"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\x01\x02", "Save it as CSV"),
        (b"PK\x03\x04broken", "not a readable .xlsx"),
    ],
)
def test_unusable_files_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        as_numbers(read(content, "a"), "a", "outcome")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x;y\n1.200;0,5\n12;0,25\n", [1200, 12]),
        ("x;y\n1,200;0,5\n12;0,25\n", [1.2, 12]),
        ("x;y\n1,200;0.5\n12;0.25\n", [1200, 12]),
        ("x,y\n1.200,1\n12,2\n", [1.2, 12]),
        ("x;y\n1 234,5;1\n12;2\n", [1234.5, 12]),
        ("x,y\n#DIV/0!,1\nn/a,2\nNone,3\ninf,4\n1e-3,5\n", [np.nan] * 4 + [0.001]),
        ("x\ty\n1,200\t1\n12\t2\n", "two ways"),
        ("x\ty\n0,5\t0.1\n2\t0.2\n", [0.5, 2]),
        ("x\ty\n0,5\t1\n0.25\t2\n", "one decimal mark"),
        ("x,y\n85%,1\n90,2\n", "percent sign"),
        ("x,y\n85％,1\n90,2\n", "percent sign"),
        ("x,y\n85％,1\n90%,2\n", [0.85, 0.9]),
        ("x,y\n1,1\nabout 2,2\n", "row 2 holds 'about 2'"),
    ],
)
def test_numbers_have_one_reading_or_a_message(read, content, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            as_numbers(read(content, "x", "y"), "x", "outcome")
    else:
        np.testing.assert_array_equal(as_numbers(read(content, "x", "y"), "x", "outcome"), expected)


@pytest.mark.parametrize("cell", ["1.200", "1,200"])
def test_between_semicolons_a_mark_that_nothing_settles_is_refused(read, cell):
    with pytest.raises(InputError, match=f"'{cell}' can be read in two ways"):
        read(f"x;y\n{cell};1\n", "x", "y")


@pytest.mark.filterwarnings("error")
def test_columns_that_each_show_their_own_mark_raise_no_doubt(read):
    assert read("x;y\n1,2;0.5\n", "x", "y").to_numpy().tolist() == [[1.2, 0.5]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x,lr,layers\n"1,200",0.01,"1,2"\n', 1200),
        ("x\tlr\n1,200\t0.01\n", 1200),
        ("x\tlr\n1,200\t0,01\n", 1.2),
        ('x,lr\n"1,200","0,01"\n', 1.2),
    ],
)
def test_a_comma_that_the_measures_leave_open_takes_the_other_columns_mark(read, content, expected):
    with pytest.warns(RepdiagWarning, match="decimal mark of the other columns"):
        assert read(content, "x").x.tolist() == [expected]


def test_a_point_beside_whole_numbers_takes_the_other_columns_mark(read):
    with pytest.warns(RepdiagWarning, match="decimal mark of the other columns"):
        assert read("x;lr\n950;0,01\n1.200;0,1\n", "x").x.tolist() == [950, 1200]


def test_a_workbook_holds_stored_numbers_beside_text_with_another_mark(tmp_path):
    columns = {"text": ["1.200,5", "7"], "stored": [1.234, 2.345], "both": [1.234, "0,5"]}
    pd.DataFrame(columns).to_excel(tmp_path / "a.xlsx", index=False)
    table = read_table(tmp_path / "a.xlsx", list(columns))
    assert table[["text", "stored"]].to_numpy().tolist() == [[1200.5, 1.234], [7, 2.345]]
    with pytest.raises(InputError, match="two ways"):
        as_numbers(table, "both", "outcome")


def test_a_workbooks_text_takes_the_mark_that_its_own_column_shows(tmp_path):
    columns = {"text": ["2.500", "0,5", "12.000"], "stored": [1.25, 2.5, 3.125], "setting": [1.125, 2.0, 3.0]}
    pd.DataFrame(columns).to_excel(tmp_path / "a.xlsx", index=False)
    for measures in (["text"], ["text", "stored"]):
        table = read_table(tmp_path / "a.xlsx", measures)
        assert table.to_dict("list") == columns | {"text": [2500, 0.5, 12000]}


@pytest.mark.parametrize(
    ("cells", "quoted"),
    [
        (["7", "12,500", "8"], "row 2 holds '12,500'"),
        (["1", "0,5", "0.25"], "row 2 holds '0,5' and row 3 holds '0.25'"),
        (["0", "85%", "90"], "row 2 holds '85%' and row 3 holds '90'"),
    ],
)
def test_an_ambiguous_column_is_refused_with_the_cells_at_fault(read, cells, quoted):
    content = "x\ty\n" + "".join(f"{cell}\t1\n" for cell in cells)
    for table in (read(content, "x"), pd.DataFrame({"x": cells})):
        with pytest.raises(InputError, match=quoted):
            as_numbers(table, "x", "outcome")


def test_factor_lists_keep_their_spelling(read):
    table = read('file,texture,layers,size\n007,none,"1,2",0.5\n010,dots,3,1.5\n')
    assert table.iloc[0].tolist() == ["007", "none", "1,2", 0.5]


def test_names_match_despite_case_accents_and_spacing():
    assert find_column(EXPECTED, "MODELE", "by") == "modèle"
    assert find_column(EXPECTED, "HE_(layer2)", "by") == "he (layer 2)"
    with pytest.raises(InputError, match="Did you mean 'val/acc'"):
        find_column(EXPECTED, "val/ac", "outcome")
    both = pd.DataFrame(columns=["Name", "name"])
    assert find_column(both, "name", "by") == "name"
    with pytest.raises(InputError, match="could be"):
        find_column(both, "NAME", "by")


def test_limits(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="5,000 columns"):
        read(",".join(f"c{i}" for i in range(5001)))
    monkeypatch.setattr(cells, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limits are 2 rows"):
        read(CLEAN)
    monkeypatch.setattr(cells, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read(CLEAN * 20)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 5000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_table(tmp_path / "big.xlsx")


def test_written_tables_round_trip_and_hold_no_formula(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["=1+1", "+x", "-x", "@SUM(A1)", "'=kept", 'a,"b"\rc', "# run", "é\nf"]
    table = pd.DataFrame(
        {
            "=name": texts,
            "x": rng.normal(size=8) * 10.0 ** rng.integers(-300, 300, 8),
            "y": [0.1 + 0.2, np.nan, -1.0, 1.125, 1e16, 5e-324, 1 / 3, 0.0],
            "n": range(-4, 4),
            "flag": [True, False] * 4,
        }
    )
    write_table(table, tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "runs.csv"), table, check_exact=True)
    with open(tmp_path / "runs.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)
    assert rows[1][3] == "-4"


def test_what_pandas_saves_with_a_summary_or_a_merged_index(tmp_path):
    runs = pd.DataFrame({"seed": [0, 0, 0, 1, 1, 1], "pairs": [12, 12, 41] * 2, "acc": np.arange(6) / 8})
    pd.concat([runs, runs.describe()]).to_csv(tmp_path / "runs.csv")
    with pytest.warns(RepdiagWarning, match="row 7, 8, .* 14"):
        pd.testing.assert_frame_equal(read_table(tmp_path / "runs.csv", ["acc"]), runs, check_dtype=False)
    runs.assign(k=range(6)).set_index(["seed", "pairs", "k"]).to_excel(tmp_path / "runs.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "runs.xlsx").drop(columns="k"), runs)
