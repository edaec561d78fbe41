"""Models of the interpretability libraries, which are tested where they are installed."""

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import repdiag

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")


@pytest.fixture
def bridge(tokenizer, tmp_path):
    lens = pytest.importorskip("transformer_lens.model_bridge", reason="needs transformer_lens 4")
    config = transformers.GPT2Config(vocab_size=30, n_embd=16, n_layer=2, n_head=2, initializer_range=0.3)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return lens.TransformerBridge.boot_transformers(str(tmp_path), device="cpu", hf_model=model).eval()


def test_every_name_in_a_lens_cache_is_a_site_of_the_same_shape(bridge):
    ids = torch.randint(3, 30, (3, 5))
    cache = {name: value for name, value in bridge.run_with_cache(ids)[1].items() if len(value) == 3}
    assert {"blocks.1.hook_resid_post", "blocks.0.attn.hook_z"} < set(cache)
    with repdiag.capture(bridge, list(cache)) as captured:
        bridge(ids)
    assert_close(dict(captured), cache)
    assert_close(repdiag.encode(bridge, ids, list(cache), batch_size=2), cache)
    assert set(cache) < set(repdiag.list_sites(bridge, ids)["site"]) <= {".", *bridge.hook_dict}


def test_a_lens_hook_edits_the_same_values_under_patch(bridge):
    def halve_first(codes, hook=None):
        return torch.cat([codes[:, :, :1] / 2, codes[:, :, 1:]], dim=2)

    ids = torch.randint(3, 30, (3, 5))
    with torch.no_grad():
        plain, cache = bridge.run_with_cache(ids)
        # hook_resid_mid, which has a warning of its own, is the same hook point as ln2.hook_in.
        for site in [name for name in cache if name.startswith("blocks.0.") and "resid_mid" not in name]:
            with repdiag.patch(bridge, site, halve_first):
                patched = bridge(ids)
            assert_close(patched, bridge.run_with_hooks(ids, fwd_hooks=[(site, halve_first)]), msg=site)
        assert_close(bridge(ids), plain)
    assert not any(point.has_hooks() for point in bridge.hook_dict.values())


def test_a_patch_that_misses_the_residual_stream_is_pointed_out(bridge):
    ids, site = torch.randint(3, 30, (3, 5)), "blocks.0.hook_resid_mid"
    with (
        pytest.warns(repdiag.RepdiagWarning, match="does not reach the residual stream"),
        repdiag.patch(bridge, site, torch.zeros_like),
        repdiag.capture(bridge, "blocks.0.hook_resid_post") as codes,
    ):
        bridge(ids)
    assert codes["blocks.0.hook_resid_post"].std(dim=0).min() > 0  # the rows still differ


def test_a_lens_model_on_padded_texts(bridge, tokenizer):
    texts, source = ["w1 w2 w3", "w4", "w5 w6"], ["w7 w8 w9", "w2", "w3 w1"]
    codes = repdiag.encode(bridge, texts, "blocks.*.attn.hook_z", tokenizer=tokenizer, pool="mean")
    alone = [bridge.run_with_cache(torch.tensor([row]))[1] for row in tokenizer(texts)["input_ids"]]
    for layer in range(2):
        site = f"blocks.{layer}.attn.hook_z"
        assert_close(codes[site], torch.cat([cache[site].mean(dim=1).flatten(1) for cache in alone]))
    swap = repdiag.interchange(
        bridge, texts, "blocks.1.hook_resid_post", source, tokenizer=tokenizer, score="next_token"
    )
    assert swap.patched == 1


def test_an_nnsight_wrapper_stands_for_its_module():
    nnsight = pytest.importorskip("nnsight", reason="needs nnsight")
    ids = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    data = repdiag.Compositions(None, nn.functional.one_hot(ids).flatten(1).float(), ids)
    model = nn.Sequential(nn.Linear(12, 8), nn.ReLU())
    expected = repdiag.diagnose(model, data, "1", untrained="reset").to_frame()
    wrapped = nnsight.NNsight(model)
    assert repdiag.diagnose(wrapped, data, "1", untrained="reset").to_frame().equals(expected)
    with repdiag.patch(wrapped, "0", torch.ones_like), repdiag.capture(wrapped, "1") as codes:
        model(data.whole)
    assert codes["1"].eq(1).all()
