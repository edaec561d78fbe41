"""The long part of `repdiag diagnose`: run the model, measure its codes, and save the run."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, warn
from repdiag.core.progress import working
from repdiag.diagnostics.auc import Scorer
from repdiag.instrument.observe import Observer
from repdiag.instrument.pretrained.load import Pretrained, start_decoder
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Evaluation, Measure, Plan, finding
from repdiag.stats.table.reader import write_table
from repdiag.workflows.diagnose import diagnose
from repdiag.workflows.diagnosis import COMPOSITION, TRAINED
from repdiag.workflows.measure.engine import Engine, Taken
from repdiag.workflows.pretrained.answers import ANSWERS, Answered, AnswerRules, generate_answers
from repdiag.workflows.pretrained.choices import Choices
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import Rows


def measure_and_save(
    request: Request,
    rows: Rows,
    model: Pretrained,
    choices: Choices,
    rules: AnswerRules | None,
    config: dict[str, Any],
) -> Taken:
    """Write the run's folder, and return the measurements."""
    with collecting() as warnings:
        codes, untrained = _codes(model, choices, request.untrained, warnings)
    extra, answered = Evaluation(), None
    plan = Plan(he=Measure(composition=COMPOSITION, site=choices.headline))
    if rules is not None and rows.truth is not None:
        answered = generate_answers(model, choices, rows.truth, rules)
        codes = codes.with_answers(confidence=np.nan_to_num(answered.probabilities), correct=answered.correct)
        record = row_answers(len(codes), answers=answered.texts, truth=rows.truth, correct=answered.correct)
        extra = Evaluation(answers=record) + answered.signs
        plan = Plan(he=plan.he, primary=("heldout_exact" if rows.heldout.any() else "exact",))

    extra += finding(
        "pretrained",
        choices=choices.sentences,
        warnings=[*rows.warnings, *warnings],
        has_heldout=rows.heldout.any(),
        can_answer=model.can_generate and answered is None,
        answers="none" if answered is None else "scored",
    )

    print("Measuring each site.")
    with collecting():  # the report gives these warnings
        diagnosis = diagnose(codes, untrained=untrained)
    engine = diagnosis._engine(plan)
    if (named := engine.first("named_parts", TRAINED).value) is not None:
        extra += Evaluation({"adapted_parts_exact": named})
    extra += _parts_baseline(engine)

    def write_answers() -> None:
        if answered is not None:
            write_table(_answers_table(rows, answered, engine), request.folder / ANSWERS)

    rival = "sequence_probability"
    diagnosis._save(request.folder, codes, plan, extra, rival, config=config, before_finishing=write_answers)
    return engine.taken


def _codes(
    model: Pretrained, choices: Choices, with_control: bool, told: list[str]
) -> tuple[Codes, Codes | None]:
    """The model's codes, and those of a copy with fresh weights if there can be one."""

    def around(network: nn.Module) -> contextlib.AbstractContextManager[None]:
        if network is not model.body and model.has_decoder:
            start_decoder(network)
        return working("codes" if network is model.body else "untrained codes")

    observer = Observer(choices.data, choices.sites, choices.options, choices.pool, around=around)
    codes = observer.codes(model.body)
    try:
        return codes, observer.control(model.body, "reset", codes, told) if with_control else None
    except InputError as error:
        warn([f"There is no untrained control: {error}"])
        return codes, None


def _parts_baseline(engine: Engine) -> Evaluation:
    """How well wrong answers are picked out with no code: by how often each of a row's values has failed.

    The rows that chose row error's site give those rates, and the same rows as for row error score them.
    """
    comparison = engine.first("failure_signals", TRAINED).result
    codes = engine.codes(COMPOSITION, TRAINED)
    if comparison is None or codes.correct is None:
        return Evaluation()
    errors = _row_errors(engine).dropna()
    fails, ids = codes.correct[errors.index] == 0, codes.groups[errors.index]
    choosing, scoring = comparison.choosing, ~comparison.choosing

    risk = np.zeros(len(fails))
    for part in ids.T:
        value = np.unique(part, return_inverse=True)[1]
        # One imagined row with the overall rate, so that a value with few rows gets no extreme one
        failures = np.bincount(value, fails & choosing) + fails[choosing].mean()
        risk += (failures / (np.bincount(value, choosing) + 1))[value]

    combination = np.unique(ids, axis=0, return_inverse=True)[1].ravel()
    scorer, own = Scorer(fails[scoring], combination[scoring]), errors[comparison.site].to_numpy()
    return finding(
        "parts_baseline",
        auc=scorer.auc(risk[scoring]),
        difference=scorer.difference(own[scoring], risk[scoring]),
        right=(~fails[scoring]).sum(),
        wrong=fails[scoring].sum(),
    )


def _answers_table(rows: Rows, answered: Answered, engine: Engine) -> pd.DataFrame:
    results = pd.DataFrame(
        {
            "heldout": rows.heldout,
            "true_answer": rows.truth,
            "model_answer": answered.texts,
            "correct": answered.correct,
            "sequence_probability": answered.probabilities,
        }
    )
    return pd.concat([rows.inputs, rows.parts, results, _row_errors(engine).add_prefix("row_error@")], axis=1)


def _row_errors(engine: Engine) -> pd.DataFrame:
    """A column for each site that has them."""
    errors = {}
    for site in engine.codes(COMPOSITION, TRAINED).sites:
        if (of_site := engine.first("row_error", TRAINED, site).result) is not None:
            errors[site] = of_site
    return pd.DataFrame(errors)
