"""What programs may rely on. Nothing in public-surface.txt may change or go.

After adding to the surface, pin the additions with `python tests/release/test_public_surface.py`.
"""

import argparse
import ast
import dataclasses
import functools
import importlib
import inspect
import typing
from pathlib import Path

import repdiag
from repdiag import tasks
from repdiag.cli.main import COMMANDS
from repdiag.core.result import Result
from repdiag.core.settings import Settings
from repdiag.diagnostics.he.fit_operator import Operator
from repdiag.workflows.explore import Explorer
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.study.spec import Study

PINNED = Path(__file__).with_name("public-surface.txt")
RUN_MEMBERS = ("config", "history", "summary", "steps", "compositions", "networks", "codes", "state_dict")
RUN_MEMBERS += ("model", "data")
CALLBACKS = ("lightning", "pytorch_lightning", "transformers")
# Users get the other classes from a function, and name them only in annotations.
CONSTRUCTED = ("Codes", "Compositions", "Tracker")


def parameters(name, function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if not given:
        yield f"{name}()"
    for position, parameter in enumerate(given):
        place = f"position {position}" if "POSITIONAL" in parameter.kind.name else parameter.kind.description
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        yield f"{name}({parameter.name}): {place}{default}"


def members(name, kind):
    """The public methods and properties that a class defines itself."""
    for key, member in vars(kind).items():
        if key.startswith("_"):
            continue
        if isinstance(member, property | functools.cached_property):
            yield f"{name}.{key}"
        elif inspect.isroutine(getattr(kind, key)):
            yield from parameters(f"{name}.{key}", getattr(kind, key))


def surface():
    public = {name: getattr(repdiag, name) for name in repdiag.__all__}  # loads every kind of result
    for name, value in public.items():
        if isinstance(value, type) and issubclass(value, BaseException):
            yield f"{name}: a {value.__base__.__name__}"
        elif isinstance(value, type) and name not in CONSTRUCTED:
            yield f"{name}: a class"
        else:
            yield from parameters(name, value)
    for name in ("from_phrases", "from_trees"):
        yield from parameters(f"Compositions.{name}", getattr(repdiag.Compositions, name))
    for name in CALLBACKS:
        callback = importlib.import_module(f"repdiag.callbacks.{name}").TrackerCallback
        yield from parameters(f"callbacks.{name}.TrackerCallback", callback)
    yield from members("Explorer", Explorer)
    for name in RUN_MEMBERS:
        member = getattr(LoadedRun, name)
        yield from parameters(f"Run.{name}", member) if callable(member) else [f"Run.{name}"]
    yield from parameters("Operator", Operator.__call__)
    yield from parameters("Operator.save", Operator.save)
    for name in ("record", "finish", "state_dict", "load_state_dict"):
        yield from parameters(f"Tracker.{name}", getattr(repdiag.Tracker, name))
    if isinstance(repdiag.Tracker.finished, property):
        yield "Tracker.finished"
    for result in (repdiag.Codes, *Result.__subclasses__()):
        if result.__module__.startswith("repdiag."):
            fields = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
            yield from (f"{result.__name__}.{field}" for field in fields)
            yield from members(result.__name__, result)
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
    yield from (f"study file: {key}" for key in toml_keys(Study))


def toml_keys(annotation, prefix=""):
    """The dotted keys of the tables that a field's type allows."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        for key, field in annotation.model_fields.items():
            yield prefix + key
            yield from toml_keys(field.annotation, f"{prefix}{key}.")
    for inner in typing.get_args(annotation):
        yield from toml_keys(inner, prefix)


def test_the_surface_is_as_pinned():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    # An argument that gains a default still takes whatever it took.
    made_optional = {line.partition(", default ")[0] for line in current}
    assert not sorted(pinned - current - made_optional), (
        "these were changed or removed, which breaks programs"
    )
    assert not sorted(current - pinned), "these are new: pin them if they are meant to be public"


def test_type_checkers_see_every_public_name():
    tree = ast.parse(inspect.getsource(repdiag))
    imported = {
        alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert set(repdiag.__all__) <= imported


if __name__ == "__main__":
    earlier = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*earlier, *surface()})) + "\n")
