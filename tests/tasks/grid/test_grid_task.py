import numpy as np
import pytest
import torch

import repdiag
from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import Gallery
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.grid import accuracy, audits, data
from repdiag.tasks.grid import task as grid_task
from repdiag.tasks.grid.training import Augment, train_reader

CPU = torch.device("cpu")
BUSY = {"recombine": 1, "model": "factored", "he_reg": 1.0, "train_cells": 12}


@pytest.mark.parametrize("hue_jitter", [0, 0.5])
@pytest.mark.parametrize(("device", "bf16"), [("meta", False), ("cpu", True)])
def test_a_step_runs_without_host_values_and_in_bf16(build, device, bf16, hue_jitter):
    task = build(device, **BUSY, hue_jitter=hue_jitter)
    terms = take_step(task.stage, 0, Context(0, torch.device(device), bf16))
    assert set(terms) == {"loss", "cross_entropy", "dependence", "he_loss", "recombination_loss"}
    assert all(term.is_meta if device == "meta" else term.isfinite() for term in terms.values())


@pytest.mark.cuda
@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_on_cuda(tiny, tmp_path, bf16):
    run = repdiag.train(
        **tiny, **BUSY, hue_jitter=0.5, device="cuda", bf16=bf16, out=tmp_path, progress=False
    )
    assert np.isfinite(run.history["loss"]).all()


@pytest.mark.parametrize("batch_size", [8, 64])  # the HE loss draws a batch of its own, or shares
def test_only_training_images_reach_a_step_or_the_regularizer(build, monkeypatch, batch_size):
    def weights(spoil):
        def load(config, device):
            grid = data.load_grid(config, device)
            grid.pixels[torch.from_numpy(spoil(grid))] = 255
            return grid

        monkeypatch.setattr(grid_task, "load_grid", load)
        task = build(**BUSY, batch_size=batch_size)
        for step in range(3):
            take_step(task.stage, step, Context(0, CPU))
        return torch.cat([tensor.flatten().float() for tensor in task.model.state_dict().values()])

    clean = weights(lambda grid: grid.rank < 0)
    assert torch.equal(clean, weights(lambda grid: grid.within("heldout", "unused", "novel") | grid.test))
    assert not torch.equal(clean, weights(lambda grid: grid.training & (grid.rank == 7)))


def test_codes_are_of_the_same_images_at_every_coverage(build):
    with torch.no_grad():
        thin, full = (build(train_cells=count).codes()["cell"] for count in (12, 36))
    assert np.array_equal(thin.whole["code"], full.whole["code"])
    assert (len(np.unique(thin.groups, axis=0)), thin.heldout.mean()) == (48, 0.25)
    assert [part.shape[1] for part in thin.parts["code"]] == [4, 4, 3]


