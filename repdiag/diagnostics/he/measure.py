"""Homomorphism Error: how badly the code of a whole is predicted from the codes of its parts."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core import arrays
from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import name_parts
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.effective_rank import whitened
from repdiag.diagnostics.he import warnings
from repdiag.diagnostics.he.errors import Errors
from repdiag.diagnostics.he.jackknife import FEWEST_FOR_INTERVAL, jackknife_interval
from repdiag.diagnostics.he.learner import Learner
from repdiag.diagnostics.he.problem import Problem
from repdiag.diagnostics.rows import Lookup, compact, narrow


@dataclass(frozen=True, repr=False, eq=False)
class HomomorphismError(Result):
    """HE, and what is needed to read it. This is a result, not an exception.

    Attributes:
        value: 0 if unseen combinations are predicted exactly, and 1 if no better than by the mean. NaN,
            without interval, controls or floor, if the rows are too few to tell. `warnings` then says so.
        ci: The 95% interval. None with `interval=False`, or under eight scored groups (or ids in a slot).
        without: HE with each part dropped in turn. Empty with one part or `controls=False`.
        random_parts: HE with a random code for each part id. None without part ids or with `controls=False`.
        effective_rank: Of the whole, before any whitening.
        operator, holdout: As they were asked for.
        unsupported: The groups that are not scored, because their fitting rows do not determine them.
        by_group: A row for each scored group: `group`, `rows`, `squared_error`, `squared_spread` (the
            distance from the mean) and `error`, their ratio. `value` is the ratio of the two columns' sums.
        by_row: A row for each input, in order, with NaN where it is not scored: `squared_error`,
            `squared_spread` and `error`, the squared error over the mean spread. Its mean is `value`.
        floor: The part of `value` that is noise among the rows of a group. None if no group has two rows,
            or if the rows of every group differ in the same ways.
        interaction: The rest, which is the operator's miss on the groups' means.
        warnings: Reasons to doubt the value.

    Example:
        >>> import numpy as np, repdiag
        >>> left, right, noise = np.random.default_rng(0).normal(size=(3, 200, 4))
        >>> he = repdiag.homomorphism_error([left, right], left + right + noise, groups="rows")
        >>> he.to_frame()["measure"].tolist()
        ['HE (linear)', 'without part 0', 'without part 1']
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

    def _draw(self, ax: Axes) -> None:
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
    """Homomorphism Error (HE): how badly the code of a whole is predicted from the codes of its parts.

    HE = Σ ‖whole − f(parts)‖² / Σ ‖whole − m‖², with the operator f and the mean m fitted without each
    row's group.

    Args:
        parts: A list of [n, d_k] codes.
        whole: [n, d] codes from running the model on the composed inputs, never computed from `parts`.
        groups: [n, k] ids of each row's parts (best), [n] ids of its combination, or "rows" if none repeats.
        operator: "linear", "bilinear", "mlp" or "additive". The linear one reads memory maps in pieces.
        holdout: "combinations", or "parts" to score each row by a fit that has seen none of its parts.
        test: [n] booleans, or a list of combinations. Fit on the other rows and score these: transfer HE.
        whiten: Measure in this many of the whole's leading principal directions, each scaled to variance 1.
        controls: Compute `without` and `random_parts`.
        interval: Compute `ci`.
        seed: Fixes the folds, the random parts and the MLP's training.
        resolution: The relative spacing of the codes' original float type, if they have been converted since.
        part_names: What warnings call the parts. By default, the names of the columns of `groups`.
        device: "cuda", "cuda:1" or "cpu": where large products and decompositions run. By default, on the GPU
            that the codes are on, if any.

    Returns:
        A `HomomorphismError`, with the value, its interval and its controls.

    Example:
        A third of this whole's variance is noise.

        >>> import numpy as np, repdiag
        >>> left, right, noise = np.random.default_rng(0).normal(size=(3, 200, 4))
        >>> he = repdiag.homomorphism_error([left, right], left + right + noise, groups="rows")
        >>> he.ci[0] < 1 / 3 < he.ci[1]
        True
    """
    _check_options(operator, whiten, resolution)
    problem = Problem(
        parts, whole, groups, operator=operator, holdout=holdout, test=test, seed=seed, device=device
    )
    grouping, plan = problem.groups, problem.plan
    names = [repr(name) for name in name_parts(part_names, groups, len(problem.parts))]
    names = names or [f"parts[{k}]" for k in range(len(problem.parts))]
    units = list(grouping.ids.T) if holdout == "parts" else [np.arange(len(grouping))]
    unit_count = min(len(np.unique(unit[plan.scored])) for unit in units)
    has_interval = interval and unit_count >= FEWEST_FOR_INTERVAL

    with problem.computing():
        target = problem.whole if whiten is None else whitened(problem.whole, problem.fitting, whiten)
        if problem.is_ridge:
            target = compact(target)
        # These come before the learner, so that they and it do not take up memory at once.
        crowding, of_linear_code = problem.crowding, problem.linear_code_he()
        learner = problem.learner(target)
        tuning = learner.tune(refits=has_interval)
        errors = Errors(learner, tuning, grouping)
        if not errors.spread > 0:
            raise InputError(
                f"whole (shape {problem.whole.shape}) equals the fitted mean in every scored row."
            )
        he = float(errors.error / errors.spread)
        unknown = warnings.why_unknown(he, of_linear_code)
        if unknown:
            interval = has_interval = controls = False
        ci = jackknife_interval(plan, tuning, errors.group_sums, units) if has_interval else None
        without = []
        if controls and len(names) > 1:
            without = [learner.without(k).he(f"without {name}") for k, name in enumerate(names)]
        del learner, tuning  # their sums can be large
        random_parts = None
        if controls and grouping.has_parts:
            random_parts = _on_random_parts(target, problem).he("random parts")

    notes = [unknown] if unknown else []
    if crowding and not unknown and he > warnings.NEGLIGIBLE:
        notes.append(crowding)
    notes += [*warnings.too_exact(he), *warnings.ignored_parts(he, without, names)]
    if whiten is None:
        notes += warnings.collapse(problem.rank)
    matrices = [problem.whole, *problem.parts]
    for name, given, matrix in zip(["whole", *names], [whole, *parts], matrices, strict=True):
        notes += warnings.rounding(he, name, matrix, max(resolution or 0, arrays.resolution(given)))
    notes += problem.warnings
    if interval and not has_interval:
        what = "ids in each slot" if holdout == "parts" else "groups"
        notes.append(f"There is no interval: it needs {FEWEST_FOR_INTERVAL} scored {what}, not {unit_count}.")
    floor, about_floor = (None, []) if unknown else errors.floor()
    return HomomorphismError(
        value=np.nan if unknown else he,
        ci=ci,
        without=tuple(without),
        random_parts=random_parts,
        effective_rank=problem.rank.value,
        operator=operator,
        holdout=holdout,
        unsupported=tuple(grouping.labels(problem.unsupported)),
        by_group=errors.by_group(),
        warnings=warn(notes + about_floor),
        by_row=errors.by_row(),
        floor=floor,
        interaction=None if floor is None else he - floor,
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


def _on_random_parts(whole: Any, problem: Problem) -> Learner:
    """The learner of the same wholes from a random code of the same width for each part id."""
    # A stream of its own: codes that a user simulated from default_rng(seed) must not come up again here.
    rng = np.random.default_rng(np.random.SeedSequence(problem.seed, spawn_key=(0x5EED,)))
    groups = problem.groups
    parts = []
    for part, names, ids in zip(problem.parts, groups.names, groups.ids.T, strict=True):
        table = rng.standard_normal((len(names), part.shape[1]))
        if problem.operator != "additive":
            table = narrow(table)
        parts.append(Lookup(table, ids[groups.of_row]))
    return problem.learner(whole, parts)
