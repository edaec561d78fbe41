import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import repdiag

PAIRS = torch.tensor(list(itertools.product(range(6), repeat=2)) * 2)
PARTS = [one_hot(column).float() for column in PAIRS.T]


class Reader(nn.Module):
    """Looks up a pair's code, and reads a class from its first six units."""

    def __init__(self, table):
        super().__init__()
        self.code = nn.Embedding.from_pretrained(table.flatten(0, 1))
        self.unused = nn.Identity()

    def forward(self, left, right):
        code = self.code(6 * left + right)
        self.unused(code + 1)
        return code[:, :6]


def additive():
    return torch.cat([torch.eye(6)[:, None].expand(6, 6, 6), torch.eye(6).expand(6, 6, 6)], dim=2)


def causal(table, site="code", **options):
    return repdiag.causal_he(Reader(table), tuple(PAIRS.T), site, PARTS, groups=PAIRS, **options)


@pytest.mark.parametrize("operator", ["linear", "bilinear"])
def test_behaviour_survives_an_additive_code(operator):
    result = causal(additive(), operator=operator, batch_size=25)
    assert (result.original, result.patched, result.survival, result.rows) == (1, 1, 1, 72)
    assert result.baseline < 0.2
    assert result.warnings == ()


def test_behaviour_does_not_survive_a_lookup_table():
    assert causal(torch.randn(6, 6, 12)).survival < 0.3


def test_variance_that_the_model_ignores_raises_he_but_costs_no_behaviour():
    table = additive()
    table[..., 6:] = 0.6 * torch.randn(6, 6, 6)
    assert repdiag.homomorphism_error(PARTS, table[*PAIRS.T], groups=PAIRS, controls=False).value > 0.6
    assert causal(table).survival == 1


def test_the_patched_codes_are_the_predictions_that_he_scores():
    table = additive()[..., :6] + additive()[..., 6:] + 0.2 * torch.randn(6, 6, 6)
    whole = table[*PAIRS.T]
    result = causal(table, score=lambda output: (output - whole).square().sum(dim=1))
    expected = repdiag.homomorphism_error(PARTS, whole, groups=PAIRS).value
    assert 1 - result.survival == pytest.approx(expected, rel=1e-4)


def test_test_rows_alone_are_scored_and_never_fitted_on():
    test = PAIRS[:, 0] == PAIRS[:, 1]
    table = additive()
    table[range(6), range(6)] = -100 * table[range(6), range(6)]
    result = causal(table, test=test, score=lambda output: output.max(dim=1).values)
    assert (result.rows, result.original) == (12, 0)
    assert result.patched == pytest.approx(1, abs=0.01)
    assert result.baseline == pytest.approx(1 / 6)


