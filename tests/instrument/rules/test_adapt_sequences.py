import pandas as pd
import pytest
import torch
from torch import nn

import repdiag
from repdiag import InputError, RepdiagWarning


def each(answer):
    return lambda inputs: list(map(answer, inputs))


def test_a_model_that_fails_on_one_word_is_found_out_and_mended(planted):
    calls = []

    def predict(inputs):
        calls.append(inputs)
        return [planted.meaning(text if text == "se" else text.replace("se", "ba")) for text in inputs]

    inputs = pd.Series(planted.test + planted.test[:5] + planted.train[:20]).rename(lambda row: f"row {row}")
    result = repdiag.adapt_sequences(predict, planted.rules, inputs, batch_size=32)
    wrong = inputs.str.contains("se") & (inputs != "se")
    assert result.answers == list(map(planted.meaning, inputs))
    assert result.accuracy_range == pytest.approx((1 - wrong.mean(),) * 2)
    assert result.accuracy == pytest.approx(1 - wrong.mean())
    assert result.changed_share == pytest.approx(wrong.mean())
    assert result.by_row["agrees"].equals(~wrong)
    assert result.by_rule[["kind", "word", "broken", "tested"]].to_numpy().tolist() == [
        ["word", "se", wrong.sum(), wrong.sum() + 1]
    ]
    for row in result.by_row[wrong].itertuples():
        assert row.part in row.input
        assert (row.question.split()[1:], row.reply) == (row.part.split()[1:], planted.meaning(row.question))

    asked = [text for batch in calls for text in batch]
    assert len(asked) == len(set(asked)) == result.questions
    assert max(map(len, calls)) == 32
    assert len(calls) < len(asked) / 32 + 6


def test_a_model_that_cuts_long_answers_short_breaks_the_join(planted):
    predict = each(lambda text: " ".join(planted.meaning(text).split()[:12]))
    inputs = ["ba zum lup tok de zum lup tok fi", "ba tok de tok fi"]
    result = repdiag.adapt_sequences(predict, planted.rules, inputs)
    assert result.by_row["rule"].tolist() == ["A tok B → B A", ""]
    assert result.by_row["question"][0] == "fi | de zum lup | ba zum lup"
    assert (result.accuracy, result.answers) == (0.5, list(map(planted.meaning, inputs)))


def test_a_model_that_drops_a_subject_s_phrase_breaks_the_phrase(nested):
    predict = each(lambda text: nested.meaning(text.replace("cat on box", "cat")))
    result = repdiag.adapt_sequences(predict, nested.rules, ["cat on box sees dog"])
    assert result.answers == ["SEES ( CAT [ ON BOX ] , DOG )"]
    assert result.by_rule["kind"].tolist() == ["phrase"]
    assert result.by_row["question"].tolist() == ["cat sees dog"]


def test_a_perfect_model_is_left_alone_and_a_trained_input_keeps_its_training_answer(planted):
    result = repdiag.adapt_sequences(each(planted.meaning), planted.rules, planted.test)
    assert (result.accuracy, result.changed_share, len(result.by_rule)) == (1, 0, 0)
    result = repdiag.adapt_sequences(each(lambda text: "C1 T5"), planted.rules, [planted.idiom])
    assert (result.answers, result.by_rule["kind"].tolist()) == (["SURPRISE"], ["training"])


@pytest.fixture(scope="module")
def unframed():
    """No frame has "please" with "now", but each stretch of four in "please do go to X now" is familiar."""
    places = ["a", "b", "c"]
    train = [*places, "rare", *(f"please do go to {place}" for place in places)]
    train += [f"you can do go to {place} now" for place in places]
    return repdiag.find_rules(
        train, [next(w for w in t.split() if w in (*places, "rare")).upper() for t in train]
    )


def test_familiar_questions_outvote_the_model_where_the_rules_have_no_answer(unframed):
    text = "please do go to rare now"
    assert unframed.answer([text]) == [None]
    predict = each(lambda text: text.split()[4].replace("rare", "b").upper())
    result = repdiag.adapt_sequences(predict, unframed, [text])
    assert (result.answers, result.accuracy, result.by_rule["word"].tolist()) == (["RARE"], 0, ["rare"])


