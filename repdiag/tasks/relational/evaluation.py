"""Scoring a trained splitter: outcomes, and the measurements that need the live networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import attempt
from repdiag.instrument.audits.frequency_reliance import FrequencyReliance, frequency_reliance
from repdiag.instrument.interventions.interchange import causal_he
from repdiag.runs.evaluation import Combination, Evaluation, Table, finding
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.shared import once_per_process
from repdiag.tasks.relational import exhibits, forecast, frequencies, topology
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits
from repdiag.tasks.relational.display import slots
from repdiag.tasks.relational.networks import Pipeline, Reader
from repdiag.tasks.relational.objective import REGULARIZED_SITE
from repdiag.tasks.relational.pairs import PairSplit
from repdiag.tasks.relational.relations import ANSWERED, FORMS, Pair, asked_for, statements

ROWS_AT_ONCE = 128
_OWN_DIGITS = 1000
_FILTERED_DIGITS = 200
_CAUSAL_STYLES = 8
_NOISY_STYLES = 8
_FEWER_OUTSIDE = 4  # a pair outside the relation gets this many times fewer displays


@dataclass(frozen=True)
class Trial:
    """A trained pipeline and what scores it."""

    config: Config
    split: PairSplit
    pipeline: Pipeline
    judge: Reader
    auditor: Reader
    real: Digits


def evaluate(trial: Trial, wanted: Tensor, codes: Tensor) -> Evaluation:
    """`wanted` and `codes` hold `config.samples` consecutive statements and inputs for each pair."""
    config, split, weaver, display = trial.config, trial.split, trial.pipeline.weaver, trial.pipeline.display
    by_pair = (len(split.pairs), config.samples)
    displays = _drawn(trial, codes)
    wanted, codes = wanted.unflatten(0, by_pair), codes.unflatten(0, by_pair)
    status = np.array([split.status(pair) for pair in split.pairs])

    outcomes: dict[str, float] = {}
    read, scores = {}, {}  # by reader
    for name, reader, prefix in (("auditor", trial.auditor, ""), ("judge", trial.judge, "judge_")):
        read[name] = display.read(reader, displays).reshape(wanted.shape).cpu().numpy()
        scores[name] = accuracies(read[name], wanted.cpu().numpy(), config.relation)
        for kind in ("seen", "heldout"):
            for measure, values in scores[name].items():
                outcomes[f"{prefix}{kind}_{measure}"] = float(values[status == kind].mean())
    outside = _outside(trial)
    familiar = [exact for pair, exact in outside.items() if split.familiar(pair)]
    if familiar:
        outcomes["outside_exact"] = float(np.mean(familiar))
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    own_labels = torch.arange(_OWN_DIGITS, device=codes.device) % 10
    own = torch.cat([weaver(block) for block in weaver.code(own_labels).split(ROWS_AT_ONCE)])
    real, real_labels = trial.real.unseen.take(slice(None))
    outcomes |= {
        "weaver_legibility": _share_read(trial.auditor, own, own_labels),
        "weaver_variety": _variety(own, own_labels) / _variety(real, real_labels),
        "auditor_real_accuracy": _share_read(trial.auditor, real, real_labels),
        "judge_real_accuracy": _share_read(trial.judge, real, real_labels),
    }
    reliance = {
        name: _reliance(trial.judge, x[:_FILTERED_DIGITS], y[:_FILTERED_DIGITS])
        for name, x, y in (("real", real, real_labels), ("the weaver's", own, own_labels))
    }
    causal, survival = _causal_test(trial, wanted, codes)
    shown = displays.unflatten(0, by_pair)[:, :, 0].cpu().numpy()
    evaluation = Evaluation(
        outcomes=outcomes,
        diagnostics={"causal_survival": survival},
        combinations=[
            Combination.parse({"ids": pair, "status": split.status(pair), "exact": float(exact)})
            for pair, exact in zip(split.pairs, scores["auditor"]["exact"], strict=True)
        ],
        exhibits=[
            exhibits.accuracy_table(config.relation, outcomes),
            exhibits.displays(split, shown, read["auditor"], display, real, real_labels),
            exhibits.accuracy_map(split, scores["auditor"]["exact"], outside),
            causal,
            exhibits.frequencies(reliance),
        ],
        images={
            "the weaver's digits": own[:500, 0].cpu().numpy(),
            "real digits": real[:500, 0].cpu().numpy(),
        },
        real_images="real digits",
    )
    pairs = {
        "all": len(split.pairs),
        "seen": len(split.seen),
        "heldout": len(split.heldout),
        "familiar": len(familiar),
    }
    evaluation += finding(
        "relational_model", form=FORMS[config.relation], asked_for=asked_for(config.relation), pairs=pairs
    )
    if config.forecast:
        evaluation += forecast.evaluate(split, trial.pipeline, trial.judge, trial.auditor, wanted, codes)
    seen = displays.unflatten(0, by_pair)[np.flatnonzero(status == "seen").tolist(), :_NOISY_STYLES]
    evaluation += frequencies.evaluate(trial.judge, slots(seen.flatten(0, 1)))
    return evaluation + topology.evaluate(own, own_labels, trial.real, config.blur)


def accuracies(read: np.ndarray, wanted: np.ndarray, relation: str) -> dict[str, np.ndarray]:
    """Each pair's accuracies, from [pairs, samples, symbols] statements."""
    right, true = read == wanted, np.array(list(statements(relation).values()))
    scores = {
        "relation": (read[:, :, None] == true).all(axis=3).any(axis=2).mean(axis=1),
        "digit": (right[..., :2] if relation == "compare" else right).mean(axis=(1, 2)),
        "exact": right.all(axis=2).mean(axis=1),
    }
    if relation in ANSWERED:
        scores["answer"] = right[..., 2].mean(axis=1)
    return scores


