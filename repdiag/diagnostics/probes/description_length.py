"""Online description length (Voita and Titov, 2020): how many bits do the labels cost, given the codes?"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.columns import is_categorical
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, Axes
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.probes.folds import shuffle_by_group
from repdiag.diagnostics.probes.inputs import read
from repdiag.diagnostics.probes.models import KINDS, fit_classifier
from repdiag.diagnostics.threads import threads_for

_BLOCK_ENDS = 0.5 ** np.arange(10, -1, -1)  # as shares of the groups: about 0.1%, 0.2%, ... 50%, 100%
_FEWEST_GROUPS = 4
_GROUPS_PER_CLASS = 4


@dataclass(frozen=True, repr=False, eq=False)
class DescriptionLength(Result):
    """The cost of sending the labels to someone who has the codes.

    Attributes:
        bits: The online code's length.
        uniform_bits: rows × log2(classes), the cost with no model at all.
        compression: uniform_bits ÷ bits. Higher means that the labels are easier to learn from the codes.
        baseline: The compression from class frequencies alone, which exceeds 1 for unbalanced labels.
        control: The compression of the same probe on labels shuffled by group.
        kind: "linear" or "mlp".
        block_rows, block_bits: The size and the cost of each block, in the order sent.
        warnings: Reasons to doubt the figures.

    Example:
        >>> import numpy as np, repdiag
        >>> colour = np.arange(256) % 4
        >>> codes = np.eye(4)[colour] + 0.1 * np.random.default_rng(0).normal(size=(256, 4))
        >>> repdiag.description_length(codes, colour).uniform_bits
        512.0
    """

    bits: float
    uniform_bits: float
    compression: float
    baseline: float
    control: float
    kind: str
    block_rows: tuple[int, ...] = field(repr=False)
    block_bits: tuple[float, ...] = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the code's length in bits, the compression, and the baseline and control."""
        names = ("kind", "bits", "uniform_bits", "compression", "baseline", "control")
        return pd.DataFrame([{name: getattr(self, name) for name in names}])

    def _draw(self, ax: Axes) -> None:
        sent = np.cumsum(self.block_rows)
        ax.semilogx(sent, np.divide(self.block_bits, self.block_rows), "o-", color=COLOURS[0], label="probe")
        ax.axhline(self.uniform_bits / sent[-1], color=GREY, linestyle=":", label="uniform code")
        ax.set(xlabel="rows sent", ylabel="bits for each label of the last block")
        ax.legend()


def description_length(
    codes: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    kind: str = "linear",
    seed: int = 0,
    device: Any = None,
) -> DescriptionLength:
    """The online code length of class labels, given the codes: how quickly a probe learns to read them.

    Whole groups are sent in random order, in blocks that double in size. The first block uses the uniform
    code; each later one, a probe fitted to all before it. Lengths compare only on the same labels, groups
    and seed.

    Args:
        codes: [n, d]. Further axes are flattened.
        labels: [n] classes.
        groups: [n] or [n, k] ids of rows that belong together. Without it each row is its own group.
        kind, device: As for `probe`.
        seed: Fixes the order of the groups, and the control's shuffle.

    Returns:
        A `DescriptionLength`.

    Example:
        >>> import numpy as np, repdiag
        >>> colour = np.arange(256) % 4
        >>> codes = np.eye(4)[colour] + 0.1 * np.random.default_rng(0).normal(size=(256, 4))
        >>> length = repdiag.description_length(codes, colour)
        >>> length.compression > 5 * length.control
        True
    """
    require_choice("kind", kind, KINDS)
    require_seed(seed)
    rng = np.random.default_rng(seed)
    data = read(codes, labels, groups, "classes")
    assert data.classes is not None
    rows, classes, count = len(data.y), len(data.classes), len(data.names)
    if data.classes.dtype.kind == "f" and (data.classes % 1 != 0).any() and not is_categorical(labels):
        raise InputError(
            f"labels must be classes, but holds fractions ({classes} values in {rows} rows). "
            "Put them into bins, or use probe, which takes numbers."
        )
    if count < _FEWEST_GROUPS:
        raise InputError(
            f"groups has {count} distinct ids in {rows} rows, but an online code needs at least "
            f"{_FEWEST_GROUPS}. Use finer groups or more data."
        )
    notes = list(data.warnings)
    if len(np.unique(data.groups * classes + data.y)) < _GROUPS_PER_CLASS * classes:
        notes.append(
            f"With {classes} classes in {count} groups, many labels are sent before the probe has met their "
            "class, so even perfect codes compress little."
        )

    ends = np.unique(np.maximum(2, np.ceil(_BLOCK_ENDS * count)))
    block = np.searchsorted(ends, rng.permutation(count), side="right")[data.groups]
    with computing_on(choose_device(device, codes)), working("description length"):
        costs = _block_bits(data.x, data.y, block, classes, kind, seed)
        shuffled = _block_bits(data.x, shuffle_by_group(data.y, data.groups, rng), block, classes, kind, seed)
    without_codes = _block_bits(np.zeros((rows, 1)), data.y, block, classes, "linear", seed)
    uniform = rows * float(np.log2(classes))
    return DescriptionLength(
        bits=sum(costs),
        uniform_bits=uniform,
        compression=uniform / sum(costs),
        baseline=uniform / sum(without_codes),
        control=uniform / sum(shuffled),
        kind=kind,
        block_rows=tuple(np.bincount(block).tolist()),
        block_bits=tuple(costs),
        warnings=warn(notes),
    )


def _block_bits(
    x: np.ndarray, y: np.ndarray, block: np.ndarray, classes: int, kind: str, seed: int
) -> list[float]:
    """The cost of each block's labels, by a probe that was fitted to the earlier blocks."""
    costs = [float((block == 0).sum() * np.log2(classes))]
    for current in counted(range(1, block.max() + 1)):
        known, sent = block < current, block == current
        with threads_for(x.size):
            probabilities = fit_classifier(x[known], y[known], classes, kind, seed)(x[sent])
        right = probabilities[np.arange(sent.sum()), y[sent]]
        # Laplace's rule, one imagined row of each class, keeps the cost of a class not yet met finite.
        costs.append(float(-np.log2((known.sum() * right + 1) / (known.sum() + classes)).sum()))
    return costs
