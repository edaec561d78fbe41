"""`explore`: an interactive view of a run's or a diagnosis's latents."""

import functools
import html
import importlib.util
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, require_choice, require_count
from repdiag.core.files import write_file
from repdiag.report.explorer.inputs import previews, shortened
from repdiag.report.explorer.scene import Scene, View, choose_rows, project
from repdiag.runs.evaluation import Evaluation, Measure
from repdiag.workflows.diagnose import Diagnosis
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.measure.engine import Engine

_KINDS = {"he": "HE", "he_transfer": "Transfer HE"}


class Explorer:
    """The view. A notebook shows it, and `save` writes it as one file that needs no network.

    notes: what the page says under the plot, such as that it shows a sample.
    """

    def __init__(self, scene: Scene) -> None:
        from repdiag.report.explorer.page import render

        self._scene, self._html, self.notes = scene, render(scene), scene.notes

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the HTML file, and return its path."""
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"path must name an .html file, but is {str(file)!r}.")
        write_file(file, self._html)
        return file

    def to_frame(self) -> pd.DataFrame:
        """Every point: its `site`, `step`, `row` in the codes, `heldout`, `x`, `y` and `error`."""
        scene = self._scene
        frames = [
            pd.DataFrame(
                {"site": site, "step": step, "row": scene.rows, "heldout": scene.heldout}
                | {"x": view.points[:, 0], "y": view.points[:, 1], "error": view.errors}
            ).sort_values("row")
            for site, views in scene.views.items()
            for step, view in sorted(views.items())
        ]
        return pd.concat(frames, ignore_index=True)

    def _repr_html_(self) -> str:
        # A frame of its own needs no notebook extension, and keeps the page's scripts from the notebook.
        return (
            f'<iframe title="Latents" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:760px;border:0" srcdoc="{html.escape(self._html)}"></iframe>'
        )

    def __repr__(self) -> str:
        scene = self._scene
        shown = f"Explorer({len(scene.rows):,} rows, sites={tuple(scene.views)}, steps={tuple(scene.steps)})"
        return "\n".join([shown, *(f"  {note}" for note in self.notes)])


@dataclass(frozen=True)
class _Source:
    """A run or a diagnosis, as the explorer reads it."""

    title: str
    steps: dict[int, str]
    codes: Callable[[int], Codes]
    measure: Callable[[str], Measure]
    headline: str | None
    inputs: Callable[[], Any]  # gives None if there are none
    about_inputs: tuple[str, ...] = ()
    measured: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)  # {(kind, step): by site}


def explore(
    source: Diagnosis | LoadedRun | str | os.PathLike[str],
    *,
    inputs: Any = None,
    composition: str | None = None,
    sites: str | Sequence[str] | None = None,
    steps: int | Sequence[int] | None = None,
    max_rows: int = 20_000,
) -> Explorer:
    """The wholes' codes on their two principal components, with controls for the site, step and colour.

    source: a run, its folder, or a Diagnosis, whose untrained codes are step 0 and trained ones step 1.
    inputs: a text or an image for each row, to show on hovering. By default they are those of the Diagnosis
        or of the built-in task.
    composition: which of a run's compositions; by default the headline one.
    sites, steps: which to offer; by default all. HE is measured once for each site at each step.
    max_rows: beyond this many rows a sample is drawn, and the page says so. Errors come from all rows.
    """
    if importlib.util.find_spec("bokeh") is None:
        raise InputError("explore needs Bokeh, the extra `explore`. Run `pip install bokeh`.")
    require_count(max_rows, "max_rows", 2)
    if isinstance(source, Diagnosis):
        if composition is not None:
            raise InputError("composition is for runs. A Diagnosis has only one.")
        opened = _from_diagnosis(source)
    elif isinstance(source, str | os.PathLike):
        opened = _from_run(LoadedRun(Path(source).expanduser()), composition)
    else:
        raise InputError(
            f"explore takes a run, its folder or a Diagnosis, but got a {type(source).__name__}. "
            "For Codes, call explore(diagnose(codes))."
        )
    chosen_steps = _chosen("steps", steps, list(opened.steps))
    last = opened.codes(chosen_steps[-1])
    chosen_sites = _chosen("sites", sites, list(last.sites))
    rows = choose_rows(last.heldout, max_rows)

    views: dict[str, dict[int, View]] = {site: {} for site in chosen_sites}
    later: dict[str, np.ndarray] = {}
    for step in reversed(chosen_steps):  # one step's codes in memory at a time
        codes = last if step == chosen_steps[-1] else opened.codes(step)
        if not np.array_equal(codes.groups, last.groups) or not set(chosen_sites) <= set(codes.sites):
            raise InputError(f"Step {step} has other rows or sites than the last. Leave it out with steps.")
        for site in chosen_sites:
            points, variance = project(codes.whole[site][rows], ~codes.heldout[rows], later.get(site))
            errors, caption = _errors(opened, codes, site, step)
            views[site][step], later[site] = View(points, variance, errors[rows], caption), points

    with torch.random.fork_rng(devices=[]):  # a data set's transforms may draw random numbers
        texts, images, about_inputs = _previews(opened, inputs, len(last), rows)
    sampled = (
        f"This is a random sample of {len(rows):,} of the {len(last):,} rows, with "
        f"{last.heldout[rows].sum():,} of the {last.heldout.sum():,} held out. max_rows sets its size."
    )
    return Explorer(
        Scene(
            title=opened.title,
            notes=(*[sampled] * (len(rows) < len(last)), *about_inputs),
            rows=rows,
            heldout=last.heldout[rows],
            combinations=_combinations(last, rows),
            labels={name: values[rows] for name, values in _labels(last).items()},
            texts=texts,
            images=images,
            steps={step: opened.steps[step] for step in chosen_steps},
            views=views,
            first_site=opened.headline if opened.headline in views else chosen_sites[-1],
        )
    )


def _from_diagnosis(diagnosis: Diagnosis) -> _Source:
    he, before = next(iter(diagnosis.he.values())), diagnosis.untrained_codes
    return _Source(
        "Latents",
        {1: "trained"} if before is None else {0: "untrained", 1: "trained"},
        lambda step: diagnosis.codes if step or before is None else before,
        lambda site: Measure(composition="whole", site=site, operator=he.operator, holdout=he.holdout),
        None,
        lambda: diagnosis._inputs,
        measured={
            ("he", 0): diagnosis.untrained,
            ("he", 1): diagnosis.he,
            ("he_transfer", 1): diagnosis.transfer,
        },
    )


def _from_run(run: LoadedRun, composition: str | None) -> _Source:
    name = run.plan.he.composition if composition is None else composition
    require_choice("composition", name, run.compositions)
    snapshots = sorted((s.step, s.untrained) for s in run.manifest.snapshots if s.composition == name)
    draws = run.built_in and run.config["task"] == "relational"

    def inputs() -> Any:
        whole = run.data(composition=name, unused=True).whole if run.built_in else None
        return run.model().displays(whole)[:, None] if draws else whole

    return _Source(
        f"Latents of {run.path.resolve().name}",
        {step: f"{step}{' (untrained)' * untrained}" for step, untrained in snapshots},
        functools.partial(run.codes, composition=name),
        functools.partial(run.plan.at, name),
        run.plan.he.site,
        inputs,
        ("At every step, a row's image is what the trained model draws for it.",) * draws,
    )


def _chosen(argument: str, wanted: Any, known: list[Any]) -> list[Any]:
    """Those of `known` that are wanted, in their own order."""
    if wanted is None:
        return known
    items = [wanted] if isinstance(wanted, str | numbers.Number) else list(wanted)
    for item in items or [wanted]:
        require_choice(argument, str(item), map(str, known))
    return [item for item in known if str(item) in map(str, items)]


def _errors(source: _Source, codes: Codes, site: str, step: int) -> tuple[np.ndarray, str]:
    """Each row's error, from HE or, if it is held out, from transfer HE; and a caption with those two."""
    measure = source.measure(site)
    engine = Engine(lambda *_: codes, measure, Evaluation({}))
    errors, sentences = np.full(len(codes), np.nan, np.float32), []
    for kind, scored in (("he", ~codes.heldout), ("he_transfer", codes.heldout)):
        if not scored.any():
            continue
        if (result := source.measured.get((kind, step), {}).get(site)) is None:
            record = next(r for r in engine.take(measure, step, [kind]) if r.column == kind)
            if (result := record.result) is None:
                sentences.append(f"{_KINDS[kind]}: {record.warnings[0]}")
                continue
        found = result.by_row["error"].to_numpy()  # transfer HE is given all rows, and HE only its own
        errors[scored] = found[scored] if kind == "he_transfer" else found
        sentences.append(f"{_KINDS[kind]} is {result.value:.3g}.")
    return errors, " ".join(sentences)


