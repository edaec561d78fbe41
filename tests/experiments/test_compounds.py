"""experiments/compounds.py, on made-up tables and tiny models."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from repdiag import InputError

WORDS = [f"w{k}" for k in range(150)]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    names = {"main": "compounds"} | {name: f"compounds_{name}" for name in ("ratings", "statistics")}
    return SimpleNamespace(**{key: importlib.import_module(name) for key, name in names.items()})


@pytest.fixture(scope="module")
def tokenizer():
    vocabulary = {word: k for k, word in enumerate([*WORDS, "[CLS]", "[SEP]", "?"])}
    pieces = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 151), ("[CLS]", 150))
    return PreTrainedTokenizerFast(tokenizer_object=pieces)


def made_up(count, seed=0):
    rng = np.random.default_rng(seed)
    compounds = sorted({" ".join(rng.choice(WORDS, 2, replace=False)) for _ in range(count)})
    return pd.Series(rng.integers(5, size=len(compounds)) / 4, compounds)


class Planted(torch.nn.Module):
    """Each block holds the words' embeddings. The second alone moves a compound, by its given amount."""

    def __init__(self, amounts):
        super().__init__()
        rng = torch.Generator().manual_seed(0)
        self.layer = torch.nn.ModuleList(torch.nn.Identity() for _ in range(3))
        self.words, self.noise, shifts = (
            torch.randn(153, 8, generator=rng),
            *torch.randn(2, 153, 153, 8, generator=rng),
        )
        self.shifts = torch.zeros_like(shifts)
        for compound, amount in amounts.items():
            pair = tuple(map(WORDS.index, compound.split()))
            self.shifts[pair] = amount * shifts[pair] / shifts[pair].norm()

    def forward(self, input_ids, attention_mask):
        pair = input_ids[:, 1], input_ids[:, 2]
        codes = self.words[input_ids] + 0.02 * self.noise[pair][:, None]
        return [layer(codes + (k == 1) * self.shifts[pair][:, None]) for k, layer in enumerate(self.layer)][
            -1
        ]


def test_a_planted_answer_is_found_at_its_block(script, tokenizer, tmp_path, monkeypatch, blank_figures):
    ratings = made_up(130)
    monkeypatch.setattr(script.main, "MODELS", {"Tiny": ("tiny", "layer.*", "")})
    monkeypatch.setattr(script.main, "load", lambda _: (Planted(ratings), Planted({}), tokenizer))
    table, out = tmp_path / "votes.csv", tmp_path / "report"
    pd.DataFrame({k: (ratings > k / 4).astype(int) for k in range(4)}).to_csv(table, header=False)
    script.main.main([str(table), "--out", str(out)])

    results = pd.read_csv(out / "results.csv", index_col="score")
    planted = results.loc[["he", "additive", "cosine"]]
    assert (planted["layer"] == 2).all()
    assert (planted["ci_low"] > 0.7).all()
    assert results.loc["he|confounds", "rho"] > 0.7
    assert results.loc["he_untrained", "ci_low"] < 0 < results.loc["he_untrained", "ci_high"]
    assert results.loc["he-cosine", "rho"] == pytest.approx(planted["rho"] @ [1, 0, -1], abs=2e-4)
    assert "HE rose with" in (out / "README.md").read_text()
    written = b"".join(path.read_bytes() for path in out.iterdir())
    assert not any(compound.encode() in written for compound in ratings.index)

    with pytest.raises(InputError, match="no report on compounds"):
        script.main.study(ratings, ["Tiny"], tmp_path)


