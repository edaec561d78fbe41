"""Put hooks on a model for a while, and tell its forward passes apart."""

import contextlib
import contextvars
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils.hooks import RemovableHandle

from repdiag.core.context import setting
from repdiag.core.errors import InputError
from repdiag.instrument.nested import NoTensor, locate, replaced
from repdiag.instrument.randomness import devices_of, forked_streams
from repdiag.instrument.sites import Site, unwrap

# Takes the site, the number of its call within this forward pass, and its tensor. May return a replacement.
Listener = Callable[[Site, int, Tensor], Tensor | None]
# True in a pass that the user did not ask for, which a surrounding `capture` leaves out
IN_EXTRA_PASS = contextvars.ContextVar("in_extra_pass", default=False)
_SEED = 0x5EED  # so that a random model does not draw the same in such a pass as in its batch
_FIRST: set[int] = set()  # the ids of the hooks that are kept ahead of all others


@contextlib.contextmanager
def hooked(
    model: nn.Module,
    sites: Sequence[Site],
    listener: Listener,
    packed: dict[Site, Tensor] | None = None,
    *,
    first: bool = False,
) -> Iterator[None]:
    """Within the block, `listener` gets each site's tensor. Afterwards the model is as it was.

    It gets a quantized tensor as floats, and a packed sequence padded, with the lengths put in `packed`.
    At a TransformerLens hook point, it gets the shape that the library's own hooks get.

    first: whether the listener comes before the hooks that are there already, so that they see its edits.
        Among themselves, such listeners keep the order in which they were added.
    """
    if not sites:
        yield
        return
    root = unwrap(model)
    if isinstance(root, torch.jit.ScriptModule):
        raise InputError(
            f"The site {sites[0].name!r} is in a TorchScript model, which runs no hooks. "
            "Pass the model from before torch.jit.script or torch.jit.trace."
        )
    passes = _Passes(root)
    with contextlib.ExitStack() as undo:
        # Compiled code ignores hooks added after it was traced. Nothing is compiled unless dynamo is loaded.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            try:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            except RuntimeError as error:
                raise InputError(
                    f"The site {sites[0].name!r} cannot be captured from inside a compiled function. "
                    "Compile the model, and keep the `with` block outside it."
                ) from error
        for module in {module for site in sites for module in site.lineage}:
            if isinstance(module, nn.TransformerEncoder) and getattr(module, "use_nested_tensor", False):
                module.use_nested_tensor = False  # or its layers see ragged tensors without their padding
                undo.callback(setattr, module, "use_nested_tensor", True)
        undo.enter_context(_put_first(root.register_forward_pre_hook(passes.begin), undo))
        for site in sites:
            if not isinstance(site.module, torch.jit.ScriptModule):
                handle = undo.enter_context(_attach(site, passes, listener, {} if packed is None else packed))
                if "fwd_hooks" in vars(site.module):
                    undo.enter_context(_announced(site.module))
                if first:
                    _put_first(handle, undo)
        undo.enter_context(root.register_forward_hook(passes.end, always_call=True))
        undo.callback(passes.forget)
        yield


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each module has its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            try:
                if any(training for _, training in modes):
                    model.eval()
            except NotImplementedError:  # from a part whose mode torch.export has fixed in the graph
                for module, _ in modes:
                    module.training = False
            yield
    finally:
        if modes[0][1]:
            with contextlib.suppress(NotImplementedError):
                model.train()  # some layers, such as merged adapters, do more here than set the flag
        for module, training in modes:
            if module.training != training:  # setting a module's attribute is slow
                module.training = training


@contextlib.contextmanager
def extra_pass(model: nn.Module) -> Iterator[None]:
    """A context for a pass that the user did not ask for. It moves no random stream, and is not captured."""
    with setting(IN_EXTRA_PASS, True), forked_streams(devices_of(model), _SEED):
        yield


@contextlib.contextmanager
def _announced(point: Any) -> Iterator[None]:
    """Tell a TransformerLens hook point that it is hooked. Some layers ignore it unless it says so."""
    point.add_hook(lambda tensor, hook: None)
    handle = point.fwd_hooks[-1]
    try:
        yield
    finally:
        handle.hook.remove()
        point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]


