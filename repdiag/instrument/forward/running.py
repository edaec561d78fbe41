"""Run a model over batches, and show each site's tensor to a listener with its rows first."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.capture import BatchDim, check_batch_dim, chosen_batch_dim
from repdiag.instrument.forward.alone import SingleRows, most_padded
from repdiag.instrument.forward.axes import Follows, RowAxis, Seen, following, measured_sequences, row_axes
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.batching import Batching
from repdiag.instrument.forward.calling import Caller
from repdiag.instrument.forward.layout import Layout, LayoutOption, format_layout, parse_layout
from repdiag.instrument.forward.padding import MAIN, rolled
from repdiag.instrument.forward.reading import Reading
from repdiag.instrument.forward.texts import Tokenizer
from repdiag.instrument.hooks import evaluating, hooked
from repdiag.instrument.nested import NoTensor, replaced, tensors
from repdiag.instrument.randomness import forked_torch
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site, require_known, unwrap

# Takes the site, the number of its call, its tensor and the batch. May return a replacement.
RowListener = Callable[[Site, int, Tensor, Batch], Tensor | None]
# Takes a tensor as the model has it, and its reading or the reason why it has none.
Inspector = Callable[[Site, int, Tensor, Reading | NoTensor], None]
_REMEMBERED = 8  # distinct shapes of one tensor


class Runner:
    """Feeds one model, in eval mode and without gradients.

    check: whether `recorded` compares the codes with those of single rows.
    While a listener runs, `reading` says how its tensor is laid out.
    """

    reading: Reading
    calls: dict[Site, int]  # how often each site has run in the latest pass

    def __init__(
        self,
        model: nn.Module,
        *,
        batch_size: int,
        tokenizer: Tokenizer | None = None,
        prefix: str = "",
        layout: LayoutOption = None,
        batch_dim: BatchDim = None,
        input_batch_dim: int | None = None,
        full_width: bool = False,
        check: bool = True,
    ) -> None:
        self.model, self.check = unwrap(model), check
        self.caller = Caller(self.model, input_batch_dim)
        self.batching = Batching(
            self.caller, batch_size, tokenizer, prefix, self.caller.ignores_padding, full_width
        )
        self._batch_dim = batch_dim
        by_site = layout if isinstance(layout, Mapping) else {}
        self._layouts = {name: parse_layout(text) for name, text in by_site.items()}
        self._layout = None if layout is None or isinstance(layout, Mapping) else parse_layout(layout)
        self._start([])

    def _start(self, sites: Sequence[Site]) -> None:
        self.single_rows = SingleRows(self.caller, sites)
        self._seen: dict[Any, list[Seen]] = defaultdict(list)
        self._settled = False  # whether a single row has been run to find the rows' axis

    def batches(self, inputs: Any, mask: Any = None) -> Iterator[Batch]:
        return self.batching(inputs, mask)

    def run(
        self,
        batches: Iterable[Batch],
        sites: Sequence[Site],
        listener: RowListener,
        *,
        pooling: bool = False,
        inspector: Inspector | None = None,
    ) -> Iterator[tuple[Batch, Any]]:
        """Each batch with the model's output. Use it inside `with runner.ready():`.

        The listener may get a batch twice, in which case the second time counts.
        pooling: whether the positions will be needed even where there is no padding.
        inspector: gets every tensor, and then one that cannot be read is no error.
        """
        check_batch_dim(self._batch_dim, sites)
        require_known("layout", self._layouts, sites)
        if list(sites) != self.single_rows.sites:
            self._start(sites)
        for batch in batches:
            require_known("mask", batch.site_masks, sites)
            if batch.padding and (pooling or batch.is_padded or batch.site_masks):
                self.single_rows.measure(batch)
            output, unsure = self._pass(batch, sites, listener, inspector, self._settled)
            for last in (False, True):
                if unsure and (last or self.single_rows.measure(batch)):
                    if last and len(batch.rows) > 1:
                        k = most_padded(batch)
                        self.single_rows.with_padding(batch.take(slice(k, k + 1)))
                        self._settled = True
                    output, unsure = self._pass(batch, sites, listener, inspector, last)
            yield batch, output

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Eval mode, no gradients, and random state that is put back: even a DataLoader draws from it."""
        with evaluating(self.model), forked_torch(self.model):
            yield

    def _pass(
        self,
        batch: Batch,
        sites: Sequence[Site],
        listener: RowListener,
        inspector: Inspector | None,
        final: bool,
    ) -> tuple[Any, bool]:
        """The output, and whether the listener missed a site whose rows a single row has yet to show."""
        shift, unsure = self.caller.shift(batch), False
        packed: dict[Site, Tensor] = {}
        self.calls = {}

        def on_tensor(site: Site, call: int, tensor: Tensor) -> Tensor | None:
            nonlocal unsure
            self.calls[site] = call + 1
            seen, lengths = self._history((site, call), tensor, batch), packed.pop(site, None)
            layout = self._layout if (name := site.entry(self._layouts)) is None else self._layouts[name]
            try:
                rows = self._row_axis(site, seen, layout, lengths is not None, final)
            except NoTensor as error:
                if inspector is not None:
                    inspector(site, call, tensor, error)
                elif not isinstance(site.call, int) or site.call == call:  # or another call is wanted
                    raise
                return None
            if rows is None:
                unsure = True
                return None
            if layout is None and tensor.ndim == 2 and rows == RowAxis(0) and not tensor.is_floating_point():
                layout = (("rows",), ("positions",))  # token ids
            self.reading = Reading(
                site, batch, seen, rows, layout=layout, lengths=lengths, shifted=shift is not None
            )
            reading = self.reading
            if inspector is not None:
                inspector(site, call, tensor, reading)
            new = listener(site, call, reading.rows_first(tensor, len(batch.rows), shift), batch)
            return None if new is None else reading.restored(new, shift)

        with hooked(self.model, sites, on_tensor, packed):
            output = self.caller(batch)
        return (output if shift is None else self._moved_back(output, batch, shift)), unsure

    def _history(self, key: Any, tensor: Tensor, batch: Batch) -> list[Seen]:
        """The tensor's shapes in single rows and earlier batches, and last in this one."""
        now, earlier = Seen.of(tensor.shape, batch), self._seen[key]
        if now not in earlier and len(earlier) < _REMEMBERED:
            earlier.append(now)
        return [one for one in (*self.single_rows.seen[key], *earlier, now) if len(one.shape) == tensor.ndim]

    def _row_axis(
        self, site: Site, seen: Sequence[Seen], layout: Layout | None, is_packed: bool, final: bool
    ) -> RowAxis | None:
        """Where the rows are, or None if a single row should show it first."""
        shape, rows = seen[-1][:2]
        if layout is not None:
            axis = next(k for k, words in enumerate(layout) if "rows" in words)
            folded = len(layout[axis]) > 1
            if len(layout) != len(shape) or (shape[axis] % rows if folded else shape[axis] != rows):
                raise InputError(
                    f"layout is {format_layout(layout)!r}, but the site {site.name!r} has shape {shape} for "
                    f"a batch of {rows} rows. For sites that differ, give layout as {{site: layout}}."
                )
            return RowAxis(axis, folded, layout[axis][0] != "rows")
        stated, declared = chosen_batch_dim(self._batch_dim, site), site.declared_batch_dim(len(shape))
        if stated is None and (is_packed or (declared == 1 and isinstance(site.module, SEQUENCE_LAYERS))):
            stated = site.packed_batch_dim if is_packed else 1  # or the layer is reading rows as time steps
        if stated is not None:
            fits = -len(shape) <= stated < len(shape) and shape[stated] == rows
            found, unsure = [RowAxis(stated % len(shape))] if fits else [], False
        else:
            found, unsure = row_axes(seen)
        if unsure and not final:
            return None
        if not found:
            raise NoTensor(
                f"The site {site.name!r} has shape {shape} for a batch of {rows} rows, which is not "
                "one code for each row. It may serve all rows, or only some tokens, as an expert does. "
                "If the rows are on another axis, give layout, batch_dim or input_batch_dim. "
                "If inputs is a list of single examples, stack them: a list is read as batches."
            )
        return found[0]

    def _moved_back(self, output: Any, batch: Batch, shift: Tensor) -> Any:
        """`output`, with the positions where the user put them."""
        for route, tensor in list(tensors(output)):
            if not isinstance(tensor, Tensor) or tensor.shape[:1] != batch.rows.shape:
                continue
            seen = self._history(route, tensor, batch)
            axes = [k for k, f in following(seen, RowAxis(0), self.model).items() if f == Follows(MAIN)]
            if MAIN not in measured_sequences(seen) and tensor.ndim == 3:
                axes = [1] if tensor.shape[1] == batch.padding[MAIN].width else []
            for axis in axes:
                tensor = rolled(tensor, shift, axis)
                output = replaced(output, route, tensor)
        return output


def in_row_order(name: str, pieces: Sequence[tuple[Batch, Tensor]]) -> Tensor:
    """Each batch's rows put where they belong. Sequences of unequal length get zeros on the right."""
    shapes = {tuple(tensor.shape[1:]) for _, tensor in pieces}
    largest = tuple(map(max, zip(*shapes, strict=False)))
    if len(shapes) > 1 and (len(set(map(len, shapes))) > 1 or len({shape[1:] for shape in shapes}) > 1):
        raise InputError(
            f"The codes at {name!r} differ in shape between batches: {sorted(shapes)[:3]}. Pass pool='mean'."
        )
    joined = pieces[0][1].new_zeros((sum(len(tensor) for _, tensor in pieces), *largest))
    for batch, tensor in pieces:
        joined[place_of(batch, tensor)] = tensor
    return joined


def place_of(batch: Batch, tensor: Tensor) -> tuple[Any, ...]:
    """The index of a batch's `tensor` within one for all the rows, which may have more positions."""
    return (batch.rows, *map(slice, tensor.shape[1:2]))
