"""Gather the manual's pages into one folder, from which Zensical builds the site.

    python scripts/docs_site.py

The folder keeps the repository's layout, so one relative link works in both. It also gets a page for each
notebook, public name and command, and a script that lets the search work when the site is opened from disk.
"""

import contextlib
import importlib.resources
import io
import json
import re
import shutil
from pathlib import Path

import griffe
import lazy_loader

import repdiag
from repdiag.cli.main import COMMANDS, main
from repdiag.tasks import TASKS

ROOT = Path(__file__).parents[1]
PUBLISHED = [
    "README.md",
    "CHANGELOG.md",
    "CITATION.cff",
    "LICENSE",
    "analysis/*.ipynb",
    "docs/**/*",
    "examples/*",
    "reports/**/*",
]
TRAINERS = ("lightning", "pytorch_lightning", "transformers")
STYLE = """
/* Copying an example takes its code, without the prompts and the output. */
[data-md-copying] .gp, [data-md-copying] .go { display: none; }
"""


class DoctestExamples(griffe.Extension):
    """Show a docstring's `Example:` as code, which griffe does only under the heading `Examples:`."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


def gather(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for pattern in PUBLISHED:
        for path in filter(Path.is_file, ROOT.glob(pattern)):
            copy = folder / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    for page in folder.rglob("*.md"):
        write(page, read(page).replace(".ipynb)", ".md)"))
    for notebook in folder.rglob("*.ipynb"):
        write(notebook.with_suffix(".md"), notebook_page(notebook))
    add_name_pages(folder / "docs/reference")
    add_command_pages(folder / "docs/reference")
    write(folder / "assets/site.css", STYLE)
    write(folder / "assets/iframe-worker.js", search_script())


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def notebook_page(notebook: Path) -> str:
    """A notebook's cells as Markdown, with a link to the notebook itself."""
    blocks = []
    for cell in json.loads(read(notebook))["cells"]:
        source = "".join(cell["source"])
        blocks.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
    blocks.append(f'<a href="{notebook.name}" download>Download this notebook</a>')
    return "\n\n".join(blocks) + "\n"


def add_name_pages(reference: Path) -> None:
    """Write a page for each public name, and link to it from the API page."""
    _, _, names = lazy_loader.attach_stub("repdiag", repdiag.__file__)
    names += [f"callbacks.{trainer}.TrackerCallback" for trainer in TRAINERS]
    api = read(reference / "api.md")
    for name in names:
        # Functions and classes get a folder each, since some file systems cannot tell cka.md from CKA.md.
        path = f"{'functions' if name.islower() else 'classes'}/{name}.md"
        is_called = name in repdiag.__all__ or name.startswith("callbacks.")
        options = json.dumps({"merge_init_into_class": is_called})
        write(reference / path, f"---\ntitle: {name}\n---\n\n::: repdiag.{name}\n    options: {options}\n")
        api = api.replace(f" `{name}`", f" [`{name}`]({path})")
    write(reference / "api.md", api)


def add_command_pages(reference: Path) -> None:
    """Write a page with each command's help, and list them on the command line's page."""
    lines = [name for name in COMMANDS if name != "train"] + [f"train --task {task}" for task in TASKS]
    listing = "\n## Every option\n\n"
    for line in sorted(lines):
        path = f"commands/{line.replace(' --task ', '-')}.md"
        with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
            main([*line.split(), "--help"])
        write(reference / path, f"# `repdiag {line}`\n\n```text\n{shown.getvalue()}```\n")
        listing += f"- [`repdiag {line}`]({path})\n"
    write(reference / "command-line.md", read(reference / "command-line.md") + listing)


def search_script() -> str:
    """A script that starts the theme's search worker from memory, since browsers refuse one from disk."""
    theme = Path(str(importlib.resources.files("zensical_ui")))
    (worker,) = theme.rglob("workers/search.*.min.js")
    return f"""
if (location.protocol === "file:") {{
  const source = URL.createObjectURL(new Blob([{json.dumps(read(worker))}]));
  window.Worker = class extends Worker {{ constructor() {{ super(source); }} }};
}}
"""


if __name__ == "__main__":
    gather(ROOT / "build" / "pages")
