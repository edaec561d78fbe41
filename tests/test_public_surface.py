"""What programs may rely on. Nothing in fixtures/public-surface.txt may change or go.

After adding to the surface, pin the additions with `python tests/test_public_surface.py`.
"""

import argparse
import ast
import dataclasses
import importlib
import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest

import repdiag
from repdiag import tasks
from repdiag.cli.main import COMMANDS
from repdiag.core.result import Result
from repdiag.core.settings import Settings
from repdiag.runs.reader import Run
from repdiag.stats import design
from repdiag.workflows import study_file

FIXTURES = Path(__file__).parent / "fixtures"
PINNED = FIXTURES / "public-surface.txt"
RUN_MEMBERS = ("config", "history", "summary", "steps", "compositions", "networks", "codes", "state_dict")


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f"position {position}" if "POSITIONAL" in parameter.kind.name else parameter.kind.description
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        yield f"{name}({parameter.name}): {place}{default}"


def surface():
    for name in repdiag.__all__:
        value = getattr(repdiag, name)
        if isinstance(value, type) and issubclass(value, BaseException):
            yield f"{name}: a {value.__base__.__name__}"
        else:
            yield from parameters(name, value)
    for name in RUN_MEMBERS:
        member = getattr(Run, name)
        yield from parameters(f"Run.{name}", member) if callable(member) else [f"Run.{name}"]
    for result in (repdiag.Codes, *Result.__subclasses__()):
        if result.__module__.startswith("repdiag."):
            fields = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
            yield from (f"{result.__name__}.{field}" for field in fields)
            for name, member in vars(result).items():
                if inspect.isfunction(member) and not name.startswith("_"):
                    yield from parameters(f"{result.__name__}.{name}", member)
    calls = [[name] for name in COMMANDS] + [["train", "--task", task] for task in tasks.TASKS]
    for name, *rest in calls:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"repdiag.cli.{name}").add_arguments(parser, rest)
        for action in parser._actions[1:]:
            yield from (
                " ".join(["repdiag", name, *rest, flag]) for flag in action.option_strings or [action.dest]
            )
    for task in tasks.TASKS:
        defaults = tasks.parse_config({"task": task}).model_dump(mode="json")
        yield from (f"{task} option {key}, default {value!r}" for key, value in defaults.items())
    for model in {*settings(study_file), *settings(design)}:
        yield from (f"study file, {model.__name__}: {key}" for key in model.model_fields)


def settings(module):
    classes = [
        value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Settings)
    ]
    return [model for model in classes if "Config" not in model.__name__]


def test_the_surface_is_as_pinned():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    assert not sorted(pinned - current), "these were changed or removed, which breaks programs"
    assert not sorted(current - pinned), "these are new: pin them if they are meant to be public"


def test_type_checkers_see_every_public_name():
    tree = ast.parse(inspect.getsource(repdiag))
    imported = {
        alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert set(repdiag.__all__) <= imported


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_format_1_run_opens_whole(tmp_path):
    run = repdiag.load(shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))
    saved = run.summary
    assert (run.config["task"], run.steps, len(run.history)) == ("scan", (0, 20), 20)
    assert run.state_dict("transformer")["embedding.weight"].shape[1] == 8
    for composition in run.compositions:
        before, after = (run.codes(step, composition=composition).whole["layers.0"] for step in run.steps)
        assert before.shape == after.shape
        assert not np.array_equal(before, after)
    found = repdiag.analyze(run).summary
    assert found["outcomes"] == saved["outcomes"]
    if found["metrics_version"] == saved["metrics_version"]:
        assert found["diagnostics"]["he"] == pytest.approx(saved["diagnostics"]["he"], rel=1e-4)
    assert repdiag.train(out=run.path, config=run.config).manifest.files == run.manifest.files


if __name__ == "__main__":
    earlier = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*earlier, *surface()})) + "\n")
