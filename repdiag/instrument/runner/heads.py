"""A model's heads: which of its output's tensors are logits, and the decisions that they stand for."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.hooks import extra_pass, hooked
from repdiag.instrument.nested import Route, children, tensors
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import Batch, joined
from repdiag.instrument.sites import ROOT, resolve

MASKED_LOGIT = -5e3  # at or below this, a logit shuts its class out. Models use -1e4, -1e9 or -inf
_VALUES_AT_ONCE = 1 << 22  # bounds the memory that reading a language model's logits takes


@dataclass(frozen=True, eq=False)
class Head:
    """The decisions of one tensor of logits: one for each row, or several, as at each position of a text.

    The tensors are on the CPU, and all have the logits' shape without its last axis: [n] or [n, ...].

    Attributes:
        name: where the logits are in the output, such as "logits" or "1". Empty if they are the output.
        decisions: the index of the largest logit; -1 where there is no decision.
        probabilities: that of each decision. It is 1 at padding, and 0 where the logits are NaN.
        real: false at padding, and in a text's prefix.
    """

    name: str
    decisions: Tensor
    probabilities: Tensor
    real: Tensor

    @property
    def undecided(self) -> Tensor:
        """True at the real positions whose logits hold NaN, or have no finite largest value."""
        return self.real & (self.decisions < 0)

    @property
    def confidence(self) -> Tensor:
        """[n], the product of the probabilities of each row's decisions."""
        return self.probabilities.reshape(len(self.real), -1).double().prod(dim=1)

    def at_last_token(self) -> "Head":
        """The decision at each row's own last real position: for a language model, the next token."""
        if self.real.ndim != 2:
            raise InputError(
                f"'next_token' needs [{len(self.real)}, positions, tokens] logits. Leave it out."
            )
        last = self.real.cumsum(dim=1).argmax(dim=1)  # the first position at which the count is complete
        at_last = torch.arange(len(last), device="cpu"), last
        return Head(self.name, self.decisions[at_last], self.probabilities[at_last], self.real[at_last])

    @classmethod
    def all_in(cls, output: Any, rows: int) -> "list[Head]":
        """The heads in `output`, which has all `rows` first and no padding.

        Empty if a tensor in the logits' place cannot be logits. Scalars and other items are skipped.
        """
        named, heads = logits_route(output), []
        for route, tensor in tensors(output):
            if named is None or route[: len(named)] != named or getattr(tensor, "ndim", 0) == 0:
                continue
            if not may_be_logits(tensor) or len(tensor) != rows:
                return []
            reader = HeadReader(route)
            everywhere = torch.ones([rows] + [1] * (tensor.ndim - 1), dtype=torch.bool, device="cpu")
            reader.add(torch.arange(rows, device="cpu"), tensor, everywhere)
            heads.append(reader.head())
        return heads

    def without(self, padding: Tensor) -> "Head":
        """This head with no decisions where `padding`, which broadcasts to them, is true."""
        decisions = self.decisions.masked_fill(padding, -1)
        return Head(self.name, decisions, self.probabilities.masked_fill(padding, 1), self.real & ~padding)


def logits_route(output: Any) -> Route | None:
    """Where in `output` to look for logits: under that name, or else everywhere. None for a bare encoder."""
    keys = list(children(output))
    names = list(getattr(output, "_fields", keys))  # a named tuple's items go by position
    if "logits" in names:
        return (keys[names.index("logits")],)
    if isinstance(output, Mapping) and "last_hidden_state" in output:
        return None
    return ()


def only_logits(output: Any, rows: int) -> Any:
    """The logits in the output of a classifier, which has one head.

    Where no tensor can be those, it is what stands in their place, such as an array or a list of classes.
    """
    for key in logits_route(output) or ():
        output = children(output)[key]
    if logits_route(output) is None:
        return output
    candidates = [tensor for _, tensor in tensors(output) if isinstance(tensor, Tensor)]
    heads = [tensor for tensor in candidates if may_be_logits(tensor) and len(tensor) == rows]
    if len(heads) > 1:
        raise InputError(
            f"The classifier returns {len(heads)} tensors that could be logits. Pass a function that "
            "chooses one, such as lambda images: model(images)[0], with the model in eval mode."
        )
    return heads[0] if heads else output


