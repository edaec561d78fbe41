"""Fetching MNIST or Fashion-MNIST into the cache.

The addresses and checksums are torchvision's. Its own downloader is not used, because that has no
time-out and no lock, and trusts whatever it once extracted.
"""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import write_file
from repdiag.core.progress import progress_bar
from repdiag.runs.locks import exclusive
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.tasks.relational.idx import TORCHVISION_NAMES

TIMEOUT_SECONDS = 30.0


def download(name: str) -> Path:
    """The folder with the set's four files. A file gets there only whole and with the right checksum."""
    import torchvision

    source = getattr(torchvision.datasets, TORCHVISION_NAMES[name])
    folder = cache_folder() / name
    if not all((folder / file).exists() for file, _ in source.resources):
        with exclusive(folder, wait=True), progress_bar(name, len(source.resources), unit="file") as bar:
            for file, md5 in source.resources:
                if not (folder / file).exists():
                    write_file(folder / file, _fetch(name, [mirror + file for mirror in source.mirrors], md5))
                bar.update()
    return folder


def _fetch(name: str, addresses: list[str], md5: str) -> bytes:
    failures = []
    for address in addresses:
        try:
            with urllib.request.urlopen(address, timeout=TIMEOUT_SECONDS) as response:
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{address}: {error}")
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() == md5:
            return content
        failures.append(f"{address}: wrong checksum")
    raise InputError(
        f"Cannot download {name} ({'; '.join(failures)}).\n"
        "Put its four IDX files in a folder and pass --data-dir, or use --data mnist-5k, which is offline."
    )
