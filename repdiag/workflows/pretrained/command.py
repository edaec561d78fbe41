"""The steps of `repdiag diagnose`. Whatever can be refused is refused before the model runs on the table.

The later steps are imported when they are reached, so that `choose` can import them while it reads images.
"""

import importlib.util
from pathlib import Path
from typing import Any

import torch

from repdiag.core.errors import InputError
from repdiag.instrument.pretrained.load import load_pretrained
from repdiag.runs.failures import marking_failure
from repdiag.runs.locks import lending
from repdiag.runs.manifest import is_run
from repdiag.runs.training.devices import resolve_device
from repdiag.runs.writer import open_run, require_same_config
from repdiag.workflows.analysis import Analysis
from repdiag.workflows.analyze import EXPLORER, analyze
from repdiag.workflows.pretrained.answers import ANSWERS, require_room, rules_for
from repdiag.workflows.pretrained.choices import choose
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import Rows, read_rows_of

# Fingerprints tell a model and a table apart, so either may be moved, or saved in another format
_ONLY_NAMES = ("model", "table")
_MARKING = 2  # raise it when the same model and table would get other answers or marks
# What a folder holds if its config differs in one of these
_OTHER_RUNS = {
    "table_fingerprint": "a run on other rows or columns",
    "weights_fingerprint": "a run of other weights, from {model}",
    "marking": "answers that another version of repdiag marked by other rules",
}


def diagnose_table(request: Request) -> tuple[Analysis, dict[str, Path]]:
    """Measure the model on the table, unless the folder holds that run already, and write the report.

    Returns:
        The analysis, and the paths of the further files for people to open: `answers` and `explorer`.
    """
    folder = request.folder
    with open_run(folder, {}), lending(folder):
        inputs, taken = _measure(request, read_rows_of(request))
        files = {"answers": folder / ANSWERS} if (folder / ANSWERS).exists() else {}
        if _can_explore():  # first, so that the report links to it
            from repdiag.workflows.explore import MeasuredRun, explore

            print("Writing the explorer.")
            files["explorer"] = explore(MeasuredRun(folder, taken), inputs=inputs).save(folder / EXPLORER)
        print("Writing the report.")
        return analyze(folder), files


def _measure(request: Request, rows: Rows) -> tuple[Any, dict]:
    """Leave the finished run in the request's folder, and return the model's inputs and what was measured."""
    folder = request.folder
    config = {
        "model": request.model,
        "table": Path(request.table).name,
        "text" if rows.files is None else "image": rows.inputs.name,
        "parts": list(rows.parts),
    }
    if is_run(folder):  # a folder that is taken need not wait for a download
        _is_finished(folder, config)
    device = _device(request.device)

    combinations = len(rows.parts.drop_duplicates())
    print(f"Loading {request.model}, for {len(rows.inputs):,} rows of {combinations:,} combinations.")
    model = load_pretrained(request.model, for_images=rows.files is not None, device=device)
    rules = None if rows.truth is None else rules_for(request, rows.truth, model)
    choices = choose(request, rows, model)
    config |= choices.config(rows, model)
    config |= {"prefix": request.prefix, "chat": request.chat, "untrained": request.untrained}
    if rules is not None:
        require_room(model, choices, rules)
        config |= vars(rules) | {"marking": _MARKING}
        choices.sentences.append(str(rules))

    if _is_finished(folder, config):
        print(f"{folder} holds this run already.")
        return choices.data.whole, {}

    from repdiag.workflows.pretrained.measuring import measure_and_save

    print("\n".join(choices.sentences))
    with open_run(folder, config) as writer, marking_failure(folder):
        if is_run(folder):  # with another batch size or device, its codes would differ in their last digits
            writer.begin_again(config)
        return choices.data.whole, measure_and_save(request, rows, model, choices, rules, config)


def _can_explore() -> bool:
    return importlib.util.find_spec("bokeh") is not None


def _device(name: str) -> torch.device:
    if name == "auto" and not torch.cuda.is_available():  # without the warning about training on MPS
        return torch.device("cpu")
    return resolve_device(name)


def _is_finished(folder: Path, config: dict[str, Any]) -> bool:
    """Whether `folder` holds a finished run that agrees with `config`. Any other content is refused."""
    with open_run(folder, config) as writer:
        saved = writer.manifest
    if "table_fingerprint" not in saved.config:
        raise InputError(f"{folder} holds a run that this command did not write. Choose another with --out.")
    for name, what in _OTHER_RUNS.items():
        if config.get(name) not in (None, saved.config.get(name)):
            raise InputError(f"{folder} holds {what.format_map(saved.config)}. Choose another with --out.")
    settings = {name: value for name, value in config.items() if name not in _ONLY_NAMES}
    require_same_config(folder, saved.config, settings)
    return saved.status == "complete"
