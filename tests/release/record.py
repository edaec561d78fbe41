"""Record what a release computes and stores, for the tests in this folder.

    git worktree add ../release 4b9eb7a
    PYTHONPATH=../release python tests/release/record.py

It reaches into that commit's private modules for two things: to stop a run midway, and to make the
relational run, which has several megabytes of weights and images, compress to almost nothing.
"""

import json
import os
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import program

import repdiag

HERE = Path(__file__).parent
GRID = {"task": "grid", "images_per_cell": 8, "image_size": 16, "width": 4, "steps": 3}
RELATIONAL = {"judge_steps": 5, "weaver_steps": 5, "steps": 4, "samples": 8}


def shrunk(pack_arrays):
    """Large arrays of floats repeat their first values."""

    def pack(arrays, note=None):
        large = {name: a for name, a in arrays.items() if a.dtype.kind == "f" and a.size > 1500}
        return pack_arrays(arrays | {k: np.resize(a.flat[:101], a.shape) for k, a in large.items()}, note)

    return pack


def store(folder):
    from repdiag.runs import folder as writer
    from repdiag.runs import loop, packing

    repdiag.analyze(repdiag.train(out=folder / "scan", **program.SCAN))
    repdiag.analyze(program.save_diagnosis(folder / "diagnosis"))
    repdiag.sweep(program.write_study(folder / "study.toml"), out=folder / "sweep")
    pack = shrunk(packing.pack_arrays)
    with mock.patch.object(packing, "pack_arrays", pack), mock.patch.object(writer, "pack_arrays", pack):
        for name, options in (("grid", GRID), ("relational", RELATIONAL)):
            repdiag.analyze(repdiag.train(out=folder / name, snapshots=2, device="cpu", **options))

    def stopping(stage, step, context, take_step=loop.take_step):
        if step == 3:
            os.kill(os.getpid(), 2)
        return take_step(stage, step, context)

    try:
        with mock.patch.object(loop, "take_step", stopping):
            repdiag.train(out=folder / "unfinished", **program.SCAN)
    except KeyboardInterrupt:
        pass


def main():
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPDIAG_CACHE"] = f"{scratch}/cache"
        figures = {k: v and float(f"{v:.8g}") for k, v in program.run(Path(scratch)).items()}
        (HERE / "figures.json").write_text(json.dumps(figures, indent=0) + "\n")
        stored = Path(scratch) / "stored"
        stored.mkdir()
        store(stored)
        with tarfile.open(HERE / "format-1.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(stored.rglob("*")):
                if path.is_file() and path.suffix not in (".html", ".png"):
                    archive.add(path, path.relative_to(stored))


if __name__ == "__main__":
    main()
