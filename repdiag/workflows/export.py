"""Write a built-in task's data as files. A task offers that with an `export.py` that has `files`."""

import importlib
import importlib.util
from pathlib import Path

from repdiag import tasks
from repdiag.core.errors import InputError, require_choice
from repdiag.core.files import read_file, write_file, writing_to


def export(task: str, out: str | Path, *, split: str | None = None, seed: int = 0) -> dict[Path, int]:
    """The files written, each with its number of lines. A file with other content is never replaced."""
    modules = {name: f"{tasks.__name__}.{name}.export" for name in tasks.TASKS}
    require_choice("task", task, [name for name in modules if importlib.util.find_spec(modules[name])])
    folder = Path(out).expanduser()
    texts = {
        folder / name: text
        for name, text in importlib.import_module(modules[task]).files(split, seed).items()
    }
    with writing_to(folder):
        for path, text in texts.items():
            if path.exists() and read_file(path) != text.encode():
                raise InputError(f"{path} exists, with other content. Remove it, or choose another --out.")
    for path, text in texts.items():
        write_file(path, text)
    return {path: text.count("\n") for path, text in texts.items()}
