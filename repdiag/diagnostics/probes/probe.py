"""Probes: how well can a label be read from the codes of groups that the reader never saw?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from repdiag.core.arrays import ArrayLike, index_warnings
from repdiag.core.columns import as_mask
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.probes.folds import ALWAYS_TRAIN, assign_folds, shuffle_by_group
from repdiag.diagnostics.probes.inputs import ProbeData, read
from repdiag.diagnostics.probes.kernel import KernelClassifier, suits_kernel
from repdiag.diagnostics.probes.models import KINDS, fit_classifier, fit_regressor
from repdiag.diagnostics.threads import each, threads_for

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


_FEWEST_TO_FIT = 3  # one group to score, and two to choose a penalty between
_MUCH_UNSCORED = 0.1
NO_INTERVAL = "an interval needs"


@dataclass(frozen=True, repr=False, eq=False)
class Probe(Result):
    """A probe's cross-validated score, with what is needed to judge it.

    score: `metric`, "accuracy" or "r2", over all scored rows.
    ci: a 95% interval for the score on new groups; None below eight scored groups.
    baseline: the score of always giving the commonest class, or the mean (0).
    control: the score of the same probe on labels shuffled by group. selectivity: score − control.
        Both are NaN with `controls=False`.
    unscored: the groups (row numbers, without groups) kept in training because they alone hold a class
        or, for numbers with [n, k] groups, a part.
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

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        low, high = self.ci or (np.nan, np.nan)
        row = {"kind": self.kind, "metric": self.metric, "score": self.score, "ci_low": low, "ci_high": high}
        row |= {"baseline": self.baseline, "control": self.control, "selectivity": self.selectivity}
        return pd.DataFrame([row | {"unscored_groups": len(self.unscored)}])

    def _draw(self, ax: "Axes") -> None:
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
    """Read `labels` from `codes`, scored over five folds that never split a group.

    codes: [n, d]; further axes are flattened. Columns are standardised on each fold's training rows.
    labels: [n] classes or numbers.
    groups: [n] or [n, k] ids of rows that belong together. Without it each row is its own group.
    kind: "linear" (logistic or ridge regression) or "mlp" (one hidden layer).
    target: "classes", "numbers", or "auto", which takes floats as numbers, unless they are Categorical, and
        anything else as classes.
    test: [n] booleans. Fit on the other rows and score these, such as the held-out combinations.
    seed: fixes the folds, the control's shuffle and the MLP's first weights.
    controls: compute `control` and `selectivity`, which take half of the time.
    device: as for `homomorphism_error`. The MLP stays on the CPU.
    """
    require_choice("kind", kind, KINDS)
    require_seed(seed)
    rng = np.random.default_rng(seed)
    data = read(codes, labels, groups, target)
    if len(data.names) < _FEWEST_TO_FIT:
        raise InputError(
            f"groups has {len(data.names)} distinct ids in {len(data.y)} rows, but a probe needs at least "
            f"{_FEWEST_TO_FIT}. Use finer groups or more data."
        )
    fold = _folds(data, data.y, rng) if test is None else _test_fold(data, test)
    scored = fold != ALWAYS_TRAIN
    notes = [*data.warnings, *(_check_scored if test is None else _check_test)(data, scored)]
    notes += index_warnings(codes=codes, labels=labels, test=test)
    y, metric, control = data.y[scored], "r2" if data.classes is None else "accuracy", np.nan
    with computing_on(choose_device(device, codes)), threads_for(data.x.size), working("probe"):
        cross_validate = _cross_validation(data, kind, seed)
        predicted = cross_validate(data.y, fold)
        if controls:
            shuffled, control_fold = _control(data, fold, test is not None, rng)
            control = _score(metric, shuffled[scored], cross_validate(shuffled, control_fold))
    units = np.unique(data.groups[scored], return_inverse=True)[1]
    if data.classes is None:
        baseline, ci = 0.0, r2_interval(y, predicted, units)
    else:
        baseline, ci = float(np.bincount(y).max() / len(y)), accuracy_interval(y == predicted, units)
    if units.max() + 1 < FEWEST_GROUPS:
        notes.append(f"Only {units.max() + 1} groups were scored; {NO_INTERVAL} {FEWEST_GROUPS}.")
    elif ci is None:
        notes.append("labels is the same in all groups but one, so there is no interval.")
    score = _score(metric, y, predicted)
    notes += _below_chance(metric, score, ci, y, predicted)
    unscored = tuple(data.names[group] for group in np.unique(data.groups[~scored]) if test is None)
    return Probe(score, ci, baseline, control, score - control, metric, kind, unscored, warn(notes))


