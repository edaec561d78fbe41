import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import repdiag
from repdiag import Compositions, InputError

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
OPEN, CLOSE = 10, 11


def digits_and_brackets(texts):
    return [[{"(": OPEN, ")": CLOSE}.get(c) or int(c) for c in text if c != " "] for text in texts]


class Recursive(nn.Module):
    """A node's code is linear in its children's, up to a depth. Beyond it, its children are swapped."""

    def __init__(self, sound_up_to):
        super().__init__()
        self.leaves, self.join, self.sound_up_to = nn.Embedding(10, 3), nn.Linear(6, 3), sound_up_to

    def forward(self, rows):
        return torch.stack([self.read(iter(row))[0] for row in rows.tolist()])

    def read(self, tokens):
        if (token := next(tokens)) != OPEN:
            return self.leaves.weight[token], 0
        (left, a), (right, b), _ = self.read(tokens), self.read(tokens), next(tokens)
        depth = 1 + max(a, b)
        return self.join(torch.cat([left, right] if depth <= self.sound_up_to else [right, left])), depth


def grow(rng, depth):
    if not depth:
        return int(rng.integers(10))
    children = [grow(rng, depth - 1), grow(rng, rng.integers(depth))]
    return children[:: rng.choice([1, -1])]


def diagnosed(sound_up_to, **options):
    rng = np.random.default_rng(0)
    data = Compositions.from_trees([grow(rng, 4) for _ in range(30)], **options)
    return repdiag.diagnose(Recursive(sound_up_to), data, ".", tokenizer=digits_and_brackets)


def test_each_distinct_inner_node_is_a_row():
    written = Compositions.from_trees([("a", "+", ("b", "*", 2)), (("b", "*", 2), "+", "a")])
    parsed = Compositions.from_trees(pd.Series(["(a + (b * 2))", "((b * 2) + a)"]))
    for data in (written, parsed):
        assert data.whole == list(data.groups) == ["(b * 2)", "(a + (b * 2))", "((b * 2) + a)"]
        assert data.parts == [["b", "a", "(b * 2)"], ["*", "+", "+"], ["2", "(b * 2)", "a"]]
        assert list(data.depth) == [1, 2, 2]
    plain = Compositions.from_trees([("the", ("red", "car"))], template="{} {}", train_depth=1)
    assert (plain.whole, list(plain.heldout)) == (["red car", "the red car"], [False, True])


def test_spellings_of_one_expression_are_one_group():
    data = Compositions.from_trees(["a b", "( a  b )", "(a b) c"])
    assert data.whole == ["a b", "( a  b )", "(a b)", "(a b) c"]
    assert list(data.groups) == ["(a b)"] * 3 + ["((a b) c)"]


def test_in_context_each_occurrence_is_a_row_pooled_over_its_own_tokens(codes_of, language_model, wordpiece):
    model, text = language_model("bert")[0], "(red cats) (a (red cats))"
    data = Compositions.from_trees([text], in_context=True, part_site="embeddings")
    assert list(data.groups[:2]) == ["(red cats)"] * 2
    assert list(data.depth) == [1, 1, 2, 3]
    codes = codes_of(model, data, ".", tokenizer=wordpiece, pool="mean")
    with torch.no_grad():
        states = model(torch.tensor([wordpiece(text)["input_ids"]]), output_hidden_states=True).hidden_states
    # [CLS] ( red cat ##s ) ( a ( red cat ##s ) ) [SEP]: bounds of the two children and the node
    bounds = [
        [(2, 3), (3, 5), (1, 6)],
        [(9, 10), (10, 12), (8, 13)],
        [(7, 8), (8, 13), (6, 14)],
        [(1, 6), (6, 14), (1, 14)],
    ]
    for row, three in enumerate(bounds):
        for found, layer, (start, stop) in zip(
            [*codes.parts["."], codes.whole["."]], (0, 0, -1), three, strict=True
        ):
            np.testing.assert_allclose(found[row], states[layer][0, start:stop].mean(0), atol=1e-4)
    with pytest.raises(InputError, match="own parts' positions"):
        repdiag.diagnose(model, Compositions.from_trees([text], in_context=True), ".", tokenizer=wordpiece)


