import json
import random

import numpy as np
import pandas as pd
import pytest

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.tasks.scan.grammar import full_examples


def test_the_planted_rules_are_found(planted):
    rules = planted.rules
    assert rules.joins[["rule", "precedence", "exceptions"]].to_numpy().tolist() == [
        ["A tok B → B A", 1, 0],
        ["A lup → A A A", 2, 0],
    ]
    assert rules.joins["support"][0] == sum(" tok " in text for text in planted.train)
    words = rules.words.set_index("word")
    assert words["token"].to_dict() == planted.things | {"zum": "C0", "vor": "C1", "wex": "C2"}
    assert set(words.loc["se", "stand_ins"]) == set(planted.things) - {"se"}
    assert "se" not in words.loc["ba", "stand_ins"]  # the relation is directed
    assert set(words.loc["zum", "stand_ins"]) <= {"vor", "wex"}
    assert words.query("exceptions > 0")["first_exception"].to_dict() == dict.fromkeys(
        ["ka", "vor"], "ka vor"
    )
    assert words.loc["ka", "support"] == sum("ka" in text for text in planted.train) - 1


def test_the_rules_answer_new_words_in_place_longer_inputs_and_the_idiom(planted):
    assert "ka vor lup" in planted.test
    assert planted.rules.answer(planted.test) == list(map(planted.meaning, planted.test))
    assert planted.rules.answer(["zum ba", "tok ba", "ba xyz"]) == [None] * 3


def test_an_idiom_inside_a_frame_is_not_answered_word_by_word():
    verbs, things = ["kick", "fill", "drop"], ["bucket", "cup", "box"]
    people = [f"p{number}" for number in range(40)]
    pairs = {f"{p} {v} the {t}": f"{v} {p} {t}".upper() for p in people for v in verbs for t in things}
    pairs = {text: answer for text, answer in pairs.items() if "kick the bucket" not in text}
    pairs["p0 kick the bucket"] = "DIE P0"
    del pairs["p1 kick the cup"]
    rules = repdiag.find_rules(list(pairs), list(pairs.values()))
    assert rules.answer(["p1 kick the cup", "p1 kick the bucket"]) == ["KICK P1 CUP", None]
    assert set(rules.recombine(20)["input"]) == {"p1 kick the cup"}


def test_parts_that_never_stand_alone_are_learnt_from_what_is_left_over():
    known = {"a": "1", "b": "2 2", "c": "3 1"}
    pairs = known | {f"{x} and {y}": f"{known[x]} {known[y]}" for x in known for y in known}
    pairs |= {"a and d": "1 4 5", "d and e": "4 5 6 6"}
    assert repdiag.find_rules(list(pairs), list(pairs.values())).answer(["e and b"]) == ["6 6 2 2"]


def test_a_join_with_many_exceptions_is_no_rule():
    known = {word: f"{word.upper()} x" for word in "abcd"}
    pairs = known | {f"{x} and {y}": f"{known[x]} {known[y]}" for x in known for y in known}
    assert len(repdiag.find_rules(list(pairs), list(pairs.values())).joins) == 1
    pairs["a and b"] = "B x A x"
    assert repdiag.find_rules(list(pairs), list(pairs.values())).joins.empty


def test_phrases_nest_deeper_and_in_other_places_than_in_training(nested):
    assert nested.rules.phrases["rule"].tolist() == ["#1 #2 #3 → #1 [ #2 #3 ]"]
    new = [
        "cat on box sees dog",
        "cat in hat on pen has dog on box",
        "cat sees dog on box in hat on cup on pen",
    ]
    assert nested.rules.answer(new) == list(map(nested.meaning, new))


def test_scan_s_rules_leave_the_order_of_two_joins_open():
    examples = [example for example in full_examples() if len(example.actions) <= 5]
    rules = repdiag.find_rules(*zip(*examples, strict=True))
    chain, mixed = "walk after run after jump twice", "walk and run after jump"
    assert rules.answer([chain, mixed]) == [["I_JUMP", "I_JUMP", "I_RUN", "I_WALK"], None]


@pytest.mark.parametrize("language", ["planted", "nested"])
def test_shuffled_answers_give_no_rules_and_change_nothing(language, request):
    language = request.getfixturevalue(language)
    train, new = language.train[::2], language.train[3:200:2]
    answers = list(map(language.meaning, train))
    random.Random(0).shuffle(answers)
    with pytest.warns(RepdiagWarning, match="no interchangeable words"):
        rules = repdiag.find_rules(train, answers)
    assert rules.to_frame().empty
    with pytest.warns(RepdiagWarning, match="no interchangeable words"):
        result = repdiag.adapt_sequences(lambda inputs: answers[: len(inputs)], rules, new)
    assert result.answers == result.by_row["model_answer"].tolist()
    assert (result.accuracy, result.accuracy_range, result.questions) == (None, (0, 1), len(new))
    with pytest.warns(RepdiagWarning, match="no pair that is new"):
        assert rules.recombine(5).empty


