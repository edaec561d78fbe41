"""`diagnose`: from a model and composed inputs to every site's diagnostics."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, attempt, require_choice, require_seed, warn
from repdiag.core.progress import working
from repdiag.diagnostics.adaptation.heldout import rows_for_adapt
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.he.warnings import too_exact
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import Decisions
from repdiag.instrument.runner import LayoutOption, MaskOption, ModelRunner, Pool, RunOptions, Tokenizer
from repdiag.instrument.sites import Sites, as_module
from repdiag.runs.depth_table import DEPTH_COLUMNS, DEPTH_KINDS, depth_table
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.summary import Record
from repdiag.workflows.diagnosis import COMPOSITION, Diagnosis
from repdiag.workflows.encoding import Encoder, require_alike
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.table import DIAGNOSTICS

_UNTRAINED, _TRAINED = 0, 1  # the steps that stand for the two models
# The diagnostics with a field of Diagnosis to themselves; the others are its neighbours
_OWN_FIELD = ("he", "he_transfer", "he_untrained", "probe", "binding", "binding_untrained", *DEPTH_KINDS)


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
    decisions = None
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
        decisions = _decisions(model, data, codes, options)
    if before is not None:
        require_alike(codes, before)
    headline = Measure(composition=COMPOSITION, site=codes.sites[-1], operator=operator, holdout=holdout)
    told = warn(warnings)  # before measuring, since they may explain an error there
    with computing_on(chosen), working("diagnose"):
        diagnosis = _measure(codes, before, Plan(he=headline), probes, notes, seed)
    told += diagnosis.warnings

    rows = rows_for_adapt(
        codes.whole[headline.site], codes.groups, codes.heldout, codes.part_names, decisions, seed
    )
    inputs = None if isinstance(data, Codes) else data.whole
    return replace(diagnosis, warnings=tuple(dict.fromkeys(told)), _rows=rows, _inputs=inputs)


def _decisions(model: nn.Module, data: Compositions, codes: Codes, options: RunOptions) -> np.ndarray | None:
    """[n, m] what the model's heads decide, if it has any and there are held-out rows to adapt to."""
    if not codes.heldout.any() or codes.groups.ndim < 2:
        return None
    outputs, _ = attempt(lambda: ModelRunner(model, data.whole, options=options).outputs(keep=False))
    if outputs is None or not outputs.heads:
        return None
    decisions = Decisions.of(outputs.heads).values
    return decisions if len(decisions) == len(codes) else None


def _measure(
    codes: Codes, before: Codes | None, plan: Plan, probes: bool, notes: list[tuple[str, str]], seed: int
) -> Diagnosis:
    def codes_at(composition: str, step: int) -> Codes:
        return codes if step == _TRAINED or before is None else before

    engine = Engine(codes_at, plan.he, Evaluation({}), seed=seed)
    kinds = [item.name for item in DIAGNOSTICS if probes or item.name not in ("probe", "probe_transfer")]
    measured: dict[str, list[Record]] = {}
    skipped = {}
    for number, site in enumerate(codes.sites, start=1):
        measure = plan.at(COMPOSITION, site)
        with working(f"site {number} of {len(codes.sites)}"):
            records = engine.take(measure, _TRAINED, ["he"], interval=True, controls=True)
            if records[0].value is None:
                skipped[site] = records[0].warnings[0]
            else:
                records = engine.take(measure, _TRAINED, kinds, interval=True, controls=True)
                if before is not None:
                    records += [engine.untrained(measure, _UNTRAINED)]
                    records += engine.untrained_binding(measure, _UNTRAINED)
                measured[site] = [record for record in records if record.value is not None and record.column]
        notes += [
            (site, f"{_title(record)}: {sentence}") for record in records for sentence in _warnings(record)
        ]
    if not measured:
        site, reason = next(iter(skipped.items()))
        raise InputError(f"No site can be measured. At {site!r}: {reason.removeprefix('Not measured: ')}")

    def results(kind: str) -> dict[str, Any]:
        return {
            site: record.result
            for site, records in measured.items()
            for record in records
            if record.kind == kind
        }

    return Diagnosis(
        results("he"),
        results("he_transfer"),
        results("he_untrained"),
        {site: {str(r.label): r.result for r in measured[site] if r.kind == "probe"} for site in measured},
        {
            site: {str(r.column): float(r.value or 0) for r in measured[site] if r.kind not in _OWN_FIELD}
            for site in measured
        },
        skipped,
        codes,
        before,
        codes.warnings + warn(at_sites(notes)),
        pd.DataFrame(depth_table(engine.records), columns=DEPTH_COLUMNS).astype(
            dict.fromkeys(DEPTH_COLUMNS[3:], float)
        ),
        binding=results("binding"),
        untrained_binding=results("binding_untrained"),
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
