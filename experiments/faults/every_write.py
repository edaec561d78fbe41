"""Stop `diagnose`, `analyze`, `adapt` and the exports at each of their writes, by a kill and by a full disk.

    python experiments/faults/every_write.py [COMMAND ...]

A write is a call that flushes, renames or deletes a file. At each in turn, the command is either killed
(SIGKILL), or finds that this call and every later flush or rename fails for lack of space. Then:

- Every file that was there before must be as it was, or as an undisturbed command leaves it. An export's
  index may also still list the files that are to be deleted.
- Repeating the command must give the undisturbed files, byte for byte. `diagnose` gets another batch size
  if it was stopped before it finished its run, so its first attempt has codes that differ by rounding.

Figures are built but not drawn, which saves most of the time. Needs a system with fork.
"""

import argparse
import contextlib
import errno
import itertools
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
import transformers
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tokenizers import Tokenizer, models, pre_tokenizers

import repdiag
from repdiag.cli.main import main

COMMANDS = {
    "diagnose": "diagnose ../model ../table.csv --text text --parts colour thing --answer thing --out new",
    "analyze": "analyze runs/0 --out earlier",
    "analyze-file": "analyze codes.npz",
    "analyze-export": "analyze runs/0 --export paper",
    "analyze-folder": "analyze runs --out study",
    "adapt": "adapt ../rows.csv --factors colour thing --out adapted",
    "export": "export scan --split simple --out scan",
}
INDEX = "work/paper/repdiag-index.csv"
FAULTS = ("kill", "full disk")


def prepare() -> None:
    """Write a model, a table, and start/, which holds two runs and what earlier commands made of others."""
    colours, things = ["red", "blue", "green"], ["car", "hat", "cup"]
    rows = [(f"{a} {c} {t}", c, t) for c, t, a in itertools.product(colours, things, ["a", "the"])]
    pd.DataFrame(rows, columns=["text", "colour", "thing"]).to_csv("table.csv", index=False)
    words = ["?", "end", "a", "the", *colours, *things]
    pieces = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="end").save_pretrained("model")
    transformers.set_seed(0)
    sizes = {"vocab_size": len(words), "n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    config = transformers.GPT2Config(bos_token_id=1, eos_token_id=1, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained("model")

    for seed, folder in enumerate(["start/runs/0", "start/runs/1", "other/0", "other/1"]):
        left, right, noise = np.random.default_rng(seed).normal(size=(3, 40, 2))
        codes = repdiag.Codes([left, right], left + right + noise, "rows")
        repdiag.diagnose(codes).save(folder, config={"seed": seed}, outcomes={"accuracy": seed / 4})
    np.savez("start/codes.npz", part_0=left, part_1=right, whole=left + noise, groups=np.arange(40))
    repdiag.analyze("other/0", out="start/earlier")
    repdiag.analyze("other", out="start/study", export="start/paper")
    labels = pd.DataFrame(list(itertools.product(colours, things)) * 10, columns=["colour", "thing"])
    units = pd.get_dummies(labels).to_numpy(float) + np.random.default_rng(0).normal(0, 0.1, (90, 6))
    for labelled in (36, 45):  # the folder is from the first table, and the command gets the second
        labels[:labelled].join(pd.DataFrame(units).add_prefix("unit_"), how="right").to_csv(
            "rows.csv", index=False
        )
        if not Path("start/adapted").exists():
            with contextlib.chdir("start"), contextlib.redirect_stdout(sys.stderr):
                main(COMMANDS["adapt"].split())
    Path("start/paper/mine.tex").write_text("A file of the user's")


def inject(fault: str, at: int) -> None:
    """Bring about the fault at the write with this number, and leave a sign that it was reached."""
    count = itertools.count()

    def faulty(call, needs_space):
        def write(*args, **options):
            if call is unlink and not os.path.lexists(args[0]):
                return call(*args, **options)
            number = next(count)
            if number == at:
                Path("../reached").touch()
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
            if number == at or (number > at and needs_space):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*args, **options)

        return write

    unlink = os.unlink
    os.fsync, os.replace, os.unlink = faulty(os.fsync, True), faulty(os.replace, True), faulty(unlink, False)


def run(command: str, fault: str | None = None, at: int = 0) -> int:
    """The exit status of the command in work/, in a process of its own."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = 70
    try:
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir("work")
        if fault:
            inject(fault, at)
        status = main(command.split())
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def files() -> dict[str, bytes]:
    """What a user sees in work/. The explorer has random ids, so only its end counts."""
    found = {}
    for path in Path("work").rglob("[!.]*"):
        if path.is_file():
            found[str(path)] = path.read_bytes()[-10 if path.name == "explorer.html" else 0 :]
    return found


def start_afresh() -> None:
    shutil.rmtree("work", ignore_errors=True)
    shutil.copytree("start", "work")
    Path("reached").unlink(missing_ok=True)


def undisturbed(command: str) -> dict[str, bytes]:
    start_afresh()
    if run(command):
        raise SystemExit(f"{command} failed:\n{Path('log').read_text()}")
    return files()


def check(name: str) -> dict[str, object]:
    command = COMMANDS[name]
    first_attempt = f"{command} --batch-size 1" if name == "diagnose" else command
    expected, expected_of_first = undisturbed(command), undisturbed(first_attempt)
    start_afresh()
    before = files()

    stops, problems = dict.fromkeys(FAULTS, 0), []
    for fault in FAULTS:
        for at in itertools.count():
            start_afresh()
            status = run(first_attempt, fault, at)
            if not Path("reached").exists():
                break
            stops[fault] += 1
            left = files()
            left[INDEX] = re.sub(rb".*,,From an earlier export\.\r\n", b"", left[INDEX])
            damaged = [path for path in before if left.get(path) not in (before[path], expected.get(path))]
            if damaged or status not in (-signal.SIGKILL, 2):
                problems.append(f"{fault} at {at}: status {status}, damaged {damaged}")
            had_finished = b'"complete"' in left.get("work/new/run.json", b"")
            if run(command) or files() != (expected_of_first if had_finished else expected):
                problems.append(f"{fault} at {at}: the repeat differs. {Path('log').read_text()[-200:]}")
    return {"command": name, "stops": stops, "problems": problems}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", nargs="*", default=list(COMMANDS), help=", ".join(COMMANDS))
    names = parser.parse_args().commands
    FigureCanvasAgg.print_to_buffer = lambda _: (bytes(4), (1, 1))
    Figure.savefig = lambda figure, file, **_: file.write(str(len(figure.axes)).encode())
    failed = False
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        prepare()
        if "diagnose" in names:  # once here, so that no fork has to import anything
            with contextlib.redirect_stdout(sys.stderr):
                main(COMMANDS["diagnose"].replace("../", "").split())
        for name in names:
            result = check(name)
            print(json.dumps(result), flush=True)
            failed |= bool(result["problems"])
    sys.exit(failed)
