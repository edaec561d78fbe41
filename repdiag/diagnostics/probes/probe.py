"""Probes: how well can a label be read from the codes of groups that the reader never saw?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.probes.classifier import LinearClassifier
from repdiag.diagnostics.probes.folds import ALWAYS_TRAIN, assign_folds, shuffle_by_group
from repdiag.diagnostics.probes.inputs import ProbeData, below_chance, check_scored, fair_test, read
from repdiag.diagnostics.probes.intervals import FEWEST_GROUPS, accuracy_interval, r2_interval
from repdiag.diagnostics.probes.models import KINDS, fit_classifier, fit_regressor
from repdiag.diagnostics.threads import each, threads_for

_FEWEST_TO_FIT = 3  # one group to score, and two to choose a penalty between

Labelling = tuple[np.ndarray, np.ndarray]  # the true labels or the control's, and each row's fold


@dataclass(frozen=True, repr=False, eq=False)
class Probe(Result):
    """A probe's cross-validated score, with what is needed to judge it.

    Attributes:
        score: `metric` over all scored rows.
        ci: A 95% interval for the score on new groups. None below eight scored groups.
        baseline: The score of always giving the commonest class, or the mean (0).
        control: The score of the same probe on labels shuffled by group. NaN with `controls=False`.
        selectivity: score − control.
        metric: "accuracy" or "r2".
        kind: "linear" or "mlp".
        unscored: The groups (row numbers, without groups) that were kept in training because they alone hold
            a class or, for numbers with [n, k] groups, a part. With `test`, those with unscored test rows.
        warnings: Reasons to doubt the score.

    Example:
        >>> import numpy as np, repdiag
        >>> codes = np.random.default_rng(0).normal(size=(60, 3))
        >>> result = repdiag.probe(codes, codes[:, 0] - codes[:, 1])
        >>> result.metric, round(result.score, 2)
        ('r2', 1.0)
    """

    score: float
    ci: tuple[float, float] | None
    baseline: float
    control: float
    selectivity: float
    metric: str
    kind: str
    unscored: tuple[Any, ...]
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the score, its interval, and the baseline and control to read it against."""
        low, high = self.ci or (np.nan, np.nan)
        row = {"kind": self.kind, "metric": self.metric, "score": self.score, "ci_low": low, "ci_high": high}
        row |= {"baseline": self.baseline, "control": self.control, "selectivity": self.selectivity}
        return pd.DataFrame([row | {"unscored_groups": len(self.unscored)}])

    def _draw(self, ax: Axes) -> None:
        bars(
            ax,
            [f"{self.kind} probe", "shuffled labels", "baseline"],
            [self.score, self.control, self.baseline],
            [self.ci],
            xlabel="R²" if self.metric == "r2" else self.metric,
            colours=[COLOURS[0], GREY, GREY],
        )


def probe(
    codes: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    kind: str = "linear",
    target: str = "auto",
    test: ArrayLike | None = None,
    seed: int = 0,
    controls: bool = True,
    device: Any = None,
) -> Probe:
    """A probe: how well a label can be read from the codes, over five folds that never split a group.

    Args:
        codes: [n, d]. Further axes are flattened, and columns are standardised on each fold's training rows.
        labels: [n] classes or numbers.
        groups: [n] or [n, k] ids of rows that belong together. Without it each row is its own group.
        kind: "linear" (logistic or ridge regression) or "mlp" (one hidden layer).
        target: "classes", "numbers", or "auto", which takes floats as numbers, unless they are Categorical,
            and anything else as classes.
        test: [n] booleans, or a list of combinations in `groups`. Fit on the other rows and score these.
        seed: Fixes the folds, the control's shuffle and the MLP's first weights.
        controls: Compute `control` and `selectivity`, which take up to half of the time.
        device: As for `homomorphism_error`. The MLP stays on the CPU.

    Returns:
        A `Probe`, with the score, its interval, a baseline and a control.

    Example:
        >>> import numpy as np, repdiag
        >>> colour = np.arange(60) % 3
        >>> codes = np.eye(3)[colour] + 0.1 * np.random.default_rng(0).normal(size=(60, 3))
        >>> repdiag.probe(codes, colour).score
        1.0
    """
    require_choice("kind", kind, KINDS)
    require_seed(seed)
    with computing_on(choose_device(device, codes)):
        data = read(codes, labels, groups, target, test)
        return run_probe(data, lambda: LinearClassifier(data.x), kind=kind, seed=seed, controls=controls)


