"""Record what release a85aec5 computes and stores, for the tests in this folder.

    git worktree add ../release a85aec5
    PYTHONPATH=../release python tests/release/record_2.py

Like `record.py`, it reaches into that commit's private modules to stop a run midway and to shrink two runs.
"""

import json
import os
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import program
import program_2
import torch
from record import GRID, RELATIONAL, shrunk

import repdiag

HERE = Path(__file__).parent
FUNCTION_STUDY = (
    'task = "program_2:train_function"\nseeds = [0, 1]\nworkers = 1\ngrid = { length = [2, 3] }\n'
)


def shrunk_weights(pack_tensors):
    """Large tensors repeat their first values, and so compress to almost nothing."""

    def pack(tensors):
        large = {name: tensor for name, tensor in tensors.items() if tensor.numel() > 1500}
        for name, tensor in large.items():
            tensors[name] = tensor.flatten()[torch.arange(tensor.numel()) % 101].reshape(tensor.shape)
        return pack_tensors(tensors)

    return pack


def store_built_in(folder):
    from repdiag.runs import writer
    from repdiag.runs.training import loop

    repdiag.analyze(repdiag.train(out=folder / "scan", **program.SCAN))
    repdiag.sweep(program.write_study(folder / "study.toml"), out=folder / "sweep")
    packers = {"pack_arrays": shrunk(writer.pack_arrays), "pack_tensors": shrunk_weights(writer.pack_tensors)}
    with mock.patch.multiple(writer, **packers):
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


def store_own(folder):
    """What the release writes for a user's own model."""
    repdiag.analyze(program.save_diagnosis(folder / "diagnosis"))
    repdiag.analyze(program_2.save_trees(folder / "trees"))
    repdiag.analyze(program_2.finish(program_2.track(folder / "tracked", [0, 2, 4])))

    # Killed after step 3, with its last checkpoint at step 2
    checkpoint = program_2.track(folder / "tracking", [0, 2]).state_dict()
    (folder / "tracker-state.json").write_text(json.dumps(checkpoint))
    program_2.track(folder / "tracking", [3], checkpoint)

    (folder / "function.toml").write_text(FUNCTION_STUDY)
    repdiag.sweep(folder / "function.toml", out=folder / "function")
    for kind in program_2.OPERATORS:
        operator = program_2.fitted_operator(kind)
        operator.save(folder / f"{kind}.npz")
        (folder / f"{kind}.json").write_text(json.dumps(operator(program_2.new_parts()).tolist()))


def main():
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["REPDIAG_CACHE"] = str(scratch / "cache")
        # The first program's results have gained fields since the first release.
        earlier = json.loads((HERE / "figures.json").read_text())
        figures = {key: value for key, value in program.run(scratch).items() if key not in earlier}
        figures |= program_2.run(scratch)
        rounded = {key: value and float(f"{value:.8g}") for key, value in figures.items()}
        (HERE / "figures-2.json").write_text(json.dumps(rounded, indent=0) + "\n")

        stored = scratch / "stored"
        stored.mkdir()
        store_built_in(stored)
        store_own(stored)
        with tarfile.open(HERE / "format-2.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(stored.rglob("*")):
                if path.is_file() and path.suffix not in (".html", ".png"):
                    archive.add(path, path.relative_to(stored))


if __name__ == "__main__":
    main()
