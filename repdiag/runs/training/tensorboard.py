"""Optional logging of the loss and its terms to TensorBoard."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import writing_to
from repdiag.runs.training.loop import History


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError(
            "TensorBoard is not installed. Run `pip install tensorboard`, or leave that option out."
        )


@contextlib.contextmanager
def tensorboard_log(folder: Path) -> Iterator[Callable[[History], None]]:
    """A function that takes the history so far and logs the rows that it has not logged yet."""
    from torch.utils.tensorboard import SummaryWriter

    with writing_to(folder):
        # A resumed run logs its whole history again; purge_step makes TensorBoard drop the earlier copy.
        writer = SummaryWriter(str(folder), purge_step=0, flush_secs=5)
    logged = 0

    def log(history: History) -> None:
        nonlocal logged
        for row in history[logged:]:
            for name in row.keys() - {"step"}:
                writer.add_scalar(name, row[name], row["step"])
        logged = len(history)

    with writer:
        yield log
