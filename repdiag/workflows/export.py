"""Write a built-in task's data as files. A task offers that with an `export.py` that has `files`."""

import importlib
import importlib.util
from pathlib import Path

from repdiag import tasks
from repdiag.core.errors import InputError, require_choice
from repdiag.core.files import read_file, remove_temporaries, write_files, writing_to


def export(task: str, out: str | Path, *, split: str | None = None, seed: int = 0) -> dict[Path, int]:
    """The files written, each with its number of lines. A file with other content is never replaced."""
    exporters = [name for name in tasks.TASKS if importlib.util.find_spec(f"repdiag.tasks.{name}.export")]
    require_choice("task", task, exporters)
    folder = Path(out).expanduser()
    files = importlib.import_module(f"repdiag.tasks.{task}.export").files(split, seed)
    texts = {folder / name: text for name, text in files.items()}
    with writing_to(folder):
        for path, text in texts.items():
            if path.exists() and read_file(path) != text.encode():
                raise InputError(f"{path} exists, with other content. Remove it, or choose another --out.")
    remove_temporaries(folder)
    write_files(texts)
    return {path: text.count("\n") for path, text in texts.items()}
