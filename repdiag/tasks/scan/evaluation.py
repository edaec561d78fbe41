"""Accuracy under greedy decoding."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from repdiag.instrument.rules.rules import Rules
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Combination, Evaluation, finding
from repdiag.tasks.scan import exhibits
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Answer, Decoder
from repdiag.tasks.scan.grammar import Example, Pair, Words, clauses_of, pairs_of
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.rules import adapted, broken_rules, estimates
from repdiag.tasks.scan.splits import CommandSplit, Status, stream

_MOST_SEEN = 2000  # every held-out command is scored, but only this many training commands


def evaluate(
    config: Config, split: CommandSplit, model: Transformer, sequences: list[Words], rules: Rules | None
) -> Evaluation:
    """`sequences` are the wholes of the sequence composition, whose combinations are pairs of clauses."""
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

    by_side = {side: _by_pair(given) for side, given in answers.items()}
    exact = {pair: by_side[side][pair] for pair, side in split.status.items() if pair in by_side[side]}
    combinations, maps = [], []
    if split.has_modifiers():
        maps = [exhibits.by_combination(split, exact if split.pairs("heldout") else by_side["heldout"])]
        if config.he_composition == "sequence":
            combinations = _by_clauses(split, decoder, sequences)
        else:
            combinations = [Combination(ids=ids, status=split.status[ids], exact=exact[ids]) for ids in exact]
    adaptation = adapted(decoder, rules, split.test) if rules else None
    broken = broken_rules(adaptation) if adaptation else {}
    evaluation = Evaluation(
        outcomes=outcomes,
        combinations=combinations,
        exhibits=[
            *maps,
            exhibits.by_length(answers["seen"], answers["heldout"]),
            *exhibits.failures(answers["seen"], answers["heldout"], broken),
            *exhibits.attention(model, split.test),
        ],
    )
    heldout = set(split.pairs("heldout"))
    all_have_new_pairs = all(heldout.intersection(pairs_of(example.command)) for example in split.test)
    new_pairs = len(heldout) if split.has_modifiers() and all_have_new_pairs else 0
    commands = {"train": len(split.train), "scored": len(seen), "test": len(split.test)}
    evaluation += finding("scan_model", pairs=len(split.status), new_pairs=new_pairs, **commands)
    if config.forecast:
        evaluation += estimates(answers["seen"], answers["heldout"], decoder, rules, adaptation)
    return evaluation


def recorded_answers(
    split: CommandSplit, model: Transformer, commands: list[Words], rules: Rules | None
) -> Answers:
    """The actions that the model gives for each recorded command, and the same as the rules mend them.

    A command that is in none of the user's files has no known actions, so it is neither right nor wrong.
    """
    recorded = list(map(split.example, commands))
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
    broken = broken_rules(adaptation)
    return replace(record, broken=[broken.get(command) for command in commands])


def decoder_for(model: Transformer, split: CommandSplit, others: Iterable[Example] = ()) -> Decoder:
    """It stops one action past the longest right answer, so that running on counts as wrong."""
    return Decoder(model, max(map(len, (split.known | dict(others)).values())) + 1)


def _by_pair(answers: list[Answer]) -> dict[Pair, float]:
    return exhibits.mean_exact(answers, lambda answer: pairs_of(answer.command))


def _by_clauses(split: CommandSplit, decoder: Decoder, commands: list[Words]) -> list[Combination]:
    """Two clauses count as seen if the pairs in both are."""
    known = [example for example in map(split.example, commands) if example.actions]
    combinations = []
    for answer in decoder.answers(known):
        statuses: list[Status] = ["seen", *(split.status[pair] for pair in pairs_of(answer.command))]
        status = max(statuses, key=["seen", "unused", "heldout"].index)
        ids = tuple(" ".join(clause) for clause in clauses_of(answer.command))
        combinations.append(Combination(ids=ids, status=status, exact=answer.exact))
    return combinations
