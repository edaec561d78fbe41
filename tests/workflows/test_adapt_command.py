"""`repdiag adapt` on a table with known answers, in each form that it may have."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import repdiag
from repdiag.cli.main import main

CELLS = [(colour, size) for colour in ("red", "green", "NA") for size in (1, 2, 3)]
TRUTH = pd.DataFrame(CELLS * 30, columns=["colour", "size"]).sample(frac=1, random_state=0, ignore_index=True)
CODES = pd.get_dummies(TRUTH.astype(str)).to_numpy(float) + np.random.default_rng(0).normal(0, 0.1, (270, 6))
IS_UNTRAINED = (TRUTH["colour"] == "red") & (TRUTH["size"] == 1)
IS_NEW = IS_UNTRAINED | (TRUTH.index % 2 == 0)
TABLE = TRUTH.where(~IS_NEW).assign(
    id=[f"{row:04}" for row in range(270)],
    said_colour=TRUTH["colour"],
    said_size=TRUTH["size"].mask(IS_UNTRAINED, 2),
)
WITH_CODES = TABLE.join(pd.DataFrame(CODES).add_prefix("unit_"))
FLAGS = ["--factors", "colour", "size", "--answers", "said_colour", "said_size", "--out", "out"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("bare.csv", index=False)
    WITH_CODES.to_csv("t.csv", index=False)
    np.save("codes.npy", CODES)
    return tmp_path


def answers():
    return pd.read_csv("out/answers.csv", dtype=str, keep_default_na=False)


FORMS = {
    "t.csv": lambda: None,
    "t.tsv": lambda: WITH_CODES.to_csv("t.tsv", index=False, sep=";", decimal=",", na_rep="NaN"),
    "t.xlsx": lambda: WITH_CODES.to_excel("t.xlsx", index=False),
    "t.parquet": lambda: TABLE.assign(embedding=list(CODES)).to_parquet("t.parquet"),
    "bare.csv --codes codes.npy": lambda: None,
    "bare.csv --codes c.safetensors": lambda: save_file(
        {"c": torch.tensor(CODES).contiguous().bfloat16()}, "c.safetensors"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_answers_are_mended_in_the_table_s_own_order(form, capsys):
    FORMS[form]()
    assert main(["adapt", *form.split(), *FLAGS, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["accuracy"] == pytest.approx(1 - IS_UNTRAINED.sum() / IS_NEW.sum(), abs=0.01)
    written = answers()
    assert written["id"].tolist() == TABLE["id"].tolist()
    assert (
        written[["adapted_colour", "adapted_size"]].to_numpy().tolist()
        == TRUTH.astype(str).to_numpy().tolist()
    )
    assert (written["changed"] == "true").tolist() == IS_UNTRAINED.tolist()
    later = repdiag.load_adaptation(summary["adaptation"]).predict(CODES)
    assert later.to_numpy().tolist() == TRUTH.astype(str).to_numpy().tolist()


def test_a_value_that_is_a_word_for_missing_is_an_answer_too():
    assert main(["adapt", "t.csv", *(flag for flag in FLAGS if flag != "said_size")]) == 0
    assert answers()["adapted_colour"].tolist() == TRUTH["colour"].tolist()


def test_a_spot_check_overrules_the_fallback(folder, capsys):
    np.save(
        "codes.npy", CODES + IS_NEW.to_numpy()[:, None] * np.random.default_rng(1).normal(0, 0.15, (270, 6))
    )
    command = ["adapt", "bare.csv", "--codes", "codes.npy", *FLAGS]
    main(command)
    assert "the model's own are returned" in (folder / "out/report.html").read_text().replace("&#39;", "'")
    assert answers()["adapted_size"].astype(int).tolist() == TABLE["said_size"].tolist()

    TABLE.join(TRUTH[answers()["to_check"] == "true"].add_prefix("true_")).to_csv("bare.csv", index=False)
    main([*command, "--check", "true_colour", "true_size"])
    assert "By a spot check of 40 rows" in capsys.readouterr().out
    assert (answers()["adapted_size"].astype(int) == TRUTH["size"]).mean() > 0.97


def test_answers_that_were_edited_are_not_replaced(folder, capsys):
    main(["adapt", "t.csv", *FLAGS])
    (folder / "out/answers.csv").write_text("my labels")
    assert main(["adapt", "t.csv", *FLAGS]) == 2
    assert "answers.csv was edited" in capsys.readouterr().err
    assert (folder / "out/answers.csv").read_text() == "my labels"


def test_a_command_that_stopped_between_two_renames_can_be_repeated(folder, monkeypatch):
    def replace(source, target, replace=os.replace):
        if str(target) == "out/report.html":
            raise OSError("stopped")
        replace(source, target)

    main(["adapt", "t.csv", *FLAGS])
    with monkeypatch.context() as stopping:
        stopping.setattr(os, "replace", replace)
        assert main(["adapt", "t.csv", *FLAGS, "--seed", "1"]) == 2
    assert main(["adapt", "t.csv", *FLAGS, "--seed", "2"]) == 0
    assert sorted(os.listdir("out")) == ["adaptation.npz", "answers.csv", "report.html", "summary.json"]


@pytest.mark.parametrize(
    ("table", "more", "message"),
    [
        (WITH_CODES.assign(**TRUTH), "", "every row has a label"),
        (WITH_CODES.assign(said_size=TABLE["size"]), "", "new rows have no answer, first row 1 below"),
        (WITH_CODES.assign(unit_3=["x", *CODES[1:, 3]]), "", "'unit_3' holds 'x' in row 1"),
        (WITH_CODES.join(pd.DataFrame(CODES).add_prefix("logit")), "", "'unit_*' or 'logit*'"),
        (TABLE, "", "no columns of codes"),
        (TABLE[1:], "--codes codes.npy", "270 rows, but the table has 269"),
        (TABLE, "--codes t.csv", "is damaged, or is no .npy"),
    ],
)
def test_bad_input_names_the_fix(table, more, message, folder, capsys):
    table.to_csv("bad.csv", index=False)
    assert main(["adapt", "bad.csv", *more.split(), *FLAGS]) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "out").exists()
