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
from repdiag.runs.evaluation import Curves, Evaluation, Heatmap, Place


def heldout_map(
    cells: Sequence[Sequence[Any]], exact: Mapping[Any, float], status: Mapping[Any, str], **labels: Any
) -> Heatmap:
    """Each cell's accuracy: outlined if held out, in brackets if unused. `labels` are the Heatmap's."""
    notes = {}
    for cell, share in exact.items():
        percent = f"{100 if share == 1 else min(100 * share, 99):.0f}"  # 100 says that nothing failed
        notes[cell] = f"({percent})" if status.get(cell) == "unused" else percent
    if "unused" in map(status.get, exact):
        labels["caption"] += " Pairs in brackets were neither trained on nor held out."
    return Heatmap(
        values=np.array([[exact.get(cell, np.nan) for cell in row] for row in cells], float),
        notes=[[notes.get(cell, "") for cell in row] for row in cells],
        marked=[[status.get(cell) == "heldout" for cell in row] for row in cells],
        **labels,
    )


def reliance_curves(
    title: str,
    caption: str,
    results: Mapping[str, FrequencyReliance],
    bands: Mapping[str, str],
    place: Place = "outcomes",
) -> Curves:
    """A line for each named result and each of `bands`: {field: what it adds to the name}."""
    lines = {}
    for name, result in results.items():
        for note in result.warnings:
            caption += f" For {name}: {note}"
        for band, suffix in bands.items():
            lines[name + suffix] = list(zip(result.cutoffs, getattr(result, band), strict=True))
    return Curves(title, caption, lines, "cutoff (cycles per pixel)", "accuracy", place)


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
