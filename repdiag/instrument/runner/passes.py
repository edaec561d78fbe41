"""One forward pass: hook the sites, work out each tensor's layout, and show it to a listener."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.instrument.capture import chosen_batch_dim
from repdiag.instrument.hooks import hooked
from repdiag.instrument.nested import NoTensor, Route
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.features import feature_routes
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.layout.axes import (
    History,
    Observation,
    RowAxis,
    measured_sequences,
    row_axes,
    sequence_axes,
)
from repdiag.instrument.runner.layout.notation import Layout, format_layout
from repdiag.instrument.runner.layout.single_rows import SingleRows
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.options import RunOptions
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site, require_known

_REMEMBERED_SHAPES = 8  # for each tensor
_TOKEN_IDS: Layout = (("rows",), ("positions",))


@dataclass(frozen=True, eq=False)
class Activation:
    """One site's tensor in one batch, with the rows first. It is the model's own: copy what you keep."""

    site: Site
    call: int  # how often the site ran earlier in this pass
    tensor: Tensor
    layout: SiteLayout


# Gets each activation once. What it returns, if anything, replaces the activation.
Listener = Callable[[Activation], Tensor | None]


@dataclass(frozen=True, eq=False)
class SiteCall:
    """The record that a site ran, with its tensor's layout or the reason why it has none."""

    site: Site
    call: int
    shape: tuple[int, ...]  # as the model has it
    dtype: str
    layout: SiteLayout | NoTensor


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """What happened in one pass."""

    batch: Batch
    output: Any  # as the model returned it
    site_calls: list[SiteCall]  # in the order in which they finished

    @property
    def call_counts(self) -> dict[Site, int]:
        """How often each site ran."""
        return Counter(one.site for one in self.site_calls)


