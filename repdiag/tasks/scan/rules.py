"""The rules of a run's training pairs, and the new pairs that they make."""

from repdiag.core.errors import collecting
from repdiag.instrument.rules.rules import Rules, find_rules
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.grammar import Example, clause_of
from repdiag.tasks.scan.splits import CommandSplit


def rules_of(split: CommandSplit) -> Rules:
    """Found without the noise words. That there are none is no fault of a run."""
    commands, actions = zip(*dict.fromkeys(split.train), strict=True)
    with collecting():
        return find_rules(commands, actions)


def recombined(config: Config, split: CommandSplit, rules: Rules) -> list[Example]:
    """The examples that `recombine` adds to training."""
    if not config.recombine:
        return []
    avoided = []
    if config.recombine_into == "not-heldout":
        avoided = [*map(clause_of, split.pairs("heldout")), *(example.command for example in split.test)]
    new = rules.recombine(round(config.recombine * len(split.train)), config.seed, avoid=avoided)
    return [Example(tuple(command), tuple(actions)) for command, actions in new.itertuples(index=False)]
