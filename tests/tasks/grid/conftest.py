import pytest
import torch

from repdiag import tasks
from repdiag.runs.training.devices import seeded


@pytest.fixture
def tiny():
    return {"task": "grid", "images_per_cell": 8, "image_size": 16, "width": 4, "steps": 3, "snapshots": 2}


@pytest.fixture
def build(tiny):
    def build(device="cpu", **options):
        with seeded(torch.device("cpu"), 0):
            return tasks.build(tasks.parse_config(tiny | options), torch.device(device))

    return build
