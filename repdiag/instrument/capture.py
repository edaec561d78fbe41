"""`capture`: record a model's activations while the caller runs it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, suggest, warn
from repdiag.instrument.hooks import IN_EXTRA_PASS, hooked
from repdiag.instrument.nested import tensors
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site, Sites, require_known, resolve, unwrap

BatchDim = int | Mapping[str, int] | None
T = TypeVar("T")


@contextlib.contextmanager
def capture(
    model: nn.Module, sites: Sites, *, detach: bool = True, batch_dim: BatchDim = None
) -> Iterator[Mapping[str, Tensor]]:
    """Record activations inside a `with` block, as {site: tensor} with the batches concatenated.

    You run the model yourself, and its mode is left alone. Compiled code runs uncompiled inside the block.

    Args:
        model: a torch module.
        sites: module paths as in `named_modules`, or a TransformerLens model's hook names; "." is the model
            itself. In a pattern, `*` matches within one segment and `**` any number of segments. A site
            gives the first tensor of the module's output, unless a selector follows: "lstm:1.0",
            ".:pooler_output", "head:input", "attn:input.1". For a module that runs several times in one
            pass, "relu@0" is the first call, "relu@-1" the last and "relu@*" each.
        detach: True copies to the CPU. False keeps the device and the autograd graph, for a training loss.
        batch_dim: the axis along which batches are joined, or {site or pattern: axis}. By default it is 0,
            or 1 within and beside torch's own layers that have `batch_first=False`.

    Returns:
        A context manager that gives {site: tensor}. The tensors keep their type and layout, and are copies
        that later in-place operations do not change.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU())
        >>> with repdiag.capture(model, "0") as codes:
        ...     outputs = [model(torch.randn(3, 4)), model(torch.randn(2, 4))]
        >>> codes["0"].shape
        torch.Size([5, 8])
    """
    codes = Captured(resolve(model, sites), batch_dim)

    def keep(site: Site, call: int, tensor: Tensor) -> None:
        if IN_EXTRA_PASS.get():
            return
        if call == 0:
            codes.passes[site].append([])
        kept = tensor.clone() if not detach or tensor.is_meta else tensor.detach().to("cpu", copy=True)
        if kept.requires_grad:
            _prepare_sharded_blocks(kept, site)
        codes.passes[site][-1].append(kept)

    root = unwrap(model)
    rows_second = [
        m for m in root.modules() if isinstance(m, SEQUENCE_LAYERS) and vars(m).get("batch_first") is False
    ]

    def note_rows(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        first = next((tensor for _, tensor in tensors((args, kwargs))), None)
        if not isinstance(first, Tensor) or first.is_nested or not first.ndim or IN_EXTRA_PASS.get():
            return
        if module in rows_second and first.ndim == 3:
            codes.declared_rows.add(first.shape[1])
        elif module is root:
            codes.given_rows.add(len(first))

    with hooked(model, list(codes.passes), keep), contextlib.ExitStack() as undo:
        for module in {root, *rows_second}:
            undo.enter_context(module.register_forward_pre_hook(note_rows, with_kwargs=True))
        yield codes
    codes.finish()


def _prepare_sharded_blocks(tensor: Tensor, site: Site) -> None:
    """Tell each FSDP2 block around `site` that a backward pass may start from `tensor`.

    FSDP2 frees a block's weights after its forward pass, and gathers them again when a gradient reaches the
    block's output. A loss on a site inside the block never passes through that output.
    """
    for module in site.lineage:
        if hasattr(type(module), "_get_fsdp_state"):
            module._get_fsdp_state()._register_pre_backward_hook(tensor)  # type: ignore[operator]


class Captured(Mapping[str, Tensor]):
    """What `capture` has recorded so far. It can be read inside the block as well as after it."""

    def __init__(self, sites: Sequence[Site], batch_dim: BatchDim) -> None:
        require_batch_dim(batch_dim)
        if isinstance(batch_dim, Mapping):
            require_known("batch_dim", batch_dim, sites)
        self.passes: dict[Site, list[list[Tensor]]] = {site: [] for site in sites}  # each call's, in each
        self.declared_rows: set[int] = set()  # the batch sizes in torch's layers with `batch_first=False`
        self.given_rows: set[int] = set()  # the lengths of the model's first input, which need not be rows
        self._batch_dim = batch_dim
        self._final: dict[str, tuple[Site, list[Tensor]]] = {}

    def finish(self) -> None:
        require_captured(self.passes)
        self._final, self.passes = by_name(self.passes), {}

    def _batches(self) -> dict[str, tuple[Site, list[Tensor]]]:
        return self._final or by_name(self.passes)

    def __getitem__(self, name: str) -> Tensor:
        recorded = self._batches()
        if name not in recorded:
            raise _UnknownSite(f"Nothing was captured at {name!r}. {suggest(name, recorded)}")
        site, batches = recorded[name]
        if len(batches) > 1:
            axis = self._axis_of_rows(name, site, batches)
            try:
                batches[:] = [torch.cat(torch.atleast_1d(batches), dim=axis)]
            except (RuntimeError, IndexError) as error:
                shapes = list(dict.fromkeys(str(tuple(batch.shape)) for batch in batches))
                raise InputError(
                    f"The batches at {name!r} cannot be joined along axis {axis}: their shapes include "
                    f"{', '.join(shapes[:3])}. Pad them to one length, pool them with "
                    "repdiag.encode(..., pool='mean'), or give batch_dim."
                ) from error
        return batches[0]

    def _axis_of_rows(self, name: str, site: Site, batches: Sequence[Tensor]) -> int:
        """The axis that the user or the site's layer states; or else 1 if only that has the batch sizes."""
        for stated in (site.value_in(self._batch_dim), site.declared_batch_dim(batches[0].ndim)):
            if stated is not None:
                return stated
        if any(batch.ndim < 3 for batch in batches):
            return 0
        first, second = ({batch.shape[axis] for batch in batches} for axis in (0, 1))
        if second == self.declared_rows != first:
            return 1
        if second == self.declared_rows or (not self.declared_rows and second == self.given_rows != first):
            doubt = f"The batches at {name!r} were joined along axis 0, but the rows may be on axis 1."
            warn([f"{doubt} Give batch_dim."])
        return 0

    def __contains__(self, name: object) -> bool:
        return name in self._batches()

    def __iter__(self) -> Iterator[str]:
        return iter(self._batches())

    def __len__(self) -> int:
        return len(self._batches())

    def __repr__(self) -> str:
        return f"Captured({', '.join(map(repr, self))})"


