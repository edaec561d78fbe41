"""From a run folder to its summary.json. Builds no model and knows no task."""

import functools
import hashlib
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.files import to_json, write_file
from repdiag.runs.evaluation import Measure
from repdiag.runs.manifest import SUMMARY
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary
from repdiag.workflows.measure.engine import Engine, Taken
from repdiag.workflows.measure.table import DIAGNOSTICS


def summarize(run: Run, *, full: bool, out: Path | None = None) -> Summary:
    """Measure `run` and write summary.json into `out`, by default the run's own folder.

    With `full`, every composition and step is measured, with intervals and controls. Otherwise only the
    columns of runs.csv are, which come out the same, and a summary that is up to date is returned as it is.
    """
    run.verify()
    if not full and (saved := current_summary(run)) is not None:
        return saved
    main, last, evaluation = run.plan.he, run.steps[-1], run.evaluation()
    engine = Engine(lambda composition, step: run.codes(step, composition=composition), main, evaluation)
    known = _untrained(tuple(run.manifest.files[s.file] for s in run.manifest.snapshots if s.untrained), full)

    def columns(measure: Measure) -> dict[str, Record]:
        records = engine.take(measure, last, ["he", "he_transfer"], interval=full, controls=full)
        if run.untrained_step is not None:
            records.append(engine.untrained(measure, run.untrained_step, interval=full, known=known))
        records += engine.take(measure, last, interval=full, controls=full)
        return {record.column: record for record in records if record.column}

    headline = columns(main)
    for name, measure in run.plan.also.items():
        headline[name] = engine.take(measure, last, ["he"], interval=full, controls=full)[0]
    by_site = {
        f"{name}@{site}": record
        for site in engine.codes(main.composition, last).sites
        for name, record in columns(run.plan.at(main.composition, site)).items()
        if record.site
    }
    if full:
        _everywhere(run, engine)
    directions = {diagnostic.name: diagnostic.higher_is_better for diagnostic in DIAGNOSTICS}
    summary = Summary(
        **_stamp(run),
        scope="full" if full else "headline",
        outcomes=evaluation.outcomes,
        diagnostics={name: record.value for name, record in headline.items()} | evaluation.diagnostics,
        by_site={name: record.value for name, record in by_site.items()},
        higher_is_better={
            name: better
            for name, record in (headline | by_site).items()
            if (better := directions.get(record.kind)) is not None
        },
        records=engine.records,
    )
    write_file((out or run.path) / SUMMARY, to_json(stored := summary.to_json()))
    return Summary.from_json(stored)


def current_summary(run: Run) -> Summary | None:
    """The run's summary.json, unless it is damaged or was made from other files or definitions."""
    try:
        saved = run.summary or {}
        return Summary.from_json(saved) if _stamp(run).items() <= saved.items() else None
    except (InputError, KeyError, TypeError):
        return None


@functools.lru_cache(maxsize=64)
def _untrained(checksums: tuple[str, ...], full: bool) -> Taken:
    """What this process has measured on these untrained codes, which runs of one seed often share."""
    return {}


def _stamp(run: Run) -> dict[str, Any]:
    return {
        "metrics_version": 1 + sum(diagnostic.version - 1 for diagnostic in DIAGNOSTICS),
        "definitions": {item.name: {"version": item.version, "about": item.about} for item in DIAGNOSTICS},
        "source": hashlib.sha256(to_json([run.manifest.files, run.plan.measures()]).encode()).hexdigest()[
            :16
        ],
    }


def _everywhere(run: Run, engine: Engine) -> None:
    last, untrained = run.steps[-1], run.untrained_step
    for composition in run.compositions:
        for site in engine.codes(composition, last).sites:
            measure = run.plan.at(composition, site)
            engine.take(measure, last, interval=True, controls=True)
            for step in run.steps:
                engine.take(measure, step, ["he"], interval=step == untrained)
            for operator in ("linear", *run.plan.operators):
                engine.take(measure.model_copy(update={"operator": operator}), last, ["he"])
    if untrained is not None:
        engine.take(run.plan.he, untrained, ["probe"], controls=True)
