"""The one reading of a model's output: which of its items have rows, their padding, and the heads.

`OutputReader` takes the output of each batch, and gives `Outputs` for all rows. An item that has no entry for
each row, such as a loss or a key-value cache, cannot be joined. It is kept only if it covers all rows anyway,
because it is a constant or because they were all in one batch. Otherwise None takes its place.
"""

import enum
import numbers
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.nested import Route, children, mapped, moved, rebuilt, tensors
from repdiag.instrument.runner.heads import Head, HeadReader, feature_routes, logits_route, may_be_logits
from repdiag.instrument.runner.inputs.batch import Batch, with_batch
from repdiag.instrument.runner.layout.axes import TensorLayout
from repdiag.instrument.runner.layout.check import SelfCheck
from repdiag.instrument.runner.passes import Passes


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
    _outline: Any  # the output's containers and constants, with None for any other item
    _tensors: Mapping[Route, _RowTensor]
    _lists: Mapping[Route, Any]  # lists and arrays with an item for each row
    _of_all_rows: Mapping[Route, Any]  # what the one batch gave, and cannot be cut
    _gpu: torch.device | None  # the model's device, unless that is the CPU

    @property
    def value(self) -> Any:
        movable = {route: item for route, item in self._of_all_rows.items() if _is_plain(item)}
        return (replace(self, _of_all_rows=movable) if self._gpu else self)._value_on("cpu")

    @property
    def tensors(self) -> list[Tensor]:
        """The output's tensors that have rows, each with its rows first."""
        return [tensor.values for tensor in self._tensors.values()]

    @property
    def padding_masks(self) -> list[Tensor]:
        """[rows, positions], true at padding, for each padded tensor whose positions follow its rows."""
        padded = [real for _, real, _ in self._tensors.values() if real.ndim > 1 and not real.all()]
        return [~real.reshape(*real.shape[:2], -1).any(dim=-1) for real in padded]

    @torch.no_grad()
    def apply(self, function: Callable[[Any], Any]) -> Any:
        """What a user's `function` makes of `value`.

        A function that joins it with tensors of its own on the model's GPU fails on the CPU. It then gets
        the output on that GPU. It also gets any object that `value` leaves out because it is on the GPU.
        """
        try:
            return function(self._value_on("cpu"))
        except RuntimeError:
            if self._gpu is None:
                raise
        return function(self._value_on(self._gpu))

    def of_rows(self, rows: np.ndarray) -> "Outputs":
        """With a `value` as if the model had been given only these of the rows that were kept."""
        index = torch.from_numpy(rows)
        cut = {route: one._replace(values=one.values[index]) for route, one in self._tensors.items()}
        lists = {route: _like(items, [items[row] for row in rows]) for route, items in self._lists.items()}
        return replace(self, _tensors=cut, _lists=lists, _of_all_rows={})

    def with_decisions(self, decisions: np.ndarray) -> "Outputs":
        """This output, with logits swapped so that its heads make these [rows, m] decisions, side by side.

        If that changes any, lists with an item for each row are left out, since they may hold the old ones.
        """
        routes = {".".join(map(str, route)): route for route in self._tensors}
        columns = torch.from_numpy(decisions).split([head.decisions[0].numel() for head in self.heads], dim=1)
        changed, lists = dict(self._tensors), self._lists
        for head, wanted in zip(self.heads, columns, strict=True):
            tensor = changed[routes[head.name]]
            own = tensor.values.argmax(dim=-1, keepdim=True)
            wanted = wanted.reshape(own.shape)
            swapped = tensor.values.scatter(-1, own, tensor.values.gather(-1, wanted))
            swapped.scatter_(-1, wanted, tensor.values.gather(-1, own))
            changed[routes[head.name]] = tensor._replace(values=swapped)
            lists = lists if torch.equal(own, wanted) else {}
        return replace(self, _tensors=changed, _lists=lists)

    def without_value(self) -> "Outputs":
        """Only the heads, so that the logits can be freed."""
        return replace(self, _outline=None, _tensors={}, _lists={}, _of_all_rows={})

    def with_other_padding(self) -> "Outputs | None":
        """The same with other numbers at padding, to see if a function reads them. None without padding."""
        changed = {}
        for route, tensor in self._tensors.items():
            if tensor.values.is_floating_point() and not tensor.real.all():
                other = tensor.values.neg().sub_(1)
                other[..., -1] += 0.5  # moves the argmax even where the padding is all zeros
                torch.where(tensor.real, tensor.values, other, out=other)
                changed[route] = tensor._replace(values=other)
        return replace(self, _tensors={**self._tensors, **changed}) if changed else None

    def _value_on(self, device: torch.device | str) -> Any:
        items = {**self._of_all_rows, **self._lists}
        for route, tensor in self._tensors.items():
            items[route] = tensor.values.movedim(0, tensor.row_axis)
        return mapped(self._outline, lambda route, constant: moved(items.get(route, constant), device))


