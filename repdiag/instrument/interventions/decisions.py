"""Each row's decisions and the model's confidence in them: from its heads, or by the user's functions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from repdiag.core.arrays import to_numpy
from repdiag.core.codes import Codes, as_correct
from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.runner import Head, Outputs

Read = Callable[[Any], Any]
NEXT_TOKEN = "next_token"
OWN_POSITION = "Texts are padded on the right, whatever the tokenizer's side: choose each row's own position."
_PASS_READ = "Pass read=, a function from the model's output to each row's decisions, such as class numbers."
_PASS_LOGITS = "To choose, pass logits=, such as lambda output: output[0], or lambda output: output for all."


class Decisions(NamedTuple):
    """What a model decided for each row in one run."""

    values: np.ndarray  # [n, m], with -1 at padding
    real: np.ndarray  # [n, m] booleans, false there
    confidence: np.ndarray | None  # [n], the product of their probabilities, where the output tells them
    undecided: np.ndarray  # booleans that broadcast to [n, m], true where the output is NaN

    @property
    def has_nan(self) -> np.ndarray:
        return np.asarray(self.undecided.any(axis=1))

    @classmethod
    def of(cls, heads: Sequence[Head]) -> "Decisions":
        """All the decisions of `heads`, side by side."""
        rows = len(heads[0].decisions)
        values = torch.cat([head.decisions.reshape(rows, -1) for head in heads], dim=1)
        real = torch.cat([head.real.reshape(rows, -1) for head in heads], dim=1)
        confidence = np.prod([head.confidence.numpy() for head in heads], axis=0)
        return cls(values.numpy(), real.numpy(), confidence, (real & (values < 0)).numpy())

    def onto(self, codes: Codes) -> Codes:
        """`codes` with these answers. A row without a decision has no confidence."""
        confidence = None if self.confidence is None else np.where(self.has_nan, 0, self.confidence)
        return codes.with_answers(self.values, confidence)

    def agreement(self, other: "Decisions") -> np.ndarray:
        """[n] the share of a row's decisions that are the same, outside padding. NaN agrees with nothing."""
        if self.values.shape != other.values.shape:
            raise InputError(
                f"Two runs' decisions have the shapes {self.values.shape} and {other.values.shape}, so they "
                'cannot be compared one by one. Pad them to one length, or use "next_token" or a function.'
            )
        in_both = self.real & other.real
        is_same = (self.values == other.values) & ~self.undecided & ~other.undecided
        return (is_same & in_both).sum(axis=1) / in_both.sum(axis=1).clip(1)


def needs_output(*arguments: object) -> bool:
    """Whether any of a user's `arguments` is a function, which takes the model's output for all rows."""
    return any(map(callable, arguments))


def read_correct(correct: Any, outputs: Outputs, heldout: np.ndarray) -> np.ndarray:
    """The `correct` argument as [n] floats. A function cannot find an output of NaN right."""
    if not callable(correct):
        return np.full(len(heldout), np.nan) if correct is None else as_correct(correct, heldout)
    right = as_correct(outputs.apply(correct), heldout)
    right[outputs.has_nan & (right == 1)] = 0
    return right


def reads_padding(name: str) -> str:
    """The warning for a user's function whose result depends on what the output holds at padding."""
    return (
        f"{name} reads the output at padding, as [:, -1] does in a short row, so the results are wrong. "
        f"{OWN_POSITION}"
    )


