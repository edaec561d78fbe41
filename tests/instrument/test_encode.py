import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from repdiag import InputError, RepdiagWarning, encode, list_sites

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
TEXTS = ["w1 w2 w3 w4", "w5", "w6 w7", "w8 w9 w1", "w2 w2"]


def alone(model, tokenizer, text):
    return model(**tokenizer([text], return_tensors="pt"), output_hidden_states=True).hidden_states[1][0]


def padded(tokenizer, side):
    rows = [torch.tensor(ids) for ids in tokenizer(TEXTS)["input_ids"]]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1, padding_side=side)
    return type(tokenizer("w1"))({"input_ids": ids, "attention_mask": (ids != 1).long()})


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.double().numpy(),
        lambda x: x.tolist(),
        lambda x: pd.DataFrame(x.numpy()),
        lambda x: (x,),
        lambda x: {"input": x, "label": torch.arange(7)},
        lambda x: TensorDataset(x, torch.arange(7)),
        lambda x: DataLoader(TensorDataset(x, torch.arange(7)), batch_size=4),
        lambda x: iter(x.split(5)),
    ],
)
def test_every_form_of_input_gives_the_same_rows_and_changes_nothing(form):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
    model[2].eval()
    x = torch.randn(7, 4)
    state = torch.get_rng_state()
    codes = encode(model, form(x), "3", batch_size=3)["3"]
    assert [module.training for module in model.modules()] == [True, True, True, False, True]
    assert x.min() < 0
    assert torch.equal(state, torch.get_rng_state())
    assert not codes.requires_grad
    assert_close(codes, model.eval()(x))


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float64])
def test_codes_that_fill_several_blocks_of_memory_stay_apart(monkeypatch, dtype):
    monkeypatch.setattr("repdiag.instrument.runner.recording._BLOCK_BYTES", 100)
    inputs = torch.randn(23, 7).relu().to(dtype)
    assert torch.equal(encode(nn.Sequential(nn.Identity()), inputs, "0", batch_size=3)["0"], inputs)


def test_modes_come_back_when_the_pass_raises():
    model = nn.Sequential(nn.Linear(4, 3), nn.Dropout().eval())
    with pytest.raises(RuntimeError):
        encode(model, torch.randn(2, 5), "0")
    assert [module.training for module in model.modules()] == [True, True, False]
    assert not model[0]._forward_hooks


def test_a_shuffling_loader_is_pointed_out():
    with pytest.raises(InputError, match="shuffles"):
        encode(nn.Linear(4, 3), DataLoader(torch.randn(6, 4), batch_size=2, shuffle=True), ".")


@pytest.mark.parametrize("kind", ["gpt2", "bert", "roberta", "llama"])
def test_padding_does_not_change_a_pooled_code(language_model, tokenizer, kind):
    model, blocks = language_model(kind)
    site = blocks.replace("*", "0")
    states = [alone(model, tokenizer, text) for text in TEXTS]
    left = padded(tokenizer, "left")
    if kind in ("gpt2", "bert"):  # the control: padding on the left does matter to these
        assert not torch.allclose(
            model(**left, output_hidden_states=True).hidden_states[1][1, -1], states[1][0], atol=0.01
        )
    pools = {
        "mean": lambda s: s.mean(0),
        "max": lambda s: s.amax(0),
        "first": lambda s: s[0],
        "last": lambda s: s[-1],
    }
    for pool, reduce in pools.items():
        expected = torch.stack([reduce(state) for state in states])
        for inputs in (TEXTS, tokenizer(TEXTS), padded(tokenizer, "right"), left):
            codes = encode(model, inputs, site, pool=pool, tokenizer=tokenizer, batch_size=4)
            assert_close(codes[site], expected, atol=1e-4, rtol=1e-4)
    assert tokenizer.pad_token is None


def test_unpooled_codes_keep_the_users_positions(language_model, tokenizer):
    (model, _), left = language_model("gpt2"), padded(tokenizer, "left")
    expected = alone(model, tokenizer, TEXTS[2])
    assert_close(encode(model, left, "h.0")["h.0"][2, -2:], expected)
    assert_close(
        encode(model, left["input_ids"], "h.0", mask=left["attention_mask"])["h.0"][2, -2:], expected
    )
    assert_close(
        encode(model, pd.Series(TEXTS), "h.0", tokenizer=tokenizer, batch_size=2)["h.0"][2, :2], expected
    )


def test_a_mask_picks_the_span_to_pool_without_hiding_the_rest(language_model, tokenizer):
    model, _ = language_model("gpt2")
    inputs = tokenizer(TEXTS[:1], return_tensors="pt")
    codes = encode(model, inputs, "h.0", pool="mean", mask=[[0, 0, 1, 1]])
    assert_close(codes["h.0"][0], alone(model, tokenizer, TEXTS[0])[2:].mean(0))


