"""The self-check: a row's code should not depend on the batch that it is in, or on its padding."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from repdiag.instrument.forward.alone import Alone, most_padded, padding_counts
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.padding import attention_block, span
from repdiag.instrument.forward.pooling import Pool, reduced
from repdiag.instrument.forward.reading import Reading
from repdiag.instrument.forward.running import Runner
from repdiag.instrument.sites import Site

_PADDING = (
    "padding reaches the code, as through a convolution, or a model or pool that ignores the mask "
    "(encode rows of one length together); "
)
_OTHER_CAUSES = (
    "the model is random even in eval mode, or keeps a state; it sorts its rows, or takes statistics across "
    "them; or the site's layout or mask is misread (see list_sites, and give layout or mask)"
)


@dataclass(eq=False)
class _Watched:
    """A row whose tensors are kept as the batch gives them."""

    batch: Batch
    index: int
    padding: float
    captured: dict[Site, dict[int, tuple[Tensor, Reading]]] = field(default_factory=lambda: defaultdict(dict))
    calls: dict[Site, int] = field(default_factory=dict)  # how often each site ran

    @property
    def number(self) -> int:
        return int(self.batch.rows[self.index])


class Check:
    """Watches one or two rows while the batches run, and then runs each alone."""

    def __init__(self, runner: Runner, pool: Pool) -> None:
        self.padding_matters = False  # whether a padded row failed
        self._runner, self._pool = runner, pool
        self._watched: list[_Watched] = []
        self._batch: Batch | None = None
        self._compared: list[int] = []
        self._one_will_do = False

    def on_tensor(self, site: Site, call: int, tensor: Tensor, batch: Batch) -> None:
        if not self._runner.check:
            return
        if batch is not self._batch:
            self._batch = batch
            self._choose(batch)
        for row in self._watched:
            if row.batch is batch:
                row.calls = self._runner.calls
                row.captured[site][call] = tensor[row.index, None].to("cpu", copy=True), self._runner.reading

    def _choose(self, batch: Batch) -> None:
        """Watch the first batch's most padded row, and a second if that could show another fault.

        The second is more padded still, or would move if the model sorted its rows by length, or has padding
        of the other parity, which a stride treats differently.
        """
        counts = padding_counts(batch)
        most = most_padded(batch)

        def watch(index: int) -> _Watched:
            return _Watched(batch, index, float(counts[index]))

        if self._compared:  # the inputs are being run again, and these rows' single passes are at hand
            self._watched += [watch(k) for k, row in enumerate(batch.rows.tolist()) if row in self._compared]
        elif not self._watched:
            order = torch.arange(len(counts))
            moves = counts.argsort(stable=True).argsort() != order
            other_parity = (counts >= 1) & ((counts[most] - counts) % 2 == 1)
            score = 2 * moves + other_parity + (counts + order / len(order)) / (counts[most] + 2)
            score[most] = -1
            strided = any(hasattr(module, "stride") for module in self._runner.model.modules())
            self._one_will_do = bool(most > 0 and counts[most] >= 1 and moves[most] and not strided)
            rows = [most] if self._one_will_do else dict.fromkeys([most, int(score.argmax())])
            self._watched = [watch(k) for k in rows]
        elif (len(self._watched) == 1 and not self._one_will_do) or counts[most] > max(
            row.padding for row in self._watched
        ):
            self._watched[1:] = [watch(most)]

    def warnings(self, calls: Mapping[str, tuple[Site, int]]) -> list[str]:
        """A sentence with those names in `calls` under which a row's code alone is another."""
        watched, self._watched = self._watched, []
        single_rows, rounding = self._runner.single_rows, _rounding(self._runner.model) if watched else 0
        failed: dict[str, float] = {}
        self._compared, self.padding_matters = [], False
        for row in watched:
            inputs = row.batch.take(slice(row.index, row.index + 1))
            if (alone := single_rows.without_padding(inputs)) is None:
                continue
            self._compared.append(row.number)
            for name, (site, call) in calls.items():
                if difference := self._beyond_rounding(site, call, row, alone, rounding):
                    failed[name] = max(difference, failed.get(name, 0))
                    self.padding_matters |= inputs.is_padded
        if watched and not self._compared:
            return [
                f"The codes at {', '.join(map(repr, calls))} are unchecked, since the model does not run on "
                f"a single row ({single_rows.error!r:.120}). check=False skips the check."
            ]
        if not failed:
            return []
        names, worst = ", ".join(repr(name) for name in calls if name in failed), max(failed.values())
        amount = f" by up to {worst:.2g} times its size" if math.isfinite(worst) else ""
        return [
            f"At {names}, a row's code in a batch differs from its code alone{amount}. "
            f"Likely causes: {_PADDING * self.padding_matters}{_OTHER_CAUSES}."
        ]

    def _beyond_rounding(self, site: Site, call: int, row: _Watched, alone: Alone, rounding: float) -> float:
        """The difference at one call, or 0 if rounding explains it."""
        captured, singles = row.captured[site], alone.tensors.get(site, [])
        in_batch, by_itself = call, call
        if isinstance(site.call, int) and site.call < 0:  # the number of calls may depend on the length
            in_batch, by_itself = row.calls[site] + site.call, len(singles) + site.call
        if not 0 <= by_itself < len(singles):
            return math.inf
        ours, reading = captured[in_batch]
        difference = self._difference(ours, reading, row.index, singles[by_itself], alone.shift)
        # Rounding errors add up over layers, so only about 60% of a float type's digits must agree.
        return difference if difference > max(rounding, _spacing(ours.dtype)) ** 0.6 else 0.0

    def _difference(
        self, ours: Tensor, reading: Reading, index: int, single: Tensor, shift: Tensor | None
    ) -> float:
        """Between a row's tensor from its batch and from its own pass, relative to the size of the latter."""
        if single.ndim + reading.rows.folded == ours.ndim:
            single = reading.rows_first(single, 1, shift)
        elif single.numel() == ours.numel():  # the model squeezed the single row's axis away
            single = single.reshape(ours.shape)
        if attention_block(self._runner.model) > 1 and single.ndim == ours.ndim:
            for axis, real in reading.real.items():  # without the padding that the model adds itself
                single = single.narrow(axis, 0, min(len(span(real[index])), single.shape[axis]))
        window = _window(reading, index, ours.shape, single.shape)
        if window is None:
            return math.inf
        values = _wide(single)
        scale = values.nan_to_num(0, 0, 0).square().mean().sqrt()
        if isinstance(self._pool, str):
            whole = cut = None if reading.mask is None else reading.mask[index, None]
            if whole is not None:
                cut = whole[
                    tuple(w if n > 1 else slice(None) for w, n in zip(window, whole.shape, strict=True))
                ]
            in_batch = reduced(_wide(ours), reading.positions, whole, self._pool)
            return _relative(in_batch, reduced(values, reading.positions, cut, self._pool), scale)
        difference = _relative(ours[window], single, scale)
        if self._pool is not None and ours.shape != single.shape:
            difference = max(difference, _pooled_padding(self._pool, ours, reading, index, window, scale))
        return difference


