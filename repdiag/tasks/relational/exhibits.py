"""What a relational run shows in its report."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.audits.frequency_reliance import FrequencyReliance
from repdiag.instrument.interventions.interchange import CausalHE
from repdiag.runs.evaluation import Curves, Gallery, Heatmap, Table
from repdiag.tasks.exhibits import heldout_map, reliance_curves
from repdiag.tasks.relational.networks import Pipeline
from repdiag.tasks.relational.pairs import Pair, PairSplit, name

_SHOWN_PAIRS = 4
_SHOWN_STYLES = 4


def accuracy_table(outcomes: Mapping[str, float]) -> Table:
    rows = [
        {"pairs": label, "read by": reader}
        | {
            measure: f"{outcomes[f'{prefix}{kind}_{measure}']:.1%}"
            for measure in ("exact", "relation", "digit")
        }
        for kind, label in (("heldout", "held out"), ("seen", "seen"))
        for prefix, reader in (("", "auditor"), ("judge_", "judge"))
    ]
    caption = (
        "Exact: both digits are the ones asked for. Relation: the digits read satisfy the relation, as one "
        "fixed display would too. The splitter is trained through the judge; the auditor only scores. They "
        f"read {outcomes['judge_real_accuracy']:.1%} and {outcomes['auditor_real_accuracy']:.1%} of unseen "
        f"real images right. The weaver's own are {outcomes['weaver_legibility']:.1%} legible to the "
        f"auditor, and vary {outcomes['weaver_variety']:.0%} as much within a class as real ones."
    )
    return Table("Accuracy", caption, rows)


def displays(
    split: PairSplit, drawn: np.ndarray, read: np.ndarray, pipeline: Pipeline, real: Tensor, labels: Tensor
) -> Gallery:
    """`drawn` is [pairs, samples, 28, 84], and `read` the auditor's [pairs, samples, 2] digits."""
    pairs = _spread(split.seen) + _spread(split.heldout)
    rows = [split.pairs.index(pair) for pair in pairs]
    examples = torch.stack([real[labels == digit][0] for pair in pairs for digit in pair])
    beside = pipeline.display(examples).cpu().numpy()
    return Gallery(
        "Displays",
        "The first samples of evenly spaced pairs, beside real digits. Under each is what the auditor read. "
        "Held-out pairs are outlined.",
        np.concatenate([beside, drawn[rows, :_SHOWN_STYLES]], axis=1),
        rows=[f"{name(pair)}\n{'held out' if pair in split.heldout else 'seen'}" for pair in pairs],
        columns=["real digits", *["drawn"] * _SHOWN_STYLES],
        notes=[["", *(f"read {x}, {y}" for x, y in read[row, :_SHOWN_STYLES])] for row in rows],
        marked=[[False, *[pair in split.heldout] * _SHOWN_STYLES] for pair in pairs],
    )


def accuracy_map(split: PairSplit, exact: np.ndarray) -> Heatmap:
    unused = len(split.seen) + len(split.heldout) < len(split.pairs)
    digits = [str(digit) for digit in range(10)]
    return heldout_map(
        [[(x, y) for y in range(10)] for x in range(10)],
        dict(zip(split.pairs, exact, strict=True)),
        split.status,
        lambda share: f"{100 * share:.0f}",
        title="Accuracy of each pair",
        caption="Exact accuracy by the auditor, in percent. Held-out pairs are outlined."
        + (" Pairs in brackets were neither trained on nor held out." if unused else ""),
        rows=digits,
        columns=digits,
        row_title="left digit",
        column_title="right digit",
        value_title="exact accuracy",
    )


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
    if test.survival is not None:
        caption += f" {test.survival:.0%} of the accuracy above that of the mean code survives"
        caption += ": the operator's codes draw better than the splitter's." if test.survival > 1 else "."
    return Table(title, " ".join([caption, *warnings]), rows, "he")


def frequencies(results: Mapping[str, tuple[FrequencyReliance | None, Sequence[str]]]) -> Curves:
    caption = "The judge's accuracy with only the frequencies below, or above, each cutoff."
    named = {f"{source} digits": result for source, result in results.items()}
    bands = {"low_pass": ", low-passed", "high_pass": ", high-passed"}
    return reliance_curves("Frequency reliance", caption, named, bands, "spectra")


def _spread(pairs: list[Pair]) -> list[Pair]:
    return [pairs[row] for row in np.unique(np.linspace(0, len(pairs) - 1, _SHOWN_PAIRS).round().astype(int))]
