"""How often the splitter's displays say what was asked, in figures and in pictures."""

from collections import defaultdict
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import torch
from torch import Tensor

from repdiag.runs.evaluation import Combination, Evaluation, Exhibit, Gallery, Heatmap, Table, finding
from repdiag.runs.training.devices import seeded
from repdiag.tasks.exhibits import heldout_map
from repdiag.tasks.relational.config import MEASURES, READERS
from repdiag.tasks.relational.data import Images
from repdiag.tasks.relational.networks import ROWS_AT_ONCE, Pipeline, Reader
from repdiag.tasks.relational.pairs import ANSWERED, FORMS, SIGNS, Pair, PairSplit, name, statements, written

_FEWER_OUTSIDE = 4  # a pair outside the relation gets this many times fewer displays
_SHOWN_PAIRS = 4
_SHOWN_STYLES = 4
_LABELS = {"seen": "seen", "heldout": "held out"}
_ASKED_FOR = {"compare": "both digits and the sign", "minus": "all three digits"}


@dataclass
class Trial:
    """A trained splitter's attempts at every pair. Measurements share many outputs, so each is read once.

    wanted: [pairs, samples, symbols] statements, on the CPU.
    codes: [pairs, samples, 2, CODE_WIDTH], the splitter's inputs for them.
    """

    split: PairSplit
    pipeline: Pipeline
    judge: Reader
    auditor: Reader
    wanted: Tensor
    codes: Tensor
    _known: dict[Reader, dict[bytes, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def status(self) -> np.ndarray:
        """For each pair: seen, heldout or unused."""
        return np.array([self.split.status(pair) for pair in self.split.pairs])

    def logits(self, outputs: Tensor, *readers: Reader) -> list[Tensor]:
        """Each reader's [n, symbols, 10] logits, on the CPU, for the displays of the splitter's outputs."""
        keys = [output.tobytes() for output in outputs.cpu().numpy()]
        new = [row for row, key in enumerate(keys) if any(key not in self._known[each] for each in readers)]
        for start in range(0, len(new), ROWS_AT_ONCE):
            rows = new[start : start + ROWS_AT_ONCE]
            displays = self.pipeline.weave(outputs[rows].to(self.codes.device))
            for reader in readers:
                logits = self.pipeline.display.logits(reader, displays).cpu().numpy()
                self._known[reader].update(zip([keys[row] for row in rows], logits, strict=True))
        return [torch.from_numpy(np.stack([self._known[reader][key] for key in keys])) for reader in readers]

    def read(self, outputs: Tensor) -> Tensor:
        """The [n, symbols] statements that the auditor sees there."""
        return self.logits(outputs, self.auditor)[0].argmax(dim=-1)

    def texts(self, shown: Tensor | np.ndarray, prefix: str = "") -> list[str]:
        """[n, symbols] statements as text."""
        return [prefix + written(self.split.relation, symbols) for symbols in shown.tolist()]


def evaluate(trial: Trial, real: Images, seed: int, of_frozen: Mapping[str, float]) -> Evaluation:
    """The accuracy on seen pairs, on held-out ones and on those outside the relation.

    of_frozen: the outcomes of the frozen networks, which a caption quotes.
    """
    split, status, wanted = trial.split, trial.status, trial.wanted.numpy()
    outputs = trial.pipeline.splitter(trial.codes.flatten(0, 1))
    outcomes, read, scores = {}, {}, {}  # the last two by reader
    for reader, logits in zip(READERS, trial.logits(outputs, trial.auditor, trial.judge), strict=True):
        read[reader] = logits.argmax(dim=-1).numpy().reshape(wanted.shape)
        scores[reader] = accuracies(read[reader], wanted, split.relation)
        for kind, measure in product(("seen", "heldout"), scores[reader]):
            share = scores[reader][measure][status == kind].mean()
            outcomes[f"{READERS[reader]}{kind}_{measure}"] = float(share)
    exact = dict(zip(split.pairs, scores["auditor"]["exact"].tolist(), strict=True))
    outside = _outside(trial, seed)
    familiar = [share for pair, share in outside.items() if split.familiar(pair)]
    if familiar:
        outcomes["outside_exact"] = float(np.mean(familiar))
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]

    combinations = [Combination(ids=pair, status=split.status(pair), exact=exact[pair]) for pair in exact]
    asked_for = _ASKED_FOR.get(split.relation, "both digits")
    table = _table(asked_for, {**outcomes, **of_frozen})
    exhibits: list[Exhibit] = [table, _gallery(trial, read["auditor"], real), _map(split, exact, outside)]
    sets: dict[str, Sized] = {
        "all": exact,
        "seen": split.seen,
        "heldout": split.heldout,
        "familiar": familiar,
    }
    counts = {kind: len(pairs) for kind, pairs in sets.items()}
    facts = finding("relational_model", form=FORMS[split.relation], asked_for=asked_for, pairs=counts)
    return Evaluation(outcomes, combinations=combinations, exhibits=exhibits) + facts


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


def _table(asked_for: str, outcomes: Mapping[str, float]) -> Table:
    rows = []
    for kind, reader in product(("heldout", "seen"), READERS):
        row = {"pairs": _LABELS[kind], "read by": reader}
        for measure in MEASURES:
            if (outcome := f"{READERS[reader]}{kind}_{measure}") in outcomes:
                row[measure] = f"{outcomes[outcome]:.1%}"
        rows.append(row)
    caption = (
        f"Exact: {asked_for} are the ones asked for. Relation: what is read is true, as one "
        "fixed display would be too. The splitter is trained through the judge; the auditor only scores. "
        f"They read {outcomes['judge_real_accuracy']:.1%} and {outcomes['auditor_real_accuracy']:.1%} of "
        f"unseen real images right. The weaver's own are {outcomes['weaver_legibility']:.1%} legible to the "
        f"auditor, and vary {outcomes['weaver_variety']:.0%} as much within a class as real ones."
    )
    return Table("Accuracy", caption, rows)


def _outside(trial: Trial, seed: int) -> dict[Pair, float]:
    """Exact accuracy on each pair that does not satisfy the relation."""
    pairs, device = trial.split.outside, trial.codes.device
    if not pairs:
        return {}
    samples = trial.codes.shape[1] // _FEWER_OUTSIDE
    digits = torch.tensor(pairs, device=device).repeat_interleave(samples, dim=0)
    with seeded(device, seed, "outside"):
        outputs = trial.pipeline.splitter(trial.pipeline.weaver.code(digits))
    right = (trial.read(outputs) == digits.cpu()).all(dim=1).numpy()
    return dict(zip(pairs, right.reshape(len(pairs), -1).mean(axis=1).tolist(), strict=True))


def _gallery(trial: Trial, read: np.ndarray, real: Images) -> Gallery:
    """`read` is the auditor's [pairs, samples, symbols]."""
    split, display = trial.split, trial.pipeline.display
    pairs = []
    for side in (split.seen, split.heldout):
        evenly_spaced = np.linspace(0, len(side) - 1, _SHOWN_PAIRS).round().astype(int)
        pairs += [side[k] for k in np.unique(evenly_spaced)]
    rows = [split.pairs.index(pair) for pair in pairs]
    drawn = trial.pipeline(trial.codes[rows, :_SHOWN_STYLES].flatten(0, 1))
    drawn = drawn[:, 0].unflatten(0, (len(rows), -1))

    # The first column shows each statement in real digits: the first image of each class.
    true = trial.wanted[rows, 0].to(drawn.device)
    examples = real.of_class(true[:, : display.digits].flatten())
    signs = torch.eye(len(SIGNS)).to(drawn)[true[:, 2]] if display.chooses_sign else None

    titles, notes, marked = [], [], []
    for pair, row in zip(pairs, rows, strict=True):
        titles.append(f"{name(pair, split.relation)}\n{_LABELS[split.status(pair)]}")
        notes.append(["", *trial.texts(read[row, :_SHOWN_STYLES], "read ")])
        marked.append([False] + [pair in split.heldout] * _SHOWN_STYLES)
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
    if outside:
        caption += (
            f" A star marks the pairs outside X {split.relation} Y, which were never trained on and have a "
            "quarter as many displays. Two stars: one of the digits was never trained on that side."
        )
    axes = {"left digit": range(10), "right digit": range(10)}
    status = {pair: split.status(pair) for pair in exact}
    heatmap = heldout_map("Accuracy of each pair", caption, axes, exact | outside, status)
    for x, y in outside:
        heatmap.notes[x][y] += "*" if split.familiar((x, y)) else "**"
    return heatmap
