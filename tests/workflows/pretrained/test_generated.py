"""Models whose every next token is known, so that each answer and its mark are known too."""

import itertools

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from repdiag import InputError
from repdiag.instrument.pretrained.load import Pretrained, load_pretrained
from repdiag.report.run.findings import words_of
from repdiag.workflows.pretrained.answers import generate_answers, rules_for
from repdiag.workflows.pretrained.choices import choose
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import read_rows_of

SPECIAL = ["<end>", "<think>", "</think>", "<label>"]
WORDS = ["<unk>", "<s>", "</s>", *SPECIAL, *"abcxyz:,4\n", "yes", "no", *(f"hm{k}" for k in range(12))]
THOUGHTS = " ".join(f"hm{k}" for k in range(12))  # more tokens than an answer may have


def make_tokenizer():
    """It appends an end token, and tidies spaces when it decodes."""
    core = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    core.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, additional_special_tokens=SPECIAL, clean_up_tokenization_spaces=True, **names
    )


def writing(script):
    """A causal model that follows each word of `script` with the next, and any other with its end token."""
    sizes = {"hidden_size": 32, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), eos_token_id=None, max_position_embeddings=40, initializer_range=1e-6, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()
    following = dict(itertools.pairwise(script.split(" ")))
    model.model.embed_tokens.weight.data = torch.eye(len(WORDS), 32)
    for number, word in enumerate(WORDS):
        model.lm_head.weight.data[WORDS.index(following.get(word, "</s>")), number] = 1
    return model


@pytest.fixture
def answer(tmp_path):
    def answer(script, truth, template=None, **options):
        table = pd.DataFrame(itertools.product("abc", "xyz"), columns=["p", "q"])
        table["text"] = table["p"] + " " + table["q"] + " :"
        table["truth"] = truth
        table.to_csv(tmp_path / "table.csv", index=False)
        columns = {"text": "text", "parts": ["p", "q"], "answer": "truth"}
        request = Request(
            model="", table=str(tmp_path / "table.csv"), chat=bool(template), **columns, **options
        )
        whole, tokenizer = writing(script), make_tokenizer()
        tokenizer.chat_template = template
        model, rows = Pretrained(whole.model, whole, tokenizer), read_rows_of(request)
        rules = rules_for(request, rows.truth, model)
        return generate_answers(model, choose(request, rows, model), rows.truth, rules)

    return answer


@pytest.mark.parametrize(
    ("script", "truth", "options", "given", "is_right"),
    [
        (": yes", "Yes.", {}, "yes", True),
        (": yes", "Yes.", {"strict": True}, "yes", False),
        (": yes", "no", {}, "yes", False),
        (": \n yes \n", "yes", {}, "yes", True),
        (": yes <end> no", "yes", {"stop": "<end>"}, "yes", True),
        (": <end> yes", "yes", {"stop": "<end>"}, "", False),
        (": <label> yes", "yes", {}, "yes", True),
        (": <label>", "<label>", {}, "<label>", True),
        (": yes , no", "yes , no", {"strict": True}, "yes , no", True),
        (": yes <unk>", "yes }", {}, "yes <unk>", True),
        (": yes <unk>", "yes", {}, "yes <unk>", False),
        (": 4", "4.0", {}, "4", True),
        (": 4", "4.5", {}, "4", False),
        (": <unk>", "4.0", {}, "<unk>", False),
        (f": <think> \n {THOUGHTS} </think> yes", "yes", {}, "yes", True),
        (", yes", "yes", {"template": "{{ messages[0].content }} ,"}, "yes", True),
        ("<think> no \n </think> yes", "yes", {"template": "{{ messages[0].content }} <think>"}, "yes", True),
    ],
)
def test_an_answer_and_its_mark(answer, script, truth, options, given, is_right):
    answered = answer(script, truth, **options)
    assert answered.texts == [given] * 9
    assert answered.correct.tolist() == [is_right] * 9


def test_reasoning_is_no_part_of_the_probability(answer):
    logit = 32**0.5  # what the last norm makes of a one-hot
    share = torch.tensor([logit] + [0] * (len(WORDS) - 1)).softmax(0)[0].item()
    assert answer(": <think> no </think> yes", "yes").probabilities == pytest.approx(share**2, rel=1e-3)


def test_reasoning_without_an_end_is_no_answer(answer):
    answered = answer(": <think> yes yes", "yes")
    assert answered.texts == [""] * 9
    (warning,) = words_of(answered.signs).warnings
    assert warning.startswith("In 9 of the 9 rows the model never ended its reasoning")


def test_true_answers_that_the_tokenizer_cannot_tell_apart_are_not_marked(answer):
    truth = ["猫", "犬", "no"] * 3
    assert answer(": no", truth).correct.tolist() == [False, False, True] * 3
    with pytest.raises(InputError, match="'猫' and '犬' alike"):
        answer(": <unk>", truth)


def test_a_limit_that_no_true_answer_fits_is_refused(answer):
    with pytest.raises(InputError, match="would cut the true answer 'yes no'"):
        answer(": yes no", "yes no", max_new_tokens=1)


def test_wordy_and_empty_answers_are_pointed_out(answer):
    def warnings(script, truth):
        return " ".join(words_of(answer(script, truth).signs).warnings)

    assert warnings(": yes no", "yes").startswith("9 of the 9 answers count as wrong, but hold")
    assert warnings(": </s>", "yes").startswith("9 of the 9 answers are empty")
    assert warnings(": yes no", ["yes", "yes no", "no"] * 3) == ""
    assert warnings(": <unk> <unk>", "yes") == ""


def test_a_decoder_is_read_at_the_start_that_generate_takes_and_in_float32(folders, tmp_path):
    model = transformers.T5ForConditionalGeneration.from_pretrained(folders / "t5", dtype=torch.bfloat16)
    model.generation_config = transformers.GenerationConfig(bos_token_id=3)
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    loaded = load_pretrained(str(tmp_path), for_images=False, device=torch.device("cpu"))
    ids = torch.tensor([[4, 5]])
    start = loaded.whole.generate(ids, max_new_tokens=1)[:, :1]
    assert start.item() == 3
    expected = loaded.body(input_ids=ids, decoder_input_ids=start).logits
    assert torch.equal(loaded.body(input_ids=ids).logits, expected)
    assert expected.dtype == torch.float32
