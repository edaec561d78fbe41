"""Accuracy under greedy decoding, its estimate by the rules of the training pairs, and the mended answers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from repdiag.core.errors import attempt, collecting
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence
from repdiag.instrument.rules.adapt import SequenceAdaptation, adapt_sequences
from repdiag.instrument.rules.rules import Rules
from repdiag.instrument.rules.sequences import MOST_PAIRS
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Combination, Evaluation, finding
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.tasks.scan import exhibits
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Answer, Decoder
from repdiag.tasks.scan.grammar import Example, Words, clauses_of, pairs_of
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit, Status, stream

_MOST_SEEN = 2000  # every held-out command is scored, but only this many training commands
_KEPT_RULES = 12


def evaluate(config: Config, split: CommandSplit, model: Transformer, texts: list[str]) -> Evaluation:
    """`texts` are the commands of the headline composition."""
    recorded = list(map(split.example, texts))
    seen = list(dict.fromkeys(split.train))
    if len(seen) > _MOST_SEEN:
        seen = stream(config.seed, "seen").sample(seen, _MOST_SEEN)
    decoder = decoder_for(model, split)
    sides = {"seen": seen, "heldout": split.test, "unused": split.unused}
    answers = {side: decoder.answers(examples) for side, examples in sides.items()}
    outcomes = {}
    for side in ("seen", "heldout"):
        outcomes[f"{side}_exact"] = fmean(each.exact for each in answers[side])
        outcomes[f"{side}_token"] = fmean(each.token_accuracy for each in answers[side])
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    evaluation = Evaluation(outcomes)
    if split.has_modifiers():
        evaluation += _by_pair(split, answers)
    if split.has_modifiers() and config.he_composition == "sequence":
        evaluation = replace(evaluation, combinations=_by_clauses(split, decoder, recorded))

    rules, refusal = attempt(lambda: split.rules) if config.forecast else (None, ())
    adaptation = adapted(decoder, rules, split.test) if rules else None
    broken = _broken_rules(adaptation) if adaptation else {}
    evaluation.exhibits.append(exhibits.by_length(answers["seen"], answers["heldout"]))
    evaluation.exhibits.extend(exhibits.failures(answers["seen"], answers["heldout"], broken))
    evaluation.exhibits.extend(exhibits.attention(model, split.test))

    heldout = set(split.pairs("heldout"))
    all_have_new_pairs = all(heldout.intersection(pairs_of(example.command)) for example in split.test)
    new_pairs = len(heldout) if split.has_modifiers() and all_have_new_pairs else 0
    commands = {"train": len(split.train), "scored": len(seen), "test": len(split.test)}
    evaluation += finding("scan_model", pairs=len(split.status), new_pairs=new_pairs, **commands)
    if rules:
        by_rules_alone = rules.answer([example.command for example in split.test])
        evaluation.outcomes["rules_exact"] = _exact(by_rules_alone, answers["heldout"])
    if config.forecast:
        evaluation += _estimates(answers["seen"], answers["heldout"], adaptation)
    if adaptation:
        evaluation += _most_broken(adaptation, decoder)
    elif refusal:  # the training set is past the limits
        evaluation += finding("warning", text=refusal[0])
    return evaluation + Evaluation(answers=_recorded_answers(split, model, recorded, rules))


def _recorded_answers(
    split: CommandSplit, model: Transformer, recorded: list[Example], rules: Rules | None
) -> Answers:
    """The actions that the model gives for each recorded command, and the same as the rules mend them.

    A command that is in none of the user's files has no known actions, so it is neither right nor wrong.
    """
    decoder = decoder_for(model, split, recorded)
    adaptation = adapted(decoder, rules, recorded) if rules else None
    record = row_answers(
        len(recorded),
        answers=[" ".join(answer.generated) for answer in decoder.answers(recorded)],
        truth=[" ".join(example.actions) or None for example in recorded],
        adapted=adaptation and list(map(" ".join, adaptation.answers)),
    )
    if not adaptation:
        return record
    broken = _broken_rules(adaptation)
    return replace(record, broken=[broken.get(example.command) for example in recorded])


def decoder_for(model: Transformer, split: CommandSplit, others: Iterable[Example] = ()) -> Decoder:
    """It stops one action past the longest right answer, so that running on counts as wrong."""
    return Decoder(model, max(map(len, (split.known | dict(others)).values())) + 1)


def _by_pair(split: CommandSplit, answers: dict[str, list[Answer]]) -> Evaluation:
    """Each verb-modifier pair's accuracy, on the commands of its own side of the split."""
    shares = {side: exhibits.mean_exact(answers[side], lambda a: pairs_of(a.command)) for side in answers}
    exact = {pair: shares[side][pair] for pair, side in split.status.items() if pair in shares[side]}
    combinations = [Combination(ids=ids, status=split.status[ids], exact=exact[ids]) for ids in exact]
    heatmap = exhibits.by_combination(split, exact if split.pairs("heldout") else shares["heldout"])
    return Evaluation(combinations=combinations, exhibits=[heatmap])


