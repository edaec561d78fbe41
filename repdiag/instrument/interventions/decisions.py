"""From a model's output to its decisions, and its confidence in them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.nested import tensors

Read = Callable[[Any], Any]
_FIX = "Pass read=, a function from the model's output to each row's decisions, such as class numbers."


class Decisions(NamedTuple):
    """values: [n, m]. confidence: [n], the product of their probabilities, where the output tells them."""

    values: np.ndarray
    confidence: np.ndarray | None

    def agree(self, other: "Decisions") -> np.ndarray:
        if self.values.shape != other.values.shape:
            raise InputError(
                f"read gave the shapes {self.values.shape} and {other.values.shape} for the same inputs. "
                "Pad its decisions to one length, or return one text for each row."
            )
        return (self.values == other.values).all(axis=1)


def decide(output: Any, rows: int, read: Read | None, logits: Read | None, real: Tensor | None) -> Decisions:
    """real: [n, positions], false at padding, where decisions do not count."""
    heads = _heads(output if logits is None else logits(output), rows)
    if not heads and (logits is not None or read is None):
        what = "The model's output is" if logits is None else "What logits= returns is"
        raise InputError(f"{what} not [{rows}, ..., classes] logits, nor a list of them. {_FIX}")
    if len(heads) > 1 and read is None and logits is None:
        warn(
            [
                f"The model returns {len(heads)} tensors, and each was taken for the logits of a head. To "
                "choose, pass logits=, such as lambda output: output[0], or lambda output: output for all."
            ]
        )
    default = _argmax(heads, real) if heads else None
    if read is None:
        return default  # type: ignore[return-value]
    try:
        given = read(output)
    except (AttributeError, TypeError, IndexError, KeyError, RuntimeError) as error:
        raise InputError(
            f"read cannot handle the model's output, a {type(output).__name__} with all {rows} rows: "
            f"{error}. {_FIX}"
        ) from error
    values = to_numpy(given, "read's result")
    if values.shape[:1] != (rows,) or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError(
            f"read must return [{rows}, ...] decisions, such as class numbers, booleans or texts, but "
            f"returned {values.dtype} {values.shape}. Take the argmax of logits, and round or threshold a "
            "prediction."
        )
    if real is not None and values.shape == real.shape and any(h.shape[:-1] == real.shape for h in heads):
        values = np.where(real.numpy(), values, np.array(-1).astype(values.dtype))
    values = values.reshape(rows, -1)
    # Unless the user names the logits, their probabilities count only if they are those of these decisions.
    theirs = default is not None and (logits is not None or np.array_equal(default.values, values))
    return Decisions(values, default.confidence if default is not None and theirs else None)


def _heads(output: Any, rows: int) -> list[Tensor]:
    if isinstance(output, Mapping) and ("logits" in output or "last_hidden_state" in output):
        output = output.get("logits")
    found = [tensor for _, tensor in tensors(output) if isinstance(tensor, Tensor) and tensor.ndim]
    fit = all(t.is_floating_point() and t.ndim > 1 and len(t) == rows and t.shape[-1] > 1 for t in found)
    return found if fit else []


def _argmax(heads: list[Tensor], real: Tensor | None) -> Decisions:
    values, confidence = [], torch.ones(len(heads[0]), dtype=torch.float64)
    for head in heads:
        scores = head.detach().cpu().float()
        spacing = torch.finfo(head.dtype).eps
        normalized = bool(
            (scores >= 0).all() and ((scores.sum(dim=-1) - 1).abs() < max(1e-4, 4 * spacing)).all()
        )
        top, choice = scores.max(dim=-1)
        top = top if normalized else (top - scores.logsumexp(dim=-1)).exp()
        if real is not None and real.shape == choice.shape:
            top, choice = top.masked_fill(~real, 1), choice.masked_fill(~real, -1)
        values.append(choice.reshape(len(head), -1))
        confidence *= top.reshape(len(head), -1).double().prod(dim=1)
    return Decisions(torch.cat(values, dim=1).numpy(), confidence.numpy())
