"""The self-check: a row's code must be the same in its batch as it is alone, without its padding.

The rule: take the batch that holds the most padded row. Run that row alone, and a longer one beside it.
At each site, compare the two codes of each row, and warn if they differ by more than rounding.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from repdiag.instrument.runner.inputs.batch import Batch, span
from repdiag.instrument.runner.layout.single_rows import SingleRowPass, most_padded, padding_amounts
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.layout.site_mask import mask_for_function, site_mask
from repdiag.instrument.runner.passes import Activation, ForwardPass, Passes
from repdiag.instrument.runner.pooling import Pool, reduce_positions
from repdiag.instrument.sites import Site

# Rounding errors add up over layers, so only this share of a float type's digits must agree.
_SHARE_OF_DIGITS = 0.6
_PADDING_CAUSE = (
    "padding reaches the code, as through a convolution, or a model or pool that ignores the mask "
    "(encode rows of one length together); "
)
_OTHER_CAUSES = (
    "the model is random even in eval mode, or keeps a state; it sorts its rows, or takes statistics across "
    "them; or the site's layout or mask is misread (see list_sites, and give layout or mask)"
)

Window = tuple[slice, ...]  # an index that cuts a row's padding off


class Verdict(NamedTuple):
    """What the self-check found."""

    warnings: list[str]
    padding_matters: bool = False  # whether a padded row was among those that differed


class _RowInBatch(NamedTuple):
    """One row of a site's tensor, as its batch gave it."""

    tensor: Tensor  # [1, ...], on the CPU
    layout: SiteLayout
    row: int  # its place in the batch


def rows_to_check(batch: Batch) -> list[int]:
    """The most padded row, and the least padded of the others.

    The second is chosen among the rows whose padding differs from the first's by an odd number, if there are
    any: a stride of two may read the padding after an odd length and not after an even one.
    """
    first = most_padded(batch)
    amounts = padding_amounts(batch).long().tolist()
    others = [row for row in reversed(range(len(batch))) if row != first]
    if not others:
        return [first]
    other_parity = [row for row in others if amounts[row] > 0 and (amounts[first] - amounts[row]) % 2 == 1]
    return [first, min(other_parity or others, key=amounts.__getitem__)]


class SelfCheck:
    """Keeps two rows of each site's tensor while the batches run, and then runs those rows alone."""

    def __init__(self, passes: Passes, pool: Pool) -> None:
        self._passes = passes
        self._pool = pool
        self._batch: Batch | None = None
        self._rank = (-1.0, False)  # of that batch: its most padding, and whether it has several rows
        self._rows: list[int] = []
        self._kept: dict[tuple[Site, int, int], _RowInBatch] = {}  # by site, call and row
        self._call_counts: dict[Site, int] = {}

    def before_pass(self, batch: Batch) -> None:
        """Watch this batch if it has a more padded row than any so far."""
        rank = (float(padding_amounts(batch).max()), len(batch) > 1)
        if rank > self._rank:
            self._batch, self._rank = batch, rank
            self._rows = rows_to_check(batch)
            self._kept = {}

    def listen(self, activation: Activation) -> None:
        if activation.layout.batch is not self._batch:
            return
        for row in self._rows:
            tensor = activation.tensor[row, None].to("cpu", copy=True)
            self._kept[activation.site, activation.call, row] = _RowInBatch(tensor, activation.layout, row)

    def after_pass(self, done: ForwardPass) -> None:
        if done.batch is self._batch:
            self._call_counts = done.call_counts

    def verdict(self, named: Mapping[str, tuple[Site, int]]) -> Verdict:
        """Run the rows alone, and compare them at each of the `named` calls of a site."""
        if self._batch is None or not named:
            return Verdict([])
        single_rows = self._passes.single_rows
        rounding = _coarsest_spacing(self._passes.adapter.model)
        differences: dict[str, float] = {}
        compared = padding_matters = False
        for row in self._rows:
            inputs = self._batch.row(row)
            alone = single_rows.without_padding(inputs)
            if alone is None:
                continue
            compared = True
            for name, (site, call) in named.items():
                difference = self._difference_beyond(rounding, site, call, row, alone)
                if difference:
                    differences[name] = max(difference, differences.get(name, 0))
                    padding_matters |= inputs.is_padded
        if not compared:
            sentence = (
                f"The codes at {', '.join(map(repr, named))} are unchecked, since the model does not run on "
                f"a single row ({single_rows.last_error!r:.120}). check=False skips the check."
            )
            return Verdict([sentence])
        if not differences:
            return Verdict([])
        names = ", ".join(repr(name) for name in named if name in differences)
        worst = max(differences.values())
        amount = f" by up to {worst:.2g} times its size" if math.isfinite(worst) else ""
        causes = _PADDING_CAUSE + _OTHER_CAUSES if padding_matters else _OTHER_CAUSES
        sentence = f"At {names}, a row's code in a batch differs from its code alone{amount}."
        return Verdict([f"{sentence} Likely causes: {causes}."], padding_matters)

    def _difference_beyond(
        self, rounding: float, site: Site, call: int, row: int, alone: SingleRowPass
    ) -> float:
        """The relative difference at one call of a site, or 0 if rounding explains it."""
        calls_alone = alone.activations.get(site, [])
        call_in_batch = call_alone = call
        if isinstance(site.call, int) and site.call < 0:  # the number of calls may depend on the length
            call_in_batch = self._call_counts[site] + site.call
            call_alone = len(calls_alone) + site.call
        if not 0 <= call_alone < len(calls_alone):
            return math.inf
        in_batch = self._kept[site, call_in_batch, row]
        single = self._laid_out_like(in_batch, calls_alone[call_alone], alone.shift)
        difference = _difference(in_batch, single, self._pool)
        allowed = max(rounding, _spacing(in_batch.tensor.dtype)) ** _SHARE_OF_DIGITS
        return difference if difference > allowed else 0.0

    def _laid_out_like(self, in_batch: _RowInBatch, single: Tensor, shift: Tensor | None) -> Tensor:
        """The tensor of a row alone, with its axes in the order of `in_batch`."""
        layout, padded = in_batch.layout, in_batch.tensor
        if single.ndim + layout.row_axis.folded == padded.ndim:
            single = layout.roll(layout.row_axis.to_front(single, 1), shift)
        elif single.numel() == padded.numel():  # the model squeezed the single row's axis away
            single = single.reshape(padded.shape)
        if self._passes.adapter.attention_window > 1 and single.ndim == padded.ndim:
            for axis, real in layout.real.items():  # without the padding that the model adds itself
                length = len(span(real[in_batch.row]))
                single = single.narrow(axis, 0, min(length, single.shape[axis]))
        return single


