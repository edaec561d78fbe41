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
    first = type(parser)(prog=parser.prog, add_help=False, allow_abbrev=False)
    for reader in (first, parser):
        reader.add_argument("--config", metavar="FILE", help="A TOML file of options; flags take precedence.")
        reader.add_argument(
            "--task",
            default=argparse.SUPPRESS,
            metavar="|".join(tasks.TASKS),
            help=f"With --help, lists that task's options. (default: {tasks.DEFAULT_TASK})",
        )
    early = vars(first.parse_known_args(argv)[0])
    task = ((read_toml(early["config"]) if early["config"] else {}) | early).get("task", tasks.DEFAULT_TASK)
    group = parser.add_argument_group(f"options of the {task} task")
    for name, field in tasks.config_class(task).model_fields.items():
        if name != "task":
            group.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **_flag(field))


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    options = {name: value for name, value in vars(args).items() if name not in ("json", "out", "config")}
    tasks.parse_config((read_toml(args.config) if args.config else {}) | options)  # fail before torch loads

    from repdiag.workflows.train import train

    trained = train(out=args.out, config=args.config, **options)
    evaluation = trained.evaluation()
    result = {"path": trained.path, "config": trained.config, "outcomes": evaluation.outcomes}
    next_step = f"Saved in {trained.path}. Next: repdiag analyze {shlex.quote(str(trained.path))}"
    return result, "\n".join([*evaluation.sentences, next_step])


def _flag(field: FieldInfo) -> dict[str, Any]:
    """How argparse should read a field. Values stay text: the config converts and checks them."""
    kinds = [
        field.annotation,
        *(get_args(field.annotation) if get_origin(field.annotation) is not tuple else ()),
    ]
    default = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    text = " ".join((field.description or "").split()) + (
        "" if default in (None, "") else f" (default: {default})"
    )
    flag: dict[str, Any] = {"help": text.replace("%", "%%")}
    if bool in kinds:
        return flag | {"action": argparse.BooleanOptionalAction}
    if any(get_origin(kind) is tuple for kind in kinds):
        return flag | {"nargs": "+", "metavar": "VALUE"}
    choices = [str(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    return flag | {"metavar": "|".join(choices) or ("N" if int in kinds else "VALUE")}
