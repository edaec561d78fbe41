"""The callbacks in the real trainers."""

import contextlib
import importlib
import json
import re
import warnings

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import repdiag
from repdiag.report.run.findings import words_of

pytestmark = pytest.mark.filterwarnings(
    "ignore", "error:.*(restart|no longer|changed):repdiag.RepdiagWarning"
)
IDS = torch.cartesian_prod(torch.arange(4), torch.arange(4))
INPUTS = nn.functional.one_hot(IDS).flatten(1).float()
ROWS = [{"x": x, "labels": y} for x, y in zip(INPUTS, IDS.max(1).values, strict=True)]
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x, labels):
        return {"loss": nn.functional.cross_entropy(self.body(x), labels)}


def track(model, out):
    return repdiag.Tracker(model.body, repdiag.Compositions(None, INPUTS, IDS), "1", out=out)


def curve(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def he(run):
    return dict(zip(run.history["step"], run.history["he@1"], strict=True))


@pytest.mark.parametrize(
    ("package", "every", "steps"),
    [("lightning.pytorch", None, (0, 4, 8, 12)), ("pytorch_lightning", 5, (0, 4, 5, 10, 12))],
)
def test_lightning_logs_and_resumes_from_its_checkpoint(tmp_path, package, every, steps):
    pl = importlib.import_module(package)
    callback = importlib.import_module(f"repdiag.callbacks.{package.partition('.')[0]}").TrackerCallback

    class Module(Net, pl.LightningModule):
        def training_step(self, batch):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    def fit(version, checkpoint=None, *, other=False):
        model = Module()
        tracker = track(Module() if other else model, tmp_path)
        saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
        logger = pl.loggers.TensorBoardLogger(tmp_path, "", version)
        hooks = [callback(tracker, every=every), saver]
        trainer = pl.Trainer(max_epochs=3, accumulate_grad_batches=2, logger=logger, callbacks=hooks, **QUIET)
        trainer.fit(model, torch.utils.data.DataLoader(ROWS, 2), ckpt_path=checkpoint)
        return tracker

    fit("first")
    run = fit("second", tmp_path / "step=4.ckpt").finish()
    assert (run.steps, run.untrained_step) == (steps, 0)
    assert curve(tmp_path / "first", "he/1") | curve(tmp_path / "second", "he/1") == pytest.approx(he(run))
    assert len(set(he(run).values())) == len(steps)
    with pytest.raises(repdiag.InputError, match="not the one that is being trained"):
        fit("third", other=True)


def test_hugging_face_logs_beside_the_loss_and_resumes_from_its_checkpoint(tmp_path):
    from transformers import Trainer, TrainingArguments

    from repdiag.callbacks.transformers import TrackerCallback

    def fit(out, checkpoint=None, **options):
        model = Net()
        tracker = track(model, out)
        options |= {
            "max_steps": 7,
            "save_steps": 2,
            "logging_steps": 3,
            "learning_rate": 0.1,
            "use_cpu": True,
        }
        arguments = TrainingArguments(out, report_to="tensorboard", disable_tqdm=True, **options)
        trainer = Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS)
        trainer.add_callback(TrackerCallback(tracker, trainer, every=3))
        trainer.train(resume_from_checkpoint=checkpoint)
        return tracker, trainer.state.log_history

    _, logs = fit(tmp_path / "a")
    (events,) = (tmp_path / "a").rglob("events.*")
    assert [entry["step"] for entry in logs if "loss" in entry] == [3, 6]
    run = fit(tmp_path / "a", str(tmp_path / "a" / "checkpoint-4"))[0].finish()
    assert run.steps == (0, 3, 4, 6, 7)
    assert curve(events, "train/he/1") == pytest.approx({s: v for s, v in he(run).items() if s != 4})

    worst = {"metric_for_best_model": "loss", "greater_is_better": True}  # so that it goes back
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 2} | worst
    run = fit(tmp_path / "b", **best)[0].finish()
    assert run.steps == (0, 3, 6, 7, 8)


# What follows holds in every trainer. Each has a small driver with the same arguments.


class Lightning:
    def __init__(self, out):
        import lightning.pytorch as pl

        class Module(Net, pl.LightningModule):
            def training_step(self, batch):
                return self(**batch)["loss"]

            def test_step(self, batch):
                pass

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.5)

        self.pl, self.out, self.model = pl, out, Module()
        self.loader = torch.utils.data.DataLoader(ROWS, 2)

    def train(
        self, trackers, *, steps=6, every=2, resume=None, at_step=lambda step: None, others=(), **options
    ):
        from repdiag.callbacks.lightning import TrackerCallback

        callbacks = self.pl.callbacks
        hooks = [
            callbacks.LambdaCallback(on_train_batch_end=lambda trainer, *_: at_step(trainer.global_step))
        ]
        hooks += [TrackerCallback(tracker, every=every) for tracker in trackers]
        hooks += [
            *others,
            callbacks.ModelCheckpoint(self.out, "{step}", save_top_k=-1, every_n_train_steps=2),
        ]
        self.trainer = self.pl.Trainer(max_steps=steps, logger=False, callbacks=hooks, **QUIET, **options)
        self.trainer.fit(self.model, self.loader, ckpt_path=resume and self.checkpoint(resume))

    def checkpoint(self, step):
        return self.out / f"step={step}.ckpt"

    def rewrite_as_format_2(self, step):
        content = torch.load(self.checkpoint(step))
        *_, state = content.pop("repdiag.Tracker").values()
        content["callbacks"]["TrackerCallback"] = {"snapshots": state["snapshots"]}
        torch.save(content, self.checkpoint(step))


