"""Scoring a trained splitter: outcomes, and the measurements that need the live networks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import attempt
from repdiag.instrument.audits.frequency_reliance import frequency_reliance
from repdiag.instrument.interventions.interchange import causal_he
from repdiag.runs.evaluation import Combination, Evaluation, Table
from repdiag.tasks.relational import exhibits, forecast, wording
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits
from repdiag.tasks.relational.networks import Pipeline, Reader, slots
from repdiag.tasks.relational.objective import REGULARIZED_SITE
from repdiag.tasks.relational.pairs import PairSplit

_ROWS_AT_ONCE = 128
_OWN_DIGITS = 1000
_FILTERED_DIGITS = 200
_CAUSAL_STYLES = 8


@dataclass(frozen=True)
class Trial:
    """A trained pipeline and what scores it."""

    config: Config
    split: PairSplit
    pipeline: Pipeline
    judge: Reader
    auditor: Reader
    real: Digits


def evaluate(trial: Trial, digits: Tensor, codes: Tensor) -> Evaluation:
    """`digits` and `codes` hold `config.samples` consecutive rows for each of the split's pairs."""
    config, split, weaver = trial.config, trial.split, trial.pipeline.weaver
    by_pair = (len(split.pairs), config.samples)
    displays = torch.cat([trial.pipeline(block) for block in codes.split(_ROWS_AT_ONCE)])
    wanted = digits.unflatten(0, by_pair).cpu().numpy()
    read = {
        prefix: read_digits(reader, slots(displays)).reshape(wanted.shape).cpu().numpy()
        for prefix, reader in (("", trial.auditor), ("judge_", trial.judge))
    }
    scores = {prefix: accuracies(values, wanted, config.relation) for prefix, values in read.items()}
    status = np.array([split.status(pair) for pair in split.pairs])
    outcomes = {
        f"{prefix}{kind}_{measure}": float(values[status == kind].mean())
        for prefix in scores
        for kind in ("seen", "heldout")
        for measure, values in scores[prefix].items()
    }
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    own_labels = torch.arange(_OWN_DIGITS, device=digits.device) % 10
    own = torch.cat([weaver(block) for block in weaver.code(own_labels).split(_ROWS_AT_ONCE)])
    real, real_labels = trial.real.unseen.take(slice(None))
    outcomes |= {
        "weaver_legibility": _share_read(trial.auditor, own, own_labels),
        "weaver_variety": _variety(own, own_labels) / _variety(real, real_labels),
        "auditor_real_accuracy": _share_read(trial.auditor, real, real_labels),
        "judge_real_accuracy": _share_read(trial.judge, real, real_labels),
    }
    reliance = {
        name: attempt(
            partial(frequency_reliance, trial.judge.read, x[:_FILTERED_DIGITS], y[:_FILTERED_DIGITS])
        )
        for name, x, y in (("real", real, real_labels), ("the weaver's", own, own_labels))
    }
    causal, survival = _causal_test(trial, digits.unflatten(0, by_pair), codes.unflatten(0, by_pair))
    shown = displays.unflatten(0, by_pair)[:, :, 0].cpu().numpy()
    found = Evaluation(
        outcomes=outcomes,
        diagnostics={"causal_survival": survival},
        sentences=wording.sentences(config, split, outcomes),
        combinations=[
            Combination.parse({"ids": pair, "status": split.status(pair), "exact": float(exact)})
            for pair, exact in zip(split.pairs, scores[""]["exact"], strict=True)
        ],
        exhibits=[
            exhibits.accuracy_table(outcomes),
            exhibits.displays(split, shown, read[""], trial.pipeline, real, real_labels),
            exhibits.accuracy_map(split, scores[""]["exact"]),
            causal,
            exhibits.frequencies(reliance),
        ],
        images={
            "the weaver's digits": own[:500, 0].cpu().numpy(),
            "real digits": real[:500, 0].cpu().numpy(),
        },
        real_images="real digits",
    )
    rows = digits.unflatten(0, by_pair), codes.unflatten(0, by_pair)
    return found + forecast.evaluate(split, trial.pipeline, trial.judge, trial.auditor, *rows)


def accuracies(read: np.ndarray, wanted: np.ndarray, relation: str) -> dict[str, np.ndarray]:
    """Each pair's accuracies, from [pairs, samples, 2] digits."""
    left, right = read[..., 0], read[..., 1]
    return {
        "relation": (left > right if relation == ">" else left < right).mean(axis=1),
        "digit": (read == wanted).mean(axis=(1, 2)),
        "exact": (read == wanted).all(axis=2).mean(axis=1),
    }


def read_digits(reader: Reader, images: Tensor) -> Tensor:
    return torch.cat([reader.read(block).argmax(dim=1) for block in images.split(_ROWS_AT_ONCE)])


def _share_read(reader: Reader, images: Tensor, labels: Tensor) -> float:
    return int((read_digits(reader, images) == labels).sum()) / len(labels)


def _variety(images: Tensor, labels: Tensor) -> float:
    """Pixel variance within a class. A weaver that ignores its style has none, however legible it is."""
    return float(
        torch.stack([images[labels == digit].var(dim=0, correction=0) for digit in range(10)]).mean()
    )


def _causal_test(trial: Trial, digits: Tensor, codes: Tensor) -> tuple[Table, float]:
    """Put the linear operator's prediction in place of the splitter's output, on pairs not held out."""
    kept = [row for row, pair in enumerate(trial.split.pairs) if pair not in trial.split.heldout]
    digits, codes = (values[kept, :_CAUSAL_STYLES].flatten(0, 1) for values in (digits, codes))

    def exact(displays: Tensor) -> Tensor:
        read = read_digits(trial.auditor, slots(displays.to(digits.device))).reshape(digits.shape)
        return (read == digits).all(dim=1).float()

    parts = list(codes.unbind(1))
    test, warnings = attempt(
        lambda: causal_he(trial.pipeline, codes, REGULARIZED_SITE, parts, groups=digits, score=exact)
    )
    survival = float("nan") if test is None or test.survival is None else test.survival
    return exhibits.causal_table(test, warnings), survival
