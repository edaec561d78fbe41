"""What `analyze` and `sweep` return."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.plots import bars
from repdiag.core.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """report: the HTML file. summary: everything measured, as JSON values.
    sentences: the findings in words. rows: the headline figures, which `to_frame` gives as a table."""

    report: Path
    summary: dict[str, Any]
    sentences: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    warnings: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.rows))

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame()
        numbers = frame.select_dtypes("number")
        if not numbers.empty:
            names = [" ~ ".join(row) for row in frame.select_dtypes(exclude="number").astype(str).to_numpy()]
            bars(ax, names, list(numbers.iloc[:, 0]), xlabel=numbers.columns[0])

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.3g}".format, na_rep="")
        return "\n\n".join(
            ["\n".join(self.sentences), *([table] if self.rows else []), f"Report: {self.report}"]
        )