class OutputReader:
    """Reads the output of each batch of one run, and keeps only what was asked for."""

    def __init__(self, passes: Passes, kept_rows: list[int], check: SelfCheck | None = None) -> None:
        """kept_rows: the rows whose output is kept, in order. The heads are read for all rows."""
        self._passes = passes
        self._check = check
        self._places = {row: place for place, row in enumerate(kept_rows)}
        self._batches: list[list[int]] = []  # each one's rows
        self._outline: Any = None
        self._logits_route: Route | None = None
        self._times_seen: Counter[Route] = Counter()  # an item with rows must be in every batch
        self._heads: dict[Route, HeadReader] = {}
        self._features: set[Route] | None = None
        self._tensors: dict[Route, _RowTensor] = {}
        self._lists: dict[Route, tuple[Any, list[Any]]] = {}  # an empty one of its type, and the items
        self._rowless: dict[Route, list[Any]] = defaultdict(list)  # each batch's
        self._rows_with_nan: list[int] = []
        self._doubts: list[str] = []
        self._is_as_kept = False  # whether the last batch held just the kept rows, in order and unshifted

    def add(self, batch: Batch, output: Any) -> None:
        self._passes.vary_rows(batch)
        self._batches.append(batch.rows.tolist())
        is_shifted = self._passes.adapter.left_shift(batch) is not None
        is_as_many = len(batch) == len(self._places)
        self._is_as_kept = is_as_many and self._batches[-1] == list(self._places) and not is_shifted
        self._logits_route = logits_route(output)
        outline = self._add_item(output, (), batch)
        if self._outline is None and self._places:
            self._outline = outline
        if self._logits_route == () and len(self._heads) > 1 and self._features is None:
            self._features = feature_routes(self._passes.adapter, batch.row(0))

    def finish(self) -> Outputs:
        complete = {route for route, count in self._times_seen.items() if count == len(self._batches)}
        candidates = [route for route in self._heads if route in complete]
        other_than_features = [route for route in candidates if route not in (self._features or ())]
        heads = tuple(self._heads[route].head() for route in other_than_features or candidates)

        has_nan = np.zeros(sum(map(len, self._batches)), bool)
        has_nan[[] if heads else self._rows_with_nan] = True
        for head in heads:
            has_nan |= head.undecided.reshape(len(has_nan), -1).any(dim=1).numpy()

        warnings = []
        count = len(complete - self._lists.keys())
        if self._logits_route == () and heads and count > 1:
            taken = "each was" if len(heads) == count else f"{len(heads)} of them"
            warnings.append(f"The model returns {count} tensors, and {taken} taken for the logits of a head.")
        warnings += [f"The output's padding is in doubt: {doubt}" for doubt in self._doubts]

        kept = {route: tensor for route, tensor in self._tensors.items() if route in complete}
        lists = {route: _like(*items) for route, items in self._lists.items() if route in complete}
        device = self._passes.adapter.device
        gpu = device if device is not None and device.type != "cpu" else None
        constants, of_all_rows = self._rowless_items()
        outline = mapped(self._outline, lambda route, _: constants.get(route))
        return Outputs(heads, tuple(warnings), has_nan, outline, kept, lists, of_all_rows, gpu)

    def _add_item(self, item: Any, route: Route, batch: Batch) -> Any:
        """Take in one item of the output and all within it, and return its outline."""
        if layout := self._layout(item, route, batch):
            self._add_tensor(layout.rows_first(item), layout, route)
        elif self._is_list_of_rows(item, route, batch):
            self._add_list(item, route)
        elif inner := children(item):
            return rebuilt(item, {key: self._add_item(inner[key], (*route, key), batch) for key in inner})
        elif self._places and (_is_plain(item) or self._is_as_kept):
            self._rowless[route].append(moved(item, "cpu"))
        return ...

    def _layout(self, item: Any, route: Route, batch: Batch) -> TensorLayout | None:
        """The layout of `item`, if it is a tensor that has the rows on just one axis."""
        if not isinstance(item, Tensor) or item.is_nested:
            return None
        layout = TensorLayout(self._passes.adapter, batch, self._passes.history(route, item, batch))
        candidates = layout.row_candidates
        pairs_rows = len(candidates) > 1 and layout.rows_vary  # as CLIP's [images, texts] logits do
        return None if not candidates or candidates[0].folded or pairs_rows else layout

    def _is_list_of_rows(self, item: Any, route: Route, batch: Batch) -> bool:
        """Whether `item` has an entry for each row, as a list of texts or of detections does."""
        is_array = isinstance(item, np.ndarray) and item.ndim > 0
        if not (is_array or type(item) in (list, tuple)) or len(item) != len(batch):
            return False
        if is_array or route in self._lists:
            return True
        for single in self._passes.single_rows:
            if any(leaf[: len(route) + 1] == (*route, 1) for leaf in single.items):
                return False  # it has several entries for a single row too
        layouts = [self._layout(tensor, path, batch) for path, tensor in tensors(item, route)]
        is_list_of_heads = bool(layouts) and all(layouts)
        return not is_list_of_heads

    def _add_list(self, items: Any, route: Route) -> None:
        self._times_seen[route] += 1
        if route not in self._lists:
            self._lists[route] = items[:0], [None] * len(self._places)
        for row, item in zip(self._batches[-1], items, strict=True):
            if row in self._places:
                self._lists[route][1][self._places[row]] = moved(item, "cpu")

    def _add_tensor(self, tensor: Tensor, layout: TensorLayout, route: Route) -> None:
        self._times_seen[route] += 1
        batch, real = layout.batch, layout.joint_mask(layout.real)
        start = self._logits_route
        if start is not None and route[: len(start)] == start and may_be_logits(tensor):
            counted = dict(layout.real)  # no decision counts in a text's prefix
            if batch.in_prefix is not None:
                for axis in layout.main_axes:
                    counted[axis] = counted[axis] & ~batch.in_prefix[:, : tensor.shape[axis]]
            head = self._heads.setdefault(route, HeadReader(route))
            head.add(batch.rows, tensor, layout.joint_mask(counted))
            self._doubts += _padding_doubts(layout)
        elif tensor.is_floating_point():
            is_nan = tensor.isnan() & real.to(tensor.device)
            self._rows_with_nan += batch.rows[is_nan.reshape(len(batch), -1).any(dim=1).cpu()].tolist()
        if self._check and tensor.is_floating_point():
            self._check.keep(route, layout, tensor)
        if self._places:
            self._keep(route, tensor, real.expand(*tensor.shape[:-1], -1), layout.row_axis.axis)

    def _keep(self, route: Route, tensor: Tensor, real: Tensor, row_axis: int) -> None:
        places = torch.tensor([self._places.get(row, -1) for row in self._batches[-1]], device="cpu")
        is_kept = places >= 0
        if not is_kept.all():
            tensor, real, places = tensor[is_kept.to(tensor.device)], real[is_kept], places[is_kept]
        values_so_far, real_so_far, _ = self._tensors.get(route, (None, None, None))
        values = with_batch(values_so_far, len(self._places), places, tensor)
        real = with_batch(real_so_far, len(self._places), places, real)
        self._tensors[route] = _RowTensor(values, real, row_axis)

    def _rowless_items(self) -> tuple[dict[Route, Any], dict[Route, Any]]:
        """Of the items without rows: the constants, and the others that cover all rows."""
        constants, of_all_rows = {}, {}
        is_one_batch = list(map(len, self._batches)) == [len(self._places)]
        for route, items in self._rowless.items():
            alone = [single.items[route] for single in self._passes.single_rows if route in single.items]
            first, *others = [*items, *alone]
            is_one_number = isinstance(first, numbers.Number) or getattr(first, "ndim", None) == 0
            if len(items) == len(self._batches) and others and all(_equal(first, other) for other in others):
                constants[route] = first
            elif is_one_batch and (self._is_as_kept or is_one_number):  # a loss is the same in any order
                of_all_rows[route] = first
        return constants, of_all_rows


