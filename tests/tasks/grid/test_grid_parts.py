import itertools

import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import adjust_hue

from repdiag import InputError, check_split
from repdiag.core.errors import collecting
from repdiag.diagnostics.factors.table import FactorTable
from repdiag.runs.training.devices import seeded
from repdiag.tasks.grid.config import LEVELS, Config
from repdiag.tasks.grid.data import assign_cells
from repdiag.tasks.grid.models import Classifier, dependence
from repdiag.tasks.grid.render import render
from repdiag.tasks.grid.training import Augment, turn_hue

CELLS = np.indices((5, 4, 3)).reshape(3, -1).T
GRID = FactorTable(tuple(LEVELS), tuple(LEVELS.values()), CELLS)


@pytest.fixture(autouse=True)
def fixed_randomness():
    with seeded(torch.device("cpu"), 0):
        yield


def test_each_factor_changes_its_own_part_of_the_image():
    def drawn(*cell):
        with seeded(torch.device("cpu"), 1):
            return render(torch.tensor([cell] * 8), 32)

    def overlap(a, b):
        a, b = a.amax(dim=1) > 0.2, b.amax(dim=1) > 0.2
        return (a & b).sum() / (a | b).sum()

    base = drawn(0, 0, 0)
    assert 0 <= base.min() < base.max() <= 1
    assert not torch.equal(base[0], base[1])
    assert max(overlap(drawn(a, 0, 0), drawn(b, 0, 0)) for a, b in itertools.combinations(range(5), 2)) < 0.88
    assert min(overlap(base, drawn(0, 3, 0)), overlap(base, drawn(0, 0, 1))) > 0.92
    lit = [(drawn(0, colour, 0)[0, :, 16, 16] > 0.5).tolist() for colour in range(4)]
    assert lit == [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
    contrast = [drawn(0, 0, texture)[:, 0, 13:19, 13:19].std() for texture in range(3)]
    assert contrast[0] < 1e-3 < 0.1 < min(contrast[1:])


def test_hue_is_turned_as_torchvision_turns_it():
    images, turns = torch.rand(4, 3, 8, 8), [-0.5, -0.2, 0.0, 0.37]
    images[:, :, 0] = 0.3  # grey has no hue
    expected = torch.stack([adjust_hue(image, turn) for image, turn in zip(images, turns, strict=True)])
    assert torch.allclose(turn_hue(images, torch.tensor(turns)), expected, atol=1e-5)


@pytest.mark.parametrize(("flip", "columns"), [(False, {1, 2, 3}), (True, {1, 2, 3, 6, 7, 8})])
def test_each_image_gets_its_own_flip_and_shift(flip, columns):
    images = torch.zeros(300, 3, 10, 10)
    images[:, 1, 5, 2] = 1
    places = Augment(flip, 1, 0)(images).nonzero()
    assert len(places) == 300
    assert {tuple(place[1:]) for place in places.tolist()} == set(itertools.product([1], [4, 5, 6], columns))


def test_only_the_factored_model_keeps_its_heads_apart_and_sizes_are_alike():
    sizes = []
    for factored in (False, True):
        model = Classifier([5, 4, 3], 16, factored=factored)
        model(torch.rand(4, 3, 16, 16))[2].square().sum().backward()
        gradient = model.trunks[0][0].weight.grad
        assert bool(gradient.any()) != factored
        sizes.append(sum(weights.numel() for weights in model.parameters()))
    assert 0.75 < sizes[1] / sizes[0] <= 1


def test_the_independence_penalty_spares_a_code_of_correlated_factors():
    first = torch.arange(400) % 4
    second = (first + (torch.arange(400) // 4 % 2)) % 4
    a, b = torch.eye(4)[first], torch.eye(4)[second]
    assert dependence(torch.cat([a, b], dim=1), [a, b]) < 1e-8
    mixed = torch.cat([a + b, b], dim=1)
    assert dependence(mixed, [a, b]) > 0.02
    assert torch.isclose(dependence(100 * mixed, [a, b]), dependence(mixed, [a, b]), rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_coverage_levels_nest_cover_every_value_and_share_their_heldout_cells(seed):
    statuses = {
        n: assign_cells(GRID, Config.parse({"seed": seed, "train_cells": n})) for n in (6, 12, 24, 36)
    }
    for count, status in statuses.items():
        used = np.isin(status, ["seen", "heldout"])
        with collecting():  # thin coverage leaves cells undetermined
            split = check_split(CELLS[used], status[used] == "heldout")
        assert split.leaked == split.uncovered == ()
        assert [(status == kind).sum() for kind in ("seen", "heldout", "novel")] == [count, 12, 12]
        assert ((status == "heldout") == (statuses[36] == "heldout")).all()
    for thin, full in itertools.pairwise(statuses.values()):
        assert (full[thin == "seen"] == "seen").all()


def test_defaults_resolve_to_numbers_and_survive_a_round_trip():
    assert (Config.parse({}).train_cells, Config.parse({}).heldout_cells) == (36, 12)
    config = Config.parse({"heldout": "square/blue/*", "novel": "none"})
    assert (config.train_cells, config.heldout_cells) == (57, 3)
    assert Config.parse(config.model_dump(mode="json")) == config
    assert CELLS[assign_cells(GRID, config) == "heldout"].tolist() == [[1, 3, 0], [1, 3, 1], [1, 3, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_cells": 3}, "4 training cells"),
        ({"train_cells": 37}, "Of 48 cells"),
        ({"heldout": ["square/bleu/*"]}, "square/bleu.*Did you mean 'square/blue/"),
        ({"heldout": ["square/blue"]}, "shape/colour/texture"),
        ({"heldout": ["*/blue/*"]}, "never trained on: colour = blue"),
        ({"heldout": ["star/red/*"]}, "star/red.*that can be held out"),
        ({"heldout": ["square/blue/*"], "heldout_cells": 2}, "names 3 cells"),
        ({"novel": "star"}, "factor=value"),
        ({"data_dir": "images"}, "Add factors_file"),
        ({"shift": 7}, "quarter of image_size"),
        ({"image_size": 256, "images_per_cell": 1000}, "limit is 4"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        assign_cells(GRID, Config.parse(options))
