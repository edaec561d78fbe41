"""Parts in context: codes pooled over spans of a text that the model reads in full."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.compositions.part_sites import PartSites
from repdiag.instrument.compositions.spans import Selection, Sentences
from repdiag.instrument.runner import ModelRunner, Pool, RunOptions

_FLOAT32_ROUNDING = 1e-5


def encode_spans(
    model: nn.Module,
    texts: Sequence[str],
    spans: np.ndarray | None,
    whole_spans: np.ndarray | None,
    sites: PartSites,
    options: RunOptions,
    pool: Pool,
) -> tuple[dict[str, list[Tensor]], dict[str, Tensor]]:
    """By the whole's site: the parts' codes, which are none without `spans`, and the whole's.

    spans: [n, k, 2] for the parts. whole_spans: [n, 2], or None for the full text.
    """
    if pool is None or options.mask is not None:
        raise InputError("Spans say where to pool, so give a pool, such as 'mean', and no mask.")
    distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    numbers = [distinct[text] for text in texts]
    tokens = ModelRunner(model, list(distinct), options=options).tokens(with_offsets=True)
    sentences = Sentences(list(distinct), options.prefix or "", tokens)
    if whole_spans is None:
        wholes = [sentences.whole(number) for number in numbers]
    else:
        wholes = sentences.covering(numbers, whole_spans)
    parts = []
    if spans is not None:
        parts = [sentences.covering(numbers, slot) for slot in spans.swapaxes(0, 1)]
    _require_apart(parts, texts)

    wholes = _read_by(pool, wholes)
    parts = [_read_by(pool, part) for part in parts]
    overlapping = []  # the texts in which the whole is pooled over a part's position
    for part in parts:
        overlapping += [text for text, *pair in zip(texts, part, wholes, strict=True) if _overlap(*pair)]
    if overlapping and sites.part_site is None:
        raise _tautology(sites.requests[0], overlapping[0])

    requests = [*sites.requests, *sites.part_requests] if parts else sites.requests
    codes = _encode(model, sentences, [wholes, *parts], requests, options, pool)
    whole_codes = {site: columns[0] for site, columns in codes.items() if sites.is_whole(site)}
    if not parts:
        return {}, whole_codes
    part_codes = {}
    for site in whole_codes:
        source = sites.source(site)
        whole_at_source, *part_codes[site] = codes[source]
        # By value, since one tensor has many names: a block's output is the next block's input.
        if overlapping and _alike(whole_at_source, whole_codes[site]):
            raise _tautology(site, overlapping[0])
        spans_differ = any(part != wholes for part in parts)
        if spans_differ and all(_alike(whole_at_source, part) for part in part_codes[site]):
            raise InputError(
                f"At {source!r} every span of a text gets the same code, so the parts cannot be read there. "
                "Give a part_site with a code for each token, and a pool that obeys its mask."
            )
    return part_codes, whole_codes


def _encode(
    model: nn.Module,
    sentences: Sentences,
    columns: list[list[Selection]],
    sites: list[str],
    options: RunOptions,
    pool: Pool,
) -> dict[str, list[Tensor]]:
    """At each site, each column's codes. A selection that recurs is run once."""
    distinct = list(dict.fromkeys(itertools.chain(*columns)))
    blocks, order = [], []
    for indices, inputs, mask in sentences.blocks(distinct):
        on_tokens = dataclasses.replace(options, mask=mask, tokenizer=None, prefix="")
        blocks.append(ModelRunner(model, inputs, sites, on_tokens).codes(pool))
        order += indices
    row_of = {distinct[index]: row for row, index in enumerate(order)}
    rows = [torch.tensor([row_of[selection] for selection in column], device="cpu") for column in columns]
    codes = {}
    for site in blocks[0]:
        if not all(site in block for block in blocks):
            continue
        if len({block[site].shape[1:] for block in blocks}) > 1:
            raise InputError(f"The pooled codes at {site!r} change in shape with the length of the text.")
        joined = torch.cat([block[site] for block in blocks])
        codes[site] = [joined[index] for index in rows]
    return codes


def _read_by(pool: Pool, selections: list[Selection]) -> list[Selection]:
    """The selections with only the positions that `pool` reads. A function may read them all."""
    if pool == "first":
        return [(text, positions[:1]) for text, positions in selections]
    if pool == "last":
        return [(text, positions[-1:]) for text, positions in selections]
    return selections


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
