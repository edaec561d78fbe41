"""The cache of networks that many runs share."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from torch import nn

from repdiag.core.files import read_file, write_file
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import RESUME
from repdiag.runs.serialization import pack_tensors, unpack_tensors
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, run_stage
from repdiag.runs.training.task import Stage


def cache_folder() -> Path:
    if chosen := os.environ.get("REPDIAG_CACHE"):
        return Path(chosen).expanduser()
    if sys.platform == "darwin":  # there platformdirs would follow XDG_CACHE_HOME, away from existing caches
        return Path.home() / "Library" / "Caches" / "repdiag"
    return user_cache_path("repdiag", appauthor=False, opinion=False)


def train_once(
    name: str, network: nn.Module, make_stage: Callable[[], Stage], context: Context, key: Mapping[str, Any]
) -> None:
    """Give `network` the weights that its stage leads to: from the cache, or else by training it now.

    `key` must hold everything else that the weights depend on: config, data and recipe version. Of several
    processes that want the same network, one trains it while the others wait.
    """
    full_key = {"seed": context.seed, "bf16": context.bf16, **key}
    digest = hashlib.sha256(json.dumps(full_key, sort_keys=True).encode()).hexdigest()
    folder = cache_folder() / f"{name}-{digest[:16]}"
    path = folder / "weights.safetensors"
    if not path.exists():
        with exclusive(folder, wait=True):
            if not path.exists():
                with seeded(context.device, context.seed, name, "stage"):
                    stage = make_stage()
                run_stage(stage, context, folder / RESUME)
                write_file(path, pack_tensors(network.state_dict(), full_key))
                (folder / RESUME).unlink(missing_ok=True)
    weights, _ = unpack_tensors(read_file(path), path, "Delete it, and the next command will train it again.")
    network.load_state_dict(weights)