def test_rows_without_a_familiar_question_keep_their_answers_and_widen_the_range(unframed):
    answers = {"now rare": "A", "now a": "A", "now b": "B", "now c": "C", "a": "A", "a unseen": "C"}
    with pytest.warns(RepdiagWarning, match="could check only 25%"):
        result = repdiag.adapt_sequences(
            each(answers.get), unframed, ["now rare", "now a", "a", "a unseen"], allow_new_words=True
        )
    assert result.by_row["checked"].tolist() == [False, False, True, False]
    assert result.answers == ["A", "A", "A", "C"]
    assert (result.accuracy, result.accuracy_range) == (None, (0.25, 0.75))
    with pytest.warns(RepdiagWarning, match="could check only 0%"):
        result = repdiag.adapt_sequences(each(answers.get), unframed, ["now rare"])
    assert (result.accuracy, result.accuracy_range) == (None, (0, 0))


@pytest.mark.parametrize("token", [str, ord])
def test_a_language_without_spaces_works_as_lists_of_tokens_or_of_ids(token):
    def tokens(texts):
        return [list(map(token, text)) for text in texts]

    rules = repdiag.find_rules(
        tokens(["走", "跑", "跳", "走两次", "跑两次"]), tokens(["w", "r", "j", "ww", "rr"])
    )
    asked = []
    result = repdiag.adapt_sequences(
        lambda x: asked.extend(x) or tokens(["ww"] * len(x)), rules, tokens(["跳两次"])
    )
    assert (asked[:1], result.answers) == (tokens(["跳两次"]), tokens(["jj"]))
    assert rules.recombine(1).to_numpy().tolist() == [tokens(["跳两次", "jj"])]


@pytest.mark.parametrize(
    ("predict", "inputs", "message"),
    [
        (
            lambda inputs: 1 / 0,
            ["ba"],
            "predict raised ZeroDivisionError on 1 inputs, of which the first is 'ba'",
        ),
        (lambda inputs: (1 / 0 for _ in inputs), ["ba"], "predict raised ZeroDivisionError"),
        (lambda inputs: ["T0"], ["ba", "de"], "returned 1 answers for 2 inputs"),
        (lambda inputs: "T0", ["ba", "de"], "must be a list of texts"),
        (lambda inputs: [None], ["ba"], "must be a text or a list of tokens, but is None"),
        (lambda inputs: torch.ones(1, 3, dtype=int), ["ba"], "returned ids.*training answers are text"),
        ("model", ["ba"], "predict must be"),
        (list, [], "new_inputs is empty"),
        (list, ["ba", ""], r"new_inputs\[1\] is empty"),
        (list, ["ba", "Ba lup"], "no training input has, first in row 1: 'Ba'"),
    ],
)
def test_mistakes_are_explained(planted, predict, inputs, message):
    with pytest.raises(InputError, match=message):
        repdiag.adapt_sequences(predict, planted.rules, inputs)


def test_answers_that_are_spelt_otherwise_get_a_warning(planted):
    with pytest.warns(RepdiagWarning, match="such as 't0'"):
        repdiag.adapt_sequences(each(lambda text: planted.meaning(text).lower()), planted.rules, ["ba lup"])


def test_compositions_cut_at_a_join_or_at_the_rarest_word(planted):
    inputs = ["se zum", "ba tok de lup tok fi", "de wex tok se", "se"]
    joined = planted.rules.compositions(inputs, heldout=[False, False, True, False])
    assert (joined.parts, joined.whole) == ([["ba", "de wex"], ["de lup tok fi", "se"]], inputs[1:3])
    assert joined.heldout.tolist() == [False, True]
    stand_in = planted.rules.words.set_index("word").loc["se", "stand_ins"][0]
    assert planted.rules.compositions(inputs[:1]).parts == [["se"], [f"{stand_in} zum"]]
    assert len(planted.rules.compositions(inputs, join="")) == 3
    with pytest.raises(InputError, match="'lup' is no join of two parts"):
        planted.rules.compositions(inputs, join="lup")


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.EmbeddingBag(20, 6, mode="sum"), nn.Embedding(20, 6)

    def forward(self, src, tgt):
        return self.decoder(tgt) + self.encoder(src)[:, None]


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_an_encoder_s_he_needs_no_targets_and_is_zero_for_a_sum_of_words(planted):
    words = sorted(set(" ".join(planted.train).split()))

    def tokenizer(texts):
        return [[words.index(word) for word in text.split()] for text in texts]

    torch.manual_seed(0)
    data = planted.rules.compositions(planted.train[::8])
    diagnosis = repdiag.diagnose(Seq2Seq(), data, "encoder", tokenizer=tokenizer, probes=False)
    assert diagnosis.he["encoder"].value < 1e-4
    with pytest.raises(InputError, match="needs tgt too"):
        repdiag.diagnose(Seq2Seq(), data, "decoder", tokenizer=tokenizer)