def _drawn(trial: Trial, codes: Tensor) -> Tensor:
    return torch.cat([trial.pipeline(block) for block in codes.split(ROWS_AT_ONCE)])


def _outside(trial: Trial) -> dict[Pair, float]:
    """Exact accuracy on each pair that does not satisfy the relation."""
    pairs = trial.split.outside
    if not pairs:
        return {}
    weaver, samples = trial.pipeline.weaver, trial.config.samples // _FEWER_OUTSIDE
    digits = torch.tensor(pairs, device=weaver.embedding.device).repeat_interleave(samples, dim=0)
    with seeded(digits.device, trial.config.seed, "outside"):
        read = trial.pipeline.display.read(trial.auditor, _drawn(trial, weaver.code(digits)))
    exact = (read == digits).all(dim=1).reshape(len(pairs), samples).cpu().numpy().mean(axis=1)
    return dict(zip(pairs, exact.tolist(), strict=True))


@once_per_process
def _reliance(
    judge: Reader, images: Tensor, labels: Tensor
) -> tuple[FrequencyReliance | None, Sequence[str]]:
    return attempt(lambda: frequency_reliance(judge.read, images, labels))


@once_per_process
def _share_read(reader: Reader, images: Tensor, labels: Tensor) -> float:
    read = torch.cat([reader.read(block).argmax(dim=1) for block in images.split(ROWS_AT_ONCE)])
    return int((read == labels).sum()) / len(labels)


def _variety(images: Tensor, labels: Tensor) -> float:
    """Pixel variance within a class. A weaver that ignores its style has none, however legible it is."""
    return float(
        torch.stack([images[labels == digit].var(dim=0, correction=0) for digit in range(10)]).mean()
    )


def _causal_test(trial: Trial, wanted: Tensor, codes: Tensor) -> tuple[Table, float]:
    """Put the linear operator's prediction in place of the splitter's output, on pairs not held out."""
    kept = [row for row, pair in enumerate(trial.split.pairs) if pair not in trial.split.heldout]
    wanted = wanted[kept, :_CAUSAL_STYLES].flatten(0, 1)
    codes = codes[kept, :_CAUSAL_STYLES].flatten(0, 1)

    def exact(displays: Tensor) -> Tensor:
        read = trial.pipeline.display.read(trial.auditor, displays.to(wanted.device))
        return (read == wanted).all(dim=1).float()

    parts = list(codes.unbind(1))
    test, warnings = attempt(
        lambda: causal_he(trial.pipeline, codes, REGULARIZED_SITE, parts, groups=wanted[:, :2], score=exact)
    )
    survival = float("nan") if test is None or test.survival is None else test.survival
    return exhibits.causal_table(test, warnings), survival