class HuggingFace:
    def __init__(self, out):
        self.out, self.model = out, Net()

    def train(self, trackers, *, steps=6, every=2, resume=None, at_step=lambda step: None, **options):
        import transformers

        from repdiag.callbacks.transformers import TrackerCallback

        class AtStep(transformers.TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                at_step(state.global_step)

        options |= {"max_steps": steps, "save_steps": 2, "learning_rate": 0.1, "use_cpu": True}
        arguments = transformers.TrainingArguments(self.out, report_to="none", disable_tqdm=True, **options)
        trainer = transformers.Trainer(self.model, arguments, train_dataset=ROWS, callbacks=[AtStep()])
        for tracker in trackers:
            trainer.add_callback(TrackerCallback(tracker, trainer, every=every))
        trainer.train(resume_from_checkpoint=resume and str(self.out / f"checkpoint-{resume}"))

    def rewrite_as_format_2(self, step):
        path = self.out / f"checkpoint-{step}" / "trainer_state.json"
        content = json.loads(path.read_text())
        saved = content["stateful_callbacks"]
        *_, state = [saved.pop(key) for key in list(saved) if key.startswith("repdiag")]
        saved["repdiag.Tracker"] = {"snapshots": state["snapshots"]}
        path.write_text(json.dumps(content))


in_every_trainer = pytest.mark.parametrize("driver", [Lightning, HuggingFace])


def at_sites(model, out, sites):
    data = repdiag.Compositions(None, INPUTS, IDS)
    return [repdiag.Tracker(model.body, data, site, out=out / site) for site in sites]


def assert_ends_on(run, model):
    torch.testing.assert_close(torch.tensor(run.codes().whole["1"]), model.body[:2](INPUTS))


@in_every_trainer
def test_two_trackers_resume_their_own_steps_even_if_moved_and_in_another_order(tmp_path, driver):
    first = driver(tmp_path)
    first.train(at_sites(first.model, tmp_path / "old", "12"))
    (tmp_path / "old").rename(tmp_path / "new")
    second = driver(tmp_path)
    trackers = at_sites(second.model, tmp_path / "new", "21")
    second.train(trackers, steps=9, every=9, resume=2)
    assert [tracker.finish().steps for tracker in trackers] == [(0, 2, 9)] * 2


@in_every_trainer
def test_a_checkpoint_saved_with_format_2_resumes_and_costs_no_other_tracker_its_steps(tmp_path, driver):
    first = driver(tmp_path)
    first.train(at_sites(first.model, tmp_path, "21"))
    first.rewrite_as_format_2(2)  # with room for the last Tracker's state alone
    second = driver(tmp_path)
    trackers = at_sites(second.model, tmp_path, "21")
    second.train(trackers, steps=9, every=9, resume=2)
    assert [tracker.finish().steps for tracker in trackers] == [(0, 2, 9)] * 2


@in_every_trainer
@pytest.mark.parametrize("resume", [2, 4])
def test_a_resume_with_nothing_left_to_train_drops_nothing(tmp_path, driver, resume):
    first = driver(tmp_path)
    first.train([track(first.model, tmp_path / "run")], steps=4)
    second = driver(tmp_path)
    tracker = track(second.model, tmp_path / "run")
    second.train([tracker], steps=resume, resume=resume)
    with contextlib.nullcontext() if resume == 4 else pytest.warns(match="weights of step 2"):
        assert tracker.finish().steps == (0, 2, 4)


@in_every_trainer
def test_a_failed_record_is_named_and_the_training_is_that_without_a_tracker(tmp_path, driver, monkeypatch):
    def fail(error):
        def function(*_, **__):
            raise error

        return function

    def at_step(step):
        monkeypatch.undo()
        if step == 2:
            monkeypatch.setattr("repdiag.runs.journal.os.fsync", fail(OSError(28, "No space left")))
        if step == 4:
            monkeypatch.setattr(tracked.model.body, "eval", fail(torch.OutOfMemoryError("Out of memory")))

    tracked = driver(tmp_path / "a")
    tracker = track(tracked.model, tmp_path / "run")
    with pytest.warns(repdiag.RepdiagWarning, match="training goes on") as caught:
        tracked.train([tracker], at_step=at_step)
    messages = " ".join(str(warning.message) for warning in caught)
    assert re.search("at step 2, .*No space left.*at step 4, .*Out of memory", messages)
    run = tracker.finish()
    assert run.steps == (0, 6)
    assert "These steps could not be recorded: 2, 4." in words_of(run.evaluation()).warnings
    untracked = driver(tmp_path / "b")
    untracked.train([])
    torch.testing.assert_close(tracked.model.state_dict(), untracked.model.state_dict(), rtol=0, atol=0)


@in_every_trainer
def test_what_is_wrong_from_the_start_is_refused_before_the_first_step(tmp_path, driver):
    steps, training = [], driver(tmp_path)
    with pytest.raises(repdiag.InputError, match="nowhere"):
        training.train(at_sites(training.model, tmp_path, ["nowhere"]), at_step=steps.append)
    tracker = track(training.model, tmp_path / "run")
    training.train([tracker], steps=2)
    with pytest.raises(repdiag.InputError, match="step 2 has been recorded"):  # its count begins again
        training.train([tracker], at_step=steps.append)
    assert not steps
    assert tracker.finish().steps == (0, 2)


def test_a_retry_with_smaller_batches_counts_again_and_keeps_the_untrained_control(tmp_path):
    failures = [torch.OutOfMemoryError("CUDA out of memory.")]

    def at_step(step):
        if step == 5 and failures:
            raise failures.pop()

    training = HuggingFace(tmp_path)
    untrained = training.model.body[:2](INPUTS).detach()
    tracker = track(training.model, tmp_path / "run")
    training.train([tracker], at_step=at_step, auto_find_batch_size=True)
    run = tracker.finish()
    assert (failures, run.steps) == ([], (0, 2, 4, 6))
    torch.testing.assert_close(torch.tensor(run.codes(run.untrained_step).whole["1"]), untrained)
    assert_ends_on(run, training.model)


def test_a_state_restored_by_hand_lasts_into_the_next_fit(tmp_path):
    from repdiag.callbacks.lightning import TrackerCallback

    first = Lightning(tmp_path)
    first.train([track(first.model, tmp_path / "run")])
    content = next(iter(torch.load(first.checkpoint(2))["repdiag.Tracker"].values()))
    checkpoint = torch.load(first.checkpoint(4))
    del checkpoint["repdiag.Tracker"]
    torch.save(checkpoint, first.checkpoint(4))
    second = Lightning(tmp_path)
    hook = TrackerCallback(track(second.model, tmp_path / "run"), every=9)
    hook.tracker.load_state_dict(content | {"snapshots": {"0": content["snapshots"]["0"]}, "weights": None})
    second.train([], steps=5, resume=4, others=[hook])
    assert hook.tracker.finish().steps == (0, 4, 5)  # without the state, step 2 would stay


def test_testing_an_earlier_checkpoint_drops_nothing_and_can_end_the_run(tmp_path):
    training = Lightning(tmp_path)
    tracker = track(training.model, tmp_path / "run")
    training.train([tracker])
    training.trainer.test(training.model, training.loader, ckpt_path=training.checkpoint(2), verbose=False)
    tracker.record(7)
    run = tracker.finish()
    assert run.steps == (0, 2, 4, 6, 7)
    np.testing.assert_array_equal(run.codes(7).whole["1"], run.codes(2).whole["1"])


def test_weights_that_a_later_callback_puts_in_are_the_last_record_also_when_repeated(tmp_path):
    for attempt in "ab":
        training = Lightning(tmp_path / attempt)
        tracker = track(training.model, tmp_path / "run")
        shrink = training.pl.callbacks.LambdaCallback(
            on_train_end=lambda _, m: m.body[0].weight.data.mul_(0.5)
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Tracking failed")
            training.train([tracker], others=[shrink])
        run = tracker.finish()
        assert run.steps == (0, 2, 4, 6)
        assert_ends_on(run, training.model)


def test_a_cast_by_the_trainer_leaves_step_0_as_the_control(tmp_path):
    training = Lightning(tmp_path)
    tracker = track(training.model, tmp_path / "run")
    training.train([tracker], steps=1, precision="bf16-true")
    assert tracker.finish().untrained_step == 0


def test_a_finished_run_is_not_taken_for_a_training_that_strays_from_it(tmp_path):
    first = Lightning(tmp_path / "a")
    tracker = track(first.model, tmp_path / "run")
    first.train([tracker], steps=2)
    tracker.finish()
    second = Lightning(tmp_path / "b")
    tracker = track(second.model, tmp_path / "run")
    with pytest.warns(repdiag.RepdiagWarning, match="at step 2, .*finished run of another training"):
        second.train([tracker], steps=2, at_step=lambda _: second.model.body[0].bias.data.add_(1))
    with pytest.raises(repdiag.InputError, match="its codes at step 2 are not these"):
        tracker.finish()
