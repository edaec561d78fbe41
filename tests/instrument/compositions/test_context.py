import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag import Compositions, InputError, combine

ADJECTIVES, NOUNS = ["red", "old", "big", "redder"], ["car", "cats", "rat", "a"]
FIRST, LAST = "encoder.layer.0", "encoder.layer.2"


def states(model, tokenizer, text, site):
    """[positions, d] for one text alone, by a plain hook."""
    found = []
    with (
        model.get_submodule(site).register_forward_hook(lambda *call: found.append(call[2])),
        torch.no_grad(),
    ):
        model(torch.tensor([tokenizer(text)["input_ids"]]))
    return (found[0][0] if isinstance(found[0], tuple) else found[0])[0].numpy()


def check(codes, model, tokenizer, rows, site, part_site):
    """rows: for each, the text, each part's positions, and the whole's."""
    for row, (text, *parts, whole) in enumerate(rows):
        early, late = (states(model, tokenizer, text, each) for each in (part_site, site))
        np.testing.assert_allclose(codes.whole[site][row], late[whole].mean(0), atol=1e-4)
        for found, positions in zip(codes.parts[site], parts, strict=True):
            np.testing.assert_allclose(found[row], early[positions].mean(0), atol=1e-4)


def test_wordpiece_spans_equal_hand_indexed_ones(codes_of, language_model, wordpiece):
    model, layers = language_model("bert")
    data = combine(
        ["red", "redder"], ["car", "cats"], template="red {1} . {0}", in_context=True, part_site=FIRST
    )
    codes = codes_of(model, data, LAST, tokenizer=wordpiece, pool="mean", prefix="the ")
    rows = [  # [CLS] and the prefix come first, and the template's own "red" is no part
        ("the red car . red", [5], [3], [0, *range(2, 7)]),
        ("the red cats . red", [6], [3, 4], [0, *range(2, 8)]),
        ("the red car . redder", [5, 6], [3], [0, *range(2, 8)]),
        ("the red cats . redder", [6, 7], [3, 4], [0, *range(2, 9)]),
    ]
    check(codes, model, wordpiece, rows, LAST, FIRST)
    plain = repdiag.encode(model, data.whole, layers, tokenizer=wordpiece, pool="mean", prefix="the ")
    np.testing.assert_allclose(codes.whole[LAST], plain[LAST], atol=1e-4)


@pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
def test_byte_pair_spans_equal_hand_indexed_ones(codes_of, language_model, byte_pair):
    model = language_model("gpt2")[0]
    texts = ["red car red.", "a red cars", "é  red cé."]
    assert byte_pair.tokenize(texts[2]) == ["Ã", "©", "Ġ", "Ġred", "Ġ", "c", "Ã", "©", "."]
    spans = [[(8, 11), (4, 7)], [(1, 5), (6, 10)], [(3, 6), (7, 9)]]  # the second takes in its leading space
    data = Compositions(
        None, texts, "rows", spans=spans, whole_spans=[(4, 12), (2, 10), (9, 10)], part_site="h.0"
    )
    codes = codes_of(model, data, "h.2", tokenizer=byte_pair, pool="mean")
    rows = [
        (texts[0], [2], [1], [1, 2, 3]),
        (texts[1], [1], [2, 3], [1, 2, 3]),
        (texts[2], [3], [5, 6, 7], [8]),
    ]
    check(codes, model, byte_pair, rows, "h.2", "h.0")


def test_a_model_that_takes_no_mask_sees_no_padding(codes_of, wordpiece):
    model = nn.Sequential(nn.Embedding(22, 4), nn.GRU(4, 3, batch_first=True, bidirectional=True))
    data = combine(["red", "redder"], ["car"], in_context=True)
    codes = codes_of(model, data, "1", tokenizer=wordpiece, pool="first")
    check(codes, model, wordpiece, [("red car", [1], [2], [0]), ("redder car", [1], [3], [0])], "1", "1")


def test_a_span_does_not_hide_the_rest_of_the_sentence_from_a_model_that_takes_a_padding_mask(
    codes_of, wordpiece
):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(22, 4)
            self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

        def forward(self, ids, src_key_padding_mask=None):
            return self.layer(self.embed(ids), src_key_padding_mask=src_key_padding_mask)

    model, data = Encoder().eval(), combine(["red"], ["car", "rat"], in_context=True)
    codes = codes_of(model, data, "layer", tokenizer=wordpiece, pool="first")
    check(codes, model, wordpiece, [(text, [1], [2], [0]) for text in data.whole], "layer", "layer")


def test_a_token_that_straddles_an_edge_is_pooled_and_pointed_out(codes_of, language_model, wordpiece):
    model, options = language_model("bert")[0], {"tokenizer": wordpiece, "pool": "mean"}
    data = Compositions(None, ["old redcar"], "rows", spans=[[(0, 3), (7, 10)]], part_site=FIRST)
    with pytest.warns(repdiag.RepdiagWarning, match="'redcar' for 'car'"):
        codes = codes_of(model, data, LAST, **options)
    check(codes, model, wordpiece, [("old redcar", [1], [2], [0, 1, 2, 3])], LAST, FIRST)
    joined = combine(["red"], ["car"], template="{}{}", in_context=True, part_site=FIRST)
    with pytest.warns(repdiag.RepdiagWarning), pytest.raises(InputError, match="Parts 0 and 1 share a token"):
        codes_of(model, joined, LAST, **options)


