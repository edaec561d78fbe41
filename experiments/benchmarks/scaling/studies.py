"""Regressions, comparisons, a published study's report, and the planning of a sweep."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd

import repdiag.report.effects
import repdiag.workflows.analyze
import repdiag.workflows.study.publish
from repdiag.cli.main import main
from repdiag.stats.compare import compare
from repdiag.stats.regress import regress
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.table.reader import write_table
from repdiag.workflows.study.folders import StudyRecord, write_record


def diagnostics(width: int) -> list[str]:
    return ["he", *(f"probe_{number}" for number in range(1, width))]


def runs(rows: int, width: int, values: int) -> pd.DataFrame:
    """A full grid of two teachers and `values` weights, with `width` diagnostics."""
    grid = {"seed": range(rows // (2 * values)), "teacher": ["a", "b"], "weight": range(values)}
    table = pd.MultiIndex.from_product(grid.values(), names=grid).to_frame(index=False)
    names = ["heldout_exact", *diagnostics(width)]
    return table.join(pd.DataFrame(np.random.default_rng(0).random((len(table), len(names))), columns=names))


def command(*words: str):
    def call() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(words) == 0

    return call


def regress_frame(rows=1000, width=10, values=5):
    table, asked = runs(rows, width, values), {"controls": ["teacher", "weight"]}
    return lambda: regress(table, outcome="heldout_exact", predictors=diagnostics(width), **asked)


def compare_frame(rows=1000, width=10, values=5):
    table = runs(rows, width, values)
    return lambda: compare(table, outcome="heldout_exact", by="weight", unit="seed")


def regress_command(rows=1000, width=10, values=5):
    runs(rows, width, values).to_csv("runs.csv", index=False)
    asked = ["--outcome", "heldout_exact", "--controls", "teacher", "weight"]
    return command("regress", "runs.csv", *asked, "--predictors", *diagnostics(width))


def compare_command(rows=1000, width=10, values=5):
    runs(rows, width, values).to_csv("runs.csv", index=False)
    return command("compare", "runs.csv", "--outcome", "heldout_exact", "--by", "weight", "--unit", "seed")


def published_study(rows=400, width=10, values=4):
    write_table(runs(rows, width, values), "runs.csv")
    design = {"controls": ["teacher", "weight"]}
    design["conditions"] = {"by": ["teacher", "weight"], "columns": ["heldout_exact", "he"]}
    design["comparisons"] = {"outcomes": "heldout_exact", "by": "weight", "primary": True}
    filled_in = {"analysis": Design.parse(design), "columns": Columns(diagnostics=diagnostics(width))}
    write_record(Path(), StudyRecord.of_loose_runs("A study").model_copy(update=filled_in))
    return lambda: repdiag.workflows.analyze.analyze(".")


def dry_run(rows=400, values=4):
    weights = json.dumps([number / 10 for number in range(values)])
    study = f"seeds = {{ count = {rows // values} }}\ngrid = {{ he_reg = {weights} }}\n"
    Path("study.toml").write_text(f"{study}analysis = {{ controls = 'he_reg' }}\n")
    return command("sweep", "study.toml", "--dry-run")


CASES = {
    "regress": regress_frame,
    "compare": compare_frame,
    "repdiag regress": regress_command,
    "repdiag compare": compare_command,
    "analyze, a published study": published_study,
    "repdiag sweep --dry-run": dry_run,
}
