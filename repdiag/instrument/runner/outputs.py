"""The one reading of a model's output: which of its items have rows, their padding, and the heads.

`OutputReader` takes the output of each batch, and gives `Outputs` for all rows. An item that has no entry for
each row, such as a loss or a key-value cache, cannot be joined. It is kept only if it covers all rows anyway,
because it is a constant or because they were all in one batch. Otherwise None takes its place.
"""

import dataclasses
import enum
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.nested import Route, children, leaves, moved, rebuilt
from repdiag.instrument.runner.heads import Head, HeadReader, logits_route, may_be_logits
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, rolled
from repdiag.instrument.runner.joining import RowBuffer
from repdiag.instrument.runner.layout.axes import (
    History,
    RowAxis,
    SequenceAxis,
    joint_mask,
    measured_sequences,
    real_positions,
    row_axes,
    rows_vary,
    sequence_axes,
)
from repdiag.instrument.runner.layout.check import SelfCheck
from repdiag.instrument.runner.passes import Passes


@dataclass(frozen=True)
class _Slot:
    """Stands for an item in the outline of an output."""

    route: Route


class _RowTensor(NamedTuple):
    """A tensor of the output that has rows."""

    values: Tensor  # with the rows first
    real: Tensor  # broadcasts to the values, and is false at padding
    row_axis: int  # where the model has the rows


@dataclass(frozen=True, eq=False)
class Outputs:
    """A model's output for all rows, on the CPU.

    Attributes:
        heads: the decisions of each tensor of logits. Those are the output's item `logits` if it has one,
            and otherwise each of its float tensors with rows and with two classes or more on its last axis,
            other than features: see `feature_routes`.
        head_warnings: reasons to doubt that these are the right heads, or that their padding is right.
        has_nan: [n] booleans, true where a row's logits, or its floats if there are none, hold NaN.
        value: the output in the model's own form, as if the rows that were kept had been one batch.
    """

    heads: tuple[Head, ...]
    head_warnings: tuple[str, ...]
    has_nan: np.ndarray
    _outline: Any  # None if no rows were kept
    _tensors: Mapping[Route, _RowTensor]
    _lists: Mapping[Route, Any]  # lists and arrays with an item for each row
    _constants: Mapping[Route, Any]
    _of_all_rows: Mapping[Route, Any]  # what the one batch gave, and cannot be cut
    _model_device: torch.device | None

    @property
    def value(self) -> Any:
        movable = self._of_all_rows
        if not self._model_is_on_cpu:
            movable = {route: item for route, item in movable.items() if _is_plain(item)}
        return dataclasses.replace(self, _of_all_rows=movable)._value_on(torch.device("cpu"))

    @property
    def _model_is_on_cpu(self) -> bool:
        return self._model_device is None or self._model_device.type == "cpu"

    @property
    def tensors(self) -> list[Tensor]:
        """The output's tensors that have rows, each with its rows first."""
        return [tensor.values for tensor in self._tensors.values()]

    @property
    def padding_masks(self) -> list[Tensor]:
        """[rows, positions], true at padding, for each padded tensor whose positions follow its rows."""
        masks = []
        for _, real, _ in self._tensors.values():
            if real.ndim > 1 and not real.all():
                masks.append(~real.reshape(*real.shape[:2], -1).any(dim=-1))
        return masks

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """What a user's `function` makes of `value`.

        A function that joins it with tensors of its own on the model's GPU fails on the CPU. It then gets
        the output on that GPU. It also gets any object that `value` leaves out because it is on the GPU.
        """
        with torch.no_grad():
            try:
                return function(self._value_on(torch.device("cpu")))
            except RuntimeError:
                if self._model_is_on_cpu:
                    raise
            assert self._model_device is not None
            return function(self._value_on(self._model_device))

    def of_rows(self, rows: np.ndarray) -> "Outputs":
        """With a `value` as if the model had been given only these of the rows that were kept."""
        index = torch.from_numpy(rows)
        tensors = {route: one._replace(values=one.values[index]) for route, one in self._tensors.items()}
        lists = {route: _like(items, [items[row] for row in rows]) for route, items in self._lists.items()}
        return dataclasses.replace(self, _tensors=tensors, _lists=lists, _of_all_rows={})

    def with_decisions(self, decisions: np.ndarray) -> "Outputs":
        """This output, with logits swapped so that its heads make these [rows, m] decisions, side by side.

        If that changes any, lists with an item for each row are left out, since they may hold the old ones.
        """
        routes = {".".join(map(str, route)): route for route in self._tensors}
        columns = torch.from_numpy(decisions).split([head.decisions[0].numel() for head in self.heads], dim=1)
        tensors, lists = dict(self._tensors), self._lists
        for head, wanted in zip(self.heads, columns, strict=True):
            tensor = tensors[routes[head.name]]
            own = tensor.values.argmax(dim=-1, keepdim=True)
            wanted = wanted.reshape(own.shape)
            swapped = tensor.values.scatter(-1, own, tensor.values.gather(-1, wanted))
            swapped.scatter_(-1, wanted, tensor.values.gather(-1, own))
            tensors[routes[head.name]] = tensor._replace(values=swapped)
            lists = lists if torch.equal(own, wanted) else {}
        return dataclasses.replace(self, _tensors=tensors, _lists=lists)

    def without_value(self) -> "Outputs":
        """Only the heads, so that the logits can be freed."""
        return dataclasses.replace(self, _outline=None, _tensors={}, _lists={}, _of_all_rows={})

    def with_other_padding(self) -> "Outputs | None":
        """The same with other numbers at padding, to see if a function reads them. None without padding."""
        changed = {}
        for route, tensor in self._tensors.items():
            if tensor.values.is_floating_point() and not tensor.real.all():
                other = tensor.values.neg().sub_(1)
                other[..., -1] += 0.5  # moves the argmax even where the padding is all zeros
                torch.where(tensor.real, tensor.values, other, out=other)
                changed[route] = tensor._replace(values=other)
        if not changed:
            return None
        return dataclasses.replace(self, _tensors={**self._tensors, **changed})

    def _value_on(self, device: torch.device) -> Any:
        items = {**self._constants, **self._of_all_rows, **self._lists}
        for route, tensor in self._tensors.items():
            items[route] = tensor.values.movedim(0, tensor.row_axis)
        return None if self._outline is None else moved(_filled(self._outline, items), device)


