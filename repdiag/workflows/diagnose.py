"""`diagnose`: from a model and composed inputs to every site's diagnostics."""

import functools
import math
import numbers
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from torch import nn

from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, attempt, require_choice, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.cka import cka
from repdiag.diagnostics.he.measure import HomomorphismError
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.he.warnings import too_exact
from repdiag.diagnostics.probes.probe import Probe
from repdiag.diagnostics.topographic import topographic_similarity
from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.forward.pooling import Pool
from repdiag.instrument.forward.texts import Tokenizer
from repdiag.instrument.sites import Sites
from repdiag.instrument.untrained import reinitialized
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.reader import Run
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.measure.sites import kept_rows, site_he, site_probe, site_transfer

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


T = TypeVar("T")
# A two-word mean that holds one huge first position is half as long as that position alone.
_NORM_RATIO = 1.6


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
    mask: ArrayLike | None = None,
    tokenizer: Tokenizer | None = None,
    prefix: str = "",
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
) -> Diagnosis:
    """HE with its interval and controls, probes, and the neighbouring measures, at each of `sites`.

    data: from `combine`, or `Compositions`. For codes that exist already, call `diagnose(codes)`.
    untrained: the same architecture before training, or "reset" for a copy with fresh weights; or its Codes.
    operator, holdout: as for `homomorphism_error`.
    probes: whether to probe for each of the data's labels.
    pool, mask, tokenizer, prefix, batch_size, batch_dim, input_batch_dim: as for `encode`.

    A site that cannot be measured, such as a constant one, is marked, and the others are still analyzed.
    """
    require_choice("operator", operator, OPERATORS)
    require_choice("holdout", holdout, HOLDOUTS)
    if isinstance(model, Codes) and data is None:
        model, data = None, model
    notes = _Notes()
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
        if isinstance(untrained, str) or not isinstance(untrained, nn.Module | Codes | None):
            require_choice("untrained", untrained, ["reset"])
            untrained = reinitialized(model)
        options: dict[str, Any] = {"pool": pool, "mask": mask, "tokenizer": tokenizer, "prefix": prefix}
        options |= {"batch_size": batch_size, "batch_dim": batch_dim, "input_batch_dim": input_batch_dim}
        codes = encode_compositions(model, data, sites, **options)
        if isinstance(untrained, nn.Module):
            untrained = encode_compositions(untrained, data, sites, **options)
        before = untrained
        if data.parts and (
            tokenizer is not None or (isinstance(data.whole, Mapping) and "input_ids" in data.whole)
        ):
            _check_norms(codes, notes)
    if before is not None:
        _require_alike(codes, before)
    return _measure(codes, before, {"operator": operator, "holdout": holdout}, probes, notes)


class _Notes:
    """Warnings by site. One that holds at several sites is given once."""

    def __init__(self) -> None:
        self._sites: dict[str, list[str]] = defaultdict(list)

    def add(self, site: str, *sentences: str) -> None:
        for sentence in sentences:
            self._sites[sentence].append(site)

    def measure(
        self, site: str, what: str, function: Callable[..., T], *args: Any, **options: Any
    ) -> T | None:
        result, doubts = attempt(functools.partial(function, *args, **options))
        self.add(site, *(f"{what}: {doubt}" for doubt in doubts))
        return result

    def sentences(self) -> list[str]:
        return [f"At {', '.join(map(repr, sites))}, {sentence}" for sentence, sites in self._sites.items()]


def _measure(
    codes: Codes, before: Codes | None, way: dict[str, str], probes: bool, notes: _Notes
) -> Diagnosis:
    he, transfer, untrained, probed, neighbours, skipped = {}, {}, {}, {}, {}, {}
    plain = {"controls": False, "interval": False}
    for site in codes.sites:
        result, doubts = attempt(functools.partial(site_he, codes, site, **way))
        notes.add(site, *(f"HE: {doubt}" for doubt in doubts))
        if result is None:
            skipped[site] = doubts[0]
            continue
        he[site] = result
        if codes.heldout.any():
            transfer[site] = notes.measure(
                site, "transfer HE", site_transfer, codes, site, operator=way["operator"], **plain
            )
        if before is not None:
            untrained[site], doubts = attempt(functools.partial(site_he, before, site, **way, **plain))
            # Being nearly linear is what an untrained network is there to show, and no cause for a warning.
            expected = list(too_exact(found.value)) if (found := untrained[site]) else []
            notes.add(site, *(f"untrained HE: {doubt}" for doubt in doubts if doubt not in expected))
        labels = codes.labels if probes else {}
        probed[site] = _found(
            {
                name: notes.measure(site, f"probe for {name!r}", site_probe, codes, site, name)
                for name in labels
            }
        )
        neighbours[site] = _neighbours(codes, site, notes) | {"effective_rank": result.effective_rank}
    if not he:
        site, reason = next(iter(skipped.items()))
        raise InputError(f"No site can be measured. At {site!r}: {reason.removeprefix('Not measured: ')}")
    return Diagnosis(
        he,
        _found(transfer),
        _found(untrained),
        probed,
        neighbours,
        skipped,
        codes,
        before,
        warn(notes.sentences()),
    )


def _neighbours(codes: Codes, site: str, notes: _Notes) -> dict[str, float]:
    rows = kept_rows(codes)
    whole, groups = codes.whole[site][rows], codes.groups[rows]
    parts = [part[rows].astype(np.float64) for part in codes.parts[site]]
    has_ids = groups.ndim == 2 and len(parts) > 1
    # As in HE, no part weighs more for its scale alone.
    joined = np.hstack([part / (np.sqrt(part.var(axis=0).sum()) or 1) for part in parts])
    results: dict[str, Any] = {}
    if has_ids:
        results["tre"] = notes.measure(
            site, "TRE", tree_reconstruction_error, whole, groups=groups, distance="squared"
        )
    results["topographic"] = notes.measure(
        site, "topographic similarity", topographic_similarity, groups if has_ids else parts, whole, groups
    )
    results["cka"] = notes.measure(site, "CKA", cka, joined, whole, groups)
    return {name: result.value for name, result in _found(results).items()}


def _found(results: Mapping[str, T | None]) -> dict[str, T]:
    return {name: result for name, result in results.items() if result is not None}


def _check_norms(codes: Codes, notes: _Notes) -> None:
    for site, whole in codes.whole.items():
        *parts, norm = (
            np.median(np.linalg.norm(a.astype(np.float32), axis=1)) for a in (*codes.parts[site], whole)
        )
        if max(parts) > _NORM_RATIO * norm > 0:
            notes.add(
                site,
                f"the parts' codes have over {_NORM_RATIO} times the norm of the wholes'. A causal language "
                "model gives its first position a huge code, and tokenizes 'car' unlike ' car'. "
                "Pass a prefix, such as prefix='The '.",
            )


def _require_alike(codes: Codes, before: Codes) -> None:
    same_rows = np.array_equal(codes.groups, before.groups) and np.array_equal(codes.heldout, before.heldout)
    if set(codes.sites) != set(before.sites) or not same_rows:
        raise InputError(
            f"untrained must have the same sites, groups and held-out rows as the model, but gives "
            f"{before!r} against {codes!r}."
        )
