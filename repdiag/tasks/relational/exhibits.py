"""What a relational run shows in its report."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.audits.frequency_reliance import FrequencyReliance
from repdiag.instrument.interventions.interchange import CausalHE
from repdiag.runs.evaluation import Curves, Gallery, Heatmap, Table
from repdiag.tasks.exhibits import heldout_map, reliance_curves
from repdiag.tasks.relational.display import Display
from repdiag.tasks.relational.pairs import PairSplit, name
from repdiag.tasks.relational.relations import SIGNS, Pair, asked_for, statements, written

_SHOWN_PAIRS = 4
_SHOWN_STYLES = 4


def accuracy_table(relation: str, outcomes: Mapping[str, float]) -> Table:
    measures = [name for name in ("exact", "relation", "digit", "answer") if f"seen_{name}" in outcomes]
    rows = []
    for kind, label in (("heldout", "held out"), ("seen", "seen")):
        for prefix, reader in (("", "auditor"), ("judge_", "judge")):
            row = {"pairs": label, "read by": reader}
            for measure in measures:
                accuracy = outcomes[f"{prefix}{kind}_{measure}"]
                row[measure] = f"{accuracy:.1%}"
            rows.append(row)
    caption = (
        f"Exact: {asked_for(relation)} are the ones asked for. Relation: what is read is true, as one "
        "fixed display would be too. The splitter is trained through the judge; the auditor only scores. "
        f"They read {outcomes['judge_real_accuracy']:.1%} and {outcomes['auditor_real_accuracy']:.1%} of "
        f"unseen real images right. The weaver's own are {outcomes['weaver_legibility']:.1%} legible to the "
        f"auditor, and vary {outcomes['weaver_variety']:.0%} as much within a class as real ones."
    )
    return Table("Accuracy", caption, rows)


def displays(
    split: PairSplit, drawn: np.ndarray, read: np.ndarray, display: Display, real: Tensor, labels: Tensor
) -> Gallery:
    """`drawn` is [pairs, samples, 28, width], and `read` the auditor's [pairs, samples, symbols]."""
    relation = split.relation
    pairs = _spread(split.seen) + _spread(split.heldout)
    rows = [split.pairs.index(pair) for pair in pairs]
    true = [statements(relation)[pair] for pair in pairs]

    # The first column shows each statement in real digits: the first image of each class.
    examples = []
    for statement in true:
        examples += [real[labels == digit][0] for digit in statement[: display.digits]]
    signs = None
    if display.chooses_sign:
        signs = torch.eye(len(SIGNS)).to(real)[[statement[2] for statement in true]]
    in_real_digits = display(torch.stack(examples), signs).cpu().numpy()

    titles, notes, marked = [], [], []
    for pair, row in zip(pairs, rows, strict=True):
        is_heldout = pair in split.heldout
        titles.append(f"{name(pair, relation)}\n{'held out' if is_heldout else 'seen'}")
        readings = [f"read {written(relation, symbols)}" for symbols in read[row, :_SHOWN_STYLES]]
        notes.append(["", *readings])
        marked.append([False] + [is_heldout] * _SHOWN_STYLES)
    return Gallery(
        "Displays",
        "The first samples of evenly spaced pairs, beside real digits. Under each is what the auditor read. "
        "Held-out pairs are outlined.",
        np.concatenate([in_real_digits, drawn[rows, :_SHOWN_STYLES]], axis=1),
        rows=titles,
        columns=["real digits"] + ["drawn"] * _SHOWN_STYLES,
        notes=notes,
        marked=marked,
    )


def accuracy_map(split: PairSplit, exact: np.ndarray, outside: Mapping[Pair, float]) -> Heatmap:
    caption = "Exact accuracy by the auditor, in percent. Held-out pairs are outlined."
    if len(split.seen) + len(split.heldout) < len(split.pairs):
        caption += " Pairs in brackets were neither trained on nor held out."
    if outside:
        caption += (
            f" A star marks the pairs outside X {split.relation} Y, which were never trained on and have a "
            "quarter as many displays. Two stars: one of the digits was never trained on that side."
        )
    digits = [str(digit) for digit in range(10)]
    heatmap = heldout_map(
        [[(x, y) for y in range(10)] for x in range(10)],
        {**dict(zip(split.pairs, exact, strict=True)), **outside},
        lambda pair: None if pair in outside else split.status(pair),
        lambda share: f"{100 * share:.0f}",
        title="Accuracy of each pair",
        caption=caption,
        rows=digits,
        columns=digits,
        row_title="left digit",
        column_title="right digit",
        value_title="exact accuracy",
    )
    for x, y in outside:
        heatmap.notes[x][y] += "*" if split.familiar((x, y)) else "**"
    return heatmap


def causal_table(test: CausalHE | None, warnings: Sequence[str]) -> Table:
    title = "Causal test of HE"
    if test is None:
        return Table(title, "", [{"result": warning} for warning in warnings], "he")
    sources = {"the splitter's own": test.original, "the operator's": test.patched, "the mean": test.baseline}
    rows = [{"class codes": source, "exact accuracy": f"{value:.1%}"} for source, value in sources.items()]
    caption = (
        "On pairs that are not held out, the splitter's output is replaced by the prediction of a linear "
        "operator fitted without that pair."
    )
    if test.survival is not None and test.survival <= 0:
        caption += " The operator's codes draw no better than the mean code."
    elif test.survival is not None:
        caption += f" {test.survival:.0%} of the accuracy above that of the mean code survives"
        caption += ": the operator's codes draw better than the splitter's." if test.survival > 1 else "."
    return Table(title, " ".join([caption, *warnings]), rows, "he")


def frequencies(results: Mapping[str, tuple[FrequencyReliance | None, Sequence[str]]]) -> Curves:
    caption = "The judge's accuracy with only the frequencies below, or above, each cutoff."
    named = {f"{source} digits": result for source, result in results.items()}
    bands = {"low_pass": ", low-passed", "high_pass": ", high-passed"}
    return reliance_curves("Frequency reliance", caption, named, bands, "spectra")


def _spread(pairs: list[Pair]) -> list[Pair]:
    """A few of the pairs, evenly spaced."""
    rows = np.linspace(0, len(pairs) - 1, _SHOWN_PAIRS).round().astype(int)
    return [pairs[row] for row in np.unique(rows)]
