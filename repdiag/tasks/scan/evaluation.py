"""Accuracy under greedy decoding."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Combination, Evaluation, finding
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.tasks.scan import exhibits
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Answer, decode, decode_with_confidence
from repdiag.tasks.scan.grammar import Example, Pair, clauses_of, pairs_of
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit, Status, stream
from repdiag.tasks.scan.tokens import Vocabulary

_MOST_SEEN = 2000  # every held-out command is scored, but only this many training commands


def evaluate(
    config: Config, split: CommandSplit, vocabulary: Vocabulary, model: Transformer, sequences: list[Example]
) -> Evaluation:
    """`sequences` are the wholes of the sequence composition, whose combinations are pairs of clauses."""
    seen = list(dict.fromkeys(split.train))
    if len(seen) > _MOST_SEEN:
        seen = stream(config.seed, "seen").sample(seen, _MOST_SEEN)
    limit = _most_actions(split.train + split.test + split.unused)

    def answer(examples: list[Example]) -> list[Answer]:
        generated = decode_with_confidence(
            model, vocabulary, [example.command for example in examples], limit
        )
        answers = []
        for example, (actions, confidence) in zip(examples, generated, strict=True):
            answers.append(Answer(example.command, example.actions, actions, confidence))
        return answers

    answers = {"seen": answer(seen), "heldout": answer(split.test), "unused": answer(split.unused)}
    outcomes = {}
    for side in ("seen", "heldout"):
        outcomes[f"{side}_exact"] = fmean(each.exact for each in answers[side])
        outcomes[f"{side}_token"] = fmean(each.token_accuracy for each in answers[side])
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    by_side = {side: _by_pair(given) for side, given in answers.items()}
    exact = {pair: by_side[side][pair] for pair, side in split.status.items() if pair in by_side[side]}
    if config.he_composition == "sequence":
        combinations = _by_clauses(split, answer(sequences))
    else:
        combinations = [Combination(ids=pair, status=split.status[pair], exact=exact[pair]) for pair in exact]
    evaluation = Evaluation(
        outcomes=outcomes,
        combinations=combinations,
        exhibits=[
            exhibits.by_combination(split, exact if split.pairs("heldout") else by_side["heldout"]),
            exhibits.by_length(answers["seen"], answers["heldout"]),
            *exhibits.failures(answers["seen"], answers["heldout"]),
            *exhibits.attention(model, vocabulary, split.test),
        ],
    )
    new_pairs = len(split.pairs("heldout")) if split.tests_pairs() else 0
    commands = {"train": len(split.train), "scored": len(seen), "test": len(split.test)}
    evaluation += finding("scan_model", pairs=len(split.status), new_pairs=new_pairs, **commands)
    if config.forecast:
        evaluation += _baselines(answers["seen"], answers["heldout"])
    return evaluation


def recorded_answers(
    split: CommandSplit, vocabulary: Vocabulary, model: Transformer, recorded: list[Example]
) -> Answers:
    """The actions that the model gives for each recorded command.

    A command that is in none of the user's files has no known actions, so it is neither right nor wrong.
    """
    limit = _most_actions([*split.train, *split.test, *split.unused, *recorded])
    generated = decode(model, vocabulary, [example.command for example in recorded], limit)
    return row_answers(
        len(recorded),
        answers=[" ".join(actions) for actions in generated],
        truth=[" ".join(example.actions) or None for example in recorded],
    )


def _most_actions(examples: Sequence[Example]) -> int:
    """Where decoding stops: one action past the longest right answer, so that running on counts as wrong."""
    return max(len(example.actions) for example in examples) + 1


def _baselines(seen: list[Answer], heldout: list[Answer]) -> Evaluation:
    """No one site holds the whole of a command, so there is no forecast by the operator: only its rivals."""
    seen_confidence = np.array([answer.confidence for answer in seen])
    seen_exact = np.array([answer.exact for answer in seen])
    confidence = np.array([answer.confidence for answer in heldout])
    exact = np.array([answer.exact for answer in heldout])
    estimates = {
        "confidence": float(confidence.mean()),
        "atc": average_thresholded_confidence(seen_confidence, seen_exact, confidence),
    }
    return estimate_evaluation(None, estimates, float(exact.mean()), {"confidence": auc(-confidence, ~exact)})


def _by_pair(answers: list[Answer]) -> dict[Pair, float]:
    """For each verb-modifier pair, the exact accuracy of the commands that hold it."""
    scores = defaultdict(list)
    for answer in answers:
        for pair in set(pairs_of(answer.command)):
            scores[pair].append(answer.exact)
    return {pair: fmean(exact) for pair, exact in scores.items()}


def _by_clauses(split: CommandSplit, answers: list[Answer]) -> list[Combination]:
    """Two clauses count as seen if the pairs in both are."""
    combinations = []
    for answer in answers:
        statuses = {split.status[pair] for pair in pairs_of(answer.command)}
        status: Status = "seen"
        if "heldout" in statuses:
            status = "heldout"
        elif "unused" in statuses:
            status = "unused"
        ids = tuple(" ".join(clause) for clause in clauses_of(answer.command))
        combinations.append(Combination(ids=ids, status=status, exact=answer.exact))
    return combinations
