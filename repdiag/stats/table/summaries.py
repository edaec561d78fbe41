"""Rows that are no runs: totals, subtotals and blocks of statistics.

Two signs mark such a row, in any language: its label is unlike those of the other rows, and its measures
are a statistic of theirs. A row that shows both is left out. One that shows only one is pointed out.
"""

import functools
import itertools
import re

import numpy as np
import pandas as pd

from repdiag.core.errors import some, warn
from repdiag.stats.table.columns import as_text
from repdiag.stats.table.numerals import number

# These words count as labels even where every row has a name of its own, and say which statistic to expect.
_USUAL_WORDS = (
    r"(?i)^(?:(?P<sum>(?:.* |sub)?totals?|sum|summe|gesamt)|(?P<mean>mean|average|avg|all)|(?P<median>median)"
    r"|(?P<std>std|sd|stdev)|(?P<other>sem|var|count|min|max|unique|top|freq|\d\d%)):?$"
)
_LONGEST_BLOCK = 16  # rows of statistics
_MOST_FAILURES = 50
_FEWEST_RUNS = 5  # above a summary that has no label
_PLAIN, _SPREADS = ("mean", "sum", "median", "min", "max", "count"), ("std", "sem", "var")
_COMPUTED = {"mean", "sum", *_SPREADS}  # the other statistics are values that a run has too
_BY_CHANCE = 0.002
_ROWS_FOR_DIGITS = 50


