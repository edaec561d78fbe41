"""The Codes record: one kind of composition, as seen at one or more sites of a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, resolution, same_rows
from repdiag.core.columns import as_column, as_ids, as_mask
from repdiag.core.errors import InputError

ONLY_SITE = "codes"


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Codes:
    """The codes of parts and of the wholes composed from them, one row for each instance.

    parts: a list of [n, d_k] arrays that serves every site, or {site: such a list}.
    whole: an [n, d] array, or {site: array}. It must come from running the model on the composed input.
    groups: [n, k] ids of each row's parts, or [n] ids of its combination, or "rows".
    labels: {name: [n] values} for probes. Floats are regressed; anything else is a class.
    heldout: [n] booleans, true for combinations reserved for testing. They are scored by transfer HE alone.
    part_names: what to call each part in tables and figures.

    After construction `parts` and `whole` are always dictionaries by site, of NumPy matrices.
    `resolution` keeps the relative spacing of the coarsest float type that each site's codes arrived in.
    """

    parts: dict[str, tuple[np.ndarray, ...]]
    whole: dict[str, np.ndarray]
    groups: np.ndarray
    labels: dict[str, np.ndarray]
    heldout: np.ndarray
    part_names: tuple[str, ...]
    resolution: dict[str, float]

    def __init__(
        self,
        parts: Sequence[ArrayLike] | Mapping[str, Sequence[ArrayLike]],
        whole: ArrayLike | Mapping[str, ArrayLike],
        groups: ArrayLike,
        *,
        labels: Mapping[str, ArrayLike] | None = None,
        heldout: ArrayLike | None = None,
        part_names: Sequence[str] | None = None,
    ) -> None:
        given = _named(whole, "whole") if isinstance(whole, Mapping) else {ONLY_SITE: whole}
        if not given:
            raise InputError("whole names no site. Pass an [n, d] array or {site: array}.")
        parts = _named(parts, "parts") if isinstance(parts, Mapping) else parts
        wholes = {site: as_matrix(array, f"whole[{site!r}]") for site, array in given.items()}
        by_site = _parts_by_site(parts, list(wholes))
        rows = same_rows({f"whole[{site!r}]": array for site, array in wholes.items()})
        ids = np.arange(rows) if isinstance(groups, str) and groups == "rows" else as_ids(groups, "groups")
        columns = {} if labels is None else _named(labels, "labels")
        named = {name: as_column(values, f"labels[{name!r}]") for name, values in columns.items()}
        mask = np.zeros(rows, bool) if heldout is None else as_mask(heldout, "heldout", rows)
        others = {"groups": ids} | {f"labels[{name!r}]": values for name, values in named.items()}
        for site, matrices in by_site.items():
            same_rows({f"whole[{site!r}]": wholes[site]} | {f"parts[{k}]": p for k, p in enumerate(matrices)})
        for name, array in others.items():
            same_rows({"whole": range(rows), name: array})
        count = len(next(iter(by_site.values())))
        names = (
            tuple(f"part {k}" for k in range(count)) if part_names is None else tuple(map(str, part_names))
        )
        if len(names) != count:
            raise InputError(f"part_names has {len(names)} names for {count} parts.")
        if ids.ndim > 2 or (ids.ndim == 2 and ids.shape[1] != count):
            raise InputError(f"groups has shape {ids.shape}; it must be ({rows},) or ({rows}, {count}).")
        spacing = {
            site: max(map(resolution, [array, *(parts[site] if isinstance(parts, Mapping) else parts)]))
            for site, array in given.items()
        }
        self.__dict__.update(
            parts=by_site,
            whole=wholes,
            groups=ids,
            labels=named,
            heldout=mask,
            part_names=names,
            resolution=spacing,
        )

    @property
    def sites(self) -> tuple[str, ...]:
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


def _named(mapping: Any, name: str) -> dict[str, Any]:
    """A mapping or a DataFrame, with its keys as text."""
    if not (isinstance(mapping, Mapping) or hasattr(mapping, "columns")):
        raise InputError(f"{name} must map names to values, but is a {type(mapping).__name__}.")
    return {str(key): values for key, values in mapping.items()}


def _parts_by_site(
    parts: Sequence[ArrayLike] | Mapping[str, Sequence[ArrayLike]], sites: list[str]
) -> dict[str, tuple[np.ndarray, ...]]:
    if not isinstance(parts, Mapping):
        return dict.fromkeys(sites, _matrices(parts, "parts"))
    if set(parts) != set(sites):
        raise InputError(f"parts has the sites {sorted(parts)}, but whole has {sorted(sites)}.")
    by_site = {site: _matrices(parts[site], f"parts[{site!r}]") for site in sites}
    counts = {site: len(matrices) for site, matrices in by_site.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"parts must have the same number of parts at each site, but has {counts}.")
    return by_site


def _matrices(parts: Sequence[ArrayLike], name: str) -> tuple[np.ndarray, ...]:
    if not isinstance(parts, list | tuple) or not parts:
        raise InputError(f"{name} must be a list with one [n, d] array for each part.")
    return tuple(as_matrix(part, f"{name}[{k}]") for k, part in enumerate(parts))