class Passes:
    """Runs batches through one model, and learns its tensors' axes from their shapes in all the passes."""

    def __init__(
        self, adapter: TorchAdapter, sites: Sequence[Site], options: RunOptions, *, hooks_first: bool = False
    ) -> None:
        """hooks_first: whether the sites are read before the model's other hooks run, as an edit is made."""
        self.adapter = adapter
        self.sites = sites
        for name in ("layout", "batch_dim"):
            self._require_known(name, getattr(options, name))
        self.single_rows = SingleRows(adapter, sites, hooks_first=hooks_first)
        self._options = options
        self._hooks_first = hooks_first
        self._observations: dict[Hashable, list[Observation]] = defaultdict(list)
        self._rows_varied = False
        self._feature_routes: set[Route] | None = None

    def run(self, batch: Batch, listener: Listener, *, needs_positions: bool = False) -> ForwardPass:
        """Run `batch` once.

        If its shape does not show where a tensor has its rows, the tensor is held back until a single row has
        been run. The listener then gets it after the pass, too late for an edit. So edit only batches that
        have been run before.

        needs_positions: whether the axes of positions must be known even if there is no padding.
        """
        self._require_known("mask", batch.site_masks)
        if batch.padding and (needs_positions or batch.is_padded or batch.site_masks):
            self.single_rows.vary_lengths(batch)
        shift = self.adapter.left_shift(batch)
        packed: dict[Site, Tensor] = {}
        site_calls: dict[tuple[Site, int], SiteCall | None] = {}
        held_back: list[tuple[Site, int, Tensor, Tensor | None]] = []

        def show(site: Site, call: int, tensor: Tensor, lengths: Tensor | None) -> Tensor | None:
            layout = self._layout(site, call, tensor, batch, lengths, shift)
            dtype = str(tensor.dtype).removeprefix("torch.")
            site_calls[site, call] = SiteCall(site, call, tuple(tensor.shape), dtype, layout)
            if isinstance(layout, NoTensor):
                return None
            edited = listener(Activation(site, call, layout.rows_first(tensor), layout))
            return None if edited is None else layout.as_in_model(edited)

        def on_tensor(site: Site, call: int, tensor: Tensor) -> Tensor | None:
            lengths = packed.pop(site, None)
            if self._rows_varied or not self._rows_in_doubt(site, call, tensor, batch, lengths):
                return show(site, call, tensor, lengths)
            site_calls[site, call] = None  # keeps its place in the order
            held_back.append((site, call, tensor.clone(), lengths))
            return None

        with hooked(self.adapter.model, self.sites, on_tensor, packed, first=self._hooks_first):
            output = self.adapter.call(batch)
        if held_back:
            self.single_rows.vary_lengths(batch)
        if any(self._rows_in_doubt(site, call, t, batch, lengths) for site, call, t, lengths in held_back):
            self.single_rows.vary_rows(batch)
            self._rows_varied = len(batch) > 1
        for held in held_back:
            show(*held)
        return ForwardPass(batch, output, [one for one in site_calls.values() if one is not None])

    def history(self, key: Hashable, tensor: Tensor, batch: Batch) -> History:
        """A tensor's shapes in single rows and in earlier batches, and last in this one.

        key: (site, call), or the route to a tensor in the output.
        """
        now = Observation.of(tensor.shape, batch)
        earlier = self._observations[key]
        if now not in earlier and len(earlier) < _REMEMBERED_SHAPES:
            earlier.append(now)
        every = [*self.single_rows.observations[key], *earlier, now]
        return [seen for seen in every if len(seen.shape) == tensor.ndim]

    def feature_routes(self, batch: Batch) -> set[Route]:
        """Where the output holds features. The first call runs one row of `batch` to find out."""
        if self._feature_routes is None:
            self._feature_routes = feature_routes(self.adapter, batch.row(0))
        return self._feature_routes

    def _require_known(self, name: str, option: Any) -> None:
        """Refuse an option that is given for an unknown site. Where only outputs are read, it is unused."""
        if self.sites and isinstance(option, Mapping):
            require_known(name, option, self.sites)

    def _rows_in_doubt(
        self, site: Site, call: int, tensor: Tensor, batch: Batch, lengths: Tensor | None
    ) -> bool:
        if self._options.layout_of(site) is not None or self._stated_axis(site, tensor, lengths) is not None:
            return False
        _, in_doubt = row_axes(self.history((site, call), tensor, batch))
        return in_doubt

    def _stated_axis(self, site: Site, tensor: Tensor, lengths: Tensor | None) -> int | None:
        """The rows' axis according to the user, or to the layer of torch's that made the tensor."""
        stated = chosen_batch_dim(self._options.batch_dim, site)
        if stated is not None:
            return stated
        if lengths is not None:
            return site.packed_batch_dim
        if isinstance(site.module, SEQUENCE_LAYERS) and site.declared_batch_dim(tensor.ndim) == 1:
            return 1  # if the rows are elsewhere, the layer is reading them as time steps
        return None

    def _layout(
        self,
        site: Site,
        call: int,
        tensor: Tensor,
        batch: Batch,
        lengths: Tensor | None,
        shift: Tensor | None,
    ) -> SiteLayout | NoTensor:
        history = self.history((site, call), tensor, batch)
        shape = tuple(tensor.shape)
        stated = self._options.layout_of(site)
        stated_axis = self._stated_axis(site, tensor, lengths)
        if stated is not None:
            candidates = [_row_axis_in(stated, site, shape, len(batch))]
        elif stated_axis is None:
            candidates, _ = row_axes(history)
        elif -len(shape) <= stated_axis < len(shape) and shape[stated_axis] == len(batch):
            candidates = [RowAxis(stated_axis % len(shape))]
        else:
            candidates = []
        if not candidates:
            return NoTensor(
                f"The site {site.name!r} has shape {shape} for a batch of {len(batch)} rows, which is not "
                "one code for each row. It may serve all rows, or only some tokens, as an expert does. "
                "If the rows are on another axis, give layout, batch_dim or input_batch_dim. "
                "If inputs is a list of single examples, stack them: a list is read as batches."
            )
        row_axis = candidates[0]
        if stated is None and tensor.ndim == 2 and row_axis == RowAxis(0) and not tensor.is_floating_point():
            stated = _TOKEN_IDS
        measured = measured_sequences(history)
        return SiteLayout(
            site=site,
            batch=batch,
            shape=row_axis.rows_first_shape(shape, len(batch)),
            row_axis=row_axis,
            measured_axes=sequence_axes(history, row_axis, self.adapter),
            unmeasured=[name for name in batch.padding if name not in measured],
            stated=stated,
            packed_lengths=lengths,
            shift=shift,
        )


def _row_axis_in(layout: Layout, site: Site, shape: tuple[int, ...], rows: int) -> RowAxis:
    """Where the user's `layout` has the rows, or an error if the tensor cannot have them there."""
    axis = next(axis for axis, words in enumerate(layout) if "rows" in words)
    folded = len(layout[axis]) > 1
    fits = len(layout) == len(shape) and (shape[axis] % rows == 0 if folded else shape[axis] == rows)
    if not fits:
        raise InputError(
            f"layout is {format_layout(layout)!r}, but the site {site.name!r} has shape {shape} for "
            f"a batch of {rows} rows. For sites that differ, give layout as {{site: layout}}."
        )
    return RowAxis(axis, folded, interleaved=layout[axis][0] != "rows")
