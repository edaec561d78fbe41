"""The `repdiag` program: picks a command, and turns mistakes into one line and exit status 2.

A command's module has `add_arguments(parser, argv)` and `run(args) -> (result for --json, text)`.
Its flags are named as the arguments of the function that does the work. `run` may set `args.exit_status`.
It imports anything heavy itself, so that `--help` stays quick.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from repdiag.core.errors import InputError, RepdiagWarning, TrainingError, require_choice, suggest
from repdiag.core.files import to_json
from repdiag.core.version import __version__
from repdiag.runs.interrupts import Interrupted, interrupt

COMMANDS = {
    "adapt": "Mend a model's answers on a table's unlabelled rows, and write answers.csv and report.html.",
    "diagnose": "Measure a pretrained model on a table of inputs, and write report.html.",
    "train": "Train a built-in task into a run folder, or resume it.",
    "analyze": "Measure a run, a folder of runs or a file of codes, and write report.html.",
    "sweep": "Run a study: a grid of options times seeds.",
    "regress": "Regress an outcome on diagnostics, for any table of runs.",
    "compare": "Compare conditions, paired by seed, for any table of runs.",
    "rules": "Find the rules of a file of sequence pairs, and make new pairs by them.",
    "export": "Write a built-in task's data as text files.",
}
_CLOSED_PIPE = 141  # the status of a program that SIGPIPE ends


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are InputErrors, so that they are shown like any other."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000, 100)  # or Python searches the libraries for garbage again and again as they load
    atexit.register(gc.freeze)  # or Python spends a second on collecting the libraries' objects as it exits
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()  # here, so that a closed pipe is met below and not as Python exits
        return status
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except (InputError, TrainingError) as error:
        print(f"repdiag: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as error:
        stop = error if isinstance(error, Interrupted) else Interrupted()
        print(f"\nrepdiag: {stop}", file=sys.stderr)
        return 128 + stop.number
    finally:
        signal.signal(signal.SIGTERM, previous)


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print(_overview())
        return 0
    if argv[0] == "--version":
        print(f"repdiag {__version__}")
        return 0
    name, rest = argv[0], argv[1:]
    require_choice("The command", name, COMMANDS)
    command = importlib.import_module(f"repdiag.cli.{name}")
    parser = Parser(prog=f"repdiag {name}", description=COMMANDS[name], allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="Print the result alone, as JSON.")
    command.add_arguments(parser, rest)
    args, unknown = parser.parse_known_args(rest)
    if unknown:
        flags = [flag for action in parser._actions for flag in action.option_strings]
        raise InputError(f"`{parser.prog}` does not take {unknown[0]!r}. {suggest(unknown[0], flags)}")
    as_json = vars(args).pop("json")
    with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints must not get into the JSON
        result, text = command.run(args)
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows has no ρ
    print(to_json(result).rstrip() if as_json else text.encode(encoding, "replace").decode(encoding))
    return getattr(args, "exit_status", 0)


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items())
    return (
        "usage: repdiag COMMAND [options]\n\n"
        "Does a network's representation compose, and does that predict where it fails?\n\n"
        f"commands:\n{commands}\n\n"
        "`repdiag COMMAND --help` lists a command's options; `repdiag --version` prints the version."
    )


def _show_warning(message: Warning | str, category: type[Warning], *_where: object, **_more: object) -> None:
    kind = "warning" if category is RepdiagWarning else category.__name__
    print(f"repdiag: {kind}: {message}", file=sys.stderr)
