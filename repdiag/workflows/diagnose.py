"""`diagnose`: from a model and composed inputs to every site's diagnostics."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting, require_choice, require_seed, warn
from repdiag.core.progress import working
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.he.warnings import TOO_EXACT
from repdiag.diagnostics.linalg import LARGE, choose_device, computing_on
from repdiag.diagnostics.threads import SMALL, each
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.observe import Observer, check_untrained, require_alike
from repdiag.instrument.runner import Pool, RunOptions
from repdiag.instrument.sites import Sites, as_module
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.summary import DEPTH_KINDS, Record
from repdiag.workflows.diagnosis import COMPOSITION, TRAINED, UNTRAINED, Diagnosis, engine_for
from repdiag.workflows.measure.engine import Taken
from repdiag.workflows.measure.table import DIAGNOSTICS

# The diagnostics with a field of Diagnosis to themselves; the others are its neighbours
_OWN_FIELD = ("he_transfer", "he_untrained", "binding", "binding_untrained", *DEPTH_KINDS)
_DEPTH_FIGURES = ("he", "he_transfer", "transfer_ci_low", "transfer_ci_high")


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
    device: Any = None,
    seed: int = 0,
    **options: Any,
) -> Diagnosis:
    """HE with its interval and controls, probes, and the neighbouring measures, at each of `sites`.

    The model runs once. If its answers name the parts, its held-out accuracy is estimated too.
    A site that cannot be measured, such as a constant one, is marked, and the others are still analyzed.

    Args:
        model: a torch module. For codes that exist already, call `diagnose(codes)`.
        data: from `combine`, or `Compositions`.
        sites: names and patterns, as for `capture`.
        untrained: the same architecture before training, or "reset" for a copy with fresh weights; or its
            Codes.
        operator, holdout: as for `homomorphism_error`.
        probes: whether to probe for each of the data's labels.
        pool: as for `encode`.
        device: where HE and the probes compute, as for `homomorphism_error`. By default the model's GPU, if
            it is on one.
        seed: fixes the folds, the random controls, and the fresh weights of `untrained="reset"`.
        **options: the run options of `encode`, such as `tokenizer`.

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
    run_options = RunOptions.from_keywords("diagnose", options)
    check_untrained(untrained)
    model = as_module(model)
    require_choice("operator", operator, OPERATORS)
    require_choice("holdout", holdout, HOLDOUTS)
    if isinstance(model, Codes) and data is None:
        model, data = None, model
    chosen = choose_device(device, list(model.parameters()) if isinstance(model, nn.Module) else [])
    warnings: list[str] = []  # those about the codes themselves
    if isinstance(data, Codes):
        if sites is not None or not isinstance(untrained, Codes | None):
            raise InputError("With ready Codes, leave sites out and give untrained as Codes too.")
        codes, before = data, untrained
        if before is not None:
            require_alike(codes, before)
    else:
        if not isinstance(model, nn.Module) or not isinstance(data, Compositions) or sites is None:
            raise InputError(
                "diagnose takes a torch.nn.Module, data from combine or Compositions, and sites; or Codes. "
                f"It got model: {type(model).__name__}, data: {type(data).__name__}, sites: {sites!r:.60}."
            )
        observer = Observer(
            data._with_part_ids() if holdout == "parts" else data, sites, run_options, pool, seed
        )
        with collecting() as warnings:
            codes = observer.codes(model, with_answers=True)
            before = observer.control(model, untrained, codes, warnings)
    headline = Measure(composition=COMPOSITION, site=codes.sites[-1], operator=operator, holdout=holdout)
    told = warn(warnings)  # before measuring, since they may explain an error there
    inputs = None if isinstance(data, Codes) else data.whole
    with computing_on(chosen), working("diagnose"):
        return _measure(codes, before, Plan(he=headline, seed=seed), probes, told, inputs)


