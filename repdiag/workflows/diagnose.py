"""`diagnose`: from a model and composed inputs to every site's diagnostics."""

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, require_choice, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.he.measure import HomomorphismError
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.he.warnings import too_exact
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.probes.probe import Probe
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.runner import LayoutOption, MaskOption, Pool, RunOptions, Tokenizer
from repdiag.instrument.sites import Sites, as_module
from repdiag.runs.depth_table import DEPTH_COLUMNS, DEPTH_KINDS, depth_table
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.summary import Record
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.encoding import Encoder, require_alike
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.table import DIAGNOSTICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPOSITION, _UNTRAINED, _TRAINED = "whole", 0, 1
# The diagnostics with a field of Diagnosis to themselves; the others are its neighbours
_OWN_FIELD = ("he", "he_transfer", "he_untrained", "probe", *DEPTH_KINDS)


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
    _inputs: Any = field(default=None, kw_only=True)  # the wholes as they were given, for `explore`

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

        The folder holds the codes. `analyze` measures them again, with seed 0.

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
        site = self.codes.sites[-1] if headline is None else headline
        require_choice("headline", site, self.codes.sites)
        values, declared = read_outcomes(outcomes, primary, higher_is_better)
        if site in self.skipped:
            warn(
                [f"The headline site {site!r} has no HE, so neither will the run. Pass another as headline."]
            )
        he = next(iter(self.he.values()))
        measure = Measure(composition=COMPOSITION, site=site, operator=he.operator, holdout=he.holdout)
        plan = Plan(he=measure, **declared)
        run = write_codes_run(
            Path(path).expanduser(),
            self.codes,
            plan,
            untrained=self.untrained_codes,
            config=config,
            evaluation=Evaluation(values),
        )
        return LoadedRun(run.path)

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
        return "\n".join(["Diagnosis", text, *(f"  warning: {sentence}" for sentence in self.warnings)])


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


def diagnose(
    model: nn.Module | Codes | None,
    data: Compositions | Codes | None = None,
    sites: Sites | None = None,
    *,
    untrained: nn.Module | Codes | str | None = None,
    operator: str = "linear",
    holdout: str = "combinations",
    probes: bool = True,
    pool: Pool = "mean",
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    prefix: str = "",
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
    check: bool = True,
    device: Any = None,
    seed: int = 0,
) -> Diagnosis:
    """HE with its interval and controls, probes, and the neighbouring measures, at each of `sites`.

    A site that cannot be measured, such as a constant one, is marked, and the others are still analyzed.

    Args:
        model: a torch module. For codes that exist already, call `diagnose(codes)`.
        data: from `combine`, or `Compositions`.
        sites: names and patterns, as for `capture`.
        untrained: the same architecture before training, or "reset" for a copy with fresh weights; or its
            Codes.
        operator, holdout: as for `homomorphism_error`.
        probes: whether to probe for each of the data's labels.
        pool, mask, layout, tokenizer, prefix, batch_size, batch_dim, input_batch_dim, check: as for `encode`.
        device: where HE and the probes compute, as for `homomorphism_error`. By default the model's GPU, if
            it is on one.
        seed: fixes the folds, the random controls, and the fresh weights of `untrained="reset"`.

    Returns:
        A `Diagnosis`.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(6), torch.arange(6))
        >>> inputs = torch.nn.functional.one_hot(ids).flatten(1).float()
        >>> model = torch.nn.Sequential(torch.nn.Linear(12, 16), torch.nn.ReLU())
        >>> diagnosis = repdiag.diagnose(model, repdiag.Compositions(None, inputs, ids), "1")
        >>> diagnosis.he["1"].value < 1
        True
    """
    require_seed(seed)
    model = as_module(model)
    require_choice("operator", operator, OPERATORS)
    require_choice("holdout", holdout, HOLDOUTS)
    if isinstance(model, Codes) and data is None:
        model, data = None, model
    chosen = choose_device(device, list(model.parameters()) if isinstance(model, nn.Module) else [])
    notes: list[tuple[str, str]] = []  # warnings, each with its site
    warnings: list[str] = []  # those about the codes themselves
    if isinstance(data, Codes):
        if sites is not None or not isinstance(untrained, Codes | None):
            raise InputError("With ready Codes, leave sites out and give untrained as Codes too.")
        codes, before = data, untrained
    else:
        if not isinstance(model, nn.Module) or not isinstance(data, Compositions) or sites is None:
            raise InputError(
                "diagnose takes a torch.nn.Module, data from combine or Compositions, and sites; or Codes. "
                f"It got model: {type(model).__name__}, data: {type(data).__name__}, sites: {sites!r:.60}."
            )
        options = RunOptions(
            mask=mask,
            layout=layout,
            tokenizer=tokenizer,
            prefix=prefix,
            batch_size=batch_size,
            batch_dim=batch_dim,
            input_batch_dim=input_batch_dim,
            check=check,
        )
        encoder = Encoder(data, sites, holdout, options, pool=pool, seed=seed)
        codes, before, warnings = encoder.codes(model, untrained)
        notes += encoder.check_norms(codes, model)
    if before is not None:
        require_alike(codes, before)
    headline = Measure(composition=COMPOSITION, site=codes.sites[-1], operator=operator, holdout=holdout)
    told = warn(warnings)  # before measuring, since they may explain an error there
    with computing_on(chosen), working("diagnose"):
        found = _measure(codes, before, Plan(he=headline), probes, notes, seed)
    inputs = None if isinstance(data, Codes) else data.whole
    return replace(found, warnings=tuple(dict.fromkeys(told + found.warnings)), _inputs=inputs)


