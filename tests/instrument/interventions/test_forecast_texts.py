"""Forecasts for phrases of unequal length, which are padded."""

import pytest
import torch

import repdiag

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
FIRST, SECOND = ["w0", "w1", "w2 w3", "w4"], ["w10", "w11", "w12", "w13"]
DATA = repdiag.combine(FIRST, SECOND, heldout=list(zip(FIRST, SECOND, strict=True)))
LAST = torch.tensor([len(text.split()) - 1 for text in DATA.whole])
OWN = (torch.arange(3) == LAST[:, None])[..., None]


@pytest.fixture
def forecast(language_model, tokenizer):
    model, _ = language_model("gpt2", "AutoModelForCausalLM")
    return lambda **options: repdiag.forecast(model, DATA, "transformer.h.1", tokenizer=tokenizer, **options)


def about_padding(found):
    return [sentence for sentence in found.warnings if "padding" in sentence]


def test_padding_is_not_patched_in_silence(forecast):
    with pytest.raises(repdiag.InputError, match="only padding in 12 of 16 rows"):
        forecast(where=(torch.arange(3) == 2)[:, None])
    assert "12 of 16 rows the patched code includes padding" in about_padding(forecast())[0]
    assert not about_padding(forecast(where=OWN, logits=lambda out: out.logits[torch.arange(16), LAST]))


def test_codes_with_padding_have_no_survival_unless_all_rows_share_it(language_model, tokenizer):
    model, _ = language_model("gpt2", "AutoModelForCausalLM")
    site, options = "transformer.h.1", {"tokenizer": tokenizer, "score": "next_token"}
    assert repdiag.causal_he(model, DATA, site, where=OWN, **options).survival is not None
    assert repdiag.causal_he(model, DATA, site, **options).survival is None

    ids = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    tokens, parts = ids + torch.tensor([3, 9]), list(torch.eye(6)[ids.T])
    padded = {"input_ids": tokens.repeat(1, 2), "attention_mask": torch.tensor([[1, 1, 0, 0]] * 36)}
    plain, found = (
        repdiag.causal_he(model, inputs, site, parts, groups=ids, score="next_token")
        for inputs in (tokens, padded)
    )
    assert plain.survival is not None
    assert (found.survival, about_padding(found)) == (pytest.approx(plain.survival), [])


def test_decisions_that_read_gives_at_padding_do_not_count(forecast):
    plain, read = forecast(where=OWN), forecast(where=OWN, read=lambda out: out.logits.argmax(dim=-1))
    assert read.by_row.equals(plain.by_row)
    assert not about_padding(read)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("read", lambda out: out.logits[:, -1].argmax(dim=-1)),
        ("logits", lambda out: out.logits[:, -1]),
        ("correct", lambda out: out.logits[:, -1, 0] > -0.5),
    ],
)
def test_reading_the_last_position_of_short_rows_is_noticed(forecast, name, reader):
    (sentence,) = about_padding(forecast(where=OWN, **{name: reader}))
    assert sentence.startswith(f"{name} reads the output at padding")
