"""The rules of a run's training pairs, and the new pairs that they make."""

from repdiag.instrument.rules.rules import Rules, find_rules
from repdiag.runs.evaluation import Evaluation, finding
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.grammar import Example, clause_of
from repdiag.tasks.scan.splits import CommandSplit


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


def recombined_evaluation(examples: list[Example], split: CommandSplit) -> Evaluation:
    """No test file is read to make new pairs, but they can be test pairs all the same."""
    share = len(set(examples).intersection(split.test)) / len(split.test)
    return Evaluation({"recombined_heldout": share}) + finding("scan_recombined", count=len(examples))
