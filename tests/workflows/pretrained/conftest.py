"""Tiny random models in folders, and tables for them."""

import itertools

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from repdiag.cli.main import main

COLOURS = ["red", "blue", "007", "7", "NA"]
THINGS = ["car", "hat", "cup", "box"]
WORDS = ["?", "end", "a", "the", *COLOURS, *THINGS]
SIZES = {"vocab_size": len(WORDS), "initializer_range": 0.5, "eos_token_id": 1, "bos_token_id": 1}
BERT = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A folder that holds bert/, gpt2/ and t5/."""
    root = tmp_path_factory.mktemp("models")
    pieces = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, unk_token="?", eos_token="end")
    t5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        built = {
            "bert": transformers.BertForMaskedLM(transformers.BertConfig(**BERT, **SIZES)),
            "gpt2": transformers.GPT2LMHeadModel(
                transformers.GPT2Config(n_embd=8, n_layer=2, n_head=2, n_positions=16, **SIZES)
            ),
            "t5": transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(WORDS), **t5)),
        }
    for name, model in built.items():
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return root


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The rows of table.csv, in a new current folder. "007", "7" and "NA" are three colours."""
    monkeypatch.chdir(tmp_path)
    rows = []
    for (i, colour), (j, thing), article in itertools.product(
        enumerate(COLOURS), enumerate(THINGS), ["a", "the"]
    ):
        rows.append((f"{article} {colour} {thing}", colour, thing, "yes" if i == j else "no"))
    frame = pd.DataFrame(rows, columns=["text", "colour", "thing", "new"])
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def run_command(capsys, monkeypatch, blank_figures):
    """Runs `repdiag diagnose` on table.csv into run/, and gives its exit status, output and errors."""

    def run(model, *flags, explorer=False):
        monkeypatch.setattr("repdiag.workflows.pretrained.command._can_explore", lambda: explorer)
        inputs = [] if "--image" in flags else ["--text", "text"]
        defaults = [*inputs, "--parts", "colour", "thing", "--out", "run"]
        capsys.readouterr()
        status = main(["diagnose", str(model), "table.csv", *defaults, *flags])
        return status, *capsys.readouterr()

    return run
