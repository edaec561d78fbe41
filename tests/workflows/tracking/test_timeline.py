"""The rules for time, one at a time."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.runs.manifest import JOURNAL
from repdiag.workflows.tracking.schedule import Schedule
from repdiag.workflows.tracking.weights import hash_weights

pytestmark = pytest.mark.filterwarnings(
    "ignore", "error:.*(restart|no longer|changed|control):repdiag.RepdiagWarning"
)
IDS = torch.cartesian_prod(torch.arange(4), torch.arange(4))
DATA = repdiag.Compositions(None, IDS + torch.tensor([10, 20]), IDS)


class Training:
    """Each version of the weights differs from the others in a single row of a large table."""

    def __init__(self, out, version=0):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Embedding(500, 4), nn.Flatten(), nn.BatchNorm1d(8), nn.Tanh())
        self.become(version)
        self.tracker = repdiag.Tracker(self.model, DATA, "3", out=out)

    def become(self, version):
        self.model[0].weight.data[11] = version / 100

    def record(self, *steps):
        for step in steps:
            self.become(step)
            self.tracker.record(step)
        return self


def codes_of(run, step):
    return run.codes(step).whole["3"]


def test_loading_the_best_checkpoint_to_test_it_drops_nothing(tmp_path):
    training = Training(tmp_path).record(0, 1)
    best = training.tracker.state_dict()
    training.record(2, 3).become(1)
    training.tracker.load_state_dict(best)
    with pytest.warns(RepdiagWarning, match=r"changed after step 3.*weights of step 1.*record\(4\)"):
        assert training.tracker.finish().steps == (0, 1, 2, 3)


@pytest.mark.parametrize(("version", "steps"), [(1, (0, 1, 2, 3, 4)), (9, (0, 1, 4))])
def test_a_record_after_the_last_step_drops_steps_only_if_training_went_on(tmp_path, version, steps):
    training = Training(tmp_path).record(0, 1)
    best = training.tracker.state_dict()
    training.record(2, 3).become(version)
    training.tracker.load_state_dict(best)
    training.tracker.record(4)
    assert training.tracker.finish().steps == steps


def test_a_step_recorded_just_after_its_checkpoint_is_kept(tmp_path):
    training = Training(tmp_path).record(0)
    training.become(2)
    state = training.tracker.state_dict()
    training.record(2, 3)
    resumed = Training(tmp_path)
    resumed.tracker.load_state_dict(state)
    assert resumed.record(4).tracker.finish().steps == (0, 2, 4)


def test_a_trained_step_0_leaves_the_untrained_one_as_the_control(tmp_path):
    untrained = codes_of(Training(tmp_path / "plain").record(0).tracker.finish(), 0)
    training = Training(tmp_path / "run").record(0)
    training.become(7)
    training.tracker.record(0)
    resumed = Training(tmp_path / "run")
    resumed.tracker.load_state_dict(training.tracker.state_dict())
    run = resumed.record(8).tracker.finish()
    assert run.steps == (0, 8)
    np.testing.assert_array_equal(codes_of(run, run.untrained_step), untrained)
    assert not np.array_equal(codes_of(run, 0), untrained)


def test_a_training_that_recorded_a_step_twice_is_recognised_when_it_is_repeated(tmp_path):
    for _ in range(2):
        training = Training(tmp_path).record(0, 1)
        training.become(5)
        training.tracker.record(1)
        assert training.tracker.finish().steps == (0, 1)


def test_changed_statistics_are_pointed_out_but_cost_no_control(tmp_path):
    training = Training(tmp_path)
    training.model(DATA.whole)
    training.record(0).model(DATA.whole)
    with pytest.warns(RepdiagWarning, match="batch norm's statistics, changed after step 0"):
        assert training.tracker.finish().untrained_step == 0


@pytest.mark.parametrize("change", ["none", "cast", "statistics", "NaN"])
def test_a_new_tracker_that_only_finishes_notices_changed_statistics(tmp_path, change):
    Training(tmp_path).record(0, 1)
    resumed = Training(tmp_path, version=1)
    if change == "none":
        assert resumed.tracker.finish().evaluation().facts("changed_after") is None
    elif change == "cast":
        resumed.model.bfloat16()
        assert resumed.tracker.finish().evaluation().facts("changed_after") is None
    else:
        resumed.model[2].running_mean += 0.2 if change == "statistics" else torch.nan
        with pytest.warns(RepdiagWarning, match="batch norm's statistics, changed after step 1"):
            resumed.tracker.finish()


def test_a_late_record_reads_and_writes_no_more_than_an_early_one(tmp_path, monkeypatch):
    training = Training(tmp_path).record(0, 1)
    manifest = (tmp_path / "run.json").stat()
    journal = (tmp_path / JOURNAL).read_bytes()
    looked_at = []
    with monkeypatch.context() as patch:
        for owner, name in ((os, "scandir"), (os, "listdir"), (Path, "read_bytes")):
            real = getattr(owner, name)
            patch.setattr(owner, name, lambda path, real=real: looked_at.append(str(path)) or real(path))
        training.record(2, 3, 4)
    assert not [path for path in looked_at if str(tmp_path) in path]
    assert (tmp_path / "run.json").stat().st_ino == manifest.st_ino
    added = (tmp_path / JOURNAL).read_bytes().removeprefix(journal).splitlines()
    assert [len(json.loads(line)["added"]) for line in added] == [1, 1, 1]


def test_half_a_line_is_a_kill_and_a_garbled_line_is_damage(tmp_path):
    Training(tmp_path).record(0, 1, 2)
    path = tmp_path / JOURNAL
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"dropped", b"dripped", 1))
    with pytest.raises(InputError, match=f"Line 1 of .*{JOURNAL} is damaged"):
        Training(tmp_path)
    path.write_bytes(whole[:-30])
    Training(tmp_path, version=1).record(2)
    assert Training(tmp_path, version=2).tracker.finish().steps == (0, 1, 2)


@pytest.mark.parametrize("earlier", [(0,), (0, 1)])
def test_ctrl_c_between_a_steps_line_and_its_file_loses_nothing(tmp_path, monkeypatch, earlier):
    training = Training(tmp_path).record(*earlier)
    training.become(50)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("repdiag.runs.journal.Journal._apply", interrupt)
        with pytest.raises(KeyboardInterrupt):
            training.tracker.record(1)
    expected = repdiag.encode(training.model, DATA.whole, "3")["3"]
    run = training.record(2).tracker.finish()
    np.testing.assert_array_equal(codes_of(run, 1), expected)
    assert run.steps == (0, 1, 2)


def test_a_tracker_can_be_sent_to_another_process(tmp_path):
    training = Training(tmp_path).record(0)
    sent = pickle.loads(pickle.dumps(training.tracker))
    sent.record(1)
    assert sent.finish().steps == (0, 1)


def test_the_best_checkpoint_may_be_cast_before_it_is_recorded(tmp_path):
    training = Training(tmp_path).record(0, 1)
    best = training.tracker.state_dict()
    training.record(2, 3).become(1)
    training.tracker.load_state_dict(best)
    training.model.bfloat16()
    training.tracker.record(4)
    assert training.tracker.finish().steps == (0, 1, 2, 3, 4)


@pytest.mark.parametrize(("version", "steps"), [(1, (0, 1, 2, 3, 4)), (9, (0, 1, 4))])
def test_the_sampled_hash_of_format_2_tells_whether_training_went_on(tmp_path, monkeypatch, version, steps):
    def only_the_sample(model, **options):
        return hash_weights(model, **options)[-1:]

    with monkeypatch.context() as patch:
        patch.setattr("repdiag.workflows.tracking.tracker.hash_weights", only_the_sample)
        training = Training(tmp_path).record(0, 1)
        best = training.tracker.state_dict()
        training.model[0].weight.data[0] += 1  # a row that is sampled
        training.record(2, 3)
    resumed = Training(tmp_path, version=1)
    resumed.model[0].weight.data[0] += version - 1
    resumed.model[2].running_mean += 0.01  # so that the codes do not repeat
    resumed.tracker.load_state_dict(best | {"weights": best["weights"][0]})
    resumed.tracker.record(4)
    assert resumed.tracker.finish().steps == steps


def test_a_callback_leaves_a_best_model_that_was_recorded_by_hand(tmp_path, recwarn):
    training = Training(tmp_path)
    schedule, logged = Schedule(training.tracker, None), []
    schedule.begin(training.model, 0, {}, logged.append, will_train=True)
    training.become(1)
    schedule.after_epoch(1, logged.append)
    training.record(2)
    schedule.end(1, logged.append)
    assert not [warning for warning in recwarn if "Tracking failed" in str(warning.message)]
    assert training.tracker.finish().steps == (0, 1, 2)
