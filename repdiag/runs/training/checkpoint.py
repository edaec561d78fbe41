"""The state from which a stage resumes: weights, optimizers and the history so far."""

from pathlib import Path
from typing import Any

from repdiag.core.files import read_file, write_file
from repdiag.runs.serialization import pack_tensors, unpack_tensors
from repdiag.runs.training.task import Stage

History = list[dict[str, Any]]


def save_checkpoint(path: Path, stage: Stage, history: History) -> None:
    tensors = {f"modules/{name}": tensor for name, tensor in stage.modules.state_dict().items()}
    for index, objective in enumerate(stage.objectives):
        for parameter, state in objective.optimizer.state.items():
            tensors |= {f"{index}/{parameter}/{name}": tensor for name, tensor in state.items()}
    write_file(path, pack_tensors(tensors, history))


def restore_checkpoint(path: Path, stage: Stage) -> History:
    """Put the saved state, if there is any, into `stage`. The history has one row for each step taken."""
    if not path.exists():
        return []
    tensors, history = unpack_tensors(read_file(path), path, "Delete it to train again from the first step.")
    weights = {}
    for key, tensor in tensors.items():
        owner, rest = key.split("/", 1)
        if owner == "modules":
            weights[rest] = tensor
        else:
            optimizer, (position, name) = stage.objectives[int(owner)].optimizer, rest.split("/")
            optimizer.state_of(int(position), optimizer.parameters[int(position)])[name].copy_(tensor)
    stage.modules.load_state_dict(weights)
    return history
