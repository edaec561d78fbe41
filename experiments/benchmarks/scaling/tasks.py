"""The rules of sequences, the audits of images, and the built-in tasks.

For sequences, width is the clauses in a sentence, and values its nouns. For images, width is their pixels,
and values their classes, cells or bands.
"""

import contextlib
import io
import math
import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import repdiag.tasks.grid.task
import repdiag.tasks.relational.task
import repdiag.tasks.scan.task  # noqa: F401
from repdiag import (
    adapt_sequences,
    find_rules,
    frequency_reliance,
    frequency_sensitivity,
    leak_audit,
    load_rules,
    shape_bias,
    train,
)
from repdiag.cli.main import main


def sentences(rows, width, values, seed=0):
    """Inputs such as "the n3 v7 the n41 on the n12 and the n0 v2 the n5", and their logical forms."""
    rng = random.Random(seed)

    def noun_phrase(depth):
        noun = f"n{rng.randrange(values)}"
        if not depth:
            return f"the {noun}", noun.upper()
        link, (text, meaning) = rng.choice(["on", "in"]), noun_phrase(depth - 1)
        return f"the {noun} {link} {text}", f"{noun.upper()} [ {link.upper()} {meaning} ]"

    def clause():
        (subject, agent), (thing, theme) = noun_phrase(0), noun_phrase(rng.choice([0, 0, 1, 2]))
        verb = f"v{rng.randrange(10)}"
        return f"{subject} {verb} {thing}", f"{verb.upper()} ( {agent} , {theme} )"

    inputs, outputs = [], []
    for _ in range(rows):
        texts, meanings = zip(*(clause() for _ in range(rng.choice([1, width]))), strict=True)
        inputs.append(" and ".join(texts))
        outputs.append(" ".join(meanings))
    return inputs, outputs


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(list(arguments)) == 0


def finding(rows=2000, width=2, values=40):
    return partial(find_rules, *sentences(rows, width, values))


def recombining(rows=2000, width=2, values=40):
    return partial(finding(rows, width, values)().recombine, rows)


def composing(rows=2000, width=2, values=40):
    return partial(finding(rows, width, values)().compositions, sentences(rows, width, values, seed=1)[0])


def saving(rows=2000, width=2, values=40):
    rules = finding(rows, width, values)()

    def call():
        rules.save("rules.json")
        load_rules("rules.json")

    return call


def adapting(rows=2000, width=2, values=40):
    """The model gives every input the same answer, so each row has to be traced to a rule."""
    rules, (inputs, outputs) = finding(rows, width, values)(), sentences(rows // 4, width, values, seed=1)
    return partial(
        adapt_sequences, lambda batch: outputs[:1] * len(batch), rules, inputs, allow_new_words=True
    )


def rules_command(rows=2000, width=2, values=40):
    Path("train.tsv").write_text("".join(map("{}\t{}\n".format, *sentences(rows, width, values))))
    return partial(command, "rules", "train.tsv", "--recombine", str(rows), "--out", "new.tsv")


def pictures(rows, width):
    side = math.isqrt(width)
    return torch.rand(rows, 3, side, side, generator=torch.Generator().manual_seed(0))


def classifier(values):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.GELU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, values)]
    return nn.Sequential(*layers)


def leaking(rows=1000, width=1024, values=10):
    def read(images):
        return (images[:, :2, 0, 0] * values).long()

    heldout = [(value, value) for value in range(values)]
    return partial(leak_audit, lambda image: image.flip(-1), pictures(rows, width), read, heldout)


def conflicting(rows=2000, width=1024, values=16):
    shapes, textures = np.random.default_rng(0).integers(values, size=(2, rows))
    return partial(shape_bias, classifier(values), pictures(rows, width), shapes, textures)


def filtering(rows=256, width=1024, values=10):
    return partial(frequency_reliance, classifier(values), pictures(rows, width), np.arange(rows) % values)


def perturbing(rows=128, width=1024, values=8):
    return partial(frequency_sensitivity, classifier(10), pictures(rows, width), ["1", "4"], bands=values)


def training(**options):
    os.environ["REPDIAG_CACHE"] = "cache"
    return partial(train, out="run", steps=5, snapshots=2, device="cpu", progress=False, **options)


def relational(rows=32):
    """Rows are the displays of each pair."""
    return training(task="relational", samples=rows, judge_steps=5, weaver_steps=5)


def grid(rows=32, width=256):
    """Rows are the images in each cell."""
    return training(task="grid", images_per_cell=rows, image_size=math.isqrt(width))


def scan(rows=2000, width=16):
    """Rows are the training commands, and width is the Transformer's."""
    return training(task="scan", commands=rows, width=width)


CASES = {
    "find_rules": finding,
    "Rules.recombine": recombining,
    "Rules.compositions": composing,
    "Rules.save, load_rules": saving,
    "adapt_sequences": adapting,
    "repdiag rules": rules_command,
    "leak_audit": leaking,
    "shape_bias": conflicting,
    "frequency_reliance": filtering,
    "frequency_sensitivity": perturbing,
    "repdiag export scan": lambda: partial(command, "export", "scan", "--split", "simple", "--out", "scan"),
    "train, relational": relational,
    "train, grid": grid,
    "train, scan": scan,
}
