"""The data sets of the studies on adapting and on collecting, each with a small network to train on it.

A family has rows of every cell (combination of factor values). Each row has a role whatever its cell:
"train" rows train the network, "labelled" rows are its validation data, and "test" rows are scored.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import signal
from scipy.io import wavfile
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

from repdiag import InputError
from repdiag.diagnostics.factors.split_factors import covering
from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import load_grid
from repdiag.tasks.grid.models import OPERATOR_SITE, Classifier
from repdiag.tasks.grid.training import Augment, model_stage

CPU = torch.device("cpu")
COLOURS = torch.tensor([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1]])
BANDS, FRAMES = 24, 12  # of a recording's spectrogram
LETTERS = 7  # from the end of a verb


@dataclass(frozen=True)
class Family:
    """A data set of n rows with k factors.

    ids: [n, k] positions among each factor's values.
    roles: [n] "train", "labelled" or "test".
    site: the layer before the network's last hidden one. last_site: that last one, which the heads read.
    train: from [t, k] cells to a network trained on their "train" rows. It returns each head's logits.
    """

    factors: tuple[str, ...]
    inputs: Tensor
    ids: np.ndarray
    roles: np.ndarray
    site: str
    last_site: str
    train: Callable[..., nn.Module]

    @property
    def cells(self) -> np.ndarray:
        return np.unique(self.ids, axis=0)


def within(ids: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Which rows of ids [n, k] are among cells [m, k]."""
    return (ids[:, None] == cells).all(axis=2).any(axis=1)