def test_the_prefix_is_read_but_not_pooled(language_model, tokenizer):
    model, _ = language_model("gpt2")
    codes = encode(model, TEXTS, "h.0", pool="mean", tokenizer=tokenizer, prefix="w0 w0 ")["h.0"]
    assert_close(codes[2], alone(model, tokenizer, "w0 w0 w6 w7")[2:].mean(0))
    with pytest.warns(RepdiagWarning, match="End the prefix with a space"):
        encode(model, TEXTS, "h.0", pool="mean", tokenizer=tokenizer, prefix="w0")


def test_a_model_that_takes_no_mask_never_sees_padding(tokenizer):
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.gru = nn.Embedding(22, 4), nn.GRU(4, 4, batch_first=True, bidirectional=True)

        def forward(self, tokens):
            return self.gru(self.embed(tokens))

    model = Backwards()
    expected = torch.cat([model(torch.tensor([ids]))[0].mean(1) for ids in tokenizer(TEXTS)["input_ids"]])
    assert_close(encode(model, TEXTS, "gru", pool="mean", tokenizer=tokenizer)["gru"], expected)


def test_left_padding_through_a_users_own_wrapper(language_model, tokenizer):
    class Blind(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, input_ids, attention_mask):
            return self.inner(input_ids, attention_mask=attention_mask)

    class Positioned(Blind):
        def forward(self, input_ids, attention_mask, position_ids=None):
            return self.inner(input_ids, attention_mask=attention_mask, position_ids=position_ids)

    (model, _), left = language_model("gpt2"), padded(tokenizer, "left")
    codes = encode(Positioned(model), left, "inner.h.0", pool="last")["inner.h.0"]
    assert_close(codes[1], alone(model, tokenizer, TEXTS[1])[0])
    with pytest.warns(RepdiagWarning, match="padded on the left"):
        encode(Blind(model), left, "inner.h.0", check=False)


@pytest.mark.parametrize(("rows", "positions"), [(3, 3), (7, 3), (3, 1)])
def test_batch_second_sites_even_with_as_many_rows_as_positions(rows, positions):
    class Turned(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 5)

        def forward(self, x):
            return self.layer(x.transpose(0, 1))

    model, x = Turned(), torch.randn(rows, positions, 4)
    assert_close(encode(model, x, "layer", batch_size=3)["layer"], model.layer(x))


def test_batch_second_inputs():
    lstm, x = nn.LSTM(4, 5), torch.randn(3, 7, 4)
    codes = encode(lstm, x, [".", ".:1.0"], pool="last", batch_size=3)
    assert_close(codes["."], lstm(x)[0][-1])
    assert_close(codes[".:1.0"], codes["."])
    with pytest.raises(InputError, match="input_batch_dim"):
        encode(lstm, x, ".", input_batch_dim=0)


def test_torchs_own_encoder_gets_the_mask():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x, mask = torch.randn(2, 5, 8), torch.arange(5) < torch.tensor([[5], [2]])
    codes = encode(model, x, "layers.0", pool="mean", mask=mask)["layers.0"]
    assert_close(codes[1], model(x[1:, :2])[0].mean(0))


def test_feature_maps_are_pooled_over_space():
    images, signals = torch.randn(5, 3, 6, 7), torch.randn(5, 3, 9)
    conv, line = nn.Conv2d(3, 4, 1), nn.Sequential(nn.Conv1d(3, 4, 1), nn.ReLU())
    assert_close(encode(conv, images, ".", pool="mean")["."], conv(images).mean((2, 3)))
    assert_close(encode(line, signals, "1", pool="max")["1"], line(signals).amax(2))
    assert_close(
        encode(conv, images, ".", pool=lambda codes, mask: codes[..., 0, 0])["."], conv(images)[..., 0, 0]
    )


def test_half_precision_pools_without_overflow_and_ignores_nan_padding():
    x = torch.full((2, 4, 3), 60000.0, dtype=torch.float16)
    x[:, 3] = torch.nan
    codes = encode(nn.Identity(), x, ".", pool="mean", mask=[[1, 1, 1, 0]] * 2)["."]
    assert_close(codes, x[:, 0])
    assert encode(nn.Linear(3, 2).bfloat16(), torch.randn(2, 3), ".")["."].dtype == torch.bfloat16


@pytest.mark.parametrize("rows", [3, 4])
def test_a_site_without_rows_is_refused_by_name_and_left_out_of_a_pattern(language_model, rows):
    (model, _), ids = language_model("gpt2"), torch.randint(22, (rows, 3))
    with pytest.raises(InputError, match=r"'wpe' has shape \(1, 3, 16\)"):
        encode(model, ids, "wpe")
    with pytest.warns(RepdiagWarning, match="'wpe'"):
        assert list(encode(model, ids, "w?e", batch_size=3)) == ["wte"]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (np.zeros((0, 3, 4)), {}, "no rows"),
        (3, {}, "inputs is a int"),
        ((np.zeros((2, 4)), np.zeros((3, 4))), {}, r"inputs\[0\] has 2, inputs\[1\] has 3"),
        ({"x": np.zeros((2, 4))}, {}, "takes only 'input'"),
        (["w1"], {}, "tokenizer="),
        (["w1", None], {}, "row 1 is None"),
        (np.zeros((2, 3, 4)), {"pool": "means"}, "Did you mean 'mean'"),
        (np.zeros((2, 3, 4)), {"batch_size": 0}, "batch_size"),
        (np.zeros((2, 3, 4)), {"mask": np.ones((3, 3))}, "inputs has 2, mask has 3"),
        (np.zeros((2, 3, 4)), {"mask": np.ones((2, 5)), "pool": "mean"}, r"mask's \(2, 5\)"),
        (np.zeros((2, 3, 4)), {"mask": [[1, 0, 0], [0, 0, 0]]}, "no position in 1 of 2 rows"),
        (np.zeros((2, 3, 4)), {"batch_dim": {"nope": 1}}, "'nope'"),
    ],
)
def test_bad_input(inputs, options, message):
    with pytest.raises(InputError, match=message):
        encode(nn.Linear(4, 2), inputs, ".", **options)