class OutputReader:
    """Reads the output of each batch of one run, and keeps only what was asked for."""

    def __init__(self, passes: Passes, rows: int, kept_rows: np.ndarray, check: SelfCheck | None) -> None:
        """kept_rows: the rows whose output is kept, in order. The heads are read for all `rows`."""
        self._check = check
        self._passes = passes
        self._rows = rows
        self._kept_count = len(kept_rows)
        self._places = torch.full((rows,), -1, device="cpu")  # of each row among those that are kept
        self._places[torch.from_numpy(kept_rows)] = torch.arange(len(kept_rows), device="cpu")
        self._outline: Any = None
        self._logits_route: Route | None = None
        self._rows_seen: dict[Route, int] = {}  # for each item with rows; it must reach `rows`
        self._heads: dict[Route, HeadReader] = {}
        self._tensors: dict[Route, tuple[RowBuffer, RowBuffer, int]] = {}  # as in _RowTensor
        self._lists: dict[Route, tuple[Any, list[Any]]] = {}  # an empty one of its type, and the items
        self._rowless: dict[Route, list[Any]] = {}  # each batch's
        self._has_nan = np.zeros(rows, bool)
        self._padding_warnings: list[str] = []
        self._batch_count = 0
        self._feature_routes: set[Route] = set()
        self._is_one_batch = False  # that holds all rows, and all of them are kept
        self._is_one_plain_batch = False  # which also has them in order, and their tokens in place

    def add(self, batch: Batch, output: Any) -> None:
        if not self._passes.single_rows.passes:
            self._passes.single_rows.vary_rows(batch)
        shift = self._passes.adapter.left_shift(batch)
        self._batch_count += 1
        is_in_order = self._places[batch.rows].tolist() == list(range(len(batch)))
        self._is_one_batch = len(batch) == self._rows == self._kept_count
        self._is_one_plain_batch = self._is_one_batch and is_in_order and shift is None
        self._logits_route = logits_route(output)
        outline = self._add_item(output, (), batch, shift)
        if self._outline is None:
            self._outline = outline
        if self._logits_route == () and len(self._heads) > 1:
            self._feature_routes = self._passes.feature_routes(batch)

    def finish(self) -> Outputs:
        complete = {route for route, count in self._rows_seen.items() if count == self._rows}
        candidates = [route for route in self._heads if route in complete]
        other_than_features = [route for route in candidates if route not in self._feature_routes]
        heads = tuple(self._heads[route].head() for route in other_than_features or candidates)
        has_nan = self._has_nan
        if heads:
            undecided = [head.undecided.reshape(self._rows, -1).any(dim=1).numpy() for head in heads]
            has_nan = np.any(undecided, axis=0)

        tensors, lists = {}, {}
        for route, (values, real, row_axis) in self._tensors.items():
            if route in complete:
                tensors[route] = _RowTensor(values.tensor, real.tensor, row_axis)
        for route, (empty, items) in self._lists.items():
            if route in complete:
                lists[route] = _like(empty, items)
        constants, of_all_rows = self._rowless_items()
        return Outputs(
            heads=heads,
            head_warnings=(*self._choice_warnings(len(heads), complete), *self._padding_warnings),
            has_nan=has_nan,
            _outline=self._outline if self._kept_count else None,
            _tensors=tensors,
            _lists=lists,
            _constants=constants,
            _of_all_rows=of_all_rows,
            _model_device=self._passes.adapter.placement.device,
        )

    def _add_item(self, item: Any, route: Route, batch: Batch, shift: Tensor | None) -> Any:
        """Take in one item of the output and all within it, and return its outline."""
        if (row_axis := self._row_axis(item, route, batch)) is not None:
            self._add_tensor(item, row_axis, route, batch, shift)
        elif self._is_list_of_rows(item, route, batch):
            self._add_list(item, route, batch)
        elif inner := children(item):
            outlines = {
                key: self._add_item(child, (*route, key), batch, shift) for key, child in inner.items()
            }
            return rebuilt(item, outlines)
        else:
            if self._kept_count and (_is_plain(item) or self._is_one_plain_batch):
                self._rowless.setdefault(route, []).append(moved(item, torch.device("cpu")))
            return _Slot(route)
        self._rows_seen[route] = self._rows_seen.get(route, 0) + len(batch)
        return _Slot(route)

    def _row_axis(self, item: Any, route: Route, batch: Batch) -> int | None:
        """The axis on which `item` has the rows, if it is a tensor that has them on just one."""
        if not isinstance(item, Tensor) or item.is_nested:
            return None
        history = self._passes.history(route, item, batch)
        candidates, _ = row_axes(history)
        pairs_rows = len(candidates) > 1 and rows_vary(history)  # as CLIP's [images, texts] logits do
        if not candidates or candidates[0].folded or pairs_rows:
            return None
        return candidates[0].axis

    def _is_list_of_rows(self, item: Any, route: Route, batch: Batch) -> bool:
        """Whether `item` has an entry for each row, as a list of texts or of detections does."""
        is_array = isinstance(item, np.ndarray) and item.ndim > 0
        if not (is_array or type(item) in (list, tuple)) or len(item) != len(batch):
            return False
        if is_array or route in self._lists:
            return True
        if any((*route, 1) in single.output for single in self._passes.single_rows.passes):
            return False  # it has several entries for a single row too
        inner = [(path, leaf) for path, leaf in leaves(item, route) if isinstance(leaf, Tensor)]
        is_list_of_heads = all(self._row_axis(leaf, path, batch) is not None for path, leaf in inner)
        return not (inner and is_list_of_heads)

    def _add_list(self, items: Any, route: Route, batch: Batch) -> None:
        _, kept = self._lists.setdefault(route, (items[:0], [None] * self._kept_count))
        for place, item in zip(self._places[batch.rows].tolist(), items, strict=True):
            if place >= 0:
                kept[place] = moved(item, torch.device("cpu"))

    def _add_tensor(
        self, tensor: Tensor, row_axis: int, route: Route, batch: Batch, shift: Tensor | None
    ) -> None:
        history = self._passes.history(route, tensor, batch)
        tensor = tensor.movedim(row_axis, 0)
        axes, doubts = self._sequence_axes(history, row_axis, batch)
        masks = {}
        counted = {}  # the same without a text's prefix, in which no decision counts
        for axis, followed in axes.items():
            mask = real_positions(followed, tensor.shape[axis], batch, shifted=shift is not None)
            if mask is None:
                if batch.is_padded:
                    doubts.append("its positions are not those of any input, so its padding counts too.")
                continue
            masks[axis] = counted[axis] = mask
            if followed == SequenceAxis(MAIN) and shift is not None:
                tensor = rolled(tensor, shift, axis)
            if followed == SequenceAxis(MAIN) and batch.in_prefix is not None:
                counted[axis] = mask & ~batch.in_prefix[:, : mask.shape[1]]
        real = _mask_for(tensor, masks)

        if self._is_among_logits(route) and may_be_logits(tensor):
            reader = self._heads.setdefault(route, HeadReader(route, self._rows))
            reader.add(batch.rows, tensor, _mask_for(tensor, counted))
            self._padding_warnings += [f"The output's padding is in doubt: {doubt}" for doubt in doubts]
        elif tensor.is_floating_point():
            is_nan = tensor.isnan() & real.to(tensor.device)
            self._has_nan[batch.rows.numpy()] |= is_nan.reshape(len(batch), -1).any(dim=1).cpu().numpy()

        if self._check and tensor.is_floating_point():
            self._check.listen_to_output(batch, route, tensor, row_axis, masks)
        if self._kept_count:
            self._keep(tensor, real, row_axis, route, batch)

    def _keep(self, tensor: Tensor, real: Tensor, row_axis: int, route: Route, batch: Batch) -> None:
        buffers = (RowBuffer(self._kept_count), RowBuffer(self._kept_count), row_axis)
        values_buffer, real_buffer, _ = self._tensors.setdefault(route, buffers)
        places = self._places[batch.rows]
        is_kept = places >= 0
        if not is_kept.all():
            tensor, real, places = tensor[is_kept.to(tensor.device)], real[is_kept], places[is_kept]
        values_buffer.put(places, tensor)
        real_buffer.put(places, real)

    def _sequence_axes(
        self, history: History, row_axis: int, batch: Batch
    ) -> tuple[dict[int, SequenceAxis], list[str]]:
        """The sequence that each axis of an output tensor follows, and any doubts about that."""
        axes = sequence_axes(history, RowAxis(row_axis), self._passes.adapter)
        shape = RowAxis(row_axis).rows_first_shape(history[-1].shape, len(batch))
        if axes:
            suspicions = [padding.suspicion for padding in batch.padding.values() if padding.suspicion]
            return axes, [f"every position counts, but {why}. Pass an attention_mask." for why in suspicions]
        if len(shape) < 3:
            return {}, []
        for name, padding in batch.padding.items():
            if padding.is_padded and name not in measured_sequences(history) and padding.width == shape[1]:
                doubt = (
                    f"its second axis is taken for the positions of {padding.source}, unchecked, because "
                    "the model does not run on a row without its padding."
                )
                return {1: SequenceAxis(name)}, [doubt]
        return {}, []

    def _is_among_logits(self, route: Route) -> bool:
        return self._logits_route is not None and route[: len(self._logits_route)] == self._logits_route

    def _choice_warnings(self, head_count: int, complete: set[Route]) -> Iterator[str]:
        """A warning if the output has several tensors, and does not say which are logits."""
        count = len(complete - self._lists.keys())
        if self._logits_route == () and head_count and count > 1:
            taken = "each was" if head_count == count else f"{head_count} of them"
            yield f"The model returns {count} tensors, and {taken} taken for the logits of a head."

    def _rowless_items(self) -> tuple[dict[Route, Any], dict[Route, Any]]:
        """Of the items without rows: the constants, and the others that cover all rows."""
        constants, of_all_rows = {}, {}
        for route, items in self._rowless.items():
            alone = [one.output[route] for one in self._passes.single_rows.passes if route in one.output]
            first, *others = [*items, *alone]
            if len(items) == self._batch_count and others and all(_equal(first, other) for other in others):
                constants[route] = first
            elif self._is_one_plain_batch or (self._is_one_batch and _is_scalar(first)):
                of_all_rows[route] = first
        return constants, of_all_rows


