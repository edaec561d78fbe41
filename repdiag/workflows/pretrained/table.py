"""The user's table: each row's input, its parts, whether it is held out, and its true answer."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, collecting, warn
from repdiag.core.files import to_json
from repdiag.core.progress import counted, working
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS, plan_combinations
from repdiag.instrument.pretrained.images import read_image
from repdiag.stats.table.columns import find_column, folded, listing
from repdiag.stats.table.reader import read_text_table
from repdiag.workflows.pretrained.request import Request

_HELD_OUT = ("yes", "true", "1", "test", "heldout")
_NOT_HELD_OUT = ("no", "false", "0", "train", "seen", "")


@dataclass(frozen=True)
class Rows:
    """The n rows of a table. Every value is text, as it was typed.

    Attributes:
        inputs: The texts, or the names of the image files, under their column's name.
        parts: [n, k] each row's value of each part.
        heldout: [n] booleans.
        truth: The true answers, if the table has them.
        files: The images, if the inputs name them.
        fingerprint: A short hash of all these, the images' pixels included.
        warnings: Reasons to doubt that the table was read as it was meant.
    """

    inputs: pd.Series
    parts: pd.DataFrame
    heldout: np.ndarray
    truth: list[str] | None
    files: list[Path] | None
    fingerprint: str
    warnings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def combination(self) -> np.ndarray:
        """[n] the number of each row's combination."""
        return read_groups(self.parts, len(self), None).of_row


def read_rows_of(request: Request) -> Rows:
    """Read the table, and refuse whatever in it would stop the work later."""
    path = Path(request.table).expanduser()
    input_flag, input_name = ("--text", request.text) if request.image is None else ("--image", request.image)
    names = [input_name, *request.parts, request.heldout, request.answer]
    with collecting() as warnings:
        table = read_text_table(path, [name for name in names if name is not None])

    inputs = _filled_column(table, str(input_name), input_flag)
    parts = pd.concat([_filled_column(table, name, "--parts") for name in request.parts], axis=1)
    heldout = np.zeros(len(table), bool)
    if request.heldout is not None:
        heldout = _heldout_rows(table[find_column(table, request.heldout, "--heldout")])
    _require_combinations(parts, heldout)
    truth = None
    if request.answer is not None:
        truth = _filled_column(table, request.answer, "--answer").tolist()

    digest = hashlib.sha256(to_json([parts.to_numpy(), heldout, truth]).encode())
    files = None
    if request.image is None:
        digest.update(to_json(inputs).encode())
    else:
        files = _image_files(inputs, path.parent)
        with working("checking the images"):
            for file in counted(files):
                digest.update(read_image(file).tobytes())
    warnings += _near_twins(parts)
    return Rows(inputs, parts, heldout, truth, files, digest.hexdigest()[:16], warn(warnings))


def _near_twins(parts: pd.DataFrame) -> list[str]:
    """A warning for each part with values such as "car", "CAR" and "car.", which may be slips of typing."""
    warnings = []
    for name, column in parts.items():
        values = column.drop_duplicates()
        spellings = values.groupby(values.map(folded).str.removesuffix(".")).agg(list)
        twins = [alike for alike in spellings if len(alike) > 1]
        if twins:
            warnings.append(
                f"The values {listing(map(repr, twins[0]))} of {name} are kept apart. "
                "If they are one, spell them alike."
            )
    return warnings


def _filled_column(table: pd.DataFrame, name: str, flag: str) -> pd.Series:
    column = table[find_column(table, name, flag)]
    empty = np.flatnonzero(column == "")
    if len(empty):
        raise InputError(
            f"{flag}: {column.name!r} is empty in {len(empty):,} of {len(column):,} rows, first in row "
            f"{empty[0] + 1} below the header. Fill those cells, or delete the rows."
        )
    return column


def _heldout_rows(column: pd.Series) -> np.ndarray:
    words = column.map(lambda cell: folded(cell).replace("-", "").removesuffix(".0"))
    unknown = np.flatnonzero(~words.isin(_HELD_OUT + _NOT_HELD_OUT))
    if len(unknown):
        raise InputError(
            f"--heldout: row {unknown[0] + 1} of {column.name!r} holds {column[unknown[0]]!r:.60}. "
            "Write yes or no, true or false, 1 or 0, or test or train."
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
    paths = [Path(os.path.expanduser(name)) for name in names]
    beside_table = [folder / path for path in paths]
    files = max(beside_table, paths, key=lambda candidates: sum(map(os.path.isfile, candidates)))
    missing = [row for row, file in enumerate(files) if not os.path.isfile(file)]
    if missing:
        raise InputError(
            f"--image: {len(missing):,} of {len(files):,} files are missing, first "
            f"{str(files[missing[0]])!r:.200} in row {missing[0] + 1}. "
            "Give each path from the table's folder, or in full."
        )
    return files
