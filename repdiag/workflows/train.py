"""Train a built-in task into a run folder."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from repdiag import tasks
from repdiag.core.errors import InputError
from repdiag.core.files import writing_to
from repdiag.core.progress import showing_progress
from repdiag.core.settings import read_toml
from repdiag.runs.failures import explaining_memory_errors, marking_failure
from repdiag.runs.manifest import RESUME
from repdiag.runs.serialization import fingerprint
from repdiag.runs.training.cache import NotCached, only_cached_from
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.runs.training.config import RunConfig
from repdiag.runs.training.devices import deterministic, resolve_device, seeded
from repdiag.runs.training.loop import Context, History, run_stage
from repdiag.runs.training.names import run_name
from repdiag.runs.training.task import Task
from repdiag.runs.writer import RunWriter, open_run, require_same_config
from repdiag.workflows.load import LoadedRun


def train(
    *,
    out: str | Path | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> LoadedRun:
    """Train one run of a built-in task, or resume it. A run that is finished is not trained again.

    Args:
        out: The run folder. By default, one under runs/, named from the options.
        config: A TOML file or a mapping of options, such as another run's config. Keywords take precedence.
        progress: Whether to show progress bars.
        **options: What `repdiag train --help` lists, such as task="relational" or he_reg=0.1.

    Returns:
        The finished run, as `load` opens it.

    Example:
        >>> import tempfile, repdiag
        >>> tiny = {"task": "scan", "layers": 1, "width": 8, "steps": 2, "commands": 200, "clauses": 1}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = repdiag.train(out=folder, config=tiny, snapshots=2, progress=False)
        ...     run.steps
        (0, 2)
    """
    stored_options = dict(config or {}) if isinstance(config, Mapping | None) else read_toml(config)
    run_config = tasks.parse_config(stored_options | options)
    folder = Path("runs", run_name(run_config, Path("runs"))) if out is None else Path(out).expanduser()
    with showing_progress(progress):
        return train_config(run_config, folder)


def train_config(config: RunConfig, folder: Path) -> LoadedRun:
    """`train`, for options that are already validated."""
    device = resolve_device(config.device, bf16=config.bf16)
    if config.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise InputError("TensorBoard is not installed. Run `pip install tensorboard`, or drop that option.")
    with open_run(folder, config.model_dump(mode="json")) as writer, deterministic(device):
        # A run that predates an option was trained as that option's default has it. The task has no
        # default here, so that a folder without one is not taken for this task's.
        defaults = type(config).parse({}).identity() | {"task": None}
        saved = defaults | writer.manifest.config
        if saved["batch_size"] != config.batch_size and _may_begin_again(writer):
            require_same_config(folder, saved | {"batch_size": config.batch_size}, config.identity())
            with writing_to(folder):
                (folder / RESUME).unlink(missing_ok=True)
            writer.begin_again(config.model_dump(mode="json"))
        else:
            require_same_config(folder, saved, config.identity())
        if writer.manifest.status != "complete":
            _train(config, device, writer)
            return LoadedRun(folder)
        if config.reads_files():  # the same options can name other data
            _build(config, device, writer)  # only for its check of that data
    run = LoadedRun(folder)
    run.verify()
    return run


def _may_begin_again(writer: RunWriter) -> bool:
    """Whether the run has failed, or has no saved step. One that was only stopped is kept for resuming."""
    status = writer.manifest.status
    return status == "failed" or (status == "training" and not (writer.folder / RESUME).exists())


def _build(config: RunConfig, device: torch.device, writer: RunWriter) -> Task:
    """The task's data and networks. A run that has begun must get the data that it began with.

    If it has moved to another kind of device, it keeps the cached networks that it was trained against.
    """
    manifest = writer.manifest
    begun = manifest.status == "complete" or (writer.folder / RESUME).exists()
    kinds = (device.type, "cpu", "cuda", "mps") if begun and manifest.frozen_fingerprint else ()
    for kind in dict.fromkeys(kinds):
        with contextlib.suppress(NotCached), only_cached_from(kind), seeded(device, config.seed, "build"):
            task = tasks.build(config, device)
            if _frozen_fingerprint(task) == manifest.frozen_fingerprint:
                break
    else:
        with seeded(device, config.seed, "build"):
            task = tasks.build(config, device)
    if manifest.data_fingerprint not in (None, task.fingerprint):
        raise InputError(f"{writer.folder} was begun on other data. Use that data, or choose another folder.")
    return task


def _train(config: RunConfig, device: torch.device, writer: RunWriter) -> None:
    with explaining_memory_errors():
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

    snapshot_steps = {round(task.stage.steps * k / (config.snapshots - 1)) for k in range(config.snapshots)}
    context = Context(config.seed, device, config.bf16)
    no_log = contextlib.nullcontext(lambda rows: None)
    with marking_failure(writer.folder):
        with _tensorboard(writer.folder / "tensorboard") if config.tensorboard else no_log as log:
            checkpoint = writer.folder / RESUME
            history = run_stage(
                task.stage, context, checkpoint, pauses=snapshot_steps, on_pause=record, on_losses=log
            )
        with seeded(device, config.seed, "evaluate"), torch.no_grad():
            evaluation = task.evaluate()
        writer.finish(evaluation, history, task.networks)


@contextlib.contextmanager
def _tensorboard(folder: Path) -> Iterator[Callable[[History], None]]:
    """A function that logs rows of the history to TensorBoard."""
    from torch.utils.tensorboard import SummaryWriter

    def log(rows: History) -> None:
        for row in rows:
            for name in row.keys() - {"step"}:
                writer.add_scalar(name, row[name], row["step"])

    with writing_to(folder):
        # A resumed run logs its whole history again; purge_step makes TensorBoard drop the earlier copy.
        writer = SummaryWriter(str(folder), purge_step=0, flush_secs=5)
    with writer:
        yield log


def _frozen_fingerprint(task: Task) -> str:
    """A hash of the networks that a checkpoint does not restore."""
    restored = set(task.stage.modules.modules())
    weights = {}
    for name, network in task.networks.items():
        if network not in restored:
            for key, tensor in network.state_dict().items():
                weights[f"{name}.{key}"] = tensor.cpu().numpy()
    return fingerprint(weights)
