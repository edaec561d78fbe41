"""Models and inputs of less usual forms."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import repdiag
from repdiag import InputError, encode

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
TEXTS = ["w1 w2 w3", "w5", "w6 w7"]


def swapped(model, x, site, source):
    """The output with the source's activation at `site`."""
    with pytest.warns(repdiag.RepdiagWarning, match="effect is undefined"):
        return repdiag.interchange(model, x, site, source, score=lambda out: torch.ones(len(out))).output


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*(quantiz|reduce_range)")
def test_quantized_activations_are_read_and_patched_as_floats():
    from torch.ao import quantization

    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(2, 3, 1), quantization.DeQuantStub()).eval()
    model.qconfig, x = quantization.default_qconfig, torch.randn(6, 2, 4, 4)
    quantization.prepare(model, inplace=True)(x)
    quantization.convert(model, inplace=True)
    assert_close(encode(model, x, "1", pool="mean")["1"], model(x).mean((2, 3)))
    with repdiag.capture(model, "1") as codes:
        model(x)
    assert_close(codes["1"], model(x))
    assert_close(swapped(model, x, "0", x.flip(0)), model(x.flip(0)))


def test_a_packed_sequence_is_patched():
    class Packs(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(2, 3)

        def forward(self, x, lengths):
            return self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][0]

    model, (x, source), lengths = Packs(), torch.randn(2, 3, 4, 2), torch.tensor([2, 4, 3])
    assert_close(swapped(model, (x, lengths), "rnn:input", (source, lengths)), model(source, lengths))


def test_an_exported_part_runs_and_its_layers_are_refused_with_the_reason():
    inner, x = nn.Sequential(nn.Linear(3, 3), nn.ReLU()).eval(), torch.randn(4, 3)
    exported = torch.export.export(inner, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}]).module()
    model = nn.Sequential(exported, nn.Dropout())
    assert_close(encode(model, x, "1")["1"], inner(x))
    assert model[1].training
    with pytest.raises(InputError, match=r"torch\.export"):
        encode(exported, x, "0")
    with pytest.raises(InputError, match="dynamic_shapes"):
        encode(torch.export.export(inner, (x,)).module(), x, ".", batch_size=3)


@pytest.mark.parametrize("rows", [5, 7])
def test_a_causal_mask_serves_all_rows(rows):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, x, mask):
            return self.attention(x, x, x, attn_mask=mask)[0]

    x, causal = torch.randn(rows, 5, 8), nn.Transformer.generate_square_subsequent_mask(5)
    own, layer = Own(), nn.TransformerEncoderLayer(8, 2, 8).eval()
    assert_close(encode(own, (x, causal), ".", batch_size=3)["."], own(x, causal))
    real = torch.arange(5) < torch.tensor([5, 2, 3, 5, 4, 2, 1])[:rows, None]
    inputs = {"src": x.transpose(0, 1), "src_mask": causal.isinf(), "src_key_padding_mask": ~real}
    expected = layer(x.transpose(0, 1), causal)[real.sum(1) - 1, range(rows)]
    assert_close(encode(layer, inputs, ".", pool="last", batch_size=3)["."], expected)


def test_one_row_of_position_ids_serves_all_rows(tiny, ids):
    model, inputs = tiny("gpt2"), {"input_ids": ids + 3, "position_ids": torch.arange(4)[None] + 2}
    assert_close(encode(model, inputs, ".", pool="mean", batch_size=3)["."], model(**inputs)[0].mean(1))


def test_a_sentence_transformer(tiny, tokenizer, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token = "pad"
    tokenizer.save_pretrained(tmp_path)
    tiny("bert").save_pretrained(tmp_path)
    model = library.SentenceTransformer(str(tmp_path), device="cpu")
    expected = model.encode(TEXTS, convert_to_tensor=True)
    for inputs in (TEXTS, model.tokenizer(TEXTS, padding=True, return_tensors="pt")):
        codes = encode(model, inputs, [".", "0", "0.**.layer.0"], pool="mean", tokenizer=model.tokenizer)
        assert_close(list(codes.values()), [expected] * 3)


def test_weights_offloaded_by_a_device_map(tiny, padded, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model = tiny("bert")
    expected = encode(model, padded, "encoder.layer.0", pool="mean")
    places = {"embeddings": "disk", "encoder": "cpu", "pooler": "cpu"}
    model = accelerate.dispatch_model(model, places, offload_dir=tmp_path)
    assert next(model.parameters()).is_meta
    assert_close(encode(model, padded, "encoder.layer.0", pool="mean"), expected)


def test_a_whole_t5_gives_its_encoders_codes_and_says_what_its_decoder_needs(tiny, tokenizer):
    model, options = tiny("t5", "AutoModelForSeq2SeqLM"), {"pool": "mean", "tokenizer": tokenizer}
    expected = torch.cat(
        [model.encoder(torch.tensor([row]))[0].mean(1) for row in tokenizer(TEXTS)["input_ids"]]
    )
    assert_close(encode(model, TEXTS, "encoder", **options)["encoder"], expected)
    with pytest.raises(InputError, match=r"decoder_input_ids.*get_encoder"):
        encode(model, TEXTS, "decoder.block.0", **options)
