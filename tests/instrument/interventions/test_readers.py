"""How `forecast` and `simulate` read outputs that are padded, masked or NaN."""

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import repdiag
from repdiag import Compositions, InputError, RepdiagWarning

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
IDS = torch.cartesian_prod(torch.arange(5), torch.arange(5)).repeat(4, 1)
HELDOUT = IDS[:, 0] == IDS[:, 1]
X = one_hot(IDS).flatten(1).float()


class Decides(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.site, self.function = nn.Identity(), function

    def forward(self, x):
        return self.function(self.site(x).unflatten(1, (2, -1)), x)


@pytest.mark.parametrize(
    "options",
    [{}, {"read": lambda y: y.argmax(dim=-1)}, {"logits": lambda y: y[:, 0]}],
    ids=["heads", "read", "logits"],
)
def test_rows_of_nan_are_neither_forecast_nor_found_to_be_right(options):
    model = Decides(lambda y, x: torch.where(x[:, :1, None] > 0, torch.nan, y))
    data = Compositions(None, X, IDS, heldout=HELDOUT)
    with pytest.warns(RepdiagWarning, match="NaN or infinite in 20 of 100 rows"):
        found = repdiag.forecast(
            model,
            data,
            "site",
            correct=lambda y: y[:, 0].argmax(-1) == IDS[:, 0],
            parts=X.chunk(2, dim=1),
            **options,
        )
    assert found.by_row["agrees"].tolist() == (IDS[HELDOUT, 0] > 0).tolist()
    assert (found.accuracy, found.actual) == (0.8, 0.8)
    assert 0 < found.baselines["confidence"] < 1


def test_a_simulated_row_of_nan_scores_nothing():
    model = Decides(lambda y, _: torch.where((y[:, :, :1] > 0.5).all(dim=1, keepdim=True), torch.nan, y))
    data = Compositions(None, X, IDS, heldout=HELDOUT)
    with pytest.warns(RepdiagWarning, match="NaN.*score 0"):
        found = repdiag.simulate(
            model, data, "site", [(0, 0), (1, 1)], lambda y, ids: (y.argmax(-1).numpy() == ids).all(axis=1)
        )
    assert found.by_group["accuracy"].tolist() == [0, 1]


@pytest.mark.parametrize("mask", [-1e4, torch.finfo(torch.float32).min, -torch.inf])
def test_a_masked_class_neither_hides_a_bypass_nor_passes_for_one(mask):
    def simulate(bypass):
        def logits(y, x):
            is_masked = y.roll(1, dims=2) > 0.5  # another class in each row
            return y + bypass * x.view(y.shape) + torch.where(is_masked, mask, 0)

        return repdiag.simulate(
            Decides(logits), Compositions(None, X, IDS), "site", [(0, 0)], lambda y, _: y[:, 0, 0]
        )

    assert simulate(0).accuracy == pytest.approx(1, abs=0.05)
    with pytest.raises(InputError, match="bypasses"):
        simulate(0.1)


def test_a_site_that_hardly_matters_is_blamed_and_not_the_operator():
    """Only the rows that start with 0 read the site, and one of their combinations does not compose."""
    code = one_hot(IDS[:, 1]).float()
    code[(IDS[:, 0] == 0) & (IDS[:, 1] < 3)] = code[4].clone()

    class Rarely(nn.Module):
        def __init__(self):
            super().__init__()
            self.site = nn.Identity()

        def forward(self, code, reads):
            return self.site(code) * reads

    data = Compositions(None, (code, (IDS[:, :1] == 0).float()), IDS, heldout=HELDOUT)
    found = repdiag.forecast(Rarely(), data, "site", parts=[X[:, :5], X[:, 5:]])
    assert 0.8 < found.control_agreement < found.trained_agreement < 0.95
    (sentence,) = found.warnings
    assert "the model hardly reads site" in sentence
    assert found.accuracy is None


def test_the_next_token_is_read_at_each_rows_own_end(language_model, tokenizer):
    model, _ = language_model("gpt2", "AutoModelForCausalLM")
    first, second = ["w0", "w1", "w2 w3", "w4"], ["w10", "w11", "w12", "w13"]
    data = repdiag.combine(first, second, heldout=list(zip(first, second, strict=True)))
    last = torch.tensor([len(text.split()) for text in data.whole])
    options = {
        "tokenizer": tokenizer,
        "prefix": "w9 ",
        "where": (torch.arange(4) == last[:, None])[..., None],
    }

    def forecast(**reader):
        return repdiag.forecast(model, data, "transformer.h.1", batch_size=5, **options, **reader).by_row

    assert forecast(read="next_token").equals(forecast(logits=lambda out: out.logits[range(16), last]))
    assert forecast(read=lambda out: out.logits.argmax(dim=-1)).equals(forecast())
    assert forecast(logits=lambda out: out.logits * 1).equals(forecast())


def test_held_out_combinations_may_be_listed():
    model, diagonal = Decides(lambda y, _: y), [(k, k) for k in range(5)]
    listed = repdiag.forecast(model, Compositions(None, X, IDS, heldout=diagonal), "site")
    assert listed.by_row.index.tolist() == HELDOUT.nonzero()[:, 0].tolist()


def test_the_parts_may_be_named_by_a_tables_columns():
    model, wanted = Decides(lambda y, _: y), pd.DataFrame({"colour": [1], "shape": [2]})
    data = Compositions(None, X, IDS, heldout=HELDOUT, part_names=wanted.columns[::-1])
    assert list(repdiag.forecast(model, data, "site").adaptation.answers) == ["shape", "colour"]
    found = repdiag.simulate(model, data, "site", wanted, lambda y, _: y[:, 0].argmax(-1) == 2)
    assert found.by_group.to_numpy().tolist() == [[(2, 1), 1]]


def test_simulation_refuses_parts_whose_index_has_another_order():
    data = Compositions(None, X, pd.DataFrame(IDS.numpy()))
    parts = [pd.DataFrame(part.numpy())[::-1] for part in X.chunk(2, dim=1)]
    with pytest.raises(InputError, match="same rows at different positions"):
        repdiag.simulate(
            Decides(lambda y, _: y), data, "site", [(0, 0)], lambda y, _: y[:, 0, 0], parts=parts
        )


def test_tokens_without_any_trained_row_give_no_estimate():
    data = Compositions(None, IDS, IDS, heldout=[True] * len(IDS))
    assert repdiag.forecast(nn.Sequential(nn.Embedding(5, 5)), data, "0").accuracy is None


def test_inputs_whose_index_has_another_order_are_refused():
    model, inputs = Decides(lambda y, _: y), pd.DataFrame(X.numpy())[::-1]
    parts = [pd.DataFrame(part.numpy()) for part in X.chunk(2, dim=1)]
    data = Compositions(None, inputs, IDS, heldout=IDS[:, 0] == IDS[:, 1])
    for call in (
        lambda: repdiag.causal_he(model, inputs, "site", parts, groups=IDS),
        lambda: repdiag.causal_he(model, data, "site", parts),
        lambda: repdiag.forecast(model, data, "site", parts=parts),
        lambda: repdiag.simulate(model, data, "site", [(0, 0)], lambda y, _: y[:, 0, 0], parts=parts),
    ):
        with pytest.raises(InputError, match="same rows at different positions"):
            call()
