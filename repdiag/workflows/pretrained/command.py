"""The steps of `repdiag diagnose`. Whatever can be refused is refused before the model runs on the table."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from repdiag.core.errors import InputError
from repdiag.instrument.pretrained.images import ImageFiles
from repdiag.instrument.pretrained.load import Pretrained, load_pretrained
from repdiag.instrument.pretrained.source import find_model
from repdiag.report.explorer.inputs import SIDE
from repdiag.runs.failures import marking_failure
from repdiag.runs.locks import lending
from repdiag.runs.manifest import is_run
from repdiag.runs.training.devices import resolve_device
from repdiag.runs.writer import open_run, require_same_config
from repdiag.workflows.analysis import Analysis
from repdiag.workflows.analyze import analyze
from repdiag.workflows.explore import explore
from repdiag.workflows.pretrained.answers import AnswerRules, require_room, rules_for
from repdiag.workflows.pretrained.choices import Choices, choose
from repdiag.workflows.pretrained.measuring import ANSWERS, measure_and_save
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import Rows, read_rows_of

EXPLORER = "explorer.html"
# Fingerprints tell a model and a table apart, so either may be moved, or saved in another format
_ONLY_NAMES = ("model", "table")
_MARKING = 2  # raise it when the same model and table would get other answers or marks


def diagnose_table(request: Request) -> tuple[Analysis, dict[str, Path]]:
    """Measure the model on the table, unless the folder holds that run already, and write the report.

    Returns:
        The analysis, and the paths of the further files for people to open: `answers` and `explorer`.
    """
    folder = request.folder
    with open_run(folder, {}), lending(folder):
        rows = read_rows_of(request)
        _measure(request, rows)

        _say("Writing the report.")
        analysis = analyze(folder)
        files = {}
        if (folder / ANSWERS).exists():
            files["answers"] = folder / ANSWERS
        if _can_explore():
            _say("Writing the explorer.")
            files["explorer"] = explore(folder, inputs=_previews(rows)).save(folder / EXPLORER)
    return analysis, files


def _measure(request: Request, rows: Rows) -> None:
    """Leave the finished run in the request's folder."""
    folder = request.folder
    config = _table_config(request, rows)
    _is_finished(folder, config)  # a folder that is taken need not wait for a download
    source = find_model(request.model)
    device = _device(request.device)

    _say(f"Loading {request.model}, for {len(rows):,} rows of {rows.combination.max() + 1:,} combinations.")
    model = load_pretrained(source, for_images=rows.files is not None, device=device)
    rules = None if rows.truth is None else rules_for(request, rows.truth, model)
    choices = choose(request, rows, model)
    if rules is not None:
        require_room(model, choices, rules)
    config |= _model_config(request, model, choices, rules)

    if _is_finished(folder, config):
        _say(f"{folder} holds this run already.")
        return
    sentences = choices.sentences + ([] if rules is None else [str(rules)])
    _say("\n".join(sentences))
    with open_run(folder, config) as writer, marking_failure(folder):
        if is_run(folder):  # with another batch size or device, its codes would differ in their last digits
            writer.begin_again(config)
        measure_and_save(request, rows, model, choices, rules, config=config, sentences=sentences)


def _previews(rows: Rows) -> Any:
    if rows.files is None:
        return rows.inputs.tolist()
    return ImageFiles(rows.files, rows.background, np.asarray, SIDE)


def _can_explore() -> bool:
    return importlib.util.find_spec("bokeh") is not None


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _device(name: str) -> torch.device:
    if name == "auto" and not torch.cuda.is_available():  # without the warning about training on MPS
        return torch.device("cpu")
    return resolve_device(name)


def _table_config(request: Request, rows: Rows) -> dict[str, Any]:
    return {
        "model": request.model,
        "table": Path(request.table).name,
        "text" if rows.files is None else "image": rows.inputs.name,
        "parts": list(rows.parts),
        "table_fingerprint": rows.fingerprint,
    }


def _model_config(
    request: Request, model: Pretrained, choices: Choices, rules: AnswerRules | None
) -> dict[str, Any]:
    return {
        "weights_fingerprint": model.fingerprint(),
        "inputs_fingerprint": choices.fingerprint(model),
        "sites": choices.sites,
        "headline": choices.headline,
        "pool": choices.pool,
        "parts_as": choices.parts_as,
        "prefix": request.prefix,
        "chat": request.chat,
        "untrained": request.untrained,
        **({} if rules is None else vars(rules) | {"marking": _MARKING}),
    }


def _is_finished(folder: Path, config: dict[str, Any]) -> bool:
    """Whether `folder` holds a finished run that agrees with `config`. Any other content is refused."""
    with open_run(folder, config) as writer:
        saved = writer.manifest
    if "table_fingerprint" not in saved.config:
        raise InputError(f"{folder} holds a run that this command did not write. Choose another with --out.")
    if saved.config["table_fingerprint"] != config["table_fingerprint"]:
        raise InputError(f"{folder} holds a run on other rows or columns. Choose another folder with --out.")
    if config.get("weights_fingerprint") not in (None, saved.config.get("weights_fingerprint")):
        raise InputError(
            f"{folder} holds a run of other weights, from {saved.config['model']}. "
            "Choose another folder with --out."
        )
    if config.get("marking") not in (None, saved.config.get("marking")):
        raise InputError(
            f"{folder} holds answers that another version of repdiag marked by other rules. "
            "Choose another folder with --out."
        )
    settings = {name: value for name, value in config.items() if name not in _ONLY_NAMES}
    require_same_config(folder, saved.config, settings)
    return saved.status == "complete"
