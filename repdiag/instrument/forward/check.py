"""The self-check: a row's code should not depend on the batch that it is in, or on its padding."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from repdiag.instrument.forward.alone import Alone, padding_counts
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.padding import span
from repdiag.instrument.forward.pooling import Pool, reduced
from repdiag.instrument.forward.reading import Reading
from repdiag.instrument.forward.running import Runner
from repdiag.instrument.sites import Site

_PADDING = (
    "padding reaches the real positions, as in a convolution or a model that is given no mask "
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
    heard: dict[Site, dict[int, tuple[Tensor, Reading]]] = field(default_factory=lambda: defaultdict(dict))
    calls: dict[Site, int] = field(default_factory=dict)  # how often each site ran

    @property
    def number(self) -> int:
        return int(self.batch.rows[self.index])


class Check:
    """Watches two rows while the batches run, and then runs each alone."""

    def __init__(self, runner: Runner, pool: Pool) -> None:
        self.padding_matters = False  # whether a padded row failed
        self._runner, self._pool = runner, pool
        self._watched: list[_Watched] = []
        self._batch: Batch | None = None
        self._compared: list[int] = []

    def hear(self, site: Site, call: int, tensor: Tensor, batch: Batch) -> None:
        if not self._runner.check:
            return
        if batch is not self._batch:
            self._batch = batch
            self._choose(batch)
        for row in self._watched:
            if row.batch is batch:
                row.calls = self._runner.calls
                row.heard[site][call] = tensor[row.index, None].to("cpu", copy=True), self._runner.reading

    def _choose(self, batch: Batch) -> None:
        """The first batch's most padded row; and one more padded still, or one that sorting would move."""
        counts = padding_counts(batch)
        most = int(counts.argmax())

        def watch(index: int) -> _Watched:
            return _Watched(batch, index, float(counts[index]))

        if self._compared:  # the inputs are being run again, and these rows' single passes are at hand
            self._watched += [watch(k) for k, row in enumerate(batch.rows.tolist()) if row in self._compared]
        elif not self._watched:
            order = torch.arange(len(counts))
            moved = (counts.argsort(stable=True).argsort() - order).abs() + order / len(order)
            moved[most] = -1
            self._watched = [watch(k) for k in dict.fromkeys([most, int(moved.argmax())])]
        elif len(self._watched) == 1 or counts[most] > max(row.padding for row in self._watched):
            self._watched[1:] = [watch(most)]

    def doubts(self, calls: Mapping[str, tuple[Site, int]]) -> list[str]:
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
        heard, singles = row.heard[site], alone.tensors.get(site, [])
        in_batch, by_itself = call, call
        if isinstance(site.call, int) and site.call < 0:  # the number of calls may depend on the length
            in_batch, by_itself = row.calls[site] + site.call, len(singles) + site.call
        if not 0 <= by_itself < len(singles):
            return math.inf
        ours, reading = heard[in_batch]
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
        if single.ndim != ours.ndim or any(a > b for a, b in zip(single.shape, ours.shape, strict=True)):
            return math.inf
        window: list[slice] = [slice(None)]
        for axis, size in enumerate(single.shape[1:], 1):
            real = (
                span(reading.real[axis][index])
                if axis in reading.real and size < ours.shape[axis]
                else range(size)
            )
            if len(real) != size:
                return math.inf
            window.append(slice(real.start, real.stop))
        ours, single = _wide(ours), _wide(single)
        scale = single[single.isfinite()].square().mean().sqrt().nan_to_num()
        if isinstance(self._pool, str):
            mask = None if reading.mask is None else reading.mask[index, None]
            ours = reduced(ours, reading.positions, mask, self._pool)
            if mask is not None:
                mask = mask[
                    tuple(w if n > 1 else slice(None) for w, n in zip(window, mask.shape, strict=True))
                ]
            single = reduced(single, reading.positions, mask, self._pool)
        else:
            ours = ours[tuple(window)]
        if ours.shape != single.shape:
            return math.inf
        same = (ours == single) | (ours.isnan() & single.isnan())
        if same.all():
            return 0.0
        difference = float(torch.where(same, 0, ours - single).square().mean().sqrt() / scale)
        return math.inf if math.isnan(difference) else difference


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
