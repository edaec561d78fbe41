"""Run a model over batches, and show each site's tensor to a listener with its rows first."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.capture import BatchDim, check_batch_dim, chosen_batch_dim
from repdiag.instrument.forward.batching import Batch, Batching
from repdiag.instrument.forward.calling import Caller, is_hugging_face, rolled
from repdiag.instrument.forward.texts import Tokenizer
from repdiag.instrument.hooks import evaluating, hooked
from repdiag.instrument.nested import NoTensor, replaced, tensors
from repdiag.instrument.sites import Site, resolve, unwrap

# Takes the site, the number of its call, its tensor and the batch. May return a replacement.
RowListener = Callable[[Site, int, Tensor, Batch], Tensor | None]
_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


class Runner:
    """Feeds one model, in eval mode and without gradients."""

    def __init__(
        self,
        model: nn.Module,
        *,
        batch_size: int,
        tokenizer: Tokenizer | None = None,
        prefix: str = "",
        batch_dim: BatchDim = None,
        input_batch_dim: int | None = None,
        full_width: bool = False,
    ) -> None:
        self.model = unwrap(model)
        axis = _input_batch_dim(self.model) if input_batch_dim is None else input_batch_dim
        self._batching = Batching(
            batch_size, tokenizer, prefix, axis, is_hugging_face(self.model), full_width
        )
        self.caller = Caller(self.model, axis)
        self._batch_dim = batch_dim
        self._axes: dict[tuple[Site, int], int] = {}

    def batches(self, inputs: Any, mask: Any = None) -> Iterator[Batch]:
        return map(self.caller.with_mask_named, self._batching(inputs, mask))

    def run(
        self, batches: Iterable[Batch], sites: Sequence[Site], listener: RowListener
    ) -> Iterator[tuple[Batch, Any]]:
        """Each batch with the model's output. Use it inside `with runner.ready():`.

        The listener may get a batch twice, in which case the second time counts.
        """
        check_batch_dim(self._batch_dim, sites)
        for batch in batches:
            output, guessed = self._pass(batch, sites, listener)
            if guessed:  # there may be as many positions as rows; one row alone shows which axis is which
                self._pass(batch.take(slice(1)), sites, lambda *_: None)
                self._axes = guessed | self._axes
                output, _ = self._pass(batch, sites, listener)
            yield batch, output

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Eval mode, no gradients, and random state that is put back: even a DataLoader draws from it."""
        gpus = {p.device.index for p in self.model.parameters() if p.is_cuda}
        with evaluating(self.model), torch.random.fork_rng(devices=sorted(gpus)):
            yield

    def _pass(
        self, batch: Batch, sites: Sequence[Site], listener: RowListener
    ) -> tuple[Any, dict[tuple[Site, int], int]]:
        args, kwargs, shift = self.caller.arguments(batch)
        guessed: dict[tuple[Site, int], int] = {}

        def on_tensor(site: Site, call: int, tensor: Tensor) -> Tensor | None:
            axis, sure = self._axis(site, call, tensor.shape, len(batch.rows))
            if not sure:
                guessed[site, call] = axis
                return None
            tensor = tensor.movedim(axis, 0)
            # The listener sees positions where the user put them, whatever the model was given.
            moved = shift if tensor.ndim == 3 and tensor.shape[1] == _width(kwargs) else None
            new = listener(site, call, tensor if moved is None else rolled(tensor, moved), batch)
            if new is None:
                return None
            return (new if moved is None else rolled(new, -moved)).movedim(0, axis).contiguous()

        with hooked(self.model, sites, on_tensor):
            try:
                output = self.model(*args, **kwargs)
            except (RuntimeError, IndexError, TypeError) as error:  # the model's own, with its traceback
                error.add_note(f"repdiag gave the model {_describe(args, kwargs)}.")
                raise
        for route, tensor in list(tensors(output)) if shift is not None else ():
            if tensor.ndim == 3 and tensor.shape[:2] == (len(batch.rows), _width(kwargs)):
                output = replaced(output, route, rolled(tensor, shift))  # type: ignore[arg-type]
        return output, guessed

    def _axis(self, site: Site, call: int, shape: torch.Size, rows: int) -> tuple[int, bool]:
        """Which axis holds the rows, and whether the shape leaves no doubt of it."""
        axis = chosen_batch_dim(self._batch_dim, site)
        if axis is None:
            axis = self._axes.get((site, call))
        if axis is not None:
            fitting = [axis] if -len(shape) <= axis < len(shape) and shape[axis] == rows else []
        elif isinstance(site.module, _SEQUENCE_LAYERS) and site.declared_batch_dim(len(shape)) == 1:
            fitting = [1] if shape[1] == rows else []  # otherwise the layer is reading rows as time steps
        else:
            fitting = [k for k, size in enumerate(shape[: 2 if len(shape) > 2 else 1]) if size == rows]
        if not fitting:
            raise NoTensor(
                f"The site {site.name!r} has shape {tuple(shape)} for a batch of {rows} rows, which is not "
                "one code for each row. If the rows are on another axis, give batch_dim or input_batch_dim. "
                "If inputs is a list of single examples, stack them: a list is read as batches."
            )
        if axis is None and rows > 1 and 1 in fitting:
            return fitting[0], False
        if len(fitting) == 1:
            self._axes[site, call] = fitting[0]
        return fitting[0], True


def _describe(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    def brief(value: Any) -> str:
        return f"{value.dtype} {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.40}"

    return ", ".join([*map(brief, args), *(f"{name}={brief(value)}" for name, value in kwargs.items())])


def _width(kwargs: dict[str, Any]) -> int | None:
    mask = kwargs.get("attention_mask")
    return mask.shape[-1] if isinstance(mask, Tensor) else None


def _input_batch_dim(model: nn.Module) -> int:
    """1 if the model starts with one of torch's layers that has `batch_first=False`."""
    while type(model) is nn.Sequential and len(model):
        model = model[0]
    if not isinstance(model, _SEQUENCE_LAYERS):
        return 0
    return resolve(model, ".")[0].declared_batch_dim(3) or 0


def in_row_order(name: str, pieces: Sequence[tuple[Batch, Tensor]]) -> Tensor:
    """Each batch's rows put where they belong. Sequences of unequal length get zeros on the right."""
    shapes = {tuple(tensor.shape[1:]) for _, tensor in pieces}
    largest = tuple(map(max, zip(*shapes, strict=False)))
    if len(shapes) > 1 and (len(set(map(len, shapes))) > 1 or len({shape[1:] for shape in shapes}) > 1):
        raise InputError(
            f"The codes at {name!r} differ in shape between batches: {sorted(shapes)[:3]}. Pass pool='mean'."
        )
    joined = pieces[0][1].new_zeros((sum(len(tensor) for _, tensor in pieces), *largest))
    for batch, tensor in pieces:
        joined[place_of(batch, tensor)] = tensor
    return joined


def place_of(batch: Batch, tensor: Tensor) -> tuple[Any, ...]:
    """The index of a batch's `tensor` within one for all the rows, which may have more positions."""
    return (batch.rows, *map(slice, tensor.shape[1:2]))
