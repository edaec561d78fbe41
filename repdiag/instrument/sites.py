"""Site names: which module they mean, and which of its tensors.

A site is written `path[:selector][@call]`; `capture` documents the notation.
"""

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from repdiag.core.errors import InputError, suggest

ROOT = "."
_NOTATION = re.compile(r"(?P<path>[^:@]*)(?P<selector>:[^:@]+)?(?:@(?P<call>-?\d+|\*))?")
_WRAPPED_AS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)

SEQUENCE_LAYERS = (
    *(nn.RNNBase, nn.MultiheadAttention, nn.Transformer),
    *(nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.TransformerDecoder, nn.TransformerDecoderLayer),
)

Sites = str | Sequence[str]


@dataclass(frozen=True, eq=False)
class Site:
    """One tensor of one module."""

    name: str  # with its selector, without its call
    request: str  # what the user wrote, which may be a pattern
    module: nn.Module
    lineage: tuple[nn.Module, ...]  # from the model down to the module
    is_input: bool
    keys: tuple[str, ...]  # the way into a nested value; empty for the main tensor
    call: int | str | None  # an index, "*" for every call, or None when one call is expected

    @functools.cached_property
    def from_pattern(self) -> bool:
        return _is_pattern(re.split("[:@]", self.request)[0])

    @property
    def key(self) -> str:
        """The name under which a single call's codes are returned."""
        return f"{self.name}@{self.call}" if isinstance(self.call, int) else self.name

    def entry(self, options: Iterable[str]) -> str | None:
        """Which of the names and patterns in `options` is about this site. A name comes before a pattern."""
        names = list(options)
        exact = [name for name in (self.key, self.name, self.request) if name in names]
        segments = self.name.split(".")
        fitting = (name for name in names if _is_pattern(name) and _fits(segments, name.split(".")))
        return exact[0] if exact else next(fitting, None)

    def value_in(self, option: Any) -> Any:
        """This site's value of an option that is one value, or {site or pattern: value}. It may be None."""
        return option.get(self.entry(option)) if isinstance(option, Mapping) else option

    @property
    def packed_batch_dim(self) -> int:
        """The axis on which a packed sequence gets its rows when it is padded."""
        return self.declared_batch_dim(3) or 0

    def declared_batch_dim(self, ndim: int) -> int | None:
        """The batch axis where torch's own layers say which it is, for a tensor with `ndim` axes."""
        if ndim != 3:
            return None
        picks_second = self.keys[:1] == ("1",)
        if isinstance(self.module, nn.RNNBase) and picks_second:
            return 1  # the state is [layers, batch, width] whatever batch_first says
        if isinstance(self.module, nn.MultiheadAttention) and picks_second and not self.is_input:
            return 0  # and attention weights always have the batch first
        for module in reversed(self.lineage):
            if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder):
                module = module.layers[0]
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module = module.self_attn
            if isinstance(batch_first := vars(module).get("batch_first"), bool):
                return 0 if batch_first else 1
        return None


def require_known(argument: str, names: Iterable[Any], sites: Sequence[Site]) -> None:
    """An error for a key of an option by site that is about none of `sites`."""
    for name in names:
        if not isinstance(name, str) or all(site.entry([name]) is None for site in sites):
            known = [site.key for site in sites]
            raise InputError(f"{argument} names {name!r}, which is not in sites. {suggest(name, known)}")


def as_module(model: Any) -> Any:
    """The torch module that an nnsight wrapper, which is no module itself, stands for. Else `model`."""
    is_nnsight = any(base.__module__.startswith("nnsight.") for base in type(model).__mro__)
    return model._module if is_nnsight and not isinstance(model, nn.Module) else model


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside the wrappers of torch.compile, of data parallelism and of nnsight."""
    model = as_module(model)
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
    while isinstance(model, _PARALLEL) or "_orig_mod" in model._modules:
        model = next(model.children())
    return model


def hook_points(module: nn.Module) -> Mapping[str, nn.Module]:
    """A TransformerLens model's hook points, under the names of its cache. Empty for any other module."""
    if not hasattr(type(module), "run_with_cache"):
        return {}
    return getattr(module, "hook_dict", {})


