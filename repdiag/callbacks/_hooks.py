"""When the callbacks record. Imports no trainer."""

from collections.abc import Callable
from typing import Any

from torch import nn

from repdiag.core.errors import InputError, require_count
from repdiag.instrument.sites import unwrap
from repdiag.workflows.tracking.tracker import Tracker


class Recorder:
    """Records at the start, at the end, and every `every` optimizer steps or else after each epoch."""

    def __init__(self, tracker: Tracker, *, every: int | None = None) -> None:
        if not isinstance(tracker, Tracker):
            raise InputError(f"tracker must be a repdiag.Tracker, but is a {type(tracker).__name__}.")
        if every is not None:
            require_count(every, "every")
        self.tracker, self.every = tracker, every
        self._step: int | None = None

    def _require_trained(self, model: nn.Module) -> None:
        if unwrap(self.tracker.model) not in model.modules():
            raise InputError(
                "The tracker's model is not the one that is being trained, nor a part of it. "
                "Give the same object to both."
            )

    def _due(self, step: int) -> bool:
        # A step may count several optimizers, and so pass a multiple without landing on it.
        return self.every is not None and step // self.every > (self._step or 0) // self.every

    def _record(self, step: int, log: Callable[[dict[str, float]], object]) -> None:
        if step != self._step:
            self._step = step
            log(self.tracker.record(step))


class LightningHooks(Recorder):
    """The same for both of Lightning's packages, whose trainers each refuse the other's Callback."""

    def on_train_start(self, trainer: Any, module: nn.Module) -> None:
        self._require_trained(module)
        self._log(trainer)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if self._due(trainer.global_step):
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Any, module: nn.Module) -> None:
        if self.every is None:
            self._log(trainer)

    def on_train_end(self, trainer: Any, module: nn.Module) -> None:
        self._log(trainer)

    def state_dict(self) -> dict[str, Any]:
        return self.tracker.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tracker.load_state_dict(state_dict)
        self._step = None

    def _log(self, trainer: Any) -> None:
        def log(figures: dict[str, float]) -> None:
            for logger in trainer.loggers:  # each writes from rank 0 alone
                logger.log_metrics(logged(figures), step=trainer.global_step)

        self._record(trainer.global_step, log)


def logged(figures: dict[str, float]) -> dict[str, float]:
    """he@layer becomes he/layer: dashboards group by what precedes a slash, and MLflow refuses an @."""
    return {name.replace("@", "/"): value for name, value in figures.items()}
