"""Record what release 8d19b35 stores, for the tests in this folder.

git worktree add ../release 8d19b35
PYTHONPATH=../release python tests/release/record_3.py
"""

import json
import os
import tarfile
import tempfile
import warnings
from pathlib import Path

import program_3
from record_2 import store_built_in, store_own

import repdiag

HERE = Path(__file__).parent


def main():
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    with tempfile.TemporaryDirectory() as name:
        os.environ["REPDIAG_CACHE"] = f"{name}/cache"
        stored = Path(name) / "stored"
        stored.mkdir()
        store_built_in(stored)
        store_own(stored)
        repdiag.analyze(program_3.save_answers(stored / "answers"))
        adaptation = program_3.checked_adaptation()
        adaptation.save(stored / "adaptation.npz")
        (stored / "adaptation.json").write_text(json.dumps(program_3.contents_of(adaptation)))
        with tarfile.open(HERE / "format-3.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(stored.rglob("*")):
                if path.is_file() and path.suffix not in (".html", ".png"):
                    archive.add(path, path.relative_to(stored))


if __name__ == "__main__":
    main()
