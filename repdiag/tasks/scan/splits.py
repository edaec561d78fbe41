"""Which commands are trained on and which are held out. Imports no torch."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

from repdiag.instrument.rules.rules import Rules, find_rules
from repdiag.tasks.scan import grammar
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.files import read_split
from repdiag.tasks.scan.grammar import CONNECTIVES, REPEATS, VERBS, Example, Pair, Words, mini_example

Status = Literal["seen", "unused", "heldout"]
_MOST_TRAINING_ACTIONS = 22
_COMMANDS_PER_PAIR = 60
_COMMANDS_PER_LENGTH = 300


@dataclass(frozen=True)
class CommandSplit:
    """The commands to train and to test on, and the status of each verb-modifier pair."""

    train: list[Example]  # with repeats, and without noise
    test: list[Example]
    unused: list[Example]  # commands that try the pairs which are neither trained on nor held out
    status: dict[Pair, Status]
    is_mini: bool = False

    @cached_property
    def connective(self) -> str:
        """The language's word for joining clauses; one that keeps their order, if it has any."""
        words = {word for example in self.train for word in example.command}
        return next((word for word in CONNECTIVES if word in words), CONNECTIVES[0])

    @cached_property
    def known(self) -> dict[Words, Words]:
        """Each command's actions."""
        return dict(self.train + self.test + self.unused)

    @cached_property
    def rules(self) -> Rules:
        """Those of the training pairs, as they are before noise words are put in."""
        commands, actions = zip(*dict.fromkeys(self.train), strict=True)
        return find_rules(commands, actions)

    def example(self, text: str) -> Example:
        """An expression with its actions. A lone modifier has none, nor has one that the files lack."""
        expression = tuple(text.split())
        if self.is_mini and expression[0] not in REPEATS:
            return mini_example(grammar.clauses_of(expression))
        return Example(expression, self.known.get(expression, ()))

    def pairs(self, *statuses: Status) -> list[Pair]:
        return [pair for pair, status in self.status.items() if status in statuses]

    def has_modifiers(self) -> bool:
        """Do most pairs share their modifier with another? In free text, the rest of a clause is unique."""
        verbs = Counter(modifier for _, modifier in self.status)
        shared = sum(count for count in verbs.values() if count > 1)
        return shared >= len(self.status) / 2


def make_split(config: Config) -> CommandSplit:
    if config.grammar == "mini":
        return _mini_split(config)
    if config.grammar == "full":
        return _full_split(config)
    train, test = read_split(*config.files())
    return _with_status(train, list(dict.fromkeys(test)), [])


def stream(seed: int, purpose: str) -> random.Random:
    """Each purpose has its own random numbers, so that changing one option leaves the other draws alone."""
    return random.Random(f"{seed} {purpose}")


def recombined(config: Config, split: CommandSplit) -> list[Example]:
    """The examples that `recombine` adds to training."""
    avoided = []
    if config.recombine_into == "not-heldout":
        avoided = [
            *map(grammar.clause_of, split.pairs("heldout")),
            *(example.command for example in split.test),
        ]
    new = split.rules.recombine(round(config.recombine * len(split.train)), config.seed, avoid=avoided)
    return [Example(tuple(command), tuple(actions)) for command, actions in new.itertuples(index=False)]


def with_noise(examples: list[Example], most: int, seed: int) -> list[Example]:
    rng = stream(seed, "noise")
    noisy = []
    for command, actions in examples:
        words = list(command)
        for _ in range(rng.randint(0, most)):
            words.insert(rng.randint(0, len(words)), rng.choice(grammar.NOISE_WORDS))
        noisy.append(Example(tuple(words), actions))
    return noisy


def _with_status(train: list[Example], test: list[Example], unused: list[Example]) -> CommandSplit:
    status: dict[Pair, Status] = {}
    kinds: dict[Status, list[Example]] = {"seen": train, "heldout": test, "unused": unused}
    for kind, examples in kinds.items():
        for example in examples:
            for pair in grammar.pairs_of(example.command):
                status.setdefault(pair, kind)
    return CommandSplit(train, test, unused, dict(sorted(status.items())))