class DecisionReader:
    """Reads the decisions of several runs on the same inputs, by `forecast`'s `read` and `logits`.

    What a user's function returns has no known axes. So it is tried once on an output with other numbers at
    padding. If only a padding mask's worth of its result changes, those decisions do not count. If more
    does, the function reads the padding, and `warnings` says so.

    reference: the decisions of the `original` run, with which others are compared.
    """

    def __init__(self, read: Read | str | None, logits: Read | None, original: Outputs) -> None:
        if read is not None and not callable(read):
            require_choice("read", read, [NEXT_TOKEN])
        self.warnings: list[str] = []
        self.needs_output = needs_output(read, logits)
        self._read = read
        self._logits = logits
        self._rows = len(original.has_nan)
        self._head_padding: dict[int, np.ndarray] = {}  # by the number of a head that `logits` gives
        self._read_padding: np.ndarray | None = None
        if self.needs_output:
            self._find_padding(original)
        else:
            self.warnings += [f"{sentence} {_PASS_LOGITS}" for sentence in original.head_warnings]
        self.reference = self(original)

    def __call__(self, outputs: Outputs) -> Decisions:
        heads = self._heads(outputs)
        if not callable(self._read):
            if self._read == NEXT_TOKEN:
                heads = [head.at_last_token() for head in heads]
            return Decisions.of(heads)

        values = self._read_values(self._read, outputs)
        real: np.ndarray = np.ones(values.shape, bool)
        if self._read_padding is not None and self._read_padding.shape == values.shape:
            real = ~self._read_padding
            values = np.where(real, values, np.array(-1).astype(values.dtype))
        values, real = values.reshape(self._rows, -1), real.reshape(self._rows, -1)
        if not heads:
            return Decisions(values, real, None, outputs.has_nan[:, None])
        of_heads = Decisions.of(heads)
        # Unless the user names the logits, their probabilities count only if they are of these decisions.
        decided = ~of_heads.has_nan
        are_the_same = np.array_equal(of_heads.values[decided], values[decided])
        confidence = of_heads.confidence if self._logits is not None or are_the_same else None
        return Decisions(values, real, confidence, of_heads.has_nan[:, None])

    def _heads(self, outputs: Outputs) -> list[Head]:
        heads = list(outputs.heads)
        if self._logits is not None:
            heads = Head.all_in(outputs.apply(self._logits), self._rows)
        if not heads and (self._logits is not None or not callable(self._read)):
            subject = "The model's output" if self._logits is None else "What logits= returns"
            raise InputError(f"{subject} is not [{self._rows}, ..., classes] logits. {_PASS_READ}")
        for number, padding in self._head_padding.items():
            heads[number] = heads[number].without(torch.from_numpy(padding))
        return heads

    def _read_values(self, read: Read, outputs: Outputs) -> np.ndarray:
        try:
            given = outputs.apply(read)
        except (AttributeError, TypeError, IndexError, KeyError, RuntimeError) as error:
            raise InputError(
                f"read cannot handle the model's output, a {type(outputs.value).__name__} with all "
                f"{self._rows} rows: {error}. {_PASS_READ}"
            ) from error
        values = to_numpy(given, "read's result")
        has_fractions = values.dtype.kind == "f" and (values != np.rint(values)).any()
        if values.shape[:1] != (self._rows,) or has_fractions:
            raise InputError(
                f"read must return [{self._rows}, ...] decisions, such as class numbers, booleans or texts, "
                f"but returned {values.dtype} {values.shape}. Take the argmax of logits, and round or "
                "threshold a prediction. NaN is no decision."
            )
        return values

    def _find_padding(self, original: Outputs) -> None:
        other = original.with_other_padding() or original
        if self._logits is not None:
            pairs = zip(self._heads(original), self._heads(other), strict=True)
            for number, (head, twin) in enumerate(pairs):
                changed = (head.decisions != twin.decisions) | (head.probabilities != twin.probabilities)
                if (padding := self._padding_of("logits", changed.numpy(), original)) is not None:
                    self._head_padding[number] = padding
        if callable(self._read):
            values, other_values = (self._read_values(self._read, run) for run in (original, other))
            if values.shape == other_values.shape:
                self._read_padding = self._padding_of("read", values != other_values, original)
            else:
                self.warnings.append(reads_padding("read"))

    def _padding_of(self, name: str, changed: np.ndarray, original: Outputs) -> np.ndarray | None:
        """The padding of the output's tensor that a function's decisions come from, if there is one.

        changed: true for each decision that other numbers at padding change.
        """
        if not changed.any() and original.padding_masks:
            return None
        for mask in [*(~head.real for head in original.heads), *original.padding_masks]:
            padding = mask.numpy()
            if padding.shape == changed.shape and not (changed & ~padding).any():
                return padding
        if changed.any():
            self.warnings.append(reads_padding(name))
        return None