class Oracle:
    """Looks each image up, and answers with its factors, as surely as `sureness` says."""

    def __init__(self, grid, sureness, wrong=None):
        self.rows = {image.tobytes(): row for row, image in enumerate(grid.pixels.numpy())}
        self.answers, self.sureness = grid.table.codes.copy(), sureness
        if wrong is not None:
            self.answers[wrong, 1] = (self.answers[wrong, 1] + 1) % 4

    def __call__(self, images):
        pixels = (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
        answers = self.answers[[self.rows[image.tobytes()] for image in pixels]]
        return [s * torch.eye(n)[a] for s, n, a in zip(self.sureness, (5, 4, 3), answers.T, strict=True)]


def test_outcomes_and_the_drawn_grid_match_a_model_that_fails_in_known_cells(build):
    task = build(heldout=["square/blue/*", "cross/red/dots"], train_cells=20)
    grid = task.grid
    wrong = (grid.table.codes[:, :2] == (1, 3)).all(axis=1)
    result = accuracy.evaluate(Oracle(grid, (1, 1, 1), wrong), grid, task.config)
    expected = {
        "seen_exact": 1,
        "heldout_exact": 0.25,
        "gap_exact": 0.75,
        "unused_exact": 1,
        "novel_others": 1,
    }
    assert result.outcomes.items() >= (expected | {"heldout_shape": 1, "heldout_colour": 0.25}).items()
    assert {c.ids[:2] for c in result.combinations if c.exact < 1} == {("square", "blue")}
    gallery = result.exhibits[0]
    marked = {
        (gallery.rows[i], gallery.columns[j]): gallery.notes[i][j] for i, j in np.argwhere(gallery.marked)
    }
    failures = {("square", f"blue\n{texture}"): "0%" for texture in ("plain", "stripes", "dots")}
    assert marked == failures | {("cross", "red\ndots"): "100%"}


def test_the_drawn_grid_shows_100_only_if_nothing_failed(build):
    task = build(images_per_cell=1024)
    first = np.flatnonzero(task.grid.test & task.grid.within("seen"))[:1]
    result = accuracy.evaluate(Oracle(task.grid, (1, 1, 1), first), task.grid, task.config)
    assert min(combination.exact for combination in result.combinations) == 255 / 256
    assert np.sum(np.array(result.exhibits[0].notes) == "99%") == 1


@pytest.mark.parametrize(("sureness", "bias"), [((2, 1, 1), 1), ((1, 1, 2), 0)])
def test_cue_conflict_follows_the_surer_head(build, sureness, bias):
    grid = build(images_per_cell=32).grid
    assert audits.cue_conflict(Oracle(grid, sureness), grid).diagnostics == {"shape_bias": bias}


@pytest.mark.parametrize("model", ["entangled", "factored"])
def test_a_blur_before_the_classifier_lowers_its_texture_share(build, model):
    task, state = build(model=model), torch.get_rng_state()
    sharp = audits.sensitivity(task.model, task.grid)
    assert torch.equal(state, torch.get_rng_state())
    assert len(sharp.exhibits[0].lines) == 2 * task.model.branches + 2
    task.model.register_forward_pre_hook(lambda _, inputs: torch.nn.functional.avg_pool2d(*inputs, 3, 1, 1))
    blurred = audits.sensitivity(task.model, task.grid)
    assert blurred.diagnostics["model_texture_share"] < sharp.diagnostics["model_texture_share"] / 2


def test_the_trained_reader_flags_hue_jitter_and_passes_flips_and_shifts(build):
    task = build(images_per_cell=64, image_size=24, width=16, steps=200, train_cells=12)
    reader = task.networks["reader"]
    train_reader(reader, task.grid, task.config)
    with seeded(CPU, 0), pytest.warns(repdiag.RepdiagWarning, match="leaks"):
        safe, leaky = (audits.leaks(reader, task.grid, Augment(True, 1, hue), 0) for hue in (0, 0.5))
    assert (safe.diagnostics["leak_found"], leaky.diagnostics["leak_found"]) == (0, 1)
    assert "no leak" in words_of(safe).about[0]


@pytest.mark.filterwarnings("ignore:HE is .* without parts")
def test_a_run_learns_and_is_analyzed(tiny, tmp_path):
    options = {"images_per_cell": 48, "width": 16, "steps": 80, "batch_size": 32, "train_cells": 6}
    run = repdiag.train(**tiny | options, flip=False, shift=0, out=tmp_path, progress=False)
    outcomes = run.evaluation().outcomes
    assert outcomes["seen_exact"] > 0.9 > 0.5 > outcomes["heldout_exact"]
    assert run.networks == ("model",)
    assert [e.title for e in run.evaluation().exhibits if isinstance(e, Gallery)] == [
        "The grid",
        "Failures and their repairs",
        "Cue conflict",
    ]
    printed = str(repdiag.analyze(run))
    estimate = run.summary["diagnostics"]["adapted_estimate"]
    assert estimate == pytest.approx(outcomes["heldout_exact"], abs=0.1)
    assert outcomes["adapted_exact"] > outcomes["heldout_exact"]
    assert not {"forecast", "repaired_exact", "nearest_exact"} & {*outcomes, *run.summary["diagnostics"]}
    assert f"estimates held-out accuracy at {estimate:.1%}" in " ".join(printed.split())
    assert len(printed.splitlines()) <= 25
    assert "confidence" not in printed
    assert {"he", "he_transfer", "he_untouched", "probe_shape", "shape_bias", "model_texture_share"} <= set(
        run.summary["diagnostics"]
    )
