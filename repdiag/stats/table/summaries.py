"""Rows that are no runs: totals, subtotals and blocks of statistics."""

import numpy as np
import pandas as pd

from repdiag.core.errors import warn
from repdiag.stats.table.columns import as_text
from repdiag.stats.table.numerals import number

_LABEL = (
    r"(?i)^(?:(?P<sum>(?:.* |sub)?totals?|sum|summe|gesamt)|(?P<mean>mean|average|avg|all)|(?P<median>median)"
    r"|(?P<std>std|sd|stdev)|(?P<other>sem|var|count|min|max|unique|top|freq|\d\d%)):?$"
)


def runs_only(table: pd.DataFrame, measures: list[bool], mark: str = ".", ours: bool = False) -> pd.DataFrame:
    """`table` without the rows that are labelled as statistics, where the measures' columns bear that out."""
    labels = [table.index.to_series(), *(cells for _, cells in table.select_dtypes(exclude="number").items())]
    table, dropped = table.reset_index(drop=True), set[int]()
    text = pd.DataFrame(table.loc[:, measures].to_numpy(object))
    for cells in (as_text(column.reset_index(drop=True)) for column in labels):
        named = cells.str.extract(_LABEL).dropna(how="all").notna().idxmax(axis=1)
        if len(named) and _borne_out(named, cells, text.map(lambda x: number(str(x), mark)).astype(float)):
            dropped |= set(named.index)
        elif not ours and len(table) - 1 in named.index and (cells == (word := cells.iloc[-1])).sum() == 1:
            if "total" in word.lower() and cells.equals(as_text(table.iloc[:, 0])):
                dropped.add(len(table) - 1)
            elif number(word) is None:
                warn([f"The last row is labelled {word!r} and was kept. Delete it if it is a summary."])
    if dropped:
        warn([f"Left out as summaries: row {', '.join(str(row + 1) for row in sorted(dropped))}."])
    return table.drop(list(dropped)).reset_index(drop=True)


def _borne_out(statistics: pd.Series, cells: pd.Series, numbers: pd.DataFrame) -> bool:
    """Whether each block of labelled rows has a true statistic of all runs, or of those since the last."""
    runs, start = numbers.drop(statistics.index), 0

    def holds(row: pd.Series, statistic: str, span: pd.DataFrame) -> bool:
        digits = np.clip([len(np.format_float_positional(x).partition(".")[2]) for x in row], 2, 6)
        rounding = 10.0**-digits * (len(span) if statistic == "sum" else 1)
        return len(row) > 0 and len(span) > 1 and all(abs(span[row.index].agg(statistic) - row) <= rounding)

    for _, block in statistics.groupby(statistics.index - np.arange(len(statistics))):
        if cells[block.index].duplicated().any() or not any(
            holds(numbers.loc[row].dropna(), statistic, span)
            for row, statistic in block[block != "other"].items()
            for span in (runs, runs.loc[start : block.index[0]])
        ):
            return False
        start = block.index[-1]
    return True
