"""The two command languages, and how a command of any such language falls into parts."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from repdiag.instrument.rules.sequences import Words

Pair = tuple[str, str]  # a verb and its modifier, which is all the rest of the clause

CONNECTIVES = ("then", "and", "after")
NOISE_WORDS = ("foo", "bar", "baz")
VERBS = (
    *("walk", "jump", "look", "turn", "run", "swim", "climb", "crawl", "hop", "spin"),
    *("wave", "kick", "duck", "roll", "slide", "dive", "clap", "nod", "bow", "skip"),
)
_MODIFIERS = ("twice", "thrice", "fourfold", "fivefold", "sixfold", "sevenfold", "eightfold", "ninefold")
REPEATS = {word: times for times, word in enumerate(_MODIFIERS, start=2)}


class Example(NamedTuple):
    """A command and the actions that it stands for."""

    command: Words
    actions: Words


def mini_example(clauses: Sequence[Words]) -> Example:
    """Clauses such as ("jump", "twice") and ("walk",), joined by "then"."""
    command: Words = ()
    actions: Words = ()
    for verb, *modifier in clauses:
        command += ("then", verb, *modifier)
        actions += (f"I_{verb.upper()}",) * (REPEATS[modifier[0]] if modifier else 1)
    return Example(command[1:], actions)


def full_examples() -> list[Example]:
    """All 20,910 commands of SCAN (Lake and Baroni, 2018)."""
    verbs: dict[str, Words] = {verb: (f"I_{verb.upper()}",) for verb in ("walk", "look", "run", "jump")}
    phrases = [Example((verb,), act) for verb, act in verbs.items()]
    for (verb, act), side in product((verbs | {"turn": ()}).items(), ("left", "right")):
        turn = (f"I_TURN_{side.upper()}",)
        phrases += [
            Example((verb, side), turn + act),
            Example((verb, "opposite", side), turn * 2 + act),
            Example((verb, "around", side), (turn + act) * 4),
        ]
    clauses = phrases + [
        Example((*phrase.command, word), phrase.actions * REPEATS[word])
        for phrase, word in product(phrases, ("twice", "thrice"))
    ]
    examples = list(clauses)
    for first, second in product(clauses, repeat=2):
        examples.append(Example((*first.command, "and", *second.command), first.actions + second.actions))
        examples.append(Example((*first.command, "after", *second.command), second.actions + first.actions))
    return examples


def clauses_of(command: Sequence[str]) -> list[Words]:
    """The stretches between connectives."""
    clauses: list[Words] = [()]
    for word in command:
        if word in CONNECTIVES:
            clauses.append(())
        else:
            clauses[-1] += (word,)
    return [clause for clause in clauses if clause]


def pairs_of(command: Sequence[str]) -> list[Pair]:
    """The verb and modifier of each clause that has a modifier."""
    return [(verb, " ".join(rest)) for verb, *rest in clauses_of(command) if rest]


def clause_of(pair: Pair) -> Words:
    return (pair[0], *pair[1].split())