class Runs:
    """The measures of some runs, to tell whether a row is a statistic of them, as far as its digits go.

    values: [runs, columns] floats, with NaN where one is missing.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def statistics_equal_to(self, row: np.ndarray) -> set[str]:
        """The names of the statistics that `row` equals in all of the columns that it fills."""
        filled = ~np.isnan(row)
        if not filled.any() or (~np.isnan(self.values[:, filled])).sum(axis=0).min() < 2:
            return set()
        # A statistic may have been taken before the runs' own values were rounded.
        tolerance = np.maximum(_last_digit(row), self._last_digit / 2)
        equal = set()
        for name, statistic in self._statistics:
            allowed = tolerance * (len(self.values) if name == "sum" else 1)
            if (np.abs(statistic - row) <= allowed)[filled].all():
                equal.add(name)
        return equal

    def could_hold(self, row: np.ndarray) -> bool:
        """Whether one more run might well have these values: one has them, or the digits are too few."""
        filled = ~np.isnan(row)
        values, row, step = self.values[:, filled], row[filled], _last_digit(row[filled])
        if (np.abs(values - row) < step / 2).all(axis=1).any():
            return True
        step = np.maximum(step, self._last_digit[filled])
        spread = np.maximum(np.nanstd(values, axis=0), step)
        distance = (row - np.nanmean(values, axis=0)) / spread
        chance = 2 * step * np.exp(-(distance**2) / 2) / (spread * np.sqrt(2 * np.pi))
        return bool(chance.prod() > _BY_CHANCE)

    @functools.cached_property
    def _statistics(self) -> list[tuple[str, np.ndarray]]:
        runs = pd.DataFrame(self.values)
        with np.errstate(over="ignore", invalid="ignore"):
            statistics = [(name, getattr(runs, name)()) for name in _PLAIN]
            statistics += [(name, getattr(runs, name)(ddof=ddof)) for name in _SPREADS for ddof in (0, 1)]
        return [(name, statistic.to_numpy(float)) for name, statistic in statistics]

    @functools.cached_property
    def _last_digit(self) -> np.ndarray:
        """For each column, the worth of the last digit that its values are printed to."""
        return 10.0 ** -_decimals(self.values[:_ROWS_FOR_DIGITS]).max(axis=0)


def runs_only(
    table: pd.DataFrame, measures: list[bool], mark: str = ".", is_runs_csv: bool = False
) -> pd.DataFrame:
    """`table` without its summary rows. It warns of those, and of doubtful rows.

    Args:
        measures: Which columns hold the outcome and the predictors.
        mark: The decimal mark of cells that are text.
        is_runs_csv: Whether repdiag wrote the table, in which case a run may have any name.
    """
    index = as_text(table.index.to_series().reset_index(drop=True))
    table = table.reset_index(drop=True)
    first_column, last = as_text(table.iloc[:, 0]), len(table) - 1
    values = _as_numbers(table.loc[:, measures], mark)
    text_columns = table.select_dtypes(exclude="number")

    summaries: set[int] = set()
    doubts: dict[int, str] = {}
    for labels in [index, *(as_text(column) for _, column in text_columns.items())]:
        is_first = labels.equals(first_column)
        names_rows = labels is index or is_first
        if not names_rows and pd.to_numeric(labels[labels != ""], errors="coerce").notna().all():
            continue
        named = _named_statistics(labels)
        unlike = _unlike_the_others(labels, blanks=names_rows)
        summaries |= _summaries(labels, named, unlike, values)
        if is_runs_csv:
            continue
        if last in named and (labels == labels[last]).sum() == 1:
            if is_first and "total" in labels[last].lower():
                summaries.add(last)
            elif number(labels[last]) is None:
                doubts[last] = labels[last]
        if names_rows:
            doubts |= labels[unlike & ~_shapes(labels).duplicated(keep=False) & (labels != "")].to_dict()

    if summaries:
        warn([f"Left out as summaries: row {', '.join(str(row + 1) for row in sorted(summaries))}."])
    doubtful = [f"row {row + 1} is labelled {doubts[row]!r:.60}" for row in sorted(doubts.keys() - summaries)]
    if doubtful:
        verb = "was" if len(doubtful) == 1 else "were"
        warn([f"Unlike the other rows, {some(doubtful)} and {verb} kept. Delete any that is no run."])
    if not summaries and not doubtful:
        warn(_unlabelled_footer(table, values, mark))
    return table.drop(list(summaries)).reset_index(drop=True)


def _as_numbers(columns: pd.DataFrame, mark: str) -> np.ndarray:
    """[rows, columns] floats, with NaN for text and for whatever is missing or infinite."""
    values = np.empty(columns.shape)
    for position, (_, column) in enumerate(columns.items()):
        cells = as_text(column)
        readings = {cell: number(cell, mark) for cell in cells.unique()}
        values[:, position] = cells.map(readings).astype(float)
    return np.where(np.isfinite(values), values, np.nan)


def _named_statistics(labels: pd.Series) -> dict[int, str]:
    """The rows that are labelled with one of the usual words, each with the statistic that it names."""
    matches = {label: re.match(_USUAL_WORDS, label) for label in labels.unique()}
    statistics = {label: match.lastgroup for label, match in matches.items() if match}
    return labels.map(statistics).dropna().to_dict()


def _shapes(labels: pd.Series) -> pd.Series:
    """The labels with # for each number, so that "Run 7" and "Run 12" are alike."""
    return labels.str.replace(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", "#", regex=True)


def _unlike_the_others(labels: pd.Series, *, blanks: bool) -> pd.Series:
    """Which labels are of a much rarer kind than the typical row's. Empty ones count only with `blanks`."""
    shapes = _shapes(labels)
    # Generated names, such as "sunny-wave-12", have nothing in common but that they hold a number.
    numbered = shapes.mask(shapes.str.contains("#"), "#")
    unlike = pd.Series(False, labels.index)
    for kinds in (shapes, numbered):
        frequency = kinds.map(kinds.value_counts())
        unlike |= frequency < frequency.median() / 2
    return unlike if blanks else unlike & (labels != "")


def _summaries(labels: pd.Series, named: dict[int, str], unlike: pd.Series, values: np.ndarray) -> set[int]:
    """The rows that one column labels as special, and whose measures bear that out."""
    special = unlike.to_numpy().copy()
    special[list(named)] = True
    summaries: set[int] = set()
    of_runs: set[str] = set()  # a label that a run also has, as in pooling = "mean", is a setting
    for is_special, stretch in itertools.groupby(range(len(labels)), special.__getitem__):
        if not is_special:
            continue
        block = list(stretch)
        words = set(labels[block])
        may_summarize = len(block) == len(words) <= _LONGEST_BLOCK and not words <= of_runs
        # After many failures the column is one of notes, and only the table's end is worth checking.
        if may_summarize and (len(of_runs) < _MOST_FAILURES or block[-1] == len(labels) - 1):
            summaries |= _statistics_in(block, named, values, special, summaries)
        of_runs.update(labels[row] for row in block if row not in summaries)
    return {row for row in summaries if labels[row] not in of_runs}


def _statistics_in(
    block: list[int], named: dict[int, str], values: np.ndarray, special: np.ndarray, earlier: set[int]
) -> set[int]:
    """The rows of `block` that summarize all the runs, those above, or those since the `earlier` summaries.

    The block may open with runs that have odd names, so each of its rows is tried as the first summary.
    """
    position = np.arange(len(values))
    not_summary = ~np.isin(position, list(earlier))
    since_last = position > max(earlier, default=-1)
    best: list[int] = []
    for skipped, start in enumerate(block):
        above = not_summary & (position < start)
        spans = [Runs(values[rows]) for rows in (above | (~special & (position > start)), above & since_last)]
        rows = block[skipped:]
        matching = [row for row in rows if any(runs.statistics_equal_to(values[row]) for runs in spans)]
        convincing = any(
            _is_convincing(values[row], named.get(row), runs) for row in matching for runs in spans
        )
        if convincing and len(matching) >= len(best):
            best, first = matching, start
    if not best:
        return set()
    # Under the last run, rows such as "95% CI" go with the statistics that can be checked.
    ends_table = block[-1] == len(values) - 1
    return {row for row in block if row >= first and (row <= best[-1] or ends_table or row in named)}


def _is_convincing(row: np.ndarray, named: str | None, runs: Runs) -> bool:
    """Whether the row is the statistic that it is named for, or one that a run would hardly hit by chance."""
    statistics = runs.statistics_equal_to(row)
    return bool(statistics) and (named in statistics or not runs.could_hold(row))


def _unlabelled_footer(table: pd.DataFrame, measures: np.ndarray, mark: str) -> list[str]:
    """A warning if one of the last rows is a statistic of the rows above, in every column of numbers."""
    for start in range(max(_FEWEST_RUNS, len(table) - _LONGEST_BLOCK), len(table)):
        runs = Runs(measures[:start])
        for row in range(start, len(table)):
            # The last run of a sweep may well hold the largest seed and the best score.
            statistics = runs.statistics_equal_to(measures[row]) & _COMPUTED
            if not statistics or runs.could_hold(measures[row]):
                continue
            numbers = _as_numbers(table, mark)
            if statistics & Runs(numbers[:start]).statistics_equal_to(numbers[row]):
                return [
                    f"Row {row + 1} is the {min(statistics)} of rows 1 to {start}, but has no label, and was "
                    f"kept. If the rows from {start + 1} on are summaries, delete them."
                ]
    return []


def _last_digit(row: np.ndarray) -> np.ndarray:
    """The worth of each value's last digit. 0.5 may be short for 0.50, and float32 keeps six digits."""
    return np.fmax(10.0 ** -np.maximum(_decimals(row), 2), 1e-6 * np.abs(row))


def _decimals(values: np.ndarray) -> np.ndarray:
    counts = [len(np.format_float_positional(value).partition(".")[2]) for value in values.flat]
    return np.array(counts, int).reshape(values.shape)
