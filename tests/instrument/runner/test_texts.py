"""Tokens that are no text's own stay out of its code."""

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from transformers import PreTrainedTokenizerFast

import repdiag
from repdiag.instrument.compositions import encode_compositions
from repdiag.instrument.runner import RunOptions

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
BYTE_LEVEL = ["?", "<s>", "user", ":", "Ċ", "ĊĊ", "Ġ", "red", "Ġred", "Ġcar"]
METASPACE = ["?", "▁", "▁red", "car", "hat", "▁."]


def byte_level(adds_start=False):
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(BYTE_LEVEL)}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if adds_start:
        words.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>")


def metaspace():
    """Like T5's, it writes a word that it knows only as an ending with a lone "▁" before it."""
    pieces = Tokenizer(models.Unigram([(piece, -1.0) for piece in METASPACE], unk_id=0))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    return PreTrainedTokenizerFast(tokenizer_object=pieces)


def pooled_tokens(vocabulary, text, tokenizer, prefix=""):
    """The tokens that the text's code is pooled over."""
    pooled = []

    def note(codes, mask):
        pooled[:] = [vocabulary[token] for token in codes[0, mask[0]].tolist()]
        return codes

    repdiag.encode(nn.Identity(), [text], ".", tokenizer=tokenizer, prefix=prefix, pool=note, check=False)
    return pooled


@pytest.mark.parametrize("prefix", ["user\n", "user\n\n", "user:\n", "<s>user\n"])
def test_every_token_of_a_prefix_is_left_out(prefix):
    assert pooled_tokens(BYTE_LEVEL, "red car", byte_level(), prefix) == ["red", "Ġcar"]


def test_a_prefix_is_found_without_offsets_too():
    def plain(texts):
        return byte_level()(texts)["input_ids"]

    assert pooled_tokens(BYTE_LEVEL, "red car", plain, "user\n") == ["red", "Ġcar"]
    assert pooled_tokens(BYTE_LEVEL, "red car", plain, "user ") == ["Ġred", "Ġcar"]


def test_a_text_that_has_its_start_token_gets_no_second():
    assert pooled_tokens(BYTE_LEVEL, "<s>red", byte_level(adds_start=True)) == ["<s>", "red"]
    assert pooled_tokens(BYTE_LEVEL, "red", byte_level(adds_start=True)) == ["<s>", "red"]
    assert pooled_tokens(BYTE_LEVEL, "red", byte_level(adds_start=True), "<s>user\n") == ["red"]
    assert pooled_tokens(BYTE_LEVEL, "<s><s>red", byte_level()) == ["<s>", "<s>", "red"]


def test_a_causal_models_start_token_goes_with_the_prefix_and_an_encoders_stays():
    tokenizer = byte_level(adds_start=True)
    assert pooled_tokens(BYTE_LEVEL, "red car", tokenizer, "user ") == ["Ġred", "Ġcar"]
    both_ends = processors.TemplateProcessing(single="<s> $A ?", special_tokens=[("<s>", 1), ("?", 0)])
    tokenizer.backend_tokenizer.post_processor = both_ends
    assert pooled_tokens(BYTE_LEVEL, "red car", tokenizer, "user ") == ["<s>", "Ġred", "Ġcar", "?"]


def test_a_token_that_only_marks_a_space_is_left_out_unless_it_ends_the_text():
    assert pooled_tokens(METASPACE, "red car", metaspace()) == ["▁red", "car"]
    assert pooled_tokens(METASPACE, "car", metaspace(), "red ") == ["car"]
    assert pooled_tokens(BYTE_LEVEL, "red car ", byte_level()) == ["red", "Ġcar", "Ġ"]


def test_such_a_token_is_in_no_span():
    model = nn.Sequential(nn.Embedding.from_pretrained(torch.eye(6)), nn.Linear(6, 6))
    data = repdiag.combine(["car", "hat"], ["red", "car"], in_context=True, part_site="0")
    codes, _ = encode_compositions(model, data, "1", RunOptions(tokenizer=metaspace()), "first")
    tokens = [[METASPACE[k] for k in part.argmax(axis=1)] for part in codes.parts["1"]]
    assert tokens == [["car", "car", "hat", "hat"], ["▁red", "car", "▁red", "car"]]


@pytest.mark.parametrize("in_context", [False, True])
def test_parts_that_the_tokenizer_makes_alike_are_named(tokenizer, in_context):
    model = nn.Sequential(nn.Embedding(22, 3), nn.Tanh())
    data = repdiag.combine(["w1", "w2"], ["w3", "ox", "yak"], in_context=in_context, part_site="0")
    with pytest.warns(repdiag.RepdiagWarning, match="2 of the 3 texts of part 1 .* 'ox' and 'yak'"):
        encode_compositions(model, data, "1", RunOptions(tokenizer=tokenizer), "mean")


@pytest.mark.parametrize("name", ["labels", "decoder_input_ids"])
@pytest.mark.parametrize("lengths", [(5, 4, 6, 5), (2, 4, 3, 2), (3, 2, 4, 3)])
def test_unpadded_targets_keep_their_own_lengths(tiny, name, lengths):
    model, site = tiny("t5", "AutoModelForSeq2SeqLM", decoder_start_token_id=0), "decoder.final_layer_norm"
    sources = [torch.randint(3, 30, (length,)).tolist() for length in (3, 2, 4, 3)]
    targets = [torch.randint(3, 30, (length,)).tolist() for length in lengths]
    with repdiag.capture(model, site, batch_dim=1) as captured:
        for source, target in zip(sources, targets, strict=True):
            model(torch.tensor([source]), **{name: torch.tensor([target])})
    alone = torch.stack([row.mean(dim=0) for row in captured[site][0].split(lengths)])
    inputs = {"input_ids": sources, "attention_mask": [[1] * len(row) for row in sources], name: targets}
    torch.testing.assert_close(repdiag.encode(model, inputs, site, pool="mean")[site], alone)


def test_an_input_beside_unpadded_tokens_reaches_the_model():
    class Scales(nn.Module):
        def forward(self, input_ids, scale=1):
            return input_ids.sum(dim=1) * scale

    inputs = {"input_ids": [[1, 2], [4], [3, 3]], "scale": [0.5, 2.0, 1.5]}
    assert repdiag.encode(Scales(), inputs, ".")["."].tolist() == [1.5, 8, 9]
