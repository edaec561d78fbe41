"""The one training loop, and the checkpoints that it resumes from."""

import math
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from repdiag.core.errors import TrainingError
from repdiag.core.files import read_file, write_file
from repdiag.core.progress import progress_bar
from repdiag.runs.interrupts import deferred_signals
from repdiag.runs.locks import require_held
from repdiag.runs.serialization import pack_tensors, unpack_tensors
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.task import Stage

History = list[dict[str, Any]]
CHECKPOINT_SECONDS = 10.0
_STEPS_BETWEEN_READS = 50  # reading a loss waits for the device, so losses are read in batches


@dataclass(frozen=True)
class Context:
    """How a stage is trained, apart from what it is."""

    seed: int
    device: torch.device
    bf16: bool = False


def take_step(stage: Stage, step: int, context: Context) -> dict[str, Tensor]:
    """One step of every objective. Its randomness depends on the seed, the stage and the step alone."""
    logged: dict[str, Tensor] = {}
    precision = torch.autocast(context.device.type, torch.bfloat16) if context.bf16 else nullcontext()
    with seeded(context.device, context.seed, stage.name, step):
        for objective in stage.objectives:
            with torch.enable_grad(), precision:
                terms = objective.loss(step)
            parameters = objective.optimizer.parameters
            for parameter in parameters:
                parameter.grad = None
            terms["loss"].backward(inputs=[p for p in parameters if p.requires_grad])
            if objective.clip_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters, objective.clip_norm)
            objective.optimizer.step(objective.schedule(step / stage.steps))
            logged |= {name: term.detach() for name, term in terms.items()}
        if stage.after_step is not None:
            with torch.no_grad():
                stage.after_step(step)
    return logged


def run_stage(
    stage: Stage,
    context: Context,
    checkpoint: Path,
    *,
    pauses: Collection[int] = (),
    on_pause: Callable[[int], None] = lambda step: None,
    on_losses: Callable[[History], None] = lambda rows: None,
) -> History:
    """Train `stage` to its end, from `checkpoint` if that exists, and leave its modules in eval mode.

    `on_pause` is called, in eval mode, when the number of steps taken is one of `pauses`.
    `on_losses` is given each row of the history once, those of the checkpoint first.
    """
    history = restore_checkpoint(checkpoint, stage)
    on_losses(history)
    unread: list[dict[str, Tensor]] = []
    saved_at = time.monotonic()

    def pause(step: int) -> None:
        if step in pauses:
            stage.modules.eval()
            on_pause(step)
            stage.modules.train()

    stage.modules.train()
    if not history:
        pause(0)
    with deferred_signals() as signals, progress_bar(stage.name, stage.steps, len(history)) as bar:
        for done in range(len(history) + 1, stage.steps + 1):
            unread.append(take_step(stage, done - 1, context))
            bar.update()
            save_is_due = bool(signals) or time.monotonic() - saved_at > CHECKPOINT_SECONDS
            if save_is_due or done in pauses or done == stage.steps or len(unread) == _STEPS_BETWEEN_READS:
                _read_losses(stage, unread, history)
                require_held(checkpoint.parent)
                bar.set_postfix(loss=f"{history[-1]['loss']:.3g}", refresh=False)
                on_losses(history[-len(unread) :])
                unread.clear()
                pause(done)
                if save_is_due or signals:
                    save_checkpoint(checkpoint, stage, history)
                    saved_at = time.monotonic()
                    if signals:
                        break
    stage.modules.eval()
    return history


def _read_losses(stage: Stage, unread: list[dict[str, Tensor]], history: History) -> None:
    """Add `unread` to `history`. Nothing is saved without passing here, so no NaN is ever saved."""
    advice = "Nothing from after that was saved. Lower the learning rate or the HE weight, in a new folder."
    every_term: list[Tensor] = []
    for terms in unread:
        every_term += [term.float() for term in terms.values()]
    values = iter(torch.stack(every_term).tolist())  # one wait for the device
    for terms in unread:
        row = {name: next(values) for name in terms}
        step = len(history) + 1
        if not all(map(math.isfinite, row.values())):
            raise TrainingError(f"The {stage.name}'s loss became NaN or infinite at step {step}. {advice}")
        history.append({"step": step} | row)
    if not torch.stack([weights.isfinite().all() for weights in stage.modules.parameters()]).all():
        raise TrainingError(f"The {stage.name}'s weights became NaN or infinite by step {step}. {advice}")


def save_checkpoint(path: Path, stage: Stage, history: History) -> None:
    """Save what a stage resumes from: weights, optimizers and the history so far."""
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
