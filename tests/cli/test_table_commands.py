import json

import numpy as np
import pandas as pd
import pytest

import repdiag
from repdiag.cli.main import main


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"seed": np.repeat(range(6), 4), "weight": [0.0, 0.5] * 12, "he": rng.random(24)})
    frame["val/acc"] = 1 - frame.he / 2 + rng.normal(0, 0.05, 24)
    frame.loc[0, "he"] = np.nan
    frame.to_csv(tmp_path / "runs.csv", sep=";", decimal=",", encoding="utf-16")
    return frame, str(tmp_path / "runs.csv")


def test_regress(table, capsys):
    frame, path = table
    argv = [
        "regress",
        path,
        "--outcome",
        "val/acc",
        "--predictors",
        "he",
        "--controls",
        "weight",
        "--cluster",
        "seed",
    ]
    assert main([*argv, "--json"]) == 0
    out, err = capsys.readouterr()
    expected = repdiag.regress(
        frame[1:], outcome="val/acc", predictors="he", controls="weight", cluster="seed"
    )
    assert json.loads(out)["effects"]["he"]["p"] == pytest.approx(expected["he"].p)
    assert "Dropped 1 of 24 rows" in err
    assert main(argv) == 0
    out = capsys.readouterr().out
    assert out.startswith("Among runs with the same weight, higher HE goes with lower val/acc.")
    assert f"{expected['he'].r2_added:.3g}" in out


def test_compare(table, capsys):
    frame, path = table
    argv = [
        "compare",
        path,
        "--outcome",
        "val/acc",
        "--by",
        "weight",
        "--unit",
        "seed",
        "--reference",
        "0.50",
    ]
    expected = repdiag.compare(frame, outcome="val/acc", by="weight", unit="seed")
    assert main([*argv, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["difference"] == pytest.approx(-expected.difference)
    assert main(argv) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert out.startswith("It is undecided whether val/acc is higher or lower with weight = 0 than with")
    assert f"The difference is {-expected.difference:+.3g} (" in out
    assert f"p = {expected.p:.3g}" in out


def test_a_misspelt_column_is_one_line(table, capsys):
    assert main(["compare", table[1], "--outcome", "val/ac", "--by", "weight", "--unit", "seed"]) == 2
    assert (
        capsys.readouterr().err
        == "repdiag: outcome: the table has no column 'val/ac'. Did you mean 'val/acc'?\n"
    )
