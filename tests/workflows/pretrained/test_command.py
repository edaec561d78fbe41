import contextvars
import json
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image, ImageOps

import repdiag
from repdiag.instrument.pretrained.images import ImageFiles
from repdiag.runs.locks import exclusive
from repdiag.workflows.pretrained.command import _device
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import read_rows_of

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


def assert_same_he(summary, diagnosis):
    for site, he in diagnosis.he.items():
        assert summary["by_site"][f"he@{site}"] == pytest.approx(he.value, rel=1e-5)


def test_an_encoder_gives_the_he_of_the_python_call_and_is_recognised(folders, table, run_command):
    shutil.copytree(folders / "bert", "bert")
    status, out, err = run_command("bert", "--heldout", "new", "--json", explorer=True)
    assert status == 0
    assert "bert is a text encoder" in err
    assert "--pool mean" in err
    summary = json.loads(out)

    parts = table[["colour", "thing"]]
    data = repdiag.Compositions(
        [parts["colour"], parts["thing"]], table["text"], parts, heldout=table["new"] == "yes"
    )
    model = transformers.AutoModel.from_pretrained("bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained("bert")
    expected = repdiag.diagnose(model, data, "encoder.layer.*", tokenizer=tokenizer, probes=False)
    assert_same_he(summary, expected)
    assert {"he_untrained", "he_transfer", "probe_colour"} <= summary["diagnostics"].keys()
    adapted = (expected.adaptation.answers.to_numpy() == parts[data.heldout].to_numpy()).all(axis=1)
    assert summary["outcomes"]["adapted_parts_exact"] == adapted.mean()
    assert set(repdiag.load("run").codes().groups[:, 0]) == {"red", "blue", "007", "7", "NA"}
    assert 'href="explorer.html"' in Path(summary["report"]).read_text()
    assert "the NA cup" in Path(summary["explorer"]).read_text()

    # The same rows in another format, and the same weights under another name
    manifest = Path("run/run.json").read_bytes()
    table.to_csv("table.csv", sep=";", index=False, encoding="utf-16")
    status, _, err = run_command(folders / "bert", "--heldout", "new")
    assert status == 0
    assert "holds this run already" in err

    assert (
        "pool is 'mean' there and 'max' here" in run_command("bert", "--heldout", "new", "--pool", "max")[2]
    )
    assert "other rows or columns" in run_command("bert")[2]
    retrained = transformers.BertForMaskedLM.from_pretrained("bert")
    retrained.bert.encoder.layer[0].output.dense.bias.data[0] += 1
    retrained.save_pretrained("bert")
    assert "other weights" in run_command("bert", "--heldout", "new")[2]
    assert Path("run/run.json").read_bytes() == manifest


def greedy(model, tokenizer, text, steps):
    """An answer and its probability, by plain forward passes."""
    ids, answer, probability = tokenizer(text)["input_ids"], [], 1.0
    while len(answer) < steps and answer[-1:] != [1]:
        with torch.no_grad():
            shares = model(torch.tensor([ids + answer])).logits[0, -1].softmax(-1)
        answer.append(int(shares.argmax()))
        probability *= float(shares.max())
    return tokenizer.decode(answer, skip_special_tokens=True), probability


def test_a_causal_model_answers(folders, table, run_command):
    model = transformers.AutoModelForCausalLM.from_pretrained(folders / "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders / "gpt2")
    answers, probabilities = zip(*(greedy(model, tokenizer, text, 2) for text in table["text"]), strict=True)
    right = (np.arange(len(table)) % 3 > 0) & (np.array(answers) != "")
    table["truth"] = np.where(right, [f"{answer.upper()}." for answer in answers], "never said")
    table.to_csv("table.csv", index=False)

    flags = "--answer truth --max-new-tokens 2 --heldout new --no-untrained --json"
    status, out, err = run_command(folders / "gpt2", *flags.split())
    assert status == 0
    assert "is a causal model" in err
    summary, heldout = json.loads(out), (table["new"] == "yes").to_numpy()
    written = pd.read_csv(summary["answers"], keep_default_na=False, dtype={"model_answer": str})
    assert written["model_answer"].tolist() == list(answers)
    assert written["sequence_probability"].tolist() == pytest.approx(probabilities, rel=1e-4)
    assert summary["outcomes"]["heldout_exact"] == right[heldout].mean()
    assert "adapted_exact" not in summary["outcomes"]  # naming the parts is no mended answer
    assert "adapted_parts_exact" in summary["outcomes"]

    data = repdiag.Compositions(None, table["text"], table[["colour", "thing"]], heldout=heldout)
    expected = repdiag.diagnose(
        model.transformer, data, "h.*", tokenizer=tokenizer, pool="last", probes=False
    )
    assert_same_he(summary, expected)
    squared = np.array(expected.transfer["h.1"].by_row["squared_error"])
    squared[~heldout] = expected.he["h.1"].by_row["squared_error"]
    spread = expected.he["h.1"].by_row["squared_spread"].mean()
    assert written["row_error@h.1"].to_numpy() == pytest.approx(squared / spread, rel=1e-3)

    evaluation = repdiag.load("run").evaluation()
    assert evaluation.answers.correct == right.tolist()
    by_cell = pd.Series(right).groupby([table["colour"], table["thing"]]).mean()
    report = Path("run/report.html").read_text()
    heatmap = report.partition('aria-label="Accuracy by combination"')[2].partition("</table>")[0]
    assert re.findall(r'class="tile[^>]*>(\d+)<', heatmap) == [f"{100 * share:.0f}" for share in by_cell]
    assert "The parts alone, with no code, reach" in report
    assert "chosen on other rows" in report
    assert "more accurate on seen" not in report  # advice for a model that the user trained


def test_an_encoder_decoder_is_read_on_both_sides(folders, table, run_command):
    status, _, err = run_command(folders / "t5")
    assert status == 0
    assert "The headline is decoder.block.0" in err

    model = transformers.AutoModel.from_pretrained(folders / "t5")
    ids = transformers.AutoTokenizer.from_pretrained(folders / "t5")(table["text"].tolist())["input_ids"]
    with torch.no_grad(), repdiag.capture(model, "*.block.0") as states:
        model(input_ids=torch.tensor(ids), decoder_input_ids=torch.full((len(ids), 1), 2))
    codes = repdiag.load("run").codes()
    assert codes.sites == ("encoder.block.0", "decoder.block.0")
    for site in codes.sites:
        assert codes.whole[site] == pytest.approx(states[site].mean(1).numpy(), abs=1e-4)


def test_a_timm_folder_on_images(table, run_command):
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 6, "depth": 2, "num_classes": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model(
            "vit_tiny_patch16_224", **sizes, pretrained_cfg_overlay={"input_size": (3, 8, 8)}
        )
    timm.models._hub.save_for_hf(model, "vit", model_args=sizes, safe_serialization=True)
    table["file"] = [f"{row}.png" for row in table.index]
    table.to_csv("table.csv", index=False)
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, (12, 10, 3), np.uint8)) for _ in table.index]
    for image, file in zip(images, table["file"], strict=True):
        image.save(file)

    status, out, err = run_command("vit", "--image", "file", "--json")
    assert status == 0, err
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    data = repdiag.Compositions(None, torch.stack(list(map(transform, images))), table[["colour", "thing"]])
    assert_same_he(json.loads(out), repdiag.diagnose(model, data, "blocks.*", probes=False))

    assert "is a model of images" in run_command("vit", "--out", "other")[2]
    images[0].save("1.png")
    assert "other rows or columns" in run_command("vit", "--image", "file")[2]


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("bert", "--text txet", "no column 'txet'. Did you mean 'text'"),
        ("bert", "--parts colour", "two columns or more"),
        ("bert", "--parts colour Colour", "names 'colour' twice"),
        ("bert", "--parts text colour", "values that recur"),
        ("bert", "--heldout thing", "row 1 of 'thing' holds 'car'"),
        ("bert", "--image text", "40 of 40 files are missing, first 'a red car' in row 1"),
        ("bert", "--image text --answer thing", "--answer is for texts"),
        ("bert", "--strict", "Name the true ones with --answer"),
        ("bert", "--answer thing", "cannot generate answers"),
        ("bert", "--sites encoder.layers.0", "Did you mean 'encoder.layer.0'"),
        ("bert", "--headline encoder.layer.2", "--headline cannot be"),
        ("bert", "--chat", "no chat template"),
        ("bert", "--out table.csv", "is a file"),
        ("bert", "--out .", "holds other files"),
        ("gpt2", "--answer text --stop e", "would cut the true answer"),
        ("gpt2", "--answer thing --max-new-tokens 15", "has room for an answer of 14, and not of 15"),
        ("nowhere", "", "is no folder with a config.json"),
        (".", "", "is no folder with a config.json"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(model, flags, message, folders, table, run_command):
    status, out, err = run_command(folders / model, *flags.split())
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert "A row's code is" not in err  # which is said as the long work begins
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def test_the_folder_is_held_throughout_and_a_failed_run_is_begun_again(folders, table, run_command):
    def another_command(*_):
        with pytest.raises(repdiag.InputError, match="Another repdiag command"), exclusive(Path("run")):
            pass
        raise MemoryError

    def in_its_own_context(*_):
        contextvars.Context().run(another_command)

    with mock.patch("repdiag.workflows.pretrained.measuring._codes", in_its_own_context):
        assert "ran out of memory" in run_command(folders / "bert")[2]
    with mock.patch("repdiag.runs.writer.RunWriter.finish", side_effect=MemoryError):
        assert run_command(folders / "bert", "--no-untrained", "--batch-size", "1")[0] == 2
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"
    status, out, _ = run_command(folders / "bert", "--no-untrained", "--json")
    assert status == 0
    assert any("HE" in sentence for sentence in json.loads(out)["sentences"])


@pytest.mark.parametrize(("yes", "no"), [("Y", "n"), ("x", ""), ("TRUE", "FALSE")])
def test_held_out_rows_as_people_mark_them(table, yes, no):
    table.assign(new=table["new"].map({"yes": yes, "no": no})).to_csv("table.csv", index=False)
    request = Request(model="", table="table.csv", text="text", parts=["colour", "thing"], heldout="new")
    assert read_rows_of(request).heldout.tolist() == (table["new"] == "yes").tolist()


@pytest.mark.parametrize(("colours", "background"), [(["red"], "white"), (["white", "black"], "grey")])
def test_transparent_images_get_a_background_on_which_all_show(table, colours, background):
    for colour in colours:
        ImageOps.expand(Image.new("RGBA", (2, 2), colour), 1, (0, 0, 0, 0)).save(f"{colour}.png")
    table.assign(file=[f"{colour}.png" for colour in colours] * (40 // len(colours))).to_csv("table.csv")
    request = Request(model="", table="table.csv", image="file", parts=["colour", "thing"])
    assert ImageFiles(read_rows_of(request).files, np.asarray, b"").background == background


def test_a_gpu_that_fails_its_trial_is_not_used(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("repdiag.runs.training.devices.fault_of", lambda *_: "gets sums wrong")
    with pytest.warns(repdiag.RepdiagWarning, match="gets sums wrong"):
        assert _device("auto") == torch.device("cpu")


def test_an_empty_cell_is_named(folders, table, run_command):
    table.loc[4, "thing"] = ""
    table.to_csv("table.csv", index=False)
    assert "'thing' is empty in 1 of 40 rows, first in row 5" in run_command(folders / "bert")[2]


def test_a_value_that_may_be_a_slip_is_pointed_out(table):
    table.loc[4, "thing"] = "Cup."
    table.to_csv("table.csv", index=False)
    rows = read_rows_of(Request(model="", table="table.csv", text="text", parts=["colour", "thing"]))
    assert rows.warnings == (
        "The values 'Cup.' and 'cup' of thing are kept apart. If they are one, spell them alike.",
    )


def test_a_missing_extra_is_named(folders, table, run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "Run `pip install transformers`" in run_command(folders / "bert")[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}},
            "code of its own, which repdiag never",
        ),
        ({"text_config": {"_attn_implementation": "some/kernel"}}, "code of its own, which repdiag never"),
        ({"model_type": "later"}, "pip install --upgrade transformers"),
        (
            {"num_hidden_layers": 3, "auto_map": {"AutoModel": "own.Model"}},
            "lack the weights bert.encoder.layer.2",
        ),
    ],
)
def test_a_model_that_the_library_cannot_build_is_refused(changes, message, folders, table, run_command):
    shutil.copytree(folders / "bert", "bert")
    config = Path("bert/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    Path("bert/own.py").write_text("open('ran', 'w').close()\n")
    status, _, err = run_command("bert")
    assert status == 2
    assert message in err
    assert not Path("ran").exists()


def test_a_folder_without_its_tokenizer_is_refused(folders, table, run_command):
    shutil.copytree(folders / "bert", "bert", ignore=shutil.ignore_patterns("*token*"))
    assert "Save the tokenizer in the same folder" in run_command("bert")[2]
