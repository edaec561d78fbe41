"""The cache of networks that many runs share."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from torch import nn

from repdiag.core.context import setting
from repdiag.core.files import read_file, write_file
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import RESUME
from repdiag.runs.serialization import pack_tensors, unpack_tensors
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, run_stage
from repdiag.runs.training.task import Stage

_borrowed: ContextVar[str | None] = ContextVar("borrowed", default=None)


class NotCached(Exception):
    """Within `only_cached_from`, the cache lacks a network."""


def only_cached_from(kind: str) -> AbstractContextManager[object]:
    """Have `train_once` read what this kind of device trained, and train nothing."""
    return setting(_borrowed, kind)


def entry_folder(name: str, key: Mapping[str, Any], kind: str) -> Path:
    """Where a network from this kind of device is kept. The CPU's keys name none, as in older caches."""
    named = dict(key) if kind == "cpu" else {**key, "device": kind}
    digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
    return cache_folder() / f"{name}-{digest[:16]}"


def train_once(
    name: str, network: nn.Module, make_stage: Callable[[], Stage], context: Context, key: Mapping[str, Any]
) -> None:
    """Give `network` the weights that its stage leads to: from the cache, or else by training it now.

    `key` must hold everything else that the weights depend on: config, data and recipe version. Of several
    processes that want the same network, one trains it while the others wait. Each kind of device trains
    its own.
    """
    full_key = {"seed": context.seed, "bf16": context.bf16, **key}
    folder = entry_folder(name, full_key, _borrowed.get() or context.device.type)
    path = folder / "weights.safetensors"
    if not path.exists():
        if _borrowed.get():
            raise NotCached(name)
        with exclusive(folder, wait=True):
            if not path.exists():
                with seeded(context.device, context.seed, name, "stage"):
                    stage = make_stage()
                run_stage(stage, context, folder / RESUME)
                write_file(path, pack_tensors(network.state_dict(), full_key))
                (folder / RESUME).unlink(missing_ok=True)
    weights, _ = unpack_tensors(read_file(path), path, "Delete it, and the next command will train it again.")
    network.load_state_dict(weights)