def random_cells(cells: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` cells that show every value, and are otherwise drawn at random."""
    rng = np.random.default_rng(seed)
    needed = covering(cells, count, rng)
    others = rng.permutation(np.setdiff1d(np.arange(len(cells)), needed))
    return cells[[*needed, *others[: count - len(needed)]]]


class Perceptron(nn.Module):
    """Two hidden layers, and a head for each factor."""

    def __init__(self, columns: int, width: int, classes: list[int]) -> None:
        super().__init__()
        self.early = nn.Sequential(nn.Flatten(), nn.Linear(columns, width), nn.ReLU())
        self.late = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.heads = nn.ModuleList(nn.Linear(width, count) for count in classes)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        code = self.late(self.early(inputs))
        return [head(code) for head in self.heads]


def _roles(sources: np.ndarray, seed: int) -> np.ndarray:
    """Each row's role. Rows with the same source, such as tints of one drawing, get the same."""
    source_roles = np.resize(["train"] * 5 + ["labelled"] * 2 + ["test"] * 3, sources.max() + 1)
    return np.random.default_rng(seed).permutation(source_roles)[sources]


def _with_perceptron(
    factors: tuple[str, ...],
    inputs: Tensor,
    ids: np.ndarray,
    roles: np.ndarray,
    seed: int,
    *,
    width: int,
    steps: int,
    rate: float,
    heads: int | None = None,
) -> Family:
    """heads: how many of the factors, from the first, the network answers. By default, all."""

    def train(cells: np.ndarray) -> nn.Module:
        torch.manual_seed(seed)
        rows = within(ids, cells) & (roles == "train")
        examples, answers = inputs[rows], torch.from_numpy(ids[rows, :heads])
        model = Perceptron(inputs[0].numel(), width, list(ids.max(axis=0)[:heads] + 1))
        optimizer = torch.optim.Adam(model.parameters(), lr=rate)
        for batch in torch.randint(len(examples), (steps, 96)):
            losses = map(functional.cross_entropy, model(examples[batch]), answers[batch].T)
            optimizer.zero_grad()
            sum(losses).backward()
            optimizer.step()
        return model.eval()

    return Family(factors, inputs, ids, roles, "early", "late", train)


def digits(seed: int) -> Family:
    """The tutorial's six handwritten digits in six colours, with its network."""
    pixels, digit = load_digits(n_class=6, return_X_y=True)
    source, colour = np.array(list(itertools.product(range(len(digit)), range(6)))).T
    images = torch.tensor(pixels).float()[source, None] / 16 * COLOURS[colour, :, None]
    ids = np.stack([digit[source], colour], axis=1)
    roles = _roles(source, seed)
    return _with_perceptron(("digit", "colour"), images, ids, roles, seed, width=48, steps=150, rate=0.01)


def read_recordings(folder: Path) -> tuple[Tensor, np.ndarray]:
    """The Free Spoken Digit Dataset's recordings/ as spectrograms, and each one's (digit, speaker)."""
    files = sorted(folder.glob("*_*_*.wav"))
    if not files:
        raise InputError(f"{folder} has no files like 7_theo_3.wav. Name the data set's recordings folder.")
    spectrograms = torch.stack([_spectrogram(file) for file in files])
    names = pd.DataFrame([file.stem.split("_")[:2] for file in files])
    return (spectrograms - spectrograms.mean()) / spectrograms.std(), _positions(names)


def _spectrogram(file: Path) -> Tensor:
    """Log power in BANDS equal bands, with the recording's length divided into FRAMES."""
    samples = wavfile.read(file)[1].astype(np.float32)
    power = signal.spectrogram(samples, window="hann", nperseg=200, noverlap=120)[2]
    log_power = torch.from_numpy(np.log(power + 1e-2)).float()
    return functional.adaptive_avg_pool2d(log_power[None], (BANDS, FRAMES))[0]


def speech(recordings: tuple[Tensor, np.ndarray], seed: int) -> Family:
    """Ten digits spoken by six people. `recordings` comes from `read_recordings`."""
    inputs, ids = recordings
    roles = _roles(np.arange(len(ids)), seed)
    return _with_perceptron(("digit", "speaker"), inputs, ids, roles, seed, width=96, steps=400, rate=0.003)


def new_speakers(recordings: tuple[Tensor, np.ndarray], seed: int) -> Family:
    """Ten digits heard through four filters. The test rows are by two people who speak no other row."""
    inputs, ids = recordings
    digit, speaker = ids.T
    rng = np.random.default_rng(seed)
    channel = rng.integers(4, size=len(ids))
    filters = torch.cos(torch.outer(torch.arange(1, 5), torch.linspace(0, torch.pi, BANDS)))
    heard = inputs + 0.5 * filters[channel, :, None]
    roles = rng.choice(["train", "labelled"], len(ids), p=[0.7, 0.3])
    roles[np.isin(speaker, rng.permutation(6)[:2])] = "test"
    ids = np.stack([digit, channel], axis=1)
    return _with_perceptron(("digit", "filter"), heard, ids, roles, seed, width=96, steps=400, rate=0.003)


def with_rare_groups(
    family: Family, share: float, seed: int, skewed: tuple[str, ...] = ("train", "labelled")
) -> Family:
    """Two classes and two backgrounds, which agree in all but `share` of the rows with the `skewed` roles.

    The class is the lower or upper half of the first factor's values, and the background that of the second.
    The network has one head, for the class.
    """
    ids = (family.ids[:, :2] > family.ids[:, :2].max(axis=0) / 2).astype(np.int64)
    roles = family.roles.copy()
    rng = np.random.default_rng(seed)
    for role, value in itertools.product(skewed, (0, 1)):
        of_class = (roles == role) & (ids[:, 0] == value)
        common_rows = np.count_nonzero(of_class & (ids[:, 1] == value))
        rare_rows = rng.permutation(np.flatnonzero(of_class & (ids[:, 1] != value)))
        roles[rare_rows[math.ceil(common_rows * share / (1 - share)) :]] = "unused"
    factors = ("class", "background")
    return _with_perceptron(
        factors, family.inputs, ids, roles, seed, width=64, steps=300, rate=0.003, heads=1
    )


def verbs(file: Path, seed: int) -> Family:
    """Spanish verb forms, read from their last letters. The file has form, tense, person and number."""
    table = pd.read_csv(file, sep="\t", dtype=str, keep_default_na=False)
    endings = np.array([list(form[-LETTERS:].rjust(LETTERS)) for form in table["form"]])
    letters = np.unique(endings, return_inverse=True)[1].reshape(endings.shape)
    inputs = functional.one_hot(torch.from_numpy(letters)).float()
    factors = ("tense", "person", "number")
    ids = _positions(table[list(factors)])
    roles = _roles(np.arange(len(ids)), seed)
    return _with_perceptron(factors, inputs, ids, roles, seed, width=64, steps=200, rate=0.01)


def _positions(table: pd.DataFrame) -> np.ndarray:
    return np.stack([pd.factorize(table[name], sort=True)[0] for name in table], axis=1)


def grid(seed: int) -> Family:
    """The factor grid's 48 cells without the star, trained as `repdiag train --task grid` trains.

    Its `train` also takes that task's options, such as recombine=1.0 or model="factored". Every cell that
    is not trained counts as unused, so recombination moves codes into all of them.
    """
    whole = load_grid(Config(seed=seed))
    known = np.flatnonzero(~whole.within("novel"))
    # The first quarter of a cell is never trained on. Three eighths of that quarter are the labelled rows.
    labelled = whole.rank < Config().images_per_cell * 3 // 32
    roles = np.where(labelled, "labelled", np.where(whole.test, "test", "train"))

    def train(cells: np.ndarray, **options: object) -> nn.Module:
        config = Config(seed=seed, **options)
        status = np.where(whole.status == "novel", "novel", "unused")
        status[within(whole.cells, cells)] = "seen"
        torch.manual_seed(seed)
        classes = [len(levels) for levels in whole.table.levels]
        model = Classifier(classes, config.width, factored=config.model == "factored")
        augment = Augment(config.flip, config.shift, config.hue_jitter)
        stage = model_stage(model, dataclasses.replace(whole, status=status), augment, config)
        for step in range(stage.steps):
            take_step(stage, step, Context(seed, CPU))
        return model.eval()

    ids = whole.table.codes[known]
    return Family(whole.table.names, whole.images(known), ids, roles[known], OPERATOR_SITE, "code", train)
