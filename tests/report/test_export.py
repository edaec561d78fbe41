"""Exported figures and tables, read back by pandas and by a real TeX."""

import csv
import io
import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from repdiag import InputError, analyze
from repdiag.cli.main import main
from repdiag.report.cells import Estimate, r_squared
from repdiag.report.document import Document, Section, Tabular, as_html
from repdiag.report.export import latex
from repdiag.report.export.folder import export_document
from repdiag.report.export.spreadsheet import as_csv


@pytest.fixture(scope="module")
def exported(awkward_report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    export_document(awkward_report[0], folder)
    return folder


@pytest.fixture
def typeset():
    """Compiles a LaTeX file, and gives the text of its PDF."""
    named = os.environ.get("REPDIAG_TEST_PDFLATEX")
    if not (shutil.which(named or "pdflatex") and shutil.which("pdftotext")):
        (pytest.fail if named else pytest.skip)("no pdflatex and pdftotext on PATH")

    def typeset(file):
        command = [
            named or "pdflatex",
            "-no-shell-escape",
            "-halt-on-error",
            "-interaction=nonstopmode",
            file.name,
        ]
        result = subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stdout[-2000:]
        tables = re.findall(r"\(\./table-[^)]*", result.stdout)
        assert tables
        assert not [log for log in tables if "Overfull" in log]  # text that runs over the next column
        return subprocess.check_output(["pdftotext", "-raw", file.with_suffix(".pdf"), "-"], encoding="utf-8")

    return typeset


def test_every_figure_is_vectors_and_every_table_has_its_numbers_in_full(
    exported, awkward_run, awkward_report
):
    index = pd.read_csv(exported / "repdiag-index.csv")
    assert {*index["file"], "repdiag-index.csv"} == {path.name for path in exported.iterdir()}
    page = as_html(awkward_report[0])
    assert index["file"].str.endswith(".pdf").sum() == page.count('class="zoom"') + page.count(
        'class="tiles"'
    )
    assert b"/Subtype /Image" not in (exported / "he-by-site.pdf").read_bytes()
    assert b"/FontFile2" in (exported / "a-map.pdf").read_bytes()

    he = next(record for record in awkward_run.summary["records"] if record["kind"] == "he")
    row = pd.read_csv(exported / "table-homomorphism-error.csv").set_index("site").loc[he["site"]]
    expected = pytest.approx([he["value"], *he["ci"]], rel=1e-12)
    assert row[["HE", "HE low", "HE high"]].tolist() == expected

    baselines = pd.read_csv(exported / "table-baselines-of-the-estimate.csv")
    assert baselines["held-out accuracy"].tolist() == [0.3, 0.9]
    assert r"30.0\% & +5.0" in (exported / "table-baselines-of-the-estimate.tex").read_text()


def test_the_latex_compiles_and_prints_users_text(exported, typeset, tmp_path):
    text = typeset(shutil.copytree(exported, tmp_path / "copy") / "repdiag-all.tex")
    for name in (
        r"\input{x}",
        "50%",
        "=1+1",
        "& $x$ [1]",
        "[unicorn face] unicorn",
        "[U+732B]",
        "1.27 × 10−6",
    ):
        assert name.replace(" ", "") in text.replace(" ", "")


def test_every_character_that_the_latex_maps_compiles_and_ascii_prints_as_typed(typeset, tmp_path):
    typed = ["[a]", "*b", "c--d", "<e>|f", '"g"', "#h~i^j", r"\end{tabular}", "k\\\\l", "^^5c"]
    built_in = " ".join(filter(latex._BUILT_IN.fullmatch, map(chr, range(0x3000))))
    others = [built_in, " ".join(map(chr, range(0xA0, 0x180))), "Ж ≈ ✓", "a\n\nb\x00\u200d"]
    rows = [{"text": text} for text in typed + others]
    export_document(Document("", [], [Section("s", [Tabular(rows)])]), tmp_path)
    lines = typeset(tmp_path / "repdiag-all.tex").replace("˜", "~").replace("ˆ", "^").replace(" ", "").split()
    assert lines[2 : 2 + len(typed)] == typed
    assert r"a{\_}b" in latex.tabular([{"a_b": 1}])


def test_no_text_is_a_formula_in_a_spreadsheet_and_numbers_stay_numbers():
    texts = ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "\t1", "-1-1", "＝1", "-2.5", "+0.4", "007", 'a,"b"\nc']
    rows = [
        {"=x": text, "m": Estimate(-0.5, (-1.0, 0.25)), "i": Estimate(None), "r": r_squared(-1e-5)}
        for text in texts
    ]
    header, *read = csv.reader(io.StringIO(as_csv(rows).decode("utf-8-sig")))
    assert header == ["'=x", "m", "m low", "m high", "i", "r"]
    assert [row[0] for row in read] == [f"'{text}" for text in texts[:8]] + texts[8:]
    assert read[0][1:] == ["-0.5", "-1.0", "0.25", "", "-1e-05"]


