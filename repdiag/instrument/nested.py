"""Find and replace tensors inside what modules take and return: tuples, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from repdiag.core.errors import InputError, suggest

Route = tuple[Any, ...]
# What a SentenceTransformer's modules add to the dictionary of inputs that they pass on
_EMBEDDINGS = ("sentence_embedding", "token_embeddings")


def children(value: Any) -> dict[Any, Any]:
    """What `value` directly holds, by index or name. A tensor holds nothing: it is never indexed."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, tuple | list) and not isinstance(value, PackedSequence | torch.Size):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def tensors(value: Any, route: Route = ()) -> Iterator[tuple[Route, Any]]:
    """Each tensor or packed sequence in `value`, in order, with the route to it."""
    return (leaf for leaf in leaves(value, route) if isinstance(leaf[1], Tensor | PackedSequence))


def leaves(value: Any, route: Route = ()) -> Iterator[tuple[Route, Any]]:
    """Each item in `value` that holds no further items, in order, with the route to it."""
    inner = children(value)
    if not inner:
        yield route, value
    for key, child in inner.items():
        yield from leaves(child, (*route, key))


def locate(value: Any, keys: Sequence[str], site: str) -> tuple[Route, Any]:
    """Follow `keys` into `value`, then take the main tensor: the first that is no scalar, like a loss."""
    route: Route = ()
    for key in keys:
        held = children(value)
        if not held:
            raise InputError(
                f"The site {site!r} selects {key!r} from a {type(value).__name__}, which has no items. "
                "Leave that part of the selector out."
            )
        order = list(held)
        known = {str(k - len(order)): name for k, name in enumerate(order)}
        known |= {str(k): name for k, name in enumerate(order)}
        known |= dict(zip(getattr(value, "_fields", ()), order, strict=False)) | {str(k): k for k in order}
        if key not in known:
            raise InputError(f"The site {site!r} has no item {key!r}. {suggest(key, map(str, order))}")
        route, value = (*route, known[key]), held[known[key]]
    for name in _EMBEDDINGS if isinstance(value, Mapping) and "input_ids" in value else ():
        if name in value:
            return (*route, name), value[name]
    scalar = None
    for item in tensors(value, route):
        if isinstance(item[1], PackedSequence) or item[1].ndim:
            return item
        scalar = scalar or item
    if scalar is None:
        raise NoTensor(f"The site {site!r} holds no tensor: it is a {type(value).__name__}.")
    return scalar


class NoTensor(InputError):
    """A site was reached, but has nothing to record."""


def replaced(value: Any, route: Route, new: Any) -> Any:
    """A shallow copy of `value` with `new` at the end of `route`."""
    if not route:
        return new
    key = route[0]
    return rebuilt(value, {key: replaced(children(value)[key], route[1:], new)})


def rebuilt(value: Any, changes: Mapping[Any, Any]) -> Any:
    """A shallow copy of a tuple, list, mapping or dataclass, with some of its `children` changed."""
    if isinstance(value, tuple | list):
        items = (children(value) | dict(changes)).values()
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    result = copy.copy(value)
    for key, item in changes.items():
        if isinstance(value, Mapping):
            result[key] = item
        else:
            object.__setattr__(result, key, item)
    return result


def mapped(value: Any, function: Callable[[Route, Any], Any], route: Route = ()) -> Any:
    """A copy of `value` in which each of its `leaves` is what `function` makes of its route and of it."""
    inner = {key: mapped(child, function, (*route, key)) for key, child in children(value).items()}
    return rebuilt(value, inner) if inner else function(route, value)


def moved(value: Any, device: torch.device | str) -> Any:
    """`value` with all the tensors within it on `device`."""
    return mapped(value, lambda _, item: item.to(device) if isinstance(item, Tensor) else item)
