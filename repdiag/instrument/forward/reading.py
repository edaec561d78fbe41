"""How one site's tensor is read in one batch: its rows, its positions, and which of those count."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from repdiag.instrument.forward.axes import Follows, RowAxis, Seen, following, measured_sequences
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.layout import Default, Layout, default_features
from repdiag.instrument.forward.padding import MAIN, rolled
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.sites import Site

_STATE_MASK = "State the site's own as mask={site: mask}, or as {site: None} to pool every position."


class Reading:
    """Axes are counted with the rows first and unfolded. Reading `positions` and `mask` fills `warnings`."""

    def __init__(
        self,
        site: Site,
        batch: Batch,
        seen: Sequence[Seen],
        rows: RowAxis,
        *,
        layout: Layout | None = None,
        lengths: Tensor | None = None,
        shifted: bool = False,
    ) -> None:
        """seen: the tensor's shapes so far, ending with this one. lengths: of a packed sequence."""
        self.site, self.rows = site, rows
        self.shape = rows.shape(seen[-1].shape, len(batch.rows))
        self.warnings: list[str] = []
        self._batch, self._layout, self._lengths, self._shifted = batch, layout, lengths, shifted
        self._stated = site.entry(batch.site_masks)
        self._measured = following(seen, rows, site.lineage[0])
        self._unmeasured = [name for name in batch.padding if name not in measured_sequences(seen)]

    def rows_first(self, tensor: Tensor, rows: int, shift: Tensor | None) -> Tensor:
        """With the positions where the user put them, whatever the model was given."""
        return self._rolled(self.rows.first(tensor, rows), shift)

    def restored(self, tensor: Tensor, shift: Tensor | None) -> Tensor:
        return self.rows.back(self._rolled(tensor, None if shift is None else -shift))

    def _rolled(self, tensor: Tensor, shift: Tensor | None) -> Tensor:
        for axis in self._along(MAIN) if shift is not None else ():
            tensor = rolled(tensor, shift, axis)  # type: ignore[arg-type]
        return tensor

    def _along(self, sequence: str) -> list[int]:
        return [axis for axis, follows in self.follows.items() if follows == Follows(sequence)]

    @functools.cached_property
    def positions(self) -> tuple[int, ...]:
        """The axes that pooling reduces."""
        if self._layout is not None:
            words = [word for axis in self._layout for word in axis if word != "rows"]
            return tuple(axis for axis, word in enumerate(words, 1) if word == "positions")
        if self._lengths is not None:
            return (1,)
        measured = tuple(self._measured)
        if len(self.shape) <= 2 and not self.rows.folded:
            masked = self._batch.mask is not None or self._stated is not None
            return measured if masked and self._measured.get(1, Follows(None)).sequence is not None else ()
        folded = self.rows.folded
        if len(self.shape) <= 3 and (measured or folded):
            return measured or (1,)
        default = self._default
        ordinary = tuple(range(1, len(self.shape) - 1)) if default.last else tuple(range(2, len(self.shape)))
        if folded and not default.last:
            ordinary = (1, *ordinary[1:])
        if measured:  # a feature map is pooled over its fixed axes too, such as a spectrogram's frequencies
            return (
                ordinary if default == Default(False, True) and set(measured) <= set(ordinary) else measured
            )
        if default.doubtful or (folded and not default.confirmed):
            self.warnings.append(
                f"the features could be on the second axis or on the last, or on several, and the "
                f"{'last' if default.last else 'second'} was taken. State the axes with layout=."
            )
        return ordinary

    @property
    def _default(self) -> Default:
        return default_features(self.shape[1:] if self.rows.folded else self.shape, self.site)

    @functools.cached_property
    def follows(self) -> dict[int, Follows]:
        """What each axis follows. If that could not be measured, the layout's positions are the inputs'."""
        if not self._measured and self._unmeasured and self._lengths is None and len(self.positions) == 1:
            (axis,) = self.positions
            for name in self._unmeasured:
                if self._batch.padding[name].width == self.shape[axis]:
                    return {axis: Follows(name)}
        return self._measured

    @functools.cached_property
    def real(self) -> dict[int, Tensor]:
        """{axis: [rows, size]}, false at padding, for the axes whose padding is known."""
        if self._lengths is not None:
            return {1: torch.arange(self.shape[1]) < self._lengths[:, None]}
        found = {}
        for axis, (name, length) in self.follows.items():
            if name is None:
                continue
            real = self._batch.padding[name].real
            if length is None:
                found[axis] = real[:, : self.shape[axis]]
            elif real[:, 0].all() or (self._shifted and name == MAIN):
                found[axis] = torch.arange(self.shape[axis]) < length(real.sum(dim=1))[:, None]
        return found

    @functools.cached_property
    def mask(self) -> Tensor | None:
        """True where pooling looks. It broadcasts to the tensor; None means everywhere."""
        batch, positions = self._batch, self.positions
        if not positions:
            return None
        if self._stated is not None:
            stated = batch.site_masks[self._stated]
            return None if stated is None else self._spread(stated)
        main = [axis for axis in positions if axis in self._along(MAIN)]
        given = batch.chosen or (self._may_follow_main and batch.padding[MAIN].source == "mask")
        if batch.mask is not None and given and not main:
            if self._lengths is None and self._fits_main_sequence(batch.mask):
                self.warnings.append(
                    f"mask was used, but the positions are not those of the main input. {_STATE_MASK}"
                )
            return self._spread(batch.mask)
        self._require_known_padding()
        masks = {axis: self.real[axis] for axis in positions if axis in self.real}
        for axis in main if batch.mask is not None else ():
            masks[axis] = batch.mask[:, : self.shape[axis]]  # type: ignore[index]
        return self._joined(masks)

    @property
    def chosen(self) -> Tensor | None:
        """`mask`, if the user chose the positions, and not if it only leaves out padding."""
        return self.mask if self._stated is not None or self._batch.chosen else None

    def _fits_main_sequence(self, mask: Tensor) -> bool:
        """Whether `mask` fits both the main sequence and this site, which is known not to follow it."""
        sizes = {mask.shape[1], *(self.shape[axis] for axis in self.positions)}
        main = self._batch.padding.get(MAIN)
        own = any(torch.equal(mask, real) for real in self.real.values())
        return main is not None and MAIN not in self._unmeasured and sizes == {main.width} and not own

    @property
    def _may_follow_main(self) -> bool:
        """Whether only its length in a single row says that the site lacks the main sequence's padding."""
        main = self._batch.padding.get(MAIN)
        if main is None or not main.hides or self.real or not self._fits_main_sequence(main.real):
            return False
        # Another input, such as an image, would explain positions that are not the sequence's.
        others = [key for key, value in self._batch.values.items() if getattr(value, "ndim", 0) > 1]
        return bool(main.alike) or set(others) <= set(main.axes)

    def _require_known_padding(self) -> None:
        """Refuse or warn, unless the padding at each position is known."""
        padding = self._batch.padding
        if self._lengths is not None:
            return
        for name, _ in self.follows.values():
            if name is not None and padding[name].suspicion and self._batch.mask is None:
                self.warnings.append(f"every position was pooled, but {padding[name].suspicion}. Pass mask.")
        if not self._batch.is_padded:
            return
        unmeasured = [
            padding[name] for name in self._unmeasured if padding[name].hides and not self._measured
        ]
        unknown = [axis for axis in self.positions if axis in self.follows and axis not in self.real]
        if unknown or (unmeasured and not self.follows):
            hiding = (unmeasured or [p for p in padding.values() if p.hides])[0]
            raise self._mismatch(hiding.real)
        if unmeasured:
            self.warnings.append(
                f"the positions are taken to be those of {unmeasured[0].source}, unchecked, because the "
                f"model does not run on a row without its padding. {_STATE_MASK}"
            )
        elif self._may_follow_main:
            self.warnings.append(
                f"{padding[MAIN].source} was not used: there are as many positions as it has, but their "
                f"number does not change with the input's length. {_STATE_MASK}"
            )

    def _spread(self, mask: Tensor) -> Tensor | None:
        """The user's [rows, positions] over all the axes of positions together, or else over each."""
        sizes = [self.shape[axis] for axis in self.positions]
        if self._lengths is not None and mask.shape[1] >= self.shape[1]:
            return self._joined({1: mask[:, : self.shape[1]] & self.real[1]})
        if mask.shape[1] == math.prod(sizes):
            return mask.reshape(self._broadcast(self.positions))
        names = [self.follows.get(axis, Follows(None)) for axis in self.positions]
        if all(
            n.sequence is not None and not n.length and self._batch.padding[n.sequence].width == mask.shape[1]
            for n in names
        ):
            return self._joined({axis: mask[:, : self.shape[axis]] for axis in self.positions})
        raise self._mismatch(mask)

    def _joined(self, masks: dict[int, Tensor]) -> Tensor | None:
        if any(not mask.any(dim=1).all() for mask in masks.values()):
            raise NoTensor(f"At the site {self.site.name!r}, the mask leaves a row with no position.")
        shaped = [mask.reshape(self._broadcast([axis])) for axis, mask in masks.items()]
        return functools.reduce(torch.logical_and, shaped) if shaped else None

    def _broadcast(self, axes: Sequence[int]) -> list[int]:
        return [size if axis in (0, *axes) else 1 for axis, size in enumerate(self.shape)]

    def _mismatch(self, mask: Tensor) -> NoTensor:
        return NoTensor(
            f"The site {self.site.name!r} has shape {self.shape}, whose positions are not those of the "
            f"mask's {tuple(mask.shape)}. {_STATE_MASK} If the positions are on another axis, give layout."
        )

    @property
    def plain_mask(self) -> Tensor | None:
        """[rows, positions] for the user's own pool: the site's if it has its own, and else the inputs'."""
        if self._stated is not None:
            return self._batch.site_masks[self._stated]
        if self._batch.mask is None and self._lengths is None and not self._batch.is_padded:
            return None
        if self._batch.mask is not None and (main := self._along(MAIN)):
            return self._batch.mask[:, : self.shape[main[0]]]
        return self._batch.mask if self._batch.chosen else next(iter(self.real.values()), self._batch.mask)

    @property
    def layout(self) -> Layout:
        """In the tensor's own order of axes."""
        words = [
            ("positions" if axis in self.positions else "features",) for axis in range(1, len(self.shape))
        ]
        axis, folded, interleaved = self.rows
        rows = ("rows", *words[axis]) if folded else ("rows",)
        return (*words[:axis], rows[:: -1 if interleaved else 1], *words[axis + folded :])

    @property
    def mask_name(self) -> str:
        """Where `mask` comes from."""
        if self.mask is None:
            return ""
        if self.chosen is not None:
            return "mask"
        if self._lengths is not None:
            return "packed lengths"
        names = [
            source + (", downsampled" if length else "")
            for axis, (name, length) in self.follows.items()
            if name is not None and axis in self.positions and (source := self._batch.padding[name].source)
        ]
        return " and ".join(dict.fromkeys(names))
