"""Gather the sites' codes over many batches, with whatever may be wrong with them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError, at_sites
from repdiag.instrument.capture import by_name, require_captured
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.runner.inputs.batch import Batch, joined
from repdiag.instrument.runner.layout.check import SelfCheck
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.passes import Passes
from repdiag.instrument.runner.pooling import Pool, is_users_choice, pooled, site_mask
from repdiag.instrument.sites import Site

_EVERYWHERE = torch.ones((), dtype=torch.bool, device="cpu")
_BLOCK_BYTES = 40 << 20  # more than malloc ever takes from its heap; untouched pages cost nothing
_ALIGNMENT = 16  # bytes in the widest number


class SiteValues(NamedTuple):
    """One site's activation for all rows, unpooled. The three tensors have one shape, with the rows first."""

    values: Tensor
    real: Tensor  # false at padding
    chosen: Tensor  # true at the positions that the `mask` option chooses; without a choice, everywhere


class _Piece(NamedTuple):
    """One call of one site in one batch. It holds no inputs, which a DataLoader expects to be freed."""

    call: int
    codes: Tensor
    warnings: Sequence[str]
    real: Tensor  # these two broadcast to unpooled codes, and are noted only for an edit
    chosen: Tensor | None


class _Arena:
    """Copies of tensors on the CPU, one after another in large blocks.

    Allocated singly, they would split the gaps that the model's activations leave, and the heap would grow.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def copy(self, tensor: Tensor) -> Tensor:
        size = _ALIGNMENT * (1 + tensor.nbytes // _ALIGNMENT)
        if size > len(self._free):
            self._free = np.empty(max(size, _BLOCK_BYTES), np.uint8)
        place, self._free = self._free[:size], self._free[size:]
        numbers = torch.from_numpy(place).view(tensor.dtype)[: tensor.numel()]
        return numbers.view(tensor.shape).copy_(tensor)


class Recorder:
    """Runs batches, and keeps each site's pooled codes on the CPU. Call `finish` before reading them."""

    def __init__(self, passes: Passes, pool: Pool) -> None:
        self.check = SelfCheck(passes, pool)
        self.passes = passes
        self.named: dict[str, tuple[Site, list[_Piece]]] = {}  # a piece for each batch, by the users' names
        self._pool = pool
        self._arena = _Arena()
        self._rows: list[Tensor] = []  # of each batch
        # For each site, each batch and each call. An unreadable call is an error only if it is asked for.
        self._pieces: dict[Site, list[list[Any]]] = {site: [] for site in passes.sites}

    def run(self, batch: Batch) -> Any:
        """Record one batch, and return the model's output."""
        pieces: dict[Site, dict[int, _Piece | NoTensor]] = defaultdict(dict)

        def keep(layout: SiteLayout, tensor: Tensor) -> None:
            site, call = layout.site, layout.call
            try:
                pieces[site][call] = self._piece(layout, layout.rows_first(tensor))
            except NoTensor as error:
                if not site.from_pattern and site.call in (None, "*", call):
                    raise
                pieces[site][call] = error.with_traceback(None)

        self.check.offer(batch, len(self._rows))
        self._rows.append(batch.rows)
        if isinstance(self._pool, str) or self.passes.to_edit:  # these need the positions, padded or not
            self.passes.vary_lengths(batch)
        output = self.passes.run(batch, keep)
        for site, calls in pieces.items():
            self._pieces[site].append([calls[call] for call in sorted(calls)])
        return output

    def finish(self) -> list[str]:
        """Name the pieces and run the self-check. Returns the warnings, which are yet to be raised."""
        self._drop_incomplete_sites()
        require_captured(self._pieces)
        left_out, doubts, checked = [], [], {}
        for name, (site, pieces) in by_name(self._pieces).items():
            errors = [piece for piece in pieces if isinstance(piece, NoTensor)]
            if errors and not site.from_pattern:
                raise errors[0]
            if errors:
                left_out.append(f"{name!r} is left out. {errors[0]}")
                continue
            self.named[name] = site, pieces
            doubts += [(name, clause) for piece in pieces for clause in piece.warnings]
            checked[name] = site, pieces[self.check.batch_number].call
        return [*left_out, *at_sites(doubts), *self.check.warnings(checked)]

    def codes(self, name: str) -> Tensor:
        """One site's codes for all rows. Between batches, only their second axis may differ in size."""
        codes = [piece.codes for piece in self.named[name][1]]
        shapes = sorted({tuple(batch.shape[1:]) for batch in codes})
        if len({(len(shape), shape[1:]) for shape in shapes}) > 1:
            raise InputError(
                f"The codes at {name!r} differ in shape between batches: {shapes[:3]}. Pass pool='mean'."
            )
        return joined(self._rows, codes)

    def site_values(self, name: str) -> SiteValues:
        values, pieces = self.codes(name), self.named[name][1]
        real = joined(self._rows, [piece.real.expand_as(piece.codes) for piece in pieces])
        if all(piece.chosen is None for piece in pieces):
            return SiteValues(values, real, _EVERYWHERE.expand_as(values))
        chosen = [(_EVERYWHERE if one.chosen is None else one.chosen).expand_as(one.codes) for one in pieces]
        return SiteValues(values, real, joined(self._rows, chosen))

    def _piece(self, layout: SiteLayout, tensor: Tensor) -> _Piece:
        codes, warnings = pooled(tensor, layout, self._pool)
        real, chosen = _EVERYWHERE, None
        if self.passes.to_edit and layout.batch.is_padded:
            real = layout.joint_mask(layout.real)
        if self.passes.to_edit and is_users_choice(layout):
            chosen = site_mask(layout).mask
        self.check.keep((layout.site, layout.call), layout, tensor)
        return _Piece(layout.call, self._arena.copy(codes), warnings, real, chosen)

    def _drop_incomplete_sites(self) -> None:
        """Forget a pattern's sites that missed a batch or were never read. A named one may not miss any."""
        for site, batches in self._pieces.items():
            ran_in_every_batch = len(batches) == len(self._rows)
            was_read = any(isinstance(piece, _Piece) for calls in batches for piece in calls)
            if site.from_pattern and not (was_read and ran_in_every_batch):
                batches.clear()
            elif batches and not ran_in_every_batch:
                raise InputError(
                    f"The site {site.name!r} ran in only {len(batches)} of {len(self._rows)} batches."
                )
