"""`repdiag export`: a task's data as files. A task offers that with an `export.py` that has `files`."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

from repdiag import tasks
from repdiag.core.errors import InputError, require_choice
from repdiag.core.files import read_file, remove_temporaries, write_files, writing_to


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("task", help="A task whose data is text, such as scan.")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write into.")
    parser.add_argument(
        "--split", metavar="S", help="Write this split's train.txt and test.txt. (default: all, as tasks.txt)"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="Fixes a random split. (default: 0)")


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    exporters = [name for name in tasks.TASKS if importlib.util.find_spec(f"repdiag.tasks.{name}.export")]
    require_choice("task", args.task, exporters)
    folder = Path(args.out).expanduser()
    files = importlib.import_module(f"repdiag.tasks.{args.task}.export").files(args.split, args.seed)
    texts = {folder / name: text for name, text in files.items()}
    with writing_to(folder):
        for path, text in texts.items():
            if path.exists() and read_file(path) != text.encode():
                raise InputError(f"{path} exists, with other content. Remove it, or choose another --out.")
    remove_temporaries(folder)
    write_files(texts)
    written = [{"path": path, "lines": text.count("\n")} for path, text in texts.items()]
    return {"files": written}, "\n".join(
        "Wrote {lines:,} lines to {path}.".format(**file) for file in written
    )
