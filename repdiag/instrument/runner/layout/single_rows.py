"""Passes of single rows. Their shapes show which axis is which, and their values check a batch."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from repdiag.instrument.hooks import extra_pass, hooked
from repdiag.instrument.nested import Route, leaves
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, as_tensor, holds_ids, span
from repdiag.instrument.runner.layout.axes import Observation
from repdiag.instrument.sites import Site

Positions = Mapping[str, list[int]]  # those to keep of each sequence


class SingleRowPass(NamedTuple):
    """What the model did on one row."""

    row: Batch
    activations: Mapping[Site, list[Tensor]]  # on the CPU, for each call
    output: Mapping[Route, Any]  # each item of the output, by the route to it


class SingleRows:
    """Runs single rows through one model, and remembers the passes, so that none is made twice."""

    def __init__(self, adapter: TorchAdapter, sites: Sequence[Site], *, hooks_first: bool) -> None:
        self.passes: list[SingleRowPass] = []  # those that the model has accepted
        self.observations: dict[Hashable, list[Observation]] = defaultdict(list)  # by (site, call) or route
        self.at_other_length: SingleRowPass | None = None
        self.last_error: Exception | None = None
        self._adapter = adapter
        self._sites = sites
        self._hooks_first = hooks_first
        self._tried: dict[Hashable, SingleRowPass | None] = {}  # None where the model refused
        self._tried_lengths: set[bool] = set()  # whether on a padded row, on an unpadded one, or both

    def without_padding(self, row: Batch) -> SingleRowPass | None:
        """The pass of a batch of one row. None if the model refuses it."""
        real = _real_positions(row)
        beside_main = {name: kept for name, kept in real.items() if name != MAIN}  # its width may be fixed
        return self._first_accepted([*_cuts(row, real), *_cuts(row, beside_main)])

    def vary_rows(self, batch: Batch) -> None:
        """Run one row, to show which axes hold the rows, unless an earlier pass shows that."""
        if len(batch) > 1 and not self.passes:
            self.without_padding(batch.row(most_padded(batch)))

    def vary_lengths(self, batch: Batch) -> None:
        """Run one row at other lengths than the batch's, to show which axes hold positions. Once only."""
        if self.at_other_length or batch.is_padded in self._tried_lengths:
            return
        self._tried_lengths.add(batch.is_padded)
        row = batch.row(most_padded(batch))
        distinct = self._at_distinct_lengths(row)
        if any(len(kept) != row.padding[name].width for name, kept in distinct.items()):
            self.at_other_length = self._first_accepted(_cuts(row, distinct))
        if row.is_padded and not self.at_other_length:
            self.without_padding(row)

    def _at_distinct_lengths(self, row: Batch) -> Positions:
        """Each sequence at a length that is not the batch's, another sequence's, or the single row's 1."""
        if any(getattr(value, "ndim", 0) == 1 and holds_ids(value) for value in row.values.values()):
            return {}  # those may be lengths or indices, which another length would make wrong
        distinct: dict[str, list[int]] = {}
        for name, real in _real_positions(row).items():
            width = row.padding[name].width
            candidates = [len(real), width - 1, width - 2]
            if self._adapter.takes_longer_rows:
                candidates += [width + 1, width + 2]
            taken = {width, *map(len, distinct.values())}
            free = [length for length in candidates if length > 1 and length not in taken]
            length = free[0] if free else min(len(real), max(1, width - 1))
            distinct[name] = real[:length] + [real[-1]] * (length - len(real))
        return distinct

    def _first_accepted(self, rows: Iterable[Batch]) -> SingleRowPass | None:
        for row in rows:
            shapes = [tuple(getattr(value, "shape", ())) for value in row.values.values()]
            key = (int(row.rows[0]), *shapes)
            if key not in self._tried:
                self._tried[key] = self._run(row)
            if self._tried[key]:
                return self._tried[key]
        return None

    def _run(self, row: Batch) -> SingleRowPass | None:
        activations: dict[Site, list[Tensor]] = defaultdict(list)
        seen: dict[Hashable, Any] = {}

        def keep(site: Site, call: int, tensor: Tensor) -> None:
            seen[site, call] = tensor if tensor.is_meta else tensor.to("cpu", copy=True)
            activations[site].append(seen[site, call])

        model = self._adapter.model
        with hooked(model, self._sites, keep, first=self._hooks_first), extra_pass(model):
            try:
                output = dict(leaves(self._adapter.call(row)))
            except Exception as error:  # a model may need its batch size or its width
                self.last_error = error
                return None
        for key, value in [*seen.items(), *output.items()]:
            if isinstance(value, Tensor) and not value.is_nested:
                self.observations[key].append(Observation.of(value, row))
        self.passes.append(SingleRowPass(row, activations, output))
        return self.passes[-1]


def _real_positions(row: Batch) -> Positions:
    """For each sequence that can be cut, the row's positions without the padding at either end."""
    return {name: list(span(padding.real[0])) for name, padding in row.padding.items() if padding.axes}


def _cuts(row: Batch, positions: Positions) -> Iterable[Batch]:
    """The row at `positions`: first in the inputs that are known to be sequences, then in all as long."""
    return (row.at(positions, cut_same_length=choice) for choice in (False, True))


def padding_amounts(batch: Batch) -> Tensor:
    """[rows]: each row's number of padded positions, over all sequences.

    Token ids without a mask may be padded with zeros. Their share of zeros adds up to a half, to break ties.
    """
    amounts = torch.zeros(len(batch), device="cpu")
    for padding in batch.padding.values():
        amounts += (~padding.real).sum(dim=1)
        if padding.axes and not padding.source:
            ids = batch.values[next(iter(padding.axes))]
            if ids.ndim == 2:
                amounts += (as_tensor(ids) == 0).float().mean(dim=1).cpu() / 2
    return amounts


def most_padded(batch: Batch) -> int:
    """A row with the most padding, if possible not the first, which a misread layout often gets right."""
    amounts = padding_amounts(batch)
    rows = (amounts == amounts.max()).nonzero()[:, 0].tolist()
    return next((row for row in rows if row > 0), 0)
