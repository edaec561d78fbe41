import os
import signal

import pytest
import torch
from torch import nn

from repdiag import InputError, TrainingError
from repdiag.runs.interrupts import Interrupted
from repdiag.runs.training import loop
from repdiag.runs.training.cache import train_once
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, run_stage
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage

CONTEXT = Context(seed=0, device=torch.device("cpu"))


def make_stage(on_step=lambda step: 1.0):
    """Four steps with every kind of state: dropout, batch norm, channels-last weights, a schedule."""
    with seeded(CONTEXT.device, "init"):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Conv2d(4, 1, 3))
    model.to(memory_format=torch.channels_last)

    def loss(step):
        return {"loss": on_step(step) * (model(torch.randn(8, 3, 6, 6)) - 1).square().mean()}

    return Stage("toy", 4, model, [Objective(AdamW(model.parameters(), 0.01), loss, clip_norm=1.0)])


def same_weights(one, other):
    return all(
        torch.equal(a, b) for a, b in zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    )


@pytest.fixture
def undisturbed(tmp_path):
    stage = make_stage()
    return stage.modules, run_stage(stage, CONTEXT, tmp_path / "unused")


def test_two_steps_a_crash_and_two_more_equal_four(tmp_path, monkeypatch, undisturbed):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        run_stage(make_stage(lambda step: 1 / (step != 2)), CONTEXT, tmp_path / "resume")
    taken = []
    resumed = make_stage(lambda step: taken.append(step) or 1.0)
    assert run_stage(resumed, CONTEXT, tmp_path / "resume") == undisturbed[1]
    assert taken == [2, 3]
    assert same_weights(resumed.modules, undisturbed[0])


def test_another_seed_gives_other_weights(tmp_path, undisturbed):
    stage = make_stage()
    run_stage(stage, Context(1, CONTEXT.device), tmp_path / "resume")
    assert not same_weights(stage.modules, undisturbed[0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_under_way(tmp_path, undisturbed, number):
    previous = signal.signal(number, signal.default_int_handler)  # a background job would ignore SIGINT
    try:
        with pytest.raises(Interrupted, match="repeat the same command"):
            run_stage(
                make_stage(lambda step: (step == 1 and os.kill(os.getpid(), number)) or 1.0),
                CONTEXT,
                tmp_path / "r",
            )
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, previous)
    taken = []
    resumed = make_stage(lambda step: taken.append(step) or 1.0)
    run_stage(resumed, CONTEXT, tmp_path / "r")
    assert taken == [2, 3]
    assert same_weights(resumed.modules, undisturbed[0])


def test_a_nan_is_an_error_and_the_last_good_state_stays(tmp_path, monkeypatch, undisturbed):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(TrainingError, match="NaN or infinite at step 3"):
        run_stage(make_stage(lambda step: torch.nan if step == 2 else 1.0), CONTEXT, tmp_path / "resume")
    resumed = make_stage()
    run_stage(resumed, CONTEXT, tmp_path / "resume")
    assert same_weights(resumed.modules, undisturbed[0])


def test_pauses_come_in_eval_mode_and_change_nothing(tmp_path, undisturbed):
    stage, seen = make_stage(), []

    def look(step):
        seen.append((step, stage.modules.training))
        stage.modules(torch.randn(2, 3, 6, 6))

    run_stage(stage, CONTEXT, tmp_path / "resume", pauses={0, 2, 4}, on_pause=look)
    assert seen == [(0, False), (2, False), (4, False)]
    assert same_weights(stage.modules, undisturbed[0])


def test_the_cache_trains_once_for_each_key_and_notices_damage(tmp_path, monkeypatch, undisturbed):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))

    def fetch(key):
        taken = []
        stage = make_stage(lambda step: taken.append(step) or 1.0)
        train_once("toy", stage.modules, lambda: stage, CONTEXT, key)
        assert same_weights(stage.modules, undisturbed[0])
        return len(taken)

    assert [fetch({"recipe": 1}), fetch({"recipe": 1}), fetch({"recipe": 2})] == [4, 0, 4]
    for path in cache_folder().glob("*/weights.safetensors"):
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match=r"altered\. Delete it"):
        fetch({"recipe": 1})
