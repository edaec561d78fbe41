"""What every result has in common: a readable repr, an HTML view, a table and a plot."""

import dataclasses
import html
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from repdiag.core.plots import Axes

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """Base of the result records.

    Subclasses are `@dataclass(frozen=True, repr=False, eq=False)` with a `warnings` field, and
    define `to_frame` and `_draw`. The repr shows every field that is short and not `field(repr=False)`.
    """

    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """The result as a table."""
        raise NotImplementedError

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the result.

        Args:
            ax: The Matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.
        """
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        self._draw(ax)
        return ax

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = []
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if not field.repr or field.name == "warnings":
                continue
            text = _brief(getattr(self, field.name))
            if text is not None:
                shown.append(f"{field.name}={text}")
        head = f"{type(self).__name__}({', '.join(shown)})"
        notes = [f"  warning: {sentence}" for sentence in self.warnings]
        return "\n".join([head, *notes])

    def _repr_with(self, frame: "pd.DataFrame") -> str:
        """The repr, with a table between its fields and its warnings."""
        head, *notes = Result.__repr__(self).split("\n")
        table = frame.to_string(index=False, float_format="{:.4g}".format, na_rep="")
        return "\n".join([head, table, *notes])

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(float_format="{:.4g}".format, max_rows=60, na_rep="", index=False)
        notes = "".join(f"<p>Warning: {html.escape(sentence)}</p>" for sentence in self.warnings)
        return f"<div><b>{type(self).__name__}</b>{table}{notes}</div>"


def _brief(value: Any) -> str | None:
    """A short text for `value`, or None for something too long for one line."""
    if value is None or isinstance(value, str):
        return repr(value)
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return f"{float(value):.4g}"
    if isinstance(value, tuple | list) and len(value) <= 6:
        return f"({', '.join(_brief(item) or '...' for item in value)})"
    if isinstance(value, Mapping) and len(value) <= 6:
        return "{" + ", ".join(f"{key!r}: {_brief(item) or '...'}" for key, item in value.items()) + "}"
    return None
