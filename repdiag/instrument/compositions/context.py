"""Parts in context: codes pooled over spans of a text that the model reads in full."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.compositions.part_sites import PartSites
from repdiag.instrument.compositions.spans import Selection, Sentences
from repdiag.instrument.encode import encode

_FLOAT32_ROUNDING = 1e-5


def encode_spans(
    model: nn.Module,
    texts: Sequence[str],
    spans: np.ndarray | None,
    whole_spans: np.ndarray | None,
    sites: PartSites,
    options: dict[str, Any],
) -> tuple[dict[str, list[Tensor]], dict[str, Tensor]]:
    """By the whole's site: the parts' codes, which are none without `spans`, and the whole's.

    spans: [n, k, 2] for the parts. whole_spans: [n, 2], or None for the full text.
    """
    options = dict(options)
    if (pool := options.get("pool")) is None or options.pop("mask", None) is not None:
        raise InputError("Spans say where to pool, so give a pool, such as 'mean', and no mask.")
    distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    numbers = [distinct[text] for text in texts]
    sentences = Sentences.tokenize(list(distinct), options.pop("tokenizer", None), options.pop("prefix", ""))
    if whole_spans is None:
        wholes = [sentences.after_prefix(number) for number in numbers]
    else:
        wholes = sentences.covering(numbers, whole_spans)
    parts = [] if spans is None else [sentences.covering(numbers, slot) for slot in spans.swapaxes(0, 1)]
    _require_apart(parts, texts)
    wholes, *parts = ([_pooled(selection, pool) for selection in column] for column in (wholes, *parts))
    shared = [
        text for part in parts for text, a, b in zip(texts, part, wholes, strict=True) if _overlap(a, b)
    ]
    if shared and sites.part_site is None:
        raise _tautology(sites.requests[0], shared[0])

    requests = [*sites.requests, *sites.part_requests] if parts else sites.requests
    codes = _encode(model, sentences, [wholes, *parts], requests, options)
    whole = {site: found[0] for site, found in codes.items() if sites.is_whole(site)}
    by_site = {}
    for site in whole if parts else ():
        over_whole, *by_site[site] = codes[source := sites.source(site)]
        # By value, since one tensor has many names: a block's output is the next block's input.
        if shared and _alike(over_whole, whole[site]):
            raise _tautology(site, shared[0])
        if all(_alike(over_whole, part) for part in by_site[site]) and any(part != wholes for part in parts):
            raise InputError(
                f"At {source!r} every span of a text gets the same code, so the parts cannot be read there. "
                "Give a part_site with a code for each token, and a pool that obeys its mask."
            )
    return by_site, whole


def _encode(
    model: nn.Module,
    sentences: Sentences,
    columns: list[list[Selection]],
    sites: list[str],
    options: dict[str, Any],
) -> dict[str, list[Tensor]]:
    """At each site, each column's codes. A selection that recurs is run once."""
    distinct = list(dict.fromkeys(itertools.chain(*columns)))
    blocks, order = [], []
    for numbers, inputs, mask in sentences.blocks(distinct):
        blocks.append(encode(model, inputs, sites, mask=mask, **options))
        order += numbers
    place = {distinct[number]: row for row, number in enumerate(order)}
    rows = [torch.tensor([place[selection] for selection in column]) for column in columns]
    codes = {}
    for site in [site for site in blocks[0] if all(site in block for block in blocks)]:
        if len({block[site].shape[1:] for block in blocks}) > 1:
            raise InputError(f"The pooled codes at {site!r} change in shape with the length of the text.")
        joined = torch.cat([block[site] for block in blocks])
        codes[site] = [joined[index] for index in rows]
    return codes


def _pooled(selection: Selection, pool: Any) -> Selection:
    """The positions that `pool` reads. A function may read them all."""
    text, positions = selection
    return text, positions[:1] if pool == "first" else positions[-1:] if pool == "last" else positions


def _overlap(a: Selection, b: Selection) -> bool:
    return not set(a[1]).isdisjoint(b[1])


def _alike(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, measured against the codes' spread. Constant codes are like nothing."""
    if a.shape != b.shape:
        return False
    rounding = max(_FLOAT32_ROUNDING, torch.finfo(a.dtype).eps if a.is_floating_point() else 0)
    a, b = a.double(), b.double()
    return bool((a - b).norm() < rounding * (a - a.mean(dim=0)).norm())


def _require_apart(parts: list[list[Selection]], texts: Sequence[str]) -> None:
    for (i, left), (j, right) in itertools.combinations(enumerate(parts), 2):
        if rows := [row for row, pair in enumerate(zip(left, right, strict=True)) if _overlap(*pair)]:
            raise InputError(
                f"Parts {i} and {j} share a token in {len(rows)} of {len(texts)} rows, first in row "
                f"{rows[0]}, {texts[rows[0]]!r:.60}, so they have no codes of their own. Put a space between "
                "them, drop those rows, or run the parts alone."
            )


def _tautology(site: str, text: str) -> InputError:
    return InputError(
        f"At {site!r} the whole is pooled over its own parts' positions, as in {text!r:.60}. It is then "
        "computed from them, and HE is low whatever the model does. Take the parts from an earlier "
        "part_site, or the whole from another position, by pool='first', pool='last' or whole_spans."
    )
