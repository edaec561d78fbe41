"""The Codes record: one kind of composition, as seen at some sites of a network, with its answers."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.arrays import (
    ArrayLike,
    as_matrix,
    as_parts,
    require_same_order,
    resolution,
    same_rows,
    to_numpy,
)
from repdiag.core.columns import (
    as_column,
    as_groups,
    as_heldout,
    as_ids,
    as_table,
    by_name,
    column_names,
    is_categorical,
    named_columns,
)
from repdiag.core.errors import InputError

ONLY_SITE = "codes"


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Codes:
    """The codes of parts and of the wholes composed from them, one row for each instance.

    Args:
        parts: A list of [n, d_k] arrays that serves every site, or {site: such a list}.
        whole: An [n, d] array, or {site: array}. It must come from running the model on the composed input.
        groups: [n, k] ids of each row's parts, or [n] ids of its combination, or "rows". Named columns, such
            as a DataFrame's, are the default `part_names` and `labels`.
        labels: {name: [n] values} for probes. Floats are regressed, unless Categorical; the rest are classes.
        heldout: The rows that are reserved for testing, and scored only by the transfer measures: [n]
            booleans, or a list of combinations such as [("red", "car")].
        part_names: What to call each part in tables and figures.
        depth: [n] whole numbers, if the rows are nodes of trees. It gives HE by depth.
        answers: The model's own: [n] or [n, m] decisions, such as each head's class. If they name the parts,
            its accuracy is known from `groups`. Columns that have the parts' names hold their values.
        confidence: [n] the probability that the model gave each row's answer.
        correct: Which rows the model gets right, whatever its task: [n] booleans, with NaN where that is not
            known, or one for each held-out row.

    Attributes:
        parts, whole: Always dictionaries by site, of NumPy matrices.
        heldout: Always [n] booleans.
        answers, answer_names, confidence, correct: [n, m] and any names of its columns; [n]; [n] floats.
        resolution: For each site, the relative spacing of the coarsest float type that its codes arrived in.

    Example:
        >>> import numpy as np, repdiag
        >>> groups = [("red", "car"), ("red", "hat"), ("blue", "car"), ("blue", "hat")]
        >>> colour, thing, whole = np.random.default_rng(0).normal(size=(3, 4, 8))
        >>> repdiag.Codes([colour, thing], {"last": whole}, groups, heldout=[("blue", "car")])
        Codes(4 rows, 1 held out; parts: part 0, part 1; sites: last [8]; labels: none)
    """

    parts: dict[str, tuple[np.ndarray, ...]]
    whole: dict[str, np.ndarray]
    groups: np.ndarray
    labels: dict[str, np.ndarray]
    heldout: np.ndarray
    part_names: tuple[str, ...]
    resolution: dict[str, float]
    depth: np.ndarray | None
    answers: np.ndarray | None = None
    answer_names: tuple[str, ...] = ()
    confidence: np.ndarray | None = None
    correct: np.ndarray | None = None

    def __init__(
        self,
        parts: Sequence[ArrayLike] | Mapping[str, Sequence[ArrayLike]],
        whole: ArrayLike | Mapping[str, ArrayLike],
        groups: ArrayLike,
        *,
        labels: Mapping[str, ArrayLike] | None = None,
        heldout: ArrayLike | None = None,
        part_names: Sequence[str] | None = None,
        depth: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        confidence: ArrayLike | None = None,
        correct: ArrayLike | None = None,
    ) -> None:
        given_wholes = _named(whole, "whole") if isinstance(whole, Mapping) else {ONLY_SITE: whole}
        if not given_wholes:
            raise InputError("whole names no site. Pass an [n, d] array or {site: array}.")
        if isinstance(parts, Mapping):
            parts = _named(parts, "parts")

        wholes = {site: as_matrix(array, f"whole[{site!r}]") for site, array in given_wholes.items()}
        rows = same_rows({f"whole[{site!r}]": array for site, array in wholes.items()})
        parts_by_site = _parts_by_site(parts, list(wholes))
        for site, matrices in parts_by_site.items():
            same_rows({f"whole[{site!r}]": wholes[site], "parts": matrices[0]})
        n_parts = len(next(iter(parts_by_site.values())))
        ids = as_ids(as_groups(groups, rows, n_parts), "groups")
        of_rows = {"answers": answers, "confidence": confidence, "correct": correct, "depth": depth}
        require_same_order(parts=parts, whole=whole, groups=groups, labels=labels, heldout=heldout, **of_rows)

        if labels is None and ids.ndim == 2 and n_parts > 1 and column_names(groups):
            varies = (ids != ids[0]).any(axis=0)
            labels = dict(itertools.compress(named_columns(groups), varies))
        label_columns = {} if labels is None else _as_labels(labels, rows)
        mask = np.zeros(rows, bool) if heldout is None else as_heldout(heldout, "heldout", ids, rows)
        names = name_parts(part_names, groups, n_parts) or tuple(f"part {k}" for k in range(n_parts))

        # From the arrays as given, since converting them can change their float type
        resolutions = {}
        for site, array in given_wholes.items():
            given_parts = parts[site] if isinstance(parts, Mapping) else parts
            resolutions[site] = max(map(resolution, [array, *given_parts]))

        self.__dict__.update(  # the class is frozen
            parts=parts_by_site,
            whole=wholes,
            groups=ids,
            labels=label_columns,
            heldout=mask,
            part_names=names,
            resolution=resolutions,
            depth=None if depth is None else _as_depth(depth, rows),
        )
        self.__dict__.update(vars(self.with_answers(answers, confidence, correct)))

    def with_answers(
        self,
        answers: ArrayLike | None = None,
        confidence: ArrayLike | None = None,
        correct: ArrayLike | None = None,
    ) -> "Codes":
        """These codes, with what a model made of the same rows.

        Args:
            answers, confidence, correct: As for `Codes`. One that is left out stays as it is.

        Returns:
            New Codes, which share the arrays of these.
        """
        require_same_order(answers=answers, confidence=confidence, correct=correct)
        answered = copy.copy(self)
        if answers is not None:
            table = as_ids(as_table(answers, "answers"), "answers")
            same_rows({"whole": self.groups, "answers": table})
            vars(answered).update(answers=table.reshape(len(self), -1), answer_names=column_names(answers))
        if confidence is not None:
            vars(answered).update(confidence=_as_confidence(confidence, len(self)))
        if correct is not None:
            vars(answered).update(correct=as_correct(correct, self.heldout))
        return answered

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites' names, in the order given."""
        return tuple(self.whole)

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        sites = ", ".join(f"{site} [{array.shape[1]}]" for site, array in self.whole.items())
        return (
            f"Codes({len(self)} rows, {int(self.heldout.sum())} held out; "
            f"parts: {', '.join(self.part_names)}; sites: {sites}; "
            f"labels: {', '.join(self.labels) or 'none'})"
        )