def _previews(
    source: _Source, inputs: Any, count: int, rows: np.ndarray
) -> tuple[list[str], list[str], tuple[str, ...]]:
    """Texts, images, and what to say of them. Only inputs that the user asked to see can be an error."""
    notes: tuple[str, ...] = ()
    if inputs is not None:
        texts, images = previews(inputs, count, rows, stated=True)
    else:
        none = "There is no text or image to show for a row. Pass them as inputs."
        try:
            found = source.inputs()
        except InputError as error:
            return [], [], (f"{none} {error!s}",)
        try:
            texts, images = previews(found, count, rows, stated=False)
        except InputError:
            return [], [], (none,)
        notes = source.about_inputs
    if not all(images):
        notes += (
            f"To keep the file small, a random {sum(map(bool, images)):,} of these rows have an image.",
        )
    return texts, images, notes


def _labels(codes: Codes) -> dict[str, np.ndarray]:
    """The labels, then each part's id and a tree's depth, where no label has that name."""
    ids = dict(zip(codes.part_names, codes.groups.T, strict=True)) if codes.groups.ndim == 2 else {}
    if codes.depth is not None:
        ids["depth"] = codes.depth
    return codes.labels | {name: values for name, values in ids.items() if name not in codes.labels}


def _combinations(codes: Codes, rows: np.ndarray) -> list[str]:
    names = codes.part_names if codes.groups.ndim == 2 else ("combination",)
    return [
        ", ".join(f"{name} = {shortened(str(value), 80)}" for name, value in zip(names, ids, strict=True))
        for ids in codes.groups[rows].reshape(len(rows), -1).tolist()
    ]
