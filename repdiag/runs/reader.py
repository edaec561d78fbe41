"""Reading a run folder. It needs no cache, builds no model and reads no pickle."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, require_choice
from repdiag.core.files import read_file
from repdiag.runs import manifest as layout
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.serialization import Arrays, decode_codes, decode_evaluation, unpack_arrays, unpack_tensors

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

T = TypeVar("T")


class Run:
    """A finished run's files. Users get it from `load`, which adds what takes a task to know."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = layout.read_manifest(self.path)
        if self.manifest.status == "failed":
            raise InputError(f"The run in {self.path} failed: {self.manifest.error}")
        if self.manifest.status != "complete":
            raise InputError(f"The run in {self.path} is unfinished. Repeat its command to resume it.")
        if self.manifest.plan is None or self.manifest.plan.he.composition not in self.compositions:
            raise InputError(f"{self.path / layout.MANIFEST} lists no codes to analyze. {layout.RESTORE}")
        self.plan: Plan = self.manifest.plan

    @property
    def config(self) -> dict[str, Any]:
        """The resolved options."""
        return dict(self.manifest.config)

    @property
    def history(self) -> "pd.DataFrame":
        """One row for each training step, with the loss and its terms, or with a Tracker's figures."""
        import pandas as pd

        return pd.DataFrame([json.loads(line) for line in self._read(layout.HISTORY).splitlines()])

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `analyze` found, or None before it has run."""
        path = self.path / layout.SUMMARY
        if not path.exists():
            return None
        content = read_file(path)
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged. Run `repdiag analyze` on the run again.") from error

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps at which codes were recorded."""
        return tuple(sorted({snapshot.step for snapshot in self.manifest.snapshots} - {layout.CONTROL_STEP}))

    @property
    def compositions(self) -> tuple[str, ...]:
        """The kinds of composition for which codes were recorded."""
        return tuple(dict.fromkeys(snapshot.composition for snapshot in self.manifest.snapshots))

    @property
    def networks(self) -> tuple[str, ...]:
        """The names that `state_dict` takes."""
        return tuple(self.manifest.networks)

    @property
    def untrained_step(self) -> int | None:
        """What `codes` takes for the untrained control, or None if the run has none."""
        return next((snapshot.step for snapshot in self.manifest.snapshots if snapshot.untrained), None)

    def codes(self, step: int | None = None, *, composition: str | None = None) -> Codes:
        """The codes that were recorded at one step.

        Args:
            step: one of `steps`. By default, the last.
            composition: one of `compositions`. By default, the headline one.

        Returns:
            The [n, d] codes of the parts and the wholes at each site, with their groups and labels.
        """
        composition = self.plan.he.composition if composition is None else composition
        require_choice("composition", composition, self.compositions)
        files = {s.step: s.file for s in self.manifest.snapshots if s.composition == composition}
        step = max(files) if step is None else step
        if step not in files:
            raise InputError(f"{self.path} has no codes at step {step!r}; it has steps {list(self.steps)}.")
        return self._decode(files[step], decode_codes)

    def state_dict(self, name: str) -> dict[str, "Tensor"]:
        """The final weights and buffers of one network.

        Args:
            name: one of `networks`.

        Returns:
            Tensors on the CPU, by the names that the network's own `state_dict` gives them.
        """
        require_choice("name", name, self.networks)
        file = self.manifest.networks[name]
        return unpack_tensors(self._read(file), self.path / file, layout.RESTORE)[0]

    def load_weights(self, name: str, network: "nn.Module") -> None:
        """Give `network` the weights that are saved under `name`."""
        try:
            network.load_state_dict(self.state_dict(name) if name in self.networks else {})
        except RuntimeError as error:
            raise InputError(
                f"The {name}'s weights in {self.path} are missing, or do not fit its config. {layout.RESTORE}"
            ) from error

    def evaluation(self) -> Evaluation:
        """What took the live model to find out: outcomes, findings and exhibits."""
        return self._decode(layout.EVALUATION, decode_evaluation)

    def measured(self) -> list[dict[str, Any]]:
        """The measurements that were taken before the run was saved, if any."""
        return json.loads(self._read(layout.MEASURED)) if layout.MEASURED in self.manifest.files else []

    def verify(self, steps: Collection[int] | None = None) -> None:
        """Raise InputError if any file differs from what was written.

        steps: those whose codes to check, beside the untrained ones. By default, all.
        """
        wanted = {*(self.steps if steps is None else steps), self.untrained_step}
        unread = {snapshot.file for snapshot in self.manifest.snapshots if snapshot.step not in wanted}
        for name in sorted(self.manifest.files.keys() - unread):
            self._read(name)

    def _read(self, name: str) -> bytes:
        return layout.read_listed(self.path, self.manifest, name)

    def _decode(self, name: str, decode: Callable[[Arrays, Any], T]) -> T:
        arrays, note = unpack_arrays(self._read(name), self.path / name, layout.RESTORE)
        try:
            return decode(arrays, note)
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / name} is not laid out as its run format requires.") from error

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, steps={self.steps}, networks={self.networks})"
