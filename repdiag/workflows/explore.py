"""`explore`: an interactive view of a run's or a diagnosis's latents."""

import html
import importlib.util
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import Codes
from repdiag.core.columns import column_names
from repdiag.core.errors import InputError, require_choice, require_count
from repdiag.core.files import write_file
from repdiag.core.progress import counted, working
from repdiag.diagnostics.heldout import with_correctness
from repdiag.report.explorer.inputs import previews
from repdiag.report.explorer.scene import HELD_OUT, UNUSED, Scene, View, choose_rows
from repdiag.report.projection import project
from repdiag.runs.answers import answers_record, row_answers
from repdiag.runs.evaluation import Answers, Evaluation
from repdiag.runs.manifest import CONTROL_STEP
from repdiag.workflows.diagnosis import TRAINED, UNTRAINED, Diagnosis
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.measure.engine import Engine, Taken

_KINDS = {"he": "Homomorphism Error (HE)", "he_transfer": "Transfer HE"}
_DRAWN_BY_THE_TRAINED_MODEL = "At every step, a row's image is what the trained model draws for it."
_RECORDED = (
    "These rows are a sample of the inputs that the report scores, so their counts differ from its own."
)
# The columns of `to_frame` for the fields of Answers
_ANSWERS = {"true": "truth", "model": "answer"}


