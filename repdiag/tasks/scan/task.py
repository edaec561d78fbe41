"""The scan task, as the shared loop sees it."""

from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, some, warn
from repdiag.core.progress import working
from repdiag.runs.evaluation import Evaluation, Measure, Plan, finding
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.scan.compositions import compositions, read_codes, site_name
from repdiag.tasks.scan.config import Config, heads_of
from repdiag.tasks.scan.evaluation import evaluate
from repdiag.tasks.scan.files import checksum
from repdiag.tasks.scan.grammar import CONNECTIVES
from repdiag.tasks.scan.live import names
from repdiag.tasks.scan.model import IGNORED, Transformer, Vocabulary
from repdiag.tasks.scan.splits import CommandSplit, make_split, recombined, with_noise
from repdiag.tasks.scan.training import Batches, Regularizer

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
        if not split.is_mini:  # which holds out only new combinations, or more clauses
            check_split(split)
        self.fingerprint = checksum(split.train, split.test)
        self.vocabulary = Vocabulary.of(split)
        self.recombined = recombined(config, split) if config.recombine else []
        examples = with_noise(split.train + self.recombined, config.noise, config.seed)
        self.batches = Batches(examples, self.vocabulary, device)

        self.model = Transformer(self.vocabulary, config).to(device)
        for layer in range(config.layers):
            for head in heads_of(layer, config.freeze):
                self.model.layer(layer).freeze(head)
        self.networks = {"transformer": self.model}
        self.compositions = compositions(split, config.seed)
        self._regularizer = Regularizer(config, split, self.model) if config.he_reg else None

        optimizer = AdamW(self.model.parameters(), config.learning_rate, betas=(0.9, 0.98))
        objective = Objective(optimizer, self._loss, self._schedule, clip_norm=1.0)
        self.stage = Stage("transformer", config.steps, self.model, [objective])
        self.plan = _plan(config, split)

    def codes(self) -> dict[str, Codes]:
        config = self.config
        codes = {}
        for name, composition in self.compositions.items():
            readouts = [(layer, "separator") for layer in range(config.layers)]
            if name == config.he_composition:
                readouts.append((config.he_layer, config.he_pooling))
            codes[name] = read_codes(self.model, self.split, composition, readouts)
        return codes

    def evaluate(self) -> Evaluation:
        config, split = self.config, self.split
        with working("Evaluating"):
            evaluation = evaluate(config, split, self.model, self.compositions[config.he_composition].whole)
        if config.recombine:  # no test file is read to make new pairs, but they can be test pairs anyway
            made = set(self.recombined).intersection(split.test)
            evaluation.outcomes["recombined_heldout"] = len(made) / len(split.test)
            evaluation += finding("scan_recombined", count=len(self.recombined))
        return evaluation + Evaluation(names=names(self.vocabulary, self.compositions))

    def _loss(self, step: int) -> dict[str, Tensor]:
        config = self.config
        share = step / (_CURRICULUM * config.steps) if config.curriculum else 1.0
        rows = self.batches.draw(step, config.batch_size, share)
        logits = self.model(rows.tokens, first=rows.first)
        targets = rows.targets[:, rows.first :]
        actions = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)
        if self._regularizer is None:
            return {"loss": actions}
        he = self._regularizer()
        return {"loss": actions + config.he_reg * he, "cross_entropy": actions, "he_loss": he}

    def _schedule(self, progress: float) -> float:
        """Linearly up, then linearly down."""
        return min(1.0, (progress + 1 / self.config.steps) / _WARM_UP, (1 - progress) / (1 - _WARM_UP))


build = ScanTask


def _plan(config: Config, split: CommandSplit) -> Plan:
    site = site_name(config.he_layer)
    also = {f"he_{name}": Measure(composition=name, site=site) for name in ("modifier", "sequence")}
    untouched = [layer for layer in range(config.layers) if layer not in config.he_reg_layers]
    if untouched:
        also["he_untouched"] = Measure(composition="modifier", site=site_name(untouched[-1]))
    headline = Measure(
        composition=config.he_composition,
        site=site_name(config.he_layer, config.he_pooling),
        holdout=config.he_holdout,
    )
    operators = tuple(name for name in dict.fromkeys(config.he_operators) if name != "linear")
    reason = "" if split.has_modifiers() else _NO_MODIFIERS
    return Plan(he=headline, also=also, operators=operators, no_composition=reason)


def check_split(split: CommandSplit) -> None:
    """Warn if the test side has something else than new combinations of what training has."""
    if not split.pairs("seen"):
        raise InputError(
            "No training command has a clause of two or more words, so there is no composition to measure. "
            f"A clause is a verb and its modifier; {', '.join(map(repr, CONNECTIVES))} join clauses."
        )
    trained_tokens, tested_tokens = (set().union(*chain(*side)) for side in (split.train, split.test))
    if new := sorted(tested_tokens - trained_tokens):
        listed = some(list(map(repr, new)), 8)
        warn([f"The test file has words or actions that the training file lacks: {listed}."])
    for slot, role in enumerate(("verb", "modifier")):
        trained, tested = ({pair[slot] for pair in split.pairs(status)} for status in ("seen", "heldout"))
        if split.has_modifiers() and (new := sorted(tested - trained)):
            warn([f"Held-out pairs test a new {role}, and not only a new combination: {some(new)}."])
