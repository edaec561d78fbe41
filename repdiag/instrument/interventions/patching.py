"""Run a model with one site's activation replaced, and score its behaviour."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import as_numbers
from repdiag.core.errors import InputError
from repdiag.instrument.encode import record
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.running import Runner, in_row_order, place_of
from repdiag.instrument.nested import locate, replaced, tensors
from repdiag.instrument.sites import Site, resolve

Score = Callable[[Any], Any]


class Patcher:
    """One site of one model on fixed inputs: `codes` is its activation and `output` the model's own."""

    def __init__(self, model: nn.Module, inputs: Any, site: str, **options: Any) -> None:
        self._sites = resolve(model, site)
        if len(self._sites) != 1 or self._sites[0].call == "*":
            raise InputError(f"site must name one activation, but {site!r} names several.")
        self._runner = Runner(model, full_width=True, **options)
        with self._runner.ready():
            self._batches = list(self._runner.batches(inputs))
        self.codes = self._only(record(self._runner, self._batches, self._sites, None))
        self._calls: dict[Batch, int] = {}  # how often the site runs, for calls counted from the end

        def count(_: Site, call: int, tensor: Tensor, batch: Batch) -> None:
            self._calls[batch] = call + 1

        self.output = self._outputs(count)

    def _only(self, recorded: Mapping[str, Tensor]) -> Tensor:
        if len(recorded) != 1:
            raise InputError(f"site must name one activation. Choose from {', '.join(map(repr, recorded))}.")
        return next(iter(recorded.values()))

    def output_with(self, codes: Tensor, where: Tensor) -> Any:
        """The output when the activation is `codes` wherever `where`, which has the same shape, is true."""

        def patch(site: Site, call: int, tensor: Tensor, batch: Batch) -> Tensor | None:
            wanted = site.call if isinstance(site.call, int) else 0
            if call != wanted % self._calls[batch]:
                return None
            part = place_of(batch, tensor)
            return torch.where(where[part].to(tensor.device), codes[part].to(tensor), tensor)

        return self._outputs(patch)

    def _outputs(self, listener: Any) -> Any:
        """The model's output as if all the rows had been one batch."""
        with self._runner.ready():
            results = list(self._runner.run(self._batches, self._sites, listener))
        merged, found = results[0][1], [(batch, dict(tensors(output))) for batch, output in results]
        for route in found[0][1]:
            pieces = [(batch, held[route]) for batch, held in found]
            for axis in (0, 1):
                if all(getattr(t, "shape", ())[axis : axis + 1] == (len(b.rows),) for b, t in pieces):
                    joined = in_row_order("output", [(b, t.movedim(axis, 0)) for b, t in pieces])
                    merged = replaced(merged, route, joined.movedim(0, axis))
                    break
        return merged

    def scores(self, score: Score, output: Any) -> np.ndarray:
        """[n] behaviour of `output`."""
        with torch.no_grad():
            values = as_numbers(score(output), "score's result")
        if values.shape != (len(self.codes),):
            raise InputError(
                f"score must return one number for each of the {len(self.codes)} rows, but returned the "
                f"shape {values.shape}."
            )
        return values.astype(np.float64)

    def agreement_with(self, reference: Any) -> Score:
        """A score: the share of a row's decisions (argmax over the last axis) that equal `reference`'s."""
        expected, rows = _decisions(reference), len(self.codes)
        if expected is None or len(expected) != rows:
            raise InputError(
                f"The model's output is not [{rows}, ..., classes] logits, so pass score= as well."
            )
        real = torch.ones(expected.shape)
        if masks := [(batch, batch.mask) for batch in self._batches if batch.mask is not None]:
            mask = in_row_order("mask", masks)
            real = mask.float() if mask.shape == real.shape else real

        def agreement(output: Any) -> Tensor:
            same = (_decisions(output) == expected) * real
            return same.reshape(rows, -1).sum(dim=1) / real.reshape(rows, -1).sum(dim=1)

        return agreement


def _decisions(output: Any) -> Tensor | None:
    named = isinstance(output, Mapping)
    if named and "last_hidden_state" in output and "logits" not in output:
        return None
    logits = locate(output, ("logits",) if named and "logits" in output else (), "output")[1]
    return logits.argmax(dim=-1).cpu() if logits.ndim > 1 and logits.shape[-1] > 1 else None
