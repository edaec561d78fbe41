import pytest
import torch
from torch import nn
from torch.testing import assert_close

import repdiag
from repdiag import InputError, RepdiagWarning, encode, list_sites

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")


class Rearranges(nn.Module):
    """Embeds tokens as [rows, positions, 4], and shows them to `site` in another arrangement."""

    def __init__(self, arrange):
        super().__init__()
        self.embed, self.site, self.arrange = nn.Embedding(30, 4), nn.Identity(), arrange

    def forward(self, input_ids, attention_mask=None):
        return self.site(self.arrange(self.embed(input_ids)))


def means(model, ids):
    return torch.stack([model.embed(row[row > 0]).mean(0) for row in ids])


@pytest.mark.parametrize("batch_size", [1, 3, 4])
@pytest.mark.parametrize(
    ("arrange", "layout"),
    [
        (lambda x: x.mT, "rows features positions"),
        (lambda x: x.transpose(0, 1), "positions rows features"),
        (lambda x: x.flatten(0, 1), "(rows positions) features"),
        (lambda x: x.unflatten(2, (2, 2)), "rows positions features features"),
        (lambda x: x.unflatten(2, (2, 2)).transpose(1, 2), "rows features positions features"),
        (
            lambda x: x.unflatten(2, (2, 2)).transpose(1, 2).flatten(0, 1),
            "(rows features) positions features",
        ),
    ],
)
def test_axes_are_found_although_every_size_is_the_same(ids, padded, arrange, layout, batch_size):
    model = Rearranges(arrange)
    assert list_sites(model, padded, "site")[["layout", "mask"]].values.tolist() == [
        [layout, "attention_mask"]
    ]
    assert_close(
        encode(model, padded, "site", pool="mean", layout=layout, batch_size=batch_size)["site"],
        means(model, ids),
    )
    if (
        batch_size > 1 or "(rows features)" not in layout
    ):  # single rows cannot show that the heads are folded in
        assert_close(
            encode(model, padded, "site", pool="mean", batch_size=batch_size)["site"], means(model, ids)
        )


def test_tokens_folded_by_position_are_caught_and_can_be_stated(ids, padded):
    model = Rearranges(lambda x: x.transpose(0, 1).flatten(0, 1))
    with pytest.warns(RepdiagWarning, match="'site'.*give layout"):
        encode(model, padded, "site", pool="mean")
    codes = encode(model, padded, ["embed", "site"], pool="mean", layout={"s*": "(positions rows) features"})
    assert_close(list(codes.values()), [means(model, ids)] * 2)


def test_a_wrong_layout_is_caught(padded):
    with pytest.warns(RepdiagWarning, match="'embed'.*differs"):
        encode(Rearranges(lambda x: x), padded, "embed", pool="mean", layout="rows features positions")


def test_a_stated_layout_and_mask_choose_an_images_pixels():
    x, corner = torch.randn(5, 2, 3, 4), torch.tensor([[1, 1, 0, 0, 0, 0]] * 5)
    options = {"pool": "mean", "layout": "rows positions positions features"}
    assert_close(encode(nn.Identity(), x, ".", **options)["."], x.mean((1, 2)))
    assert_close(encode(nn.Identity(), x, ".", mask={".": corner}, **options)["."], x[:, 0, :2].mean(1))


def test_torchs_layers_fix_their_layout_whatever_the_sizes():
    x, linear, conv = torch.randn(4, 4, 4, 4), nn.Linear(4, 4), nn.Conv2d(4, 4, 1)
    codes = encode(nn.Sequential(linear, nn.ReLU(), conv, nn.ReLU()), x, ["1", "3"], pool="mean")
    assert_close(codes["1"], linear(x).relu().mean((1, 2)))
    assert_close(codes["3"], conv(linear(x).relu()).relu().mean((2, 3)))


def test_a_videos_frames_are_unfolded():
    class Frames(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 5, 1)

        def forward(self, video):
            return self.conv(video.flatten(0, 1))

    model, video = Frames(), torch.randn(5, 2, 3, 4, 4)
    expected = torch.stack([model.conv(frames) for frames in video])
    assert_close(encode(model, video, "conv", batch_size=2)["conv"], expected)
    assert_close(encode(model, video, "conv", pool="mean")["conv"], expected.mean((1, 3, 4)))


def test_one_call_that_has_no_rows_does_not_block_the_others(ids, padded):
    model = Rearranges(lambda x: x + model.site(torch.ones(7, 1, 1)).sum() * 0)
    for site in ("site@1", "site@-1"):
        assert_close(encode(model, padded, site, pool="mean")[site], means(model, ids))
    with pytest.warns(RepdiagWarning, match="'site@0' is left out"):
        assert list(encode(model, padded, "s*")) == ["site@1"]
    assert "not one code for each row" in list_sites(model, padded, "site")["note"][0]


def test_an_unfolded_site_is_patched_in_place(tiny, ids):
    model, site = (
        tiny("opt", "AutoModelForCausalLM", ffn_dim=24, word_embed_proj_dim=16),
        "model.decoder.layers.0.fc1",
    )
    base, source = ids[:3] + 3, ids[1:] + 5
    where = torch.arange(4)[:, None] == 2
    with pytest.warns(RepdiagWarning, match="effect is undefined"):
        result = repdiag.interchange(
            model, base, site, source, where=where, score=lambda _: torch.ones(3), batch_size=2
        )
    seen = []

    def swap(module, args, output):
        seen.append(output)
        return torch.where(where.repeat(3, 1), seen[0], output)

    with model.get_submodule(site).register_forward_hook(swap):
        model(source)
        assert_close(result.output.logits, model(base).logits)
    assert not torch.allclose(result.output.logits, model(base).logits, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "batch time width"}, "Name each axis"),
        ({"layout": "rows rows features"}, "Name each axis"),
        ({"layout": {"embed": 1}}, "layout cannot be 1"),
        ({"layout": "rows features"}, r"has shape \(4, 4, 4\)"),
        ({"layout": {"embeds": "rows features"}}, "Did you mean 'embed'"),
        ({"mask": {"site": None}}, "mask names 'site'"),
        ({"mask": {"embed": "words"}}, "has only input_ids, attention_mask"),
        ({"mask": {"embed": torch.ones(4, 5)}}, r"mask's \(4, 5\)"),
        ({"mask": {"embed": torch.ones(5, 4)}}, r"inputs has 4, mask\['embed'\] has 5"),
    ],
)
def test_bad_statements(padded, options, message):
    with pytest.raises(InputError, match=message):
        encode(Rearranges(lambda x: x), padded, "embed", pool="mean", **options)


class Turns(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.rnn, self.head = nn.LayerNorm(4), nn.GRU(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.rnn(self.norm(x.transpose(0, 1)))[0].transpose(0, 1))


def test_capture_joins_batches_where_a_neighbouring_layer_has_its_rows():
    model, x = Turns(), torch.randn(7, 3, 4)
    with repdiag.capture(model, ["norm", "head"]) as codes:
        model(x[:5]), model(x[5:])
    assert_close(dict(codes), {"norm": model.norm(x).transpose(0, 1), "head": model(x)})
    with repdiag.capture(model, "norm") as codes:
        model(x[:3]), model(x[3:6])
    with pytest.warns(RepdiagWarning, match="rows may be on axis 1"):
        codes["norm"]
