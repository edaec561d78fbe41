"""Which frequencies move the judge's layers, around the digits that a run draws."""

from collections import OrderedDict

import numpy as np
from torch import Tensor, nn

from repdiag.runs.evaluation import Evaluation
from repdiag.tasks.exhibits import model_texture
from repdiag.tasks.relational.networks import Reader

_DIGITS = 64
_STAGES = ("conv1", "conv2", "conv3", "features")
_SUBJECT = (
    "The judge's layers, on digits from this run's displays of seen pairs. The splitter takes no images, "
    "and runs share the judge, so between runs this shows only how their drawings change what the judge "
    "responds to. It does not describe the splitter's or the weaver's own layers."
)


def evaluate(judge: Reader, drawn: Tensor) -> Evaluation:
    """`drawn` is [n, 1, 28, 28]. It must hold no held-out pair, or the diagnostic would see the outcome."""
    layers = list(judge.features.children())
    ends = [k + 1 for k, layer in enumerate(layers) if isinstance(layer, nn.SiLU)]
    stages = (nn.Sequential(*layers[start:end]) for start, end in zip([0, *ends], ends, strict=False))
    staged = nn.Sequential(OrderedDict(zip(_STAGES, stages, strict=True)))
    rows = np.random.default_rng(0).permutation(len(drawn))[:_DIGITS].tolist()
    return model_texture(staged, drawn[rows], _STAGES, "features", _SUBJECT)
