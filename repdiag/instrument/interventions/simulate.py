"""`simulate`: try the rest of a model on combinations of which there is no input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, require_same_order
from repdiag.core.columns import as_table, column_names, named_columns
from repdiag.core.errors import InputError, require_callable, require_count, warn
from repdiag.core.plots import Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.factors.determined import determined
from repdiag.diagnostics.factors.table import FactorTable
from repdiag.diagnostics.groups import Groups
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.patching import Patcher, row_scores
from repdiag.instrument.interventions.trained import TrainedOperator, require_compositions
from repdiag.instrument.runner import MASKED_LOGIT


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """How the rest of a model does on made-up codes.

    Attributes:
        accuracy: the mean score of the simulated rows. None if some combination has no score.
        by_group: each combination's `group` and `accuracy`, which is NaN unless the trained ones fix it.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))[1:]  # all but (0, 0)
        >>> data = repdiag.Compositions(None, torch.nn.functional.one_hot(ids).flatten(1).float(), ids)
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> def named(logits, wanted):
        ...     return (logits.argmax(dim=-1).numpy() == wanted).all(axis=1)
        >>> repdiag.simulate(model, data, "0", [(0, 0)], named).by_group.to_dict("records")
        [{'group': (0, 0), 'accuracy': 1.0}]
    """

    accuracy: float | None
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A copy of `by_group`."""
        return self.by_group.copy()

    def _draw(self, ax: Axes) -> None:
        names = [", ".join(map(str, group)) for group in self.by_group["group"]]
        bars(ax, names, list(self.by_group["accuracy"]), xlabel="Simulated accuracy")


def simulate(
    model: nn.Module,
    data: Compositions,
    site: str,
    combinations: ArrayLike,
    score: Callable[[Any, np.ndarray], ArrayLike],
    *,
    samples: int = 64,
    parts: Sequence[ArrayLike] | None = None,
    operator: str = "linear",
    seed: int = 0,
    **options: Any,
) -> Simulation:
    """Score the model on made-up codes: the operator's prediction plus the residual of a trained row.

    Args:
        model: a torch module.
        data: rows of the combinations that the model was trained on. Any that are held out play no part.
        site: the name of one site. All of the input must pass through it, which is checked.
        combinations: [m, k] ids as in the data's groups, such as [("cube", "blue")]. Each must occur there.
        score: takes the model's output for some simulated rows and their [rows, k] ids, and returns a number
            for each: 1 where the output is that combination's right answer.
        samples: how many rows to simulate for each combination.
        parts, operator, seed, **options: as for `forecast`.

    Returns:
        A `Simulation`.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))[1:]  # all but (0, 0)
        >>> data = repdiag.Compositions(None, torch.nn.functional.one_hot(ids).flatten(1).float(), ids)
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> def named(logits, wanted):
        ...     return (logits.argmax(dim=-1).numpy() == wanted).all(axis=1)
        >>> repdiag.simulate(model, data, "0", [(0, 0)], named).accuracy
        1.0
    """
    require_compositions(data)
    require_callable(score, "score")
    require_count(samples, "samples")
    require_same_order(parts=parts, data=vars(data))
    patcher = Patcher(model, data, site, "simulate", options, None, keep=True)
    parts = patcher.part_codes(data) if parts is None else parts
    fitted = TrainedOperator(patcher, data, parts, operator, seed)
    carriers = np.flatnonzero(fitted.trained)  # the rows whose codes the simulated ones replace
    given = dict(named_columns(combinations))
    for names in (data.part_names, column_names(data.groups)):
        if given and names is not None and set(names) == set(given):
            combinations = {name: given[name] for name in names}
    wanted = _positions(as_table(combinations, "combinations"), fitted.groups)
    rng = np.random.default_rng(seed)
    _require_bottleneck(patcher, carriers, rng)
    patcher.free_original()

    labels = _labels(wanted.repeat(samples, axis=0), fitted.groups)
    new_parts = _sampled_parts(fitted, wanted, samples, rng)
    residuals = patcher.whole[carriers] - fitted.operator(fitted.parts)
    scores = np.zeros(len(labels))
    has_nan = np.zeros(len(labels), bool)
    for start in range(0, len(labels), len(carriers)):
        rows = carriers[: len(labels) - start]
        piece = slice(start, start + len(rows))
        wholes = fitted.operator([part[piece] for part in new_parts]) + rng.choice(residuals, len(rows))
        outputs = patcher.run_with_wholes(rows, wholes, keep=rows)
        scores[piece] = row_scores(score, outputs, len(rows), labels[piece])
        has_nan[piece] = outputs.has_nan[rows]
    scores[has_nan] = 0
    patcher.note_nan(has_nan, "With the simulated codes", "Those rows score 0.")

    accuracy = scores.reshape(-1, samples).mean(axis=1)
    accuracy[~determined(fitted.groups.ids, wanted, fitted.groups.sizes)] = np.nan
    if unknown := np.isnan(accuracy).sum():
        patcher.warnings.append(
            f"The trained combinations do not determine {unknown} of the {len(wanted)} combinations, so "
            "those have no score. repdiag.check_split says what is missing."
        )
    group = pd.Series(list(map(tuple, labels[::samples].tolist())), dtype=object)
    return Simulation(
        accuracy=None if unknown else float(accuracy.mean()),
        by_group=pd.DataFrame({"group": group, "accuracy": accuracy}),
        warnings=warn(patcher.warnings),
    )


