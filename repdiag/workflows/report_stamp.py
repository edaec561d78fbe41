"""The stamp at the end of a run's report.html, by which `analyze` knows that it need not make it again.

The stamp holds what `analyze` said, and a checksum of that, of the page, and of all that the page was made
from: the run, its summary, the options, and this package's own files. Nothing slow to import is used here.
"""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, write_file
from repdiag.core.version import __version__
from repdiag.runs.manifest import MANIFEST, REPORT, SUMMARY, read_listed
from repdiag.runs.reader import Run

_START, _END = b"\n<!-- repdiag ", b" -->\n"
_PACKAGE = Path(__file__).parents[1]


def write_stamped(page: str, said: dict[str, Any], run: Run, out: Path, options: object) -> None:
    """Write the report into `out`, whose summary.json it was made from."""
    content = page.encode() + _START + base64.b64encode(json.dumps(said).encode())
    write_file(out / REPORT, content + _checksum(content, run, out, options))


def read_stamp(run: Run, out: Path, options: object) -> dict[str, Any] | None:
    """What was said with the report in `out`. None unless it is whole, and would come out the same now."""
    try:
        content, space, checksum = read_file(out / REPORT).removesuffix(_END).rpartition(b" ")
        if space + checksum + _END != _checksum(content, run, out, options):
            return None
        said = json.loads(base64.b64decode(content.rpartition(_START)[2]))
        unread = {s.file for s in run.manifest.snapshots if s.step not in said["steps"] and not s.untrained}
        for name in run.manifest.files.keys() - unread:
            read_listed(run.path, run.manifest, name)
    except InputError:  # making it again will name the damaged file, or mend it
        return None
    return said


def _checksum(content: bytes, run: Run, out: Path, options: object) -> bytes:
    digest = hashlib.sha256(content + repr([__version__, run.path.resolve().name, options]).encode())
    digest.update(read_file(run.path / MANIFEST) + read_file(out / SUMMARY))
    for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("report/templates/*")]):
        digest.update(file.read_bytes())
    return b" " + digest.hexdigest().encode() + _END
