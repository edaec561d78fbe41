"""How good the frozen networks are: the weaver's digits, the readers, and what the judge responds to."""

from collections import Counter, OrderedDict

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from repdiag.core.errors import collecting
from repdiag.instrument.audits.frequency_reliance import FrequencyReliance, frequency_reliance
from repdiag.runs.evaluation import Evaluation, Table
from repdiag.runs.training.shared import once_per_process
from repdiag.tasks.exhibits import model_texture, reliance_curves
from repdiag.tasks.relational.data import Digits, Images, blur
from repdiag.tasks.relational.networks import ROWS_AT_ONCE, Reader

Form = tuple[int, int]  # pieces, holes

_FILTERED_DIGITS = 200
_SPECTRUM_DIGITS = 500
_NOISY_DIGITS = 64
_STAGES = ("conv1", "conv2", "conv3", "features")
_SUBJECT = (
    "The judge's layers, on digits from this run's displays of seen pairs. The splitter takes no images, "
    "and runs share the judge, so between runs this shows only how their drawings change what the judge "
    "responds to. It does not describe the splitter's or the weaver's own layers."
)
_SMALLEST = 3  # pixels in a piece or a hole; real strokes have specks and pinholes of one or two
_REFERENCE_DIGITS = 4000
_UNSEEN_DIGITS = 1000
_BLOT = (1, 0)
_TITLES = {"weaver": "the weaver's match", "real": "real match", "blurred": "blurred real match"}


def evaluate(judge: Reader, auditor: Reader, own: Tensor, own_labels: Tensor, unseen: Images) -> Evaluation:
    """The readers on the weaver's `own` digits, [n, 1, 28, 28], and on real ones."""
    real, real_labels = unseen.take(slice(None))
    outcomes = {
        "weaver_legibility": _share_read(auditor, own, own_labels),
        "weaver_variety": _variety(own, own_labels) / _variety(real, real_labels),
        "auditor_real_accuracy": _share_read(auditor, real, real_labels),
        "judge_real_accuracy": _share_read(judge, real, real_labels),
    }
    sources = {"the weaver's digits": (own, own_labels), "real digits": (real, real_labels)}
    reliance, images = {}, {}
    for name, (digits, labels) in sources.items():
        reliance[name] = _reliance(judge, digits[:_FILTERED_DIGITS], labels[:_FILTERED_DIGITS])
        images[name] = digits[:_SPECTRUM_DIGITS, 0].cpu().numpy()
    curves = reliance_curves("The judge's accuracy", reliance)
    return Evaluation(outcomes, exhibits=[curves], images=images, real_images="real digits")


def sensitivity(judge: Reader, drawn: Tensor) -> Evaluation:
    """`drawn` is [n, 1, 28, 28]. It must hold no held-out pair, or the diagnostic would see the outcome."""
    layers = list(judge.features.children())
    ends = [k + 1 for k, layer in enumerate(layers) if isinstance(layer, nn.SiLU)]
    stages = (nn.Sequential(*layers[start:end]) for start, end in zip([0, *ends], ends, strict=False))
    staged = nn.Sequential(OrderedDict(zip(_STAGES, stages, strict=True)))
    rows = np.random.default_rng(0).permutation(len(drawn))[:_NOISY_DIGITS].tolist()
    return model_texture(staged, drawn[rows], _STAGES, "features", _SUBJECT)


@once_per_process
def _reliance(judge: Reader, images: Tensor, labels: Tensor) -> FrequencyReliance:
    with collecting():  # its warnings go into the caption
        return frequency_reliance(judge.read, images, labels)


@once_per_process
def _share_read(reader: Reader, images: Tensor, labels: Tensor) -> float:
    read = torch.cat([reader.read(block).argmax(dim=1) for block in images.split(ROWS_AT_ONCE)])
    return int((read == labels).sum()) / len(labels)


@once_per_process
def _variety(images: Tensor, labels: Tensor) -> float:
    """Pixel variance within a class. A weaver that ignores its style has none, however legible it is."""
    variances = [images[labels == digit].var(dim=0, correction=0) for digit in range(10)]
    return float(torch.stack(variances).mean())


def topology(own: Tensor, labels: Tensor, real: Digits, sigma: float) -> Evaluation:
    """Whether the weaver's `own` digits have the pieces and holes that training digits of their class do."""
    reference = _count_forms(real.train.pixels[:_REFERENCE_DIGITS], real.train.labels[:_REFERENCE_DIGITS])
    usual = {digit: usual_forms(counts) for digit, counts in reference.items()}
    unseen, unseen_labels = real.unseen.take(slice(_UNSEEN_DIGITS))
    counted = {
        "weaver": _count_forms(own, labels),
        "real": _count_forms(unseen, unseen_labels),
        "blurred": _count_forms(blur(unseen, torch.tensor(sigma, device=unseen.device)), unseen_labels),
    }

    rows = {}
    for digit, counts in counted["weaver"].items():
        rows[digit] = {
            "class": str(digit),
            "usual pieces, holes": " or ".join(map(str, usual[digit])),
            "the weaver's commonest": str(counts.most_common(1)[0][0]),
        }
    overall = dict.fromkeys(rows[0], "") | {"class": "all"}
    outcomes = {}
    for source, title in _TITLES.items():
        shares = []
        for digit, counts in counted[source].items():
            shares.append(sum(counts[form] for form in usual[digit]) / counts.total())
            rows[digit][title] = f"{shares[-1]:.0%}"
        outcomes[f"{source}_topology"] = float(np.mean(shares))
        overall[title] = f"{np.mean(shares):.0%}"

    blot_score = np.mean([_BLOT in class_forms for class_forms in usual.values()])
    caption = (
        "A digit matches if its numbers of pieces and holes are usual for its class: at least half as common "
        "as the commonest among real training digits. Unseen real digits show what a faithful weaver would "
        f"score; one that draws only typical digits can score more. Blurring them by {sigma:g} pixels shows "
        f"what blur alone does. A solid blot would score {blot_score:.0%}."
    )
    return Evaluation(outcomes, exhibits=[Table("Pieces and holes", caption, [*rows.values(), overall])])


def forms(images: Tensor) -> list[Form]:
    """The pieces and holes of [n, 1, h, w] images. Ink is the brighter half of each image's own range.

    Ink connects across corners and background does not, so that a diagonal stroke closes a loop.
    """
    pixels = images[:, 0].float().cpu().numpy()
    middle = (pixels.min(axis=(1, 2), keepdims=True) + pixels.max(axis=(1, 2), keepdims=True)) / 2
    ink = np.pad(pixels > middle, ((0, 0), (1, 1), (1, 1)))
    return list(zip(_regions(ink, corners=True), _regions(~ink, corners=False), strict=True))


def usual_forms(counts: Counter[Form]) -> list[Form]:
    """The forms of a class that are at least half as common as its commonest."""
    return [form for form, count in counts.most_common() if 2 * count >= max(counts.values())]


@once_per_process
def _count_forms(images: Tensor, labels: Tensor) -> dict[int, Counter[Form]]:
    """For each class, how many of its images have each form."""
    counts = {digit: Counter[Form]() for digit in sorted(set(labels.tolist()))}
    for form, digit in zip(forms(images), labels.tolist(), strict=True):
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
