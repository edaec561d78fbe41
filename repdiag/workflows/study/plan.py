"""A checked study, with a folder for each of its runs."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.runs.manifest import is_run, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.training.names import run_name
from repdiag.runs.writer import require_same_config
from repdiag.workflows.study.function import FunctionConfig
from repdiag.workflows.study.spec import PlannedRun, Study, portable_config, read_study


@dataclass(frozen=True)
class SweepPlan:
    """A checked study, and where its runs go."""

    path: Path | None  # of its file
    study: Study
    folder: Path
    runs: dict[str, PlannedRun]

    @property
    def source(self) -> str:
        """What messages call the study."""
        return str(self.path or "study")

    @property
    def configs(self) -> list[dict[str, Any]]:
        """Each config once: with its arm, and without the seed or what describes this machine."""
        configs = []
        for run in self.runs.values():
            if run.config.seed == self.study.seeds[0]:
                config = portable_config(run.options())
                del config["seed"]
                configs.append(config if run.arm is None else {"arm": run.arm} | config)
        return configs

    @property
    def all_sites(self) -> bool:
        return self.study.sites == "all"

    def status(self, name: str) -> str:
        """How far a run has got: new, unfinished, failed, damaged, trained or done."""
        path = self.folder / name
        if not is_run(path):
            return "new"
        try:
            manifest = read_manifest(path)
        except InputError:
            return "damaged"
        saved = manifest.config if manifest.order is None else manifest.order.options
        require_same_config(path, saved, self.runs[name].config.identity())
        if manifest.status == "complete":
            from repdiag.workflows.measure.summary import current_summary  # a new sweep need not wait for it

            with contextlib.suppress(InputError):
                if current_summary(Run(path), self.all_sites) is not None:
                    return "done"
            return "trained"
        return "failed" if manifest.status == "failed" else "unfinished"


def plan_sweep(study: str | Path | Mapping[str, Any], out: str | Path | None) -> SweepPlan:
    """Read and check a study, and name its runs' folders. Nothing is written."""
    content, runs = read_study(study)
    path = None if isinstance(study, Mapping) else Path(study).expanduser()
    if out is None:
        slug = re.sub(r"\W+", "-", content.title).strip("-")[:80]
        out = Path("runs", path.stem if path else slug or "study")
    folder = Path(out).expanduser()
    named: dict[str, PlannedRun] = {}
    for run in runs:
        config = run.config
        name = config.run_name() if isinstance(config, FunctionConfig) else run_name(config, folder)
        if named.setdefault(name, run) is not run:
            raise InputError(
                f"Two of the study's configs would share {folder / name}. If an earlier version of repdiag "
                "trained that run, move it out of the folder. If not, put them in separate studies."
            )
    plan = SweepPlan(path, content, folder, named)
    if content.analysis is not None:
        from repdiag.workflows.study.names import check_before_training

        check_before_training(content.analysis, plan)
    return plan
