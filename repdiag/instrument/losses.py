"""The linear operator, fitted on one batch of a training loop: as the HE loss, and to recombine codes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from repdiag.core.arrays import same_rows
from repdiag.core.errors import InputError, require_count, warn
from repdiag.instrument.precision import without_autocast

_PENALTY_PER_ROW = 1e-3
_ROWS_PER_RANK = 5
_FLOAT32_COLUMNS = 2048  # past this, rounding in a float32 Gram matrix can rival the penalty
_ADVICE = f"Give it a batch of its own, with {_ROWS_PER_RANK} rows for each dimension that parts span."
_NO_GRADIENT = (
    "whole has no gradient, so he_loss cannot train the layers that made it. Capture with detach=False, and "
    "checkpoint with use_reentrant=False. If you only log the loss, call it under torch.no_grad()."
)


def he_loss(parts: Sequence[Tensor], whole: Tensor, *, rank: int | None = None) -> Tensor:
    """The share of the wholes' variance that a ridge fit on the parts leaves over, as a scalar tensor.

        min over W of (‖Y − XW‖² + λ‖W‖²) / ‖Y‖²,   λ = 0.001 n

    Y is the centred whole. X joins the centred parts, each scaled to a mean square of 1. Gradients reach
    parts and whole, and have no component along any code's scale. A constant whole scores 1.

    The fit is in-sample. With five rows for each dimension that the parts span, pure noise scores 0.8. With
    fewer it would near 0, so the loss is then divided by what pure noise scores.

    Args:
        parts: a list of [n, ...] tensors. They may be wide but of low rank, like one-hots or repeated rows.
        whole: [n, ...], from running the model on the composed inputs.
        rank: the most dimensions that the joined parts can span, if that is known and less than their width.
            Without it, a batch with fewer than five rows for each column has its rank measured, which waits
            for the device.

    Returns:
        A scalar tensor from 0 to about 1, on the codes' device.

    Example:
        >>> import torch, repdiag
        >>> left, right = torch.randn(2, 100, 4, requires_grad=True)
        >>> repdiag.he_loss([left, right], left + right).item() < 0.01
        True
    """
    _check(parts, whole, rank)
    if torch.is_grad_enabled() and not whole.requires_grad:
        warn([_NO_GRADIENT])
    dtype = torch.float64 if whole.dtype == torch.float64 else torch.float32
    if len(whole) < 2:
        warn(["he_loss needs two rows or more to see any variance. This batch scores 1, and trains nothing."])
        return 1 + torch.stack([codes[:0].sum(dtype=dtype) for codes in (*parts, whole)]).sum()
    with without_autocast(whole.device):
        x = torch.cat([_standardized(part, dtype) for part in parts], dim=1)
        y = _standardized(whole, dtype)
        penalty = _PENALTY_PER_ROW * len(x)
        # W minimizes the numerator, penalty included, so holding it fixed leaves the gradient exact.
        weights = _ridge(x.detach(), y.detach(), penalty)
        loss = ((y - x @ weights).square().sum() + penalty * weights.square().sum()) / y.numel()
        if (spectrum := _short_batch_spectrum(x, penalty, rank)) is not None:
            loss = loss / _loss_of_noise(spectrum, len(x), penalty).to(loss)
            if spectrum[-(len(x) - 1) :].gt(penalty).sum() == len(x) - 1:
                warn([f"parts span all that {len(x)} rows can, so even a sum scores far above 0. {_ADVICE}"])
        return torch.where(y.any(), loss, 1.0)  # collapse must not look like success


def recombine_codes(
    parts: Sequence[Tensor], whole: Tensor, new_parts: Sequence[Tensor], *, rank: int | None = None
) -> Tensor:
    """whole + f(new_parts) − f(parts), where f is a ridge fit from parts to whole on this batch.

    Each code keeps its own residual and takes another combination's identity. Run the rest of the network on
    the result, and apply the task's loss with the new combinations' answers. Gradients pass through f too.

    Args:
        parts, whole, rank: as for `he_loss`, whose fit this is. It knows only the parts that the batch holds.
        new_parts: like `parts`, with each row's new combination.

    Returns:
        Codes with the shape and type of `whole`.

    Example:
        >>> import torch, repdiag
        >>> left, right = torch.randn(2, 100, 4)
        >>> swapped = repdiag.recombine_codes([left, right], left + right, [left, right.flip(0)])
        >>> torch.allclose(swapped, left + right.flip(0), atol=0.05)
        True
    """
    _check(parts, whole, rank)
    _check(new_parts, whole, rank, "new_parts")
    shapes, new_shapes = ([tuple(part.shape) for part in given] for given in (parts, new_parts))
    if new_shapes != shapes:
        raise InputError(f"new_parts must be shaped like parts, {shapes}, but has {new_shapes}.")
    if len(whole) < 2:
        warn(["recombine_codes needs two rows or more to fit anything. No code was moved: skip this batch."])
        return whole.clone()
    dtype = torch.float64 if whole.dtype == torch.float64 else torch.float32
    with without_autocast(whole.device):
        centred = [_centred(part, dtype) for part in parts]
        scales = [_scale(part) for part in centred]
        x = torch.cat([part * scale for part, scale in zip(centred, scales, strict=True)], dim=1)
        steps = [
            (new.to(dtype) - old.to(dtype)).reshape(len(x), -1) * scale
            for old, new, scale in zip(parts, new_parts, scales, strict=True)
        ]
        penalty = _PENALTY_PER_ROW * len(x)
        if _short_batch_spectrum(x.detach(), penalty, rank) is not None:
            warn([f"parts has {len(x)} rows, so few for its rank that the fit moves noise too. {_ADVICE}"])
        weights = _ridge(x, _centred(whole, dtype), penalty)
        return whole + (torch.cat(steps, dim=1) @ weights).reshape(whole.shape).to(whole.dtype)


def _centred(codes: Tensor, dtype: torch.dtype) -> Tensor:
    matrix = codes.reshape(len(codes), -1).to(dtype)
    matrix = matrix - matrix[:1].detach()  # a constant becomes exactly zero, which a rounded mean would miss
    return matrix - matrix.mean(dim=0)


def _scale(centred: Tensor) -> Tensor:
    mean_square = centred.square().mean()
    return torch.where(mean_square == 0, 1.0, mean_square).rsqrt()


def _standardized(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """[n, d] with zero column means and a mean square of 1; zeros if the codes are constant."""
    matrix = _centred(codes, dtype)
    return matrix * _scale(matrix)


def _ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    dual, dtype = x.shape[1] > len(x), x.dtype
    if x.shape[1] > _FLOAT32_COLUMNS and x.device.type in ("cpu", "cuda"):
        x, y = x.double(), y.double()
    gram = _gram(x)
    gram.diagonal().add_(penalty)
    # solve_ex reports no status to the host, and LU survives rounding that would stop Cholesky.
    solution = torch.linalg.solve_ex(gram, y if dual else x.T @ y).result
    return (x.T @ solution if dual else solution).to(dtype)


def _gram(x: Tensor) -> Tensor:
    """The products of the rows or of the columns, whichever are fewer."""
    return x @ x.T if x.shape[1] > len(x) else x.T @ x


def _short_batch_spectrum(x: Tensor, penalty: float, rank: int | None) -> Tensor | None:
    """The Gram matrix's eigenvalues, on the CPU, if there are too few rows for the parts' rank."""
    if len(x) >= _ROWS_PER_RANK * min(x.shape[1], rank or x.shape[1]) or x.is_meta:
        return None
    gram = _gram(x).cpu()
    if not gram.isfinite().all():
        return None
    spectrum = torch.linalg.eigvalsh(gram)
    # Directions weaker than the penalty are of no use to the fit, so they do not count.
    return spectrum if len(x) < _ROWS_PER_RANK * (spectrum > penalty).sum() else None


def _loss_of_noise(spectrum: Tensor, rows: int, penalty: float) -> Tensor:
    """What the fit leaves of pure noise, on average: it shrinks each of the rows − 1 centred directions."""
    fitted = spectrum[-(rows - 1) :].clamp(min=0)
    return ((penalty / (fitted + penalty)).sum() + (rows - 1 - len(fitted))) / (rows - 1)


def _check(parts: Sequence[Tensor], whole: Tensor, rank: int | None, argument: str = "parts") -> None:
    if rank is not None:
        require_count(rank, "rank")
    if not isinstance(parts, list | tuple) or not parts:
        raise InputError(f"{argument} must be a list with one [n, d] tensor for each part.")
    named = {f"{argument}[{k}]": part for k, part in enumerate(parts)} | {"whole": whole}
    for name, codes in named.items():
        if not isinstance(codes, Tensor):
            raise InputError(
                f"{name} must be a torch tensor, but is a {type(codes).__name__}. "
                "To measure HE on arrays, use homomorphism_error."
            )
        if codes.ndim == 0 or 0 in codes.shape[1:]:
            raise InputError(f"{name} must have rows and columns, but its shape is {tuple(codes.shape)}.")
    same_rows(named)
    if len({codes.device for codes in named.values()}) > 1:
        places = ", ".join(f"{name} is on {codes.device}" for name, codes in named.items())
        raise InputError(f"parts and whole must be on one device, but {places}.")
