"""The layout of one site's tensor in one batch: where its rows, its positions and its padding are."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from repdiag.instrument.runner.inputs.batch import MAIN, Batch, rolled
from repdiag.instrument.runner.layout.axes import RowAxis, SequenceAxis, real_positions
from repdiag.instrument.runner.layout.defaults import FeatureAxis, guess_feature_axis
from repdiag.instrument.runner.layout.notation import Layout
from repdiag.instrument.sites import Site


@dataclass(frozen=True, eq=False)
class SiteLayout:
    """How to read a site's tensor. Axes are counted with the rows first and unfolded."""

    site: Site
    batch: Batch
    shape: tuple[int, ...]  # with the rows first
    row_axis: RowAxis  # where the model has the rows
    measured_axes: dict[int, SequenceAxis]  # the axes that were seen to change with a sequence's length
    unmeasured: list[str]  # the sequences whose length could not be varied
    stated: Layout | None  # by the user
    packed_lengths: Tensor | None  # [rows], if the model has a packed sequence here
    shift: Tensor | None  # [rows], if left padding was moved to the right for the pass

    def rows_first(self, tensor: Tensor) -> Tensor:
        """The model's `tensor` with the rows first, and with the positions where the user put them."""
        return self.roll(self.row_axis.to_front(tensor, len(self.batch)), self.shift)

    def as_in_model(self, tensor: Tensor) -> Tensor:
        """The inverse of `rows_first`."""
        if self.shift is not None:
            tensor = self.roll(tensor, -self.shift)
        return self.row_axis.from_front(tensor)

    def roll(self, tensor: Tensor, shift: Tensor | None) -> Tensor:
        """`tensor` with each row moved by its `shift` along the main sequence."""
        if shift is not None:
            for axis in self.main_axes:
                tensor = rolled(tensor, shift, axis)
        return tensor

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes that pooling reduces."""
        return self._positions_and_doubt[0]

    @property
    def doubt(self) -> str | None:
        """A warning, if `positions` is a guess that could as well be wrong."""
        return self._positions_and_doubt[1]

    @functools.cached_property
    def sequence_axes(self) -> dict[int, SequenceAxis]:
        """The sequence that each axis follows.

        If no length could be varied, a single axis of positions is taken for a sequence of its size. Pooling
        then warns that this is unchecked.
        """
        if self.measured_axes or not self.unmeasured or self.packed_lengths is not None:
            return self.measured_axes
        if len(self.positions) == 1:
            (axis,) = self.positions
            for name in self.unmeasured:
                if self.batch.padding[name].width == self.shape[axis]:
                    return {axis: SequenceAxis(name)}
        return {}

    @property
    def main_axes(self) -> list[int]:
        """The axes that have an entry for each position of the main sequence."""
        return [axis for axis, followed in self.sequence_axes.items() if followed == SequenceAxis(MAIN)]

    @functools.cached_property
    def real(self) -> dict[int, Tensor]:
        """{axis: [rows, size]}, false at padding, for the axes whose padding is known."""
        if self.packed_lengths is not None:
            return {1: torch.arange(self.shape[1], device="cpu") < self.packed_lengths[:, None]}
        masks = {}
        for axis, followed in self.sequence_axes.items():
            real = real_positions(followed, self.shape[axis], self.batch, shifted=self.shift is not None)
            if real is not None:
                masks[axis] = real
        return masks

    @property
    def notation(self) -> Layout:
        """The layout as a user would state it, in the model's own order of axes."""
        axes: list[tuple[str, ...]] = []
        for axis in range(1, len(self.shape)):
            axes.append(("positions",) if axis in self.positions else ("features",))
        place = self.row_axis.axis
        if not self.row_axis.folded:
            axes.insert(place, ("rows",))
        elif self.row_axis.interleaved:
            axes[place] = (*axes[place], "rows")
        else:
            axes[place] = ("rows", *axes[place])
        return tuple(axes)

    @functools.cached_property
    def _positions_and_doubt(self) -> tuple[tuple[int, ...], str | None]:
        """The first rule that applies, in the order of the table in docs/concepts/sites.md."""
        if self.stated is not None:
            words = [word for axis in self.stated for word in axis if word != "rows"]
            return tuple(axis for axis, word in enumerate(words, start=1) if word == "positions"), None
        if self.packed_lengths is not None:
            return (1,), None

        measured = tuple(self.measured_axes)
        folded = self.row_axis.folded
        if len(self.shape) <= 2 and not folded:  # plain codes, unless they are one masked number a position
            has_mask = self.batch.mask is not None or self.site.entry(self.batch.site_masks) is not None
            follows_a_sequence = bool(measured) and self.measured_axes[1].sequence is not None
            return (measured if has_mask and follows_a_sequence else ()), None
        if len(self.shape) <= 3 and (measured or folded):
            return measured or (1,), None

        features = guess_feature_axis(self.shape[1:] if folded else self.shape, self.site)
        guessed = self._positions_beside(features)
        if measured:  # a feature map is pooled over its fixed axes too, such as a spectrogram's frequencies
            is_feature_map = features == FeatureAxis(is_last=False, confirmed=True)
            return (guessed if is_feature_map and set(measured) <= set(guessed) else measured), None
        if features.doubtful or (folded and not features.confirmed):
            return guessed, (
                "the features could be on the second axis or on the last, or on several, and the "
                f"{'last' if features.is_last else 'second'} was taken. State the axes with layout=."
            )
        return guessed, None

    def _positions_beside(self, features: FeatureAxis) -> tuple[int, ...]:
        """Every axis but those of the rows and the features."""
        channel_axis = 2 if self.row_axis.folded else 1
        feature_axis = len(self.shape) - 1 if features.is_last else channel_axis
        return tuple(axis for axis in range(1, len(self.shape)) if axis != feature_axis)
