"""The HE loss: an in-sample, differentiable form of linear HE for use in a training loop."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from repdiag.core.arrays import same_rows
from repdiag.core.errors import InputError, warn
from repdiag.instrument.precision import without_autocast

_PENALTY_PER_ROW = 1e-3
_ROWS_PER_RANK = 5
_CALLS_BETWEEN_SYNCS = 1000
_FLOAT32_COLUMNS = 2048  # past this, rounding in a float32 Gram matrix can rival the penalty
# How many calls each kind of batch has had since it passed the rank check
_calls: Counter[tuple[object, ...]] = Counter()


def he_loss(parts: Sequence[Tensor], whole: Tensor) -> Tensor:
    """The share of the wholes' variance that a ridge fit on the parts leaves over, as a scalar tensor.

        min over W of (‖Y − XW‖² + λ‖W‖²) / ‖Y‖²,   λ = 0.001 n

    Y is the centred whole. X joins the centred parts, each scaled to a mean square of 1. Gradients reach
    parts and whole, and have no component along any code's scale. A constant whole scores 1.

    parts: a list of [n, ...] tensors. They may be wide but of low rank, like one-hots or repeated rows.
    whole: [n, ...], from running the model on the composed inputs.

    The fit is in-sample, so n must be at least five times the parts' rank. Shapes settle that when n is five
    times their width. Otherwise the rank is measured: on the CPU at each call, and on another device at the
    first call and each thousandth, since that waits for the device. Too few rows are an InputError at the
    first call and a warning later, so that a run under way is not lost.
    """
    _check_tensors(parts, whole)
    if torch.is_grad_enabled() and not any(codes.requires_grad for codes in (*parts, whole)):
        advice = "Capture with detach=False, or call it under torch.no_grad() if you only log it."
        warn([f"Neither parts nor whole requires a gradient, so he_loss cannot train anything. {advice}"])
    kind = whole.device.type
    dtype = torch.float64 if whole.dtype == torch.float64 else torch.float32
    with without_autocast(whole.device):
        x = torch.cat([_standardized(part, dtype) for part in parts], dim=1)
        y = _standardized(whole, dtype)
        penalty = _PENALTY_PER_ROW * len(x)
        # W minimizes the numerator, penalty included, so holding it fixed leaves the gradient exact.
        precise = torch.float64 if x.shape[1] > _FLOAT32_COLUMNS and kind in ("cpu", "cuda") else dtype
        weights = _ridge(x.detach().to(precise), y.detach().to(precise), penalty).to(dtype)
        loss = ((y - x @ weights).square().sum() + penalty * weights.square().sum()) / y.numel()
        return torch.where(y.any(), loss, 1.0)  # collapse must not look like success


def _standardized(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """[n, d] with zero column means and a mean square of 1; zeros if the codes are constant."""
    matrix = codes.reshape(len(codes), -1).to(dtype)
    matrix = matrix - matrix[:1].detach()  # a constant becomes exactly zero, which a rounded mean would miss
    matrix = matrix - matrix.mean(dim=0)
    mean_square = matrix.square().mean()
    return matrix * torch.where(mean_square == 0, 1.0, mean_square).rsqrt()


def _ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    dual = x.shape[1] > len(x)
    gram = x @ x.T if dual else x.T @ x
    _check_rows(gram, len(x), x.shape[1], penalty)
    gram.diagonal().add_(penalty)
    # solve_ex reports no status to the host, and LU survives rounding that would stop Cholesky.
    solution = torch.linalg.solve_ex(gram, y if dual else x.T @ y).result
    return x.T @ solution if dual else solution


def _check_rows(gram: Tensor, rows: int, width: int, penalty: float) -> None:
    if rows >= _ROWS_PER_RANK * width or gram.is_meta:
        return
    batch = (rows, width, gram.device)
    due = gram.device.type == "cpu" or _calls[batch] % _CALLS_BETWEEN_SYNCS == 0
    if due and (gram := gram.cpu()).isfinite().all():
        # Directions weaker than the penalty are of no use to the fit, so they do not count.
        rank = int((torch.linalg.eigvalsh(gram) > penalty).sum())
        if rows < _ROWS_PER_RANK * rank:
            advice = (
                f"he_loss needs at least {_ROWS_PER_RANK} rows for each dimension that parts span, or noise "
                f"scores as composition. Give it a batch of its own; {_ROWS_PER_RANK * width} rows are "
                f"always enough for {width} columns."
            )
            if not _calls[batch]:
                raise InputError(f"parts has {rows} rows and rank {rank}. {advice}")
            warn([f"The rank of parts has outgrown its {rows} rows. {advice}"])
    _calls[batch] += 1


def _check_tensors(parts: Sequence[Tensor], whole: Tensor) -> None:
    if not isinstance(parts, list | tuple) or not parts:
        raise InputError("parts must be a list with one [n, d] tensor for each part.")
    named = {f"parts[{k}]": part for k, part in enumerate(parts)} | {"whole": whole}
    for name, codes in named.items():
        if not isinstance(codes, Tensor):
            raise InputError(
                f"{name} must be a torch tensor, but is a {type(codes).__name__}. "
                "To measure HE on arrays, use homomorphism_error."
            )
        if codes.ndim == 0 or len(codes) < 2 or codes.numel() == 0:
            raise InputError(f"{name} must have two rows or more, but its shape is {tuple(codes.shape)}.")
    same_rows(named)
    if len({codes.device for codes in named.values()}) > 1:
        places = ", ".join(f"{name} is on {codes.device}" for name, codes in named.items())
        raise InputError(f"parts and whole must be on one device, but {places}.")
