"""Put the rows of many batches together, on the CPU and in the order of the inputs."""

from collections.abc import Sequence

from torch import Tensor

from repdiag.core.errors import InputError


class RowBuffer:
    """One tensor for all rows, filled batch by batch. A narrower batch gets zeros on the right."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._tensor: Tensor | None = None

    @property
    def tensor(self) -> Tensor:
        assert self._tensor is not None, "no batch was put in"
        return self._tensor

    def put(self, rows: Tensor, batch: Tensor) -> None:
        """Copy in a batch, which has its rows first."""
        batch = batch.detach().cpu()
        if self._tensor is None:
            self._tensor = batch.new_zeros((self._rows, *batch.shape[1:]))
        needed = tuple(map(max, self._tensor.shape[1:], batch.shape[1:]))
        if needed != self._tensor.shape[1:]:
            wider = self._tensor.new_zeros((self._rows, *needed))
            wider[place_of(slice(None), self._tensor)] = self._tensor
            self._tensor = wider
        self._tensor[place_of(rows, batch)] = batch


def place_of(rows: Tensor | slice, batch: Tensor) -> tuple[Tensor | slice, ...]:
    """The index of a batch within a tensor for all rows, which may have more positions."""
    return (rows, *map(slice, batch.shape[1:]))


def in_row_order(name: str, pieces: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """One site's codes for all rows, from each batch's row numbers and codes. Only axis 1 may differ."""
    shapes = {tuple(codes.shape[1:]) for _, codes in pieces}
    if len({(len(shape), shape[1:]) for shape in shapes}) > 1:
        raise InputError(
            f"The codes at {name!r} differ in shape between batches: {sorted(shapes)[:3]}. Pass pool='mean'."
        )
    buffer = RowBuffer(sum(len(rows) for rows, _ in pieces))
    for rows, codes in sorted(pieces, key=lambda piece: piece[1].shape[1:], reverse=True):  # widest first
        buffer.put(rows, codes)
    return buffer.tensor
