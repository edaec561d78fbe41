"""From a run folder to its summary.json. Builds no model and knows no task."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.files import to_json, write_file
from repdiag.diagnostics.threads import SMALL
from repdiag.diagnostics.two_processes import in_two_processes
from repdiag.runs.evaluation import Measure
from repdiag.runs.manifest import SUMMARY
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary
from repdiag.workflows.measure.engine import Engine, Taken, from_stored
from repdiag.workflows.measure.table import DIAGNOSTICS

MOST_STEPS = 25  # at which HE is measured over training, unless all are asked for

Request = Callable[[Engine], object]


def summarize(
    run: Run,
    *,
    full: bool,
    out: Path | None = None,
    all_sites: bool = True,
    all_steps: bool = False,
    import_meanwhile: Sequence[str] = (),
) -> Summary:
    """Measure `run` and write summary.json into `out`, by default the run's own folder.

    Nothing is measured again that the run was saved with, or if its summary.json will do.

    Args:
        full: Measure every composition, and HE over training, with intervals and controls. Otherwise only the
            columns of runs.csv are measured, which come out the same.
        all_sites: Without `full`, whether runs.csv is to have columns for each site, or the headline's alone.
        all_steps: With `full`, whether to measure every recorded step, however many.
        import_meanwhile: Modules to import while a second process measures.
    """
    steps = chosen_steps(run, all_steps)
    run.verify(steps)
    saved = current_summary(run, all_sites)
    if saved is not None and not full:
        return saved
    if saved is not None and (saved.scope, saved.steps) == ("full", steps) and out in (None, run.path):
        return saved

    headline, last, evaluation = run.plan.he, run.steps[-1], run.evaluation()
    taken = from_stored(run.measured())
    engine = Engine(
        lambda composition, step: run.codes(step, composition=composition), run.plan, evaluation, taken
    )
    for_report = list(_for_report(run, engine, steps)) if full else []
    if full and all(whole.size <= SMALL for whole in engine.codes(headline.composition, last).whole.values()):
        for more in in_two_processes([partial(_taken_by, r, engine) for r in for_report], import_meanwhile):
            taken |= more
    at_headline = _columns(run, engine, headline, full)
    for name, measure in run.plan.also.items():
        at_headline[name] = engine.take(measure, last, ["he"], interval=full, controls=full)[0]
    by_site: dict[str, Record] = {}
    if full or all_sites:
        for site in engine.codes(headline.composition, last).sites:
            columns = _columns(run, engine, run.plan.at(headline.composition, site), full)
            by_site |= {f"{name}@{site}": record for name, record in columns.items() if record.site}
    for request in for_report:
        request(engine)

    summary = Summary(
        **_stamp(run),
        scope="full" if full else "headline",
        outcomes=evaluation.outcomes,
        diagnostics={name: record.value for name, record in at_headline.items()} | evaluation.diagnostics,
        by_site={name: record.value for name, record in by_site.items()},
        higher_is_better=_directions(at_headline | by_site),
        records=engine.records,
        steps=steps if full else [last],
        findings=list(map(vars, evaluation.findings)),
    )
    stored = summary.to_json()
    if out is not None or os.access(run.path, os.W_OK):  # a colleague's run may be read only
        write_file((out or run.path) / SUMMARY, to_json(stored))
    return Summary.from_json(stored)  # so that a new summary and a saved one are alike to the last type


def current_summary(run: Run, all_sites: bool = True) -> Summary | None:
    """The run's summary.json, unless it is damaged, lacks sites, or is of other files or definitions."""
    try:
        saved = run.summary or {}
        is_current = _stamp(run).items() <= saved.items()
        return Summary.from_json(saved) if is_current and (saved["by_site"] or not all_sites) else None
    except (InputError, KeyError, TypeError):
        return None


def chosen_steps(run: Run, all_steps: bool) -> list[int]:
    """The steps to measure: of many, the first, the last, and others evenly spaced in the list of them."""
    steps = list(run.steps)
    if all_steps or len(steps) <= MOST_STEPS:
        return steps
    positions = np.linspace(0, len(steps) - 1, MOST_STEPS).round().astype(int)
    return [steps[position] for position in positions]


def _columns(run: Run, engine: Engine, measure: Measure, full: bool) -> dict[str, Record]:
    """One site's figures for runs.csv, by name and in that table's order."""
    last, untrained = run.steps[-1], run.untrained_step
    records = engine.take(measure, last, ["he", "he_transfer"], interval=full, controls=full)
    if untrained is not None:
        checksums = [run.manifest.files[item.file] for item in run.manifest.snapshots if item.untrained]
        known, key = _known_of_untrained(tuple(checksums), run.plan.seed, full), ("he", measure, untrained)
        if key in known:
            engine.taken.setdefault(key, known[key])
        records += engine.untrained("he", measure, untrained, interval=full)
        known[key] = engine.taken[key]
    records += engine.take(measure, last, interval=full, controls=full)
    if untrained is not None:
        records += engine.untrained("binding", measure, untrained)
    return {record.column: record for record in records if record.column}


@lru_cache(maxsize=64)
def _known_of_untrained(checksums: tuple[str, ...], seed: int, full: bool) -> Taken:
    """What this process has measured on these untrained codes, which runs of one seed often share."""
    return {}


def _for_report(run: Run, engine: Engine, steps: list[int]) -> Iterator[Request]:
    """What a run's own report shows: every composition, the other operators, and HE over training.

    No two requests take the same measurement, so their order changes no figure.
    """
    last, untrained = run.steps[-1], run.untrained_step
    for composition in run.compositions:
        measures = [run.plan.at(composition, site) for site in engine.codes(composition, last).sites]
        for measure in measures:
            yield methodcaller("take", measure, last, interval=True, controls=True)
            for operator in ("linear", *run.plan.operators):
                other = measure.model_copy(update={"operator": operator})
                if other != measure and other not in run.plan.also.values():
                    yield methodcaller("take", other, last, ["he"])
        for step in steps[:-1]:  # the outer loop, so that each file is read once
            kinds = ["he", "binding"] if step == untrained else ["he"]
            for measure in measures:
                yield methodcaller("take", measure, step, kinds, interval=step == untrained)
    if untrained is not None:
        yield methodcaller("take", run.plan.he, untrained, ["probe"], controls=True)


def _taken_by(request: Request, engine: Engine) -> Taken:
    """All that has been measured once the request is met. The order of `engine`'s records is not affected."""
    request(Engine(engine.codes, engine.plan, engine.evaluation, engine.taken))
    return engine.taken


def _directions(columns: dict[str, Record]) -> dict[str, bool]:
    """Whether higher is better, for each column of whose diagnostic a direction is expected."""
    expected = {item.name: item.higher_is_better for item in DIAGNOSTICS if item.higher_is_better is not None}
    return {name: expected[record.kind] for name, record in columns.items() if record.kind in expected}


def _stamp(run: Run) -> dict[str, Any]:
    """The fields by which a saved summary is known to be of these files and these definitions."""
    measured = to_json([run.manifest.files, run.plan.measures(), run.plan.seed])
    return {
        "metrics_version": 1 + sum(item.version - 1 for item in DIAGNOSTICS),
        "definitions": {item.name: {"version": item.version, "about": item.about} for item in DIAGNOSTICS},
        "source": hashlib.sha256(measured.encode()).hexdigest()[:16],
    }