@pytest.mark.parametrize(
    ("sites", "part_site", "pool"),
    [
        (LAST, None, "mean"),
        (LAST, None, "max"),
        (LAST, None, lambda codes, mask: (codes * mask[..., None]).sum(1)),
        ("encoder.layer.*", FIRST, "mean"),
        (FIRST, "encoder.layer.1:input", "mean"),
        (".", LAST, "mean"),
    ],
)
def test_a_whole_pooled_over_its_own_parts_is_refused(language_model, wordpiece, sites, part_site, pool):
    data = combine(ADJECTIVES, NOUNS, in_context=True, part_site=part_site)
    with pytest.raises(InputError, match="pooled over its own parts' positions"):
        repdiag.diagnose(language_model("bert")[0], data, sites, tokenizer=wordpiece, pool=pool)


def test_the_last_token_serves_as_the_whole_only_if_it_is_no_part(codes_of, language_model, byte_pair):
    model, options = language_model("gpt2")[0], {"tokenizer": byte_pair, "pool": "last"}
    with pytest.raises(InputError, match="own parts' positions"):
        codes_of(model, combine(["red"], ["cars"], in_context=True), "h.1", **options)
    data = combine(["red"], ["cars"], template="{} {}.", in_context=True)
    codes = codes_of(model, data, "h.1", **options)
    check(codes, model, byte_pair, [("red cars.", [0], [2], [3])], "h.1", "h.1")


def test_each_site_may_have_its_own_part_site_also_for_parts_run_alone(codes_of, language_model, wordpiece):
    model, options = language_model("bert")[0], {"tokenizer": wordpiece, "pool": "mean"}
    sources = {LAST: FIRST, FIRST: "embeddings"}
    data = combine(["red"], ["cats"], part_site=sources)
    alone = codes_of(model, data, list(sources), batch_dim={"embeddings": 0, LAST: 0}, **options)
    inside = codes_of(model, dataclasses.replace(data, spans=[[(0, 3), (4, 8)]]), list(sources), **options)
    assert alone.sites == inside.sites == (LAST, FIRST)
    for site, source in sources.items():
        expected = states(model, wordpiece, "cats", source).mean(0)
        np.testing.assert_allclose(alone.parts[site][1][0], expected, atol=1e-4)
        check(inside, model, wordpiece, [("red cats", [1], [2, 3], [0, 1, 2, 3, 4])], site, source)
    with pytest.raises(InputError, match="no entry for the site 'pooler'"):
        codes_of(model, data, "pooler", **options)


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_diagnose_measures_and_saves_parts_in_context(language_model, wordpiece, tmp_path):
    torch.manual_seed(1)  # the untrained control is drawn with 0
    model = language_model("bert")[0]
    data = combine(ADJECTIVES, NOUNS, in_context=True, part_site="embeddings", heldout=[("old", "car")])
    d = repdiag.diagnose(
        model, data, [FIRST, "pooler"], tokenizer=wordpiece, prefix="a ", untrained="reset", probes=False
    )
    expected = states(model, wordpiece, "a red car", "embeddings")[3]
    np.testing.assert_allclose(d.codes.parts["pooler"][1][0], expected, atol=1e-4)
    assert not np.allclose(d.untrained_codes.parts["pooler"][1][0], expected, atol=0.1)
    assert d.to_frame()[["he", "he_transfer", "he_untrained"]].notna().all(axis=None)
    np.testing.assert_array_equal(d.save(tmp_path / "run").codes().parts[FIRST], d.codes.parts[FIRST])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spans": [[0, 3], [4, 7]]}, r"shape \(1, parts, 2\)"),
        ({"spans": [[(0, 3), (4, 8)]]}, r"\(4, 8\), which is no span of the 7 characters"),
        ({"spans": [[(0, 2), (4, 6)]]}, "covers 're', but that part is 'red'"),
        ({"spans": [[(0, 3)]]}, "1 spans in each row, for 2 parts"),
        ({"whole_spans": [(3, 3)]}, "no span"),
        ({"whole_spans": [(3, 4)]}, "No token covers ' '"),
        ({"whole": torch.zeros(1, 2)}, "must be a list of texts"),
        ({"part_site": 0}, "must be a site"),
        ({"part_site": "encoder.layer.*"}, "is a pattern"),
        ({"parts": None, "spans": None}, "needs parts or spans"),
        ({"parts": None, "whole": ["red car " * 20]}, "42 tokens"),
    ],
)
def test_bad_spans(codes_of, language_model, wordpiece, changes, message):
    data = combine(["red"], ["car"], in_context=True, part_site=FIRST)
    with pytest.raises(InputError, match=message):
        codes_of(
            language_model("bert")[0],
            dataclasses.replace(data, **changes),
            LAST,
            tokenizer=wordpiece,
            pool="mean",
        )


def test_what_cannot_give_a_span_its_own_code_is_refused(language_model, wordpiece):
    model, data = language_model("bert")[0], combine(ADJECTIVES, NOUNS, in_context=True, part_site="pooler")
    for options, message in [
        ({"tokenizer": wordpiece}, "every span of a text gets the same code"),
        ({"tokenizer": lambda texts: wordpiece(texts)}, "return_offsets_mapping"),
        ({}, "tokenizer="),
        ({"tokenizer": wordpiece, "pool": None}, "give a pool"),
    ]:
        with pytest.raises(InputError, match=message):
            repdiag.diagnose(model, data, LAST, **options)
    with pytest.raises(InputError, match="each part once"):
        combine(["a"], ["b"], template="{0} {1} {0}", in_context=True)