def test_an_export_replaces_an_earlier_one_and_nothing_else(tmp_path):
    def export(title):
        export_document(Document("", [], [Section(title, [Tabular([{"a": 1}])] * 2)]), tmp_path)
        return {path.name for path in tmp_path.glob("table-*.csv")}

    (tmp_path / "table-mine.csv").write_text("mine")
    assert export("First") == {"table-mine.csv", "table-first.csv", "table-first-2.csv"}
    assert export("../Second") == {"table-mine.csv", "table-second.csv", "table-second-2.csv"}
    with pytest.raises(InputError, match="not part of an earlier export"):
        export("Mine")
    assert (tmp_path / "table-mine.csv").read_text() == "mine"
    assert (tmp_path / "table-second.csv").exists()
    with pytest.raises(InputError, match="is a file"):
        analyze(tmp_path, export=tmp_path / "table-mine.csv")


def test_an_export_that_meets_a_full_disk_changes_nothing(tmp_path, monkeypatch):
    def export(title):
        export_document(Document("", [], [Section(title, [Tabular([{title: 1}])])]), tmp_path)

    export("First")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", mock.Mock(side_effect=[None, None, OSError(28, "No space left")]))
    with pytest.raises(InputError, match="No space left"):
        export("Second")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_command_exports_a_run_and_a_published_study(tmp_path, blank_figures, capsys):
    rng = np.random.default_rng(0)
    ids = np.array([(a, b) for a in range(4) for b in range(4, 8)] * 2)
    left, right = (np.eye(8)[column] for column in ids.T)
    whole = left + right + rng.normal(0, 0.1, left.shape)
    np.savez(tmp_path / "codes.npz", part_0=left, part_1=right, whole=whole, groups=ids)
    assert main(["analyze", str(tmp_path / "codes.npz"), "--export", str(tmp_path / "run")]) == 0
    assert str(tmp_path / "run") in capsys.readouterr().out
    assert (tmp_path / "run" / "he-by-site.pdf").read_bytes().startswith(b"%PDF")

    study = Path(__file__).parents[2] / "reports" / "scan-regularizer"
    findings = analyze(study, out=tmp_path / "report", export=tmp_path / "study").summary
    assert (tmp_path / "study" / "primary-comparison.pdf").exists()
    (table,) = (tmp_path / "study").glob("table-*-primary.csv")
    (tests,) = (item["rows"] for item in findings["comparisons"] if item["design"]["primary"])
    assert pd.read_csv(table)["difference"].tolist() == pytest.approx(
        [t["result"]["difference"] for t in tests]
    )


def test_an_export_leaves_a_study_s_report_as_it_is_even_when_refused(tmp_path):
    published = Path(__file__).parents[2] / "reports" / "forecast"
    analyze(published, out=tmp_path / "plain")
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "repdiag-all.tex").write_text("mine")
    with pytest.raises(InputError, match="not part of an earlier export"):
        analyze(published, out=tmp_path / "refused", export=tmp_path / "taken")
    plain, refused = ((tmp_path / name / "report.html").read_bytes() for name in ("plain", "refused"))
    assert plain == refused
