"""compare and minus, whose answers are not in their inputs, and the pairs outside a relation."""

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag import InputError
from repdiag.report.run.findings import words_of
from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.relational import accuracy
from repdiag.tasks.relational.accuracy import accuracies
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.display import Display, slots
from repdiag.tasks.relational.networks import CLASS_WIDTH, on_sphere
from repdiag.tasks.relational.pairs import statements, written
from repdiag.tasks.relational.task import build

CPU = torch.device("cpu")


@pytest.mark.parametrize(("relation", "count"), [(">", 45), ("<", 45), ("compare", 100), ("minus", 55)])
def test_python_agrees_with_every_statement(relation, count):
    texts = {written(relation, symbols) for symbols in statements(relation).values()}
    assert len(texts) == count
    assert all(eval(text.replace("=", "==").replace("−", "-")) for text in texts)


def test_an_answer_counts_for_exact_and_must_fit_the_digits_read():
    read = np.array([[[7, 3, 4]], [[7, 3, 5]], [[8, 4, 4]]])
    scores = accuracies(read, np.broadcast_to([7, 3, 4], read.shape), "minus")
    assert {name: values.tolist() for name, values in scores.items()} == {
        "relation": [1, 0, 1],
        "digit": [1, 2 / 3, 1 / 3],
        "exact": [1, 0, 0],
        "answer": [1, 0, 1],
    }
    scores = accuracies(np.array([[[7, 3, 1]]]), np.array([[[7, 3, 2]]]), "compare")
    assert {name: values.item() for name, values in scores.items()} == {
        "relation": 0,
        "digit": 1,
        "exact": 0,
        "answer": 0,
    }


def test_a_display_gives_back_its_digits_and_its_sign():
    digits, signs = torch.rand(6, 1, 28, 28), torch.rand(3, 3).mul(5).softmax(dim=1)
    shown = Display("minus")(digits)
    assert torch.equal(slots(shown), digits)
    assert shown.shape == (2, 1, 28, 140)
    compare = Display("compare")
    shown = compare(digits, signs)
    assert torch.equal(slots(shown), digits)
    read = compare.logits(lambda displays: torch.zeros(3, 2, 10), shown).softmax(dim=-1)
    torch.testing.assert_close(read[:, 2], nn.functional.pad(signs, (0, 7)))
    for number, relation in ((0, "<"), (2, ">")):
        assert torch.equal(compare(digits, torch.eye(3)[[number] * 3]), Display(relation)(digits))


