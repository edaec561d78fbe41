"""The relational task, as the shared loop sees it."""

import torch
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.instrument.capture import capture
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Evaluation, Measure, Plan
from repdiag.runs.training.devices import seeded
from repdiag.tasks.relational import evaluation
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits, load_digits
from repdiag.tasks.relational.networks import Pipeline, Reader, Splitter, Weaver
from repdiag.tasks.relational.objective import REGULARIZED_SITE, splitter_stage
from repdiag.tasks.relational.readers import trained_reader
from repdiag.tasks.relational.relations import statements, written
from repdiag.tasks.relational.teachers import trained_weaver

_COMPOSITION = "pair"
_SITES = ("splitter.encoder", "splitter.latent", "splitter.decoder", "splitter.out", "weaver.hidden")
_JUDGE_SITE = "judge.features"
_STYLES_RECORDED = 12


class Relational:
    """The relational task's networks and training stage, with the codes and evaluation of a run."""

    plan = Plan(
        he=Measure(composition=_COMPOSITION, site=REGULARIZED_SITE),
        also={
            "he_latent": Measure(composition=_COMPOSITION, site="splitter.latent"),
            "he_untouched": Measure(composition=_COMPOSITION, site=_JUDGE_SITE),
        },
    )

    def __init__(
        self, config: Config, digits: Digits, weaver: Weaver, judge: Reader, auditor: Reader
    ) -> None:
        self.config, self.digits, self.judge, self.auditor = config, digits, judge, auditor
        self.device = weaver.embedding.device
        self.split = config.make_split()
        with seeded(self.device, config.seed, "splitter"):
            splitter = Splitter(config.splitter == "factored", config.relation)
        self.pipeline = Pipeline(splitter, weaver, config.relation).to(self.device)
        self.stage = splitter_stage(config, self.split, self.pipeline, judge)
        self.networks = {"splitter": splitter, "weaver": weaver, "judge": judge, "auditor": auditor}
        self.fingerprint = digits.fingerprint

    def every_pair(self, styles: int) -> tuple[Tensor, Tensor, Tensor]:
        """The statements, their pairs' codes and a held-out mask, in `styles` consecutive rows for each."""
        true = list(statements(self.config.relation).values())
        wanted = torch.tensor(true, device=self.device).repeat_interleave(styles, dim=0)
        heldout = torch.tensor([pair in self.split.heldout for pair in self.split.pairs])
        return wanted, self.pipeline.weaver.code(wanted[:, :2]), heldout.repeat_interleave(styles)

    def codes(self) -> dict[str, Codes]:
        wanted, codes, heldout = self.every_pair(_STYLES_RECORDED)
        with capture(self.pipeline, _SITES) as drawing, capture(self.judge, ["features"]) as reading:
            for block in codes.split(evaluation.ROWS_AT_ONCE):
                self.judge(self.pipeline(block))
        # The weaver and the judge take a display's digits in turn; its code is theirs side by side.
        sites = {**drawing, _JUDGE_SITE: reading["features"]}
        digits = wanted[:, :2]
        left, right = digits.unbind(1)
        labels = {"left": left, "right": right, "difference": (left - right).float()}
        if self.config.relation == "compare":
            labels["sign"] = wanted[:, 2]
        recorded = Codes(
            list(codes.unbind(1)),
            {site: values.reshape(len(digits), -1) for site, values in sites.items()},
            digits,
            labels=labels,
            heldout=heldout,
            part_names=("left", "right"),
        )
        return {_COMPOSITION: recorded}

    def evaluate(self) -> Evaluation:
        wanted, codes, _ = self.every_pair(self.config.samples)
        trial = evaluation.Trial(
            self.config, self.split, self.pipeline, self.judge, self.auditor, self.digits
        )
        return evaluation.evaluate(trial, wanted, codes) + Evaluation(answers=self._answers())

    def _answers(self) -> Answers:
        """What the auditor reads in the display of each recorded row."""
        # Codes are recorded under this seed, so these are the recorded rows' own styles.
        with seeded(self.device, self.config.seed, "codes"):
            wanted, codes, _ = self.every_pair(_STYLES_RECORDED)
        displays = torch.cat([self.pipeline(block) for block in codes.split(evaluation.ROWS_AT_ONCE)])
        read = self.pipeline.display.read(self.auditor, displays)
        relation = self.config.relation
        return row_answers(
            len(wanted),
            answers=[written(relation, symbols) for symbols in read.tolist()],
            truth=[written(relation, symbols) for symbols in wanted.tolist()],
        )


def build(config: Config, device: torch.device) -> Relational:
    digits = load_digits(config.data, config.data_dir, device)
    judge, auditor = (trained_reader(name, config, digits, device) for name in ("judge", "auditor"))
    return Relational(config, digits, trained_weaver(config, digits, device), judge, auditor)