def may_be_logits(tensor: Tensor) -> bool:
    """Whether a tensor with its rows first has floats for two classes or more on its last axis."""
    return tensor.is_floating_point() and tensor.ndim > 1 and tensor.shape[-1] > 1


def feature_routes(adapter: TorchAdapter, row: Batch) -> set[Route]:
    """Where the output holds features, and not logits: what a linear layer has read, or a recurrent one made.

    It runs one row. If the model refuses that, no features are known.
    """
    model = adapter.model
    layers = {m for m in model.modules() if isinstance(m, nn.Linear | nn.RNNBase | nn.RNNCellBase)}
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):  # it is fused, which a hook would undo
            layers -= set(module.modules())
    features: dict[int, Tensor] = {}  # held, so that no other tensor gets the same id

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        for _, tensor in tensors(inputs if isinstance(layer, nn.Linear) else output):
            features[id(_base(tensor))] = _base(tensor)

    with contextlib.ExitStack() as undo, extra_pass(model), contextlib.suppress(Exception):
        undo.enter_context(hooked(model, resolve(model, ROOT), lambda *_: None))  # runs compiled code eagerly
        for layer in layers:
            undo.enter_context(layer.register_forward_hook(note))
        output = adapter.call(row) if layers else None
        return {route for route, tensor in tensors(output) if id(_base(tensor)) in features}
    return set()


def _base(tensor: Any) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    base = getattr(tensor, "_base", None)
    return tensor if base is None else base


class HeadReader:
    """Reduces each batch of one head's logits to its decisions, so that the logits need not be kept."""

    def __init__(self, route: Route) -> None:
        self._name = ".".join(map(str, route))
        self._parts: list[list[Tensor]] = []  # rows, decisions, real, the largest scores, and their softmax
        self._gives_probabilities = True  # in place of logits

    def add(self, rows: Tensor, logits: Tensor, real: Tensor) -> None:
        """Take a batch's logits, with the rows first. `real` broadcasts to them, and is false at padding."""
        step = max(1, _VALUES_AT_ONCE // max(1, logits[0].numel()))
        for part in zip(rows.split(step), logits.detach().split(step), real.split(step), strict=True):
            self._add_part(*part)

    def head(self) -> Head:
        rows, *columns = zip(*self._parts, strict=True)
        decisions, real, largest, softmax = (joined(rows, column) for column in columns)
        probabilities = largest if self._gives_probabilities else softmax
        return Head(self._name, decisions, probabilities.masked_fill(decisions < 0, 0), real).without(~real)

    def _add_part(self, rows: Tensor, logits: Tensor, real: Tensor) -> None:
        scores = logits.float()
        real = real.to(logits.device)
        is_real = real.any(dim=-1).expand(scores.shape[:-1])
        tolerance = max(1e-4, 4 * torch.finfo(logits.dtype).eps)
        is_distribution = (scores.amin(dim=-1) >= 0) & ((scores.sum(dim=-1) - 1).abs() < tolerance)
        if real.shape[-1] > 1:  # the classes are positions, as in extractive question answering
            scores = scores.masked_fill(~real, -torch.inf)
        largest, decisions = scores.max(dim=-1)
        is_decided = largest.isfinite()
        self._gives_probabilities &= bool(is_distribution[is_real & is_decided].all().cpu())
        softmax = (largest - scores.logsumexp(dim=-1)).exp()
        part = [rows, decisions.masked_fill(~is_decided, -1), is_real, largest, softmax]
        self._parts.append([tensor.cpu() for tensor in part])
