"""The self-check: a row's code must be the same in its batch as it is alone, without its padding.

The rule: take the batch that holds the most padded row. Run that row alone, and a longer one beside it.
At each site, compare the two codes of each row, and warn if they differ by more than rounding. Where the
model's output is read, compare that too.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from repdiag.instrument.nested import Route
from repdiag.instrument.runner.inputs.batch import Batch, span
from repdiag.instrument.runner.layout.differences import (
    RowInBatch,
    beyond_rounding,
    coarsest_spacing,
    code_difference,
    output_difference,
)
from repdiag.instrument.runner.layout.single_rows import SingleRowPass, most_padded, padding_amounts
from repdiag.instrument.runner.passes import Activation, ForwardPass, Passes
from repdiag.instrument.runner.pooling import Pool
from repdiag.instrument.sites import Site

_PADDING_CAUSE = (
    "padding reaches the code, as through a convolution, or a model or pool that ignores the mask "
    "(encode rows of one length together); "
)
_OTHER_CAUSES = (
    "the model is random even in eval mode, or keeps a state; it sorts its rows, or takes statistics across "
    "them; or the site's layout or mask is misread (see list_sites, and give layout or mask)"
)


class Verdict(NamedTuple):
    """What the self-check found."""

    warnings: list[str]
    padding_matters: bool = False  # whether a padded row was among those that differed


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
        self._kept: dict[tuple[Site, int, int], RowInBatch] = {}  # by site, call and row
        self._call_counts: dict[Site, int] = {}
        # By route and row: a tensor of the output without its padding, and the axis that had the rows
        self._kept_output: dict[tuple[Route, int], tuple[Tensor, int]] = {}

    def before_pass(self, batch: Batch) -> None:
        """Watch this batch if it has a more padded row than any so far."""
        rank = (float(padding_amounts(batch).max()), len(batch) > 1)
        if rank > self._rank:
            self._batch, self._rank = batch, rank
            self._rows = rows_to_check(batch)
            self._kept, self._kept_output = {}, {}

    def listen(self, activation: Activation) -> None:
        if activation.layout.batch is not self._batch:
            return
        for row in self._rows:
            tensor = activation.tensor[row, None].to("cpu", copy=True)
            self._kept[activation.site, activation.call, row] = RowInBatch(tensor, activation.layout, row)

    def listen_to_output(
        self, batch: Batch, route: Route, tensor: Tensor, row_axis: int, real: Mapping[int, Tensor]
    ) -> None:
        """Take a tensor of the output, with its rows moved to the front. real: its padding, by axis."""
        if batch is not self._batch:
            return
        for row in self._rows:
            unpadded = tensor[row, None]
            for axis, mask in real.items():
                positions = span(mask[row])
                unpadded = unpadded.narrow(axis, positions.start, len(positions))
            self._kept_output[route, row] = unpadded.to("cpu", copy=True), row_axis

    def after_pass(self, done: ForwardPass) -> None:
        if done.batch is self._batch:
            self._call_counts = done.call_counts

    def verdict(self, named: Mapping[str, tuple[Site, int]]) -> Verdict:
        """Run the rows alone, and compare them at each of the `named` calls of a site."""
        if self._batch is None or not (named or self._kept_output):
            return Verdict([])
        single_rows = self._passes.single_rows
        rounding = coarsest_spacing(self._passes.adapter.model)
        at_sites: dict[str, float] = {}  # the differences that rounding does not explain
        in_output = 0.0
        compared = padding_matters = False
        for row in self._rows:
            inputs = self._batch.row(row)
            alone = single_rows.without_padding(inputs)
            if alone is None:
                continue
            compared = True
            for name, (site, call) in named.items():
                if difference := self._site_difference(rounding, site, call, row, alone):
                    at_sites[name] = max(difference, at_sites.get(name, 0))
                    padding_matters |= inputs.is_padded
            if difference := self._output_difference(rounding, row, alone):
                in_output = max(difference, in_output)
                padding_matters |= inputs.is_padded

        if not compared:
            subject = f"The codes at {', '.join(map(repr, named))}" if named else "The outputs"
            sentence = (
                f"{subject} are unchecked, since the model does not run on a single row "
                f"({single_rows.last_error!r:.120}). check=False skips the check."
            )
            return Verdict([sentence])
        if at_sites:
            names = ", ".join(repr(name) for name in named if name in at_sites)
            finding = f"At {names}, a row's code in a batch differs from its code alone"
            return _failed(finding, max(at_sites.values()), padding_matters)
        if in_output:
            return _failed(
                "A row's output in a batch differs from its output alone", in_output, padding_matters
            )
        return Verdict([])

    def _output_difference(self, rounding: float, row: int, alone: SingleRowPass) -> float:
        """The largest relative difference in a tensor of the output, or 0 if rounding explains them all."""
        largest = 0.0
        for (route, kept_row), (in_batch, row_axis) in self._kept_output.items():
            single = alone.output.get(route)
            if kept_row != row or not isinstance(single, Tensor) or single.ndim != in_batch.ndim:
                continue
            single = single.cpu().movedim(row_axis, 0)
            if single.shape != in_batch.shape:  # its padding is unknown, which has a warning of its own
                continue
            difference = output_difference(in_batch, single)
            largest = max(largest, beyond_rounding(difference, rounding, in_batch.dtype))
        return largest

    def _site_difference(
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
        difference = code_difference(in_batch, single, self._pool)
        return beyond_rounding(difference, rounding, in_batch.tensor.dtype)

    def _laid_out_like(self, in_batch: RowInBatch, single: Tensor, shift: Tensor | None) -> Tensor:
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


def _failed(finding: str, difference: float, padding_matters: bool) -> Verdict:
    amount = f" by up to {difference:.2g} times its size" if math.isfinite(difference) else ""
    causes = _PADDING_CAUSE + _OTHER_CAUSES if padding_matters else _OTHER_CAUSES
    return Verdict([f"{finding}{amount}. Likely causes: {causes}."], padding_matters)
