"""From a run folder to its summary.json. Builds no model and knows no task."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.files import json_ready, to_json, write_file
from repdiag.runs.evaluation import Evaluation, Measure
from repdiag.runs.manifest import SUMMARY
from repdiag.runs.reader import Run
from repdiag.workflows.measure.records import Record, Recorder

METRICS_VERSION = 1  # raise it with any change to what a diagnostic means, so that old summaries are redone


def summarize(run: Run, *, full: bool, out: Path | None = None) -> dict[str, Any]:
    """Measure `run` and write summary.json into `out`, by default the run's own folder.

    With `full`, every site and step is measured. Otherwise only the headline diagnostics are, which come
    out the same, and a summary that is already there for these files and definitions is returned as it is.
    """
    run.verify()
    source = hashlib.sha256(to_json([run.manifest.files, run.plan.model_dump()]).encode()).hexdigest()[:16]
    stamp = {"metrics_version": METRICS_VERSION, "source": source}
    if not full:
        with contextlib.suppress(InputError):  # a damaged summary is made again
            saved = run.summary or {}
            if stamp.items() <= saved.items() and {"outcomes", "diagnostics", "records"} <= saved.keys():
                return saved
    recorder, evaluation = Recorder(run), run.evaluation()
    headline = _headline(run, recorder, evaluation, full)
    if full:
        _everywhere(run, recorder)
    summary = stamp | {
        "scope": "full" if full else "headline",
        "outcomes": evaluation.outcomes,
        "diagnostics": {name: record["value"] for name, record in headline.items()} | evaluation.diagnostics,
        "records": recorder.records,
    }
    write_file((out or run.path) / SUMMARY, to_json(summary))
    return json_ready(summary)


def _headline(run: Run, recorder: Recorder, evaluation: Evaluation, full: bool) -> dict[str, Record]:
    main, last = run.plan.he, recorder.last
    codes = recorder.codes(main.composition, last)
    found = {"he": recorder.he(main, last, interval=full, controls=full)}
    if codes.heldout.any():
        found["he_transfer"] = recorder.transfer(main)
    if run.untrained_step is not None:
        found["he_untrained"] = recorder.he(main, run.untrained_step, interval=full)
    for name, measure in run.plan.also.items():
        found[name] = recorder.he(measure, last, interval=full, controls=full)
    for label in codes.labels:
        found[f"probe_{label}"] = recorder.probe(main.composition, main.site, label, last)
    real = next((images for name, images in evaluation.images.items() if name.startswith("real")), None)
    for name, images in evaluation.images.items():
        record = recorder.spectrum(name, images, None if images is real else real)
        found.setdefault("texture_share", record)
    if evaluation.combinations:
        found["failure_auc"] = recorder.failure_auc(main, evaluation.combinations)
    return found


def _everywhere(run: Run, recorder: Recorder) -> None:
    main, last, untrained = run.plan.he, recorder.last, run.untrained_step
    for composition in run.compositions:
        codes = recorder.codes(composition, last)
        # The headline's composition is measured the headline's way at every site, so that sites compare.
        way = {"operator": main.operator, "holdout": main.holdout} if composition == main.composition else {}
        for site in codes.sites:
            measure = Measure(composition=composition, site=site, **way)
            for step in run.steps:
                recorder.he(measure, step, interval=step in (untrained, last), controls=step == last)
            if codes.heldout.any():
                recorder.transfer(measure)
            for operator in ("linear", *run.plan.operators):
                recorder.he(measure.model_copy(update={"operator": operator}), last, interval=False)
            for label in codes.labels:
                recorder.probe(composition, site, label, last)
    if untrained is not None:
        for label in recorder.codes(main.composition, untrained).labels:
            recorder.probe(main.composition, main.site, label, untrained)
