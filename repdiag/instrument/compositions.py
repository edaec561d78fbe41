"""Composed inputs, and their codes in a model."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, index_warnings, same_rows, to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import as_ids, as_table
from repdiag.core.errors import InputError, suggest, warn
from repdiag.instrument.encode import encode
from repdiag.instrument.forward.batching import reorders
from repdiag.instrument.forward.texts import as_texts
from repdiag.instrument.sites import Sites

MOST_COMBINATIONS = 5_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Compositions:
    """Inputs to a model: for each of n rows, the parts alone and the whole composed from them.

    parts: one block of n inputs for each part: texts, a tensor, or a tuple or mapping of tensors.
        None where parts cannot be shown alone, such as an image's colour; one-hots of `groups` then stand in.
    whole: the n composed inputs, in any form that `encode` takes.
    groups, labels, heldout, part_names: as for `Codes`.
    """

    parts: Sequence[Any] | None
    whole: Any
    groups: ArrayLike
    _: KW_ONLY
    labels: Mapping[str, ArrayLike] | None = None
    heldout: ArrayLike | None = None
    part_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.parts is None and as_table(self.groups, "groups").ndim != 2:
            raise InputError("Without parts, groups must be [n, k], with the id of each row's k parts.")
        if self.parts is not None and (not isinstance(self.parts, list | tuple) or not self.parts):
            raise InputError("parts must be a list with one block of n inputs for each part.")
        blocks = {f"parts[{k}]": part for k, part in enumerate(self.parts or ())} | {"whole": self.whole}
        if shuffled := [name for name, block in blocks.items() if reorders(block)]:
            raise InputError(
                f"{shuffled[0]} shuffles or drops rows, so they would not line up with groups. "
                "Pass its data set, or a DataLoader that keeps the order."
            )
        warn(index_warnings(**vars(self)))
        if not isinstance(self.groups, str):
            blocks["groups"] = np.atleast_1d(as_table(self.groups, "groups"))
        if sized := {name: found[0] for name, block in blocks.items() if (found := _columns(block))}:
            # Checks groups, labels and heldout now, and not after the model has run
            blank = np.zeros(same_rows(sized))
            self._codes([blank] * self._count, blank)

    @property
    def _count(self) -> int:
        return as_table(self.groups, "groups").shape[1] if self.parts is None else len(self.parts)

    def _codes(self, parts: Any, whole: Any) -> Codes:
        extras = {"labels": self.labels, "heldout": self.heldout, "part_names": self.part_names}
        return Codes(parts, whole, self.groups, **extras)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(
            _columns(self.whole)[0] if isinstance(self.groups, str) else as_table(self.groups, "groups")
        )

    def __repr__(self) -> str:
        example = f", such as {texts[0]!r}" if (texts := as_texts(self.whole)) else ""
        return f"Compositions({self._count} parts{example})"


def combine(
    *parts: Iterable[str],
    template: str | None = None,
    heldout: Iterable[Sequence[str]] = (),
    part_names: Sequence[str] | None = None,
) -> Compositions:
    """Every combination of one text from each list, such as each adjective with each noun.

    template: has one {} for each list. By default the texts are joined by spaces.
    heldout: combinations, such as ("red", "car"), to reserve for transfer HE.
    part_names: what to call each list. Each becomes a label, so that probes try to read the part back.
    """
    lists = [_distinct_texts(part, f"parts[{k}]") for k, part in enumerate(parts)]
    if len(lists) < 2:
        raise InputError(f"combine needs two lists of texts or more, but got {len(lists)}.")
    if (count := math.prod(map(len, lists))) > MOST_COMBINATIONS:
        raise InputError(f"parts make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}.")
    template = " ".join(["{}"] * len(lists)) if template is None else template
    markers = [f"\0{k}\0" for k in range(len(lists))]
    try:
        filled = template.format(*markers)
    except (AttributeError, IndexError, KeyError, ValueError):
        filled = ""
    if not all(marker in filled for marker in markers):
        raise InputError(
            f"template must have one {{}} for each of the {len(lists)} lists, but is {template!r}."
        )
    reserved = {_known_combination(item, lists) for item in heldout}
    names = [f"part {k}" for k in range(len(lists))] if part_names is None else list(part_names)
    if len(set(names)) != len(lists):
        raise InputError(f"part_names has {len(set(names))} distinct names for {len(lists)} parts.")
    rows = list(itertools.product(*lists))
    columns = [list(column) for column in zip(*rows, strict=True)]
    return Compositions(
        columns,
        [template.format(*row) for row in rows],
        np.array(rows),
        labels={name: column for name, column in zip(names, columns, strict=True) if len(set(column)) > 1},
        heldout=np.array([row in reserved for row in rows]),
        part_names=names,
    )


def encode_compositions(model: nn.Module, data: Compositions, sites: Sites, **options: Any) -> Codes:
    """The codes of the wholes and of the parts at each site. Each distinct part is run once."""
    whole = encode(model, data.whole, sites, **options)
    if data.parts is None:
        ids = as_ids(as_table(data.groups, "groups"), "groups").astype(str)
        return data._codes([column[:, None] == np.unique(column) for column in ids.T], whole)
    if options.pop("mask", None) is not None:
        raise InputError(
            "mask cannot serve both parts and whole. Give each as a mapping with its own attention_mask."
        )
    texts = [as_texts(part) for part in data.parts]
    if all(texts):  # together, so that a word in two slots is still run once
        joined = _encode_distinct(model, [t for part in texts for t in part or ()], sites, options)
        parts = {site: list(codes.chunk(len(texts))) for site, codes in joined.items()}
    else:
        each = [_encode_distinct(model, part, sites, options) for part in data.parts]
        parts = {site: [codes[site] for codes in each] for site in each[0] if all(site in c for c in each)}
    return data._codes(parts, whole)


def _encode_distinct(
    model: nn.Module, block: Any, sites: Sites, options: dict[str, Any]
) -> dict[str, Tensor]:
    columns = _columns(block)
    if not columns:
        return encode(model, block, sites, **options)
    first_seen: dict[tuple[Any, ...], int] = {}
    keys = zip(*(map(_fingerprint, column) for column in columns), strict=True)
    firsts, index = np.unique(
        [first_seen.setdefault(key, row) for row, key in enumerate(keys)], return_inverse=True
    )
    codes = encode(model, _take(block, firsts), sites, **options)
    return {site: distinct[torch.from_numpy(index)] for site, distinct in codes.items()}


def _columns(block: Any) -> list[Any]:
    """Whatever in `block` has one entry for each row. Empty for a loader, whose rows are out of reach."""
    if (texts := as_texts(block)) is not None:
        return [texts]
    if isinstance(block, Mapping | tuple):
        values = block.values() if isinstance(block, Mapping) else block
        return [value for value in values if isinstance(value, list) or getattr(value, "ndim", 0) > 0]
    return [block] if isinstance(block, Tensor | np.ndarray) and block.ndim else []


def _take(block: Any, rows: np.ndarray) -> Any:
    if isinstance(block, Mapping):
        return {key: _take(value, rows) for key, value in block.items()}
    block = as_texts(block) or block
    if isinstance(block, tuple):
        return tuple(_take(value, rows) for value in block)
    if isinstance(block, list):
        return [block[row] for row in rows]
    return block[rows] if getattr(block, "ndim", 0) else block


def _fingerprint(row: Any) -> str | bytes:
    return row if isinstance(row, str) else hashlib.blake2b(to_numpy(row, "parts").tobytes()).digest()


def _distinct_texts(part: Iterable[str], name: str) -> list[str]:
    if isinstance(part, str) or not isinstance(part, Iterable):
        raise InputError(
            f"{name} must be a list of texts, but is {part!r:.60}. A template goes in template=."
        )
    texts = sorted(part, key=str) if isinstance(part, set | frozenset) else list(part)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must hold one text or more, and only texts. For tensors, use Compositions.")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise InputError(f"{name} has {repeated[0]!r} more than once among its {len(texts)} texts.")
    return [str(text) for text in texts]


def _known_combination(item: Sequence[str], lists: Sequence[list[str]]) -> tuple[str, ...]:
    if isinstance(item, str) or len(item) != len(lists):
        raise InputError(f"heldout must list combinations of {len(lists)} texts, but has {item!r}.")
    for text, known in zip(item, lists, strict=True):
        if text not in known:
            raise InputError(f"heldout has {text!r}, which is not in its list. {suggest(text, known)}")
    return tuple(item)