def _control(
    data: ProbeData, fold: np.ndarray, transfer: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled labels and their folds.

    The control is judged on the same rows and classes as the probe, so only one side's rows swap labels.
    """
    shuffled, scored = data.y.copy(), fold != ALWAYS_TRAIN
    side = ~scored if transfer else scored
    shuffled[side] = shuffle_by_group(data.y[side], np.unique(data.groups[side], return_inverse=True)[1], rng)
    if transfer:
        return shuffled, fold
    own = np.where(scored, _folds(data, shuffled, rng), ALWAYS_TRAIN)
    return shuffled, fold if (own[scored] == ALWAYS_TRAIN).any() else own


def _folds(data: ProbeData, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if data.classes is not None:
        return assign_folds(data.groups, y[:, None], rng)
    # For numbers it is the parts that stay in training: even a perfect code says nothing of an unseen part.
    return assign_folds(data.groups, None if data.parts is None else data.parts[data.groups], rng)


def _test_fold(data: ProbeData, test: ArrayLike) -> np.ndarray:
    mask = as_mask(test, "test", len(data.y))
    if not mask.any() or len(np.unique(data.groups[~mask])) < 2 or len(np.unique(data.y[~mask])) < 2:
        raise InputError(
            f"test marks {mask.sum()} of {len(mask)} rows. Some must be scored, and the others must hold "
            "two groups and two values of labels to fit on."
        )
    return np.where(mask, 0, ALWAYS_TRAIN)


def _check_test(data: ProbeData, test: np.ndarray) -> list[str]:
    if data.classes is None and np.ptp(data.y[test]) == 0:
        raise InputError("labels is the same in all the test rows, so R² is undefined there. Mark more rows.")
    notes = []
    if shared := len(np.intersect1d(data.groups[test], data.groups[~test])):
        notes.append(f"{shared} groups have rows both inside and outside test, so the probe has seen them.")
    if data.classes is not None and (lost := int((~np.isin(data.y[test], data.y[~test])).sum())):
        notes.append(
            f"{lost} of {test.sum()} test rows have a class that no other row has, and count as wrong."
        )
    return notes


def _validation_groups(data: ProbeData, train: np.ndarray) -> np.ndarray:
    """The training rows' groups, with ALWAYS_TRAIN for one that alone among them holds some part."""
    groups = data.groups[train]
    if data.parts is None:
        return groups
    fitted = np.unique(groups)
    shared = np.all([np.bincount(slot[fitted])[slot[groups]] > 1 for slot in data.parts.T], axis=0)
    return np.where(shared, groups, ALWAYS_TRAIN) if shared.any() else groups


def _check_scored(data: ProbeData, scored: np.ndarray) -> list[str]:
    """Raise if the rows left to score cannot tell a probe from a constant; warn if many are missing."""
    values, units = len(np.unique(data.y[scored])), len(np.unique(data.groups[scored]))
    if data.classes is None:
        needed, fix = "part", "pass [n] group ids to score unseen parts"
        covered = f"{units} of {len(data.names)} groups"
    else:
        needed, fix = "class", "use finer groups, or target='numbers' if the labels are quantities"
        covered = f"{values} of {len(data.classes)} classes"
    if values < 2 or units < 2:
        raise InputError(
            f"labels and groups leave little to score: {covered}, in {scored.sum()} of {len(scored)} rows, "
            f"can be held out while every {needed} stays in training. Each {needed} should occur in two or "
            f"more groups: {fix}."
        )
    if (lost := int((~scored).sum())) <= _MUCH_UNSCORED * len(scored):
        return []
    return [
        f"{lost} of {len(scored)} rows were not scored, because their groups hold a {needed} that training "
        f"would otherwise lack. The score covers {covered}."
    ]


def _below_chance(
    metric: str, score: float, ci: tuple[float, float] | None, y: np.ndarray, predicted: np.ndarray
) -> list[str]:
    """A warning for half the hits of the same answers given at random, or twice the error of the mean."""
    chance, far_below = 0.0, score < -1
    if metric == "accuracy":
        chance = float(np.bincount(predicted, minlength=y.max() + 1)[y].mean() / len(y))
        far_below = score < chance / 2 and (ci is None or ci[1] < chance)
    if not far_below:
        return []
    return [
        f"The probe scores {score:.3g}, far below chance ({chance:.3g}), which does not show that the label "
        "is absent. It errs systematically on unseen groups, as when another factor dominates the codes and "
        "is paired with other labels in training, or when a few rows are far out."
    ]


def _cross_validation(
    data: ProbeData, kind: str, seed: int
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From labels and folds to the prediction for each scored row, by a probe fitted without its fold."""
    wide = kind == "linear" and data.classes is not None and suits_kernel(*data.x.shape)
    kernel = KernelClassifier(data.x) if wide else None

    def predict(y: np.ndarray, train: np.ndarray) -> np.ndarray:
        x, new = data.x[train], data.x[~train]
        if data.classes is None:
            return fit_regressor(x, y[train], _validation_groups(data, train), kind, seed)(new)
        return fit_classifier(x, y[train], len(data.classes), kind, seed)(new).argmax(axis=1)

    def cross_validate(y: np.ndarray, fold: np.ndarray) -> np.ndarray:
        predicted, trains = np.zeros_like(y), [fold != k for k in np.unique(fold[fold != ALWAYS_TRAIN])]
        if kernel is None:
            found = [predict(y, train) for train in counted(trains)]
        else:
            found = each(lambda train: kernel.classify(y, train), trains, len(y))
        for train, values in zip(trains, found, strict=True):
            predicted[~train] = values
        return predicted[fold != ALWAYS_TRAIN]

    return cross_validate


def _score(metric: str, y: np.ndarray, predicted: np.ndarray) -> float:
    if metric == "accuracy":
        return float(np.mean(y == predicted))
    return float(1 - np.mean((y - predicted) ** 2) / y.var())


# The group is the independent unit of an interval. experiments/calibration/probe_intervals.py tests coverage.
FEWEST_GROUPS = 8
# Each group helps to train the probes that score the others, so their errors are correlated. Where the
# codes say nothing about the labels, that about doubles the variance of a cross-validated score.
_SHARED_TRAINING = 2.0
# Fixed residuals miss the luck of the fit itself, of order 1 / groups in log(1 − R²). Near R² = 0 that is
# most of the error. The factor comes from simulations on development seeds.
_FIT_NOISE = 5.0


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float] | None:
    """A cluster-robust t interval for the mean of `correct` [n]; `groups` [n] counts from 0 without gaps.

    One wholly right and one wholly wrong group are added, in the manner of Agresti and Coull, so that
    a perfect score on few groups does not pass for certainty.
    """
    sizes, hits = np.bincount(groups), np.bincount(groups, correct)
    count, typical = len(sizes), sizes.mean()
    if count < FEWEST_GROUPS:
        return None
    total = sizes.sum() + 2 * typical
    centre = (hits.sum() + typical) / total
    observed = ((hits - centre * sizes) ** 2 / (1 - sizes / total)).sum()
    added = typical**2 * (centre**2 + (1 - centre) ** 2)
    half = _quantile(count) * np.sqrt(_SHARED_TRAINING * observed + added) / total
    return float(max(0.0, centre - half)), float(min(1.0, centre + half))


def r2_interval(y: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> tuple[float, float] | None:
    """A t interval for R², from a jackknife over groups of log(1 − R²). None if only one group varies."""
    sizes = np.bincount(groups)
    count, centred = len(sizes), y - y.mean()
    if count < FEWEST_GROUPS:
        return None
    errors, squares = np.bincount(groups, (y - predicted) ** 2), np.bincount(groups, centred**2)
    spread = squares.sum() - squares - np.bincount(groups, centred) ** 2 / (len(y) - sizes)
    if spread.min() <= 1e-12 * squares.sum():
        return None
    logs = np.log(np.maximum((errors.sum() - errors) / spread, 1e-30))
    half = _quantile(count) * np.sqrt(_SHARED_TRAINING * (count - 1) * logs.var() + (_FIT_NOISE / count) ** 2)
    unexplained = errors.sum() / squares.sum()
    return float(1 - unexplained * np.exp(half)), float(1 - unexplained * np.exp(-half))


def _quantile(groups: int) -> float:
    return scipy.special.stdtrit(groups - 1, 0.975)