@pytest.mark.parametrize(("relation", "fewest"), [("compare", 19), ("minus", 12)])
def test_thinning_keeps_each_held_out_answer_in_training(relation, fewest):
    true = statements(relation)
    for seed in range(20):
        config = Config.parse({"relation": relation, "train_pairs": fewest, "seed": seed})
        assert Config.parse(config.model_dump(mode="json")) == config
        split = config.make_split()
        assert not set(split.seen) & set(split.heldout)
        for slot in range(3):
            assert {true[p][slot] for p in split.heldout} <= {true[p][slot] for p in split.seen}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relation": "minus", "heldout_pairs": "3,7"}, "'3,7' is not two digits with X − Y = Z"),
        ({"relation": "minus", "heldout_pairs": "9,1 8,0"}, "no training pair has 8 as its answer"),
        ({"relation": "compare", "heldout_pairs": "3=4"}, "'3=4' is not two digits with"),
        ({"relation": "compare", "heldout_pairs": [(d, d) for d in range(10)]}, "has = as its answer"),
        ({"relation": "compare", "splitter": "factored"}, "cannot answer compare"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Config.parse(options)


def test_minus_trains_longer_unless_told():
    assert [Config.parse({"relation": "minus"} | given).steps for given in ({}, {"steps": 200})] == [400, 200]


@pytest.mark.parametrize("relation", ["compare", "minus"])
def test_held_out_pairs_reach_no_loss(tiny_options, relation):
    options = {"relation": relation, "he_reg": 1, "recombine": 1, "train_pairs": 25}
    task = build(Config.parse(tiny_options | options), CPU)
    embeddings, passed = on_sphere(task.pipeline.weaver.embedding), set()

    def identify(module, inputs):
        passed.update(map(tuple, (inputs[0][..., :CLASS_WIDTH] @ embeddings.T).argmax(dim=-1).tolist()))

    task.pipeline.splitter.register_forward_pre_hook(identify)
    for step in range(4):
        take_step(task.stage, step, Context(0, CPU))
    assert passed == set(task.split.recombined())
    assert not passed & set(task.split.heldout)


@pytest.mark.parametrize(("relation", "width"), [("compare", 84), ("minus", 140)])
def test_a_run_is_forecast_and_its_networks_give_its_codes(tiny_options, tmp_path, relation, width):
    run = repdiag.train(out=tmp_path / "run", relation=relation, progress=False, **tiny_options)
    found, model = run.evaluation(), run.model()
    assert "heldout_answer" in found.outcomes
    assert (found.facts("estimate")["method"], found.facts("estimate")["site"]) == (
        "operator",
        "splitter.out",
    )
    assert "outside_exact" not in found.outcomes
    assert model.draw(7, 3).shape == (28, width)
    assert model.read(model.draw(7, 3)).shape == (3,)
    data, stored = run.data(), run.codes()
    with repdiag.capture(model, ["splitter.out", "judge.features"]) as codes, torch.no_grad():
        assert model(data.whole).shape == (len(data), 3, 10)
    for site, values in codes.items():
        np.testing.assert_allclose(values.reshape(len(data), -1), stored.whole[site], atol=1e-4)


class Counter(nn.Module):
    """A reader of digits that `Painter` drew."""

    def forward(self, displays):
        return slots(displays)[:, 0, 0, :10].unflatten(0, (len(displays), -1))


class Painter(nn.Module):
    """A pipeline that copies a pair into a display's first pixels, but has X wrong wherever X = Y."""

    def __init__(self, weaver):
        super().__init__()
        self.splitter, self.weaver, self.display = nn.Identity(), weaver, Display(">")

    def weave(self, codes):
        digits = (codes[..., :CLASS_WIDTH] @ on_sphere(self.weaver.embedding).T).argmax(dim=-1)
        digits[:, 0] += digits[:, 0] == digits[:, 1]
        images = torch.zeros(digits.numel(), 1, 28, 28)
        images[:, 0, 0, :10] = torch.eye(10)[digits.flatten() % 10]
        return self.display(images)


def test_a_planted_failure_outside_the_relation_is_found(tiny_options):
    trial = build(Config.parse(tiny_options), CPU).trial()
    trial.pipeline, trial.auditor = Painter(trial.pipeline.weaver), Counter()
    assert accuracy._outside(trial, 0) == {(x, y): float(x != y) for x in range(10) for y in range(x, 10)}


@torch.no_grad()
def test_a_trial_reads_each_output_once_and_as_the_readers_do(tiny_options):
    trial, drawn = build(Config.parse(tiny_options), CPU).trial(), []
    outputs = trial.pipeline.splitter(trial.codes.flatten(0, 1))
    expected = [reader(trial.pipeline.weave(outputs)) for reader in (trial.judge, trial.auditor)]
    trial.pipeline.display.register_forward_hook(lambda _, inputs, displays: drawn.append(len(displays)))
    trial.logits(outputs[::2], trial.judge, trial.auditor)
    torch.testing.assert_close(trial.logits(outputs, trial.judge, trial.auditor), expected)
    assert sum(drawn) == len(outputs)


def test_the_map_and_the_outcome_agree_on_pairs_outside(tiny_run):
    found = tiny_run.evaluation()
    heatmap = next(exhibit for exhibit in found.exhibits if exhibit.title == "Accuracy of each pair")
    stars = np.char.count(np.array(heatmap.notes), "*")
    x, y = np.indices((10, 10))
    np.testing.assert_array_equal(stars, (x <= y) * (1 + ((x == 0) | (y == 9))))
    assert found.outcomes["outside_exact"] == pytest.approx(heatmap.values[stars == 1].mean())
    assert "on the 36 pairs X ≤ Y" in " ".join(words_of(found, tiny_run.config).about)
