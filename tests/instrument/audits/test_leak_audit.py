import itertools
import random

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from torchvision.transforms import v2

from repdiag import InputError, RepdiagWarning, leak_audit, split_factors
from repdiag.instrument.audits.leak_audit import _excess_p

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
COLOURS = np.array(["red", "green", "blue"])
HELDOUT = [("wide", "blue")]
TRAINED = [cell for cell in itertools.product(["wide", "tall"], COLOURS) if cell not in HELDOUT]


def draw(shape, colour):
    image = torch.zeros(3, 12, 12)
    image[list(COLOURS).index(colour), 5:7, 2:10] = 1
    image[:, 0, 0] = 0.1  # so that a flip changes it
    return image if shape == "wide" else image.mT


def read(images):
    ink = images.amax(dim=1) > 0.5
    wide = ink.any(dim=1).sum(dim=1) > ink.any(dim=2).sum(dim=1)
    colours = COLOURS[images.sum(dim=(2, 3)).argmax(dim=1).numpy()]
    return pd.DataFrame({"shape": np.where(wide, "wide", "tall"), "colour": colours})


IMAGES = torch.stack([draw(*cell) for cell in TRAINED] * 16)


def same(image):
    return image


def test_hue_jitter_that_reaches_a_heldout_cell_is_flagged():
    with pytest.warns(RepdiagWarning, match="leaks.*wide / blue"):
        audit = leak_audit(v2.ColorJitter(hue=0.5), IMAGES, read, HELDOUT)
    assert (audit.leaks, audit.baseline, list(audit.reached)) == (True, 0, HELDOUT)
    assert audit.ci[0] < 2 / 5 * 1 / 3 < audit.ci[1]  # wide images, turned into the blue third of the circle
    assert audit.to_frame()["rate"].sum() == pytest.approx(audit.rate)
    assert len(audit.plot(Figure().subplots()).patches) == 1


@pytest.mark.parametrize(
    "augment",
    [
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomCrop(12, padding=2),
        v2.ColorJitter(hue=0.1),
    ],
)
def test_flips_small_shifts_and_jitter_that_falls_short_pass(augment):
    audit = leak_audit(augment, IMAGES, read, HELDOUT, heldout_images=[draw("wide", "blue")], repeats=2)
    assert (audit.leaks, audit.rate, audit.reached, audit.sensitivity) == (False, 0, {}, 1)


def test_a_batched_augmentation_that_works_in_place_has_a_known_rate():
    before = IMAGES.clone()
    with pytest.warns(RepdiagWarning, match="leaks"):
        audit = leak_audit(lambda x: x.copy_(x.mT.clone()), IMAGES, read, HELDOUT, batched=True, batch_size=7)
    assert audit.rate == pytest.approx(1 / 5)
    assert torch.equal(IMAGES, before)


def test_a_dataset_of_pil_images_needs_the_pipelines_fixed_steps():
    dataset = [(v2.functional.to_pil_image(image), 0) for image in IMAGES]
    fixed = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    augment = v2.Compose([v2.ColorJitter(hue=0.5), fixed])
    with pytest.raises(InputError, match="preprocess"):
        leak_audit(augment, dataset, read, HELDOUT)
    with pytest.warns(RepdiagWarning, match="leaks"):
        assert leak_audit(augment, dataset, read, HELDOUT, preprocess=fixed).leaks


def test_a_split_gives_the_cells_and_the_order_of_the_readers_columns():
    split = split_factors(pd.DataFrame(TRAINED + HELDOUT, columns=["shape", "colour"]), heldout=HELDOUT)
    with pytest.warns(RepdiagWarning, match="leaks"):
        audit = leak_audit(lambda x: x.mT, IMAGES, lambda x: read(x)[["colour", "shape"]], split)
    assert audit.reached == {("wide", "blue"): 64}


def test_the_seed_fixes_the_audit_and_global_generators_are_given_back():
    def augment(image):
        return image.mT if random.random() + np.random.rand() + torch.rand(()) > 1 else image

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    with pytest.warns(RepdiagWarning):
        first, again, other = (leak_audit(augment, IMAGES, read, HELDOUT, seed=s).rate for s in (0, 0, 1))
    assert first == again != other
    assert states() == before


def test_a_readers_mistakes_are_not_taken_for_a_leak_and_do_not_hide_one():
    def noisy(images):
        return np.where(np.random.rand(len(images), 1) < 0.1, HELDOUT, read(images).to_numpy(str))

    def flags(augment, seeds):
        return np.mean(
            [leak_audit(augment, IMAGES, noisy, HELDOUT, batched=True, seed=s).leaks for s in seeds]
        )

    with pytest.warns(RepdiagWarning):
        false_alarms, found = flags(same, range(40)), flags(lambda x: x.mT, range(10))
    assert false_alarms <= 0.05
    assert found >= 0.8


def test_the_p_value_equals_that_of_all_permutations():
    hits = np.array([[1, 0, 0, 1, 0], [1, 1, 0, 0, 1], [0, 1, 0, 1, 1]], bool)
    totals = [sum(firsts) for firsts in itertools.product(*hits.T.astype(int))]
    assert _excess_p(hits) == pytest.approx(np.mean(np.array(totals) <= 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heldout": [("wide", "bleu")]}, "never gave colour = bleu"),
        ({"heldout": [("wide", "red")]}, "without augmentation, 20%"),
        (
            {
                "augment": v2.ColorJitter(hue=0.5),
                "images": IMAGES.numpy(),
                "read": lambda x: read(torch.tensor(x)),
            },
            "changed none of the first 80",
        ),
        ({"heldout_images": IMAGES}, "recognises only 0%"),
        ({"augment": lambda x: x.mT, "images": IMAGES[:5]}, "4 of 20.*too few"),
    ],
)
def test_an_audit_that_could_miss_a_leak_says_so(changes, message):
    with pytest.warns(RepdiagWarning, match=message):
        assert not leak_audit(
            **{"augment": v2.RandomHorizontalFlip(), "images": IMAGES, "read": read, "heldout": HELDOUT}
            | changes
        ).leaks


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heldout": [(0, 2)]}, "no leak could be found"),
        ({"heldout": [("wide",)]}, "each with a value for 'shape', 'colour'"),
        ({"read": lambda x: read(x[:3])}, "3 rows of 2 values for 80 images"),
        ({"augment": lambda x: x[:3], "batched": True}, "3 images for 80"),
        ({"augment": "flip"}, "augment must be"),
        ({"images": []}, "images is empty"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        leak_audit(**{"augment": same, "images": IMAGES, "read": read, "heldout": HELDOUT} | changes)


def test_a_float_is_named_as_it_prints():
    def brightness(images):
        return torch.stack([images.mean(dim=(1, 2, 3)).round(decimals=1), torch.ones(len(images))], dim=1)

    with pytest.warns(RepdiagWarning, match="leaks"):
        audit = leak_audit(lambda image: image + 0.2, torch.full((20, 1, 2, 2), 0.1), brightness, [(0.3, 1)])
    assert audit.rate == 1
