"""Forward passes: of batches, whose tensors go to a listener, and of single rows.

The shapes of a single row's tensors show which axis is which, and their values check a batch.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from repdiag.instrument.hooks import extra_pass, hooked
from repdiag.instrument.nested import Route, leaves
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, holds_ids, span
from repdiag.instrument.runner.layout.axes import Observation
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.options import RunOptions
from repdiag.instrument.sites import Site

_REMEMBERED_SHAPES = 8  # for each tensor, from batches

Positions = Mapping[str, list[int]]  # those to keep of each sequence
# Gets each call of each site once. The tensor is the model's own, and what is returned replaces it.
Listener = Callable[[SiteLayout, Tensor], Tensor | None]


class SingleRowPass(NamedTuple):
    """What the model did on one row."""

    row: Batch
    items: Mapping[Route, Any]  # by (site, call) each site's tensor, and by route each item of the output


class Passes:
    """Runs one model. It remembers its tensors' shapes, and its single rows, so that none is run twice."""

    def __init__(
        self, adapter: TorchAdapter, sites: Sequence[Site], options: RunOptions, *, to_edit: bool = False
    ) -> None:
        """to_edit: whether the sites will be edited. They are then read before the model's other hooks."""
        if sites:  # where only the output is read, the options by site are unused
            options.require_known(sites)
        self.adapter = adapter
        self.sites = sites
        self.options = options
        self.to_edit = to_edit
        self.single_rows: list[SingleRowPass] = []  # those that the model has accepted
        self.at_other_length: SingleRowPass | None = None
        self.last_error: Exception | None = None  # with which it refused one
        self._observations: dict[Hashable, list[Observation]] = defaultdict(list)
        self._tried: dict[Hashable, SingleRowPass | None] = {}
        self._tried_lengths: set[bool] = set()  # whether on a padded row, on an unpadded one, or both
        self._tried_rows = False

    def run(self, batch: Batch, listener: Listener) -> Any:
        """Run `batch` once, and return the model's output.

        If its shape does not show where a tensor has its rows, the tensor is held back until a single row has
        been run. The listener then gets it after the pass, too late for an edit. So edit only batches that
        have been run before.
        """
        if batch.is_padded or batch.site_masks:
            self.vary_lengths(batch)
        packed: dict[Site, Tensor] = {}
        held_back: list[tuple[SiteLayout, Tensor]] = []

        def on_tensor(site: Site, call: int, tensor: Tensor) -> Tensor | None:
            history, lengths = self.history((site, call), tensor, batch), packed.pop(site, None)
            layout = SiteLayout(self.adapter, batch, history, self.options, site, call, tensor.dtype, lengths)
            if self._tried_rows or not layout.rows_in_doubt:
                return listener(layout, tensor)
            held_back.append((layout, tensor.clone()))
            return None

        with hooked(self.adapter.model, self.sites, on_tensor, packed, first=self.to_edit):
            output = self.adapter.call(batch)
        if held_back:
            self.vary_lengths(batch)
            self.vary_rows(batch)
        for layout, tensor in held_back:
            history = self.history((layout.site, layout.call), tensor, batch)
            listener(dataclasses.replace(layout, history=history), tensor)
        return output

    def history(self, key: Route, tensor: Tensor, batch: Batch) -> list[Observation]:
        """The shapes of the tensor at `key` in single rows and in earlier batches, and last in this one."""
        now, earlier = Observation.of(tensor, batch), self._observations[key]
        if now not in earlier and len(earlier) < _REMEMBERED_SHAPES:
            earlier.append(now)
        singles = []
        for row, items in self.single_rows:
            if isinstance(item := items.get(key), Tensor) and not item.is_nested:
                singles.append(Observation.of(item, row))
        return [seen for seen in [*singles, *earlier, now] if len(seen.shape) == tensor.ndim]

    def without_padding(self, row: Batch) -> SingleRowPass | None:
        """The pass of a batch of one row. None if the model refuses it."""
        real = _real_positions(row)
        beside_main = {name: kept for name, kept in real.items() if name != MAIN}  # its width may be fixed
        return self._first_accepted(row, real, beside_main)

    def vary_rows(self, batch: Batch) -> None:
        """Run one row, to show which axes hold the rows, unless an earlier pass shows that."""
        if len(batch) > 1 and not self.single_rows and not self._tried_rows:
            self.without_padding(batch.row(batch.most_padded))
        self._tried_rows |= len(batch) > 1

    def vary_lengths(self, batch: Batch) -> None:
        """Run one row at other lengths than the batch's, to show which axes hold positions. Once only."""
        if not batch.padding or self.at_other_length or batch.is_padded in self._tried_lengths:
            return
        self._tried_lengths.add(batch.is_padded)
        row = batch.row(batch.most_padded)
        distinct = self._at_distinct_lengths(row)
        if any(len(kept) != row.padding[name].width for name, kept in distinct.items()):
            self.at_other_length = self._first_accepted(row, distinct)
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
            if self.adapter.takes_longer_rows:
                candidates += [width + 1, width + 2]
            taken = {width, *map(len, distinct.values())}
            free = [length for length in candidates if length > 1 and length not in taken]
            length = free[0] if free else min(len(real), max(1, width - 1))
            distinct[name] = real[:length] + [real[-1]] * (length - len(real))
        return distinct

    def _first_accepted(self, row: Batch, *choices: Positions) -> SingleRowPass | None:
        """The pass of `row` at the first choice of positions that the model accepts."""
        # Each is tried first in the inputs that are known to be sequences, then in all that are as long.
        for positions, cut_same_length in itertools.product(choices, (False, True)):
            cut = row.at(positions, cut_same_length=cut_same_length)
            shapes = [tuple(getattr(value, "shape", ())) for value in cut.values.values()]
            key = (int(row.rows[0]), *shapes)
            if key not in self._tried:
                self._tried[key] = self._run_single(cut)
            if self._tried[key]:
                return self._tried[key]
        return None

    def _run_single(self, row: Batch) -> SingleRowPass | None:
        items: dict[Route, Any] = {}

        def keep(site: Site, call: int, tensor: Tensor) -> None:
            items[site, call] = tensor if tensor.is_meta else tensor.to("cpu", copy=True)

        model = self.adapter.model
        with hooked(model, self.sites, keep, first=self.to_edit), extra_pass(model):
            try:
                items.update(leaves(self.adapter.call(row)))
            except Exception as error:  # a model may need its batch size or its width
                self.last_error = error
                return None
        self.single_rows.append(SingleRowPass(row, items))
        return self.single_rows[-1]


def _real_positions(row: Batch) -> Positions:
    """For each sequence that can be cut, the row's positions without the padding at either end."""
    return {name: list(span(padding.real[0])) for name, padding in row.padding.items() if padding.axes}
