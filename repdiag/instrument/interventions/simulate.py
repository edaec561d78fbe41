"""`simulate`: try the rest of a model on combinations of which there is no input."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from repdiag.core.arrays import ArrayLike, as_numbers
from repdiag.core.columns import as_table, column_names
from repdiag.core.errors import InputError, require_callable, require_count, suggest, warn
from repdiag.core.plots import bars
from repdiag.core.result import Result
from repdiag.diagnostics.groups import Groups
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.trained import TrainedOperator, require_compositions
from repdiag.instrument.nested import tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """accuracy: the mean score of the simulated rows. by_group: each combination's `group` and `accuracy`."""

    accuracy: float
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        return self.by_group.copy()

    def _draw(self, ax: "Axes") -> None:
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

    data: rows of the combinations that the model was trained on. Any that are held out play no part.
    site: all of the input must pass through it, which is checked.
    combinations: [m, k] ids as in the data's groups, such as [("cube", "blue")]. Each id must occur there.
    score: takes the model's output for some simulated rows and their [rows, k] ids, and returns a number for
        each: 1 where the output is that combination's right answer.
    samples: how many rows to simulate for each combination.
    The other options are those of `forecast`.
    """
    require_compositions(data)
    require_callable(score, "score")
    require_count(samples, "samples")
    fitted = TrainedOperator(model, data, site, parts, None, operator, seed, options)
    if (names := column_names(data.groups)) and set(names) == set(column_names(combinations)):
        combinations = {name: combinations[name] for name in names}
    groups, rng, carriers = fitted.groups, np.random.default_rng(seed), np.flatnonzero(fitted.trained)
    table = as_table(combinations, "combinations")
    wanted = _positions(table, groups)
    _require_bottleneck(fitted, site, rng)

    ids = wanted.repeat(samples, axis=0)
    given = [names[slot] for names, slot in zip(groups.names, ids.T, strict=True)]
    labels = np.stack(
        given if len({c.dtype.kind for c in given}) == 1 else [c.astype(object) for c in given], axis=1
    )
    # A part's code is that of a trained row with the same id in the same slot.
    new_parts = [
        part[np.concatenate([rng.choice(np.flatnonzero(slot == value), samples) for value in values])]
        for part, slot, values in zip(
            fitted.trained_parts, groups.ids[groups.of_row].T, wanted.T, strict=True
        )
    ]
    residuals = fitted.whole[carriers] - fitted.operator(fitted.trained_parts)
    scores = []
    for start in range(0, len(ids), len(carriers)):
        rows = carriers[: len(ids) - start]
        piece, wholes = slice(start, start + len(rows)), fitted.whole.astype(float)
        wholes[rows] = fitted.operator([part[piece] for part in new_parts]) + rng.choice(residuals, len(rows))
        output = fitted.patcher.rows_of(fitted.output_with(wholes), rows)
        with torch.no_grad():
            scores.append(as_numbers(score(output, labels[piece]), "score's result"))
        if scores[-1].shape != rows.shape:
            raise InputError(
                f"score must return one number for each of {len(rows)} rows, but returned the shape "
                f"{scores[-1].shape}."
            )
    accuracy = np.concatenate(scores).reshape(-1, samples).mean(axis=1, dtype=float)
    found = pd.Series(list(map(tuple, labels[::samples].tolist())), dtype=object)
    return Simulation(
        float(accuracy.mean()),
        pd.DataFrame({"group": found, "accuracy": accuracy}),
        warn([*fitted.patcher.warnings, *_unlinked(groups, wanted)]),
    )


def _positions(table: np.ndarray, groups: Groups) -> np.ndarray:
    """[m, k] positions among each slot's trained values."""
    if not groups.has_parts:
        raise InputError("simulate needs the id of each part: give the data groups of shape [n, k].")
    if table.ndim != 2 or table.shape[1] != len(groups.names) or not len(table):
        raise InputError(
            f"combinations must list one or more combinations of {len(groups.names)} ids, but has shape "
            f"{table.shape}."
        )
    columns = []
    for slot, (names, column) in enumerate(zip(groups.names, table.T, strict=True)):
        known = {name: k for k, name in enumerate(names.tolist())}
        for value in (value for value in column.tolist() if value not in known):
            raise InputError(
                f"combinations has {value!r} as part {slot}, which no trained row has there, so the operator "
                f"knows nothing of it. {suggest(value, known)}"
            )
        columns.append([known[value] for value in column.tolist()])
    return np.array(columns).T


def _unlinked(groups: Groups, wanted: np.ndarray) -> Iterator[str]:
    every = dataclasses.replace(groups, ids=np.vstack([groups.ids, wanted]))
    if count := int((~every.linked([np.arange(len(every)) < len(groups)])[0]).sum()):
        yield (
            f"No chain of trained combinations joins the parts of {count} of the {len(wanted)} "
            "combinations, so even an exact operator may give them wrong codes."
        )


def _require_bottleneck(fitted: TrainedOperator, site: str, rng: np.random.Generator) -> None:
    """With another row's code at the site, a row must give that row's output."""
    rows, patcher, wholes = np.flatnonzero(fitted.trained), fitted.patcher, fitted.whole.copy()
    donors = rng.permutation(rows)
    wholes[rows] = wholes[donors]
    pairs = zip(
        tensors(patcher.rows_of(fitted.output_with(wholes), rows)),
        tensors(patcher.rows_of(patcher.output, donors)),
        strict=True,
    )
    for (_, got), (_, wanted) in pairs:
        if got.shape[:1] == (len(rows),) or got.shape[1:2] == (len(rows),):
            rounding = max(1e-3, 4 * torch.finfo(got.dtype).eps) if got.is_floating_point() else 0
            got, wanted = got.cpu().double().nan_to_num(0, 0, 0), wanted.cpu().double().nan_to_num(0, 0, 0)
            if (got - wanted).norm() > rounding * wanted.norm():
                raise InputError(
                    f"Some of the input bypasses {site!r}: with another row's code there, the output is not "
                    "that row's. simulate needs a site that all of it passes through, such as a whole "
                    "block's output or the pooled features. Rows of unequal length need a pooled one, since "
                    "their padding mask bypasses the others. If you have inputs of the new combinations, "
                    "use forecast."
                )
