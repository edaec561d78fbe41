"""Do the weaver's digits have the pieces and holes that real digits of their class have?"""

from collections import Counter

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from repdiag.runs.evaluation import Evaluation, Table
from repdiag.runs.training.shared import once_per_process
from repdiag.tasks.relational.data import Digits
from repdiag.tasks.relational.imaging import blur

Form = tuple[int, int]  # pieces, holes

_SMALLEST = 3  # pixels in a piece or a hole; real strokes have specks and pinholes of one or two
_REFERENCE_DIGITS = 4000
_UNSEEN_DIGITS = 1000
_BLOT = (1, 0)


def evaluate(own: Tensor, labels: Tensor, real: Digits, sigma: float) -> Evaluation:
    """`own` is [n, 1, h, w]. Training digits say what is usual, and unseen ones are scored as `own` is."""
    images, classes = real.train.pixels[:_REFERENCE_DIGITS], real.train.labels[:_REFERENCE_DIGITS]
    usual = usual_forms(_shared_forms(images), classes.tolist())
    unseen, unseen_labels = real.unseen.take(slice(_UNSEEN_DIGITS))
    sets = {
        "weaver": (own, labels),
        "real": (unseen, unseen_labels),
        "blurred": (blur(unseen, torch.tensor(sigma, device=unseen.device)), unseen_labels),
    }
    counts, shares, means = {}, {}, {}  # each by source of digits
    for source, (pixels, digits) in sets.items():
        counts[source] = _by_class(_shared_forms(pixels), digits.tolist())
        shares[source] = _usual_shares(counts[source], usual)
        means[source] = float(np.mean(list(shares[source].values())))

    titles = {"weaver": "the weaver's match", "real": "real match", "blurred": "blurred real match"}
    rows = []
    for digit, own_counts in counts["weaver"].items():
        commonest, _ = own_counts.most_common(1)[0]
        row = {
            "class": str(digit),
            "usual pieces, holes": " or ".join(map(str, usual[digit])),
            "the weaver's commonest": str(commonest),
        }
        for source, title in titles.items():
            row[title] = f"{shares[source][digit]:.0%}"
        rows.append(row)
    overall = {title: f"{means[source]:.0%}" for source, title in titles.items()}
    rows.append(dict.fromkeys(rows[0], "") | {"class": "all"} | overall)

    blot_score = np.mean([_BLOT in class_forms for class_forms in usual.values()])
    caption = (
        "A digit matches if its numbers of pieces and holes are usual for its class: at least half as common "
        "as the commonest among real training digits. Unseen real digits show what a faithful weaver would "
        f"score; one that draws only typical digits can score more. Blurring them by {sigma:g} pixels shows "
        f"what blur alone does. A solid blot would score {blot_score:.0%}."
    )
    outcomes = {f"{name}_topology": mean for name, mean in means.items()}
    return Evaluation(outcomes, exhibits=[Table("Pieces and holes", caption, rows)])


def forms(images: Tensor) -> list[Form]:
    """The pieces and holes of [n, 1, h, w] images. Ink is the brighter half of each image's own range.

    Ink connects across corners and background does not, so that a diagonal stroke closes a loop.
    """
    pixels = images[:, 0].float().cpu().numpy()
    middle = (pixels.min(axis=(1, 2), keepdims=True) + pixels.max(axis=(1, 2), keepdims=True)) / 2
    ink = np.pad(pixels > middle, ((0, 0), (1, 1), (1, 1)))
    return list(zip(_regions(ink, corners=True), _regions(~ink, corners=False), strict=True))


_shared_forms = once_per_process(forms)


def usual_forms(image_forms: list[Form], labels: list[int]) -> dict[int, list[Form]]:
    """For each class, the forms that are at least half as common as its commonest."""
    usual = {}
    for digit, counts in _by_class(image_forms, labels).items():
        most = max(counts.values())
        usual[digit] = [form for form, count in counts.most_common() if 2 * count >= most]
    return usual


def _usual_shares(by_class: dict[int, Counter[Form]], usual: dict[int, list[Form]]) -> dict[int, float]:
    """For each class, the share of its images that have one of its usual forms."""
    shares = {}
    for digit, counts in by_class.items():
        matching = sum(counts[form] for form in usual[digit])
        shares[digit] = matching / counts.total()
    return shares


def _by_class(image_forms: list[Form], labels: list[int]) -> dict[int, Counter[Form]]:
    counts = {digit: Counter[Form]() for digit in sorted(set(labels))}
    for form, digit in zip(image_forms, labels, strict=True):
        counts[digit][form] += 1
    return counts


def _regions(masks: np.ndarray, *, corners: bool) -> list[int]:
    """How many regions each of [n, h, w] masks has, apart from tiny ones and the one along the margins."""
    # The masks are labelled as one tall image, in which all the margins join.
    tall = masks.reshape(-1, masks.shape[-1])
    labels, count = ndimage.label(tall, ndimage.generate_binary_structure(2, 1 + corners))
    labels = labels.ravel()
    inside = np.flatnonzero(masks.ravel() & (labels != labels[0]))
    owner = np.zeros(count + 1, int)
    owner[labels[inside]] = inside // masks[0].size
    large = np.bincount(labels[inside], minlength=count + 1) >= _SMALLEST
    return np.bincount(owner[large], minlength=len(masks)).tolist()
