from collections import Counter

import numpy as np
import pytest
import torch

from repdiag.tasks.relational import frozen
from repdiag.tasks.relational.data import Digits

SHAPES = {
    "blank": ("... ... ...", (0, 0)),
    "bar": (".#. .#. .#.", (1, 0)),
    "diagonal stroke": ("#.. .#. ..#", (1, 0)),
    "two bars": ("#.# #.# #.#", (2, 0)),
    "ring that touches every edge": ("##### #...# #####", (1, 1)),
    "ring closed only at its corners": (".###. #...# .###.", (1, 1)),
    "cup, open at the edge": ("#...# #...# #####", (1, 0)),
    "eight": ("##### #...# ##### #...# #####", (1, 2)),
    "ring in a ring": ("######### #.......# #.#####.# #.#...#.# #.#####.# #.......# #########", (2, 2)),
    "bar and a speck": ("#.# #.# #..", (1, 0)),
    "block with a pinhole": ("#### #..# ####", (1, 0)),
}


@pytest.mark.parametrize(("picture", "form"), SHAPES.values(), ids=SHAPES)
def test_shapes_with_known_answers(picture, form):
    image = torch.tensor([[[float(pixel == "#") for pixel in row] for row in picture.split()]])
    # Neighbours in a batch do not join, and neither contrast nor direction matters.
    assert frozen.forms(torch.stack([image, 0.1 * image + 0.2, image.flip(1)])) == [form] * 3


def euler_number(ink):
    """Pieces minus holes by Gray's bit-quads, for ink that connects across corners."""
    ink = np.pad(ink.astype(int), 1)
    a, b, c, d = ink[:-1, :-1], ink[:-1, 1:], ink[1:, :-1], ink[1:, 1:]
    total = a + b + c + d
    return ((total == 1).sum() - (total == 3).sum() - 2 * ((total == 2) & (a == d)).sum()) / 4


def test_pieces_minus_holes_is_the_euler_number():
    generator = np.random.default_rng(0)
    coarse = generator.random((200, 9, 12)) < generator.uniform(0.2, 0.8, (200, 1, 1))
    images = coarse.repeat(2, axis=1).repeat(2, axis=2)  # nothing is as small as a speck
    pieces, holes = np.transpose(frozen.forms(torch.tensor(images[:, None])))
    assert (pieces - holes).tolist() == [euler_number(image) for image in images]
    assert min(pieces.max(), holes.max()) > 5


def test_a_form_is_usual_if_it_is_half_as_common_as_the_commonest():
    assert frozen.usual_forms(Counter({(1, 1): 3, (1, 0): 6, (2, 0): 2})) == [(1, 0), (1, 1)]


def test_real_digits_match_and_blots_or_broken_digits_do_not():
    real = Digits("mnist-5k", None, torch.device("cpu"))
    images, labels = real.unseen.take(slice(None))
    same = frozen.topology(images, labels, real, 0.0).outcomes
    assert (
        same["weaver_topology"] == same["real_topology"] == pytest.approx(same["blurred_topology"], abs=0.01)
    )
    assert same["real_topology"] > 0.85

    blots = torch.zeros(10, 1, 28, 28)
    blots[..., 8:20, 8:20] = 1
    found = frozen.topology(blots, torch.arange(10), real, 3.0)
    failed = [row["class"] for row in found.exhibits[0].rows if row["the weaver's match"] == "0%"]
    assert failed == ["0", "6", "8", "9"]
    assert f"blot would score {found.outcomes['weaver_topology']:.0%}" in found.exhibits[0].caption
    assert found.outcomes["blurred_topology"] < same["real_topology"] - 0.1

    images[:, :, 13:15] = 0
    assert frozen.topology(images, labels, real, 0.0).outcomes["weaver_topology"] < 0.05