def _difference(in_batch: _RowInBatch, single: Tensor, pool: Pool) -> float:
    """Between a row's code from its batch and from its own pass, relative to the size of the latter."""
    window = _window(in_batch, single.shape)
    if window is None:
        return math.inf
    scale = _root_mean_square(_as_double(single).nan_to_num(0, 0, 0))
    if isinstance(pool, str):
        return _relative_difference(*_pooled_both_ways(in_batch, single, window, pool), scale)
    difference = _relative_difference(in_batch.tensor[window], single, scale)
    if pool is not None and in_batch.tensor.shape != single.shape:
        difference = max(difference, _taken_from_padding(pool, in_batch, window, scale))
    return difference


def _window(in_batch: _RowInBatch, shape_alone: torch.Size) -> Window | None:
    """The part of a padded row that its single pass should equal. None if their sizes rule that out."""
    padded_shape, real = in_batch.tensor.shape, in_batch.layout.real
    if len(shape_alone) != len(padded_shape):
        return None
    window = []
    for axis, size in enumerate(shape_alone):
        kept = range(size)
        if axis in real and size < padded_shape[axis]:
            kept = span(real[axis][in_batch.row])
        if size > padded_shape[axis] or len(kept) != size:
            return None
        window.append(slice(kept.start, kept.stop))
    return tuple(window)


def _pooled_both_ways(
    in_batch: _RowInBatch, single: Tensor, window: Window, pool: str
) -> tuple[Tensor, Tensor]:
    """The row's pooled code from its batch, and from its own pass."""
    padded_mask = mask_alone = site_mask(in_batch.layout).mask
    if padded_mask is not None:
        padded_mask = padded_mask[in_batch.row, None]
        cut = [
            part if size > 1 else slice(None) for part, size in zip(window, padded_mask.shape, strict=True)
        ]
        mask_alone = padded_mask[tuple(cut)]
    positions = in_batch.layout.positions
    return (
        reduce_positions(_as_double(in_batch.tensor), positions, padded_mask, pool),
        reduce_positions(_as_double(single), positions, mask_alone, pool),
    )


def _taken_from_padding(
    pool: Callable[..., Tensor], in_batch: _RowInBatch, window: Window, scale: Tensor
) -> float:
    """How much the user's own pool takes from a row's padding on the right."""
    mask = mask_for_function(in_batch.layout)
    cuts = [part for axis, part in enumerate(window) if axis in in_batch.layout.real]
    if mask is None or len(cuts) != 1 or cuts[0].start:
        return 0.0
    mask = mask[in_batch.row, None]
    try:
        padded = pool(in_batch.tensor.clone(), mask.clone())
        bare = pool(in_batch.tensor[window].clone(), mask[:, cuts[0]].clone())
    except Exception:  # the function need not take any other shape than the batch's
        return 0.0
    if padded.shape != bare.shape:
        return 0.0
    return _relative_difference(padded, bare, scale.maximum(_as_double(bare).abs().mean()))


def _relative_difference(first: Tensor, second: Tensor, scale: Tensor) -> float:
    """Their root mean square difference over `scale`. NaNs and infinities agree where both have them."""
    if first.shape != second.shape:
        return math.inf
    first, second = _as_double(first), _as_double(second)
    plain = float(_root_mean_square(first - second) / scale)
    if math.isfinite(plain):
        return plain
    same = (first == second) | (first.isnan() & second.isnan())
    if same.all():
        return 0.0
    elsewhere = float(_root_mean_square(torch.where(same, 0, first - second)) / scale)
    return math.inf if math.isnan(elsewhere) else elsewhere


def _root_mean_square(tensor: Tensor) -> Tensor:
    return tensor.square().mean().sqrt()


def _as_double(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).double()


def _spacing(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def _coarsest_spacing(model: nn.Module) -> float:
    """The spacing of the coarsest float type in which the model computes; float32's at least."""
    dtypes, devices = {torch.float32}, set()
    for parameter in model.parameters():
        dtypes.add(parameter.dtype)
        devices.add(parameter.device.type)
    for device in devices:
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            dtypes.add(torch.get_autocast_dtype(device))
        if device == "cuda":
            dtypes.add(torch.float16)  # TensorFloat-32, cuDNN's default, has as many digits
    return max(map(_spacing, dtypes))
