"""The exhibits that several tasks show."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from repdiag.instrument.audits.frequency_reliance import FrequencyReliance
from repdiag.runs.evaluation import Curves, Heatmap, Place


def heldout_map(
    cells: Sequence[Sequence[Any]],
    exact: Mapping[Any, float],
    status: Callable[[Any], str | None],
    text: Callable[[float], str],
    **labels: Any,
) -> Heatmap:
    """Each cell's accuracy: outlined if held out, in brackets if unused. `labels` are the Heatmap's."""
    notes = {c: f"({text(share)})" if status(c) == "unused" else text(share) for c, share in exact.items()}
    return Heatmap(
        values=np.array([[exact.get(cell, np.nan) for cell in row] for row in cells], float),
        notes=[[notes.get(cell, "") for cell in row] for row in cells],
        marked=[[status(cell) == "heldout" for cell in row] for row in cells],
        **labels,
    )


def reliance_curves(
    title: str,
    caption: str,
    results: Mapping[str, tuple[FrequencyReliance | None, Sequence[str]]],
    bands: Mapping[str, str],
    place: Place = "outcomes",
) -> Curves:
    """A line for each named (result, warnings) and each of `bands`: {field: what it adds to the name}."""
    caption += "".join(f" For {name}: {note}" for name, (_, notes) in results.items() for note in notes)
    lines = {
        name + suffix: list(zip(result.cutoffs, getattr(result, band), strict=True))
        for name, (result, _) in results.items()
        for band, suffix in bands.items()
        if result is not None
    }
    return Curves(title, caption, lines, "cutoff (cycles per pixel)", "accuracy", place)
