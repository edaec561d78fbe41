"""The figures that study.py takes of one trained network."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import repdiag
from repdiag.diagnostics.auc import roc_area
from repdiag.diagnostics.estimates import average_thresholded_confidence
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Decoder
from repdiag.tasks.scan.evaluation import adapted, decoder_for
from repdiag.tasks.scan.files import read_examples
from repdiag.tasks.scan.grammar import Example, clause_of
from repdiag.tasks.scan.splits import make_split, recombined

TRAINED_ROWS = 1000
RECOMBINED_ROWS = 1000
STRUCTURAL = ("obj_pp_to_subj_pp", "pp_recursion", "cp_recursion")  # COGS's other 18 kinds are lexical


def measure(run: repdiag.LoadedRun, options: dict, familiar_file: Path | None) -> Iterator[dict]:
    """A row for each kind of input. The rules are always those of the original training pairs."""
    config = Config.parse(options)
    split = make_split(config)
    rules, decoder = split.rules, decoder_for(run.model(), split)
    trained = list(dict.fromkeys(split.train))
    inputs = {
        "trained": random.Random(config.seed).sample(trained, min(TRAINED_ROWS, len(trained))),
        "held out": split.test,
    }
    if familiar_file:
        words = {word for example in trained for word in example.command}
        examples = read_examples(familiar_file).values()
        inputs["familiar"] = [example for example in examples if words.issuperset(example.command)]
    if config.grammar == "mini":
        avoided = list(map(clause_of, split.pairs("heldout")))
        new = rules.recombine(RECOMBINED_ROWS, config.seed, avoid=avoided)
        inputs["recombined"] = [Example(*map(tuple, pair)) for pair in new.itertuples(index=False)]

    produced = set(recombined(config, split))
    for name, examples in inputs.items():
        figures, right, mended, confidence = _adapted(decoder, rules, examples)
        if name == "trained":
            calibration = (confidence, right)
        figures["atc"] = average_thresholded_confidence(*calibration, confidence)
        if name == "held out":
            figures["produced"] = np.mean([example in produced for example in examples])
            figures["he"] = _he(run) if config.grammar != "files" or "mcd" in config.test_file.name else None
        if name == "held out" and familiar_file:
            figures |= _by_kind(config.test_file, examples, right, mended)
        yield {"inputs": name, "rows": len(examples), **figures}


@torch.no_grad()
def _adapted(decoder: Decoder, rules: repdiag.Rules, examples: list[Example]) -> tuple:
    """The figures, and for each row whether the model and the mended answer are right, and the confidence."""
    commands = [example.command for example in examples]
    result = adapted(decoder, rules, examples)

    def is_right(answers) -> np.ndarray:
        return np.array(
            [answer == list(each.actions) for answer, each in zip(answers, examples, strict=True)]
        )

    rows = result.by_row
    right, mended = is_right(rows["model_answer"]), is_right(result.answers)
    confidence = np.array([answer.confidence for answer in decoder.answers(examples)])
    figures = {
        "model": right.mean(),
        "confidence": confidence.mean(),
        "low": result.accuracy_range[0],
        "high": result.accuracy_range[1],
        "checked": result.checked_share,
        "mended": mended.mean(),
        "spoilt": (right & ~mended).mean(),
        "passed_but_wrong": (rows["checked"] & rows["agrees"] & ~right).mean(),
        "rules_alone": is_right(rules.answer(commands)).mean(),
        "questions": result.questions / len(examples),
    }
    if 0 < right.mean() < 1:
        figures["auc"] = roc_area((~rows["agrees"]).to_numpy(float), ~right)
        figures["confidence_auc"] = roc_area(-confidence, ~right)
    return figures, right, mended, confidence


def _he(run: repdiag.LoadedRun) -> float:
    """The task's headline HE: a verb with its modifier at layer 0, on the pairs that are not held out."""
    codes = run.codes(composition="modifier")
    kept = ~codes.heldout
    parts = [part[kept] for part in codes.parts["layers.0"]]
    return repdiag.homomorphism_error(parts, codes.whole["layers.0"][kept], groups=codes.groups[kept]).value


def _by_kind(test_file: Path, examples: list[Example], right: np.ndarray, mended: np.ndarray) -> dict:
    kind_of = {}
    for line in test_file.read_text(encoding="utf-8").splitlines():
        sentence, _, kind = line.split("\t")
        kind_of[tuple(sentence.split())] = kind if kind in STRUCTURAL else "lexical"
    kinds = np.array([kind_of[example.command] for example in examples])
    figures = {}
    for kind in ("lexical", *STRUCTURAL):
        figures[f"model_{kind}"] = right[kinds == kind].mean()
        figures[f"mended_{kind}"] = mended[kinds == kind].mean()
    return figures
