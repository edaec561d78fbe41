"""Whether a row of a table is a statistic of other rows, as far as its printed digits tell."""

import functools

import numpy as np
import pandas as pd

COMPUTED = {"mean", "sum", "std", "sem", "var"}  # the other statistics are values that a run has too
_BY_CHANCE = 0.002
_ROWS_FOR_DIGITS = 50


class Runs:
    """The measures of some runs, as [runs, columns] floats with NaN where one is missing."""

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
            plain = [
                (name, getattr(runs, name)()) for name in ("mean", "sum", "median", "min", "max", "count")
            ]
            spreads = [(name, getattr(runs, name)(ddof=k)) for name in ("std", "sem", "var") for k in (0, 1)]
        return [(name, statistic.to_numpy(float)) for name, statistic in plain + spreads]

    @functools.cached_property
    def _last_digit(self) -> np.ndarray:
        """For each column, the worth of the last digit that its values are printed to."""
        return 10.0 ** -_decimals(self.values[:_ROWS_FOR_DIGITS]).max(axis=0)


def _last_digit(row: np.ndarray) -> np.ndarray:
    """The worth of each value's last digit. 0.5 may be short for 0.50, and float32 keeps six digits."""
    return np.fmax(10.0 ** -np.maximum(_decimals(row), 2), 1e-6 * np.abs(row))


def _decimals(values: np.ndarray) -> np.ndarray:
    counts = [len(np.format_float_positional(value).partition(".")[2]) for value in values.flat]
    return np.array(counts, int).reshape(values.shape)
