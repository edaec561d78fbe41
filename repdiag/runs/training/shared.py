"""Measurements that many runs share, because they depend on frozen networks and fixed data alone."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch import Tensor, nn

from repdiag.runs.serialization import fingerprint

P = ParamSpec("P")
T = TypeVar("T")


def once_per_process(measure: Callable[P, T]) -> Callable[P, T]:
    """Keep the results of `measure`, by the values of its arguments: networks, tensors and plain values.

    It must draw none of torch's random numbers. Its results must be small, and nobody may change them.
    """
    results: dict[tuple[object, ...], T] = {}

    @functools.wraps(measure)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = [*args, *kwargs.values()]
        key = (*map(_identity, arguments), *kwargs.keys())
        if key not in results:
            results[key] = measure(*args, **kwargs)
        return results[key]

    return remembered


def _identity(value: object) -> object:
    if isinstance(value, nn.Module):
        return type(value), *map(_identity, value.state_dict().values())
    if isinstance(value, Tensor):
        return value.device, fingerprint({"": value})
    return value