def _full_split(config: Config) -> CommandSplit:
    examples, jump = grammar.full_examples(), Example(("jump",), ("I_JUMP",))
    random_fifth = set(stream(config.seed, "simple").sample(examples, len(examples) // 5))
    train, test, unused = [], [], []
    for example in examples:
        text = " ".join(example.command)
        is_heldout_in = {
            "simple": example in random_fifth,
            "length": len(example.actions) > _MOST_TRAINING_ACTIONS,
            "add-jump": "jump" in text and example != jump,
            "around-right": "around right" in text,
        }
        if config.split == "around-right" and "turn around right" in text:
            unused.append(example)
        elif is_heldout_in[str(config.split)]:
            test.append(example)
        else:
            train.append(example)
    if config.split == "add-jump":  # the bare verb makes up a tenth of the training lines
        train += [jump] * ((len(train) - 1) // 9 - 1)
    return _with_status(train, test, unused)


def _mini_split(config: Config) -> CommandSplit:
    status = _mini_status(config)
    trained: list[Words] = [(verb,) for verb in VERBS[: config.verbs]]
    trained += [pair for pair in status if status[pair] == "seen"]

    rng = stream(config.seed, "train")
    # Every clause stands alone once, so that "seen" is true of each pair however few commands are drawn.
    train = [mini_example([clause]) for clause in trained]
    while len(train) < config.commands:
        train.append(mini_example(rng.choices(trained, k=rng.randint(1, config.clauses))))

    def trying(kind: Status) -> list[Example]:
        """Each pair of this kind, alone and among trained clauses: any failure is down to that pair."""
        examples = []
        for pair in [pair for pair in status if status[pair] == kind]:
            rng = stream(config.seed, f"try {pair}")
            examples.append(mini_example([pair]))
            for _ in range(_COMMANDS_PER_PAIR if config.clauses > 1 else 0):
                clauses = rng.choices(trained, k=rng.randint(1, config.clauses - 1))
                clauses.insert(rng.randint(0, len(clauses)), pair)
                examples.append(mini_example(clauses))
        return list(dict.fromkeys(examples))

    if config.split == "combinations":
        test = trying("heldout")
    else:
        rng = stream(config.seed, "longer")
        counts = [config.clauses + 1, config.clauses + 2] * _COMMANDS_PER_LENGTH
        test = [mini_example(rng.choices(trained, k=count)) for count in counts]
    return CommandSplit(train, list(dict.fromkeys(test)), trying("unused"), status, is_mini=True)


def _mini_status(config: Config) -> dict[Pair, Status]:
    """With one seed, the held-out pairs are the same at any coverage, and the trained ones are nested."""
    verbs, modifiers = VERBS[: config.verbs], list(REPEATS)[: config.max_repeat - 1]
    rng = stream(config.seed, "pairs")
    shuffled_verbs, shuffled_modifiers = rng.sample(verbs, len(verbs)), rng.sample(modifiers, len(modifiers))

    def diagonal(shift: int) -> list[Pair]:
        return [
            (verb, shuffled_modifiers[(k + shift) % len(modifiers)]) for k, verb in enumerate(shuffled_verbs)
        ]

    heldout = diagonal(-1) if config.split == "combinations" else []
    free = [pair for pair in product(verbs, modifiers) if pair not in heldout]
    rng.shuffle(free)
    cover = diagonal(0)  # shows every verb; then come any modifiers that it missed
    cover += [
        next(pair for pair in free if pair[1] == modifier) for modifier in shuffled_modifiers[len(verbs) :]
    ]
    seen = list(dict.fromkeys(cover + free))[: config.train_pairs]

    status: dict[Pair, Status] = dict.fromkeys(product(verbs, modifiers), "unused")
    status.update(dict.fromkeys(heldout, "heldout"))
    status.update(dict.fromkeys(seen, "seen"))
    return status