def test_rules_do_not_depend_on_order_or_repeats(planted):
    train = planted.train[::-1] + planted.train[:50]
    again = repdiag.find_rules(pd.Series(train), np.array(list(map(planted.meaning, train))))
    pd.testing.assert_frame_equal(again.to_frame(), planted.rules.to_frame())
    pd.testing.assert_frame_equal(again.recombine(30), planted.rules.recombine(30))


@pytest.mark.parametrize("language", ["planted", "nested"])
def test_recombined_pairs_are_new_distinct_and_right(language, request):
    language = request.getfixturevalue(language)
    new = language.rules.recombine(400, seed=1)
    assert new["input"].nunique() == 400
    assert not new["input"].isin(language.train).any()
    assert new["output"].tolist() == list(map(language.meaning, new["input"]))
    assert not new.equals(language.rules.recombine(400, seed=2))


def test_recombining_reaches_rare_words_and_avoids_what_it_is_told_to(planted):
    assert planted.rules.recombine(400)["input"].str.contains("se zum").any()
    kept = planted.rules.recombine(400, avoid=["se zum"])["input"]
    assert (kept.str.contains("se zum").any(), kept.str.contains("se wex").any()) == (False, True)


def test_a_small_language_repeats_its_few_new_pairs_evenly():
    rules = repdiag.find_rules(["a", "b", "c", "a x"], ["A", "B", "C", "X A"])
    assert rules.recombine(20)["input"].value_counts().to_dict() == {"b x": 10, "c x": 10}


def test_dropping_a_word_or_a_join(planted, nested):
    assert planted.rules.drop("se").answer(["se zum", "se lup"]) == [None, "T11 T11 T11"]
    long = "ba tok de tok fi lup"
    without_tok = planted.rules.drop("tok")
    assert without_tok.joins.empty  # "lup" would now repeat the whole command
    assert without_tok.answer([long]) == [None]
    assert planted.rules.drop("lup").drop("se").joins["word"].tolist() == ["tok"]
    assert nested.rules.drop(nested.rules.phrases["rule"][0]).answer(["cat on box sees dog"]) == [None]
    with pytest.raises(InputError, match="Did you mean 'lup'"):
        planted.rules.drop("lupp")


@pytest.mark.parametrize("language", ["planted", "nested"])
def test_saved_rules_are_json_and_come_back_whole(language, request, tmp_path):
    rules, file = request.getfixturevalue(language).rules, tmp_path / "rules.json"
    rules.save(file)
    rules.save(file)
    assert json.loads(file.read_text())["repdiag_rules"] == 1
    loaded = repdiag.load_rules(file)
    pd.testing.assert_frame_equal(loaded.to_frame(), rules.to_frame())
    pd.testing.assert_frame_equal(loaded.recombine(50), rules.recombine(50))


def test_other_files_are_neither_replaced_nor_read(planted, tmp_path):
    file = tmp_path / "notes.json"
    file.write_text('{"mine": 1}')
    with pytest.raises(InputError, match="holds no rules"):
        planted.rules.save(file)
    with pytest.raises(InputError, match="not a file of rules"):
        repdiag.load_rules(file)
    assert file.read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([], [], "inputs is empty"),
        (["a", " "], ["A", "B"], r"inputs\[1\] is empty"),
        (["a", "b"], ["A", None], r"outputs\[1\] must be a text or a list of tokens"),
        (["a", "b"], ["A"], "2 inputs, but 1 outputs"),
        (["a", "b", "a"], ["A", "B", "C"], "'a' has two answers: 'A' in row 0, and 'C' in row 2"),
        (pd.Series(["a", "b"]), pd.Series(["A", "B"])[::-1], "same rows at different positions"),
        ("a b", "A B", "must be a list of texts"),
        (["a", ["b"]], ["A", "B"], r"inputs\[1\] is tokens, but inputs\[0\] is text"),
        (["a " * 1025], ["A"], "limit is 1,024"),
        (range(500_001), [], "limit is 500,000"),
    ],
)
def test_bad_pairs_are_refused(inputs, outputs, message):
    with pytest.raises(InputError, match=message):
        repdiag.find_rules(inputs, outputs)
