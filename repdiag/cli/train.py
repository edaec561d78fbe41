"""`repdiag train`. Its flags are the fields of the chosen task's config."""

import argparse
import shlex
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from repdiag import tasks
from repdiag.core.settings import read_toml


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="The run folder. (default: under runs/, named from the options)"
    )
    # The other flags depend on the task, so a parser of these two alone reads the command line first.
    first = type(parser)(prog=parser.prog, add_help=False, allow_abbrev=False)
    for reader in (first, parser):
        reader.add_argument("--config", metavar="FILE", help="A TOML file of options; flags take precedence.")
        reader.add_argument(
            "--task",
            default=argparse.SUPPRESS,
            metavar="|".join(tasks.TASKS),
            help=f"With --help, lists that task's options. (default: {tasks.DEFAULT_TASK})",
        )
    flags = vars(first.parse_known_args(argv)[0])
    task = _over_config_file(flags, flags["config"]).get("task", tasks.DEFAULT_TASK)
    group = parser.add_argument_group(f"options of the {task} task")
    for name, field in tasks.config_class(task).model_fields.items():
        if name != "task":
            group.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **_flag(field))


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    options = {name: value for name, value in vars(args).items() if name not in ("json", "out", "config")}
    tasks.parse_config(_over_config_file(options, args.config))  # fail before torch loads

    from repdiag.report.run.findings import words_of
    from repdiag.workflows.train import train

    trained = train(out=args.out, config=args.config, **options)
    evaluation = trained.evaluation()
    result = {"path": trained.path, "config": trained.config, "outcomes": evaluation.outcomes}
    next_step = f"Saved in {trained.path}. Next: repdiag analyze {shlex.quote(str(trained.path))}"
    words = words_of(evaluation, trained.config)
    return result, "\n".join([*words.about, *words.estimate, *words.warnings, next_step])


def _over_config_file(flags: dict[str, Any], path: str | None) -> dict[str, Any]:
    """The options in the file at `path`, if there is one, with the flags taking precedence."""
    return read_toml(path) | flags if path else flags


def _flag(field: FieldInfo) -> dict[str, Any]:
    """How argparse should read a field. Values stay text: the config converts and checks them."""
    kinds = [field.annotation]
    if get_origin(field.annotation) is not tuple:
        kinds += get_args(field.annotation)  # the members of a union, such as int | None

    flag: dict[str, Any] = {"help": _help(field)}
    if bool in kinds:
        return flag | {"action": argparse.BooleanOptionalAction}
    if any(get_origin(kind) is tuple for kind in kinds):
        return flag | {"nargs": "+", "metavar": "VALUE"}
    choices: list[str] = []
    for kind in kinds:
        if get_origin(kind) is Literal:
            choices += map(str, get_args(kind))
    if choices:
        return flag | {"metavar": "|".join(choices)}
    return flag | {"metavar": "N" if int in kinds else "VALUE"}


def _help(field: FieldInfo) -> str:
    """A field's description on one line, with its default."""
    text = " ".join((field.description or "").split())
    default = field.default
    if isinstance(default, tuple):
        default = " ".join(map(str, default))
    if default not in (None, ""):
        text += f" (default: {default})"
    return text.replace("%", "%%")  # argparse takes % for a format