def _padding_doubts(layout: TensorLayout) -> list[str]:
    """Reasons to doubt that the padding of a head is known."""
    doubts = []
    for padding in layout.batch.padding.values():
        if padding.suspicion and layout.measured_axes:
            doubts.append(f"every position counts, but {padding.suspicion}. Pass an attention_mask.")
    if layout.sequence_axes and (unchecked := layout.unchecked_padding):
        doubts.append(
            f"its second axis is taken for the positions of {unchecked.source}, unchecked, because "
            "the model does not run on a row without its padding."
        )
    if layout.batch.is_padded and layout.sequence_axes.keys() - layout.real.keys():
        doubts.append("its positions are not those of any input, so its padding counts too.")
    return doubts


def _is_plain(item: Any) -> bool:
    """Whether a leaf of the output can be compared and moved, unlike an object such as a key-value cache."""
    kinds = (Tensor, np.ndarray, numbers.Number, str, enum.Enum, torch.dtype, torch.device, list, tuple, dict)
    return item is None or isinstance(item, kinds)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first.cpu(), second.cpu())
    return _is_plain(first) and type(first) is type(second) and np.array_equal(first, second)


def _like(example: Any, items: list[Any]) -> Any:
    """`items` as a list, a tuple or an array, whichever `example` is."""
    return np.array(items) if isinstance(example, np.ndarray) else type(example)(items)
