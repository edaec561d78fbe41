import math

import numpy as np
import pytest
import scipy.ndimage
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from statsmodels.stats.proportion import proportion_confint
from torch import nn

from repdiag import InputError, RepdiagWarning, shape_bias
from repdiag.runs.training.devices import seeded
from repdiag.tasks.grid.render import render

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")


def drawn(shapes, textures):
    cells = torch.tensor(np.stack([shapes + 1, 0 * shapes, textures], axis=1))
    with seeded(torch.device("cpu"), len(cells)):
        return render(cells, 32)[:, 0].numpy()


def outline(images):
    """The silhouette, centred."""
    masks = images > 0.2
    centred = [scipy.ndimage.shift(m, 15.5 - np.argwhere(m).mean(axis=0), order=0) for m in masks]
    return np.reshape(centred, (len(images), -1)).astype(float)


def texture(images):
    """The contrast in a central patch, which every shape covers."""
    patch = images[:, 13:20, 13:19]
    return 20 * np.stack([np.abs(np.diff(patch, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)], axis=1)


@pytest.mark.parametrize(
    ("sees", "learner", "bounds"),
    [(outline, KNeighborsClassifier(1), (0.95, 1)), (texture, LogisticRegression(), (0, 0.05))],
)
def test_outlines_alone_give_one_and_texture_alone_zero(sees, learner, bounds):
    classes = np.arange(150) % 3  # in training, either cue gives the class
    learner.fit(sees(drawn(classes, classes)), classes)
    shapes, textures = np.indices((3, 3)).reshape(2, -1).repeat(30, axis=1)
    result = shape_bias(lambda x: learner.predict(sees(x)), drawn(shapes, textures), shapes, textures)
    assert bounds[0] <= result.value <= bounds[1]
    assert result.shape_decisions + result.texture_decisions + result.other_decisions == 180


SHAPES, TEXTURES = np.arange(100) % 5, (np.arange(100) + 1) % 5
ANSWERS = np.concatenate([SHAPES[:60], TEXTURES[60:90], (SHAPES[90:] + 2) % 5])
IMAGES = np.eye(5)[ANSWERS].reshape(100, 1, 5)


def test_known_counts_from_a_module_whose_mode_is_given_back():
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.9), nn.PReLU())
    result = shape_bias(model, IMAGES, SHAPES, torch.tensor(TEXTURES), batch_size=32)
    assert (result.shape_decisions, result.texture_decisions, result.other_decisions) == (60, 30, 10)
    assert result.value == pytest.approx(2 / 3)
    assert result.ci == pytest.approx(proportion_confint(60, 90, method="wilson"))
    assert result.to_frame().iloc[0].tolist() == [0, 1, 20, 12, 6]
    assert len(result.plot(Figure().subplots()).patches) == 6
    assert model.training


def test_classes_may_be_names():
    names = np.array(["cat", "dog", "car", "oven", "elephant"])
    result = shape_bias(
        lambda x: list(names[x.argmax(2)[:, 0]]), list(IMAGES), names[SHAPES], names[TEXTURES]
    )
    assert result.value == pytest.approx(2 / 3)


def test_two_classes_raise_no_doubt_unless_the_answer_is_constant():
    shapes = np.arange(100) % 2
    assert shape_bias(lambda x: shapes, IMAGES, shapes, 1 - shapes).value == 1
    with pytest.warns(RepdiagWarning, match="ignores the images"):
        shape_bias(lambda x: 0 * shapes, IMAGES, shapes, 1 - shapes)


def test_chance_is_found_for_boolean_classes_and_logits():
    shapes = np.arange(100) % 2 == 0
    with pytest.warns(RepdiagWarning, match="than the 100% of a classifier"):
        shape_bias(lambda x: np.tile([1.0, 0.0], (len(x), 1)), IMAGES, shapes, ~shapes)


def test_guessing_and_never_deciding_are_warned_of():
    with pytest.warns(RepdiagWarning, match="ignores the images"):
        shape_bias(lambda x: np.arange(100) // 20, IMAGES, SHAPES, TEXTURES)
    with pytest.warns(RepdiagWarning, match="undefined"):
        assert math.isnan(shape_bias(lambda x: (SHAPES + 2) % 5, IMAGES, SHAPES, TEXTURES).value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"textures": SHAPES}, "agree on all 100"),
        ({"images": IMAGES[:9]}, "images has 9, shapes has 100"),
        ({"model": lambda x: x[:, 0, :3]}, r"shape \(100, 3\).*from 0 to 4"),
        ({"model": lambda x: x[:, 0, 0] / 2}, "one such class"),
        ({"model": lambda x: x[:, 0] * np.nan}, "NaN"),
        ({"shapes": SHAPES.astype(str)}, "same classes"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"model": lambda x: x[:, 0], "images": IMAGES, "shapes": SHAPES, "textures": TEXTURES}
    with pytest.raises(InputError, match=message):
        shape_bias(**arguments | changes)
