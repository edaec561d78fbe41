import json
import math
import random
import shutil

import matplotlib as mpl
import numpy as np
import pytest
import torch

import repdiag
from repdiag import InputError, TrainingError, tasks
from repdiag.runs.training import cache, loop
from repdiag.runs.training.names import run_name
from repdiag.runs.writer import open_run
from repdiag.tasks.relational import pretraining
from repdiag.tasks.relational.task import Relational
from repdiag.workflows.study.sweep import plan_sweep


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_an_empty_cache_gives_the_same_bytes_and_leaves_global_state_alone(
    tiny_run, tiny_options, tmp_path, monkeypatch
):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(123)

    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            mpl.rcParams.copy(),
        )

    before = state()
    run = repdiag.train(out=tmp_path / "run", he_reg=0.1, **tiny_options)
    assert state() == before
    assert contents(run.path) == contents(tiny_run.path)


def test_another_config_is_refused_with_the_difference(tiny_run, tiny_options):
    before = contents(tiny_run.path)
    with pytest.raises(InputError, match=r"he_reg is 0\.1 there and 1\.0 here"):
        repdiag.train(out=tiny_run.path, he_reg=1, **tiny_options)
    repdiag.train(out=tiny_run.path, he_reg=0.1, **tiny_options | {"device": "auto"})
    assert contents(tiny_run.path) == before


def test_an_option_added_later_counts_only_when_it_is_used(tiny_run, tiny_options, tmp_path):
    folder = shutil.copytree(tiny_run.path, tmp_path / "old")
    manifest = json.loads((folder / "run.json").read_text())
    del manifest["config"]["train_weaver"]
    (folder / "run.json").write_text(json.dumps(manifest))
    assert repdiag.train(out=folder, he_reg=0.1, **tiny_options).steps == (0, 2, 4)
    with pytest.raises(InputError, match="train_weaver is False there and True here"):
        repdiag.train(out=folder, he_reg=0.1, train_weaver=True, **tiny_options)


def test_a_loss_that_overflows_fails_the_run_and_spares_the_cache(tiny_run, tiny_options, tmp_path):
    with pytest.raises(TrainingError, match="NaN or infinite at step 1"):
        repdiag.train(out=tmp_path / "bad", he_reg=1e300, **tiny_options)
    with pytest.raises(InputError, match=r"failed.*NaN"):
        repdiag.analyze(tmp_path / "bad")
    again = repdiag.train(out=tmp_path / "good", he_reg=0.1, **tiny_options)
    assert contents(again.path) == contents(tiny_run.path)


