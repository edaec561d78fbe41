"""Which cells to collect next, from the trained cells alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, require_count, require_seed, some, warn
from repdiag.core.plots import COLOURS, Axes
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.factors.design import choose, design_rows
from repdiag.diagnostics.factors.determined import determined
from repdiag.diagnostics.factors.table import Cell, FactorTable, as_cells, as_factors, id_columns

MOST_CELLS = 500_000  # candidates, or targets
MOST_SUGGESTIONS = 1000
MOST_ENTRIES = 50_000_000  # in the largest matrix


@dataclass(frozen=True, repr=False, eq=False)
class Suggestions(Result):
    """The cells to collect next. A cell is a tuple of values, in the order of `factors`.

    Attributes:
        cells: the suggestions, in the order of choice. The first few are the suggestions for a smaller count.
        factors: the factors' names.
        undetermined_before, undetermined_after: how many targets the trained cells leave undetermined,
            without the suggestions and with them.
        leverage_before, leverage_after: the targets' mean leverage. With three factors or more it includes
            pairs of values, so it is higher than `check_split`'s.
        warnings: such as that some targets stay undetermined.

    Example:
        >>> import repdiag
        >>> suggestions = repdiag.suggest_combinations([(k, k) for k in range(3)], 2)
        >>> suggestions.to_frame()["undetermined"].tolist()
        [4, 0]
    """

    cells: tuple[Cell, ...]
    factors: tuple[str, ...]
    undetermined_before: int
    undetermined_after: int
    leverage_before: float
    leverage_after: float
    warnings: tuple[str, ...]
    _steps: pd.DataFrame = field(repr=False)  # the two figures, at the start and after each suggestion

    def to_frame(self) -> pd.DataFrame:
        """One row for each suggestion: its values, then `undetermined` and `leverage` once it is added."""
        after = self._steps[1:].reset_index(drop=True)
        return pd.concat([pd.DataFrame(self.cells, columns=list(self.factors)), after], axis=1)

    def _draw(self, ax: Axes) -> None:
        ax.plot(self._steps["leverage"], marker=".", color=COLOURS[0])
        if len(still_open := self._steps.query("undetermined > 0")):
            ax.plot(still_open["leverage"], "x", color=COLOURS[1], label="some targets are undetermined")
            ax.legend()
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="suggested cells added", ylabel="mean leverage of the targets", ylim=(0, None))


def suggest_combinations(
    groups: ArrayLike,
    count: int,
    targets: ArrayLike | None = None,
    candidates: ArrayLike | None = None,
    *,
    seed: int = 0,
) -> Suggestions:
    """The cells to collect next, so that the trained ones determine the targets as firmly as they can.

    It adds one candidate at a time: the one that most lowers the targets' summed leverage. No model is run.
    It refuses more than 500,000 candidates or targets, and more than 1,000 suggestions.

    Args:
        groups: the training data's factors: a DataFrame, a mapping of columns, or an [n, k] array.
        count: how many cells to suggest.
        targets: the cells that the model should get right, as tuples, mappings or a table's rows. By
            default, every combination that is not trained on.
        candidates: the cells that you can get, in the same forms and with the same default. They may have new
            values. A target that is also a candidate may itself be suggested, so leave test cells out.
        seed: breaks ties.

    Returns:
        A `Suggestions`, whose `cells` are the answer.

    Example:
        >>> import repdiag
        >>> trained = [("cube", "red"), ("ball", "blue"), ("cone", "green")]
        >>> on_offer = [("cone", "red"), ("ball", "red")]
        >>> repdiag.suggest_combinations(trained, 1, targets=[("cube", "blue")], candidates=on_offer).cells
        (('ball', 'red'),)
    """
    require_count(count, "count")
    require_seed(seed)
    if count > MOST_SUGGESTIONS:
        raise InputError(f"count is {count:,}, and the limit is {MOST_SUGGESTIONS:,}. Collect in rounds.")
    table = as_factors(groups)
    trained = table.cells()[0]
    notes = []
    for factor in id_columns(table.codes):
        notes.append(
            f"{table.names[factor]!r} has another value in nearly every row. If it names the rows and is no "
            "factor, leave it out."
        )

    if candidates is None:
        offered = _untrained(table, trained, "candidates")
    else:
        listed = _listed(candidates, table, "candidates")
        table, new_values = _with_values_of(listed, table)
        offered = np.unique(table.known_positions(listed, "candidates", "Give its exact value."), axis=0)
        offered = offered[~pd.MultiIndex.from_arrays(offered.T).isin(pd.MultiIndex.from_arrays(trained.T))]
        if new_values:
            notes.append(f"candidates has values that groups lacks: {some(new_values)}. They count as new.")
    if not len(offered):
        raise InputError(
            "No candidates are left: groups has every cell in candidates, which by default is its whole "
            "grid. Pass two factors or more, and only the training rows, or list other candidates."
        )
    if targets is not None:
        fix = "If it is a new value, list cells that have it in candidates."
        wanted = np.unique(table.known_positions(_listed(targets, table, "targets"), "targets", fix), axis=0)
    else:
        wanted = offered if candidates is None else _untrained(table, trained, "targets")
    if count > len(offered):
        notes.append(f"count is {count}, but only {len(offered)} candidates are untrained. All are listed.")
        count = len(offered)

    rows = design_rows(np.vstack([trained, offered, wanted]), table.sizes)
    columns = rows.shape[1]
    if (entries := columns * max(min(len(trained), columns), count)) > MOST_ENTRIES:
        raise InputError(
            f"{len(trained):,} trained cells, with {columns:,} values and pairs of values, need a matrix of "
            f"{entries:,} entries, and the limit is {MOST_ENTRIES:,}. Merge rare values, or drop a factor."
        )
    first_target = len(trained) + len(offered)
    sets = rows[: len(trained)], rows[len(trained) : first_target], rows[first_target:]
    with working("suggest_combinations"):
        chosen, leverages = choose(*sets, int(count), np.random.default_rng(int(seed)))
    undetermined, left = _undetermined_by_step(trained, offered[chosen], wanted, table.sizes)
    if len(left):
        beyond = np.count_nonzero(~determined(np.vstack([trained, offered]), left, table.sizes))
        fix = f"All the candidates together would leave {beyond}: list others." if beyond else "Raise count."
        notes.append(f"With these, {len(left)} targets are still undetermined ({table.listed(left)}). {fix}")
    return Suggestions(
        cells=table.named(offered[chosen]),
        factors=table.names,
        undetermined_before=undetermined[0],
        undetermined_after=undetermined[-1],
        leverage_before=leverages[0],
        leverage_after=leverages[-1],
        warnings=warn(notes),
        _steps=pd.DataFrame({"undetermined": undetermined, "leverage": leverages}),
    )


def _listed(cells: ArrayLike, table: FactorTable, name: str) -> list[Cell]:
    if hasattr(cells, "__len__") and len(cells) > MOST_CELLS:
        raise InputError(f"{name} has {len(cells):,} rows, and the limit is {MOST_CELLS:,}. Pass a sample.")
    return as_cells(cells, table.names, name)


def _untrained(table: FactorTable, trained: np.ndarray, name: str) -> np.ndarray:
    """Every combination of the table's values that is not trained on."""
    combinations = math.prod(table.sizes)
    if combinations - len(trained) > MOST_CELLS:
        raise InputError(
            f"{' × '.join(table.names)} has {combinations - len(trained):,} untrained combinations, and the "
            f"limit is {MOST_CELLS:,}. List fewer as {name}, or leave out columns that are not factors."
        )
    numbers = np.setdiff1d(np.arange(combinations), np.ravel_multi_index(tuple(trained.T), table.sizes))
    return np.stack(np.unravel_index(numbers, table.sizes), axis=1)


def _with_values_of(cells: list[Cell], table: FactorTable) -> tuple[FactorTable, list[str]]:
    """The table with the cells' new values added after its own, and those values in words."""
    codes = table.positions(cells)
    levels, described = [], []
    for factor, name in enumerate(table.names):
        new = {cells[row][factor] for row in np.flatnonzero(codes[:, factor] < 0)}
        if any(map(pd.isna, new)):
            raise InputError(f"candidates has a missing value for {name!r}. Fill in or drop those cells.")
        levels.append((*table.levels[factor], *sorted(new, key=str)))
        described += [f"{name} = {value!r}" for value in sorted(new, key=str)]
    return FactorTable(table.names, tuple(levels), table.codes), described


def _undetermined_by_step(
    trained: np.ndarray, added: np.ndarray, targets: np.ndarray, sizes: Sequence[int]
) -> tuple[list[int], np.ndarray]:
    """The number of undetermined targets at the start and after each added cell, and those at the end."""
    counts = []
    for step in range(len(added) + 1):
        if len(targets):
            targets = targets[~determined(np.vstack([trained, added[:step]]), targets, sizes)]
        counts.append(len(targets))
    return counts, targets
