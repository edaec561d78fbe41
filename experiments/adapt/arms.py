"""The study's arms: the kinds of labelled and new rows that each method is given."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from families import Family, with_rare_groups, within
from methods import Pass, run
from torch import nn

STRENGTHS = (0.25, 1.5)  # each network's drift is drawn from this range, in standard deviations
COPIES = 5  # rows for each subject
COPY_NOISE = 0.1  # between a subject's inputs, in standard deviations
RARE_SHARES = (0.01, 0.05)
BACKGROUND_LABELLED = 1 / 3  # the share of labelled rows that keep that label, in the arm where some lose it


@dataclass(frozen=True)
class Trial:
    """What the methods get in one arm, and what they are scored against.

    ids: [n, k] the labelled rows' values. truth: [m, k] the new rows'.
    trained: [m] whether a new row's combination is among the labelled ones.
    has_background: [n] the labelled rows whose second factor is known, if not all.
    """

    arm: str
    labelled: Pass
    ids: np.ndarray
    new: Pass
    truth: np.ndarray
    trained: np.ndarray
    has_background: np.ndarray | None = None

    def only(self, rows: np.ndarray, arm: str) -> "Trial":
        """The same with some of the new rows."""
        new = self.new
        heads = [head[rows] for head in new.log_probabilities]
        new = Pass(new.inputs[rows], new.codes[rows], new.last_codes[rows], heads)
        return Trial(arm, self.labelled, self.ids, new, self.truth[rows], self.trained[rows])


def mixed_trial(model: nn.Module, family: Family, cells: np.ndarray) -> Trial:
    """A network's validation rows, and test rows of every combination. It was trained on `cells`."""
    in_trained = within(family.ids, cells)
    is_labelled = in_trained & (family.roles == "labelled")
    is_test = family.roles == "test"
    labelled = run(model, family, family.inputs[is_labelled])
    new = run(model, family, family.inputs[is_test])
    return Trial("mixed", labelled, family.ids[is_labelled], new, family.ids[is_test], in_trained[is_test])


def other_trials(mixed: Trial, seed: int) -> Iterator[Trial]:
    """One new combination among the trained ones, and a model that is always right."""
    untrained = mixed.truth[~mixed.trained]
    chosen = untrained[np.random.default_rng(seed).integers(len(untrained))]
    yield mixed.only(mixed.trained | (mixed.truth == chosen).all(axis=1), "one new combination")

    heads = []
    for head, column in zip(mixed.new.log_probabilities, mixed.truth.T, strict=True):
        heads.append(np.where(np.arange(head.shape[1]) == column[:, None], 0, -np.inf))
    yield dataclasses.replace(
        mixed, arm="a perfect model", new=dataclasses.replace(mixed.new, log_probabilities=heads)
    )


def disturbed_trials(model: nn.Module, family: Family, mixed: Trial, seed: int) -> Iterator[Trial]:
    """Each kind of drift, and rows that cluster by subject: with all new rows, and with the trained ones."""
    rng = np.random.default_rng([seed, len(mixed.ids)])
    trials = [_by_subject(model, family, mixed, rng)]
    for arm, new in _drifted(model, family, mixed.new, rng).items():
        trials.append(dataclasses.replace(mixed, arm=arm, new=new))
    for trial in trials:
        yield trial
        yield trial.only(trial.trained, f"{trial.arm}, trained only")


def _drifted(model: nn.Module, family: Family, new: Pass, rng: np.random.Generator) -> dict[str, Pass]:
    """Where only the codes drift, the model's answers stay as good as they were, so most can be lost."""
    strength = rng.uniform(*STRENGTHS)
    spread = new.codes.std(axis=0)
    shift, log_gains = strength * rng.normal(size=(2, len(spread)))
    codes = {
        "shifted codes": new.codes + shift * spread.mean(),
        "scaled codes": new.codes * np.exp(log_gains / 2),
        "noisy codes": new.codes + strength * spread * rng.normal(size=new.codes.shape),
    }
    step = strength / 2 * family.inputs.std()
    inputs = {
        "brighter inputs": new.inputs + step,
        "noisy inputs": new.inputs + step * _noise_like(new.inputs, rng),
    }
    passes = {}
    for arm, drifted_codes in codes.items():
        passes[arm] = dataclasses.replace(new, codes=drifted_codes.astype(np.float32))
    for arm, drifted_inputs in inputs.items():
        passes[arm] = run(model, family, drifted_inputs)
    return passes


def _noise_like(inputs: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    return torch.from_numpy(rng.standard_normal(inputs.shape, np.float32))


def _by_subject(model: nn.Module, family: Family, mixed: Trial, rng: np.random.Generator) -> Trial:
    """As many rows as before, but they are near copies of a few, as the frames of a video are."""

    def copies(source: Pass, ids: np.ndarray) -> tuple[Pass, np.ndarray]:
        subjects = []
        for cell in np.unique(ids, axis=0):
            subjects += list(np.flatnonzero((ids == cell).all(axis=1))[::COPIES])
        rows = np.repeat(subjects, COPIES)
        inputs = source.inputs[rows]
        return run(model, family, inputs + COPY_NOISE * family.inputs.std() * _noise_like(inputs, rng)), rows

    labelled, labelled_rows = copies(mixed.labelled, mixed.ids)
    new, rows = copies(mixed.new, mixed.truth)
    return Trial("subjects", labelled, mixed.ids[labelled_rows], new, mixed.truth[rows], mixed.trained[rows])


def rare_trials(source: Family, seed: int) -> Iterator[Trial]:
    """Two classes on two backgrounds. Unless an arm says otherwise, the new rows are balanced."""
    for share in RARE_SHARES:
        family = with_rare_groups(source, share, seed)
        model = family.train(family.cells)
        trial = mixed_trial(model, family, family.cells)
        yield dataclasses.replace(trial, arm=f"rare {share:.0%}")

        is_common = trial.truth[:, 0] == trial.truth[:, 1]
        is_kept = np.arange(len(is_common)) % round(1 / share) == 0
        skewed = trial.only(is_common | is_kept, f"rare {share:.0%}, and as rare among the new rows")
        yield skewed

    drifted = _drifted(model, family, skewed.new, np.random.default_rng(seed))
    for kind in ("scaled codes", "noisy inputs"):
        yield dataclasses.replace(skewed, arm=f"{skewed.arm}, with {kind}", new=drifted[kind])

    is_known = np.random.default_rng(seed).random(len(trial.ids)) < BACKGROUND_LABELLED
    is_known[np.unique(trial.ids, axis=0, return_index=True)[1]] = True  # the rivals need a row of each group
    yield dataclasses.replace(
        trial, arm=f"rare {share:.0%}, background partly labelled", has_background=is_known
    )

    family = with_rare_groups(source, share, seed, skewed=("train",))
    trial = mixed_trial(family.train(family.cells), family, family.cells)
    yield dataclasses.replace(trial, arm=f"rare {share:.0%} in training only")
