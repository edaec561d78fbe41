"""A finished run's classifier, with the names of its classes, and the images that its codes came from."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.instrument.encode import encode
from repdiag.runs.reader import Run
from repdiag.tasks.grid.config import LEVELS, RENDERED, Config
from repdiag.tasks.grid.data import load_grid
from repdiag.tasks.grid.models import Classifier

_ARCHITECTURE = {"model", "width", "image_size"}
_CHECKED_ROWS = 64
_TOLERANCE = 0.02  # of the codes' spread: far above another device's rounding, far below another image


class GridModel(Classifier):
    """Called on [n, 3, image_size, image_size] images in [0, 1], it gives a list of each factor's logits.

    classes: {factor: its values}, in the order of the heads and of their logits.
    """

    def __init__(self, classes: Mapping[str, Sequence[str]], config: Config) -> None:
        super().__init__(list(map(len, classes.values())), config.width, factored=config.model == "factored")
        self.classes = {factor: tuple(values) for factor, values in classes.items()}
        self.image_size = config.image_size

    @torch.no_grad()
    def answer(self, images: Tensor) -> list[tuple[str, ...]]:
        """For each image, the value that each head names."""
        images, size = torch.as_tensor(images), self.image_size
        if images.shape[1:] != (3, size, size) or not images.is_floating_point():
            raise InputError(
                f"images must be [n, 3, {size}, {size}] floats in [0, 1], as in training, "
                f"but is {list(images.shape)} of {images.dtype}."
            )
        rows = self.read(images.to(next(self.parameters()))).tolist()
        return [
            tuple(values[k] for values, k in zip(self.classes.values(), row, strict=True)) for row in rows
        ]


def restore(run: Run) -> GridModel:
    # The other options may name files, which need not be here.
    options = {key: value for key, value in run.config.items() if key in _ARCHITECTURE}
    model = GridModel(_classes(run), Config.parse(options, str(run.path)))
    run.load_weights("model", model)
    return model


def inputs(run: Run, composition: str) -> tuple[None, Tensor]:
    """The images are rendered again from the seed, and checked against the recorded codes."""
    if run.config.get("data") != RENDERED or run.config.get("factors_file") is not None:
        raise InputError(f"{run.path} was trained on your own images, which a run folder does not keep.")
    grid = load_grid(Config.parse(run.config, str(run.path)))
    images, stored = grid.images(grid.recorded), run.codes(composition=composition).whole["features"]
    with torch.random.fork_rng(devices=[]):
        again = encode(restore(run), images[:_CHECKED_ROWS], "features")["features"].numpy()
    spread = np.linalg.norm(stored[:_CHECKED_ROWS] - stored.mean(axis=0))
    if len(images) != len(stored) or np.linalg.norm(again - stored[:_CHECKED_ROWS]) > _TOLERANCE * spread:
        raise InputError(
            f"{run.path} does not keep its images, and its seed gives others here than in training. "
            f"It was trained with torch {run.manifest.versions.get('torch')}; this is {torch.__version__}."
        )
    return None, images


def _classes(run: Run) -> Mapping[str, Sequence[str]]:
    evaluation = run.evaluation()
    if evaluation.names:
        return evaluation.names
    if run.config.get("data") == RENDERED:
        return LEVELS
    # Format 1 has no list of a table's values. They were sorted, so finding all of them is enough.
    weights, classes = run.state_dict("model"), {}
    for k, factor in enumerate(run.codes().part_names):
        values = {str(combination.ids[k]) for combination in evaluation.combinations}
        if run.config["novel"].startswith(f"{factor}="):
            values.add(run.config["novel"].removeprefix(f"{factor}="))
        count = len(weights[f"heads.{k}.bias"])
        if len(values) != count:
            raise InputError(
                f"{run.path} is in format 1, and names only {len(values)} of the {count} values of "
                f"{factor!r}, so its logits cannot be named. Train it again into an empty folder, or take "
                "the weights from state_dict('model')."
            )
        classes[factor] = sorted(values)
    return classes