def _filled(outline: Any, items: Mapping[Route, Any]) -> Any:
    """An output from its outline. A slot without an item gets None."""
    if isinstance(outline, _Slot):
        return items.get(outline.route)
    return rebuilt(outline, {key: _filled(child, items) for key, child in children(outline).items()})


def _mask_for(tensor: Tensor, masks: Mapping[int, Tensor]) -> Tensor:
    """One mask from {axis: [rows, size]}, in the shape of `tensor`, or with a last axis of 1."""
    shape = list(tensor.shape)
    if tensor.ndim > 1 and tensor.ndim - 1 not in masks:
        shape[-1] = 1
    mask = joint_mask(masks, tensor.ndim)
    if mask is None:
        mask = torch.ones((), dtype=torch.bool, device="cpu")
    return mask.expand(shape)


def _is_plain(item: Any) -> bool:
    """Whether `item` can be compared and moved, unlike an object such as a key-value cache."""
    if isinstance(item, list | tuple | dict):
        return not children(item)
    kinds = (Tensor, np.ndarray, numbers.Number, str, enum.Enum, torch.dtype, torch.device)
    return item is None or isinstance(item, kinds)


def _is_scalar(item: Any) -> bool:
    """Whether `item` is one number, such as a loss, which does not depend on the order of the rows."""
    return isinstance(item, numbers.Number) or getattr(item, "ndim", None) == 0


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first.cpu(), second.cpu())
    return _is_plain(first) and type(first) is type(second) and np.array_equal(first, second)


def _like(example: Any, items: list[Any]) -> Any:
    """`items` as a list, a tuple or an array, whichever `example` is."""
    return np.array(items) if isinstance(example, np.ndarray) else type(example)(items)
