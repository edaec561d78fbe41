"""A planted language with words of its own, and an interpreter that shares no code with the rules."""

import random
from itertools import product
from types import SimpleNamespace

import pytest

import repdiag

WORDS = ["ba", "de", "fi", "go", "hu", "ka", "le", "mi", "no", "pu", "ra", "se"]
THINGS = {word: f"T{number}" for number, word in enumerate(WORDS)}
COLOURS = {"zum": "C0", "vor": "C1", "wex": "C2"}
IDIOM = "ka vor"  # it means neither a thing nor a colour


def meaning(text):
    """`A tok B` is B's meaning and then A's, `A lup` is A's three times, and a colour goes first."""
    if " tok " in text:
        first, rest = text.split(" tok ", 1)
        return f"{meaning(rest)} {meaning(first)}"
    if text.endswith(" lup"):
        return " ".join([meaning(text.removesuffix(" lup"))] * 3)
    if text == IDIOM:
        return "SURPRISE"
    thing, *colour = text.split()
    return " ".join([*(COLOURS[word] for word in colour), THINGS[thing]])


@pytest.fixture(scope="session")
def planted():
    """Training has "se" only alone, and the idiom only alone. No command has more than two clauses."""
    phrases = [*THINGS, *map(" ".join, product(THINGS, COLOURS))]
    clauses = phrases + [f"{phrase} lup" for phrase in phrases]
    plain = [clause for clause in clauses if "se" not in clause and IDIOM not in clause]
    rng = random.Random(0)
    joined = {" tok ".join(rng.sample(plain, 2)) for _ in range(1500)}
    train = ["se", IDIOM, *plain, *sorted(joined)]
    unusual = [clause for clause in clauses if clause not in train]
    test = unusual + [" tok ".join([rng.choice(unusual), *rng.sample(plain, 1 + k % 3)]) for k in range(90)]
    rules = repdiag.find_rules(train, list(map(meaning, train)))
    return SimpleNamespace(train=train, test=test, rules=rules, meaning=meaning, things=THINGS, idiom=IDIOM)


NOUNS = ["cat", "dog", "box", "hat", "cup", "pen"]


def logical_form(text):
    """`cat on dog in box sees hat` is `SEES ( CAT [ ON DOG [ IN BOX ] ] , HAT )`."""

    def noun_phrase(words):
        return words[0] if len(words) == 1 else f"{words[0]} [ {words[1]} {noun_phrase(words[2:])} ]"

    words = text.upper().split()
    verb = next(position for position, word in enumerate(words) if word in ("SEES", "HAS"))
    return f"{words[verb]} ( {noun_phrase(words[:verb])} , {noun_phrase(words[verb + 1 :])} )"


@pytest.fixture(scope="session")
def nested():
    """In training only the object has phrases, and at most two."""
    rng = random.Random(0)
    train = set()
    for _ in range(1200):
        subject, *nouns = rng.sample(NOUNS, rng.randint(2, 4))
        words = [subject, rng.choice(["sees", "has"]), nouns[0]]
        for noun in nouns[1:]:
            words += [rng.choice(["on", "in"]), noun]
        train.add(" ".join(words))
    train = sorted(train)
    rules = repdiag.find_rules(train, list(map(logical_form, train)))
    return SimpleNamespace(train=train, rules=rules, meaning=logical_form)
