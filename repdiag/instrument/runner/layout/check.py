"""The self-check: a row's code must be the same in its batch as it is alone, without its padding.

It takes the batch that holds the most padded row, and runs that row and a longer one alone. At each site, and
in the output if that is read, it warns where a row's two codes differ by more than rounding.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from repdiag.core.arrays import resolution
from repdiag.instrument.runner.heads import MASKED_LOGIT
from repdiag.instrument.runner.inputs.batch import Batch, span
from repdiag.instrument.runner.layout.axes import TensorLayout
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.passes import Passes, SingleRowPass
from repdiag.instrument.runner.pooling import Pool, mask_for_function, reduce_positions, site_mask
from repdiag.instrument.sites import Site

_SHARE_OF_DIGITS = 0.6  # of a float type's digits must agree, since rounding errors add up over layers
_PADDING_CAUSE = (
    "padding reaches the code, as through a convolution, or a model or pool that ignores the mask "
    "(encode rows of one length together); "
)
_OTHER_CAUSES = (
    "the model is random even in eval mode, or keeps a state; it sorts its rows, or takes statistics across "
    "them; or the site's layout or mask is misread (see list_sites, and give layout or mask)"
)

Window = tuple[slice, ...]  # an index that cuts a row's padding off


class SelfCheck:
    """Keeps two rows of each tensor while the batches run, and then runs those rows alone."""

    def __init__(self, passes: Passes, pool: Pool) -> None:
        self.batch_number = 0  # of the batch that is checked
        self.padding_matters = False  # whether a padded row was among those that differed
        self._passes = passes
        self._pool = pool
        self._rounding = _coarsest_spacing(passes.adapter.model) if passes.options.check else 0.0
        self._batch: Batch | None = None
        self._rank = (-1.0, False)  # of that batch: its most padding, and whether it has several rows
        self._rows: list[int] = []
        self._kept: dict[Any, tuple[TensorLayout, Tensor]] = {}  # those rows, by (site, call) or by route

    def offer(self, batch: Batch, number: int) -> None:
        """Before a batch runs: take it if it has a more padded row than any so far."""
        rank = (float(batch.padding_amounts.max()), len(batch) > 1)
        if self._passes.options.check and rank > self._rank:
            self._batch, self.batch_number, self._rank = batch, number, rank
            self._rows, self._kept = _rows_to_check(batch), {}

    def keep(self, key: Hashable, layout: TensorLayout, tensor: Tensor) -> None:
        """Take a tensor of a site or of the output, with its rows first."""
        if layout.batch is self._batch:
            self._kept[key] = layout, torch.stack([tensor[row] for row in self._rows]).cpu()

    def warnings(self, named: Mapping[str, tuple[Site, int]]) -> list[str]:
        """Run the rows alone, and compare them at each of the `named` calls of a site, and in the output."""
        routes = [key for key, (layout, _) in self._kept.items() if not isinstance(layout, SiteLayout)]
        keys: dict[Any, Any] = {route: route for route in routes} | dict(named)
        if self._batch is None or not keys:
            return []
        by_row = {row: self._row_differences(self._batch.row(row), row, keys) for row in self._rows}
        if all(found is None for found in by_row.values()):
            subject = f"The codes at {', '.join(map(repr, named))}" if named else "The outputs"
            return [
                f"{subject} are unchecked, since the model does not run on a single row "
                f"({self._passes.last_error!r:.120}). check=False skips the check."
            ]

        largest: dict[Any, float] = {}
        for row, found in by_row.items():
            for name, difference in (found or {}).items():
                largest[name] = max(difference, largest.get(name, 0))
                self.padding_matters |= self._batch.row(row).is_padded
        if not largest:
            return []
        sites = [name for name in named if name in largest]
        finding = "A row's output in a batch differs from its output alone"
        if sites:
            finding = f"At {', '.join(map(repr, sites))}, a row's code in a batch differs from its code alone"
        most = max(largest[name] for name in sites or largest)
        amount = f" by up to {most:.2g} times its size" if math.isfinite(most) else ""
        causes = _PADDING_CAUSE + _OTHER_CAUSES if self.padding_matters else _OTHER_CAUSES
        return [f"{finding}{amount}. Likely causes: {causes}."]

    def _row_differences(self, inputs: Batch, row: int, keys: Mapping[Any, Any]) -> dict[Any, float] | None:
        """One row's differences from its own pass. None if the model refuses that."""
        # The pass that found the axes serves if it agrees as far as it goes, as a causal model's does.
        earlier = self._passes.at_other_length
        is_of_this_row = earlier is not None and earlier.row.rows == inputs.rows and not inputs.is_padded
        if earlier and is_of_this_row and not self._differences(row, earlier, keys, None):
            return {}
        alone = self._passes.without_padding(inputs)
        return None if alone is None else self._differences(row, alone, keys, self._pool)

    def _differences(
        self, row: int, alone: SingleRowPass, keys: Mapping[Any, Any], pool: Pool
    ) -> dict[Any, float]:
        """The relative differences that rounding does not explain, under the names that `keys` has."""
        shift, found = self._passes.adapter.left_shift(alone.row), {}
        for name, key in keys.items():
            layout, kept = self._kept[key]
            in_batch = kept[self._rows.index(row), None]
            if isinstance(layout, SiteLayout):
                single = _laid_out(_same_call(layout, alone), layout, row, shift)
                difference = _code_difference(in_batch, single, layout, row, pool)
            else:
                single = _laid_out(alone.items.get(key), layout, row, shift)
                difference = _output_difference(in_batch, single, _window(layout, row, single))
            if difference > max(self._rounding, resolution(kept)) ** _SHARE_OF_DIGITS:
                found[name] = difference
        return found


