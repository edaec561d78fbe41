"""Train a built-in task into a run folder."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from repdiag import tasks
from repdiag.core.errors import InputError, TrainingError
from repdiag.core.progress import showing_progress
from repdiag.core.settings import read_toml
from repdiag.runs.executors.jobs import OUT_OF_MEMORY
from repdiag.runs.manifest import RESUME
from repdiag.runs.serialization import fingerprint
from repdiag.runs.training.cache import NotCached, borrowing
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.runs.training.config import RunConfig
from repdiag.runs.training.devices import deterministic, resolve_device, seeded
from repdiag.runs.training.loop import Context, run_stage
from repdiag.runs.training.names import run_name
from repdiag.runs.training.task import Task
from repdiag.runs.training.tensorboard import require_tensorboard, tensorboard_log
from repdiag.runs.writer import RunWriter, open_run, require_same_config
from repdiag.workflows.load import LoadedRun


def train(
    *,
    out: str | Path | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> LoadedRun:
    """Train one run, or resume it, and return it.

    out: the run folder; by default one under runs/, named from the options.
    config: a TOML file or a mapping of options, such as another run's config. Keywords take precedence.
    options: what `repdiag train --help` lists, such as task="relational", teacher="adversarial", he_reg=0.1.
    """
    given = dict(config) if isinstance(config, Mapping) else {} if config is None else read_toml(config)
    resolved = tasks.parse_config(given | options)
    folder = Path("runs", run_name(resolved, Path("runs"))) if out is None else Path(out).expanduser()
    with showing_progress(progress):
        return train_config(resolved, folder)


def train_config(config: RunConfig, folder: Path) -> LoadedRun:
    device = resolve_device(config.device, bf16=config.bf16)
    if config.tensorboard:
        require_tensorboard()
    with open_run(folder, config.model_dump(mode="json")) as writer, deterministic(device):
        # A run that predates an option was trained as that option's default has it.
        saved = type(config).parse({}).identity() | {"task": None} | writer.manifest.config
        require_same_config(folder, saved, config.identity())
        if writer.manifest.status != "complete":
            with _memory_errors_explained():
                _train(config, device, writer)
        elif config.reads_files():  # the same options can name other data
            _build(config, device, writer)
    run = LoadedRun(folder)
    run.verify()
    return run


def _build(config: RunConfig, device: torch.device, writer: RunWriter) -> Task:
    def build() -> Task:
        with seeded(device, config.seed, "build"):
            return tasks.build(config, device)

    begun = writer.manifest.status == "complete" or (writer.folder / RESUME).exists()
    frozen = writer.manifest.frozen_fingerprint if begun else None
    task = (_as_begun(build, device, frozen) if frozen else None) or build()
    if writer.manifest.data_fingerprint not in (None, task.fingerprint):
        raise InputError(f"{writer.folder} was begun on other data. Use that data, or choose another folder.")
    return task


def _as_begun(build: Callable[[], Task], device: torch.device, frozen: str) -> Task | None:
    """A run that moves to another kind of device keeps the cached networks that it was trained against."""
    for kind in dict.fromkeys((device.type, "cpu", "cuda", "mps")):
        with contextlib.suppress(NotCached), borrowing(kind):
            if _frozen_fingerprint(task := build()) == frozen:
                return task
    return None


def _train(config: RunConfig, device: torch.device, writer: RunWriter) -> None:
    task = _build(config, device, writer)
    frozen = _frozen_fingerprint(task)
    if (writer.folder / RESUME).exists() and writer.manifest.frozen_fingerprint not in (None, frozen):
        raise InputError(
            f"{writer.folder} was begun with other cached networks than {cache_folder()} gives. "
            f"Use the earlier REPDIAG_CACHE and device, or delete {RESUME} there to start again."
        )
    writer.update(
        frozen_fingerprint=frozen,
        status="training",
        error=None,
        plan=task.plan,
        data_fingerprint=task.fingerprint,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        threads=torch.get_num_threads(),
    )

    def record(step: int) -> None:
        with seeded(device, config.seed, "codes"), torch.no_grad():
            for composition, codes in task.codes().items():
                writer.add_codes(composition, step, codes, untrained=step == 0)

    pauses = {round(task.stage.steps * k / (config.snapshots - 1)) for k in range(config.snapshots)}
    context = Context(config.seed, device, config.bf16)
    silent = contextlib.nullcontext(lambda history: None)
    try:
        with tensorboard_log(writer.folder / "tensorboard") if config.tensorboard else silent as log:
            checkpoint = writer.folder / RESUME
            history = run_stage(
                task.stage, context, checkpoint, pauses=pauses, on_pause=record, on_history=log
            )
    except TrainingError as error:
        writer.update(status="failed", error=str(error))
        raise
    with seeded(device, config.seed, "evaluate"), torch.no_grad():
        evaluation = task.evaluate()
    writer.finish(evaluation, history, task.networks)


def _frozen_fingerprint(task: Task) -> str:
    """A hash of the networks that a checkpoint does not restore."""
    restored = set(task.stage.modules.modules())
    return fingerprint(
        {
            f"{name}.{key}": tensor.cpu().numpy()
            for name, network in task.networks.items()
            if network not in restored
            for key, tensor in network.state_dict().items()
        }
    )


@contextlib.contextmanager
def _memory_errors_explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise TrainingError(
                "The device ran out of memory. Lower the batch size or the model's size."
            ) from error
        raise
