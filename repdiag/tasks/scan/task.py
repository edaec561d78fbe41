"""The scan task, as the shared loop sees it."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, attempt, some, warn
from repdiag.instrument.rules.rules import Rules
from repdiag.runs.evaluation import Evaluation, Measure, Plan, finding
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.scan.compositions import CodeReader, compositions, site_name, vocabulary_of
from repdiag.tasks.scan.config import Config, pieces
from repdiag.tasks.scan.evaluation import evaluate, recorded_answers
from repdiag.tasks.scan.files import checksum
from repdiag.tasks.scan.grammar import CONNECTIVES, Example
from repdiag.tasks.scan.live import names
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.regularizer import Regularizer
from repdiag.tasks.scan.rules import recombined, recombined_evaluation, rules_of
from repdiag.tasks.scan.splits import CommandSplit, check_combinations, make_split, with_noise
from repdiag.tasks.scan.tokens import IGNORED, Batches

_WARM_UP = 0.05  # of the steps
_CURRICULUM = 0.5
_NO_MODIFIERS = (
    "These inputs are not made of verbs and modifiers, so this task does not measure their codes. "
    "For HE on them, give diagnose the parts from find_rules(...).compositions."
)


class ScanTask:
    """The scan task's data, Transformer and training stage, with the codes and evaluation of a run."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config = config
        self.split = split = make_split(config)
        if config.grammar == "files":
            _check_files(split)
        check_combinations(split)
        self.fingerprint = checksum(split.train, split.test)
        self.vocabulary = vocabulary_of(split)
        self.recombined = recombined(config, split, self._rules) if config.recombine else []
        examples = with_noise(split.train + self.recombined, config.noise, config.seed)
        self.batches = Batches(examples, self.vocabulary, device)

        sizes = {"layers": config.layers, "width": config.width, "heads": config.heads}
        self.model = Transformer(self.vocabulary.size, len(self.vocabulary.actions), **sizes).to(device)
        self.model.freeze(pieces(config.freeze))
        self.model.ablate(pieces(config.ablate), in_training=config.ablate_when == "always")
        self.networks = {"transformer": self.model}
        self.reader = CodeReader(config, split, self.vocabulary, self.model)
        self.compositions = compositions(split, config.seed)
        self._regularizer = Regularizer(config, split, self.vocabulary, self.model) if config.he_reg else None

        optimizer = AdamW(self.model.parameters(), config.learning_rate, betas=(0.9, 0.98))
        objective = Objective(optimizer, self._loss, self._schedule, clip_norm=1.0)
        self.stage = Stage("transformer", config.steps, self.model, [objective])
        self.plan = _plan(config, split)

    @cached_property
    def _rules(self) -> Rules:
        return rules_of(self.split)

    def codes(self) -> dict[str, Codes]:
        config = self.config
        codes = {}
        for name, composition in self.compositions.items():
            readouts = [(layer, "separator") for layer in range(config.layers)]
            if name == config.he_composition:
                readouts.append((config.he_layer, config.he_pooling))
            codes[name] = self.reader.codes(composition, readouts)
        return codes

    def evaluate(self) -> Evaluation:
        sequences = [
            Example(whole, self.reader.actions(whole)) for whole in self.compositions["sequence"].wholes
        ]
        known = [example for example in sequences if example.actions]
        rules, notes = attempt(lambda: self._rules) if self.config.forecast else (None, ())
        evaluation = evaluate(self.config, self.split, self.vocabulary, self.model, known, rules)
        if rules is None and notes:  # the training set is past the limits
            evaluation += finding("warning", text=notes[0])
        if self.config.recombine:
            evaluation += recombined_evaluation(self.recombined, self.split)
        commands = self.compositions[self.config.he_composition].wholes
        recorded = [Example(command, self.reader.actions(command)) for command in commands]
        return evaluation + Evaluation(
            names=names(self.vocabulary, self.compositions),
            answers=recorded_answers(self.split, self.vocabulary, self.model, recorded, rules),
        )

    def _loss(self, step: int) -> dict[str, Tensor]:
        config = self.config
        share = step / (_CURRICULUM * config.steps) if config.curriculum else 1.0
        rows = self.batches.draw(step, config.batch_size, share)
        logits = self.model(rows.tokens, rows.positions, first=rows.first)
        targets = rows.targets[:, rows.first :]
        actions = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)
        if self._regularizer is None:
            return {"loss": actions}
        he = self._regularizer()
        return {"loss": actions + config.he_reg * he, "cross_entropy": actions, "he_loss": he}

    def _schedule(self, progress: float) -> float:
        """Linearly up, then linearly down."""
        return min(1.0, (progress + 1 / self.config.steps) / _WARM_UP, (1 - progress) / (1 - _WARM_UP))


def build(config: Config, device: torch.device) -> ScanTask:
    return ScanTask(config, device)


def _plan(config: Config, split: CommandSplit) -> Plan:
    site = site_name(config.he_layer, "separator")
    also = {f"he_{name}": Measure(composition=name, site=site) for name in ("modifier", "sequence")}
    untouched = [layer for layer in range(config.layers) if layer not in config.he_reg_layers]
    if untouched:
        also["he_untouched"] = Measure(composition="modifier", site=site_name(untouched[-1], "separator"))
    headline = Measure(
        composition=config.he_composition,
        site=site_name(config.he_layer, config.he_pooling),
        holdout=config.he_holdout,
    )
    operators = tuple(name for name in dict.fromkeys(config.he_operators) if name != "linear")
    reason = "" if split.has_modifiers() else _NO_MODIFIERS
    return Plan(he=headline, also=also, operators=operators, no_composition=reason)


def _check_files(split: CommandSplit) -> None:
    if not split.pairs("seen"):
        raise InputError(
            "No training command has a clause of two or more words, so there is no composition to measure. "
            f"A clause is a verb and its modifier; {', '.join(map(repr, CONNECTIVES))} join clauses."
        )
    new = sorted(_tokens(split.test) - _tokens(split.train))
    if new:
        listed = some(list(map(repr, new)), 8)
        warn([f"The test file has words or actions that the training file lacks: {listed}."])


def _tokens(examples: list[Example]) -> set[str]:
    """Every word and action in the examples."""
    tokens: set[str] = set()
    for command, actions in examples:
        tokens.update(command, actions)
    return tokens