def test_an_exactly_compositional_network_has_no_error_at_any_depth():
    table = diagnosed(sound_up_to=9).by_depth
    assert table["depth"].tolist() == [1, 2, 3, 4]
    assert (table["he"] < 1e-4).all()
    assert (table["he_transfer"][1:] < 1e-4).all()
    assert np.isnan(table["he_transfer"][0])


def test_transfer_finds_the_depth_at_which_a_network_breaks():
    d = diagnosed(sound_up_to=2)
    table, codes = d.by_depth.set_index("depth"), d.codes
    assert table["he_transfer"][2] < 1e-4
    x, y = np.hstack([*codes.parts["."], np.ones((len(codes), 1))]), codes.whole["."]
    shallow, deep = codes.depth < 3, codes.depth == 3
    missed = y[deep] - x[deep] @ np.linalg.lstsq(x[shallow], y[shallow])[0]
    expected = np.square(missed).sum() / np.square(y[deep] - y[shallow].mean(0)).sum()
    assert expected > 0.5
    assert table["he_transfer"][3] == pytest.approx(expected, rel=1e-2)
    assert table["transfer_ci_low"][3] < expected < table["transfer_ci_high"][3]
    groups = d.he["."].by_group
    sums = groups.groupby(groups["group"].map(dict(zip(codes.groups, codes.depth, strict=True))))
    np.testing.assert_allclose(table["he"], sums["squared_error"].sum() / sums["squared_spread"].sum(), 1e-4)


def test_nodes_beyond_the_trained_depth_are_held_out_in_diagnose_and_in_the_saved_run(tmp_path):
    d = diagnosed(sound_up_to=2, train_depth=2)
    table = d.by_depth.set_index("depth")
    assert d.he["."].value < 1e-4
    assert min(d.transfer["."].value, *table["he_transfer"][[3, 4]]) > 0.5
    assert table["he"].isna().tolist() == [False, False, True, True]
    run = d.save(tmp_path / "run")
    np.testing.assert_array_equal(run.codes().depth, d.codes.depth)
    analysis = repdiag.analyze(run)
    figures = analysis.summary["diagnostics"]
    assert figures["he_transfer_depth_4"] == pytest.approx(table["he_transfer"][4])
    assert figures["he_depth_2"] == pytest.approx(table["he"][2], abs=1e-9)
    assert "HE by depth" in analysis.report.read_text()


def test_depth_comes_in_a_file_of_codes_and_is_stored_only_if_given(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 40, 2))
    np.savez(
        tmp_path / "codes.npz", part_0=a, part_1=b, whole=a * b, groups="rows", depth=np.arange(40) // 20
    )
    assert "he_transfer_depth_1" in repdiag.analyze(tmp_path / "codes.npz").summary["diagnostics"]
    flat = repdiag.diagnose(repdiag.Codes([a, b], a * b, "rows"))
    assert flat.by_depth.empty
    (stored,) = flat.save(tmp_path / "flat").path.glob("codes-*")
    assert b"depth" not in stored.read_bytes()
    for depth in ([0.5] * 40, ["deep"] * 40, [-1] * 40, [1, 2]):
        with pytest.raises(InputError, match="depth"):
            repdiag.Codes([a, b], a * b, "rows", depth=depth)


@pytest.mark.parametrize(
    ("expressions", "options", "message"),
    [
        ("(a b)", {}, "list of trees"),
        ([], {}, "no node with two children"),
        (["(a+b)"], {}, "Put spaces"),
        (["(a b"], {}, "never closes the bracket at character 0"),
        (["a b)"], {}, "closes nothing at character 3"),
        (["(a b)", "(a (b c d))"], {}, r"expressions\[1\], '\(b c d\)' has 3"),
        ([("a", None)], {}, "has None"),
        ([" "], {}, "blank"),
        (["(a " * 4000 + "b" + ")" * 4000], {}, "nested more than"),
        (["(a b)"], {"template": "{} {}"}, "a text already"),
        ([("a", "b")], {"template": "{}"}, "each of the 2 children"),
        ([("a", "b")], {"train_depth": 0}, "train_depth"),
    ],
)
def test_bad_trees(expressions, options, message):
    with pytest.raises(InputError, match=message):
        Compositions.from_trees(expressions, **options)
