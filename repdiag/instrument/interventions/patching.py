"""Run a model with one site's activation replaced, and score its behaviour."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, as_matrix, as_numbers, to_numpy
from repdiag.core.errors import InputError, collecting, require_choice, warn
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.check import Check
from repdiag.instrument.forward.padding import MAIN
from repdiag.instrument.forward.recording import recorded
from repdiag.instrument.forward.running import Runner, in_row_order, place_of
from repdiag.instrument.interventions.patch import one_site
from repdiag.instrument.nested import Route, locate, replaced, tensors
from repdiag.instrument.sites import Site

Score = Callable[[Any], Any]
OWN_POSITION = "Texts are padded on the right, whatever the tokenizer's side: choose each row's own position."


class Patcher:
    """One site of one model on fixed inputs: `codes` is its activation and `output` the model's own."""

    def __init__(self, model: nn.Module, inputs: Any, site: str, mask: Any = None, **options: Any) -> None:
        self._sites = [one_site(model, site)]
        if self._sites[0].call == "*":
            raise InputError(f"site must name one activation, but {site!r} names several.")
        self._runner = Runner(model, full_width=True, batch_size=options.pop("batch_size", 256), **options)
        self._row_axes: dict[Route, int] = {}  # of the output's tensors
        self._calls: dict[Batch, int] = {}  # how often the site runs, for calls counted from the end

        self._masks: dict[tuple[Batch, int], Tensor] = {}  # the positions that `mask` chooses
        self._unpadded: dict[tuple[Batch, int], Tensor] = {}  # the site's values that are not padding

        def count(site: Site, call: int, tensor: Tensor, batch: Batch) -> None:
            self._calls[batch] = call + 1
            may_be_wanted = not isinstance(site.call, int) or site.call < 0 or site.call == call
            if not may_be_wanted:
                return
            if (chosen := self._runner.reading.chosen) is not None:
                self._masks[batch, call] = chosen.expand(tensor.shape)
            unpadded = torch.tensor(True)
            for axis, real in self._runner.reading.real.items() if batch.is_padded else ():
                unpadded = unpadded & real.reshape(
                    [size if k in (0, axis) else 1 for k, size in enumerate(tensor.shape)]
                )
            self._unpadded[batch, call] = unpadded.expand(tensor.shape)

        results: list[tuple[Batch, Any]] = []
        with collecting() as self.warnings:
            with self._runner.ready():
                self._batches = list(self._runner.batches(inputs, mask))
            check = Check(self._runner, None)
            codes, notes = recorded(
                self._runner, self._batches, self._sites, None, check, count, results.append
            )
            warn(notes)
        self.codes, self.output = self._only(codes), self._merged(results)

    def _only(self, codes: Mapping[str, Tensor]) -> Tensor:
        if len(codes) != 1:
            raise InputError(f"site must name one activation. Choose from {', '.join(map(repr, codes))}.")
        return next(iter(codes.values()))

    def chosen(self, where: ArrayLike | None) -> Tensor:
        """The `where` argument, in the activation's shape."""
        mask, shape = to_numpy(True if where is None else where, "where"), tuple(self.codes.shape)
        sizes = zip(mask.shape[::-1], shape[::-1], strict=False)
        if mask.dtype != bool or mask.ndim > len(shape) or any(a not in (1, b) for a, b in sizes):
            raise InputError(
                f"where must be booleans that broadcast to {shape}, but is {mask.dtype} {mask.shape}."
            )
        chosen = torch.tensor(mask.copy()).expand(shape)
        masks = [(batch, m) for (batch, call), m in self._masks.items() if call == self._wanted(batch)]
        return chosen & in_row_order("mask", masks) if masks else chosen

    def _wanted(self, batch: Batch) -> int:
        call = self._sites[0].call
        return (call if isinstance(call, int) else 0) % self._calls[batch]

    def real_counts(self, where: Tensor) -> Tensor:
        """[n]: how many of each row's values at `where` are not padding."""
        pieces = [(batch, self._unpadded[batch, self._wanted(batch)]) for batch in self._batches]
        return (where & in_row_order("mask", pieces)).reshape(len(where), -1).sum(dim=1)

    def wholes(self, where: Tensor) -> np.ndarray:
        """[n, d]: each row's values at `where`, for an operator to predict."""
        counts = where.reshape(len(where), -1).sum(dim=1)
        if counts.min() == 0 or counts.min() != counts.max():
            raise InputError(
                f"where must choose equally many values in each row, but chooses from {counts.min()} to "
                f"{counts.max()}. Choose one position, such as a span's last token."
            )
        if padded := int((self.real_counts(where) < counts).sum()):
            self.warnings.append(
                f"In {padded} of {len(where)} rows the patched code includes padding. The operator is fitted "
                "to that too, and pairs tokens by position, so part of its error comes from the rows' "
                "lengths. Choose a pooled site, or one position in each row with where=."
            )
        return as_matrix(self.codes[where].reshape(len(where), -1), "The site's activation")

    def output_with_wholes(self, wholes: np.ndarray, where: Tensor) -> Any:
        return self.output_with(self.codes.masked_scatter(where, torch.tensor(wholes).to(self.codes)), where)

    def rows_of(self, output: Any, rows: np.ndarray) -> Any:
        """`output`, as if the model had been given these rows alone."""
        for route, tensor in list(tensors(output)):
            if route in self._row_axes:
                index = torch.tensor(rows, device=tensor.device)
                output = replaced(output, route, tensor.index_select(self._row_axes[route], index))
        return output

    @property
    def real(self) -> Tensor | None:
        """[n, positions], false at padding."""
        masks = [(batch, batch.real) for batch in self._batches if batch.real is not None]
        return in_row_order("mask", masks) if masks else None

    def check_reader(self, name: str, reader: Callable[[Any], np.ndarray], values: np.ndarray) -> None:
        """Warn if `values`, which `reader` took from the output, depend on what that holds at padding."""
        masks = [(batch, batch.padding[MAIN].real) for batch in self._batches if MAIN in batch.padding]
        if len(masks) < len(self._batches) or (real := in_row_order("mask", masks)).all():
            return
        output = self.output
        for route, tensor in list(tensors(output)):
            if route in self._row_axes and tensor.is_floating_point() and tensor.shape[:-1] == real.shape:
                changed = torch.where(real[..., None].to(tensor.device), tensor, -1 - tensor)
                output = replaced(output, route, changed)
        if output is not self.output and not np.array_equal(reader(output), values):
            self.warnings.append(
                f"{name} reads the output at padding, as [:, -1] does in a short row, so the results are "
                f"wrong. {OWN_POSITION}"
            )

    def output_with(self, codes: Tensor, where: Tensor) -> Any:
        """The output when the activation is `codes` wherever `where`, which has the same shape, is true."""

        def patch(site: Site, call: int, tensor: Tensor, batch: Batch) -> Tensor | None:
            if call != self._wanted(batch):
                return None
            part = place_of(batch, tensor)
            return torch.where(where[part].to(tensor.device), codes[part].to(tensor), tensor)

        with self._runner.ready():
            return self._merged(list(self._runner.run(self._batches, self._sites, patch)))

    def _merged(self, results: list[tuple[Batch, Any]]) -> Any:
        """The model's output as if all the rows had been one batch."""
        merged, found = results[0][1], [(batch, dict(tensors(output))) for batch, output in results]
        for route in found[0][1]:
            pieces = [(batch, held[route]) for batch, held in found]
            for axis in (0, 1):
                if all(getattr(t, "shape", ())[axis : axis + 1] == (len(b.rows),) for b, t in pieces):
                    joined = in_row_order("output", [(b, t.movedim(axis, 0)) for b, t in pieces])
                    merged = replaced(merged, route, joined.movedim(0, axis))
                    self._row_axes[route] = axis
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

    def scorer(self, score: Score | str | None, reference: Any) -> Score:
        """The `score` argument. By default, the share of a row's decisions that equal `reference`'s."""
        if callable(score):
            return score
        if score is not None:
            require_choice("score", score, ["next_token"])
        expected, rows = _decisions(reference), len(self.codes)
        if expected is None or len(expected) != rows:
            raise InputError(
                f"The model's output is not [{rows}, ..., classes] logits, so pass score= as well."
            )
        real = self.real
        real = (
            real.float() if real is not None and real.shape == expected.shape else torch.ones(expected.shape)
        )
        if score is not None:
            if real.ndim != 2:
                raise InputError(
                    f"score={score!r} needs [{rows}, positions, tokens] logits. Leave score out."
                )
            real = real * (real.cumsum(dim=1) == real.sum(dim=1, keepdim=True))
        elif real.ndim == 2 and real.shape[1] > 1:
            self.warnings.append(
                "The default score is a mean over all positions, so even a full change of the next token "
                "moves "
                'it little. For a language model, pass score="next_token".'
            )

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