def test_a_run_does_not_resume_against_another_judge(tiny_options, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Relational, "evaluate", lambda task: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            repdiag.train(out=tmp_path / "run", config=tiny_options)
    with monkeypatch.context() as patch:
        patch.setenv("REPDIAG_CACHE", str(tmp_path / "another cache"))
        patch.setattr(pretraining, "_BLENDS", 8)  # stands for another machine's rounding
        with pytest.raises(InputError, match="other cached networks"):
            repdiag.train(out=tmp_path / "run", config=tiny_options)
    assert len(repdiag.train(out=tmp_path / "run", config=tiny_options).history) == 4


def test_a_run_keeps_its_networks_on_another_device_and_a_new_run_does_not_take_them(
    tiny_run, tiny_options, tmp_path, monkeypatch
):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    options, entry_folder = tiny_options | {"he_reg": 0.1}, cache.entry_folder
    with monkeypatch.context() as patch:  # stands for a GPU: its own entries, with other weights
        patch.setattr(cache, "entry_folder", lambda name, key, kind: entry_folder(name, key, "cuda"))
        patch.setattr(pretraining, "_BLENDS", 8)
        patch.setattr(Relational, "evaluate", lambda task: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            repdiag.train(out=tmp_path / "moved", **options)
    judge = "weights-judge.safetensors"
    new = repdiag.train(out=tmp_path / "new", **options)
    moved = repdiag.train(out=tmp_path / "moved", **options)
    assert contents(tiny_run.path)[judge] == contents(new.path)[judge] != contents(moved.path)[judge]
    assert len(list((tmp_path / "cache").iterdir())) == 6


def test_a_run_that_runs_out_of_memory_says_so_and_begins_again_with_smaller_batches(tiny_options, tmp_path):
    with pytest.raises(TrainingError, match="ran out of memory"):
        repdiag.train(out=tmp_path / "run", batch_size=10**17, **tiny_options)
    with pytest.raises(InputError, match="failed: The device ran out of memory"):
        repdiag.load(tmp_path / "run")
    with pytest.raises(InputError, match="seed is 0 there"):
        repdiag.train(out=tmp_path / "run", batch_size=4, **tiny_options | {"seed": 1})

    repdiag.train(out=tmp_path / "run", batch_size=4, **tiny_options)
    repdiag.train(out=tmp_path / "fresh", batch_size=4, **tiny_options)
    assert (tmp_path / "run/run.json").read_text() == (tmp_path / "fresh/run.json").read_text()
    with pytest.raises(InputError, match="batch_size is 4 there"):
        repdiag.train(out=tmp_path / "run", batch_size=2, **tiny_options)


def test_default_folders_are_named_from_the_options(tmp_path):
    def name(**options):
        return run_name(tasks.parse_config(options), tmp_path)

    assert name() == "relational-seed=0"
    assert (
        name(split="primitives", he_reg=0.1, seed=3, device="cpu")
        == "relational-he_reg=0.1-split=primitives-seed=3"
    )
    assert len({name(), name(relation="<"), name(heldout_pairs="8,3"), name(heldout_pairs="8,3 7,2")}) == 4


@pytest.mark.parametrize(
    ("config", "grid"),
    [
        ({"relation": "minus"}, {"steps": [200, 400]}),
        ({"relation": "compare"}, {"train_pairs": [41, 90]}),
        ({"heldout_pairs": "7,3"}, {"train_pairs": [41, 44]}),
        ({"task": "scan", "grammar": "full"}, {"steps": [800, 801], "layers": [2, 3]}),
    ],
)
def test_a_value_that_is_another_setting_s_default_has_its_own_folder(tmp_path, config, grid):
    plan = plan_sweep({"seeds": [0], "config": config, "grid": grid}, tmp_path)
    assert len(plan.runs) == math.prod(map(len, grid.values()))


def test_a_run_keeps_the_shorter_name_that_format_1_gave_it(tmp_path):
    options = {"heldout_pairs": "7,3", "train_pairs": 41}
    config = tasks.parse_config(options)
    short = run_name(tasks.parse_config({"heldout_pairs": "7,3"}), tmp_path)
    assert run_name(config, tmp_path) != short
    with open_run(tmp_path / short, config.model_dump(mode="json")) as writer:
        writer.update(status="training")
    assert run_name(config, tmp_path) == short
    with pytest.raises(InputError, match="would share"):
        plan_sweep(
            {"seeds": [0], "config": {"heldout_pairs": "7,3"}, "grid": {"train_pairs": [41, 44]}}, tmp_path
        )


def test_tensorboard_gets_the_history(tiny_options, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = repdiag.train(out=tmp_path, tensorboard=True, **tiny_options)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(run.history["loss"].tolist())


@pytest.mark.cuda
@pytest.mark.parametrize("bf16", [False, True])
def test_the_whole_job_on_cuda(tiny_options, tmp_path, monkeypatch, bf16):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))
    options = tiny_options | {"device": "cuda", "bf16": bf16, "teacher": "two-stage", "he_reg": 0.1}
    run = repdiag.train(out=tmp_path / "run", **options)
    assert run.manifest.device == torch.cuda.get_device_name()
    assert not torch.are_deterministic_algorithms_enabled()
    assert repdiag.analyze(run).summary["diagnostics"]["he"] > 0