class _UnknownSite(KeyError, InputError):
    """A name that was not captured. It is a KeyError too, as `Mapping.get` needs."""

    __str__ = InputError.__str__  # KeyError would put the sentence in quotes


def by_name(captured: Mapping[Site, Sequence[Sequence[T]]]) -> dict[str, tuple[Site, list[T]]]:
    """From each site's calls in each pass, one value for each pass under the name that users see."""
    named: dict[str, tuple[Site, list[T]]] = {}
    for site, passes in captured.items():
        counts = sorted({len(calls) for calls in passes})
        if not counts:
            continue
        if isinstance(site.call, int):
            if not -counts[0] <= site.call < counts[0]:
                raise InputError(
                    f"There is no {site.key!r}: the module ran {counts[0]} times in a forward pass, "
                    "and calls count from 0."
                )
            named[site.key] = site, [calls[site.call] for calls in passes]
        elif site.call is None and counts == [1]:
            named[site.key] = site, [calls[0] for calls in passes]
        elif len(counts) == 1 and (site.call == "*" or site.from_pattern):
            for k in range(counts[0]):
                named[f"{site.name}@{k}"] = site, [calls[k] for calls in passes]
        else:
            each = f", or '{site.name}@*' for each" if len(counts) == 1 else ""
            raise InputError(
                f"The site {site.name!r} ran {' or '.join(map(str, counts))} times in one forward pass. "
                f"Ask for '{site.name}@0' for its first call, '{site.name}@-1' for its last{each}."
            )
    return named


def require_captured(captured: Mapping[Site, Sequence[object]]) -> None:
    """An error for a named site or a whole pattern that gave nothing, and a warning for part of a pattern."""
    answered = {site.request for site, passes in captured.items() if passes}
    silent = [site for site, passes in captured.items() if not passes]
    if missing := [site.name for site in silent if site.request not in answered]:
        raise InputError(
            f"Nothing was captured at {', '.join(map(repr, missing))}: the forward pass did not call it. "
            "It may be unused, a container, or fused into its parent, as attention's out_proj is "
            "and as every layer is after torch.export. "
            "repdiag.list_sites(model, inputs) shows the sites that run."
        )
    if silent:
        warn([f"These sites gave no codes and are left out: {', '.join(repr(s.name) for s in silent)}."])


def require_batch_dim(batch_dim: BatchDim) -> None:
    axes = batch_dim.values() if isinstance(batch_dim, Mapping) else [batch_dim or 0]
    if not all(isinstance(axis, int) for axis in axes):
        raise InputError(f"batch_dim must be an axis number or {{site: axis}}, but is {batch_dim!r}.")
