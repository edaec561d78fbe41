"""`combine`: every combination of some lists of texts."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Sized

import numpy as np

from repdiag.core.errors import InputError, suggest
from repdiag.instrument.compositions.data import Compositions
from repdiag.instrument.compositions.part_sites import PartSite
from repdiag.instrument.compositions.phrases import Template

MOST_COMBINATIONS = 5_000_000


def combine(
    *parts: Iterable[str],
    template: str | None = None,
    heldout: Iterable[Sequence[str]] = (),
    part_names: Sequence[str] | None = None,
    in_context: bool = False,
    part_site: PartSite = None,
) -> Compositions:
    """Every combination of one text from each list, such as each adjective with each noun.

    Args:
        *parts: two lists of distinct texts, or more.
        template: has one {} for each list. By default the texts are joined by spaces.
        heldout: combinations, such as ("red", "car"), to reserve for transfer HE.
        part_names: what to call each list. Each becomes a label, so that probes try to read the part back.
        in_context: take each part's code from its tokens inside the whole, and not from the part alone.
        part_site: as for `Compositions`.

    Returns:
        `Compositions` with a row for each combination.

    Example:
        >>> import repdiag
        >>> repdiag.combine(["red", "old"], ["car", "dog"], template="the {} {}").whole
        ['the red car', 'the red dog', 'the old car', 'the old dog']
    """
    lists = [_distinct_texts(part, f"parts[{k}]") for k, part in enumerate(parts)]
    if len(lists) < 2:
        raise InputError(f"combine needs two lists of texts or more, but got {len(lists)}.")
    if (count := math.prod(map(len, lists))) > MOST_COMBINATIONS:
        raise InputError(f"parts make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}.")
    form = Template(template, len(lists), "lists")
    reserved = {_known_combination(item, lists) for item in heldout}
    names = [f"part {k}" for k in range(len(lists))] if part_names is None else list(part_names)
    if len(set(names)) != len(lists):
        raise InputError(f"part_names has {len(set(names))} distinct names for {len(lists)} parts.")
    rows = list(itertools.product(*lists))
    columns = [list(column) for column in zip(*rows, strict=True)]
    return Compositions(
        columns,
        [form.fill(row) for row in rows],
        np.array(rows),
        labels={name: column for name, column in zip(names, columns, strict=True) if len(set(column)) > 1},
        heldout=np.array([row in reserved for row in rows]),
        part_names=names,
        spans=[form.spans(row) for row in rows] if in_context else None,
        part_site=part_site,
    )


def _distinct_texts(part: Iterable[str], name: str) -> Collection[str]:
    """The texts in their order, as the keys of a dictionary so that one is found at once."""
    if isinstance(part, str) or not isinstance(part, Iterable):
        raise InputError(
            f"{name} must be a list of texts, but is {part!r:.60}. A template goes in template=."
        )
    texts = sorted(part, key=str) if isinstance(part, set | frozenset) else list(part)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must hold one text or more, and only texts. For tensors, use Compositions.")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise InputError(f"{name} has {repeated[0]!r} more than once among its {len(texts)} texts.")
    return dict.fromkeys(map(str, texts))


def _known_combination(item: Sequence[str], lists: Sequence[Collection[str]]) -> tuple[str, ...]:
    if isinstance(item, str) or not isinstance(item, Sized) or len(item) != len(lists):
        raise InputError(f"heldout must list combinations of {len(lists)} texts, but has {item!r}.")
    for text, known in zip(item, lists, strict=True):
        if text not in known:
            raise InputError(f"heldout has {text!r}, which is not in its list. {suggest(text, known)}")
    return tuple(item)
