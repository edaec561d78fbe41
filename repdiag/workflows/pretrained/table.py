"""The user's table: each row's input, its parts, whether it is held out, and its true answer."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, collecting, warn
from repdiag.core.files import to_json
from repdiag.core.images import find_files
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS, plan_combinations
from repdiag.stats.table.columns import find_column, folded, listing, spelling_warnings
from repdiag.stats.table.reader import read_text_table
from repdiag.workflows.pretrained.request import Request

_HELD_OUT = ("yes", "y", "true", "t", "1", "test", "heldout", "holdout")
_NOT_HELD_OUT = ("no", "n", "false", "f", "0", "train", "seen", "")
_TICKS = ("x", "*", "✓", "✔")  # among blanks. Beside anything else, a cross may mean no.


@dataclass(frozen=True)
class Rows:
    """The n rows of a table. Every value is text, as it was typed.

    Attributes:
        inputs: The texts, or the names of the image files, under their column's name.
        parts: [n, k] each row's value of each part.
        heldout: [n] booleans.
        truth: The true answers, if the table has them.
        files: The images, if the inputs name them.
        content: All that a run depends on, but for the images' pixels, as bytes to hash.
        warnings: Reasons to doubt that the table was read as it was meant.
    """

    inputs: pd.Series
    parts: pd.DataFrame
    heldout: np.ndarray
    truth: list[str] | None
    files: list[Path] | None
    content: bytes
    warnings: tuple[str, ...]


def read_rows_of(request: Request) -> Rows:
    """Read the table, and refuse whatever in it would stop the work later."""
    path = Path(request.table).expanduser()
    input_flag, input_name = ("--text", request.text) if request.image is None else ("--image", request.image)
    names = [input_name, *request.parts, request.heldout, request.answer]
    texts = [name for name in (request.text, request.answer) if name is not None]
    with collecting() as warnings:
        table = read_text_table(path, [name for name in names if name is not None], as_typed=texts)

    inputs = _filled_column(table, str(input_name), input_flag)
    parts = pd.concat([_filled_column(table, name, "--parts") for name in request.parts], axis=1)
    parts = parts.map(str.strip)  # a part may be the column of answers too
    heldout = np.zeros(len(table), bool)
    if request.heldout is not None:
        heldout = _heldout_rows(table[find_column(table, request.heldout, "--heldout")])
    _require_combinations(parts, heldout)
    truth = None
    if request.answer is not None:
        truth = _filled_column(table, request.answer, "--answer").tolist()

    content = to_json([parts.to_numpy(), heldout, truth]) + (to_json(inputs) if request.image is None else "")
    files = None if request.image is None else _image_files(inputs, path.parent)
    doubts = warn([*warnings, *spelling_warnings(parts)])
    return Rows(inputs, parts, heldout, truth, files, content.encode(), doubts)


def _filled_column(table: pd.DataFrame, name: str, flag: str) -> pd.Series:
    column = table[find_column(table, name, flag)]
    empty = np.flatnonzero(column.str.strip() == "")
    if len(empty):
        raise InputError(
            f"{flag}: {column.name!r} is empty in {len(empty):,} of {len(column):,} rows, first in row "
            f"{empty[0] + 1} below the header. Fill those cells, or delete the rows."
        )
    return column


def _heldout_rows(column: pd.Series) -> np.ndarray:
    words = column.map(lambda cell: folded(cell).replace("-", "").removesuffix(".0"))
    if words[words != ""].isin(_TICKS).all() and words.nunique() == 2:
        words = words.mask(words != "", "yes")
    unknown = np.flatnonzero(~words.isin(_HELD_OUT + _NOT_HELD_OUT))
    if len(unknown):
        raise InputError(
            f"--heldout: row {unknown[0] + 1} of {column.name!r} holds {column[unknown[0]]!r:.60}. "
            "Write yes or no, true or false, 1 or 0, test or train, or x or nothing."
        )
    heldout = words.isin(_HELD_OUT).to_numpy()
    if heldout.all() or not heldout.any():
        raise InputError(
            f"--heldout: {column.name!r} holds out {'every' if heldout.any() else 'no'} row. "
            "Mark the rows of some combinations with yes, or leave --heldout out."
        )
    return heldout


def _require_combinations(parts: pd.DataFrame, heldout: np.ndarray) -> None:
    """Refuse parts on which no model's HE could be measured."""
    if parts.columns.has_duplicates:
        repeated = parts.columns[parts.columns.duplicated()][0]
        raise InputError(f"--parts names {repeated!r} twice. Name each column once.")
    fitted = parts[~heldout]
    where = " that are not held out" if heldout.any() else ""
    for name, column in fitted.items():
        if column.nunique() == 1:
            raise InputError(
                f"--parts: {name!r} is {column.iloc[0]!r:.60} in all the rows{where}. Name columns that vary."
            )
    groups = read_groups(fitted, len(fitted), None)
    try:
        plan_combinations(groups, seed=0)
    except InputError as error:
        raise InputError(
            f"--parts: the rows{where} have {len(groups):,} combinations of {listing(parts.columns)}. HE "
            f"needs {FEWEST_GROUPS} or more, with values that recur in other combinations. Add such rows."
        ) from error


def _image_files(names: pd.Series, folder: Path) -> list[Path]:
    """The files, which are all looked for from the table's folder, or else all from the current one."""
    candidates = [find_files(names, folder), find_files(names, Path())]
    files = max(candidates, key=lambda paths: sum(map(os.path.isfile, paths)))
    missing = [row for row, file in enumerate(files) if not os.path.isfile(file)]
    if missing:
        raise InputError(
            f"--image: {len(missing):,} of {len(files):,} files are missing, first "
            f"{str(files[missing[0]])!r:.200} in row {missing[0] + 1}. "
            "Give each path from the table's folder, or in full."
        )
    return files
