"""One forward pass: hook the sites, and show each one's tensor and layout to a listener."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from repdiag.instrument.hooks import hooked
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.layout.axes import Observation
from repdiag.instrument.runner.layout.single_rows import SingleRows
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.options import BY_SITE, RunOptions
from repdiag.instrument.sites import Site, require_known

_REMEMBERED_SHAPES = 8  # for each tensor

# Gets each call of each site once. The tensor is the model's own, and what is returned replaces it.
Listener = Callable[[SiteLayout, Tensor], Tensor | None]


class Passes:
    """Runs batches through one model, and remembers its tensors' shapes, which show their axes."""

    def __init__(
        self, adapter: TorchAdapter, sites: Sequence[Site], options: RunOptions, *, hooks_first: bool = False
    ) -> None:
        """hooks_first: whether the sites are read before the model's other hooks run, as an edit is made."""
        self.adapter = adapter
        self.sites = sites
        self.options = options
        for name in BY_SITE:
            by_site = getattr(options, name)
            if sites and isinstance(by_site, Mapping):  # where only the output is read, it is unused
                require_known(name, by_site, sites)
        self.single_rows = SingleRows(adapter, sites, hooks_first=hooks_first)
        self._hooks_first = hooks_first
        self._observations: dict[Hashable, list[Observation]] = defaultdict(list)
        self._rows_varied = False

    def run(self, batch: Batch, listener: Listener, *, needs_positions: bool = False) -> Any:
        """Run `batch` once, and return the model's output.

        If its shape does not show where a tensor has its rows, the tensor is held back until a single row has
        been run. The listener then gets it after the pass, too late for an edit. So edit only batches that
        have been run before.

        needs_positions: whether the axes of positions must be known even if there is no padding.
        """
        if batch.padding and (needs_positions or batch.is_padded or batch.site_masks):
            self.single_rows.vary_lengths(batch)
        packed: dict[Site, Tensor] = {}
        held_back: list[tuple[SiteLayout, Tensor]] = []

        def on_tensor(site: Site, call: int, tensor: Tensor) -> Tensor | None:
            history, lengths = self.history((site, call), tensor, batch), packed.pop(site, None)
            layout = SiteLayout(self.adapter, batch, history, self.options, site, call, tensor.dtype, lengths)
            if self._rows_varied or not layout.rows_in_doubt:
                return listener(layout, tensor)
            held_back.append((layout, tensor.clone()))
            return None

        with hooked(self.adapter.model, self.sites, on_tensor, packed, first=self._hooks_first):
            output = self.adapter.call(batch)
        if held_back:
            self.vary_shape(batch)
        for layout, tensor in held_back:
            history = self.history((layout.site, layout.call), tensor, batch)
            listener(dataclasses.replace(layout, history=history), tensor)
        return output

    def vary_shape(self, batch: Batch) -> None:
        """Run a single row, which settles all doubts about the rows' axes that can be settled."""
        self.single_rows.vary_lengths(batch)
        self.single_rows.vary_rows(batch)
        self._rows_varied = len(batch) > 1

    def history(self, key: Hashable, tensor: Tensor, batch: Batch) -> list[Observation]:
        """A tensor's shapes in single rows and in earlier batches, and last in this one.

        key: (site, call), or the route to a tensor in the output.
        """
        now = Observation.of(tensor, batch)
        earlier = self._observations[key]
        if now not in earlier and len(earlier) < _REMEMBERED_SHAPES:
            earlier.append(now)
        every = [*self.single_rows.observations[key], *earlier, now]
        return [seen for seen in every if len(seen.shape) == tensor.ndim]