def _measure(
    codes: Codes, before: Codes | None, plan: Plan, probes: bool, notes: list[tuple[str, str]], seed: int
) -> Diagnosis:
    def codes_at(composition: str, step: int) -> Codes:
        return codes if step == _TRAINED or before is None else before

    engine = Engine(codes_at, plan.he, Evaluation({}), seed=seed)
    kinds = [item.name for item in DIAGNOSTICS if probes or item.name not in ("probe", "probe_transfer")]
    found: dict[str, list[Record]] = {}
    skipped = {}
    for number, site in enumerate(codes.sites, start=1):
        measure = plan.at(COMPOSITION, site)
        with working(f"site {number} of {len(codes.sites)}"):
            records = engine.take(measure, _TRAINED, ["he"], interval=True, controls=True)
            if records[0].value is None:
                skipped[site] = records[0].warnings[0]
            else:
                records = engine.take(measure, _TRAINED, kinds, interval=True, controls=True)
                records += [] if before is None else [engine.untrained(measure, _UNTRAINED)]
                found[site] = [record for record in records if record.value is not None and record.column]
        notes += [
            (site, f"{_title(record)}: {sentence}") for record in records for sentence in _warnings(record)
        ]
    if not found:
        site, reason = next(iter(skipped.items()))
        raise InputError(f"No site can be measured. At {site!r}: {reason.removeprefix('Not measured: ')}")

    def results(kind: str) -> dict[str, Any]:
        return {
            site: record.result
            for site, records in found.items()
            for record in records
            if record.kind == kind
        }

    return Diagnosis(
        results("he"),
        results("he_transfer"),
        results("he_untrained"),
        {site: {str(r.label): r.result for r in found[site] if r.kind == "probe"} for site in found},
        {
            site: {str(r.column): float(r.value or 0) for r in found[site] if r.kind not in _OWN_FIELD}
            for site in found
        },
        skipped,
        codes,
        before,
        codes.warnings + warn(at_sites(notes)),
        pd.DataFrame(depth_table(engine.records), columns=DEPTH_COLUMNS).astype(
            dict.fromkeys(DEPTH_COLUMNS[3:], float)
        ),
    )


def _title(record: Record) -> str:
    titles = {"he": "HE", "he_transfer": "transfer HE", "he_untrained": "untrained HE"}
    titles["he_transfer_depth"] = titles["he_transfer"]
    return titles.get(record.kind, record.kind) + ("" if record.label is None else f" for {record.label!r}")


def _warnings(record: Record) -> list[str]:
    # Being nearly linear is what an untrained network is there to show, and no cause for a warning.
    expected = record.kind == "he_untrained" and record.value is not None
    sentences = [w for w in record.warnings if not (expected and w in too_exact(record.value or 0))]
    if record.kind == "he" and (he := record.result) and len(he.unsupported) > len(he.by_group):
        sentences.append(
            f"{len(he.unsupported)} of {len(he.unsupported) + len(he.by_group)} combinations are not scored, "
            "for want of others with their parts. To score all, give one id for each combination as groups."
        )
    return sentences
