"""`analyze`, its export, `explore` and `repdiag diagnose`."""

import contextlib
import io
from pathlib import Path

import numpy as np
import pandas as pd
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast, set_seed

import repdiag
import repdiag.report.explorer.page
import repdiag.workflows.pretrained.command
import repdiag.workflows.run_report
from repdiag.cli.main import main
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.writer import write_codes_run


def part_ids(rows, values):
    return np.random.default_rng(0).integers(values, size=(rows, 2))


def saved_run(rows, width, values):
    """A run of two sites that has not been measured. A tenth of its combinations are held out."""
    rng, ids = np.random.default_rng(1), part_ids(rows, values)
    parts = [rng.normal(size=(values, width))[slot] for slot in ids.T]
    whole = {"sum": sum(parts) + rng.normal(size=(rows, width)), "product": parts[0] * parts[1]}
    heldout = ids.sum(axis=1) % 10 == 0
    codes = repdiag.Codes(parts, whole, ids, labels={"first": ids[:, 0]}, heldout=heldout)
    return write_codes_run("run", codes, Plan(he=Measure(composition="whole", site="sum")))


def analyze(rows=1000, width=32, values=8):
    run = saved_run(rows, width, values)
    return lambda: repdiag.analyze(run)


def analyze_and_export(rows=1000, width=32, values=8):
    run = saved_run(rows, width, values)
    return lambda: repdiag.analyze(run, export="paper")


def explore(rows=1000, width=32, values=8):
    run, texts = saved_run(rows, width, values), [f"text {row}" for row in range(rows)]
    return lambda: repdiag.explore(run, inputs=texts, correct=np.arange(rows) % 3 > 0).save("explorer.html")


def diagnose_command(rows=300, width=16, values=8):
    """A random BERT of two layers, on texts of two parts and a word of noise."""
    words = ["?", *(f"w{number}" for number in range(2 * values + 50))]
    pieces = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=pieces, unk_token="?").save_pretrained("model")
    set_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes)).save_pretrained("model")

    table = pd.DataFrame(part_ids(rows, values) + np.array([0, values]), columns=["a", "b"]).map("w{}".format)
    noise = np.random.default_rng(1).choice(words[-50:], rows)
    table.assign(text=table["a"] + " " + table["b"] + " " + noise).to_csv("table.csv")

    def call():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            main(["diagnose", "model", "table.csv", "--text", "text", "--parts", "a", "b", "--out", "run"])
        assert Path("run/report.html").exists()

    return call


CASES = {
    "analyze": analyze,
    "analyze --export": analyze_and_export,
    "explore": explore,
    "repdiag diagnose": diagnose_command,
}