def name_parts(part_names: Sequence[str] | None, groups: ArrayLike, count: int) -> tuple[str, ...]:
    """The parts' names as given, or else those of the columns of `groups`, or else none."""
    if part_names is None:
        names = column_names(groups)
        return names if count > 1 and len(names) == count else ()
    names = tuple(map(str, part_names))
    if len(names) != count:
        raise InputError(f"part_names has {len(names)} names for {count} parts.")
    return names


def as_correct(correct: ArrayLike, heldout: np.ndarray) -> np.ndarray:
    """[n] floats from the `correct` argument: 1 where a row is right, 0 where not, and NaN where unknown."""
    import pandas as pd

    given = to_numpy(correct, "correct")
    is_missing = pd.isna(given)
    has_rows = given.shape in (heldout.shape, (heldout.sum(),))
    if not has_rows or not set(given[~is_missing].tolist()) <= {0, 1}:
        raise InputError(
            f"correct must be one true or false for each of the {len(heldout)} rows, or for each of the "
            f"{heldout.sum()} held out, but is {given.dtype} {given.shape}, starting with "
            f"{given.ravel()[:3].tolist()}."
        )
    right = np.full(len(heldout), np.nan)
    right[heldout if len(given) < len(right) else slice(None)] = np.where(is_missing, np.nan, given)
    return right


def _as_confidence(confidence: ArrayLike, rows: int) -> np.ndarray:
    column = as_column(confidence, "confidence")
    same_rows({"whole": range(rows), "confidence": column})
    if column.dtype.kind == "U" or not ((column >= 0) & (column < 1.01)).all():  # rounding can pass 1
        raise InputError(f"confidence must be probabilities, but starts with {column[:4].tolist()}.")
    return column.astype(np.float64)


def _as_labels(labels: Any, rows: int) -> dict[str, np.ndarray]:
    columns = {}
    for name, values in _named(labels, "labels").items():
        column = as_column(values, f"labels[{name!r}]")
        same_rows({"whole": range(rows), f"labels[{name!r}]": column})
        if column.dtype.kind == "f" and is_categorical(values):
            column = column.astype(str)  # only the type says, once saved, that a label is a class
        columns[name] = column
    return columns


def _as_depth(depth: ArrayLike, rows: int) -> np.ndarray:
    column = as_column(depth, "depth")
    same_rows({"whole": range(rows), "depth": column})
    if column.dtype.kind not in "iuf" or not ((column >= 0) & (column % 1 == 0)).all():
        raise InputError(f"depth must be whole numbers, 0 or more, but starts with {column[:4].tolist()}.")
    return column.astype(np.int64)


def _named(mapping: Any, name: str) -> dict[str, Any]:
    """A mapping or a table's columns, with the keys as text."""
    columns = named_columns(mapping)
    is_empty_table = getattr(mapping, "shape", ())[1:] == (0,)
    if not (columns or isinstance(mapping, Mapping) or is_empty_table):
        raise InputError(f"{name} must map names to values, but is a {type(mapping).__name__}.")
    return by_name(columns, name)


def _parts_by_site(
    parts: Sequence[ArrayLike] | Mapping[str, Sequence[ArrayLike]], sites: list[str]
) -> dict[str, tuple[np.ndarray, ...]]:
    if not isinstance(parts, Mapping):
        return dict.fromkeys(sites, tuple(as_parts(parts, "parts")))
    if set(parts) != set(sites):
        raise InputError(f"parts has the sites {sorted(parts)}, but whole has {sorted(sites)}.")
    by_site = {site: tuple(as_parts(parts[site], f"parts[{site!r}]")) for site in sites}
    counts = {site: len(matrices) for site, matrices in by_site.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"parts must have the same number of parts at each site, but has {counts}.")
    return by_site
