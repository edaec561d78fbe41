"""The operator as an object: fitted once on all the rows, to predict the wholes of new parts."""

import io
import itertools
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_numbers, as_parts, index_warnings, is_tensor, same_rows
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.files import write_file
from repdiag.core.progress import working
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import CrossValidation, plan_transfer
from repdiag.diagnostics.he.operators import OPERATORS, make_learner
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.rows import Rows, batches, side_by_side
from repdiag.diagnostics.threads import threads_for

_FORMAT = 1


class Operator:
    """A fitted operator. Call it with a list of parts for the predicted wholes.

    operator: its kind. widths: each part's number of columns. shape: of one whole.
    """

    def __init__(
        self, operator: str, widths: Sequence[int], shape: Sequence[int], arrays: Mapping[str, np.ndarray]
    ) -> None:
        self.operator, self.widths, self.shape = operator, tuple(widths), tuple(shape)
        self._arrays = dict(arrays)

    def __call__(self, parts: Sequence[ArrayLike]) -> Any:
        """[n, *shape] wholes for a list of [n, d_k] parts.

        If a part is a tensor, so is the result: on its device, and with a gradient to the parts.
        """
        if isinstance(parts, list | tuple) and (tensors := list(filter(is_tensor, parts))):
            return self._with_torch(parts, tensors)
        matrices = as_parts(parts, "parts")
        self._require_widths(matrices)
        pieces = batches(np.arange(len(matrices[0])), sum(self.widths) + len(self._arrays["y_mean"]))
        wholes = [self._predict(side_by_side(matrices, rows), self._arrays, np) for rows in pieces]
        return np.concatenate(wholes).reshape(-1, *self.shape)

    def _with_torch(self, parts: Sequence[ArrayLike], tensors: list[Any]) -> Any:
        import torch

        device = tensors[0].device
        dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        # A lightly penalized fit has large weights that cancel, so it is applied as precisely as it was made.
        precise = {"device": device, "dtype": torch.float32 if device.type == "mps" else torch.float64}
        given = [part if is_tensor(part) else torch.tensor(as_numbers(part, "parts")) for part in parts]
        matrices: list[Any] = [torch.atleast_1d(part)[..., None].flatten(1).to(**precise) for part in given]
        self._require_widths(matrices)
        same_rows({f"parts[{k}]": part for k, part in enumerate(matrices)})
        arrays = {name: torch.tensor(array, **precise) for name, array in self._arrays.items()}
        return self._predict(torch.cat(matrices, dim=1), arrays, torch).reshape(-1, *self.shape).to(dtype)

    def _require_widths(self, parts: Sequence[Any]) -> None:
        if (widths := tuple(part.shape[1] for part in parts)) != self.widths:
            raise InputError(f"parts have {widths} columns, but the operator was fitted on {self.widths}.")

    def _predict(self, x: Any, a: Mapping[str, Any], library: Any) -> Any:
        """The arrays are those of `Fit.arrays`, and the library is NumPy or torch."""
        features = x
        if bases := [a[name] for k in range(len(self.widths)) if (name := f"basis_{k}") in a]:
            edges = itertools.pairwise(itertools.accumulate(self.widths, initial=0))
            centred = x - a["basis_mean"]
            scores = [centred[:, i:j] @ basis for (i, j), basis in zip(edges, bases, strict=True)]
            products = [p[:, :, None] * q[:, None, :] for p, q in itertools.combinations(scores, 2)]
            features = library.hstack([x, *(product.reshape(len(x), -1) for product in products)])
        centred = features - a["x_mean"]
        if "scalars" in a:
            return a["scalars"] @ centred.reshape(len(x), len(self.widths), -1) + a["y_mean"]
        whole = centred @ a["weights"] + a["y_mean"]
        if "first" in a:
            hidden = x @ a["first"] + a["first_bias"]
            whole = whole + (hidden * (0.5 + 0.5 * library.tanh(hidden / 2))) @ a["second"] + a["second_bias"]
        return whole

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, which `load_operator` reads. Only an earlier operator there is replaced."""
        if (target := Path(path).expanduser()).exists():
            try:
                load_operator(target)
            except InputError as error:
                raise InputError(
                    f"{target} exists, and is no saved operator. Choose another path."
                ) from error
        about: dict[str, Any] = {"operator": self.operator, "widths": self.widths, "shape": self.shape}
        about |= {"format": _FORMAT, **self._arrays}
        np.savez(content := io.BytesIO(), **about)
        write_file(target, content.getvalue())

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
    """Fit the operator of `homomorphism_error` on all of these rows. The arguments are that function's.

    Its penalty is chosen by leaving out groups, so it is tuned for combinations that it has not seen.
    """
    require_choice("operator", operator, OPERATORS)
    require_seed(seed)
    matrices, target = as_parts(parts, "parts"), as_numbers(whole, "whole")
    found = read_groups(groups, same_rows({"parts[0]": matrices[0], "whole": target}), len(matrices))
    warn(index_warnings(parts=parts, whole=whole, groups=groups))
    plan = plan_transfer(found, np.zeros(len(found), bool), seed)
    rows = Rows(matrices, target.reshape(len(target), -1), found.of_row)
    chosen = choose_device(device, whole, parts)
    with computing_on(chosen), threads_for(len(target) * rows.columns), working("operator"):
        (arrays,) = CrossValidation(make_learner(operator, rows, plan, seed), plan).each_fit(
            lambda fit, _: fit.arrays()
        )
    return Operator(operator, rows.widths, target.shape[1:], arrays)


def load_operator(path: str | os.PathLike[str]) -> Operator:
    """Read what `Operator.save` wrote. No pickle is read."""
    try:
        with open(Path(path).expanduser(), "rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file))
        version, kind, widths, shape = (
            arrays.pop(key).tolist() for key in ("format", "operator", "widths", "shape")
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged, or was not written by an operator's save.") from error
    if version > _FORMAT:
        raise InputError(f"{path} was written by a newer repdiag. Upgrade repdiag.")
    return Operator(kind, widths, shape, arrays)
