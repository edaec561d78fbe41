"""The exhibits that several tasks show."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from repdiag.core.errors import attempt
from repdiag.instrument.audits import frequency_sensitivity as sensitivity
from repdiag.instrument.audits.frequency_reliance import FrequencyReliance
from repdiag.instrument.precision import without_autocast
from repdiag.runs.evaluation import Curves, Evaluation, Heatmap, percent

AxisValues = Mapping[str, Sequence[Any]]  # the title and the values of the rows, and then of the columns


def heldout_map(
    title: str, caption: str, axes: AxisValues, exact: Mapping[Any, float], status: Mapping[Any, str]
) -> Heatmap:
    """The accuracy of each (row's value, column's value): outlined if held out, in brackets if unused."""
    (row_title, rows), (column_title, columns) = axes.items()
    cells = [[(row, column) for column in columns] for row in rows]
    notes = {}
    for cell, share in exact.items():
        notes[cell] = f"({percent(share)})" if status.get(cell) == "unused" else percent(share)
    if "unused" in map(status.get, exact):
        caption += " Pairs in brackets were neither trained on nor held out."
    return Heatmap(
        title,
        caption,
        values=np.array([[exact.get(cell, np.nan) for cell in row] for row in cells], float),
        rows=list(map(str, rows)),
        columns=list(map(str, columns)),
        row_title=row_title,
        column_title=column_title,
        value_title="exact accuracy",
        notes=[[notes.get(cell, "") for cell in row] for row in cells],
        marked=[[status.get(cell) == "heldout" for cell in row] for row in cells],
    )


def reliance_curves(subject: str, results: Mapping[str, FrequencyReliance]) -> Curves:
    """Two lines for each named result. `subject` says whose accuracy they show."""
    caption = f"{subject} with only the frequencies up to, or above, each cutoff."
    lines = {}
    for name, result in results.items():
        lines[f"{name}, low-passed"] = list(zip(result.cutoffs, result.low_pass, strict=True))
        lines[f"{name}, high-passed"] = list(zip(result.cutoffs, result.high_pass, strict=True))
        for note in result.warnings:
            caption += f" For {name}: {note}"
    return Curves("Frequency reliance", caption, lines, "cutoff (cycles per pixel)", "accuracy", "spectra")


def model_texture(
    model: nn.Module, images: Tensor, sites: Sequence[str], headline: str, subject: str
) -> Evaluation:
    """A line for each site, and `headline`'s texture share. `subject` names the model and images."""
    with without_autocast(images.device):
        result, notes = attempt(
            lambda: sensitivity.frequency_sensitivity(
                model, images, sites, batch_size=len(images), check=False
            )
        )
    share, lines, caption = math.nan, {}, [subject]
    if result is not None:
        share = result.texture_share[headline]
        lines = {
            label: list(zip(result.frequency.tolist(), curve.tolist(), strict=True))
            for label, curve in sensitivity.profiles(result).items()
        }
        caption.append(
            "Faint noise of equal energy is added in one band of frequencies at a time, and each line shows "
            "how far that moves a site's code. In brackets is the site's texture share: the part of its "
            f"sensitivity above {result.cutoff} cycles per pixel. A site that treats all frequencies alike "
            f"is flat at 1, with {result.baseline:.0%}. The run's model_texture_share is that of {headline}."
        )
    titles = sensitivity.X_TITLE, sensitivity.Y_TITLE
    curves = Curves("Frequency sensitivity", " ".join([*caption, *notes]), lines, *titles, "spectra")
    return Evaluation(diagnostics={"model_texture_share": share}, exhibits=[curves])
