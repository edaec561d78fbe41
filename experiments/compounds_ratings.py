"""Read people's ratings of two-word compounds, for compounds.py.

Both readers return a Series by compound, in which higher means less compositional. It is sorted, so that the
order of a file's rows cannot change a result.
"""

import unicodedata
from pathlib import Path

import pandas as pd

from repdiag import InputError
from repdiag.stats.table.cells import read_rows
from repdiag.stats.table.columns import as_numbers, as_text, find_column
from repdiag.stats.table.numerals import number
from repdiag.stats.table.reader import read_table

DIRECTIONS = {"non-compositional": 1, "compositional": -1}

Entry = tuple[str, str, float]  # where the row is, its compound and its rating


def read_votes(path: Path) -> pd.Series:
    """A table with no header: a compound, then a 0 or 1 from each annotator. A rating is the share of 1s."""
    rows = {line: [cell.strip() for cell in cells] for line, cells in read_rows(path, set())[0]}
    used = sorted({k for cells in rows.values() for k, cell in enumerate(cells) if cell})
    entries = []
    for line, cells in rows.items():
        compound, *others = (cells[k] if k < len(cells) else "" for k in used)
        votes = [number(cell) for cell in others]
        if not votes or not set(votes) <= {0, 1}:
            raise InputError(
                f"{path}, line {line} must hold a compound and then a 0 or 1 from each annotator, but holds "
                f"{cells!r:.80}. For a table with a header, name its column with --rating."
            )
        entries.append((f"line {line}", compound, sum(votes) / len(votes)))
    return _checked(path, entries)


def read_means(path: Path, compound: str, rating: str, high_means: str) -> pd.Series:
    """A table with a header, a column of compounds and a column of mean ratings."""
    table = read_table(path, [rating])
    ratings = DIRECTIONS[high_means] * as_numbers(table, rating, "--rating")
    compounds = as_text(table[find_column(table, compound, "--compound")])
    return _checked(path, [(f"row {k + 1}", compounds[k], ratings[k]) for k in table.index])


def _checked(path: Path, entries: list[Entry]) -> pd.Series:
    if not entries:
        raise InputError(f"{path} is empty. It needs a row for each compound.")
    ratings, places = {}, {}
    for place, text, rating in entries:
        words = unicodedata.normalize("NFC", text).split()
        compound = " ".join(words)
        if len(words) != 2:
            raise InputError(f"{path}, {place}: {text!r:.60} must be two words with a space between them.")
        if odd := [c for c in compound if unicodedata.category(c)[0] not in "LMN" and c not in " -'’."]:
            raise InputError(f"{path}, {place}: {text!r:.60} holds {odd[0]!r}, which is no part of a word.")
        if pd.isna(rating):
            raise InputError(f"{path}, {place}: {compound!r} has no rating. Give it one, or delete the row.")
        if (first := places.setdefault(compound.casefold(), place)) != place:
            raise InputError(f"{path}, {place}: {compound!r} is also in {first}. Keep one row for it.")
        ratings[compound] = rating
    return pd.Series(ratings, dtype=float).sort_index()
