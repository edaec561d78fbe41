"""The long part of `repdiag diagnose`: run the model, measure its codes, and save the run."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting
from repdiag.core.progress import progress_bar
from repdiag.diagnostics.adaptation.heldout import rows_for_adapt
from repdiag.instrument.pretrained.load import Pretrained, start_decoder
from repdiag.instrument.untrained import WithoutWeightsOf, reinitialized
from repdiag.report.cells import show_share
from repdiag.runs.adaptations import adaptation_evaluation
from repdiag.runs.evaluation import Evaluation
from repdiag.stats.table.columns import listing
from repdiag.stats.table.reader import write_table
from repdiag.workflows.diagnose import diagnose
from repdiag.workflows.diagnosis import save_diagnosis
from repdiag.workflows.encoding import Encoder
from repdiag.workflows.pretrained.answers import Answered, AnswerRules, accuracy_evaluation, generate_answers
from repdiag.workflows.pretrained.choices import Choices
from repdiag.workflows.pretrained.failures import failures_evaluation, row_errors
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import Rows

ANSWERS = "answers.csv"
_HELD_OUT = (
    "The held-out combinations are kept from the operator, the probes and adapt. "
    "The model may well have met them in its own training."
)


def measure_and_save(
    request: Request,
    rows: Rows,
    model: Pretrained,
    choices: Choices,
    rules: AnswerRules | None,
    *,
    config: dict[str, Any],
    sentences: list[str],
) -> None:
    """Write the run's folder. `config` and `sentences` say how it was made."""
    codes, untrained, warnings = _codes(model, choices, with_control=request.untrained)
    answered = None
    if rules is not None and rows.truth is not None:
        answered = generate_answers(model, choices, rows.truth, rules)

    print("Measuring each site.", file=sys.stderr)
    with collecting():  # the report measures the saved codes in full, and gives the same warnings
        diagnosis = diagnose(codes, untrained=untrained, probes=False)
    verdict = [_HELD_OUT] if rows.heldout.any() else []
    extra = Evaluation({}, sentences=sentences, warnings=[*rows.warnings, *warnings], verdict=verdict)
    declared: dict[str, Any] = {}
    if answered is None:
        extra = _without_answers(rows, model, choices) + extra
    else:
        errors = row_errors(diagnosis)
        accuracy = accuracy_evaluation(rows, answered)
        extra += failures_evaluation(errors, answered, rows.combination)
        extra = accuracy + extra + _adapted_parts(codes, choices.headline)
        declared = {
            "adapt": False,
            "outcomes": accuracy.outcomes,
            "primary": "heldout_exact" if rows.heldout.any() else "exact",
            "higher_is_better": dict.fromkeys(accuracy.outcomes, True),
        }

    save_diagnosis(
        diagnosis, request.folder, config=config, headline=choices.headline, extra=extra, **declared
    )
    if answered is not None:
        write_table(_answers_table(rows, answered, errors), request.folder / ANSWERS)


def _codes(model: Pretrained, choices: Choices, with_control: bool) -> tuple[Codes, Codes | None, list[str]]:
    """The model's codes, those of a copy with fresh weights, and the warnings of running them."""
    encoder = Encoder(
        choices.data, choices.sites, holdout="combinations", options=choices.options, pool=choices.pool
    )
    with _counting_rows(model.body, "codes", choices.input_count):
        codes, _, warnings = encoder.codes(model.body, untrained=None)
    warnings += at_sites(encoder.check_norms(codes, model.body))
    if not with_control:
        return codes, None, warnings

    # The control is made here, and not by the encoder, since it needs a bar and a started decoder too
    try:
        with collecting() as notes:
            control = reinitialized(model.body)
        if model.has_decoder:
            start_decoder(control)
        with _counting_rows(control, "untrained codes", choices.input_count), WithoutWeightsOf(model.body):
            control_codes, _, control_warnings = encoder.codes(control, untrained=None)
    except InputError as error:
        return codes, None, [*warnings, f"There is no untrained control: {error}"]
    notes += [f"Untrained model: {text}" for text in control_warnings if text not in warnings]
    return codes, control_codes, warnings + notes


@contextlib.contextmanager
def _counting_rows(network: nn.Module, name: str, total: int) -> Iterator[None]:
    """Show a bar of the rows that `network` has run on. The runner's checks add a few, so it is capped."""
    with progress_bar(name, total, unit="row") as bar:

        def count(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _output: Any) -> None:
            batch = args[0] if args else kwargs.get("input_ids", kwargs.get("pixel_values", ()))
            bar.update(min(len(batch), total - bar.n))

        with network.register_forward_hook(count, with_kwargs=True):
            yield


def _without_answers(rows: Rows, model: Pretrained, choices: Choices) -> Evaluation:
    """What the adapted answers are, where the model gives none, and what to try next."""
    verdict = []
    next_step = "mark some combinations in a column for --heldout, to test on ones that no fit has seen."
    if rows.heldout.any():
        verdict = [
            f"An adapted answer names a row's {listing(rows.parts)}, from its code at {choices.headline}."
        ]
        next_step = "another model on the same table, or another --pool, to compare with."
    if model.can_generate:
        next_step = "add a column of true answers for --answer, since HE does not say where the model fails."
    return Evaluation({}, verdict=verdict, next_step=next_step)


def _adapted_parts(codes: Codes, site: str) -> Evaluation:
    """`adapt` beside generated answers. Its accuracy is at naming the parts, not at mending the answers."""
    marked = rows_for_adapt(codes.whole[site], codes.groups, codes.heldout, codes.part_names)
    adapted = adaptation_evaluation(marked, site)
    verdict = []
    if "adapted_exact" in adapted.outcomes:
        shares = f"{show_share(adapted.outcomes['adapted_exact'])} of the held-out rows"
        if "adapted_seen_exact" in adapted.outcomes:
            shares += f" and {show_share(adapted.outcomes['adapted_seen_exact'])} of the seen ones"
        verdict.append(
            f"As a separate task, repdiag.adapt reads {listing(codes.part_names)} from the codes at {site}, "
            f"and is right on {shares}."
        )
    outcomes = {name.replace("adapted", "adapted_parts"): value for name, value in adapted.outcomes.items()}
    exhibits = [replace(item, title="The parts as adapt names them") for item in adapted.exhibits]
    return replace(adapted, outcomes=outcomes, verdict=verdict, exhibits=exhibits, answers=None)


def _answers_table(rows: Rows, answered: Answered, errors: pd.DataFrame) -> pd.DataFrame:
    results = pd.DataFrame(
        {
            "heldout": rows.heldout,
            "true_answer": rows.truth,
            "model_answer": answered.texts,
            "correct": answered.correct,
            "sequence_probability": answered.probabilities,
        }
    )
    return pd.concat([rows.inputs, rows.parts, results, errors.add_prefix("row_error@")], axis=1)
