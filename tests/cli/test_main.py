import io
import json
import os
import subprocess
import sys

import pytest
import torch

import repdiag
from repdiag import tasks
from repdiag.cli.main import COMMANDS, main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--teacher", "strict"], "teacher cannot be 'strict': it must be 'pedagogical', "),
        (["train", "--he-reg", "-1"], "he_reg cannot be '-1': it must be greater than or equal to 0"),
        (["train", "--he-reg", "nan"], "finite"),
        (["train", "--techer", "adversarial"], "Did you mean '--teacher'"),
        (["train", "--task", "relation"], "Did you mean 'relational'"),
        (["train", "--train-pairs", "42"], "allows 8 to 41"),
        (["train", "--config", "missing.toml"], "Cannot read missing.toml"),
        (["train", "--data", "mnist", "--data-dir", "nowhere"], "nowhere has no train-images"),
        (["train", "--device", "cuda"], "finds no CUDA device"),
        (["analyze", "."], "no run"),
        (["analyze", "nowhere"], "nowhere does not exist"),
        (["analyze"], "required: path"),
        (["analyse", "."], "Did you mean 'analyze'"),
    ],
)
def test_a_mistake_is_two_lines_at_most_and_leaves_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err
    assert len(err.splitlines()) <= 2
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_flags_override_the_file_and_json_stands_alone(tiny_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "options.toml").write_text('relation = "<"\nhe_reg = 2\nheldout_pairs = [[3, 8]]\n')
    assert main(["train", "--config", "options.toml", "--he-reg", "0.5", "--json", *tiny_flags]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert "splitter" in err
    assert repdiag.load(result["path"]).config == result["config"]
    assert {"relation": "<", "he_reg": 0.5, "heldout_pairs": ["3<8"]}.items() <= result["config"].items()


def test_a_misspelt_key_gets_the_nearest(tmp_path, capsys):
    (tmp_path / "options.toml").write_text("train_pair = 22\n")
    assert main(["train", "--config", str(tmp_path / "options.toml")]) == 2
    assert "Did you mean 'train_pairs'" in capsys.readouterr().err


def test_help_imports_no_torch():
    calls = [["--help"], ["--version"], *([name, "--help"] for name in COMMANDS)]
    calls += [["train", "--task", task, "--help"] for task in tasks.TASKS]
    script = (
        "import contextlib, sys\nfrom repdiag.cli.main import main\n"
        f"for call in {calls}:\n    with contextlib.suppress(SystemExit): main(call)\n"
        "sys.exit(str({'torch', 'pandas', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.strip() == "set()"
    assert done.stdout.count("usage: repdiag") == len(calls) - 1
    assert f"repdiag {repdiag.__version__}" in done.stdout


def test_output_survives_a_narrow_encoding(monkeypatch):
    monkeypatch.setattr("repdiag.cli.analyze.run", lambda args: ({}, "R² and ρ"))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["analyze", "anything"]) == 0
    sys.stdout.seek(0)
    assert sys.stdout.read() == "R² and ?\n"


def test_a_closed_pipe_gives_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "repdiag", "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_opening_a_run_imports_no_large_library():
    modules = "repdiag.cli.main, repdiag.runs.writer, repdiag.workflows.load, repdiag.core.progress"
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"torch", "pandas", "scipy", "matplotlib", "tqdm"} & set(loaded.stdout.split())