def _labels(positions: np.ndarray, groups: Groups) -> np.ndarray:
    """[m, k] ids as the user gave them, from their positions among each slot's trained values."""
    columns = [names[slot] for names, slot in zip(groups.names, positions.T, strict=True)]
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=1)


def _sampled_parts(
    fitted: TrainedOperator, wanted: np.ndarray, samples: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each simulated row's parts. A part's code is that of a random trained row with its id in its slot."""
    parts, trained_ids = [], fitted.groups.ids[fitted.groups.of_row]
    for codes, ids, values in zip(fitted.parts, trained_ids.T, wanted.T, strict=True):
        rows = [rng.choice(np.flatnonzero(ids == value), samples) for value in values]
        parts.append(codes[np.concatenate(rows)])
    return parts


def _positions(table: np.ndarray, groups: Groups) -> np.ndarray:
    """[m, k] positions among each slot's trained values."""
    if not groups.has_parts:
        raise InputError("simulate needs the id of each part: give the data groups of shape [n, k].")
    if table.ndim != 2 or table.shape[1] != len(groups.names) or not len(table):
        raise InputError(f"combinations must be [m, {len(groups.names)}] ids, but has shape {table.shape}.")
    names = tuple(f"part {slot}" for slot in range(len(groups.names)))
    trained = FactorTable(names, tuple(tuple(values.tolist()) for values in groups.names), groups.ids)
    return trained.known_positions(table.tolist(), "combinations", "The operator knows nothing of it.")


def _require_bottleneck(patcher: Patcher, rows: np.ndarray, rng: np.random.Generator) -> None:
    """With another row's code at the site, a row must give that row's output."""
    donors = rng.permutation(rows)
    swapped = patcher.run_with_wholes(rows, patcher.whole[donors], keep=rows)
    for got, original in zip(swapped.tensors, patcher.original.tensors, strict=True):
        if not _same_but_for_rounding(got, original[torch.from_numpy(donors)]):
            raise InputError(
                f"Some of the input bypasses {patcher.site!r}: with another row's code there, the output is "
                "not that row's. simulate needs a site that all of it passes through, such as a whole "
                "block's output or the pooled features. Rows of unequal length need a pooled one, since "
                "their padding mask bypasses the others. If you have inputs of the new combinations, "
                "use forecast."
            )


def _same_but_for_rounding(got: Tensor, wanted: Tensor) -> bool:
    """Logits that are masked in both are left out: beside their size, any difference would look small."""
    if got.shape != wanted.shape:
        return False
    if not got.is_floating_point():
        return torch.equal(got, wanted)
    rounding = max(1e-3, 4 * torch.finfo(got.dtype).eps)
    got = got.float().nan_to_num(nan=0, posinf=0).clamp(min=MASKED_LOGIT)
    wanted = wanted.float().nan_to_num(nan=0, posinf=0).clamp(min=MASKED_LOGIT)
    counted = (got > MASKED_LOGIT) | (wanted > MASKED_LOGIT)
    return bool((got - wanted).norm() <= rounding * (wanted * counted).norm())
