import warnings

import pytest

from repdiag import InputError, RepdiagWarning
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.grammar import NOISE_WORDS, Example, full_examples, pairs_of
from repdiag.tasks.scan.splits import make_split, with_noise
from repdiag.tasks.scan.task import check_split


def interpret(text):
    """SCAN's meaning, by taking a string apart; the generator builds commands up from their words."""
    if " and " in text:
        left, right = text.split(" and ")
        return interpret(left) + interpret(right)
    if " after " in text:
        left, right = text.split(" after ")
        return interpret(right) + interpret(left)
    head, _, last = text.rpartition(" ")
    if last in ("twice", "thrice"):
        return interpret(head) * (2 if last == "twice" else 3)
    if last in ("left", "right"):
        turn = ["I_TURN_LEFT" if last == "left" else "I_TURN_RIGHT"]
        if head.endswith(" around"):
            once = interpret(f"{head.removesuffix(' around')} {last}")
            return once + once + once + once
        if head.endswith(" opposite"):
            return turn + interpret(f"{head.removesuffix(' opposite')} {last}")
        return turn if head == "turn" else turn + interpret(head)
    return [{"walk": "I_WALK", "look": "I_LOOK", "run": "I_RUN", "jump": "I_JUMP"}[text]]


def split_of(**options):
    return make_split(Config.parse(options))


def test_an_independent_interpreter_agrees_on_all_20910_commands():
    examples = full_examples()
    assert len(examples) == len({example.command for example in examples}) == 20_910
    assert [e for e in examples if interpret(" ".join(e.command)) != list(e.actions)] == []
    assert interpret("jump opposite left after walk twice") == [
        *("I_WALK", "I_WALK", "I_TURN_LEFT", "I_TURN_LEFT", "I_JUMP")
    ]


@pytest.mark.parametrize(
    ("name", "train", "test", "heldout_pairs"),
    [
        ("simple", 16_728, 4_182, 0),
        ("length", 16_990, 3_920, 0),
        ("add-jump", 14_670, 7_706, 20),
        ("around-right", 15_225, 4_476, 12),
    ],
)
def test_full_splits_have_the_published_sizes(name, train, test, heldout_pairs):
    split = split_of(grammar="full", split=name)
    assert (len(split.train), len(split.test)) == (train, test)
    assert set(split.train).isdisjoint(split.test)
    assert name == "length" or len(split.pairs("heldout")) == heldout_pairs
    if name == "add-jump":
        assert [e.command for e in split.train if "jump" in e.command] == [("jump",)] * 1_467
    if name == "length":
        assert max(len(e.actions) for e in split.train) == 22 < min(len(e.actions) for e in split.test)
    if name == "around-right":
        assert not any("turn around right" in " ".join(e.command) for e in split.train + split.test)


def test_mini_commands_mean_what_they_say():
    times = {"twice": 2, "thrice": 3, "fourfold": 4, "fivefold": 5}
    split = split_of(clauses=3, train_pairs=20, commands=500)
    for command, actions in split.train + split.test + split.unused:
        expected = []
        for word in command:
            if word in times:
                expected += expected[-1:] * (times[word] - 1)
            elif word != "then":
                expected.append("I_" + word.upper())
        assert list(actions) == expected


@pytest.mark.parametrize(("verbs", "max_repeat"), [(10, 5), (3, 9), (4, 3), (20, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_the_thinnest_coverage_still_shows_every_verb_and_modifier(verbs, max_repeat, seed):
    fewest = max(verbs, max_repeat - 1)
    split = split_of(verbs=verbs, max_repeat=max_repeat, train_pairs=fewest, seed=seed, commands=200)
    trained = {pair for example in split.train for pair in pairs_of(example.command)}
    assert trained == set(split.pairs("seen"))
    assert len(trained) == fewest
    assert [len(set(column)) for column in zip(*trained, strict=True)] == [verbs, max_repeat - 1]
    assert len({verb for verb, _ in split.pairs("heldout")}) == len(split.pairs("heldout")) == verbs
    for example in split.test:
        assert [split.status[pair] for pair in pairs_of(example.command) if pair not in trained] == [
            "heldout"
        ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_split(split)


@pytest.mark.parametrize(
    ("name", "message"), [("add-jump", "new verb.*: jump"), ("around-right", "new modifier.*: around right")]
)
def test_a_part_that_no_training_pair_has_is_named(name, message):
    with pytest.warns(RepdiagWarning, match=message) as raised:
        check_split(split_of(split=name))
    assert len(raised) == 1


def test_coverage_levels_are_nested_and_share_their_heldout_pairs():
    thin, thick, other = (
        split_of(train_pairs=n, seed=seed, commands=200) for n, seed in [(14, 0), (20, 0), (20, 1)]
    )
    assert set(thin.pairs("seen")) < set(thick.pairs("seen"))
    assert thin.pairs("heldout") == thick.pairs("heldout") != other.pairs("heldout")


def test_the_mini_length_split_holds_out_more_clauses_and_no_pair():
    split = split_of(split="length", commands=300)
    assert {e.command.count("then") for e in split.train} == {0, 1}
    assert {e.command.count("then") for e in split.test} == {2, 3}
    assert len(split.pairs("seen")) == 40


def test_noise_adds_words_and_changes_nothing_else():
    clean = split_of(commands=300).train
    noisy = with_noise(clean, 3, seed=0)
    assert [Example(tuple(w for w in c if w not in NOISE_WORDS), a) for c, a in noisy] == clean
    assert {len(a.command) - len(b.command) for a, b in zip(noisy, clean, strict=True)} == {0, 1, 2, 3}
    assert with_noise(clean, 0, seed=0) == clean


@pytest.mark.parametrize("options", [{}, {"split": "length"}, {"split": "add-jump"}, {"freeze": "layer0"}])
def test_a_resolved_config_parses_to_itself(options):
    config = Config.parse(options)
    assert Config.parse(config.model_dump(mode="json")) == config


def test_defaults_are_resolved():
    assert (Config.parse({}).split, Config.parse({}).train_pairs) == ("combinations", 30)
    full = Config.parse({"split": "add-jump", "width": 32})
    assert (full.grammar, full.train_pairs, full.layers, full.width) == ("full", None, 3, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_pairs": 9}, "need 10 pairs"),
        ({"train_pairs": 31}, "leaves 30"),
        ({"grammar": "mini", "split": "add-jump"}, "no split 'add-jump', only combinations, length"),
        ({"grammar": "full", "train_pairs": 20}, "train_pairs is an option of grammar 'mini'"),
        ({"width": 50}, r"width \(50\).*heads \(4\)"),
        ({"freeze": ["layer2"]}, "cannot hold 'layer2'. Name a layer up to layer1"),
        ({"ablate": ["layer0.head4"]}, "'layer0.head4'.*up to layer1.head3"),
        ({"ablate": ["0.1"]}, "cannot hold '0.1'"),
        ({"he_reg_layers": [-1]}, r"he_reg_layers cannot be \[-1\]: the layers are 0 to 1"),
        ({"train_file": "a.txt"}, "Give both"),
        ({"grammar": "full", "data_dir": "x"}, "data_dir is an option of grammar 'files'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        Config.parse(options)
