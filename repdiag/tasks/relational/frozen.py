"""How good the frozen networks are, and which frequencies the judge responds to."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import collecting
from repdiag.instrument.audits.frequency_reliance import FrequencyReliance, frequency_reliance
from repdiag.runs.evaluation import Evaluation
from repdiag.runs.training.shared import once_per_process
from repdiag.tasks.exhibits import model_texture, reliance_curves
from repdiag.tasks.relational.data import Images
from repdiag.tasks.relational.networks import Reader
from repdiag.tasks.relational.trial import ROWS_AT_ONCE

_FILTERED_DIGITS = 200
_SPECTRUM_DIGITS = 500
_NOISY_DIGITS = 64
_STAGES = ("conv1", "conv2", "conv3", "features")
_SUBJECT = (
    "The judge's layers, on digits from this run's displays of seen pairs. The splitter takes no images, "
    "and runs share the judge, so between runs this shows only how their drawings change what the judge "
    "responds to. It does not describe the splitter's or the weaver's own layers."
)


def evaluate(judge: Reader, auditor: Reader, own: Tensor, own_labels: Tensor, unseen: Images) -> Evaluation:
    """The readers on the weaver's `own` digits, [n, 1, 28, 28], and on real ones."""
    real, real_labels = unseen.take(slice(None))
    outcomes = {
        "weaver_legibility": _share_read(auditor, own, own_labels),
        "weaver_variety": _variety(own, own_labels) / _variety(real, real_labels),
        "auditor_real_accuracy": _share_read(auditor, real, real_labels),
        "judge_real_accuracy": _share_read(judge, real, real_labels),
    }
    reliance = {
        "real digits": _reliance(judge, real[:_FILTERED_DIGITS], real_labels[:_FILTERED_DIGITS]),
        "the weaver's digits": _reliance(judge, own[:_FILTERED_DIGITS], own_labels[:_FILTERED_DIGITS]),
    }
    caption = "The judge's accuracy with only the frequencies below, or above, each cutoff."
    bands = {"low_pass": ", low-passed", "high_pass": ", high-passed"}
    curves = reliance_curves("Frequency reliance", caption, reliance, bands, "spectra")
    images = {
        "the weaver's digits": own[:_SPECTRUM_DIGITS, 0].cpu().numpy(),
        "real digits": real[:_SPECTRUM_DIGITS, 0].cpu().numpy(),
    }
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
