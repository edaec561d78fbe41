"""`load`: a run folder, with the live networks of a built-in task."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from repdiag import tasks
from repdiag.core.errors import InputError, require_choice
from repdiag.runs.reader import Run

if TYPE_CHECKING:
    from repdiag.instrument.compositions import Compositions


class LoadedRun(Run):
    """A finished run, as `load`, `train` and `Tracker.finish` return it.

    Its methods are `codes` and `state_dict`, and for a built-in task also `model` and `data`.

    Attributes:
        path: The run's folder.
        config: Its options.
        history: A table with a row for each step of its training.
        summary: What `analyze` found, or None before it has run.
        steps: The steps at which codes were recorded.
        compositions: The kinds of composition that have codes.
        networks: The names that `state_dict` takes.

    Example:
        >>> import tempfile, numpy as np, repdiag
        >>> left, right, noise = np.random.default_rng(0).normal(size=(3, 40, 2))
        >>> diagnosis = repdiag.diagnose(repdiag.Codes([left, right], left + right + noise, "rows"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = repdiag.load(diagnosis.save(folder))
        ...     run.codes().whole["codes"].shape, run.built_in
        ((40, 2), False)
    """

    def model(self) -> Any:
        """A built-in run's trained networks, made from the folder alone.

        Returns:
            One new module, on the CPU and in eval mode. Its sites have the names that they have in `codes()`.
        """
        from repdiag.runs.training.devices import resolve_device, seeded

        live = tasks.live(self._require_built_in("networks"))
        with seeded(resolve_device("cpu"), "restore"):  # new layers draw weights, if only to lose them
            return live.restore(self).eval()

    def data(self, *, composition: str | None = None, unused: bool = False) -> "Compositions":
        """A built-in run's inputs to `model()` for the rows of `codes()`, with their groups and labels.

        Args:
            composition: one of `compositions`. By default, the headline one.
            unused: keep the headline composition's combinations that were left out to thin the training set.
                By default they go, since `forecast` takes every row that is not held out for a trained one.

        Returns:
            Compositions for `diagnose`, `forecast` and the like.
        """
        from repdiag.instrument.compositions import Compositions

        live = tasks.live(self._require_built_in("inputs"))
        if composition is None:
            composition = self.plan.he.composition
        require_choice("composition", composition, self.compositions)
        codes = self.codes(composition=composition)
        parts, whole = live.inputs(self, composition)
        dropped = set()
        if not unused and composition == self.plan.he.composition:
            combinations = self.evaluation().combinations
            dropped = {combination.ids for combination in combinations if combination.status == "unused"}
        rows = [row for row, ids in enumerate(codes.groups.tolist()) if tuple(ids) not in dropped]

        def kept(block: Any) -> Any:
            return [block[row] for row in rows] if isinstance(block, list) else block[rows]

        return Compositions(
            parts and [kept(part) for part in parts],
            kept(whole),
            kept(codes.groups),
            labels={name: kept(values) for name, values in codes.labels.items()},
            heldout=kept(codes.heldout),
            part_names=codes.part_names,
        )

    @property
    def built_in(self) -> bool:
        """Whether this is a run of a built-in task, so that it has `model()` and `data()`."""
        # A user's config may name any task, one of ours included, but their run holds no networks.
        return bool(self.networks) and self.config.get("task") in tasks.TASKS

    def _require_built_in(self, wanted: str) -> str:
        if not self.built_in:
            raise InputError(
                f"{self.path} holds codes and outcomes, but no {wanted}: only a run of a built-in task "
                f"({', '.join(tasks.TASKS)}) has them. Use your own, or read the codes with codes()."
            )
        return self.config["task"]


def load(path: str | Path) -> LoadedRun:
    """Open a finished run folder. Nothing that the folder names is imported or run.

    Args:
        path: a folder that `train`, a `Tracker` or `Diagnosis.save` wrote.

    Returns:
        The run, with its config, history, codes and weights.

    Example:
        >>> import tempfile, numpy as np, repdiag
        >>> ids = np.indices((5, 5)).reshape(2, -1).T
        >>> first, second = np.random.default_rng(0).normal(size=(2, 5, 4))
        >>> parts = [first[ids[:, 0]], second[ids[:, 1]]]
        >>> codes = repdiag.Codes(parts, np.tanh(parts[0] + parts[1]), ids)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     saved = repdiag.diagnose(codes).save(folder, config={"seed": 0})
        ...     run = repdiag.load(folder)
        ...     run.config, len(run.codes())
        ({'seed': 0}, 25)
    """
    return LoadedRun(path)
