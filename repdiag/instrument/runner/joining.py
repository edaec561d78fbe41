"""Put the rows of many batches together, on the CPU and in the order of the inputs."""

from collections.abc import Sequence

from torch import Tensor


def place_of(rows: Tensor | slice, batch: Tensor) -> tuple[Tensor | slice, ...]:
    """The index of a batch within a tensor for all rows, which may have more positions."""
    return (rows, *map(slice, batch.shape[1:]))


def with_batch(whole: Tensor | None, count: int, rows: Tensor, batch: Tensor) -> Tensor:
    """`whole`, a tensor of `count` rows, with `batch` copied into `rows`. It is made or widened as needed."""
    batch = batch.detach().cpu()
    if whole is None:
        whole = batch.new_zeros((count, *batch.shape[1:]))
    needed = (count, *map(max, whole.shape[1:], batch.shape[1:]))
    if needed != whole.shape:
        narrow, whole = whole, whole.new_zeros(needed)
        whole[place_of(slice(None), narrow)] = narrow
    whole[place_of(rows, batch)] = batch
    return whole


def joined(rows: Sequence[Tensor], batches: Sequence[Tensor]) -> Tensor:
    """One tensor from each batch's row numbers and values. A narrower batch gets zeros on the right."""
    widest = map(max, zip(*(batch.shape[1:] for batch in batches), strict=True))
    whole = batches[0].new_zeros((sum(map(len, rows)), *widest))
    for numbers, batch in zip(rows, batches, strict=True):
        whole[place_of(numbers, batch)] = batch
    return whole