def run_probe(
    data: ProbeData,
    classifier_of: Callable[[], LinearClassifier],
    *,
    kind: str,
    seed: int,
    controls: bool,
    expects_interval: bool = True,
) -> Probe:
    """`probe` on checked input. `classifier_of` gives the codes' classifier, which other labels may share."""
    rng, test = np.random.default_rng(seed), data.test
    if len(data.names) < _FEWEST_TO_FIT:
        raise InputError(
            f"groups has {len(data.names)} distinct ids in {len(data.y)} rows, but a probe needs at least "
            f"{_FEWEST_TO_FIT}. Use finer groups or more data."
        )
    if test is None:
        fold = _folds(data, data.y, rng)
        scored = fold != ALWAYS_TRAIN
        left_out, notes = ~scored, check_scored(data, scored)
    else:
        fold = np.where(test, 0, ALWAYS_TRAIN)
        scored, notes = fair_test(data, test)
        left_out = test & ~scored

    metric = "r2" if data.classes is None else "accuracy"
    labellings = [(data.y, fold)]
    if controls:
        labellings.append(_control(data, fold, test is not None, rng))
    with working("probe"):
        classifier = classifier_of() if kind == "linear" and data.classes is not None else None
        predictions = _cross_validate(data, labellings, kind, seed, classifier)[:, scored]
    shuffled, _ = labellings[-1]
    control = _score(metric, shuffled[scored], predictions[1]) if controls else np.nan

    y, predicted = data.y[scored], predictions[0]
    score = _score(metric, y, predicted)
    scored_groups, units = np.unique(data.groups[scored], return_inverse=True)
    baseline = 0.0 if metric == "r2" else float(np.bincount(y).max() / len(y))
    ci = None
    if len(scored_groups) >= FEWEST_GROUPS:
        ci = r2_interval(y, predicted, units) if metric == "r2" else accuracy_interval(y == predicted, units)
        if ci is None:
            notes.append("labels is the same in all groups but one, so there is no interval.")
    elif expects_interval:
        notes.append(f"Only {len(scored_groups)} groups were scored; an interval needs {FEWEST_GROUPS}.")
    notes += below_chance(metric, score, ci, y, predicted)
    unscored = tuple(data.names[group] for group in np.unique(data.groups[left_out]))
    warnings = warn([*data.warnings, *notes])
    return Probe(score, ci, baseline, control, score - control, metric, kind, unscored, warnings)


def _control(data: ProbeData, fold: np.ndarray, transfer: bool, rng: np.random.Generator) -> Labelling:
    """Shuffled labels and their folds.

    The control is judged on the same rows and classes as the probe, so only one side's rows swap labels:
    the fitting rows for a transfer probe, and otherwise the scored ones.
    """
    scored = fold != ALWAYS_TRAIN
    side = ~scored if transfer else scored
    groups = np.unique(data.groups[side], return_inverse=True)[1]
    shuffled = data.y.copy()
    shuffled[side] = shuffle_by_group(data.y[side], groups, rng)
    if transfer:
        return shuffled, fold
    new_fold = np.where(scored, _folds(data, shuffled, rng), ALWAYS_TRAIN)
    scores_the_same_rows = (new_fold[scored] != ALWAYS_TRAIN).all()
    return shuffled, new_fold if scores_the_same_rows else fold


def _folds(data: ProbeData, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if data.classes is not None:
        return assign_folds(data.groups, y[:, None], rng)
    # For numbers it is the parts that stay in training: even a perfect code says nothing of an unseen part.
    return assign_folds(data.groups, None if data.parts is None else data.parts[data.groups], rng)


def _validation_groups(data: ProbeData, train: np.ndarray) -> np.ndarray:
    """The training rows' groups, with ALWAYS_TRAIN for one that alone among them holds some part."""
    groups = data.groups[train]
    if data.parts is None:
        return groups
    shared, present = np.ones(len(groups), bool), np.unique(groups)
    for part_of_group in data.parts.T:
        groups_with_part = np.bincount(part_of_group[present])
        shared &= groups_with_part[part_of_group[groups]] > 1
    return np.where(shared, groups, ALWAYS_TRAIN) if shared.any() else groups


def _cross_validate(
    data: ProbeData, labellings: list[Labelling], kind: str, seed: int, classifier: LinearClassifier | None
) -> np.ndarray:
    """[labellings, n] each row's label, by a probe that was fitted without its fold. 0 if it has no fold."""
    predictions = np.zeros((len(labellings), len(data.y)), data.y.dtype)

    def predict(fit: tuple[int, np.ndarray]) -> None:
        number, train = fit
        x, (y, _) = data.x, labellings[number]
        if classifier is not None:
            predictions[number, ~train] = classifier.classify(y, train, is_control=number > 0)
        elif data.classes is None:
            regressor = fit_regressor(x[train], y[train], _validation_groups(data, train), kind, seed)
            predictions[number, ~train] = regressor(x[~train])
        else:
            model = fit_classifier(x[train], y[train], len(data.classes), kind, seed)
            predictions[number, ~train] = model(x[~train]).argmax(axis=1)

    fits = []
    for number, (_, fold) in enumerate(labellings):
        fits += [(number, fold != left_out) for left_out in np.unique(fold[fold != ALWAYS_TRAIN])]
    if classifier is not None and classifier.is_large:
        each(predict, fits, min(data.x.shape))
    else:
        with threads_for(data.x.size):
            for fit in counted(fits):
                predict(fit)
    return predictions


def _score(metric: str, y: np.ndarray, predicted: np.ndarray) -> float:
    if metric == "accuracy":
        return float(np.mean(y == predicted))
    return float(1 - np.mean((y - predicted) ** 2) / y.var())