class Explorer:
    """The page that `explore` makes. A notebook shows it, and `save` writes it as one file.

    Attributes:
        notes: What the page says above the plot, such as that it shows a sample.

    Example:
        >>> import numpy as np
        >>> import repdiag
        >>> ids = np.array([(a, b) for a in range(4) for b in range(4)] * 2)
        >>> parts = [np.eye(4)[column] for column in ids.T]
        >>> whole = np.hstack(parts) + np.random.default_rng(0).normal(0, 0.1, (32, 8))
        >>> view = repdiag.explore(repdiag.diagnose(repdiag.Codes(parts, whole, ids), probes=False))
        >>> list(view.to_frame())
        ['site', 'step', 'row', 'heldout', 'x', 'y', 'error']
    """

    def __init__(self, scene: Scene) -> None:
        from repdiag.report.explorer.page import render

        self._scene, self._html, self.notes = scene, render(scene), scene.notes

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page as one HTML file, which needs no network.

        Args:
            path: Where to write it. The name must end in .html or .htm.

        Returns:
            The file's path.
        """
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"path must name an .html file, but is {str(file)!r}.")
        write_file(file, self._html)
        return file

    def to_frame(self) -> pd.DataFrame:
        """Every point, as a table.

        Returns:
            The columns `site`, `step`, `row` (in the codes), `heldout`, `x`, `y` and `error`, which is the
            operator's row error. Then those of `truth`, `answer`, `correct`, `adapted`, `adapted_correct`
            and `broken`, the rule that a generated answer broke, that are known.
        """
        scene, frames = self._scene, []
        rows = scene.rows[["row"]].assign(heldout=scene.rows["status"] == HELD_OUT)
        for site, views in scene.views.items():
            for step, view in sorted(views.items()):
                point = {"x": view.points[:, 0], "y": view.points[:, 1], "error": view.errors}
                frame = pd.DataFrame({"site": site, "step": step, **rows, **point, **scene.answers})
                frames.append(frame.sort_values("row"))
        return pd.concat(frames, ignore_index=True)

    def _repr_html_(self) -> str:
        # A frame of its own needs no notebook extension, and keeps the page's scripts from the notebook.
        return (
            f'<iframe title="Latents" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:820px;border:0" srcdoc="{html.escape(self._html)}"></iframe>'
        )

    def __repr__(self) -> str:
        scene = self._scene
        shown = f"Explorer({len(scene.rows):,} rows, sites={tuple(scene.views)}, steps={tuple(scene.steps)})"
        return "\n".join([shown, *(f"  {note}" for note in self.notes)])


class MeasuredRun(LoadedRun):
    """A run with the measurements of it that are still in memory, which `explore` need not take again."""

    def __init__(self, path: Path, taken: Taken) -> None:
        super().__init__(path)
        self.taken = taken


def explore(
    source: Diagnosis | LoadedRun | str | os.PathLike[str],
    *,
    inputs: Any = None,
    answers: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    correct: ArrayLike | None = None,
    adapted: ArrayLike | None = None,
    composition: str | None = None,
    sites: str | Sequence[str] | None = None,
    steps: int | Sequence[int] | None = None,
    max_rows: int = 20_000,
) -> Explorer:
    """An interactive page of the wholes' codes, which shows the rows that the model gets wrong.

    Each point is a row, placed by the first two principal components of its code. The page has controls for
    the site, the step and the colour, and filters to one combination or to the failures. It needs Bokeh.

    Args:
        source: A run, its folder, or a Diagnosis, whose untrained codes are step 0 and trained ones step 1.
        inputs: A text or an image for each of the n rows. By default, the Diagnosis's or the built-in task's.
        answers: The model's answers: [n] values, or an [n, k] array or table. A row's may be None or NaN.
            By default, those that the run or the Diagnosis has.
        truth: The true answers, in the same form. For a table of answers whose columns are parts or labels of
            the codes, those are the default.
        correct: [n] booleans, for answers that can be right without being equal to `truth`.
        adapted: The answers after adaptation, such as those of `adapt`, in the form of `answers`. Given
            alone, they join those default answers.
        composition: Which of a run's compositions to show. By default, the headline one.
        sites: Which sites to offer. By default, all.
        steps: Which steps to offer. By default, all. HE is measured once for each site at each step.
        max_rows: Beyond this many rows a sample is drawn, and the page says so. HE comes from all rows.

    Returns:
        An `Explorer`, which a notebook shows and `save` writes as one HTML file.

    Example:
        >>> import numpy as np
        >>> import repdiag
        >>> ids = np.array([(a, b) for a in range(4) for b in range(4)] * 2)
        >>> parts = [np.eye(4)[column] for column in ids.T]
        >>> whole = np.hstack(parts) + np.random.default_rng(0).normal(0, 0.1, (32, 8))
        >>> diagnosis = repdiag.diagnose(repdiag.Codes(parts, whole, ids), probes=False)
        >>> view = repdiag.explore(diagnosis, answers=ids.max(axis=1), truth=ids[:, 0])
        >>> int(view.to_frame()["correct"].sum())
        20
    """
    if importlib.util.find_spec("bokeh") is None:
        raise InputError("explore needs Bokeh, the extra `explore`. Run `pip install bokeh`.")
    require_count(max_rows, "max_rows", 2)
    if isinstance(source, Diagnosis):
        title = "Latents"
        engine, step_names = _open_diagnosis(source, composition)
    elif isinstance(source, str | os.PathLike):
        source = source if isinstance(source, MeasuredRun) else MeasuredRun(Path(source).expanduser(), {})
        title = f"Latents of {source.path.resolve().name}"
        engine, step_names = _open_run(source, composition)
    else:
        raise InputError(
            f"explore takes a run, its folder or a Diagnosis, but got a {type(source).__name__}. "
            "For Codes, call explore(diagnose(codes))."
        )
    headline = engine.plan.he
    chosen_steps = _chosen("steps", steps, list(step_names))
    last = engine.codes(headline.composition, chosen_steps[-1])
    chosen_sites = _chosen("sites", sites, list(last.sites))
    rows = choose_rows(last.heldout, max_rows)
    given = {"answers": answers, "truth": truth, "correct": correct, "adapted": adapted}
    answer_table = _answer_table(_answers(engine.evaluation.answers or Answers(), last, given), rows)

    notes = [_RECORDED] if isinstance(source, LoadedRun) and source.built_in else []
    if len(rows) < len(last):
        notes.append(_sample_note(last, rows))
    with working("explore"), torch.random.fork_rng(devices=[]):  # a data set may draw random numbers
        if inputs is None:
            shown = _own_previews(source, headline.composition, len(last), rows, notes)
        else:
            shown = previews(inputs, len(last), rows, stated=True)
        views = _views(engine, last, chosen_sites, chosen_steps, rows)
    if not all(images := shown.get("image", ())):
        notes.append(
            f"To keep the file small, a random {sum(map(bool, images)):,} of these rows have an image."
        )
    if {"answer", "adapted"} & set(answer_table) and not {"correct", "adapted_correct"} & set(answer_table):
        notes.append("No row is marked right or wrong. Pass the true answers as truth, or pass correct.")
    scene = Scene(
        title=title,
        notes=tuple(notes),
        rows=_row_table(last, rows, engine.evaluation).assign(**shown),
        answers=answer_table,
        labels={name: values[rows] for name, values in _labels(last).items()},
        steps={step: step_names[step] for step in chosen_steps},
        views=views,
        first_site=headline.site if headline.site in chosen_sites else chosen_sites[-1],
    )
    return Explorer(scene)


def _open_diagnosis(diagnosis: Diagnosis, composition: str | None) -> tuple[Engine, dict[int, str]]:
    """An engine whose evaluation has the answers, and what to call each step."""
    if composition is not None:
        raise InputError("composition is for runs. A Diagnosis has only one.")
    steps = {TRAINED: "trained"}
    if diagnosis.untrained_codes is not None:
        steps = {UNTRAINED: "untrained", **steps}
    engine = diagnosis._engine()
    forecast = engine.first("estimate", TRAINED).result
    engine.evaluation = Evaluation(answers=answers_record(with_correctness(diagnosis.codes), forecast))
    return engine, steps


def _open_run(run: MeasuredRun, composition: str | None) -> tuple[Engine, dict[int, str]]:
    """The same for a run. The engine's headline is of the composition to show."""
    name = run.plan.he.composition if composition is None else composition
    require_choice("composition", name, run.compositions)
    plan = run.plan.model_copy(update={"he": run.plan.at(name, run.plan.he.site)})
    evaluation = run.evaluation() if plan == run.plan else Evaluation()
    steps = {}
    for step in sorted(snapshot.step for snapshot in run.manifest.snapshots if snapshot.composition == name):
        steps[step] = f"{step} (untrained)" if step == run.untrained_step else str(step)
    if CONTROL_STEP in steps:  # which is no step of the training
        steps[CONTROL_STEP] = "untrained"
    return Engine(lambda _, step: run.codes(step, composition=name), plan, evaluation, run.taken), steps


