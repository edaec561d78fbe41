"""The grid task, as the shared loop sees it."""

import torch

from repdiag.core.codes import Codes
from repdiag.core.errors import collecting
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.training.devices import seeded
from repdiag.tasks.grid import accuracy, audits
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import as_images, load_grid
from repdiag.tasks.grid.models import Classifier
from repdiag.tasks.grid.training import Augment, model_stage, train_reader

_SPECTRUM_IMAGES = 96


class GridTask:
    """The grid task's data, classifier and training stage, with the codes and evaluation of a run."""

    plan = Plan(
        he=Measure(composition="cell", site="code"),
        also={"he_untouched": Measure(composition="cell", site="features")},
    )

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config = config
        self.grid = grid = load_grid(config, device)
        is_factored = config.model == "factored"
        self.model = Classifier(grid.table.sizes, config.width, factored=is_factored).to(device)
        self.augment = Augment(config.flip, config.shift, config.hue_jitter)
        self.stage = model_stage(self.model, grid, self.augment, config)
        self.networks = {"model": self.model}
        if self.augment.describe():
            with seeded(device, config.seed, "reader"):
                self.networks["reader"] = Classifier(grid.table.sizes, config.width, factored=True).to(device)
        self.fingerprint = grid.fingerprint

    def codes(self) -> dict[str, Codes]:
        return {"cell": accuracy.observe(self.model, self.grid, self.grid.recorded)[0]}

    def evaluate(self) -> Evaluation:
        model, grid, config = self.model, self.grid, self.config
        with collecting():  # each part puts its warnings in the report
            evaluation = accuracy.evaluate(model, grid, config)
            if config.forecast:
                evaluation += accuracy.estimate(model, grid)
            else:
                evaluation += Evaluation(answers=accuracy.recorded_answers(model, grid))
            if "reader" in self.networks:
                train_reader(self.networks["reader"], grid, config)
                evaluation += audits.leaks(self.networks["reader"], grid, self.augment, config.seed)
            for audit in (audits.cue_conflict, audits.frequencies, audits.sensitivity):
                evaluation += audit(model, grid)
        shown = as_images(grid.pixels[grid.tests(_SPECTRUM_IMAGES, "seen")]).numpy()
        names = dict(zip(grid.table.names, map(list, grid.table.levels), strict=True))
        return evaluation + Evaluation(images={"inputs": shown}, names=names)


build = GridTask
