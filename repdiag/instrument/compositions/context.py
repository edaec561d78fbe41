"""Parts in context: codes pooled over spans of a text that the model reads in full."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.compositions.part_sites import PartSites
from repdiag.instrument.runner import ModelRunner, Pool, RunOptions, Tokens

_FLOAT32_ROUNDING = 1e-5

Column = list[frozenset[int]]  # for each row, the positions of the tokens that a code is pooled over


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
    distinct, prefix = list(dict.fromkeys(texts)), options.prefix or ""
    tokenized = ModelRunner(model, distinct, options=options).tokens(with_offsets=True)
    tokens = dict(zip(distinct, tokenized, strict=True))
    wholes = [frozenset(tokens[text].own) for text in texts]
    if whole_spans is not None:
        wholes = _covering(texts, whole_spans, tokens, prefix)
    parts = [] if spans is None else [_covering(texts, slot, tokens, prefix) for slot in spans.swapaxes(0, 1)]
    _require_apart(parts, texts)
    if pool in ("first", "last"):  # these read one position of each span
        read = min if pool == "first" else max
        wholes, *parts = ([frozenset([read(span)]) for span in column] for column in (wholes, *parts))
    overlapping = [texts[row] for part in parts for row in _overlapping_rows(part, wholes)]
    if overlapping and sites.part_site is None:
        raise _tautology(sites.requests[0], overlapping[0])

    inputs, rows = _distinct_spans(texts, [wholes, *parts], tokens)
    requests = [*sites.requests, *sites.part_requests] if parts else sites.requests
    codes = ModelRunner(model, inputs, requests, options).codes(pool)
    whole_codes = {site: codes[site][rows[0]] for site in codes if sites.whole(site)}
    part_codes = {}
    for site in whole_codes if parts else ():
        source = sites.source(site)
        whole_at_source, *part_codes[site] = (codes[source][column] for column in rows)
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


def _distinct_spans(
    texts: Sequence[str], columns: list[Column], tokens: dict[str, Tokens]
) -> tuple[list[Tokens], list[list[int]]]:
    """An input for each distinct span of each text, and for each column the numbers of its rows' inputs."""
    numbers: dict[tuple[str, frozenset[int]], int] = {}
    rows = []
    for column in columns:
        rows.append([numbers.setdefault(key, len(numbers)) for key in zip(texts, column, strict=True)])
    inputs = []
    for text, span in numbers:
        inputs.append(replace(tokens[text], left_out=frozenset(range(len(tokens[text]))) - span))
    return inputs, rows


def _covering(texts: Sequence[str], spans: np.ndarray, tokens: dict[str, Tokens], prefix: str) -> Column:
    """For each text and its span, the tokens that have a character other than a space in the span."""
    column, straddling = [], []
    for text, (start, stop) in zip(texts, (spans + len(prefix)).tolist(), strict=True):
        full, offsets, inside = prefix + text, tokens[text].offsets or [], []
        where = f"{full[start:stop]!r:.60} in {full!r:.60}"
        for position in tokens[text].own:
            first, last = offsets[position]
            if (spelling := full[first:last]).strip():
                first, last = last - len(spelling.lstrip()), first + len(spelling.rstrip())
            if max(first, start) < min(last, stop):
                inside.append(position)
                if first < start or last > stop:
                    straddling.append(f"{full[first:last]!r} for {where}")
        if not inside:
            raise InputError(f"No token covers {where}.")
        column.append(frozenset(inside))
    if straddling:
        advice = "Each is pooled with its span. A space at the span's edge would keep them apart."
        warn([f"{len(straddling)} tokens reach beyond their spans, such as {straddling[0]}. {advice}"])
    return column


def _overlapping_rows(first: Column, second: Column) -> list[int]:
    return [row for row, (one, other) in enumerate(zip(first, second, strict=True)) if one & other]


def _alike(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, measured against the codes' spread. Constant codes are like nothing."""
    if a.shape != b.shape:
        return False
    rounding = max(_FLOAT32_ROUNDING, torch.finfo(a.dtype).eps if a.is_floating_point() else 0)
    a, b = a.double(), b.double()
    return bool((a - b).norm() < rounding * (a - a.mean(dim=0)).norm())


def _require_apart(parts: list[Column], texts: Sequence[str]) -> None:
    for (i, left), (j, right) in itertools.combinations(enumerate(parts), 2):
        if rows := _overlapping_rows(left, right):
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
