"""Passes of single rows. Their shapes show which axis is which, and their values check a batch."""

import enum
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from repdiag.core.context import setting
from repdiag.instrument.hooks import IN_EXTRA_PASS, hooked
from repdiag.instrument.nested import Route, leaves
from repdiag.instrument.randomness import forked_python_and_numpy, forked_torch
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, as_tensor, holds_ids, span
from repdiag.instrument.runner.layout.axes import Observation
from repdiag.instrument.sites import Site

MOST_PASSES = 3


class _Cut(enum.Enum):
    """Which inputs lose their padding. These are tried in order until the model accepts one."""

    KNOWN_INPUTS = enum.auto()  # those that are known to run along a sequence
    SAME_LENGTH = enum.auto()  # also those that are merely as long
    NOT_MAIN = enum.auto()  # only the other sequences, for a model whose main input has a fixed width


@dataclass(frozen=True)
class SingleRowPass:
    """What the model did on one row."""

    activations: Mapping[Site, list[Tensor]]  # on the CPU, for each call
    output: Mapping[Route, Any]  # each item of the output, by the route to it
    shift: Tensor | None  # as the adapter's `left_shift` gave it


class SingleRows:
    """Runs single rows through one model, at most `MOST_PASSES` times, and remembers the passes."""

    def __init__(self, adapter: TorchAdapter, sites: Sequence[Site], *, hooks_first: bool) -> None:
        # By (site, call), or by the route into the output
        self.observations: dict[Hashable, list[Observation]] = defaultdict(list)
        self.last_error: Exception | None = None
        self._adapter = adapter
        self._sites = sites
        self._hooks_first = hooks_first
        self._passes: dict[Hashable, SingleRowPass | None] = {}  # None where the model refused
        self._cut = _Cut.KNOWN_INPUTS
        self._lengths_varied = False
        self._tried_new_lengths = False

    @property
    def passes(self) -> list[SingleRowPass]:
        """Those that the model has accepted."""
        return [single for single in self._passes.values() if single is not None]

    def without_padding(self, row: Batch) -> SingleRowPass | None:
        """The pass of a batch of one row. None if the model refuses it, or no pass is left."""
        while True:
            single = self._run(row, self._real_positions(row))
            can_try_again = row.is_padded and self._cut != _Cut.NOT_MAIN and len(self._passes) < MOST_PASSES
            if single is not None or not can_try_again:
                return single
            has_same_length = any(padding.same_length for padding in row.padding.values())
            if self._cut == _Cut.KNOWN_INPUTS and has_same_length:
                self._cut = _Cut.SAME_LENGTH
            else:
                self._cut = _Cut.NOT_MAIN

    def vary_rows(self, batch: Batch) -> None:
        """Run one row as it is, to show which axes hold the rows."""
        if len(batch) > 1:
            self._run(batch.row(most_padded(batch)), {})

    def vary_lengths(self, batch: Batch) -> None:
        """Run one row at other lengths than the batch's, to show which axes hold positions. Once only."""
        if self._lengths_varied:
            return
        row = batch.row(most_padded(batch))
        real = self._real_positions(row)
        distinct = self._at_distinct_lengths(row, real)
        is_new = any(len(positions) != row.padding[name].width for name, positions in distinct.items())
        leaves_a_pass = len(self._passes) < MOST_PASSES - 1  # for the self-check
        if is_new and distinct != real and leaves_a_pass and not self._tried_new_lengths:
            self._tried_new_lengths = True
            self._lengths_varied = self._run(row, distinct) is not None
        if row.is_padded and not self._lengths_varied:
            self._lengths_varied = True
            self.without_padding(row)

    def _real_positions(self, row: Batch) -> dict[str, list[int]]:
        """For each sequence that can be cut, the row's positions without the padding at either end."""
        positions = {}
        for name, padding in row.padding.items():
            if padding.axes and not (name == MAIN and self._cut == _Cut.NOT_MAIN):
                positions[name] = list(span(padding.real[0]))
        return positions

    def _at_distinct_lengths(self, row: Batch, real: dict[str, list[int]]) -> dict[str, list[int]]:
        """Each sequence at a length that is not the batch's, another sequence's, or the single row's 1."""
        if any(getattr(value, "ndim", 0) == 1 and holds_ids(value) for value in row.values.values()):
            return real  # those may be lengths or indices, which another length would make wrong
        distinct: dict[str, list[int]] = {}
        for name, positions in real.items():
            width = row.padding[name].width
            candidates = [len(positions), width - 1, width - 2]
            if self._adapter.takes_longer_rows:
                candidates += [width + 1, width + 2]
            taken = {width, *map(len, distinct.values())}
            free = [length for length in candidates if length > 1 and length not in taken]
            length = free[0] if free else min(len(positions), max(1, width - 1))
            repeats_of_last = [positions[-1]] * (length - len(positions))
            distinct[name] = positions[:length] + repeats_of_last
        return distinct

    def _run(self, row: Batch, positions: Mapping[str, list[int]]) -> SingleRowPass | None:
        row = row.at(positions, cut_same_length=self._cut == _Cut.SAME_LENGTH)
        shapes = [tuple(getattr(value, "shape", ())) for value in row.values.values()]
        key = (int(row.rows[0]), *shapes)
        if key not in self._passes and len(self._passes) < MOST_PASSES:
            self._passes[key] = self._new_pass(row)
        return self._passes.get(key)

    def _new_pass(self, row: Batch) -> SingleRowPass | None:
        activations: dict[Site, list[Tensor]] = defaultdict(list)

        def keep(site: Site, call: int, tensor: Tensor) -> None:
            activations[site].append(tensor.clone() if tensor.is_meta else tensor.to("cpu", copy=True))

        model = self._adapter.model
        with (
            hooked(model, self._sites, keep, first=self._hooks_first),
            setting(IN_EXTRA_PASS, True),
            forked_torch(model),
            forked_python_and_numpy(),
        ):
            try:
                output = dict(leaves(self._adapter.call(row)))
            except Exception as error:  # a model may need its batch size or its width
                self.last_error = error
                return None
        for site, calls in activations.items():
            for call, tensor in enumerate(calls):
                self._observe((site, call), tensor, row)
        for route, value in output.items():
            self._observe(route, value, row)
        return SingleRowPass(dict(activations), output, self._adapter.left_shift(row))

    def _observe(self, key: Hashable, value: Any, row: Batch) -> None:
        if isinstance(value, Tensor) and not value.is_nested:
            self.observations[key].append(Observation.of(value.shape, row))


def padding_amounts(batch: Batch) -> Tensor:
    """[rows]: each row's number of padded positions, over all sequences.

    Token ids without a mask may be padded with zeros. Their share of zeros adds up to a half, to break ties.
    """
    amounts = torch.zeros(len(batch), device="cpu")
    for padding in batch.padding.values():
        amounts += (~padding.real).sum(dim=1)
        if padding.source or not padding.axes:
            continue
        ids = batch.values[next(iter(padding.axes))]
        if ids.ndim == 2:
            amounts += (as_tensor(ids) == 0).float().mean(dim=1).cpu() / 2
    return amounts


def most_padded(batch: Batch) -> int:
    """A row with the most padding, if possible not the first, which a misread layout often gets right."""
    amounts = padding_amounts(batch)
    rows = (amounts == amounts.max()).nonzero()[:, 0].tolist()
    return next((row for row in rows if row > 0), 0)
