"""What a run does with the rules of its training pairs: make new pairs, estimate accuracy, mend answers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from repdiag.core.errors import collecting
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence
from repdiag.instrument.rules.adapt import adapt_sequences
from repdiag.instrument.rules.result import SequenceAdaptation
from repdiag.instrument.rules.rules import Rules, find_rules
from repdiag.instrument.rules.sequences import MOST_PAIRS
from repdiag.runs.evaluation import Evaluation, finding
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Answer, Decoder
from repdiag.tasks.scan.exhibits import run_length_text
from repdiag.tasks.scan.grammar import Example, Words, clause_of
from repdiag.tasks.scan.splits import CommandSplit

_KEPT_RULES = 12


def rules_of(split: CommandSplit) -> Rules:
    """Found in the commands as they are before noise words are put in."""
    commands, actions = zip(*dict.fromkeys(split.train), strict=True)
    return find_rules(commands, actions)


def recombined(config: Config, split: CommandSplit, rules: Rules) -> list[Example]:
    """The examples that `recombine` adds to training."""
    avoided = []
    if config.recombine_into == "not-heldout":
        avoided = [*map(clause_of, split.pairs("heldout")), *(example.command for example in split.test)]
    new = rules.recombine(round(config.recombine * len(split.train)), config.seed, avoid=avoided)
    return [Example(tuple(command), tuple(actions)) for command, actions in new.itertuples(index=False)]


def adapted(decoder: Decoder, rules: Rules, examples: Sequence[Example]) -> SequenceAdaptation:
    """The warnings go into the report, and are not raised."""
    commands = [example.command for example in examples]
    with collecting():
        return adapt_sequences(decoder.predict, rules, commands, batch_size=MOST_PAIRS, allow_new_words=True)


def broken_rules(adaptation: SequenceAdaptation) -> dict[Words, str]:
    """For each command whose answer was changed, the rule that it broke, and the question that showed it."""
    broken = {}
    for row in adaptation.by_row.query("rule != ''").itertuples():
        evidence = f" (it gets “{row.question}” right)" if row.question else ""
        broken[tuple(row.input)] = row.rule + evidence
    return broken


def estimates(
    seen: list[Answer],
    heldout: list[Answer],
    decoder: Decoder,
    rules: Rules | None,
    adaptation: SequenceAdaptation | None,
) -> Evaluation:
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
    if rules is None or adaptation is None:
        return estimate_evaluation(None, baselines, float(exact.mean()), aucs)

    low, high = adaptation.accuracy_range
    by_rules_alone = rules.answer([answer.command for answer in heldout])
    figures = Evaluation(
        outcomes={"rules_exact": _exact(by_rules_alone, heldout)},
        diagnostics={"adapted_estimate": math.nan, "adapted_low": low, "adapted_high": high},
    )
    estimate = estimate_evaluation(
        "rules",
        {"forecast": adaptation.accuracy, **baselines},
        float(exact.mean()),
        {"forecast": auc(~adaptation.by_row["agrees"].to_numpy(), ~exact), **aucs},
        mended=_exact(adaptation.answers, heldout),
        trusted=adaptation.accuracy is not None,
        warnings=adaptation.warnings,
    )
    facts = finding("scan_rules", broken=_examples(adaptation, decoder), rules=len(adaptation.by_rule))
    return figures + estimate + facts


def _exact(given: list[Any], answers: list[Answer]) -> float:
    right = [actions == list(answer.expected) for actions, answer in zip(given, answers, strict=True)]
    return float(np.mean(right))


def _examples(adaptation: SequenceAdaptation, decoder: Decoder) -> list[dict[str, Any]]:
    """The rules that were broken most, each with a command that fails and the question that shows it."""
    rows = []
    for rule in adaptation.by_rule.head(_KEPT_RULES).itertuples():
        shown = adaptation.by_row.query("rule == @rule.rule and part == @rule.example").iloc[0]
        replies = [run_length_text(tuple(reply.split())) for reply in shown["reply"].split(" | ")]
        rows.append(
            {
                "rule": rule.rule,
                "commands": f"{rule.broken:,} of {rule.tested:,}",
                "example": rule.example,
                "generated": run_length_text(decoder.predict([rule.example.split()])[0]),
                "question": shown["question"],
                "reply": " | ".join(replies) if shown["question"] else "",
            }
        )
    return rows
