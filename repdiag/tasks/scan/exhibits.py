"""What a scan run shows in its report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np

from repdiag.runs.evaluation import Curves, Exhibit, Gallery, Heatmap, Table
from repdiag.tasks.exhibits import heldout_map
from repdiag.tasks.scan.decoding import Answer
from repdiag.tasks.scan.grammar import Example, Pair, Words
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit

_FAILURES = 8  # on each side of the split
_MOST_LABELS = 30  # along one side of a heat map
_MAPPED_LAYERS = 4
_MAPPED_TOKENS = 13


def by_combination(split: CommandSplit, exact: dict[Pair, float]) -> Heatmap:
    verbs = list(dict.fromkeys(verb for verb, _ in split.status))[:_MOST_LABELS]
    modifiers = list(dict.fromkeys(modifier for _, modifier in split.status))[:_MOST_LABELS]
    caption = "Exact match, in percent, on held-out commands with each pair."
    if split.pairs("heldout"):
        caption = (
            "Exact match, in percent, on commands with each pair: held-out commands for the outlined pairs, "
            "which are held out, and training commands for the trained ones."
        )
    if len(verbs) * len(modifiers) < len(split.status):
        caption += f" Only the first {_MOST_LABELS} verbs and modifiers are shown."
    by_modifier = {(modifier, verb): share for (verb, modifier), share in exact.items()}
    status = {(modifier, verb): side for (verb, modifier), side in split.status.items()}
    axes = {"modifier": modifiers, "verb": verbs}
    return heldout_map("Accuracy by combination", caption, axes, by_modifier, status)


def mean_exact(answers: list[Answer], keys: Callable[[Answer], Iterable[Any]]) -> dict[Any, float]:
    """For each key, the exact accuracy of the answers that have it among their `keys`."""
    scores = defaultdict(list)
    for answer in answers:
        for key in set(keys(answer)):
            scores[key].append(answer.exact)
    return {key: fmean(exact) for key, exact in scores.items()}


def by_length(seen: list[Answer], heldout: list[Answer]) -> Curves:
    def line(answers: list[Answer]) -> list[tuple[float, float]]:
        return sorted(mean_exact(answers, lambda answer: [len(answer.expected)]).items())

    return Curves(
        title="Accuracy by length",
        caption="Exact match under greedy decoding, by the length of the right answer.",
        lines={"training commands": line(seen), "held-out commands": line(heldout)},
        x_title="actions in the right answer",
        y_title="exact match",
    )


def failures(seen: list[Answer], heldout: list[Answer], broken: Mapping[Words, str]) -> list[Table]:
    """`broken` has the rule that a command's answer broke, where that is known."""
    rows, counts = [], []
    for side, answers in (("held out", heldout), ("training", seen)):
        wrong = sorted((answer for answer in answers if not answer.exact), key=lambda a: len(a.expected))
        counts.append(len(wrong))
        shown = min(_FAILURES, len(wrong))
        for k in range(shown):
            command, expected, generated, _ = wrong[k * len(wrong) // shown]
            row = {
                "command": " ".join(command),
                "expected": run_length_text(expected),
                "generated": run_length_text(generated),
            }
            if broken:
                row["rule broken"] = broken.get(command, "")
            rows.append({"side": side} | row)
    caption = (
        f"Drawn evenly, from short to long, from {counts[0]:,} held-out and {counts[1]:,} training failures."
    )
    return [Table("Sample failures", caption, rows)] if rows else []


def attention(model: Transformer, examples: list[Example]) -> list[Exhibit]:
    """Maps for one held-out command that is long enough to be of interest and short enough to read."""
    example = min(examples, key=lambda e: abs(len(e.command) + 1 + len(e.actions) - _MAPPED_TOKENS))
    labels = [*example.command, "separator", *example.actions][:_MOST_LABELS]
    labels = [f"{k} {label}" for k, label in enumerate(labels)]
    tokens = model.vocabulary.rows([example], model.device).tokens
    maps = {}  # [heads, from, to] for each layer
    for k, state in enumerate([model.embed(tokens), *model.states(tokens, len(model.layers) - 1)]):
        if not model.layer(k).skipped:
            maps[k] = model.layer(k).attention(state)[0, :, : len(labels), : len(labels)].cpu().numpy()
    if not maps:
        return []
    command = " ".join(example.command)
    future = np.triu(np.ones((len(labels), len(labels)), bool), 1)
    means: list[Exhibit] = [
        Heatmap(
            title=f"Attention in layer {layer}",
            caption=f"The mean of its heads for the held-out command “{command}”, given the right actions.",
            values=np.where(future, np.nan, weights.mean(axis=0)),
            rows=labels,
            columns=labels,
            row_title="attends from",
            column_title="attends to",
            value_title="attention",
            notes=[[""] * len(labels) for _ in labels],
        )
        for layer, weights in list(maps.items())[:_MAPPED_LAYERS]
    ]
    caption = "The same command and axes. White is all of a row's attention."
    if any(not head.any() for weights in maps.values() for head in weights):
        caption += " An ablated head is black."
    heads = Gallery(
        title="Attention by head",
        caption=caption,
        images=np.stack(list(maps.values())),
        rows=[f"layer {layer}" for layer in maps],
        columns=[f"head {head}" for head in range(model.layer(0).heads)],
    )
    return [*means, heads]


def run_length_text(actions: Sequence[str]) -> str:
    """I_JUMP I_JUMP I_WALK as "I_JUMP ×2, I_WALK". A formula, with its own punctuation, is kept."""
    if not all(any(map(str.isalnum, action)) for action in actions):
        return " ".join(actions)
    texts = []
    for action, repeats in groupby(actions):
        count = len(list(repeats))
        texts.append(f"{action} ×{count}" if count > 1 else action)
    return ", ".join(texts) or "(nothing)"