def _answers(stored: Answers, codes: Codes, given: dict[str, Any]) -> Answers:
    """The user's answers in place of the stored ones. Adapted answers alone are added to those."""
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        return stored
    adds_to_stored = given.keys() == {"adapted"} and bool(stored.model or stored.correct)
    if "truth" not in given:
        labels, answered = _labels(codes), column_names(given.get("answers", given.get("adapted")))
        if answered and labels.keys() >= set(answered):
            given["truth"] = labels
        elif adds_to_stored and stored.true:
            given["truth"] = stored.true
    own = row_answers(len(codes), **given)
    if adds_to_stored:
        return replace(stored, adapted=own.adapted, adapted_correct=own.adapted_correct)
    return own


def _answer_table(answers: Answers, rows: np.ndarray) -> pd.DataFrame:
    columns = {}
    for field, entries in vars(answers).items():
        if entries:
            kind = "boolean" if field.endswith("correct") else "string"
            columns[_ANSWERS.get(field, field)] = pd.array(entries, kind)[rows]
    return pd.DataFrame(columns, index=range(len(rows)))


def _row_table(codes: Codes, rows: np.ndarray, evaluation: Evaluation) -> pd.DataFrame:
    """Each row's number, its side of the split, and its combination: "colour = red, shape = cube"."""
    names = codes.part_names if codes.groups.ndim == 2 else ("combination",)
    unused = {tuple(map(str, item.ids)) for item in evaluation.combinations if item.status == "unused"}
    table = []
    for row, ids in zip(rows, codes.groups[rows].reshape(len(rows), -1).astype(str).tolist(), strict=True):
        status = HELD_OUT if codes.heldout[row] else "not held out"
        if unused and status != HELD_OUT:
            status = UNUSED if tuple(ids) in unused else "trained on"
        words = ", ".join(f"{name} = {value}" for name, value in zip(names, ids, strict=True))
        table.append({"row": row, "status": status, "ids": ", ".join(ids), "combination": words})
    return pd.DataFrame(table)