def lineages(model: nn.Module) -> dict[str, tuple[nn.Module, ...]]:
    """Each module's path, without wrappers' segments, and the modules that lead to it.

    The hook points of a TransformerLens model are there under its own names too.
    """

    def walk(path: str, lineage: tuple[nn.Module, ...]) -> Iterator[tuple[str, tuple[nn.Module, ...]]]:
        yield path, lineage  # a wrapped module comes later, and takes its wrapper's place
        parent = lineage[-1]
        for name, child in parent._modules.items():
            if child is not None and child not in lineage:
                wrapped = name in _WRAPPED_AS or isinstance(parent, _PARALLEL)
                yield from walk(path if wrapped else f"{path}.{name}".lstrip("."), (*lineage, child))

    table = dict(walk("", (unwrap(model),)))
    by_module = {lineage[-1]: lineage for lineage in table.values()}
    for path, lineage in list(table.items()):
        for name, point in hook_points(lineage[-1]).items():
            table.setdefault(f"{path}.{name}".lstrip("."), by_module.get(point, (*lineage, point)))
    return table


def all_sites(model: nn.Module) -> list[str]:
    """The names and patterns that `list_sites` shows by default."""
    parts = ["**"] if len(lineages(model)) > 1 else []
    return [*(hook_points(model) or parts), ROOT]


def resolve(model: nn.Module, sites: Sites) -> list[Site]:
    """The distinct sites that the names and patterns mean, in the order asked for."""
    requests = [sites] if isinstance(sites, str) else sites
    if isinstance(requests, Mapping) or not hasattr(requests, "__iter__"):
        raise InputError(f"sites must be a name or a list of names, but is a {type(sites).__name__}.")
    table = lineages(model)
    resolved: dict[tuple[str, object], Site] = {}
    for request in requests:
        for site in _expand(request, table, as_module(model)):
            earlier = resolved.get((site.name, site.call))
            if earlier is None:
                resolved[site.name, site.call] = site
            elif not site.from_pattern:  # asked for by name as well, so it may not go missing quietly
                resolved[site.name, site.call] = dataclasses.replace(earlier, request=request)
    if not resolved:
        raise InputError("sites is empty. repdiag.list_sites(model, inputs) shows what there is.")
    return list(resolved.values())


def _expand(request: str, table: Mapping[str, tuple[nn.Module, ...]], model: nn.Module) -> Iterator[Site]:
    if not isinstance(request, str) or not (match := _NOTATION.fullmatch(request)):
        raise InputError(
            f"sites has {request!r:.80}, which is no site name. Write 'blocks.0', 'blocks.*', "
            "'blocks.0:input', 'lstm:1.0' for another output, or 'relu@1' for the second call."
        )
    path, selector, call = match["path"], match["selector"] or "", match["call"]
    keys = tuple(selector[1:].split(".")) if selector else ()
    side = keys[0] if keys[:1] in (("input",), ("output",)) else None
    for name, lineage in _matches(path, table, model).items():
        yield Site(
            name=name + selector,
            request=request,
            module=lineage[-1],
            lineage=lineage,
            is_input=side == "input",
            keys=keys[1:] if side else keys,
            call=call if call in (None, "*") else int(call),
        )


def _matches(
    path: str, table: Mapping[str, tuple[nn.Module, ...]], model: nn.Module
) -> dict[str, tuple[nn.Module, ...]]:
    if path in table or path == ROOT:
        return {path: table[path.strip(".")]}
    segments = [segment for segment in path.split(".") if segment not in _WRAPPED_AS]
    if _is_pattern(path):
        spellings = [segments, segments[1:]] if segments[0] == "module" else [segments]
        for pattern in spellings:
            hits = {name: v for name, v in table.items() if name and _fits(name.split("."), pattern)}
            if hits := {name: v for name, v in hits.items() if is_callable(v[-1])}:
                return hits
    elif (module := dict(model.named_modules(remove_duplicate=False)).get(path)) is not None:
        inner = unwrap(module)  # the path spells out a wrapper, as named_modules does
        return {path: next(lineage for lineage in table.values() if inner in lineage[-2:])}
    raise InputError(f"The model has no site {path!r}. {suggest(path, filter(None, table))}")


def is_callable(module: nn.Module) -> bool:
    """False for containers such as ModuleList, which hold modules but have no output."""
    return not isinstance(module, nn.ModuleList | nn.ModuleDict | nn.ParameterList | nn.ParameterDict) or (
        type(module).forward is not nn.Module.forward
    )


def _is_pattern(path: str) -> bool:
    return any(character in path for character in "*?[")


def _fits(segments: Sequence[str], pattern: Sequence[str]) -> bool:
    if not segments or not pattern:
        return not segments and not pattern
    if pattern[0] == "**":
        here = len(pattern) > 1 and _fits(segments, pattern[1:])
        return here or len(pattern) == 1 or _fits(segments[1:], pattern)
    return fnmatch.fnmatchcase(segments[0], pattern[0]) and _fits(segments[1:], pattern[1:])
