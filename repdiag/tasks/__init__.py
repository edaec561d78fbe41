"""The built-in tasks. Each is a folder with a torch-free `config.Config`, a `task.build` and `live`."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from repdiag.core.errors import require_choice
from repdiag.runs.training.config import RunConfig

if TYPE_CHECKING:
    import torch

    from repdiag.runs.training.task import Task

TASKS = ("relational", "scan", "grid")
DEFAULT_TASK = "relational"


def config_class(task: str) -> type[RunConfig]:
    require_choice("task", task, TASKS)
    return importlib.import_module(f"{__name__}.{task}.config").Config


def parse_config(options: Mapping[str, Any], source: str = "") -> RunConfig:
    """The resolved config of the task that `options` names."""
    return config_class(options.get("task", DEFAULT_TASK)).parse(options, source)


def build(config: RunConfig, device: "torch.device") -> "Task":
    return importlib.import_module(f"{__name__}.{config.task}.task").build(config, device)


def live(task: str) -> ModuleType:
    """The module with `restore(run)` and `inputs(run, composition)` for a finished run of the task."""
    require_choice("task", task, TASKS)
    return importlib.import_module(f"{__name__}.{task}.live")
