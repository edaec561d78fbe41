"""The MkDocs hooks that turn the repository into the manual's site.

The site keeps the repository's layout, so one relative link works in both. It adds a reference page for each
public name and each command, and a search that works when the site is opened from disk.
"""

import json
import posixpath
import re
import subprocess
import sys
from pathlib import Path

import griffe
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files
from pymdownx.slugs import slugify

import repdiag
from repdiag.cli.main import COMMANDS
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
API_PAGE = "docs/reference/api.md"

# Functions and classes get a folder each, since some file systems cannot tell cka.md from CKA.md.
FUNCTIONS = {name: f"docs/reference/functions/{name}.md" for name in repdiag.__all__ if name.islower()}
CLASSES = {name: f"docs/reference/classes/{name}.md" for name in repdiag.__all__ if not name.islower()}
for trainer in ("lightning", "pytorch_lightning", "transformers"):
    CLASSES[f"callbacks.{trainer}.TrackerCallback"] = f"docs/reference/classes/{trainer}.md"
REFERENCE = FUNCTIONS | CLASSES

COMMAND_LINES = [name for name in COMMANDS if name != "train"] + [f"train --task {task}" for task in TASKS]
HELP = {line: f"docs/reference/commands/{line.replace(' --task ', '-')}.md" for line in sorted(COMMAND_LINES)}

# The theme fetches a script of this name from the network, unless the site has its own.
SEARCH_SCRIPT = "assets/iframe-worker.js"


class DoctestExamples(griffe.Extension):
    """Show a docstring's `Example:` as code, which griffe does only under the heading `Examples:`."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


@event_priority(50)  # before the offline plugin
def on_config(config):
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")  # the anchors that GitHub makes
    config.extra["polyfills"] = [SEARCH_SCRIPT]

    reference = next(section["Reference"] for section in config.nav if "Reference" in section)
    for title, pages in {"Functions": FUNCTIONS, "Classes": CLASSES, "Commands": HELP}.items():
        reference.append({title: [{name: path} for name, path in pages.items()]})


def on_files(files, config):
    """The theme's files, the repository's under their own paths, and the generated ones."""
    site = Files([file for file in files if file.src_dir != config.docs_dir])
    for pattern in PUBLISHED:
        for path in filter(Path.is_file, sorted(ROOT.glob(pattern))):
            relative = path.relative_to(ROOT).as_posix()
            site.append(File(relative, str(ROOT), config.site_dir, config.use_directory_urls))
    for name, path in REFERENCE.items():
        site.append(File.generated(config, path, content=reference_page(name)))
    for line, path in HELP.items():
        site.append(File.generated(config, path, content=help_page(line)))
    site.append(File.generated(config, SEARCH_SCRIPT, content=search_script(site)))
    return site


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri.startswith("reports/"):
        page.meta["search"] = {"exclude": True}  # their tables would swamp the manual's pages
    if page.file.src_uri == API_PAGE:
        return re.sub(r"(?<!\[)`(\w+)`", link_to_reference, markdown)
    return markdown


def reference_page(name):
    page = f"::: repdiag.{name}\n"
    is_constructed_by_users = name in ("Codes", "Compositions", "Tracker") or name.startswith("callbacks.")
    if not is_constructed_by_users:
        page += "    options: {merge_init_into_class: false}\n"
    return page


def help_page(line):
    command = [sys.executable, "-m", "repdiag", *line.split(), "--help"]
    text = subprocess.check_output(command, encoding="utf-8")
    return f"# `repdiag {line}`\n\n```text\n{text}```\n"


def link_to_reference(match):
    """A public name on the API page, as a link to its generated page."""
    code, name = match[0], match[1]
    if name not in REFERENCE:
        return code
    return f"[{code}]({posixpath.relpath(REFERENCE[name], posixpath.dirname(API_PAGE))})"


def search_script(site):
    """A script that starts the theme's search worker from memory, since browsers refuse one from disk."""
    worker = next(file for file in site if re.search(r"workers/search\.\w+\.min\.js$", file.src_uri))
    return f"""
if (location.protocol === "file:") {{
  const source = URL.createObjectURL(new Blob([{json.dumps(worker.content_string)}]));
  window.Worker = class extends Worker {{ constructor() {{ super(source); }} }};
}}
"""
