"""What the recombination loss trains on, and what a run says of its forecast."""

import pytest
import torch

import repdiag
from repdiag import tasks
from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.grid import training
from repdiag.tasks.relational import objective
from repdiag.tasks.relational.networks import Splitter

CPU = torch.device("cpu")
GRID = {"task": "grid", "images_per_cell": 8, "image_size": 16, "width": 4, "steps": 12, "train_cells": 12}


def trained(options, module, name, monkeypatch):
    """The task after its steps, and the arguments of each call that they made to `name`."""
    task, calls, function = (
        tasks.build(tasks.parse_config(options | {"recombine": 1}), CPU),
        [],
        getattr(module, name),
    )
    monkeypatch.setattr(module, name, lambda *args, **more: calls.append(args) or function(*args, **more))
    for step in range(task.stage.steps):
        take_step(task.stage, step, Context(0, CPU))
    return task, calls


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ({}, {"seen", "unused"}),
        ({"recombine_into": "trained"}, {"seen"}),
        ({"recombine_into": "all"}, {"seen", "unused", "heldout"}),
    ],
)
def test_the_labels_that_reach_a_step_on_the_grid(options, statuses, monkeypatch):
    task, calls = trained(GRID | options, training, "_errors", monkeypatch)
    status = dict(zip(map(tuple, task.grid.cells.tolist()), task.grid.status, strict=True))
    assert {status[tuple(cell)] for _, labels in calls for cell in labels.tolist()} == statuses


@pytest.mark.parametrize(
    ("options", "statuses"), [({}, {"seen", "unused"}), ({"recombine_into": "trained"}, {"seen"})]
)
def test_the_inputs_and_labels_that_reach_a_relational_step(tiny_options, options, statuses, monkeypatch):
    inputs, forward = [], Splitter.forward
    tasks.build(tasks.parse_config(tiny_options), CPU)
    monkeypatch.setattr(Splitter, "forward", lambda self, codes: inputs.append(codes) or forward(self, codes))
    task, calls = trained(
        tiny_options | {"train_pairs": 12} | options, objective.F, "cross_entropy", monkeypatch
    )
    labels = torch.cat([digits for _, digits in calls]).view(-1, 2)
    assert {task.split.status(tuple(pair)) for pair in labels.tolist()} == statuses
    digits = torch.cdist(
        torch.cat(inputs)[..., :16], task.pipeline.weaver.code(torch.arange(10))[None, :, :16]
    )
    assert set(map(tuple, digits.argmin(dim=-1).tolist())) == set(task.split.seen)


def test_relational_refuses_to_recombine_into_held_out_pairs():
    with pytest.raises(repdiag.InputError, match="recombine_into cannot be 'all'"):
        tasks.parse_config({"recombine": 1, "recombine_into": "all"})


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_run_records_its_forecast_on_the_rows_that_it_scores(tiny_run, tmp_path):
    grid = repdiag.train(out=tmp_path, progress=False, **GRID)
    assert "simulated" in grid.evaluation().diagnostics
    for run in (tiny_run, grid):
        outcomes, diagnostics = run.evaluation().outcomes, run.evaluation().diagnostics
        for signal in ("confidence", "atc"):
            assert outcomes[f"{signal}_miss"] == pytest.approx(
                abs(diagnostics[signal] - outcomes["heldout_exact"])
            )
        assert run.evaluation().facts("estimate")["actual"] == pytest.approx(outcomes["heldout_exact"])
