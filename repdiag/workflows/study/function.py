"""A user's function as a study's task: its config, and calling it in a worker. Imports no torch."""

import contextlib
import hashlib
import json
import pkgutil
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np

from repdiag.core.errors import InputError, TrainingError, warn
from repdiag.core.files import read_file, write_file
from repdiag.runs.executors.jobs import cause
from repdiag.runs.manifest import Manifest, Order, is_run, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.writer import open_run
from repdiag.workflows.study.fingerprint import defined

Train = Callable[[dict[str, Any], Path], object]
PICKLES = ".functions"  # in a sweep's folder, while it runs


def is_function(task: object) -> bool:
    """Whether a study's task is a user's function, or its name, and not a built-in task."""
    return callable(task) or (isinstance(task, str) and ":" in task)


@dataclass(frozen=True)
class FunctionConfig:
    """One call of a user's function. Nothing says which of its options matter, so all of them do."""

    task: str  # as "module:function"
    seed: int
    options: dict[str, Any]
    function: Train | None = None  # if it was given itself, and not by name

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        options = dict(values)
        task, seed = options.pop("task"), options.pop("seed")
        if isinstance(task, str) and not re.fullmatch(r"[\w.]+(?<!\.py):[\w.]+", task):
            raise InputError(
                f"{source}: task cannot be {task!r}. Name the function as it is imported, such as "
                "'my_module:train' for train in my_module.py."
            )
        if not 0 <= seed < 2**32:
            raise InputError(f"{source}: seed cannot be {seed}: it must be from 0 to {2**32 - 1}.")
        for key, value in options.items():
            if not _survives_json(value):
                raise InputError(
                    f"{source}: {key} cannot be {value!r:.60}. An option is a number, a text, a boolean, "
                    "or a list or table of those. Give a name, and look the object up in your function."
                )
        if isinstance(task, str):
            return cls(task, seed, options)
        return cls(f"{defined(task).__module__}:{defined(task).__qualname__}", seed, options, function=task)

    def identity(self) -> dict[str, Any]:
        """The options as a run's table shows them. Strict JSON has no infinity, so that becomes text."""
        values = {"task": self.task, "seed": self.seed} | dict(sorted(self.options.items()))
        return json.loads(json.dumps(values), parse_constant=str)

    def run_name(self) -> str:
        """The run's folder: readable as far as it can be, with a hash that keeps configs apart."""
        words = [self.task.partition(":")[2], *(f"{k}={v}" for k, v in sorted(self.options.items()))]
        readable = re.sub(r"[^A-Za-z0-9_.=-]+", "_", "-".join(words)).lstrip("_.=-")[:80] or "run"
        exact = json.dumps([self.task, self.options], sort_keys=True)
        return f"{readable}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}-seed={self.seed}"


def _survives_json(value: object) -> bool:
    try:
        return json.loads(json.dumps(value)) == value
    except TypeError:
        return False


def send(config: FunctionConfig, folder: Path) -> str:
    """Put the function where workers can read it, as one in a notebook has no name that they could import."""
    try:
        content = cloudpickle.dumps(config.function)
    except Exception as error:  # whatever an object that it uses raises
        raise InputError(
            f"{config.task} cannot be sent to a worker ({cause(error)}). It uses an object from outside "
            "itself that cannot be pickled, such as an open file. Make that object inside the function."
        ) from error
    path = folder.absolute() / PICKLES / hashlib.sha256(content).hexdigest()
    write_file(path, content)
    return str(path)


def call_function(
    values: dict[str, Any],
    folder: Path,
    *,
    path: Sequence[str],
    pickle: str | None = None,
    source: str | None = None,
) -> Run:
    """Call the function for one run, unless that run is finished.

    Args:
        values: The run's config, with its task and seed.
        path: Where to look for modules.
        pickle: From `send`, for a function that was given itself.
        source: The fingerprint of its code.
    """
    options = dict(values)
    config = FunctionConfig(options.pop("task"), options.pop("seed"), options)
    if is_run(folder) and read_manifest(folder).status == "complete":
        return Run(folder)
    # The folder is a run from now on, so the function may keep its checkpoints and logs in it.
    order = Order(options=config.identity(), source=source)
    with open_run(folder, {}) as writer:
        writer.update(order=order, status="training", error=None)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    try:
        with contextlib.chdir(Path.cwd()):  # the worker's next run starts here, wherever this one goes
            _call(config, folder, pickle)
        manifest = _saved(config, folder)
    except TrainingError as error:
        with contextlib.suppress(InputError), open_run(folder, {}) as writer:
            if writer.manifest.status != "complete":
                writer.update(status="failed", error=str(error))
        raise
    if manifest.order != order:  # the function emptied the folder
        with open_run(folder, {}) as writer:
            writer.update(order=order)
    for key, given in order.options.items():
        saved = manifest.config.get(key)
        if key != "task" and saved not in (given, None):
            change = f"{config.task} was given {key} = {given!r}, but saved {saved!r}."
            warn([f"{change} runs.csv shows what it was given."])
    return Run(folder)


def _call(config: FunctionConfig, folder: Path, pickle: str | None) -> None:
    with _explained(f"{config.task} cannot be imported:"):
        function = pkgutil.resolve_name(config.task) if pickle is None else _receive(Path(pickle))
    import torch

    # A worker does many runs, and no run may depend on which came before it.
    random.seed(config.seed)
    np.random.seed(config.seed)
    torch.manual_seed(config.seed)
    with _explained(f"{config.task} raised"):
        function(json.loads(json.dumps({"seed": config.seed} | config.options)), folder)


def _receive(path: Path) -> Train:
    content = read_file(path)
    if hashlib.sha256(content).hexdigest() != path.name:
        raise InputError(f"{path} was altered after the sweep wrote it. Repeat the sweep.")
    return cloudpickle.loads(content)


@contextlib.contextmanager
def _explained(start: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a TrainingError whose one line begins with `start`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning turns our signal into an exit
            raise error.__context__ from None
        traceback.print_exc()
        raise TrainingError(f"{start} {cause(error)}") from error


def _saved(config: FunctionConfig, folder: Path) -> Manifest:
    """The finished run that the function should have left in `folder`."""
    manifest = read_manifest(folder) if is_run(folder) else None
    if manifest is None or manifest.plan is None or manifest.status != "complete":
        raise TrainingError(
            f"{config.task} saved no run in the folder that it was given, or left it unfinished. "
            "Give that folder to diagnose(...).save, or to Tracker as out and then call its finish()."
        )
    return manifest
