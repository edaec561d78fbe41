"""What `analyze` and `sweep` return."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repdiag.core.plots import Axes, bars
from repdiag.core.result import Result
from repdiag.report.terminal import Brief

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """A report on one run or on many, with its findings as words and as numbers.

    Attributes:
        report: The HTML file.
        summary: Everything that was measured, as JSON values.
        sentences: The findings in words.
        rows: The figures at the headline site, which `to_frame` gives as a table.
        warnings: Reasons to doubt them, and the runs that were left out.

    Example:
        >>> import tempfile, numpy as np, repdiag
        >>> left, right, noise = np.random.default_rng(0).normal(size=(3, 200, 4))
        >>> diagnosis = repdiag.diagnose(repdiag.Codes([left, right], left + right + noise, "rows"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     analysis = repdiag.analyze(diagnosis.save(folder, outcomes={"accuracy": 0.75}))
        >>> analysis.rows[0]
        {'measure': 'accuracy', 'value': 0.75}
    """

    report: Path
    summary: dict[str, Any]
    sentences: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    warnings: tuple[str, ...] = ()
    _brief: Brief | None = None  # what to print, if not the first sentences and rows

    def to_frame(self) -> "pd.DataFrame":
        """The headline figures: a row for each measure of a run, or for each regression of a study."""
        import pandas as pd  # here, since a report that is current is returned without it

        return pd.DataFrame(list(self.rows))

    def _draw(self, ax: Axes) -> None:
        frame = self.to_frame()
        numbers = frame.select_dtypes("number")
        if not numbers.empty:
            words = frame.select_dtypes(exclude="number").astype(str)
            names = [" ~ ".join(row) for row in words.to_numpy()]
            bars(ax, names, list(numbers.iloc[:, 0]), xlabel=numbers.columns[0])

    def __repr__(self) -> str:
        brief = self._brief
        if brief is None:
            table = self.to_frame().to_string(
                index=False, max_rows=6, float_format="{:.3g}".format, na_rep=""
            )
            brief = Brief(self.sentences, table.splitlines() if self.rows else [])
        return brief.text(f"Report: {self.report}")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