def test_survival_is_undefined_at_a_site_that_nothing_reads():
    with pytest.warns(repdiag.RepdiagWarning, match="undefined"):
        result = causal(additive(), site="unused")
    assert result.survival is None
    assert np.isnan(result.to_frame()["survival"][0])
    assert result.plot().get_xlabel() == "Mean score"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": lambda output: output.mean()[None]}, "72 rows"),
        ({"score": lambda output: output[:, 0] * np.nan}, "NaN"),
        ({"test": np.ones(72, bool)}, "Some must be scored"),
        ({"site": "*"}, "one activation"),
        ({"operator": "liner"}, "Did you mean 'linear'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(repdiag.InputError, match=message):
        causal(additive(), **options)


def test_interchange_moves_only_the_chosen_units():
    model, inputs, source = Reader(additive()), tuple(PAIRS.T), tuple((PAIRS.T + 1) % 6)
    read = torch.arange(12) < 6
    assert repdiag.interchange(model, inputs, "code", source, where=read).effect == 1
    assert repdiag.interchange(model, inputs, "code", source, where=~read).effect == 0
    with pytest.raises(repdiag.InputError, match=r"broadcast to \(72, 12\)"):
        repdiag.interchange(model, inputs, "code", source, where=read[:5])
    with pytest.raises(repdiag.InputError, match="inputs has 72, source has 3"):
        repdiag.interchange(model, inputs, "code", tuple(PAIRS[:3].T))


@pytest.mark.parametrize("site", ["step@1", "step@-1", "step:input@1"])
def test_interchange_patches_one_call(site):
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.step = nn.Linear(4, 4)

        def forward(self, x):
            first = self.step(x)
            return {"logits": self.step(first.tanh()), "first": first}

    model, x, source = Twice(), torch.randn(40, 4), torch.randn(40, 4)
    output = repdiag.interchange(model, x, site, source, batch_size=7).output
    torch.testing.assert_close(output["logits"], model(source)["logits"])
    torch.testing.assert_close(output["first"], model(x)["first"])


def test_interchange_in_a_language_model(language_model, tokenizer):
    model, _ = language_model("gpt2", "AutoModelForCausalLM")
    texts = [f"w{k} w{k + 1}" + " w3" * (k % 2) for k in range(8)]
    source = [f"w{k + 9} w{k}" + " w5" * (k % 2) for k in range(8)]
    result = repdiag.interchange(model, texts, "transformer.h.1", source, tokenizer=tokenizer, batch_size=3)
    assert result.effect == 1
    torch.testing.assert_close(result.output.logits[1], model(torch.tensor([[12, 3, 7]])).logits[0])
    with pytest.raises(repdiag.InputError, match="pass score="):
        repdiag.interchange(model.transformer, texts, "h.1", source, tokenizer=tokenizer)


class Heads(nn.Module):
    """Names each of two one-hots. The first answer overflows where its input is class 0."""

    def __init__(self, overflows=False):
        super().__init__()
        self.first, self.second, self.overflows = nn.Identity(), nn.Identity(), overflows

    def forward(self, left, right):
        first = self.first(left)
        if self.overflows:
            first = torch.where(first[:, :1] > 0, torch.nan, first)
        return {"shape": first, "colour": self.second(right)}


def test_every_head_counts_in_the_default_score():
    source = tuple(part.roll(1, dims=1) for part in PARTS)
    for site in ("first", "second"):
        with pytest.warns(repdiag.RepdiagWarning, match="2 tensors, and each"):
            assert repdiag.interchange(Heads(), tuple(PARTS), site, source).effect == 0.5


def test_nan_never_agrees():
    with pytest.warns(repdiag.RepdiagWarning) as caught:
        result = repdiag.causal_he(Heads(overflows=True), tuple(PARTS), "second", PARTS, groups=PAIRS)
    assert result.original == pytest.approx(11 / 12)
    assert any("NaN or infinite in 12 of 72 rows" in str(one.message) for one in caught)


@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_and_sources_of_unequal_length_each_have_their_own_last_token(side):
    class LastWord(nn.Module):
        """The code is the last token, and every position names it. Padding names token 0."""

        def __init__(self):
            super().__init__()
            self.tokens, self.code = nn.Identity(), nn.Identity()

        def forward(self, input_ids, attention_mask):
            tokens = self.tokens(one_hot(input_ids, 9).float())
            last = attention_mask.cumsum(dim=1).argmax(dim=1)
            code = self.code(tokens[range(len(last)), last])
            return code[:, None] * attention_mask[..., None]

    def padded(rows):
        ids = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_side=side)
        return {"input_ids": ids, "attention_mask": (ids > 0).long()}

    inputs, source = padded([[1, 2, 3], [4]] * 4), padded([[5], [6, 7, 8]] * 4)
    result = repdiag.interchange(LastWord(), inputs, "code", source, score="next_token")
    assert (result.original, result.patched, result.source, result.warnings) == (0, 1, 1, ())
    with pytest.warns(repdiag.RepdiagWarning, match="8 of 8 rows.*differ in length"):
        result = repdiag.interchange(LastWord(), inputs, "tokens", source, score="next_token")
    assert result.output.argmax(dim=-1)[inputs["attention_mask"] > 0].all(), "padding was patched in"
    assert result.effect is None
    with pytest.warns(repdiag.RepdiagWarning, match="score reads the output at padding"):
        repdiag.interchange(LastWord(), inputs, "code", source, score=lambda y: y[..., 5].sum(dim=1))


def test_a_named_mask_pairs_the_sources_position_with_the_inputs():
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Identity()

        def forward(self, input_ids):
            return self.tokens(one_hot(input_ids, 9).float())

    ids, at = torch.arange(1, 9).reshape(2, 1, 4).expand(2, 6, 4), torch.eye(4, dtype=torch.bool)
    inputs = {"input_ids": ids[0], "subject_mask": at[3].expand(6, 4)}
    source = {"input_ids": ids[1], "subject_mask": at[1].expand(6, 4)}
    options = {"site": "tokens", "mask": {"tokens": "subject_mask"}}
    result = repdiag.interchange(Tokens(), inputs, source=source, **options)
    assert result.output.argmax(dim=-1).tolist() == [[1, 2, 3, 6]] * 6
    with pytest.raises(repdiag.InputError, match="unequally many"):
        repdiag.interchange(Tokens(), inputs, source=source | {"subject_mask": ids[1] > 6}, **options)


def test_causal_he_needs_rows_that_determine_the_operator():
    left, right = torch.randn(2, 30, 40)
    with pytest.raises(repdiag.InputError, match="too few to tell"):
        repdiag.causal_he(nn.Sequential(nn.Identity()), left + right, "0", [left, right], groups="rows")


def test_causal_he_takes_compositions():
    table = additive()[..., :6] + additive()[..., 6:] + 0.2 * torch.randn(6, 6, 6)
    model, whole = nn.Sequential(nn.Identity()), table[*PAIRS.T]
    heldout = PAIRS[:, 0] == PAIRS[:, 1]
    noisy = [part + 0.3 * torch.randn(72, 6) for part in PARTS]
    for given, parts, test in ((None, PARTS, None), (noisy, noisy, None), (None, PARTS, heldout)):
        data = repdiag.Compositions(given, whole, PAIRS, heldout=test)
        expected = repdiag.causal_he(model, whole, "0", parts, groups=PAIRS, test=test)
        assert repdiag.causal_he(model, data, "0").to_frame().equals(expected.to_frame())
    with pytest.raises(repdiag.InputError, match="needs parts and groups"):
        repdiag.causal_he(model, whole, "0")
