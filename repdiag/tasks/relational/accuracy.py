"""How often the splitter's displays say what was asked, in figures and in pictures."""

from collections.abc import Mapping

import numpy as np
import torch

from repdiag.runs.evaluation import Combination, Evaluation, Exhibit, Gallery, Heatmap, Table, finding
from repdiag.runs.training.devices import seeded
from repdiag.tasks.exhibits import heldout_map
from repdiag.tasks.relational.data import Images
from repdiag.tasks.relational.pairs import ANSWERED, FORMS, SIGNS, Pair, PairSplit, name, statements, written
from repdiag.tasks.relational.trial import Trial

_FEWER_OUTSIDE = 4  # a pair outside the relation gets this many times fewer displays
_SHOWN_PAIRS = 4
_SHOWN_STYLES = 4
_READERS = {"auditor": "", "judge": "judge_"}  # with the prefixes of their outcomes


def evaluate(trial: Trial, real: Images, seed: int) -> Evaluation:
    """The accuracy on seen pairs, on held-out ones and on those outside the relation."""
    split, status, wanted = trial.split, trial.status, trial.wanted.numpy()
    outputs = trial.pipeline.splitter(trial.codes.flatten(0, 1))
    outcomes, read, scores = {}, {}, {}  # the last two by reader
    for reader, logits in zip(_READERS, trial.logits(outputs, trial.auditor, trial.judge), strict=True):
        read[reader] = logits.argmax(dim=-1).numpy().reshape(wanted.shape)
        scores[reader] = accuracies(read[reader], wanted, split.relation)
        for kind in ("seen", "heldout"):
            for measure, values in scores[reader].items():
                outcomes[f"{_READERS[reader]}{kind}_{measure}"] = float(values[status == kind].mean())
    exact = dict(zip(split.pairs, scores["auditor"]["exact"].tolist(), strict=True))
    outside = _outside(trial, seed)
    familiar = [share for pair, share in outside.items() if split.familiar(pair)]
    if familiar:
        outcomes["outside_exact"] = float(np.mean(familiar))
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    combinations = [Combination(ids=pair, status=split.status(pair), exact=exact[pair]) for pair in exact]
    exhibits: list[Exhibit] = [_gallery(trial, read["auditor"], real), _map(split, exact, outside)]
    counts = {
        "all": len(exact),
        "seen": len(split.seen),
        "heldout": len(split.heldout),
        "familiar": len(familiar),
    }
    return Evaluation(outcomes, combinations=combinations, exhibits=exhibits) + finding(
        "relational_model", form=FORMS[split.relation], asked_for=_asked_for(split.relation), pairs=counts
    )


def accuracies(read: np.ndarray, wanted: np.ndarray, relation: str) -> dict[str, np.ndarray]:
    """Each pair's accuracies, from [pairs, samples, symbols] statements."""
    right, true = read == wanted, np.array(list(statements(relation).values()))
    scores = {
        "relation": (read[:, :, None] == true).all(axis=3).any(axis=2).mean(axis=1),
        "digit": (right[..., :2] if relation == "compare" else right).mean(axis=(1, 2)),
        "exact": right.all(axis=2).mean(axis=1),
    }
    if relation in ANSWERED:
        scores["answer"] = right[..., 2].mean(axis=1)
    return scores


def table(relation: str, outcomes: Mapping[str, float]) -> Table:
    measures = [name for name in ("exact", "relation", "digit", "answer") if f"seen_{name}" in outcomes]
    rows = []
    for kind, label in (("heldout", "held out"), ("seen", "seen")):
        for reader, prefix in _READERS.items():
            row = {"pairs": label, "read by": reader}
            for measure in measures:
                accuracy = outcomes[f"{prefix}{kind}_{measure}"]
                row[measure] = f"{accuracy:.1%}"
            rows.append(row)
    caption = (
        f"Exact: {_asked_for(relation)} are the ones asked for. Relation: what is read is true, as one "
        "fixed display would be too. The splitter is trained through the judge; the auditor only scores. "
        f"They read {outcomes['judge_real_accuracy']:.1%} and {outcomes['auditor_real_accuracy']:.1%} of "
        f"unseen real images right. The weaver's own are {outcomes['weaver_legibility']:.1%} legible to the "
        f"auditor, and vary {outcomes['weaver_variety']:.0%} as much within a class as real ones."
    )
    return Table("Accuracy", caption, rows)


def _asked_for(relation: str) -> str:
    return {"compare": "both digits and the sign", "minus": "all three digits"}.get(relation, "both digits")


def _outside(trial: Trial, seed: int) -> dict[Pair, float]:
    """Exact accuracy on each pair that does not satisfy the relation."""
    pairs, device = trial.split.outside, trial.codes.device
    if not pairs:
        return {}
    digits = torch.tensor(pairs, device=device).repeat_interleave(
        trial.codes.shape[1] // _FEWER_OUTSIDE, dim=0
    )
    with seeded(device, seed, "outside"):
        outputs = trial.pipeline.splitter(trial.pipeline.weaver.code(digits))
    right = (trial.read(outputs) == digits.cpu()).all(dim=1).numpy()
    return dict(zip(pairs, right.reshape(len(pairs), -1).mean(axis=1).tolist(), strict=True))


def _gallery(trial: Trial, read: np.ndarray, real: Images) -> Gallery:
    """`read` is the auditor's [pairs, samples, symbols]."""
    split, display = trial.split, trial.pipeline.display
    pairs = _spread(split.seen) + _spread(split.heldout)
    rows = [split.pairs.index(pair) for pair in pairs]
    drawn = trial.pipeline(trial.codes[rows, :_SHOWN_STYLES].flatten(0, 1))[:, 0].unflatten(
        0, (len(rows), -1)
    )

    # The first column shows each statement in real digits: the first image of each class.
    true = trial.wanted[rows, 0].to(drawn.device)
    examples, _ = real.take(real.by_class[real.class_starts[true[:, : display.digits].flatten()]])
    signs = torch.eye(len(SIGNS)).to(drawn)[true[:, 2]] if display.chooses_sign else None

    titles, notes, marked = [], [], []
    for pair, row in zip(pairs, rows, strict=True):
        is_heldout = pair in split.heldout
        titles.append(f"{name(pair, split.relation)}\n{'held out' if is_heldout else 'seen'}")
        readings = [f"read {written(split.relation, symbols)}" for symbols in read[row, :_SHOWN_STYLES]]
        notes.append(["", *readings])
        marked.append([False] + [is_heldout] * _SHOWN_STYLES)
    return Gallery(
        "Displays",
        "The first samples of evenly spaced pairs, beside real digits. Under each is what the auditor read. "
        "Held-out pairs are outlined.",
        torch.cat([display(examples, signs), drawn], dim=1).cpu().numpy(),
        rows=titles,
        columns=["real digits"] + ["drawn"] * _SHOWN_STYLES,
        notes=notes,
        marked=marked,
    )


def _map(split: PairSplit, exact: dict[Pair, float], outside: dict[Pair, float]) -> Heatmap:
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
        exact | outside,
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


def _spread(pairs: list[Pair]) -> list[Pair]:
    """A few of the pairs, evenly spaced."""
    rows = np.linspace(0, len(pairs) - 1, _SHOWN_PAIRS).round().astype(int)
    return [pairs[row] for row in np.unique(rows)]
