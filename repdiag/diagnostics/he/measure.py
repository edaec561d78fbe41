"""Homomorphism Error: how badly the code of a whole is predicted from the codes of its parts."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from repdiag.core import arrays
from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import name_parts
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.effective_rank import entropy_rank, whitened
from repdiag.diagnostics.groups import Groups
from repdiag.diagnostics.he import warnings
from repdiag.diagnostics.he.cross_validation import CrossValidation, FoldPlan, Learner
from repdiag.diagnostics.he.jackknife import FEWEST_FOR_INTERVAL, jackknife_interval
from repdiag.diagnostics.he.operators import make_learner
from repdiag.diagnostics.he.problem import Problem
from repdiag.diagnostics.rows import Lookup, Rows, compact, narrow

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class HomomorphismError(Result):
    """HE, and what is needed to read it. This is a result, not an exception.

    value: 0 if unseen combinations are predicted exactly, 1 if no better than by the mean.
    ci: the 95% interval; None with `interval=False`, or under eight scored groups (or held-out ids a slot).
    without: HE with each part dropped in turn; empty with one part or `controls=False`.
    random_parts: HE with a random code for each part id; None without part ids or with `controls=False`.
    effective_rank: of the whole, before any whitening.
    unsupported: the groups with a part that their fitting rows lack. Only transfer HE scores them.
    by_group: a row for each scored group: `group`, `rows`, `squared_error`, `squared_spread` (the distance
        from the mean) and `error`, their ratio. `value` is the ratio of the two columns' sums.
    by_row: a row for each input, in order, with NaN where it is not scored: `squared_error`, `squared_spread`
        and `error`, the squared error over the mean spread. `value` is the mean of `error`.
    floor: the part of `value` that is noise among the rows of a group. interaction: the rest, which is the
        operator's miss on the groups' means. Both are None if no scored group has two rows.
    """

    value: float
    ci: tuple[float, float] | None
    without: tuple[float, ...]
    random_parts: float | None
    effective_rank: float
    operator: str
    holdout: str
    unsupported: tuple[Any, ...]
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]
    by_row: pd.DataFrame = field(repr=False)
    floor: float | None
    interaction: float | None

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pd.DataFrame:
        """HE and each control, one to a row."""
        rows: list[tuple[Any, ...]] = [(f"HE ({self.operator})", self.value, *(self.ci or (None, None)))]
        rows += [(f"without part {k}", value, None, None) for k, value in enumerate(self.without)]
        if self.random_parts is not None:
            rows.append(("random parts", self.random_parts, None, None))
        frame = pd.DataFrame(rows, columns=["measure", "value", "ci_low", "ci_high"])
        frame.loc[0, ["floor", "interaction"]] = np.array([self.floor, self.interaction], float)
        return frame.astype({"ci_low": float, "ci_high": float})

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame()
        colours = [COLOURS[0]] + [GREY] * (len(frame) - 1)
        label = "Homomorphism Error (1: no better than the mean)"
        bars(ax, list(frame["measure"]), list(frame["value"]), [self.ci], xlabel=label, colours=colours)
        ax.axvline(1, color="black", linestyle=":")


def homomorphism_error(
    parts: Sequence[ArrayLike],
    whole: ArrayLike,
    *,
    groups: ArrayLike,
    operator: str = "linear",
    holdout: str = "combinations",
    test: ArrayLike | None = None,
    whiten: int | None = None,
    controls: bool = True,
    interval: bool = True,
    seed: int = 0,
    resolution: float | None = None,
    part_names: Sequence[str] | None = None,
    device: Any = None,
) -> HomomorphismError:
    """HE = Σ ‖whole − f(parts)‖² / Σ ‖whole − m‖², with f and the mean m fitted without each row's group.

    parts: a list of [n, d_k] codes.
    whole: [n, d] codes from running the model on the composed inputs, never computed from `parts`.
    groups: [n, k] ids of each row's parts (best), [n] ids of its combination, or "rows" if none repeats.
    operator: "linear", "bilinear", "mlp" or "additive". The linear one reads memory maps in pieces.
    holdout: "combinations", or "parts" to score each row by a fit that has seen none of its parts.
    test: [n] booleans. Fit on the other rows and score these: transfer HE.
    whiten: measure in this many of the whole's leading principal directions, each scaled to variance 1.
    controls: compute `without` and `random_parts`.
    interval: compute `ci`.
    seed: fixes the folds, the random parts and the network.
    resolution: the relative spacing of the codes' original float type, if they have been converted since.
    part_names: what warnings call the parts. By default, the names of the columns of `groups`.
    device: "cuda", "cuda:1" or "cpu": where large products and decompositions run. By default, on the GPU
        that the codes are on, if any.
    """
    _check_options(operator, whiten, resolution)
    problem = Problem(
        parts, whole, groups, operator=operator, holdout=holdout, test=test, seed=seed, device=device
    )
    matrices, target, grouping, plan = problem.parts, problem.whole, problem.groups, problem.plan
    scored, variances = plan.scored, problem.variances
    names = [repr(name) for name in name_parts(part_names, groups, len(matrices))]
    names = names or [f"parts[{k}]" for k in range(len(matrices))]
    units = list(grouping.ids.T) if holdout == "parts" else [np.arange(len(grouping))]
    fewest = min(len(np.unique(unit[scored])) for unit in units)
    enough = fewest >= FEWEST_FOR_INTERVAL

    with problem.computing():
        measured = target if whiten is None else whitened(target, problem.fitting, whiten)
        learner = problem.learner(compact(measured) if problem.is_ridge else measured)
        rows = learner.rows
        validation = CrossValidation(learner, plan, refits=interval and enough)
        errors = validation.by_row()
        sums = np.array([np.bincount(grouping.of_row, values, len(grouping)) for values in errors[:2]])
        if not sums[1].sum() > 0:
            raise InputError(f"whole (shape {target.shape}) equals the fitted mean in every scored row.")
        value = float(sums[0].sum() / sums[1].sum())
        ci = jackknife_interval(validation, sums, units) if interval and enough else None
        dropped = range(len(matrices)) if controls and len(matrices) > 1 else ()
        without = tuple(_control(f"without {names[k]}", learner.without(k), plan) for k in dropped)
        del learner, validation  # their sums can be large
        random_parts = None
        if controls and grouping.has_parts:
            random = _random_rows(rows, [part.shape[1] for part in matrices], grouping, operator, seed)
            random_parts = _control("random parts", make_learner(operator, random, plan, seed), plan)

        rank = entropy_rank(variances)
        notes = [*warnings.too_exact(value), *warnings.ignored_parts(value, without, names)]
        if whiten is None:
            notes += warnings.collapse(rank, variances, target.shape[1])
        if operator != "additive":
            notes += warnings.too_little_data(rows, plan)
            if holdout == "combinations":
                notes += warnings.thin_links(grouping, plan, [part.shape[1] for part in matrices])
    for name, original, matrix in zip(["whole", *names], [whole, *parts], [target, *matrices], strict=True):
        notes += warnings.rounding(value, name, matrix, max(resolution or 0, arrays.resolution(original)))
    notes += problem.warnings
    if interval and not enough:
        what = "ids in each slot" if holdout == "parts" else "groups"
        notes.append(f"There is no interval: it needs {FEWEST_FOR_INTERVAL} scored {what}, not {fewest}.")
    counted = scored[grouping.of_row]
    count, floor = int(counted.sum()), None
    if count > scored.sum():
        within = max(0.0, errors[0].sum() - errors[2].sum())
        floor = float(count / (count - scored.sum()) * within / sums[1].sum())
    error, spread = np.where(counted, errors[:2], np.nan)
    by_row = {"error": error * count / sums[1].sum(), "squared_error": error, "squared_spread": spread}
    return HomomorphismError(
        value=value,
        ci=ci,
        without=without,
        random_parts=random_parts,
        effective_rank=rank,
        operator=operator,
        holdout=holdout,
        unsupported=tuple(grouping.labels(plan.unsupported)),
        by_group=_by_group(grouping, scored, sums),
        warnings=warn(notes),
        by_row=pd.DataFrame(by_row),
        floor=floor,
        interaction=None if floor is None else value - floor,
    )


def _check_options(operator: str, whiten: int | None, resolution: float | None) -> None:
    if whiten is not None:
        if isinstance(whiten, bool) or not isinstance(whiten, numbers.Integral) or whiten < 1:
            raise InputError(f"whiten must be a number of directions, 1 or more, but is {whiten!r}.")
        if operator == "additive":
            raise InputError(
                'whiten cannot be used with operator="additive", which needs the parts and the whole in the '
                'same coordinates. Use operator="linear".'
            )
    if resolution is not None and not (isinstance(resolution, numbers.Real) and 0 <= resolution < 1):
        raise InputError(f"resolution must be a relative spacing from 0 to 1, but is {resolution!r}.")


def _control(name: str, learner: Learner, plan: FoldPlan) -> float:
    with working(name):
        return CrossValidation(learner, plan).value()


def _random_rows(rows: Rows, widths: list[int], groups: Groups, operator: str, seed: int) -> Rows:
    # A stream of its own: codes that a user simulated from default_rng(seed) must not come up again here.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0x5EED,)))
    parts = []
    for width, names, ids in zip(widths, groups.names, groups.ids.T, strict=True):
        table = rng.standard_normal((len(names), width))
        parts.append(Lookup(table if operator == "additive" else narrow(table), ids[groups.of_row]))
    return Rows(parts, rows.whole, rows.group)


def _by_group(groups: Groups, scored: np.ndarray, sums: np.ndarray) -> pd.DataFrame:
    error, spread = sums[:, scored]
    return pd.DataFrame(
        {
            "group": pd.Series(groups.labels(scored), dtype=object),
            "rows": np.bincount(groups.of_row)[scored],
            "error": error / np.where(spread > 0, spread, np.nan),
            "squared_error": error,
            "squared_spread": spread,
        }
    )
