"""`diagnose` and the interventions take a site's layout and mask, and keep the check's warnings."""

import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import repdiag
from repdiag.instrument.observe import Observer
from repdiag.instrument.runner import RunOptions

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
PAIRS = torch.cartesian_prod(torch.arange(1, 7), torch.arange(7, 13))
WORDS = [PAIRS[:, :1], PAIRS[:, 1:]]


class Folds(nn.Module):
    """Its site holds all the rows' first tokens, then their second."""

    def __init__(self):
        super().__init__()
        self.embed, self.site = nn.Embedding(13, 5), nn.Identity()

    def forward(self, ids):
        return self.site(self.embed(ids.T).flatten(0, 1)).unflatten(0, ids.T.shape).sum(0)


def calls(model, **options):
    parts = [nn.functional.one_hot(word[:, 0]).float() for word in WORDS]
    yield repdiag.diagnose(model, repdiag.Compositions(WORDS, PAIRS, PAIRS), "site", **options)
    yield repdiag.interchange(model, PAIRS, "site", PAIRS.flip(0), **options)
    yield repdiag.causal_he(model, PAIRS, "site", parts, groups=PAIRS, **options)


@pytest.mark.parametrize(
    ("options", "warns"),
    [({}, True), ({"check": False}, False), ({"layout": "(positions rows) features"}, False)],
)
def test_a_misread_site_is_in_the_results_warnings(options, warns):
    for result in calls(Folds(), **options):
        assert any("'site', a row's code in a batch differs" in text for text in result.warnings) == warns


def test_a_mask_chooses_what_is_patched():
    model, source = Folds(), PAIRS.flip(0)
    options = {"layout": "(positions rows) features", "batch_size": 10}
    for mask in ([[0, 1]] * 36, {"site": [[0, 1]] * 36}):
        output = repdiag.interchange(model, PAIRS, "site", source, mask=mask, **options).output
        assert_close(output, model(torch.stack([PAIRS[:, 0], source[:, 1]], dim=1)))


def test_the_interventions_take_the_axes_that_their_errors_advise():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    x, source = torch.randn(2, 5, 7, 3)
    options = {"batch_dim": 1, "input_batch_dim": 1, "score": lambda output: output[0, :, 0]}
    assert_close(repdiag.interchange(model, x, "0", source, **options).output, model(source))


def test_parts_and_wholes_each_bring_the_mask_that_is_named():
    def with_mask(ids):
        return {"input": ids, "ends": (torch.arange(ids.shape[1]) == ids.shape[1] - 1).expand(ids.shape)}

    model = nn.Embedding(13, 5)
    data = repdiag.Compositions([with_mask(word) for word in WORDS], with_mask(PAIRS), PAIRS)
    codes = repdiag.diagnose(model, data, ".", mask={".": "ends"}).codes
    assert_close(torch.tensor(codes.whole["."]), model(PAIRS[:, 1]))


@pytest.mark.parametrize(
    ("kind", "site", "causal"), [("t5", "encoder.block.0", False), ("gpt2", "h.0", True)]
)
def test_only_a_causal_model_is_told_that_it_is_one(tiny, tokenizer, kind, site, causal):
    model = tiny(kind)
    model.get_submodule(site).register_forward_hook(
        lambda _, args, out: (
            (out[0] / out[0].shape[1], *out[1:]) if isinstance(out, tuple) else out / out.shape[1]
        )
    )
    data = repdiag.combine(["w1", "w2", "w3", "w4"], ["w5", "w6", "w7", "w8"])
    told = repdiag.diagnose(model, data, site, tokenizer=tokenizer, probes=False).warnings
    assert ["causal" in text for text in told if "times the norm" in text] == [causal]


def test_the_seed_of_diagnose_draws_the_controls():
    def figures(seed):
        found = repdiag.diagnose(model, data, "1", untrained="reset", probes=False, seed=seed)
        return found.he["1"], found.untrained["1"].value

    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh())
    data = repdiag.Compositions([PAIRS.float() * side for side in torch.eye(2)], PAIRS / 5, PAIRS)
    (he, untrained), (other_he, other_untrained) = figures(3), figures(4)
    assert figures(3)[1] == untrained != other_untrained
    codes = repdiag.diagnose(model, data, "1", probes=False).codes
    expected = repdiag.homomorphism_error(codes.parts["1"], codes.whole["1"], groups=PAIRS, seed=3)
    assert (he.value, he.random_parts) == (expected.value, expected.random_parts)
    assert he.random_parts != other_he.random_parts


def test_padding_that_reaches_the_output_after_the_site_is_pointed_out(padded):
    class Leaks(nn.Module):
        def __init__(self):
            super().__init__()
            self.site = nn.Embedding(30, 4)

        def forward(self, input_ids, attention_mask):
            return self.site(input_ids).mean(dim=1).index_fill(1, torch.tensor(0), -1e9)

    told = repdiag.interchange(Leaks(), padded, "site", padded).warnings
    assert any("output in a batch differs" in text and "padding reaches" in text for text in told)


def test_an_observer_can_be_pickled():
    observer = Observer(repdiag.Compositions(WORDS, PAIRS, PAIRS), ".", RunOptions())
    model = nn.Embedding(13, 5)
    assert_close(pickle.loads(pickle.dumps(observer)).codes(model).whole, observer.codes(model).whole)
