"""`Diagnosis`, the result of `diagnose`, and how it is saved as a run."""

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.heldout import RowsForAdapt
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.binding import Binding
from repdiag.diagnostics.he.measure import HomomorphismError
from repdiag.diagnostics.probes.probe import Probe
from repdiag.runs.adaptations import adaptation_evaluation
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.load import LoadedRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPOSITION = "whole"


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    """Every site's diagnostics. A site that could not be measured is missing from the dictionaries.

    Attributes:
        he, transfer, untrained: {site: result} for HE, transfer HE and the untrained model's HE.
        probes: {site: {label: result}}.
        neighbours: {site: {name: value}} for every other diagnostic: `tre` (with the squared distance, so on
            HE's scale), `topographic`, `cka` between the parts and the whole, and `effective_rank`.
        skipped: {site: why it has no HE}.
        codes, untrained_codes: what was measured, for further analysis.
        warnings: reasons to doubt a figure.
        by_depth: for trees, a row for each site and depth: `nodes`, `he`, and `he_transfer` from the
            shallower nodes, with its interval. Empty for other data.
        binding, untrained_binding: {site: result}, where slots share their values and some of those occur in
            two orders.
        adaptation: where rows are held out and each part has an id, the result of `adapt` on them at the last
            site. It has the model's answers if each of its heads names a part.

    Example:
        >>> import numpy as np, repdiag
        >>> left, right = np.random.default_rng(0).normal(size=(2, 200, 4))
        >>> diagnosis = repdiag.diagnose(repdiag.Codes([left, right], {"sum": left + right}, "rows"))
        >>> diagnosis.he["sum"].value < 0.01
        True
    """

    he: dict[str, HomomorphismError]
    transfer: dict[str, HomomorphismError]
    untrained: dict[str, HomomorphismError]
    probes: dict[str, dict[str, Probe]]
    neighbours: dict[str, dict[str, float]]
    skipped: dict[str, str]
    codes: Codes
    untrained_codes: Codes | None
    warnings: tuple[str, ...]
    by_depth: pd.DataFrame
    binding: dict[str, Binding] = field(default_factory=dict, kw_only=True)
    untrained_binding: dict[str, Binding] = field(default_factory=dict, kw_only=True)
    _rows: RowsForAdapt | None = field(default=None, kw_only=True)  # at the last site
    _inputs: Any = field(default=None, kw_only=True)  # the wholes as they were given, for `explore`

    @property
    def adaptation(self) -> Adaptation | None:
        """`adapt` on the held-out rows at the last site. It runs, and warns, when asked for."""
        return None if self._rows is None else self._rows.adaptation()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inputs": None}  # a data set may be large, or refuse to be pickled

    def to_frame(self) -> pd.DataFrame:
        """One row for each site. The `note` column marks the sites that could not be measured."""
        frame = pd.DataFrame([{"site": site} | self._row(site) for site in self.codes.sites])
        return frame.assign(note=[self.skipped.get(site, "") for site in self.codes.sites])

    def _row(self, site: str) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(("he", "ci_low", "ci_high"), math.nan)
        if (he := self.he.get(site)) is None:
            return row
        row.update(zip(row, (he.value, *(he.ci or ())), strict=False))
        for name, results in (("he_transfer", self.transfer), ("he_untrained", self.untrained)):
            if site in results:
                row[name] = results[site].value
        if he.random_parts is not None:
            row["random_parts"] = he.random_parts
        row |= {f"without_{name}": v for name, v in zip(self.codes.part_names, he.without, strict=False)}
        for label, probe in self.probes[site].items():
            row |= {f"probe_{label}": probe.score, f"control_{label}": probe.control}
        if site in self.binding:
            row |= {"binding": self.binding[site].value, "binding_chance": self.binding[site].chance}
        if site in self.untrained_binding:
            row["binding_untrained"] = self.untrained_binding[site].value
        return row | self.neighbours[site]

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        config: Mapping[str, Any] | None = None,
        outcomes: Mapping[str, float] | None = None,
        headline: str | None = None,
        primary: str | None = None,
        higher_is_better: Mapping[str, bool] | None = None,
    ) -> LoadedRun:
        """Write a run folder that `analyze` and `load` read, and return the run.

        The folder holds the codes. `analyze` measures them again, with seed 0. If rows are held out, the
        run also gets the figures of `adapt` at the headline site.

        Args:
            path: the folder.
            config: what sets this model apart, such as {"seed": 0}.
            outcomes: how it did, as flat numbers. These and `config` become columns of runs.csv when a folder
                of such runs is analyzed.
            headline: the site whose HE is the run's `he`. By default it is the last site asked for, whatever
                the results, so that runs saved the same way are comparable.
            primary: the outcome that measures generalization, with which a report on many runs opens. By
                default it is the first.
            higher_is_better: {outcome: True or False}. A report calls a slope contrary to the hypothesis only
                for outcomes whose direction it has been told.

        Returns:
            The run, as `load` gives it.
        """
        return save_diagnosis(
            self,
            path,
            config=config,
            outcomes=outcomes,
            headline=headline,
            primary=primary,
            higher_is_better=higher_is_better,
        )

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame()
        names = [f"{site} (not measured)" if site in self.skipped else site for site in self.codes.sites]
        intervals = [self.he[site].ci if site in self.he else None for site in self.codes.sites]
        bars(
            ax, names, list(frame["he"]), intervals, xlabel="Homomorphism Error (1: no better than the mean)"
        )
        marks = {"he_untrained": ("o", COLOURS[1], "untrained"), "random_parts": ("x", GREY, "random parts")}
        for column in [column for column in marks if column in frame]:
            marker, colour, label = marks[column]
            ax.plot(frame[column], frame.index, marker, color=colour, label=label)
            ax.legend()

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns="note").set_index("site").rename_axis(None)
        text = table.to_string(float_format="{:.3g}".format, na_rep="", line_width=110)
        if len(self.by_depth):
            text += "\n\n" + self.by_depth.to_string(float_format="{:.3g}".format, na_rep="", index=False)
        if self._rows is not None and (adaptation := self._rows.outcome[0]) is not None:
            text = f"On the held-out rows, at {self.codes.sites[-1]}: {adaptation!r}\n\n{text}"
        return "\n".join(["Diagnosis", text, *(f"  warning: {sentence}" for sentence in self.warnings)])


