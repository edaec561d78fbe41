"""The GPUs here are mocks."""

import io
import json

import pytest
import torch

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.runs.executors import gpus
from repdiag.runs.executors.gpus import Gpu, place_workers, visible_gpus

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")


@pytest.fixture
def machine(monkeypatch):
    """Takes the cores, and for each GPU its free GiB or its fault."""

    def make(cores, *cards):
        found = [
            Gpu(str(k), card, 0) if isinstance(card, str) else Gpu(str(k), None, card * 2**30)
            for k, card in enumerate(cards)
        ]
        monkeypatch.setattr("joblib.cpu_count", lambda: cores)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(gpus, "survey", lambda bf16: found)

    return make


@pytest.mark.parametrize(
    ("cores", "threads", "cards", "device", "expected"),
    [
        (16, 1, [80], "auto", "0" * 16),
        (16, 4, [80, 80], "auto", "0101"),
        (16, 1, [6], "cuda", "0000"),
        (16, 1, [6], None, "0000"),
        (6, 1, [2, 80, 1], "auto", "011111"),
        (4, 1, [0, 1], "cuda", "1"),
        (16, 1, [80], "cpu", ""),
        (16, 1, [], "auto", ""),
    ],
)
def test_workers_share_gpus_up_to_their_memory_and_the_cores(
    machine, cores, threads, cards, device, expected
):
    machine(cores, *cards)
    placed = place_workers({device}, workers=None, threads=threads)
    assert placed == ("cuda" if expected else "cpu", list(expected))


def test_auto_does_not_give_up_workers_for_a_gpu(machine):
    machine(16, 6)
    with pytest.warns(RepdiagWarning, match="takes 16 workers where the GPUs' free memory takes 4"):
        assert place_workers({"auto"}, workers=None, threads=1) == ("cpu", [])
    assert place_workers({"auto"}, workers=2, threads=1)[0] == "cuda"


def test_a_faulty_gpu_gets_no_worker(machine):
    machine(2, "has no kernels", 80)
    with pytest.warns(RepdiagWarning, match="GPU 0 has no kernels"):
        assert place_workers({"auto"}, workers=None, threads=1) == ("cuda", ["1", "1"])
    machine(2, "has no kernels")
    with pytest.warns(RepdiagWarning, match="GPU 0 has no kernels"):
        assert place_workers({"auto"}, workers=None, threads=1) == ("cpu", [])
    with pytest.raises(InputError, match="GPU 0 has no kernels"):
        place_workers({"cuda"}, workers=None, threads=1)
    machine(2)
    with pytest.raises(InputError, match="finds no CUDA device"):
        place_workers({"cuda"}, workers=None, threads=1)


def test_a_sweep_gives_its_choice_to_every_run(machine, monkeypatch, tmp_path):
    class Started(Exception):
        pass

    def run_locally(jobs, **options):
        raise Started([job.arguments["config"]["device"] for job in jobs], options["gpus"])

    machine(3, 80)
    monkeypatch.setattr("repdiag.workflows.study.sweep.run_locally", run_locally)
    with pytest.raises(Started) as started:
        repdiag.sweep({"seeds": [0, 1]}, out=tmp_path)
    assert started.value.args == (["cuda", "cuda"], ["0", "0", "0"])


def test_the_survey_tries_only_the_gpus_that_the_user_allows(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    monkeypatch.setattr(gpus, "fault_of", lambda device, bf16: "is old" if bf16 and device.index else None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (7, 9))
    monkeypatch.setattr("sys.stdin", io.StringIO("true"))
    gpus.main()
    assert json.loads(capsys.readouterr().out) == [["3", None, 7], ["5", "is old", 0]]


def test_the_survey_runs_in_a_process_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(gpus, "visible_gpus", lambda: ["only here"])
    assert gpus.survey(False) == []


@pytest.mark.cuda
def test_the_survey_of_real_gpus():
    found = gpus.survey(False)
    assert [gpu.name for gpu in found] == visible_gpus()
    assert any(gpu.fault is None and gpu.free_bytes > 0 for gpu in found)
