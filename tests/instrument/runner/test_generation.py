"""Greedy answers and their probabilities are those of each prompt alone, by a loop written out here."""

import pytest
import torch
from torch import nn

from repdiag import InputError
from repdiag.instrument.runner import ModelRunner, RunOptions
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches

PROMPTS = ["w1 w2 w3 w4", "w5", "w6 w7", "w8 w9 w1", "w2 w2", "w3", "w9 w4", "w7 w1 w5"]
STEPS = 5


def greedy_alone(model, ids, end):
    tokens, probability = [], 1.0
    while len(tokens) < STEPS and end not in tokens:
        if model.config.is_encoder_decoder:
            output = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([[0, *tokens]]))
        else:
            output = model(torch.tensor([ids + tokens]))
        best = output.logits[0, -1].softmax(dim=0).max(dim=0)
        tokens.append(best.indices.item())
        probability *= best.values.item()
    return tokens, probability


@pytest.fixture(params=["gpt2", "t5", "bart"])
def model(request, tiny):
    if request.param == "gpt2":
        return tiny("gpt2", "AutoModelForCausalLM", vocab_size=22)
    sizes = {"vocab_size": 22, "decoder_start_token_id": 0, "num_decoder_layers": 1}
    if request.param == "bart":
        sizes |= {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}
        sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = tiny(request.param, "AutoModelForSeq2SeqLM", **sizes)
    model.lm_head.weight = nn.Parameter(torch.randn(22, 16))  # tied weights would repeat the last token
    return model


def test_answers_are_those_of_each_prompt_alone(model, tokenizer):
    rows = tokenizer(PROMPTS)["input_ids"]
    end = greedy_alone(model, rows[2], None)[0][1]
    first = greedy_alone(model, rows[0], None)[0][0]
    model.generation_config.update(eos_token_id=end, do_sample=True, num_beams=3, repetition_penalty=1.7)
    model.generation_config.update(min_new_tokens=4, suppress_tokens=[first], max_time=1e-9)
    saved = model.generation_config.to_dict()
    runner = ModelRunner(model, PROMPTS, options=RunOptions(tokenizer=tokenizer, batch_size=2))
    generated = runner.generate(STEPS)

    tokens, probabilities = zip(*(greedy_alone(model, row, end) for row in rows), strict=True)
    assert len(set(map(tuple, tokens))) > 1
    assert [answer.tokens for answer in generated] == list(tokens)
    assert model.generation_config.to_dict() == saved
    assert [answer.probability for answer in generated] == pytest.approx(probabilities, rel=1e-3)
    assert [answer.is_finished for answer in generated] == [end in answer for answer in tokens]
    texts = [tokenizer.decode([token for token in row if token != end]) for row in tokens]
    assert [answer.text for answer in generated] == texts


def test_a_stop_text_ends_an_answer_and_a_prefix_starts_each_prompt(tiny, tokenizer):
    model = tiny("gpt2", "AutoModelForCausalLM", vocab_size=22, eos_token_id=None)
    ids = tokenizer("w3 w1 w2")["input_ids"]
    tokens, _ = greedy_alone(model, ids, None)
    expected, probability = greedy_alone(model, ids, tokens[2])
    stop = tokenizer.decode(tokens[2])
    runner = ModelRunner(model, ["w1 w2"], options=RunOptions(tokenizer=tokenizer, prefix="w3 "))
    (answer,) = runner.generate(STEPS, stop=stop)
    assert answer.tokens == expected
    assert answer.probability == pytest.approx(probability, rel=1e-3)
    assert answer.text.split() == tokenizer.decode(expected[:-1]).split()


def test_a_model_that_cannot_generate_is_refused(tiny, tokenizer):
    for model in (tiny("bert"), nn.Embedding(22, 3)):
        with pytest.raises(InputError, match="cannot generate text"):
            ModelRunner(model, PROMPTS, options=RunOptions(tokenizer=tokenizer)).generate()


@pytest.mark.parametrize(
    ("full_width", "shapes"), [(False, [(8, 2), (2, 2), (1, 1500)]), (True, [(1, 1500)] * 11)]
)
def test_a_long_text_does_not_pad_a_whole_batch(full_width, shapes):
    rows = [Tokens({"input_ids": [1] * length}) for length in [2] * 5 + [1500] + [2] * 5]
    batches = list(token_batches(rows, 8, 0, mix_lengths=True, full_width=full_width))
    assert [batch.values["input_ids"].shape for batch in batches] == shapes
    assert sorted(torch.cat([batch.rows for batch in batches]).tolist()) == list(range(11))
