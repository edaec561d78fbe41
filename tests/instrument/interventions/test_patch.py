import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import repdiag
from repdiag import InputError, RepdiagWarning

X = torch.linspace(-1, 1, 12).reshape(4, 3)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act, self.unused = nn.Linear(3, 3), nn.Tanh(), nn.ReLU()

    def forward(self, x):
        return self.act(self.layer(self.act(x))) + x


@pytest.mark.parametrize(
    ("site", "by_hand"),
    [
        ("layer", lambda m, k: m.act(k * m.layer(m.act(X))) + X),
        ("act@1", lambda m, k: k * m.act(m.layer(m.act(X))) + X),
        ("act@*", lambda m, k: k * m.act(m.layer(k * m.act(X))) + X),
        ("act:input@0", lambda m, k: m.act(m.layer(m.act(k * X))) + X),
    ],
)
def test_the_edit_is_in_the_graph_and_gone_afterwards(site, by_hand):
    model, k = Twice(), torch.tensor(2.0, requires_grad=True)
    before = model(X)
    with repdiag.patch(model, site, lambda codes: codes.mul_(k)):
        output = model(X)
    expected, inputs = by_hand(model, k), [k, model.layer.weight]
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in (output, expected)))
    assert torch.equal(model(X), before)


@pytest.mark.parametrize(
    ("site", "edit", "message"),
    [
        ("act", torch.neg, "act@0"),
        ("act@-1", torch.neg, "Count from 0"),
        ("*", torch.neg, "several"),
        ("unused", torch.neg, "Nothing was patched"),
        ("layer", lambda codes: codes[0], r"shape \(4, 3\)"),
        ("layer", X, "function"),
    ],
)
def test_bad_input(site, edit, message):
    model = Twice()
    with pytest.raises(InputError, match=message), repdiag.patch(model, site, edit):
        model(X)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_block_would_get_wrong_gradients_and_is_refused(reentrant):
    model = Twice()
    with pytest.raises(InputError, match="checkpointed"), repdiag.patch(model, "layer", torch.neg):
        checkpoint(model, X.clone().requires_grad_(), use_reentrant=reentrant)


class Echo(nn.Module):
    """Each position names its own token."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding.from_pretrained(torch.eye(12))

    def forward(self, input_ids, attention_mask):
        return self.embed(input_ids)


def sentences(last):
    """Every other row is padded."""
    mask = torch.ones(len(last), 4).long()
    mask[::2, 3] = 0
    ends = torch.arange(4) == mask.sum(dim=1, keepdim=True) - 1
    return {"input_ids": torch.where(ends, last[:, None], 0), "attention_mask": mask}, ends[..., None]


def test_a_language_model_can_be_scored_by_its_next_token():
    (base, ends), (source, _) = sentences(torch.full((8,), 1)), sentences(torch.full((8,), 2))
    found = repdiag.interchange(Echo(), base, "embed", source, where=ends, score="next_token")
    assert (found.original, found.patched) == (0, 1)
    with pytest.warns(RepdiagWarning, match='score="next_token"'):
        assert repdiag.interchange(Echo(), base, "embed", source, where=ends).original > 0.7


def test_causal_he_predicts_only_where_it_is_told():
    ids = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    (inputs, ends), parts = sentences(1 + ids[:, 0]), [torch.eye(6)[slot] for slot in ids.T]
    inputs["input_ids"][:, 0] = first = (ids[:, 0] * ids[:, 1]) % 11
    options = {"groups": ids, "where": ends}
    assert repdiag.causal_he(Echo(), inputs, "embed", parts, score="next_token", **options).survival == 1
    with pytest.warns(RepdiagWarning, match="undefined"):
        kept = repdiag.causal_he(
            Echo(), inputs, "embed", parts, score=lambda y: y[:, 0].argmax(-1) == first, **options
        )
    assert kept.patched == kept.baseline == 1


def test_an_in_place_layer_overwrites_neither_a_view_nor_a_patched_input():
    model, code = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True)), -torch.ones(3)
    for site in ("0", "1:input"):
        with repdiag.patch(model, site, lambda codes: code.expand_as(codes)):
            assert not model(X).any()
    assert code.tolist() == [-1, -1, -1]


@pytest.mark.parametrize("site", ["layer", "layer:input", ".:input"])
def test_earlier_hooks_see_the_patch_and_patches_apply_from_the_outside_in(site):
    model = Twice()
    with (
        repdiag.capture(model, site) as codes,
        repdiag.patch(model, site, torch.ones_like),
        repdiag.patch(model, site, lambda codes: 3 * codes),
    ):
        model(X)
        model(X)
    assert codes[site].tolist() == [[3] * 3] * 8


def test_a_hook_that_steers_the_site_is_applied_once_in_an_interchange():
    model = nn.Sequential(nn.Linear(3, 3))
    model[0].register_forward_hook(lambda *call: call[2] + 1)
    with pytest.warns(RepdiagWarning):
        output = repdiag.interchange(model, X, "0", X.flip(0), score=lambda _: torch.ones(4)).output
    torch.testing.assert_close(output, model(X.flip(0)))
