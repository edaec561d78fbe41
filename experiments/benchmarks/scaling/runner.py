"""The calls that run a model, and those that describe its composed inputs."""

import numpy as np
import pandas  # noqa: F401  list_sites imports it when it is called
import torch
from torch import nn

from repdiag import Compositions, capture, combine, encode, list_sites


def tagger(width: int, layers: int) -> nn.Module:
    blocks = [nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 64)) for _ in range(layers)]
    return nn.Sequential(nn.Embedding(100, 64), *blocks)


def padded_tokens(rows: int) -> dict[str, torch.Tensor]:
    real = torch.arange(12) < torch.randint(2, 13, (rows, 1))
    return {"input_ids": torch.randint(1, 100, (rows, 12)) * real, "attention_mask": real}


def encoding(rows=4000, width=256, values=4):
    """`values` is the number of layers, here and in the next two."""
    model, inputs = tagger(width, values), padded_tokens(rows)
    return lambda: encode(model, inputs, "*", pool="mean")


def capturing(rows=2000, width=256, values=4):
    model, ids = tagger(width, values), padded_tokens(rows)["input_ids"]

    def call():
        with torch.no_grad(), capture(model, "*") as codes:
            for batch in ids.split(64):
                model(batch)
        return dict(codes)

    return call


def listing(rows=4000, width=256, values=24):
    model, images = tagger(width, values)[1:], torch.randn(rows, 12, 64)
    return lambda: list_sites(model, images)


def combining(rows=20_000):
    first, second = ([f"{stem}{k}" for k in range(count)] for stem, count in (("a", rows // 100), ("n", 100)))
    heldout = [(word, second[k % 100]) for k, word in enumerate(first)]
    return lambda: combine(first, second, heldout=heldout, in_context=True, part_site="0")


def composing(rows=20_000, width=64, values=30):
    ids = np.random.default_rng(0).integers(values, size=(rows, 2))
    first, second, whole = torch.randn(3, rows, width)
    heldout = list(map(tuple, np.unique(ids, axis=0)[::5].tolist()))
    return lambda: Compositions([first, second], whole, ids, labels={"first": ids[:, 0]}, heldout=heldout)


def from_phrases(rows=5000):
    phrases = [f"a{row % 997} n{row // 3}" for row in range(rows)]
    return lambda: Compositions.from_phrases(phrases, in_context=True, part_site="0")


def from_trees(rows=2000):
    trees = [(f"a{row % 7}", (f"b{row % 11}", (f"c{row % 13}", f"n{row}"))) for row in range(rows)]
    return lambda: Compositions.from_trees(trees, template="{} {}", train_depth=2)


CASES = {
    "encode": encoding,
    "capture": capturing,
    "list_sites": listing,
    "combine": combining,
    "Compositions": composing,
    "Compositions.from_phrases": from_phrases,
    "Compositions.from_trees": from_trees,
}