def test_pooling_leaves_out_special_tokens_padding_and_the_prefix(script):
    codes = torch.tensor([1.0, 2, 4, 8, 16]).expand(2, 5)[..., None]
    mask = torch.tensor([[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]).bool()
    assert script.main.own_mean(codes, mask, 1).ravel().tolist() == [3, 6]
    assert script.main.own_mean(codes, mask, 0).ravel().tolist() == [3.75, 7.5]


def test_the_block_is_chosen_without_the_reporting_half_and_a_confound_is_removed(script):
    ratings, rng = made_up(130), np.random.default_rng(1)
    choosing, reporting = script.statistics.split_halves(ratings, 0)
    assert set(" ".join(ratings.index[choosing]).split()).isdisjoint(
        " ".join(ratings.index[reporting]).split()
    )
    assert (choosing | reporting).mean() > 0.8

    def layer(he):
        others = dict(zip(["additive", "cosine", "relative", "norm"], rng.random((4, len(he))), strict=True))
        scores = pd.DataFrame({"he": he, "spread": he} | others)
        return {"scores": scores, "he": 1, "he_additive": 1, "warnings": ""}

    rated = ratings.to_numpy()
    blocks = [
        layer(np.where(choosing, rated, -rated)),
        layer(np.where(choosing, rng.random(len(rated)), rated)),
    ]
    model = {"trained": blocks, "untrained": blocks, "tokens": np.ones((len(rated), 2), int)}
    results, _ = script.statistics.compare_scores({"a": model}, ratings, choosing, reporting)
    found = results.set_index("score")
    assert (found.loc["he", "layer"], found.loc["he", "rho"]) == (1, pytest.approx(-1))
    assert found.loc["he|confounds", "rho"] == 0


def test_correlations_match_scipy_and_the_formula_for_a_partial_one(script):
    x, y, z = np.random.default_rng(0).multivariate_normal(np.zeros(3), np.eye(3) + 1, 60).round().T
    (_, xy, xz), (_, _, yz), _ = stats.spearmanr(np.c_[x, y, z]).statistic
    assert script.statistics.spearman(x, y) == pytest.approx(xy)
    partial = (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))
    assert script.statistics.spearman(x, y, z[:, None]) == pytest.approx(partial)


def test_the_interval_of_a_mean_is_students_and_widens_when_shared_words_matter(script):
    def width(values, ids):
        replicates = script.statistics.jackknife(lambda rows: values[rows].mean(), len(values))
        return np.ptp(script.statistics.interval(replicates, ids))

    values, rows = np.random.default_rng(0).normal(size=50).repeat(4), np.arange(200)
    apart = width(values, np.c_[rows, 200 + rows])
    assert apart == pytest.approx(np.ptp(stats.ttest_1samp(values, 0).confidence_interval()))
    assert width(values, np.c_[rows // 4, 200 + rows]) == pytest.approx(2 * apart)  # four copies of each


def test_both_kinds_of_table_are_read(script, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(";tin  ear;1;1;0;\n\n;book shelf;0;0;0;\n", encoding="utf-8-sig")
    assert list(script.ratings.read_votes(path).items()) == [("book shelf", 0), ("tin ear", 2 / 3)]
    path.write_text("My ratings;\nPhrase;Mean\ntin ear;0,5\nbook shelf;4,75\n")
    found = script.ratings.read_means(path, "phrase", "mean", "compositional")
    assert found.to_dict() == {"book shelf": -4.75, "tin ear": -0.5}


MEANS = ["--rating", "mean", "--high-means", "compositional"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "is empty"),
        ("compound,mean\ntin ear,1\n", [], "name its column with --rating"),
        ("tin ear,1,0\nbook shelf,2,0\n", [], "line 2 must hold"),
        ("tin ear,1,0\nbook shelf,1\n", [], "line 2 must hold"),
        ("tin ear\n", [], "line 1 must hold"),
        ("tin ear,1\nTin Ear,0\n", [], "line 2: 'Tin Ear' is also in line 1"),
        ("tin ear,1\nbookshelf,0\n", [], "must be two words"),
        ("**tin ear**,1\n", [], "no part of a word"),
        ("tin ear,1\nbook shelf,0\n", [], "at least 40"),
        ("".join(f"a{k} b{k},0\n" for k in range(50)), [], "hardly vary"),
        ("".join(f"a b{k},{k % 2}\n" for k in range(50)), [], "each needs 20"),
        ("compound,mean\ntin ear,1\nbook shelf,\n", MEANS, "row 2: 'book shelf' has no rating"),
        ("compound,mean\ntin ear,1\nbook shelf,high\n", MEANS, "must hold numbers"),
        ("phrase,mean\ntin ear,1\n", MEANS, "no column 'compound'"),
        ("compound,mean\ntin ear,1\n", MEANS[:2], "go together"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_table_is_refused_before_a_model_loads(
    script, tmp_path, capsys, monkeypatch, text, flags, message
):
    monkeypatch.delattr(script.main, "load")
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        script.main.main([str(path), *flags, "--out", str(tmp_path / "out")])
    assert message in capsys.readouterr().err