def _measure(
    codes: Codes, before: Codes | None, plan: Plan, probes: bool, told: tuple[str, ...], inputs: Any
) -> Diagnosis:
    kinds = [item.name for item in DIAGNOSTICS if not item.on_request]
    kinds = [kind for kind in kinds if probes or kind not in ("probe", "probe_transfer")]
    engines = {site: engine_for(codes, before, plan) for site in codes.sites}

    def measure_site(site: str) -> list[Record]:
        engine, measure = engines[site], plan.at(COMPOSITION, site)
        with working(f"site {codes.sites.index(site) + 1} of {len(codes.sites)}"):
            [he, *_] = engine.take(measure, TRAINED, ["he"], interval=True, controls=True)
            if he.result is None:  # whereas with too few rows for a value, the rest can still be measured
                return [he]
            records = engine.take(measure, TRAINED, kinds, interval=True, controls=True)
            if before is not None:
                records += engine.untrained("he", measure, UNTRAINED, interval=he.ci is not None)
                records += engine.untrained("binding", measure, UNTRAINED)
            return records

    # A site of middling size has steps that keep only one thread busy, so such sites go side by side.
    if all(min(whole.shape) > LARGE and whole.size <= SMALL for whole in codes.whole.values()):
        by_site = each(measure_site, codes.sites, LARGE)
    else:
        by_site = list(map(measure_site, codes.sites))

    results: dict[str, dict[str, Any]] = defaultdict(dict)  # by kind, and then by site
    taken: Taken = {}
    skipped, notes = {}, []
    for site, records in zip(codes.sites, by_site, strict=True):
        taken |= engines[site].taken
        for record in records:
            notes += [(site, f"{_title(record)}: {sentence}") for sentence in _warnings(record)]
        if records[0].value is None:
            skipped[site] = records[0].warnings[0]
        if records[0].result is not None:
            _collect(results, site, records)
    if not results:
        site, reason = next(iter(skipped.items()))
        raise InputError(f"No site can be measured, such as {site!r}. {reason}")
    if named_answers(codes, part_values(codes)) is not None:
        engine_for(codes, before, plan, taken).take(plan.he, TRAINED, ["estimate"])

    return Diagnosis(
        results["he"],
        results["he_transfer"],
        results["he_untrained"],
        results["probe"],
        results["neighbours"],
        skipped,
        codes,
        before,
        tuple(dict.fromkeys(told + warn(at_sites(notes)))),
        _depth_table(itertools.chain(*by_site)),
        binding=results["binding"],
        untrained_binding=results["binding_untrained"],
        _plan=plan,
        _taken=taken,
        _inputs=inputs,
    )


def _collect(results: dict[str, dict[str, Any]], site: str, records: list[Record]) -> None:
    """File one site's results as `Diagnosis` keeps them. The first record is HE's."""
    results["he"][site], results["probe"][site], results["neighbours"][site] = records[0].result, {}, {}
    for record in records[1:]:
        if record.value is None or not record.column:
            continue
        if record.kind == "probe":
            results["probe"][site][record.label] = record.result
        elif record.kind in _OWN_FIELD:
            results[record.kind][site] = record.result
        else:
            results["neighbours"][site][record.column] = float(record.value)


def _title(record: Record) -> str:
    titles = {"he": "HE", "he_transfer": "transfer HE", "he_untrained": "untrained HE"}
    titles["he_transfer_depth"] = titles["he_transfer"]
    return titles.get(record.kind, record.kind) + ("" if record.label is None else f" for {record.label!r}")


def _warnings(record: Record) -> list[str]:
    # Being nearly linear is what an untrained network is there to show, and no cause for a warning.
    if record.kind == "he_untrained" and record.value is not None and record.value < TOO_EXACT:
        return []
    sentences = list(record.warnings)
    if record.kind == "he" and (he := record.result) and len(he.unsupported) > len(he.by_group):
        sentences.append(
            f"{len(he.unsupported)} of {len(he.unsupported) + len(he.by_group)} combinations are not scored, "
            "for want of others with their parts. To score all, give one id for each combination as groups."
        )
    return sentences


def _depth_table(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each site and depth, with NaN for what was not measured."""
    sites: dict[str | None, dict[int, dict[str, Any]]] = {}
    for record in records:
        if record.kind not in DEPTH_KINDS:
            continue
        place = {"site": record.site} | record.details
        row = sites.setdefault(record.site, {}).setdefault(record.details["depth"], place)
        if record.kind == "he_depth":
            row["he"] = record.value
        else:
            row["he_transfer"] = record.value
            row["transfer_ci_low"], row["transfer_ci_high"] = record.ci or (None, None)
    in_order = [rows[depth] for rows in sites.values() for depth in sorted(rows)]
    table = pd.DataFrame(in_order, columns=["site", "depth", "nodes", *_DEPTH_FIGURES])
    return table.astype(dict.fromkeys(_DEPTH_FIGURES, float))
