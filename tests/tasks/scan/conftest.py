import pytest
import torch

from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.task import build


@pytest.fixture(scope="session")
def tiny():
    return {
        "task": "scan",
        "width": 16,
        "heads": 2,
        "batch_size": 8,
        "commands": 400,
        "steps": 8,
        "snapshots": 2,
    }


@pytest.fixture(scope="session")
def make_task(tiny):
    def make(device="cpu", **options):
        config = Config.parse(tiny | options)
        with seeded(torch.device("cpu"), config.seed, "build"):
            return build(config, torch.device(device))

    return make


@pytest.fixture(scope="session")
def fit():
    def steps(task, device="cpu"):
        context = Context(task.config.seed, torch.device(device), task.config.bf16)
        task.model.train()
        logged = [take_step(task.stage, step, context) for step in range(task.stage.steps)]
        task.model.eval()
        return logged

    return steps
