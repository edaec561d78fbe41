"""`Diagnosis`, the result of `diagnose`, and how it is saved as a run."""

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.binding import Binding
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.he.measure import HomomorphismError
from repdiag.diagnostics.heldout import scored_by_ids
from repdiag.diagnostics.probes.probe import Probe
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.measure.engine import Engine, Taken, to_stored
from repdiag.workflows.measure.evaluation import evaluate_answers

COMPOSITION = "whole"
UNTRAINED, TRAINED = 0, 1  # the steps that stand for the two models


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    """Every site's diagnostics. A site that could not be measured is missing from the dictionaries.

    Attributes:
        he, transfer, untrained: {site: result} for HE, transfer HE and the untrained model's HE.
        probes: {site: {label: result}}.
        neighbours: {site: {name: value}} for every other diagnostic: `tre` (with the squared distance, so on
            HE's scale), `topographic`, `cka` between the parts and the whole, and `effective_rank`.
        skipped: {site: why it has no HE}.
        codes, untrained_codes: what was measured, with the model's answers, for further analysis.
        warnings: reasons to doubt a figure.
        by_depth: for trees, a row for each site and depth: `nodes`, `he`, and `he_transfer` from the
            shallower nodes, with its interval. Empty for other data.
        binding, untrained_binding: {site: result}, where slots share their values and some of those occur in
            two orders.
        forecast: where rows are held out, the estimate of the model's accuracy on them, at the last site.
        adaptation: the result of `adapt` that it rests on, with the mended answers. If the model's answers
            do not name the parts, it is fitted when asked for, and only names those.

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
    _plan: Plan = field(kw_only=True)
    _taken: Taken = field(kw_only=True)  # every measurement so far
    _inputs: Any = field(default=None, kw_only=True)  # the wholes as they were given, for `explore`

    @property
    def forecast(self) -> Forecast | None:
        """The estimate of held-out accuracy at the last site. Asking for it raises its warnings."""
        estimate = self._engine().first("estimate", TRAINED)
        warn(estimate.warnings)
        return estimate.result

    @property
    def adaptation(self) -> Adaptation | None:
        """`adapt` on the held-out rows at the last site. Asking for it raises its warnings."""
        has_answers = named_answers(self.codes, part_values(self.codes)) is not None
        record = self._engine().first("estimate" if has_answers else "named_parts", TRAINED)
        warn(record.warnings)
        return record.result.adaptation if isinstance(record.result, Forecast) else record.result

    def _engine(self, plan: Plan | None = None) -> Engine:
        """It adds to what has been measured. plan: one with another headline site."""
        return engine_for(self.codes, self.untrained_codes, plan or self._plan, self._taken)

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
        correct: ArrayLike | None = None,
    ) -> LoadedRun:
        """Write a run folder that `analyze` and `load` read, and return the run.

        The folder holds the codes and these figures, which `analyze` reports as they are. If rows are held
        out, the run also gets the forecast at the headline site.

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
            correct: which rows the model gets right, as for `Codes`. It gives the accuracy by combination,
                and shows how well HE picks out failures. Answers that name the parts need none.

        Returns:
            The run, as `load` gives it.
        """
        if callable(correct):
            raise InputError(
                "The model's output is not kept, so give correct as one true or false for each row."
            )
        values, declared = read_outcomes(outcomes, primary, higher_is_better)
        codes = self.codes.with_answers(correct=correct)
        site = codes.sites[-1] if headline is None else headline
        require_choice("headline", site, codes.sites)
        plan = Plan(he=self._plan.at(COMPOSITION, site), seed=self._plan.seed, **declared)
        return self._save(Path(path).expanduser(), codes, plan, Evaluation(), config=config, outcomes=values)

    def _save(
        self,
        path: Path,
        codes: Codes,
        plan: Plan,
        known: Evaluation,
        rival: str = "confidence",
        **options: Any,
    ) -> LoadedRun:
        """`save`, with `rival` as for `evaluate_answers`, and the `options` of `write_codes_run`.

        Args:
            codes: this diagnosis's, with whatever more is known of the model's answers.
            known: further findings or answers.
        """
        if (site := plan.he.site) in self.skipped:
            warn(
                [f"The headline site {site!r} has no HE, so neither will the run. Pass another as headline."]
            )

        def evaluate() -> tuple[Evaluation, list[dict[str, Any]]]:
            forecast = self._engine(plan).first("estimate", TRAINED).result
            if forecast is not None and codes.correct is not self.codes.correct:
                forecast = scored_by_ids(forecast, codes)
            engine = engine_for(codes, self.untrained_codes, plan, dict(self._taken))
            engine.evaluation = known + evaluate_answers(engine, TRAINED, forecast, rival)
            for measured_site in self.he:
                engine.first("failure_auc", TRAINED, measured_site)
            return engine.evaluation, to_stored(engine.taken)

        write_codes_run(path, codes, plan, untrained=self.untrained_codes, derived=evaluate, **options)
        return LoadedRun(path)

    def _draw(self, ax: Axes) -> None:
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
        for record in self._taken.get(("estimate", self._plan.he, TRAINED), ()):  # only if it was measured
            text = f"On the held-out rows, at {record.site}: {record.result!r}\n\n{text}"
        return "\n".join(["Diagnosis", text, *(f"  warning: {sentence}" for sentence in self.warnings)])


def engine_for(codes: Codes, untrained: Codes | None, plan: Plan, taken: Taken | None = None) -> Engine:
    return Engine(lambda _, step: untrained if untrained and step == UNTRAINED else codes, plan, taken=taken)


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
