"""A Tracker, driven through random lives of a training, against a simple model of its rules.

The model knows nothing of files or checksums. It names each state of the weights by a version, and keeps
{step: version}. Each life is lived twice, with a Tracker and without.
"""

import copy
import json
import os
import random
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag.report.run.findings import words_of
from repdiag.runs.journal import Journal

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
IDS = torch.cartesian_prod(torch.arange(3), torch.arange(3))
INPUTS = nn.functional.one_hot(IDS).flatten(1).float()
DATA = repdiag.Compositions(None, INPUTS, IDS)
EVENTS = {"train": 8, "record": 8, "save": 4, "load": 2, "fail": 2, "kill": 2, "resume": 1, "start": 0.3}


class Killed(BaseException):
    pass


def breaking(call, error):
    """Raise `error` at a sync to disk: call 0 is that of the codes, and 1 that of the journal."""
    calls = iter(range(100))

    def sync(_descriptor):
        if next(calls) == call:
            raise error

    return mock.patch.object(os, "fsync", sync)


@dataclass
class Saved:
    """A checkpoint. `had` is the model's view of `state`: the steps that the Tracker knew as its own."""

    weights: dict
    step: int
    version: int
    state: dict | None
    had: dict | None


class Rules:
    def __init__(self):
        self.run = {}
        self.begin(None)

    def begin(self, saved):
        """A new Tracker, or one that has loaded a state."""
        self.own = None if saved is None else saved.had
        self.saved = None if self.own is None else saved
        self.is_first = True

    def after_record(self, step, version):
        kept = {s: v for s, v in self.run.items() if s < step}
        if self.is_first and self.saved is not None:
            had = self.saved.had
            if not (version == self.saved.version and had.items() <= self.run.items()):
                following = min((s for s in self.run if s > max(had)), default=None)
                kept = {s: v for s, v in kept.items() if v == had.get(s, self.saved.version)}
                kept = {s: v for s, v in kept.items() if s in had or s == following}
        return kept | {step: version}

    def record(self, step, version):
        self.run = self.after_record(step, version)
        self.own, self.is_first = dict(self.run), False


class Life:
    """One user's training, through kills and restarts. Without a folder it has no Tracker."""

    def __init__(self, seed, folder):
        self.choices, self.folder = random.Random(seed), folder
        self.rules, self.checkpoints = Rules(), []
        self.codes = []  # by version, from the model itself
        torch.manual_seed(seed)
        self.start()

    def new_version(self):
        self.version = len(self.codes)
        with torch.no_grad():
            self.codes.append(copy.deepcopy(self.model).eval()[:4](INPUTS).numpy())

    def new_tracker(self):
        self.rules.begin(None)
        if self.folder:
            options = {"operator": "additive", "check": False}  # quick; the figures are tested elsewhere
            self.tracker = repdiag.Tracker(self.model, DATA, "3", out=self.folder, **options)

    def start(self):
        layers = [nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Tanh(), nn.Linear(6, 3)]
        self.model, self.step = nn.Sequential(*layers), 0
        self.new_version()
        self.new_tracker()
        self.record()

    def train(self):
        self.model.zero_grad()
        nn.functional.cross_entropy(self.model(INPUTS), IDS.max(1).values).backward()
        for parameter in self.model.parameters():
            parameter.data -= 0.3 * parameter.grad
        self.step += 1
        self.new_version()

    def record(self):
        self.rules.record(self.step, self.version)
        if self.folder:
            self.tracker.record(self.step)

    def save(self):
        state = json.loads(json.dumps(self.tracker.state_dict())) if self.folder else None
        weights = copy.deepcopy(self.model.state_dict())
        self.checkpoints.append(Saved(weights, self.step, self.version, state, self.rules.own))

    def load(self, *, with_state=True):
        if not self.checkpoints:
            return self.start()
        saved = self.choices.choice(self.checkpoints[-3:])
        self.model.load_state_dict(saved.weights)
        self.step, self.version = saved.step, saved.version
        if with_state:
            self.rules.begin(saved)
            if self.folder:
                self.tracker.load_state_dict(saved.state)

    def resume(self):
        self.new_tracker()
        self.load(with_state=self.choices.random() < 0.8)

    def fail(self):
        call = self.choices.randrange(2)
        if self.folder:
            with breaking(call, OSError(28, "No space")), pytest.raises(repdiag.InputError, match="No space"):
                self.tracker.record(self.step)

    def kill(self):
        call = self.choices.randrange(2)
        if self.folder:
            with breaking(call, Killed), pytest.raises(Killed):
                self.tracker.record(self.step)
        if call == 1:  # the journal has the line, though the files still have their waiting names
            self.rules.record(self.step, self.version)
        self.resume()

    def live(self):
        for event in self.choices.choices(list(EVENTS), list(EVENTS.values()), k=50):
            getattr(self, event)()
            if self.folder:
                assert list(Journal(self.folder, {}).steps) == sorted(self.rules.run), event
        ending = self.choices.choice(["as it is", "test the best", "record the best"])
        if ending != "as it is":
            self.load()
        if ending == "record the best":
            self.step = max(self.step, *self.rules.run) + 1
            self.record()
        return self.model.state_dict(), torch.get_rng_state()


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPDIAG_TEST_LIVES", 12))))
def test_the_run_has_the_steps_that_the_rules_keep_and_the_training_is_unchanged(tmp_path, seed):
    life = Life(seed, tmp_path)
    tracked = life.live()
    run = life.tracker.finish()
    torch.testing.assert_close(tracked, Life(seed, None).live(), rtol=0, atol=0)

    assert run.steps == tuple(sorted(life.rules.run))
    assert run.history["step"].tolist() == list(run.steps)
    for step, version in life.rules.run.items():
        np.testing.assert_allclose(run.codes(step).whole["3"], life.codes[version], atol=1e-6)
    ends_on_the_model = life.rules.run[run.steps[-1]] == life.version
    assert any("weights changed" in text for text in words_of(run.evaluation()).warnings) != ends_on_the_model
    assert {path.name for path in tmp_path.iterdir()} <= {*run.manifest.files, "run.json", ".lock"}
