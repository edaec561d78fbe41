import runpy
from pathlib import Path

import pytest
import torch

import repdiag

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/check_gpu.py"))
TINY = ["--device", "cpu", "--tiny"]


def test_without_cuda_it_fails_at_once(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert SCRIPT["main"]([]) == 2
    assert "Nothing was checked: this needs a working CUDA device" in capsys.readouterr().err


def test_resuming_passes_only_if_the_run_goes_on_from_where_it_stopped(tmp_path, monkeypatch):
    assert "files identical" in SCRIPT["Checks"]("cpu", True, tmp_path / "sound").resumes("scan")
    monkeypatch.setattr("repdiag.runs.training.loop.save_checkpoint", lambda *arguments: None)
    with pytest.raises(SCRIPT["Failed"], match="from the first step"):
        SCRIPT["Checks"]("cpu", True, tmp_path / "forgetful").resumes("scan")


def test_a_run_that_does_not_repeat_fails_it_and_the_rest_goes_on(
    tiny_run, tiny_options, tmp_path, monkeypatch, capsys
):
    other = repdiag.train(out=tmp_path, he_reg=0.2, **tiny_options)
    checks = SCRIPT["Checks"]
    for name in ("main_job", "resumes", "sweep"):
        monkeypatch.setattr(checks, name, lambda *arguments: "left out")
    monkeypatch.setattr(checks, "repeats", lambda _: SCRIPT["require_same_files"](tiny_run.path, other.path))
    assert SCRIPT["main"](TINY) == 1
    failure, later = capsys.readouterr().out.split("FAILED: these differ: ")[1].split("\n", 1)
    assert "weights-splitter" in failure
    assert "weights-judge" not in failure
    assert "Wide HE" in later
