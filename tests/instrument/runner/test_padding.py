"""Each site gets its own padding, and no padding or choice of positions changes the model's answer."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from repdiag import InputError, RepdiagWarning, encode

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
TEXTS = ["w1 w2 w3 w4", "w5 w3", "w6 w7 w2", "w8 w9"]


@pytest.mark.parametrize(("filler", "pad_id", "end_id"), [(-100, 0, 2), (0, 0, 2), (-100, 9, 9)])
def test_a_decoder_that_gets_labels_is_pooled_over_them(tiny, ids, padded, output_at, filler, pad_id, end_id):
    special = {"decoder_start_token_id": 0, "pad_token_id": pad_id, "eos_token_id": end_id}
    model, site = tiny("t5", "AutoModelForSeq2SeqLM", **special), "decoder.block.0"
    labels = ids.flip(0).masked_fill(ids.flip(0) == 0, filler)
    rows = [
        output_at(model, site, s[s > 0][None], labels=t[t > 0][None])
        for s, t in zip(ids, labels, strict=True)
    ]
    codes = encode(model, padded | {"labels": labels}, site, pool="mean")[site]
    assert_close(codes, torch.cat([row.mean(1) for row in rows]), **CLOSE)


def test_a_mask_that_repeats_the_targets_padding_raises_no_doubt(tiny, ids, padded):
    model, site, target = tiny("t5"), "decoder.block.0", ids.flip(0)
    inputs = padded | {"decoder_input_ids": target, "decoder_attention_mask": (target > 0).long()}
    expected = encode(model, inputs, site, pool="mean")
    assert_close(encode(model, inputs, site, pool="mean", mask=target > 0), expected)


def test_cross_attentions_keys_have_the_sources_padding(tiny, ids, padded, output_at):
    model, site, target = tiny("t5"), "decoder.block.0.layer.1.EncDecAttention.k", ids[[1] * 4]
    rows = [output_at(model, site, s[s > 0][None], decoder_input_ids=target[:1])[:, -1] for s in ids]
    codes = encode(model, padded | {"decoder_input_ids": target}, site, pool="last")[site]
    assert_close(codes, torch.cat(rows), **CLOSE)


def test_left_padding_of_the_source_does_not_move_the_targets_positions(tiny, ids):
    model, left = tiny("t5"), ids.flip(1)
    inputs = {"input_ids": left, "attention_mask": (left > 0).long(), "decoder_input_ids": ids[[1] * 4]}
    assert_close(encode(model, inputs, ".")["."], model(**inputs)[0], **CLOSE)


def test_strided_convolutions_shorten_the_mask():
    model = nn.Sequential(
        nn.Conv1d(2, 3, 4, stride=2), nn.ReLU(), nn.MaxPool1d(3, 2), nn.Conv1d(3, 5, 2, dilation=2)
    )
    x, lengths = torch.randn(4, 2, 40), torch.tensor([40, 23, 31, 18])
    codes = encode(model, x, "*", pool="mean", mask=torch.arange(40) < lengths[:, None], batch_size=3)
    for depth, found in enumerate(codes.values(), 1):
        assert_close(found, torch.stack([model[:depth](x[k, :, :n]).mean(1) for k, n in enumerate(lengths)]))


def test_positions_that_no_rule_explains_are_refused_until_their_mask_is_stated(ids, padded):
    class Prompted(nn.Embedding):
        def forward(self, input_ids, attention_mask=None):
            return super().forward(nn.functional.pad(input_ids, (2, 0), value=1))

    model, own = Prompted(30, 3), nn.functional.pad(ids > 0, (2, 0), value=True)
    with pytest.raises(InputError, match=r"not those of the mask's \(4, 4\).*mask=\{site: mask\}"):
        encode(model, padded, ".", pool="mean")
    expected = torch.cat([model(row[row > 0][None]).mean(1) for row in ids])
    assert_close(encode(model, padded, ".", pool="mean", mask={".": own}, batch_size=3)["."], expected)
    assert_close(encode(model, padded | {"own": own}, ".", pool="mean", mask={".": "own"})["."], expected)


def test_as_many_latents_as_tokens_do_not_get_the_tokens_mask(padded):
    class Latents(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids[:, :1] + torch.arange(4))

    model = Latents(30, 3)
    with pytest.warns(RepdiagWarning, match="attention_mask was not used"):
        assert_close(encode(model, padded, ".", pool="mean")["."], model(**padded).mean(1))
    with pytest.warns(RepdiagWarning, match="mask was used, but"):
        encode(model, (padded["input_ids"], None), ".", pool="first", mask=padded["attention_mask"])
    assert_close(encode(model, padded, ".", pool="mean", mask={".": None})["."], model(**padded).mean(1))


def test_a_model_that_pads_to_its_attention_window(tiny, ids, padded, output_at):
    model, site = tiny("longformer", attention_window=4), "encoder.layer.0"
    rows = [output_at(model, site, row[row > 0][None])[0, : (row > 0).sum()].mean(0) for row in ids]
    assert_close(encode(model, padded, site, pool="mean")[site], torch.stack(rows), **CLOSE)


def test_a_model_of_fixed_width_is_pooled_by_its_mask_with_a_word_of_doubt(ids, padded):
    class Fixed(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids).reshape(-1, 4, 3)[:, [0, 1, 2, 3]]

    model = Fixed(30, 3)
    with pytest.warns(RepdiagWarning, match="does not run on a row without its padding"):
        codes = encode(model, padded, ".", pool="last")["."]
    assert_close(codes, model.weight[ids.amax(1)])


def test_an_unnamed_second_input_is_cut_with_the_first(ids):
    class Segments(nn.Embedding):
        def forward(self, words, kinds):
            return super().forward(torch.stack([words, kinds]).sum(0))

    model = Segments(30, 3)
    codes = encode(model, (ids, ids % 2), ".", pool="last", mask=ids > 0)["."]
    assert_close(codes, model.weight[ids.amax(1) + ids.amax(1) % 2])


def test_padding_that_nothing_states_is_pointed_out(ids):
    class Masked(nn.Linear):
        def forward(self, x, pad_mask):
            return super().forward(x)

    with pytest.warns(RepdiagWarning, match="end in runs of 0"):
        encode(nn.Embedding(30, 3), ids, ".", pool="mean")
    with pytest.warns(RepdiagWarning, match="'pad_mask' may mark padding"):
        encode(Masked(2, 3), (torch.randn(4, 4, 2), ids == 0), ".", pool="mean")


class Packs(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(30, 4), nn.GRU(4, 3, bidirectional=True)
        self.head = nn.Linear(6, 2)

    def forward(self, ids):
        packed = pack_padded_sequence(self.embed(ids.T), (ids > 0).sum(1), enforce_sorted=False)
        return self.head(pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0])


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_packed_and_unpacked_sequences_are_pooled_over_their_own_steps(ids, batch_size):
    model = Packs()
    states = [model.rnn(model.embed(row[row > 0]))[0] for row in ids]
    largest = torch.stack([state.amax(0) for state in states])
    assert_close(encode(model, ids, "rnn", pool="max", batch_size=batch_size)["rnn"], largest)
    codes = encode(model, ids, "head", pool="mean", mask=ids > 0, batch_size=batch_size)["head"]
    assert_close(codes, torch.stack([model.head(state).mean(0) for state in states]))
    steps = encode(model, ids, "rnn", pool=lambda _, mask: mask.sum(1), batch_size=batch_size)["rnn"]
    assert steps.tolist() == [3, 4, 1, 2]


@pytest.mark.parametrize("chosen", [[1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 1, 1]])
def test_a_choice_of_positions_hides_nothing_from_the_model(tiny, output_at, chosen):
    model, site, x = tiny("bert"), "encoder.layer.0", torch.tensor([[1, 5, 9, 2], [1, 6, 8, 2]])
    codes = encode(model, x, site, pool="mean", mask=[chosen] * 2, batch_size=1)[site]
    assert_close(codes, output_at(model, site, x)[:, torch.tensor(chosen).bool()].mean(1), **CLOSE)


def test_ids_padded_beyond_the_longest_keep_working_with_their_mask(tiny, output_at):
    model, site, x = tiny("bert"), "encoder.layer.0", torch.tensor([[1, 5, 2, 0], [1, 6, 2, 0]])
    codes = encode(model, x, site, pool="mean", mask=x > 0)[site]
    assert_close(codes, output_at(model, site, x[:, :3]).mean(1), **CLOSE)


def test_a_mask_that_could_be_either_is_pointed_out(tiny, ids):
    with pytest.warns(RepdiagWarning, match="could mark padding or choose"):
        encode(tiny("bert"), torch.tensor([[1, 5, 2], [1, 6, 2]]), ".", pool="mean", mask=[[1, 1, 0]] * 2)
    with pytest.warns(RepdiagWarning, match="could mark padding or choose"):
        encode(tiny("bert"), torch.tensor([[1, 5, 2], [1, 6, 2]]), ".", mask=[[1, 1, 1], [1, 0, 0]])
    with pytest.warns(RepdiagWarning, match="sees the padding tokens"):
        encode(tiny("bert"), ids, ".", pool="mean", mask=[[1, 0, 0, 0]] * 4)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("llama", {"pad_token_id": 29}),
        ("fnet", {}),
        ("convbert", {"embedding_size": 16, "conv_kernel_size": 3}),
        ("xlnet", {"d_head": 8, "d_inner": 8}),
    ],
)
def test_texts_get_the_answer_of_a_plain_call(tiny, tokenizer, kind, sizes):
    model = tiny(kind, "AutoModelForSequenceClassification", **sizes)
    expected = torch.cat([model(torch.tensor([row])).logits for row in tokenizer(TEXTS)["input_ids"]])
    assert_close(encode(model, TEXTS, ".", tokenizer=tokenizer)["."], expected, **CLOSE)


def test_left_padding_stays_when_an_argument_counts_from_the_end(tiny, ids):
    model, left = tiny("gpt2", "AutoModelForCausalLM"), ids.flip(1)
    inputs = {"input_ids": left, "attention_mask": (left > 0).long(), "logits_to_keep": 1}
    expected = torch.cat([model(row[row > 0][None]).logits[:, -1:] for row in left])
    assert_close(encode(model, inputs, ".")["."], expected, **CLOSE)


def test_a_random_mask_of_patches_is_caught():
    config = transformers.ViTMAEConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        image_size=16,
        patch_size=4,
    )
    with pytest.warns(RepdiagWarning, match="random even in eval mode"):
        encode(transformers.ViTMAEModel(config), torch.randn(1, 3, 16, 16), ".", pool="mean")
