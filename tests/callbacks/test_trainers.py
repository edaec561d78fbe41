"""The callbacks in the real trainers."""

import importlib

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import repdiag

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
