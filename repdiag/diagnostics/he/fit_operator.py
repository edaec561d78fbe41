"""The operator as an object: fitted once on all the rows, to predict the wholes of new parts."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from repdiag.core.array_files import load_arrays, save_arrays
from repdiag.core.arrays import ArrayLike, as_numbers, as_parts, is_tensor, require_same_order, same_rows
from repdiag.core.errors import InputError, require_choice, require_seed
from repdiag.core.progress import working
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import plan_transfer
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.rows import Rows, batches, side_by_side
from repdiag.diagnostics.threads import threads_for

_FORMAT = 1


class Operator:
    """A fitted map from the codes of parts to the code of their whole. `fit_operator` makes one.

    Attributes:
        operator: Its kind, such as "linear".
        widths: Each part's number of columns.
        shape: The shape of one whole.

    Example:
        >>> import numpy as np, repdiag
        >>> left, right = np.random.default_rng(0).normal(size=(2, 40, 3))
        >>> repdiag.fit_operator([left, right], left - right, groups="rows")
        Operator('linear', widths=(3, 3), shape=(3,))
    """

    def __init__(
        self, operator: str, widths: Sequence[int], shape: Sequence[int], arrays: Mapping[str, np.ndarray]
    ) -> None:
        self.operator, self.widths, self.shape = operator, tuple(widths), tuple(shape)
        self._arrays = dict(arrays)

    def __call__(self, parts: Sequence[ArrayLike]) -> Any:
        """Predict the wholes.

        Args:
            parts: A list of [n, d_k] codes.

        Returns:
            [n, *shape] wholes. If a part is a tensor, so are they: on its device, and with a gradient.
        """
        require_same_order(parts=parts)
        if isinstance(parts, list | tuple) and any(map(is_tensor, parts)):
            return self._with_torch(parts)
        matrices = as_parts(parts, "parts")
        self._require_widths(matrices)
        pieces = batches(np.arange(len(matrices[0])), sum(self.widths) + math.prod(self.shape))
        return np.concatenate([self._predict(side_by_side(matrices, rows), self._arrays) for rows in pieces])

    def _predict(self, x: Any, arrays: dict[str, Any]) -> Any:
        return OPERATORS[self.operator].predict(x, arrays, self.widths).reshape(-1, *self.shape)

    def _with_torch(self, parts: Sequence[ArrayLike]) -> Any:
        import torch

        tensors: list[Any] = list(filter(is_tensor, parts))
        device = tensors[0].device
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
        # A lightly penalized fit has large weights that cancel, so it is applied as precisely as it was made.
        precise = {"device": device, "dtype": torch.float32 if device.type == "mps" else torch.float64}
        matrices = []
        for part in parts:
            tensor = part if is_tensor(part) else torch.tensor(as_numbers(part, "parts"))
            matrices.append(torch.atleast_1d(tensor)[..., None].flatten(1).to(**precise))
        self._require_widths(matrices)
        same_rows({f"parts[{k}]": matrix for k, matrix in enumerate(matrices)})
        arrays = {name: torch.tensor(array, **precise) for name, array in self._arrays.items()}
        return self._predict(torch.cat(matrices, dim=1), arrays).to(dtype)

    def _require_widths(self, parts: Sequence[Any]) -> None:
        widths = tuple(part.shape[1] for part in parts)
        if widths != self.widths:
            raise InputError(f"parts have {widths} columns, but the operator was fitted on {self.widths}.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, which `load_operator` reads.

        Args:
            path: Where to write. Only an earlier operator there is replaced.
        """
        about = {"operator": self.operator, "widths": self.widths, "shape": self.shape, "format": _FORMAT}
        save_arrays(path, about | self._arrays, "operator", load_operator)

    def __repr__(self) -> str:
        return f"Operator({self.operator!r}, widths={self.widths}, shape={self.shape})"


def fit_operator(
    parts: Sequence[ArrayLike],
    whole: ArrayLike,
    *,
    groups: ArrayLike,
    operator: str = "linear",
    seed: int = 0,
    device: Any = None,
) -> Operator:
    """Fit the operator of `homomorphism_error` on all of these rows, to predict new wholes with.

    Its penalty is chosen by leaving out groups, so it is tuned for combinations that it has not seen.

    Args:
        parts: A list of [n, d_k] codes.
        whole: [n, ...] codes of the composed inputs.
        groups: [n, k] ids of each row's parts, [n] ids of its combination, or "rows" if none repeats.
        operator: "linear", "bilinear", "mlp" or "additive".
        seed: Fixes the folds and the MLP's training.
        device: As for `homomorphism_error`.

    Returns:
        An `Operator`. Call it with a list of parts.

    Example:
        >>> import numpy as np, repdiag
        >>> left, right = np.random.default_rng(0).normal(size=(2, 40, 1))
        >>> operator = repdiag.fit_operator([left, right], left - 2 * right, groups="rows")
        >>> operator([np.array([[5.0]]), np.array([[1.0]])]).round(3)
        array([[3.]])
    """
    require_choice("operator", operator, OPERATORS)
    require_seed(seed)
    matrices, target = as_parts(parts, "parts"), as_numbers(whole, "whole")
    grouping = read_groups(groups, same_rows({"parts[0]": matrices[0], "whole": target}), len(matrices))
    require_same_order(parts=parts, whole=whole, groups=groups)
    grouping = grouping.joining_copies(matrices)
    plan = plan_transfer(grouping, test=np.zeros(len(grouping), bool), seed=seed)
    rows = Rows(matrices, target.reshape(len(target), -1), grouping.of_row)
    chosen = choose_device(device, whole, parts)
    with computing_on(chosen), threads_for(len(target) * rows.columns), working("operator"):
        learner = OPERATORS[operator].learner(rows, plan, seed)
        [fold], [setting] = plan.folds, learner.tune().settings
        arrays = learner.fit(fold.fits[0], setting, fold).arrays()
    return Operator(operator, rows.widths, target.shape[1:], arrays)


def load_operator(path: str | os.PathLike[str]) -> Operator:
    """Read an operator that `Operator.save` wrote. No pickle is read, and a damaged file is refused.

    Args:
        path: The file.

    Returns:
        The `Operator`, which predicts as it did.

    Example:
        >>> import tempfile, numpy as np, repdiag
        >>> left, right = np.random.default_rng(0).normal(size=(2, 40, 3))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     repdiag.fit_operator([left, right], left + right, groups="rows").save(f"{folder}/sum.npz")
        ...     repdiag.load_operator(f"{folder}/sum.npz").widths
        (3, 3)
    """
    return load_arrays(path, "operator", _FORMAT, _from_file)


def _from_file(arrays: dict[str, np.ndarray]) -> Operator:
    kind, widths, shape = (arrays.pop(name).tolist() for name in ("operator", "widths", "shape"))
    operator = Operator(kind, widths, shape, arrays)
    # Damage to the archive's table of contents can hide an array, and then the others do not fit together.
    operator([np.zeros((1, width)) for width in widths])
    return operator
