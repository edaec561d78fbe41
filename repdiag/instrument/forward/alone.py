"""Run single rows without their padding. Their shapes show a site's axes; their values check a batch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from repdiag.core.context import setting
from repdiag.instrument.forward.axes import Seen
from repdiag.instrument.forward.batch import Batch, as_tensor
from repdiag.instrument.forward.calling import Caller
from repdiag.instrument.forward.padding import MAIN, holds_ids, span
from repdiag.instrument.hooks import IN_EXTRA_PASS, hooked
from repdiag.instrument.nested import tensors
from repdiag.instrument.randomness import forked_python_and_numpy, forked_torch
from repdiag.instrument.sites import Site

MOST_PASSES = 3
# How a row is cut, tried in this order until the model accepts one
_KNOWN_INPUTS, _ALL_INPUTS, _NOT_MAIN = range(3)


@dataclass(frozen=True)
class Alone:
    """One row's pass."""

    tensors: Mapping[Site, list[Tensor]]  # for each call
    shift: Tensor | None


class SingleRows:
    """The passes of single rows through one model, for some sites: at most `MOST_PASSES` of them."""

    def __init__(self, caller: Caller, sites: Sequence[Site]) -> None:
        self.sites = list(sites)
        self.seen: dict[Any, list[Seen]] = defaultdict(list)  # by (site, call), or by route into the output
        self.error: Exception | None = None  # from the last pass that failed
        self._caller = caller
        self._passes: dict[Any, Alone | None] = {}
        self._cut = _KNOWN_INPUTS
        self._measured = self._tried_other_lengths = False

    def without_padding(self, row: Batch) -> Alone | None:
        """The pass of a batch of one row. None if the model refuses it, or no pass is left."""
        while True:
            found = self._run(row, {name: list(s) for name, s in self._spans(row).items()})
            if found or not row.is_padded or self._cut == _NOT_MAIN or len(self._passes) >= MOST_PASSES:
                return found
            has_alike = any(padding.alike for padding in row.padding.values())
            self._cut = _ALL_INPUTS if self._cut == _KNOWN_INPUTS and has_alike else _NOT_MAIN

    def with_padding(self, row: Batch) -> None:
        self._run(row, {})

    def measure(self, batch: Batch) -> bool:
        """Run a row whose sequences are not as long as the batch's, unless that is done. Says if one ran."""
        if self._measured:
            return False
        k = most_padded(batch)
        row = batch.take(slice(k, k + 1))
        spans = self._spans(row)
        positions = self._at_distinct_lengths(row, spans)
        changes = any(len(index) != row.padding[name].width for name, index in positions.items())
        natural = all(index == list(spans[name]) for name, index in positions.items())
        if changes and not natural and not self._tried_other_lengths and len(self._passes) < MOST_PASSES - 1:
            self._tried_other_lengths = True
            self._measured = self._run(row, positions) is not None
        if not self._measured and row.is_padded:
            self._measured = True
            return self.without_padding(row) is not None
        return self._measured

    def _spans(self, row: Batch) -> dict[str, range]:
        skipped = MAIN if self._cut == _NOT_MAIN else None
        return {name: span(p.real[0]) for name, p in row.padding.items() if p.axes and name != skipped}

    def _at_distinct_lengths(self, row: Batch, spans: Mapping[str, range]) -> dict[str, list[int]]:
        """Each sequence at a length that is not the batch's, another sequence's, or the single row's 1."""
        if any(getattr(value, "ndim", 0) == 1 and holds_ids(value) for value in row.values.values()):
            return {name: list(real) for name, real in spans.items()}  # those may be lengths, or indices
        positions: dict[str, list[int]] = {}
        for name, real in spans.items():
            width = row.padding[name].width
            longer = [width + 1, width + 2] if self._caller.hugging_face else []  # others may have no room
            taken = {width, 1, 0, -1, *map(len, positions.values())}
            free = (n for n in [len(real), width - 1, width - 2, *longer] if n not in taken)
            length = next(free, min(len(real), max(1, width - 1)))
            positions[name] = [real[min(k, len(real) - 1)] for k in range(length)]
        return positions

    def _run(self, row: Batch, positions: Mapping[str, list[int]]) -> Alone | None:
        row = row.at(positions, alike=self._cut == _ALL_INPUTS)
        shapes = [tuple(getattr(value, "shape", ())) for value in row.values.values()]
        key = (int(row.rows[0]), *shapes)
        if key in self._passes or len(self._passes) >= MOST_PASSES:
            return self._passes.get(key)
        captured: dict[Site, list[Tensor]] = defaultdict(list)

        def keep(site: Site, _: int, tensor: Tensor) -> None:
            captured[site].append(tensor.clone() if tensor.is_meta else tensor.to("cpu", copy=True))

        model = self._caller.model
        self._passes[key] = None
        with (
            hooked(model, self.sites, keep),
            setting(IN_EXTRA_PASS, True),
            forked_torch(model),
            forked_python_and_numpy(),
        ):
            try:
                output = self._caller(row)
            except Exception as error:  # a model may need its batch size or its width
                self.error = error
                return None
        found = {(site, call): t for site, calls in captured.items() for call, t in enumerate(calls)}
        for name, tensor in (found | dict(tensors(output))).items():
            if isinstance(tensor, Tensor) and not tensor.is_nested:
                self.seen[name].append(Seen.of(tensor.shape, row))
        self._passes[key] = Alone(dict(captured), self._caller.shift(row))
        return self._passes[key]


def padding_counts(batch: Batch) -> Tensor:
    """[rows], the amount of padding. Where token ids come without a mask, their zeros may be padding."""
    counts = torch.zeros(len(batch.rows))
    for padding in batch.padding.values():
        counts += (~padding.real).sum(dim=1)
        if not padding.source and padding.axes and (ids := batch.values[next(iter(padding.axes))]).ndim == 2:
            counts += (as_tensor(ids) == 0).float().mean(dim=1).cpu() / 2
    return counts


def most_padded(batch: Batch) -> int:
    """A row with the most padding, if possible not the first, which a misread layout often gets right."""
    counts = padding_counts(batch)
    rows = (counts == counts.max()).nonzero()[:, 0].tolist()
    return next((row for row in rows if row), 0)