def save_diagnosis(
    diagnosis: Diagnosis,
    path: str | os.PathLike[str],
    *,
    config: Mapping[str, Any] | None = None,
    outcomes: Mapping[str, float] | None = None,
    headline: str | None = None,
    primary: str | None = None,
    higher_is_better: Mapping[str, bool] | None = None,
    extra: Evaluation | None = None,
    adapt: bool = True,
) -> LoadedRun:
    """`Diagnosis.save`, with `extra` sentences, exhibits or answers for the report.

    adapt: False if the answers in `extra` do not name the parts, so that adapted ones cannot replace them.
    """
    codes = diagnosis.codes
    site = codes.sites[-1] if headline is None else headline
    require_choice("headline", site, codes.sites)
    values, declared = read_outcomes(outcomes, primary, higher_is_better)
    if site in diagnosis.skipped:
        warn([f"The headline site {site!r} has no HE, so neither will the run. Pass another as headline."])
    he = next(iter(diagnosis.he.values()))
    measure = Measure(composition=COMPOSITION, site=site, operator=he.operator, holdout=he.holdout)

    rows = diagnosis._rows if adapt else None
    if rows is not None and site != codes.sites[-1]:
        rows = replace(rows, codes=codes.whole[site])
    run = write_codes_run(
        Path(path).expanduser(),
        codes,
        Plan(he=measure, **declared),
        untrained=diagnosis.untrained_codes,
        config=config,
        evaluation=Evaluation(values),
        derived=(extra or Evaluation({})) + adaptation_evaluation(rows, site),
    )
    return LoadedRun(run.path)


def read_outcomes(
    outcomes: Mapping[str, Any] | None, primary: str | None, higher_is_better: Mapping[str, bool] | None
) -> tuple[dict[str, float], dict[str, Any]]:
    """A user's outcomes as numbers, and what was declared of them as fields of a Plan."""
    for name, given in (("outcomes", outcomes), ("higher_is_better", higher_is_better)):
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"{name} must be a dictionary, but is a {type(given).__name__}.")
    values = {}
    for name, value in (outcomes or {}).items():
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(number, numbers.Real) or not math.isfinite(number):
            raise InputError(f"outcomes[{name!r}] must be one finite number, but is {value!r:.60}.")
        values[str(name)] = float(number)
    for name, better in (higher_is_better or {}).items():
        require_choice("A key of higher_is_better", name, values)
        if not isinstance(better, bool):
            raise InputError(f"higher_is_better[{name!r}] must be True or False, but is {better!r:.60}.")
    if primary is not None:
        require_choice("primary", primary, values)
    return values, {
        "primary": () if primary is None else (primary,),
        "higher_is_better": higher_is_better or {},
    }
