"""The result of `diagnose`."""

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.homomorphism_result import HomomorphismError
from repdiag.diagnostics.probes import Probe
from repdiag.runs.folder import write_codes_run
from repdiag.runs.reader import Run
from repdiag.runs.results import Evaluation, Measure, Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    """Every site's diagnostics. A site that could not be measured is missing from the dictionaries.

    he, transfer, untrained: {site: result} for HE, transfer HE and the untrained model's HE.
    probes: {site: {label: result}}.
    neighbours: {site: {name: value}} for `tre` (with the squared distance, so on HE's scale), `topographic`,
        `effective_rank`, and `cka` between the parts and the whole.
    skipped: {site: why it has no HE}.
    codes, untrained_codes: what was measured, for further analysis.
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
        return row | self.neighbours[site]

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        config: Mapping[str, Any] | None = None,
        outcomes: Mapping[str, float] | None = None,
        headline: str | None = None,
    ) -> Run:
        """Write a run folder that `analyze` and `load` read, and return the run.

        config: what sets this model apart, such as {"seed": 0}. outcomes: how it did, as flat numbers.
            Both become columns of runs.csv when a folder of such runs is analyzed.
        headline: the site whose HE is the run's `he`. By default it is the last site asked for, whatever the
            results, so that runs saved the same way are comparable.
        """
        site = self.codes.sites[-1] if headline is None else headline
        require_choice("headline", site, self.codes.sites)
        for name, given in (("config", config), ("outcomes", outcomes)):
            if given is not None and not isinstance(given, Mapping):
                raise InputError(f"{name} must be a dictionary, but is a {type(given).__name__}.")
        evaluation = Evaluation({str(name): _number(name, value) for name, value in (outcomes or {}).items()})
        if site in self.skipped:
            warn(
                [f"The headline site {site!r} has no HE, so neither will the run. Pass another as headline."]
            )
        way = next(iter(self.he.values()))
        plan = Plan(he=Measure(composition="whole", site=site, operator=way.operator, holdout=way.holdout))
        return write_codes_run(
            Path(path).expanduser(),
            self.codes,
            plan,
            untrained=self.untrained_codes,
            config=config,
            evaluation=evaluation,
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
        return "\n".join(["Diagnosis", text, *(f"  warning: {sentence}" for sentence in self.warnings)])


def _number(name: str, value: Any) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise InputError(f"outcomes[{name!r}] must be one finite number, but is {value!r:.60}.")
    return float(number)