def _views(
    engine: Engine, last: Codes, sites: list[str], steps: list[int], rows: np.ndarray
) -> dict[str, dict[int, View]]:
    """Each site at each step. `last` is the codes of the last step, whose orientation the others follow."""
    views: dict[str, dict[int, View]] = {site: {} for site in sites}
    later_points: dict[str, np.ndarray] = {}
    for step in reversed(steps):  # one step's codes in memory at a time
        codes = last if step == steps[-1] else engine.codes(engine.plan.he.composition, step)
        if not np.array_equal(codes.groups, last.groups) or not set(sites) <= set(codes.sites):
            raise InputError(f"Step {step} has other rows or sites than the last. Leave it out with steps.")
        for site in counted(sites):
            points, variance = project(codes.whole[site][rows], ~codes.heldout[rows], later_points.get(site))
            errors, caption = _errors(engine, codes, site, step)
            views[site][step] = View(points, variance, errors[rows], caption)
            later_points[site] = points
    return views


def _sample_note(codes: Codes, rows: np.ndarray) -> str:
    note = f"This is a random sample of {len(rows):,} of the {len(codes):,} rows"
    if codes.heldout.any():
        note += f", with {codes.heldout[rows].sum():,} of the {codes.heldout.sum():,} held out"
    return f"{note}. max_rows sets its size."


def _chosen(argument: str, wanted: Any, known: list[Any]) -> list[Any]:
    """Those of `known` that are wanted, in their own order."""
    if wanted is None:
        return known
    items = [wanted] if isinstance(wanted, str | numbers.Number) else list(wanted)
    for item in items or [wanted]:
        require_choice(argument, str(item), map(str, known))
    return [item for item in known if str(item) in map(str, items)]


def _errors(engine: Engine, codes: Codes, site: str, step: int) -> tuple[np.ndarray, str]:
    """Each row's error, from HE or, if it is held out, from transfer HE; and a caption with those two."""
    errors, sentences = np.full(len(codes), np.nan, np.float32), []
    for kind, scored in (("he", ~codes.heldout), ("he_transfer", codes.heldout)):
        if not scored.any():
            continue
        record = engine.first(kind, step, site)
        if (result := record.result) is None:
            sentences.append(f"{_KINDS[kind]}: {record.warnings[0]}")
            continue
        by_row = result.by_row["error"].to_numpy()  # transfer HE is given all rows, and HE only its own
        errors[scored] = by_row[scored] if kind == "he_transfer" else by_row
        sentences.append(f"{_KINDS[kind]} is {result.value:.3g}.")
    return errors, " ".join(sentences)


def _own_previews(
    source: Diagnosis | LoadedRun, composition: str, count: int, rows: np.ndarray, notes: list[str]
) -> dict[str, list[str]]:
    """The texts or images of a diagnosis or a built-in task, if it has any. It adds to the `notes`."""
    inputs = source._inputs if isinstance(source, Diagnosis) else None
    run = source if isinstance(source, LoadedRun) and source.built_in else None
    try:
        if run is not None:
            inputs = run.data(composition=composition, unused=True).whole
            if run.config["task"] == "relational":
                inputs = run.model().displays(inputs)[:, None]
                notes.append(_DRAWN_BY_THE_TRAINED_MODEL)
        return previews(inputs, count, rows, stated=False)
    except InputError as error:
        why = "" if run is None else f" {error}"  # a task's could not be made
        notes.append(f"There is no text or image to show for a row. Pass them as inputs.{why}")
        return {}


def _labels(codes: Codes) -> dict[str, np.ndarray]:
    """The labels, then each part's id and a tree's depth, where no label has that name."""
    ids = dict(zip(codes.part_names, codes.groups.T, strict=True)) if codes.groups.ndim == 2 else {}
    if codes.depth is not None:
        ids["depth"] = codes.depth
    return codes.labels | {name: values for name, values in ids.items() if name not in codes.labels}