def _window(reading: Reading, index: int, padded: torch.Size, single: torch.Size) -> tuple[slice, ...] | None:
    """The part of a padded row that its single pass should equal. None if their sizes rule that out."""
    if len(single) != len(padded) or any(a > b for a, b in zip(single, padded, strict=True)):
        return None
    spans = [
        span(reading.real[axis][index]) if axis in reading.real and size < padded[axis] else range(size)
        for axis, size in enumerate(single)
    ]
    return tuple(slice(s.start, s.stop) for s in spans) if tuple(map(len, spans)) == single else None


def _pooled_padding(
    pool: Callable[..., Tensor],
    row: Tensor,
    reading: Reading,
    index: int,
    window: tuple[slice, ...],
    scale: Tensor,
) -> float:
    """How much the user's own pool takes from a row's padding on the right."""
    mask = reading.plain_mask
    cut = [part for axis, part in enumerate(window) if axis in reading.real]
    if mask is None or len(cut) != 1 or cut[0].start:
        return 0.0
    try:
        padded, bare = pool(row, mask[index, None]), pool(row[window], mask[index, None, cut[0]])
        return (
            _relative(padded, bare, scale.maximum(_wide(bare).abs().mean()))
            if padded.shape == bare.shape
            else 0.0
        )
    except Exception:  # the function need not take any other shape than the batch's
        return 0.0


def _relative(a: Tensor, b: Tensor, scale: Tensor) -> float:
    if a.shape != b.shape:
        return math.inf
    a, b = _wide(a), _wide(b)
    if math.isfinite(plain := float((a - b).square().mean().sqrt() / scale)):
        return plain
    same = (a == b) | (a.isnan() & b.isnan())
    if same.all():
        return 0.0
    return float((torch.where(same, 0, a - b).square().mean().sqrt() / scale).nan_to_num(math.inf, math.inf))


def _wide(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).double()


def _spacing(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def _rounding(model: nn.Module) -> float:
    """The spacing of the coarsest float type in which the model computes; float32's at least."""
    kinds = {(parameter.dtype, parameter.device.type) for parameter in model.parameters()}
    types = {torch.float32, *(dtype for dtype, _ in kinds)}
    for device in {device for _, device in kinds}:
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            types.add(torch.get_autocast_dtype(device))
        if device == "cuda":
            types.add(torch.float16)  # TensorFloat-32, cuDNN's default, has as many digits
    return max(map(_spacing, types))
