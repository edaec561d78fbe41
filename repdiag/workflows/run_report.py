"""Measuring one run and writing its report."""

import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from repdiag import tasks
from repdiag.core.errors import InputError
from repdiag.core.progress import working
from repdiag.report.document import as_html
from repdiag.runs.reader import Run
from repdiag.workflows.measure.summary import summarize

PAGE = "repdiag.report.run.page"  # Matplotlib makes it slow to import


def make_report(
    run: Run, out: Path, export: Path | None, *, all_steps: bool, explorer: str | None
) -> tuple[str, dict[str, Any]]:
    """Write summary.json and any export. Returns the page, and what `analyze` says of it, as JSON values."""
    with working("analyze"):
        summary = summarize(run, full=True, out=out, all_steps=all_steps, import_meanwhile=[PAGE])

        from repdiag.report.run.page import run_document
        from repdiag.report.run.results import Results
        from repdiag.report.run.verdict import Verdict

        verdict = Verdict(Results(run, summary, run.evaluation()), partial(train_command, run.config))
        document = run_document(verdict, explorer)
        if export is not None:
            from repdiag.report.export.folder import export_document

            export_document(document, export)
        page = as_html(document)
    said = {"sentences": verdict.sentences(), "brief": vars(verdict.brief()), "steps": summary.steps}
    return page, said | {"warnings": summary.headline_warnings()}


def train_command(config: Mapping[str, Any], changes: Mapping[str, Any]) -> str:
    """The command that trains a built-in task as `config` did, but for `changes`. Empty if none can."""

    def resolved(options: Mapping[str, Any]) -> dict[str, Any]:
        return tasks.parse_config({"task": config["task"], **options}).model_dump(mode="json")

    def differing(options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in wanted.items() if value not in (None, options[name])}

    try:
        wanted = resolved({name: value for name, value in {**config, **changes}.items() if value is not None})
        options = differing(resolved({}))
        options |= differing(resolved(options))  # some options change the defaults of others
    except InputError:  # as when its files have moved, or its split has too few combinations to thin
        return ""

    if config["task"] != tasks.DEFAULT_TASK:
        options = {"task": config["task"]} | options
    words = ["repdiag", "train"]
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, list):
            words += [f"--{flag}", *map(str, value)]
        else:
            words += [f"--{flag}", f"{value:.15g}" if isinstance(value, float) else str(value)]
    return shlex.join(words)
