"""The GPUs here are mocks: their trial runs on the CPU, with one operation broken."""

import contextlib
import os

import pytest
import torch
from torch.nn import functional as F

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.runs.training import devices
from repdiag.runs.training.devices import deterministic, resolve_device

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


def raising(error):
    def operation(*arguments, **options):
        raise error

    return operation


def wrong_backward(maps, *arguments, batch_norm=F.batch_norm, **options):
    """The right output, with a gradient that is read in the wrong memory layout."""
    maps.register_hook(lambda gradient: gradient.permute(0, 2, 3, 1).reshape(gradient.shape))
    return batch_norm(maps, *arguments, **options)


FAULTS = {
    "no kernel image": (F, "conv2d", raising(RuntimeError("CUDA error: no kernel image is available\nMore"))),
    "solve_ex": (torch.linalg, "solve_ex", raising(NotImplementedError("aten::_linalg_solve_ex.result"))),
    "gradient through batch norm wrong": (F, "batch_norm", wrong_backward),
    "convolution with batch norm wrong": (F, "conv2d", lambda *a, conv=F.conv2d: conv(*a) * torch.nan),
}


@pytest.fixture
def gpu(monkeypatch):
    def install(kind, fault=None):
        def trial(device, bf16, real=devices._trial):
            with monkeypatch.context() as patch:
                if fault and device != CPU:
                    patch.setattr(*fault)
                return real(CPU, bf16)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        monkeypatch.setattr(devices, "_trial", trial)

    return install


def settings():
    return {
        "mode": torch.get_deterministic_debug_mode(),
        "benchmark": torch.backends.cudnn.benchmark,
        "fill": torch.utils.deterministic.fill_uninitialized_memory,
        "fused attention": torch.backends.cuda.mem_efficient_sdp_enabled(),
        "workspace": os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    }


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_sound_card_is_chosen_and_its_trial_leaves_no_trace(gpu, bf16, mode):
    gpu("cuda")
    before = settings(), torch.get_rng_state().tolist()
    with mode():
        assert resolve_device("auto", bf16=bf16) == resolve_device("cuda", bf16=bf16) == CUDA
    assert (settings(), torch.get_rng_state().tolist()) == before


@pytest.mark.parametrize("reason", FAULTS)
def test_auto_says_why_it_passes_over_a_card(gpu, reason):
    gpu("cuda", FAULTS[reason])
    with pytest.warns(RepdiagWarning, match=f"on the CPU, because .*{reason}"):
        assert resolve_device("auto") == CPU
    assert resolve_device("cpu") == CPU


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("reason", FAULTS)
def test_a_faulty_device_that_is_asked_for_is_refused(gpu, kind, reason):
    gpu(kind, FAULTS[reason])
    with pytest.raises(InputError, match=f"{reason}.*--device cpu"):
        resolve_device(kind)


def test_a_card_without_bfloat16_is_passed_over_only_when_that_is_needed(gpu):
    gpu("cuda", (torch, "autocast", raising(RuntimeError("Current CUDA Device does not support bfloat16."))))
    assert resolve_device("auto") == CUDA
    with pytest.warns(RepdiagWarning, match="does not support bfloat16"):
        assert resolve_device("auto", bf16=True) == CPU


def test_mps_is_used_only_when_it_is_asked_for(gpu):
    gpu("mps")
    with pytest.warns(RepdiagWarning, match="not on MPS.*batch norm"):
        assert resolve_device("auto") == CPU
    assert resolve_device("mps") == torch.device("mps")


def test_deterministic_mode_is_for_cuda_alone_and_ends_even_with_an_error(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = settings()
    with deterministic(CPU):
        assert settings() == before
    with contextlib.suppress(KeyError), deterministic(CUDA):
        inside = settings()
        raise KeyError
    assert inside == dict.fromkeys(before, False) | {"mode": 1, "workspace": ":4096:8"}
    assert settings() == before


def test_the_callers_stricter_settings_stand(monkeypatch, request):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    request.addfinalizer(lambda: torch.set_deterministic_debug_mode(0))
    torch.set_deterministic_debug_mode("error")
    with deterministic(CUDA):
        inside = settings()
    for found in (inside, settings()):
        assert (found["mode"], found["workspace"]) == (2, ":16:8")


@pytest.mark.filterwarnings("default")
def test_cached_networks_and_the_run_itself_train_in_deterministic_mode(tiny_options, tmp_path, monkeypatch):
    from repdiag.runs.training import loop

    def take_step(stage, *arguments, real=loop.take_step):
        modes[stage.name] = torch.are_deterministic_algorithms_enabled()
        return real(stage, *arguments)

    modes = {}
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("repdiag.workflows.train.deterministic", lambda device: deterministic(CUDA))
    monkeypatch.setattr(loop, "take_step", take_step)
    repdiag.train(out=tmp_path / "run", **tiny_options)
    assert list(modes.values()) == [True] * 4
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.cuda
def test_a_real_card_passes_its_trial():
    assert devices.fault_of(CUDA) is None
    assert devices.fault_of(CUDA, bf16=torch.cuda.is_bf16_supported()) is None