def _rows_to_check(batch: Batch) -> list[int]:
    """The most padded row, and the least padded one whose length has the other parity.

    Many faults spare a single row. A sort may leave it in place, an expert may still have room for it, and a
    stride of two may read the padding after an odd length and not after an even one.
    """
    first = batch.most_padded
    if len(batch) == 1:
        return [first]
    amounts = batch.padding_amounts.long().tolist()
    others = [row for row in reversed(range(len(batch))) if row != first]
    other_parity = [row for row in others if amounts[row] > 0 and (amounts[first] - amounts[row]) % 2 == 1]
    return [first, min(other_parity or others, key=amounts.__getitem__)]


def _same_call(layout: SiteLayout, alone: SingleRowPass) -> Tensor | None:
    """A site's tensor in a row's own pass. The number of calls may depend on the length."""
    site, call = layout.site, layout.call
    if isinstance(site.call, int) and site.call < 0:
        call = site.call + sum(key[:1] == (site,) for key in alone.items)
    return alone.items.get((site, call))


def _laid_out(single: Any, layout: TensorLayout, row: int, shift: Tensor | None) -> Tensor:
    """The tensor of a row alone, with its axes in the order that `layout` gives. Empty if there is none."""
    if not isinstance(single, Tensor):
        return torch.empty(0, device="cpu")
    if single.ndim + layout.row_axis.folded != len(layout.shape):  # the model may squeeze the row's axis away
        is_squeezed = single.numel() == math.prod(layout.shape[1:])
        return single.cpu().reshape(1, *layout.shape[1:]) if is_squeezed else single
    single = layout.roll(layout.row_axis.to_front(single.cpu(), 1), shift)
    for axis, real in layout.real.items():
        was_lengthened = layout.adapter.attention_window > 1 or single.shape[axis] > layout.shape[axis]
        if was_lengthened:
            single = single.narrow(axis, 0, min(len(span(real[row])), single.shape[axis]))
    return single


def _window(layout: TensorLayout, row: int, single: Tensor) -> Window | None:
    """The part of a row in its batch that `single` should equal. None if their sizes rule that out."""
    padded_shape = (1, *layout.shape[1:])
    if single.ndim != len(padded_shape):
        return None
    window = []
    for axis, size in enumerate(single.shape):
        kept = range(size)
        if axis in layout.real and size < padded_shape[axis] and not layout.real[axis][row].all():
            kept = span(layout.real[axis][row])
        if size > padded_shape[axis] or len(kept) != size:
            return None
        window.append(slice(kept.start, kept.stop))
    return tuple(window)


def _code_difference(in_batch: Tensor, single: Tensor, layout: SiteLayout, row: int, pool: Pool) -> float:
    """Between a row's code from its batch and from its own pass, relative to the size of the latter."""
    window, size = _window(layout, row, single), _size(single)
    if window is None:
        return math.inf
    if isinstance(pool, str):
        padded_again = torch.full_like(_as_double(in_batch), torch.nan)  # NaN, in case the pool reads it
        padded_again[window] = _as_double(single)
        mask = site_mask(layout).mask
        both = torch.cat([_as_double(in_batch), padded_again])
        codes = reduce_positions(both, layout.positions, None if mask is None else mask[[row, row]], pool)
        return _distance(codes[0], codes[1], size)
    difference = _distance(in_batch[window], single, size)
    if pool is not None and in_batch.shape != single.shape:
        return max(difference, _taken_from_padding(pool, in_batch, layout, row, window))
    return difference


def _output_difference(in_batch: Tensor, single: Tensor, window: Window | None) -> float:
    """The same for a tensor of the output. Masked logits are left out, or they would set the size."""
    if window is None:  # its padding is unknown, which has a warning of its own
        return 0.0
    is_masked = (single <= MASKED_LOGIT) & (in_batch[window] <= MASKED_LOGIT)
    in_batch, single = in_batch[window].masked_fill(is_masked, 0), single.masked_fill(is_masked, 0)
    return _distance(in_batch, single, _size(single))


def _taken_from_padding(
    pool: Callable[..., Tensor], in_batch: Tensor, layout: SiteLayout, row: int, window: Window
) -> float:
    """How much the user's own pool takes from a row's padding on the right."""
    mask, cuts = mask_for_function(layout), [window[axis] for axis in layout.real]
    if mask is None or len(cuts) != 1 or cuts[0].start:
        return 0.0
    try:
        padded = pool(in_batch.clone(), mask[[row]])
        bare = pool(in_batch[window].clone(), mask[[row], cuts[0]])
    except Exception:  # the function need not take any other shape than the batch's
        return 0.0
    size = _size(in_batch[window]).maximum(_as_double(bare).abs().mean())
    return _distance(padded, bare, size) if padded.shape == bare.shape else 0.0


def _distance(first: Tensor, second: Tensor, size: Tensor) -> float:
    """Their root mean square difference over `size`. NaNs and infinities agree where both have them."""
    first, second = _as_double(first), _as_double(second)
    same = (first == second) | (first.isnan() & second.isnan())
    if same.all():
        return 0.0
    distance = float(torch.where(same, 0, first - second).square().mean().sqrt() / size)
    return math.inf if math.isnan(distance) else distance


def _size(tensor: Tensor) -> Tensor:
    return _as_double(tensor).nan_to_num(0, 0, 0).square().mean().sqrt()


def _as_double(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).double()


def _coarsest_spacing(model: nn.Module) -> float:
    """The spacing of the coarsest float type in which the model computes; float32's at least."""
    dtypes = {torch.float32}
    for dtype, device in {(parameter.dtype, parameter.device.type) for parameter in model.parameters()}:
        dtypes.add(dtype)
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            dtypes.add(torch.get_autocast_dtype(device))
    return max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)
