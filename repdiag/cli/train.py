"""`repdiag train`. Its flags are the fields of the chosen task's config."""

import argparse
import shlex
from typing import Any

from repdiag import tasks
from repdiag.cli.flags import add_flag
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
            add_flag(group, name, field)


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    options = {name: value for name, value in vars(args).items() if name not in ("out", "config")}
    tasks.parse_config(_over_config_file(options, args.config))  # fail before torch loads

    from repdiag.report.run.findings import words_of
    from repdiag.workflows.train import train

    trained = train(**vars(args))
    evaluation = trained.evaluation()
    result = {"path": trained.path, "config": trained.config, "outcomes": evaluation.outcomes}
    next_step = f"Saved in {trained.path}. Next: repdiag analyze {shlex.quote(str(trained.path))}"
    words = words_of(evaluation, trained.config)
    return result, "\n".join([*words.about, *words.estimate, *words.warnings, next_step])


def _over_config_file(flags: dict[str, Any], path: str | None) -> dict[str, Any]:
    """The options in the file at `path`, if there is one, with the flags taking precedence."""
    return read_toml(path) | flags if path else flags