def _put_first(handle: RemovableHandle, undo: contextlib.ExitStack) -> RemovableHandle:
    """Move a hook ahead of its module's others, but behind those that were put first before it."""
    _FIRST.add(handle.id)
    undo.callback(_FIRST.discard, handle.id)
    hooks: Any = handle.hooks_dict_ref()
    for key in reversed([key for key in hooks if key in _FIRST]):
        hooks.move_to_end(key, last=False)
    return handle


def _plain(original: Any, site: Site, packed: dict[Site, Tensor]) -> Tensor:
    """What the model has at a site, as the tensor that a listener gets."""
    if (conversion := vars(site.module).get("hook_conversion")) is not None:
        return conversion.convert(original)
    if isinstance(original, PackedSequence):
        tensor, packed[site] = pad_packed_sequence(original, batch_first=not site.packed_batch_dim)
        return tensor
    return original.dequantize() if original.is_quantized else original


def _like(original: Any, new: Tensor, site: Site) -> Any:
    """`new` in the form that the model had."""
    if (conversion := vars(site.module).get("hook_conversion")) is not None:
        return conversion.revert(new)
    if isinstance(original, PackedSequence):
        rows = new.movedim(site.packed_batch_dim, 0)
        rows = rows if original.sorted_indices is None else rows[original.sorted_indices]
        lengths = (original.batch_sizes > torch.arange(len(rows), device="cpu")[:, None]).sum(dim=1)
        return original._replace(data=pack_padded_sequence(rows, lengths, batch_first=True).data)
    if original.is_quantized:
        return torch.quantize_per_tensor(new, original.q_scale(), original.q_zero_point(), original.dtype)
    return new


def _attach(site: Site, passes: "_Passes", listener: Listener, packed: dict[Site, Tensor]) -> Any:
    def on_tensor(module: nn.Module, value: Any) -> Any:
        if torch._C._current_graph_task_id() != -1:
            return None  # a checkpointed block, run again by the backward pass
        if getattr(module, "_is_replica", False):
            raise InputError(
                f"The site {site.name!r} ran on several devices at once, so its rows have no order. "
                "Call model.module rather than the DataParallel wrapper."
            )
        try:
            route, original = locate(value, site.keys, site.name)
            new = listener(site, passes.count(site), _plain(original, site, packed))
        except NoTensor:
            if site.from_pattern:
                return None  # reported afterwards, with the pattern's other silent sites
            raise
        return None if new is None else replaced(value, route, _like(original, new, site))

    def before(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        new = on_tensor(module, dict(enumerate(args)) | kwargs)
        return new and (tuple(new[k] for k in range(len(args))), {key: new[key] for key in kwargs})

    if site.is_input:
        return site.module.register_forward_pre_hook(before, with_kwargs=True)
    return site.module.register_forward_hook(lambda module, _, output: on_tensor(module, output))


class _Passes:
    """Counts each site's calls within a forward pass.

    A pass is a call of the model. Where the user calls something else, such as `model.encode(x)` or
    `model.trunk(x)`, it is the outermost method of one of the model's modules that is on the stack.
    """

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._depth = 0
        self._counts: dict[Site, int] = {}
        self._frame: FrameType | None = None
        self._surrounding = {frame for frame, _ in traceback.walk_stack(sys._getframe())}
        self._modules: set[int] = set()

    def begin(self, *_: object) -> None:
        if not self._depth:
            self._counts, self._frame = {}, None
        self._depth += 1

    def end(self, *_: object) -> None:
        self._depth = max(0, self._depth - 1)

    def count(self, site: Site) -> int:
        """How many times `site` has already fired in this pass."""
        if not self._depth and (frame := self._outermost_method()) is not self._frame:
            self._counts, self._frame = {}, frame
        self._counts[site] = self._counts.get(site, -1) + 1
        return self._counts[site]

    def forget(self) -> None:
        """Let go of the frames, which keep their tensors alive."""
        self._frame, self._surrounding = None, set()

    def _outermost_method(self) -> FrameType | None:
        self._modules = self._modules or set(map(id, self._root.modules()))
        outermost = None
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame in self._surrounding:
                break
            if frame.f_code.co_varnames[:1] == ("self",) and id(frame.f_locals.get("self")) in self._modules:
                outermost = frame
        return outermost