@pytest.mark.parametrize(("text", "message"), [("", "has no tokens"), ("w1 " * 13, "13 tokens.*12 at most")])
def test_texts_that_cannot_be_encoded(tokenizer, text, message):
    with pytest.raises(InputError, match=message):
        encode(nn.Embedding(22, 2), ["w1", text], ".", tokenizer=tokenizer)


def test_every_listed_site_can_be_encoded_with_that_shape():
    from torchvision.models.resnet import BasicBlock

    model, x = nn.Sequential(BasicBlock(2, 2), nn.Flatten()), torch.randn(3, 2, 4, 4)
    table = list_sites(model, x).set_index("site")
    assert list(table.index[:4]) == ["0.conv1", "0.bn1", "0.relu@0", "0.conv2"]
    assert tuple(table.loc["1"]) == ("Flatten", (3, 32), "float32", "rows features", "", "")
    assert {site: codes.shape for site, codes in encode(model, x, table.index).items()} == dict(
        table["shape"]
    )
    assert list(list_sites(model, x, "0.conv*")["site"]) == ["0.conv1", "0.conv2"]


@pytest.mark.cuda
def test_inputs_go_to_the_gpu_and_codes_come_back():
    model, x = nn.Linear(4, 3), torch.randn(5, 2, 4)
    expected = model(x)[:, 0]
    assert_close(encode(model.cuda(), x, ".", pool="mean", mask=[[1, 0]] * 5)["."], expected)


def test_channels_last_maps_are_pooled_over_space():
    from torchvision.models import SwinTransformer
    from torchvision.models.convnext import CNBlock

    swin = SwinTransformer([4, 4], 24, depths=[2], num_heads=[2], window_size=[4, 4])
    images, site = torch.randn(3, 3, 32, 32), "features.1"
    assert_close(encode(swin, images, site, pool="mean")[site], encode(swin, images, site)[site].mean((1, 2)))
    block, maps = CNBlock(6, 1.0, 0.0), torch.randn(3, 6, 24, 24)  # 24 is the width of a Linear inside
    assert_close(encode(block, maps, ".", pool="mean")["."], block(maps).mean((2, 3)))


def test_signals_are_pooled_over_time_wherever_the_convolution_is():
    class Signal(nn.Module):
        def __init__(self):
            super().__init__()
            self.act, self.conv, self.norm = nn.ReLU(), nn.Conv1d(3, 12, 1), nn.GroupNorm(2, 12)

        def forward(self, x):
            return self.act(self.norm(self.conv(x)))

    model, x = Signal(), torch.randn(5, 3, 28)
    codes = encode(model, x, ["norm", "act"], pool="mean")
    assert_close(codes["act"], model(x).mean(2))
    assert codes["norm"].shape == (5, 12)
    with pytest.warns(RepdiagWarning, match="second axis or on the last"):
        encode(model, x[..., :12], "act", pool="mean")


@pytest.mark.parametrize("form", [tuple, lambda pair: TensorDataset(*pair, torch.arange(5))])
def test_a_mask_given_by_position_is_obeyed(language_model, tokenizer, form):
    class Positioned(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, tokens, attention_mask, position_ids=None):
            return self.inner(tokens, attention_mask=attention_mask, position_ids=position_ids)

    (model, _), left = language_model("gpt2"), padded(tokenizer, "left")
    inputs = form([left["input_ids"], left["attention_mask"]])
    codes = encode(Positioned(model), inputs, "inner.h.0", pool="mean")["inner.h.0"]
    assert_close(codes[2], alone(model, tokenizer, TEXTS[2]).mean(0))


def test_the_models_own_error_says_what_it_was_given():
    with pytest.raises(RuntimeError, match=r"gave the model torch.float32 \(2, 5\)"):
        encode(nn.Linear(4, 3), torch.randn(2, 5), ".")


def test_a_pass_has_no_tf32_and_leaves_the_setting_as_it_was():
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()

    during, model = [], nn.Linear(4, 3)
    model.register_forward_hook(lambda *_: during.append(settings()))
    torch.set_float32_matmul_precision("high")
    try:
        encode(model, torch.randn(6, 4), ".")
        assert (set(during), settings()) == ({(False, "highest")}, (True, "high"))
    finally:
        torch.set_float32_matmul_precision("highest")
