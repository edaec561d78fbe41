"""Does a diagnostic predict an outcome across runs, beyond what was varied on purpose?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, collecting, suggest, warn
from repdiag.core.plots import COLOURS, GREY, Axes, plain
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.stats.dependence import named_unit, unit_of_alike_rows
from repdiag.stats.inference import corrected
from repdiag.stats.ols import Effect, Regressor
from repdiag.stats.table.columns import as_column_names, repeated_columns, require_distinct
from repdiag.stats.table.reader import Table, read_with_warnings


@dataclass(frozen=True, repr=False, eq=False)
class Regression(Result):
    """The regressions of one outcome, with an `Effect` for each predictor: `result["he"]`.

    Attributes:
        outcome, controls: As they were asked for.
        categorical: The controls that got one coefficient for each level. The others were curves.
        cluster: The column that was the independent unit, or None if each row was its own.
        effects: In the order of the predictors.
        warnings: Rows that were left out, and reasons to doubt the fits.

    Example:
        >>> import numpy as np, pandas as pd, repdiag
        >>> he, noise = np.random.default_rng(0).random((2, 20))
        >>> runs = pd.DataFrame({"seed": range(20), "he": he, "accuracy": 0.9 - 0.5 * he + 0.01 * noise})
        >>> list(repdiag.regress(runs, outcome="accuracy", predictors="he"))
        ['he']
    """

    outcome: str
    controls: tuple[str, ...]
    categorical: tuple[str, ...]
    cluster: str | None
    effects: tuple[Effect, ...] = field(repr=False)
    warnings: tuple[str, ...] = ()

    def __getitem__(self, predictor: str) -> Effect:
        for effect in self.effects:
            if effect.predictor == predictor:
                return effect
        raise KeyError(f"{predictor!r} was not a predictor. {suggest(predictor, self)}")

    def __iter__(self) -> Iterator[str]:
        return (effect.predictor for effect in self.effects)

    def __len__(self) -> int:
        return len(self.effects)

    def __repr__(self) -> str:
        return self._repr_with(self.to_frame().drop(columns="reason"))

    def to_frame(self) -> pd.DataFrame:
        """A row for each predictor, as `Effect.to_frame` gives it."""
        return pd.DataFrame([effect.to_frame().iloc[0].to_dict() for effect in self.effects])

    def _draw(self, ax: Axes) -> None:
        draw_ranking(ax, [effect for effect in self.effects if effect.reason is None])
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def draw_ranking(ax: Axes, effects: Sequence[Effect]) -> None:
    """Each predictor's own R² beside what it adds to the controls."""
    rows = np.arange(len(effects))
    ax.barh(rows - 0.2, [e.r2 or 0 for e in effects], 0.4, color=GREY, label="R² alone")
    ax.barh(rows + 0.2, [e.r2_added or 0 for e in effects], 0.4, color=COLOURS[0], label="R² added")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(rows, [plain(effect.predictor) for effect in effects])
    ax.yaxis.set_inverted(True)
    ax.set_xlabel(plain(f"R² for {effects[0].outcome}"))


def regress(
    table: Table,
    *,
    outcome: str,
    predictors: str | Iterable[str],
    controls: str | Iterable[str] = (),
    cluster: str | None = None,
    crossed: bool = True,
    higher_is_better: bool | None = None,
) -> Regression:
    """Regress `outcome` on each predictor in turn, alone and with the controls.

    Args:
        table: One or more rows for each run: a DataFrame, or the path of a CSV, TSV or .xlsx file.
        outcome: The column to predict, such as held-out accuracy.
        predictors: The diagnostics. Each gets its own regression; they are not fitted together.
        controls: What was varied on purpose. Those with few levels are categorical.
        cluster: The column that dependent rows share. By default it is found: the seed, or else the run.
        crossed: Give each combination of the controls its own level. False assumes that their effects add up.
        higher_is_better: True for an accuracy, whose values near 0 are then a floor; False for a loss.

    Returns:
        A `Regression`. A predictor that cannot be fitted has a `reason` in place of figures. If none can be,
        that explanation is raised as an InputError.

    Example:
        >>> import numpy as np, pandas as pd, repdiag
        >>> he, noise = np.random.default_rng(0).random((2, 20))
        >>> runs = pd.DataFrame({"seed": range(20), "he": he, "accuracy": 0.9 - 0.5 * he + 0.01 * noise})
        >>> fit = repdiag.regress(runs, outcome="accuracy", predictors=["he"], cluster="seed")
        >>> round(fit["he"].slope, 1)
        -0.5
    """
    predictors, controls = as_column_names(predictors), as_column_names(controls)
    if not predictors:
        raise InputError("predictors is empty. Name at least one column.")
    measures = [outcome, *predictors]
    frame, about_table = read_with_warnings(table, measures, cluster=cluster)
    clusters = [] if cluster is None else [cluster]
    require_distinct(frame, outcome=[outcome], predictors=predictors, controls=controls, cluster=clusters)
    repeats = repeated_columns(frame, predictors)

    def fit(unit: str | None) -> tuple[Regressor, list[Effect]]:
        regressor = Regressor(frame, controls, unit, crossed=crossed)
        distinct = [name for name in predictors if name not in repeats]
        effects = [regressor.fit(outcome, name, higher_is_better) for name in counted(distinct)]
        if not regressor.models:
            raise InputError(" ".join(dict.fromkeys(str(effect.reason) for effect in effects)))
        return regressor, effects

    with working("regress"), collecting() as notes:
        if cluster is None:
            cluster = named_unit(frame, measures, controls)
        regressor, effects = fit(cluster)
        if cluster is None:
            cluster = unit_of_alike_rows(frame, list(regressor.models.values()), measures, controls)
            if cluster is not None:
                regressor, effects = fit(cluster)

    notes += [note for effect in effects for note in effect.warnings]
    by_name = {effect.predictor: effect for effect in corrected(effects)}
    for name, first in repeats.items():
        by_name[name] = replace(by_name[first], predictor=name)
        notes.append(f"{name} is the same column as {first}, so the two count as one test.")
    in_order = tuple(by_name[name] for name in predictors)
    return Regression(outcome, controls, regressor.categorical, cluster, in_order, about_table + warn(notes))
