"""Gather the sites' codes over many batches, with whatever may be wrong with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from repdiag.core.errors import InputError, at_sites
from repdiag.instrument.capture import by_name, require_captured
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.joining import in_row_order
from repdiag.instrument.runner.layout.axes import joint_mask
from repdiag.instrument.runner.layout.check import SelfCheck, Verdict
from repdiag.instrument.runner.layout.site_mask import is_users_choice, site_mask
from repdiag.instrument.runner.passes import Activation, ForwardPass, Passes
from repdiag.instrument.runner.pooling import Pool, pooled
from repdiag.instrument.sites import Site


@dataclass(frozen=True, eq=False)
class SiteValues:
    """One site's activation for all rows, unpooled. The three tensors have one shape, with the rows first.

    Attributes:
        values: the activation.
        real: false at padding.
        chosen: true at the positions that the `mask` option chooses; without a choice, everywhere.
    """

    values: Tensor
    real: Tensor
    chosen: Tensor


class _Piece(NamedTuple):
    """One call of one site in one batch. It holds no inputs, which a DataLoader expects to be freed."""

    call: int
    rows: Tensor
    codes: Tensor
    warnings: Sequence[str]
    real: Tensor | None  # these two broadcast to unpooled codes; None means everywhere
    chosen: Tensor | None


class Recorded(NamedTuple):
    """The pieces that were recorded, by the names that users see."""

    named: dict[str, tuple[Site, list[_Piece]]]
    warnings: list[str]
    padding_matters: bool  # whether the self-check found that padding changes a code

    def codes(self) -> dict[str, Tensor]:
        codes = {}
        for name, (_, pieces) in self.named.items():
            codes[name] = in_row_order(name, [(piece.rows, piece.codes) for piece in pieces])
        return codes

    def calls(self) -> dict[str, tuple[Site, list[int]]]:
        """Each name's site, and which of the site's calls it was in each batch."""
        return {name: (site, [piece.call for piece in pieces]) for name, (site, pieces) in self.named.items()}

    def site_values(self) -> dict[str, SiteValues]:
        sites = {}
        for name, values in self.codes().items():
            _, pieces = self.named[name]
            real = _joined_mask(pieces, [piece.real for piece in pieces])
            chosen = torch.ones((), dtype=torch.bool, device="cpu").expand(values.shape)
            if any(piece.chosen is not None for piece in pieces):
                chosen = _joined_mask(pieces, [piece.chosen for piece in pieces])
            sites[name] = SiteValues(values, real, chosen)
        return sites


class Recorder:
    """Runs batches, and keeps each site's pooled codes on the CPU."""

    def __init__(self, passes: Passes, pool: Pool, *, check: bool, with_masks: bool = False) -> None:
        """with_masks: whether to note each site's padding and chosen positions too."""
        self._passes = passes
        self._pool = pool
        self._with_masks = with_masks
        self.check = SelfCheck(passes, pool) if check else None
        self._batch_count = 0
        # For each site, each batch and each call. An unreadable call is an error only if it is asked for.
        self._pieces: dict[Site, list[list[_Piece | NoTensor]]] = {site: [] for site in passes.sites}

    def run(self, batch: Batch) -> ForwardPass:
        pieces: dict[tuple[Site, int], _Piece | NoTensor] = {}

        def keep(activation: Activation) -> None:
            try:
                pieces[activation.site, activation.call] = self._piece(activation)
            except NoTensor as error:
                pieces[activation.site, activation.call] = error.with_traceback(None)
            else:
                if self.check:
                    self.check.listen(activation)

        if self.check:
            self.check.before_pass(batch)
        done = self._passes.run(batch, keep, needs_positions=isinstance(self._pool, str) or self._with_masks)
        if self.check:
            self.check.after_pass(done)

        self._batch_count += 1
        for site in done.call_counts:
            self._pieces[site].append([])
        for one in done.site_calls:
            piece = one.layout if isinstance(one.layout, NoTensor) else pieces[one.site, one.call]
            is_asked_for = not one.site.from_pattern and one.site.call in (None, "*", one.call)
            if isinstance(piece, NoTensor) and is_asked_for:
                raise piece
            self._pieces[one.site][-1].append(piece)
        return done

    def finish(self) -> Recorded:
        """Name the pieces and run the self-check. The warnings are yet to be raised."""
        named, left_out = self._readable()
        doubts = []
        for name, (_, pieces) in named.items():
            for piece in pieces:
                doubts += [(name, clause) for clause in piece.warnings]
        verdict = Verdict([])
        if self.check:
            calls = {name: (site, pieces[0].call) for name, (site, pieces) in named.items()}
            verdict = self.check.verdict(calls)
        return Recorded(named, [*left_out, *at_sites(doubts), *verdict.warnings], verdict.padding_matters)

    def _piece(self, activation: Activation) -> _Piece:
        layout = activation.layout
        codes, warnings = pooled(activation.tensor, layout, self._pool)
        real = chosen = None
        if self._with_masks and layout.batch.is_padded:
            real = joint_mask(layout.real, activation.tensor.ndim)
        if self._with_masks and is_users_choice(layout):
            chosen = site_mask(layout).mask
        return _Piece(activation.call, layout.batch.rows, codes.to("cpu", copy=True), warnings, real, chosen)

    def _readable(self) -> tuple[dict[str, tuple[Site, list[_Piece]]], list[str]]:
        """The pieces by name, without a pattern's that cannot be read, and a sentence about each of those."""
        for site, batches in self._pieces.items():
            ran_in_every_batch = len(batches) == self._batch_count
            was_read = any(isinstance(piece, _Piece) for calls in batches for piece in calls)
            if site.from_pattern and not (was_read and ran_in_every_batch):
                batches.clear()
            elif batches and not ran_in_every_batch:
                raise InputError(
                    f"The site {site.name!r} ran in only {len(batches)} of {self._batch_count} batches."
                )
        require_captured(self._pieces)
        named, left_out = {}, []
        for name, (site, pieces) in by_name(self._pieces).items():
            errors = [piece for piece in pieces if isinstance(piece, NoTensor)]
            if not errors:
                named[name] = site, [piece for piece in pieces if isinstance(piece, _Piece)]
            elif site.from_pattern:
                left_out.append(f"{name!r} is left out. {errors[0]}")
            else:
                raise errors[0]
        return named, left_out


def _joined_mask(pieces: Sequence[_Piece], masks: Sequence[Tensor | None]) -> Tensor:
    """The pieces' `masks` in the shape of their joined codes, and false where a batch was narrower."""
    everywhere = torch.ones((), dtype=torch.bool, device="cpu")
    expanded = []
    for piece, mask in zip(pieces, masks, strict=True):
        expanded.append((piece.rows, (everywhere if mask is None else mask).expand(piece.codes.shape)))
    return in_row_order("mask", expanded)
