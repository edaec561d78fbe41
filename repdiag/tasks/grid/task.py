"""The grid task, as the shared loop sees it."""

import torch

from repdiag.core.codes import Codes
from repdiag.core.errors import collecting
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.tasks.grid import accuracy, audit, cues, forecast
from repdiag.tasks.grid.augment import Augment
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import load_grid
from repdiag.tasks.grid.models import Classifier
from repdiag.tasks.grid.training import model_stage, new_reader, train_reader

_SPECTRUM_IMAGES = 96


class GridTask:
    """The grid task's data, classifier and training stage, with the codes and evaluation of a run."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        self.grid = grid = load_grid(config)
        classes = [len(levels) for levels in grid.table.levels]
        self.model = Classifier(classes, config.width, factored=config.model == "factored").to(device)
        self.augment = Augment(config.flip, config.shift, config.hue_jitter)
        self.stage = model_stage(self.model, grid, self.augment, config, device)
        self.networks = {"model": self.model}
        if self.augment.describe():
            self.networks["reader"] = new_reader(grid, config, device)
        self.fingerprint = grid.fingerprint
        self.plan = Plan(
            he=Measure(composition="cell", site="code"),
            also={"he_untouched": Measure(composition="cell", site="features")},
        )

    def codes(self) -> dict[str, Codes]:
        return {"cell": forecast.observe(self.model, self.grid, self.grid.recorded)}

    def evaluate(self) -> Evaluation:
        grid, device = self.grid, self.device
        with collecting():  # each part puts its warnings in the report
            evaluation = accuracy.evaluate(self.model, grid, self.config, device)
            if self.config.forecast:
                evaluation += forecast.evaluate(self.model, grid)
            else:
                evaluation += Evaluation(answers=forecast.recorded_answers(self.model, grid))
            reader = self.networks.get("reader")
            if reader is not None:
                train_reader(reader, grid, self.config, device)
                evaluation += audit.evaluate(reader, grid, self.augment, self.config.seed, device)
            evaluation += cues.cue_conflict(self.model, grid, device) + cues.frequencies(
                self.model, grid, device
            )
            evaluation += cues.sensitivity(self.model, grid, device)
        shown = grid.sample(grid.test & grid.within("seen"), _SPECTRUM_IMAGES)
        names = dict(zip(grid.table.names, map(list, grid.table.levels), strict=True))
        return evaluation + Evaluation(images={"inputs": grid.images(shown).numpy()}, names=names)


def build(config: Config, device: torch.device) -> GridTask:
    return GridTask(config, device)