def _by_clauses(split: CommandSplit, decoder: Decoder, recorded: list[Example]) -> list[Combination]:
    """Two clauses count as seen if the pairs in both are."""
    combinations = []
    for answer in decoder.answers([example for example in recorded if example.actions]):
        statuses: list[Status] = ["seen", *(split.status[pair] for pair in pairs_of(answer.command))]
        status = max(statuses, key=["seen", "unused", "heldout"].index)
        ids = tuple(" ".join(clause) for clause in clauses_of(answer.command))
        combinations.append(Combination(ids=ids, status=status, exact=answer.exact))
    return combinations


def adapted(decoder: Decoder, rules: Rules, examples: Sequence[Example]) -> SequenceAdaptation:
    """The warnings go into the report, and are not raised."""
    commands = [example.command for example in examples]
    with collecting():
        return adapt_sequences(decoder.predict, rules, commands, batch_size=MOST_PAIRS, allow_new_words=True)


def _broken_rules(adaptation: SequenceAdaptation) -> dict[Words, str]:
    """For each command whose answer was changed, the rule that it broke, and the question that showed it."""
    broken = {}
    for row in adaptation.by_row.query("rule != ''").itertuples():
        evidence = f" (it gets “{row.question}” right)" if row.question else ""
        broken[tuple(row.input)] = row.rule + evidence
    return broken


def _estimates(seen: list[Answer], heldout: list[Answer], mended: SequenceAdaptation | None) -> Evaluation:
    """Held-out accuracy without its labels: by the model's confidence, and by the rules if there are any."""
    seen_confidence = np.array([answer.confidence for answer in seen])
    seen_exact = np.array([answer.exact for answer in seen])
    confidence = np.array([answer.confidence for answer in heldout])
    exact = np.array([answer.exact for answer in heldout])
    baselines = {
        "confidence": float(confidence.mean()),
        "atc": average_thresholded_confidence(seen_confidence, seen_exact, confidence),
    }
    aucs = {"confidence": auc(-confidence, ~exact)}
    if mended is None:
        return estimate_evaluation(None, baselines, float(exact.mean()), aucs)

    low, high = mended.accuracy_range
    bounds = Evaluation(diagnostics={"adapted_estimate": math.nan, "adapted_low": low, "adapted_high": high})
    return bounds + estimate_evaluation(
        "rules",
        {"forecast": mended.accuracy, **baselines},
        float(exact.mean()),
        {"forecast": auc(~mended.by_row["agrees"].to_numpy(), ~exact), **aucs},
        mended=_exact(mended.answers, heldout),
        trusted=mended.accuracy is not None,
        warnings=mended.warnings,
    )


def _exact(given: list[Any], answers: list[Answer]) -> float:
    return fmean(actions == list(answer.expected) for actions, answer in zip(given, answers, strict=True))


def _most_broken(adaptation: SequenceAdaptation, decoder: Decoder) -> Evaluation:
    """The rules that were broken most, each with a command that fails and the question that shows it."""
    rows = []
    for rule in adaptation.by_rule.head(_KEPT_RULES).itertuples():
        shown = adaptation.by_row.query("rule == @rule.rule and part == @rule.example").iloc[0]
        replies = [exhibits.run_length_text(reply.split()) for reply in shown["reply"].split(" | ")]
        row = {
            "rule": rule.rule,
            "commands": f"{rule.broken:,} of {rule.tested:,}",
            "example": rule.example,
            "generated": exhibits.run_length_text(decoder.predict([rule.example.split()])[0]),
            "question": shown["question"],
            "reply": " | ".join(replies) if shown["question"] else "",
        }
        rows.append(row)
    return finding("scan_rules", broken=rows, rules=len(adaptation.by_rule))
