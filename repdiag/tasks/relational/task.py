"""The relational task, as the shared loop sees it."""

import torch
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.instrument.capture import capture
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.training.devices import seeded
from repdiag.tasks.relational import accuracy, frozen, interventions
from repdiag.tasks.relational.accuracy import Trial
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits
from repdiag.tasks.relational.display import slots
from repdiag.tasks.relational.networks import ROWS_AT_ONCE, Pipeline, Reader, Splitter, Weaver
from repdiag.tasks.relational.objective import REGULARIZED_SITE, splitter_stage
from repdiag.tasks.relational.pairs import statements
from repdiag.tasks.relational.pretraining import trained_reader, trained_weaver

_COMPOSITION = "pair"
_SITES = ("splitter.encoder", "splitter.latent", "splitter.decoder", "splitter.out", "weaver.hidden")
_JUDGE_SITE = "judge.features"
_STYLES_RECORDED = 12
_NOISY_STYLES = 8
_OWN_DIGITS = 1000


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

    def every_pair(self, styles: int) -> tuple[Tensor, Tensor]:
        """The statements and their pairs' codes, in `styles` consecutive rows for each."""
        true = list(statements(self.config.relation).values())
        wanted = torch.tensor(true, device=self.device).repeat_interleave(styles, dim=0)
        return wanted, self.pipeline.weaver.code(wanted[:, :2])

    def codes(self) -> dict[str, Codes]:
        wanted, codes = self.every_pair(_STYLES_RECORDED)
        with capture(self.pipeline, _SITES) as drawing, capture(self.judge, ["features"]) as reading:
            for block in codes.split(ROWS_AT_ONCE):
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
            heldout=[tuple(pair) in self.split.heldout for pair in digits.tolist()],
            part_names=("left", "right"),
        )
        return {_COMPOSITION: recorded}

    def trial(self) -> Trial:
        """Every pair in `samples` new styles."""
        samples = self.config.samples
        wanted, codes = (rows.unflatten(0, (-1, samples)) for rows in self.every_pair(samples))
        return Trial(self.split, self.pipeline, self.judge, self.auditor, wanted.cpu(), codes)

    def evaluate(self) -> Evaluation:
        config, weaver, trial = self.config, self.pipeline.weaver, self.trial()
        labels = torch.arange(_OWN_DIGITS, device=self.device) % 10
        own = torch.cat([weaver(block) for block in weaver.code(labels).split(ROWS_AT_ONCE)])
        seen = trial.codes[torch.from_numpy(trial.status == "seen").to(self.device), :_NOISY_STYLES]

        of_frozen = frozen.evaluate(self.judge, self.auditor, own, labels, self.digits.unseen)
        evaluation = accuracy.evaluate(trial, self.digits.unseen, config.seed, of_frozen.outcomes)
        evaluation += interventions.causal_test(trial) + of_frozen
        if config.forecast:
            evaluation += interventions.forecast_and_repair(trial)
        evaluation += frozen.sensitivity(self.judge, slots(self.pipeline(seen.flatten(0, 1))))
        evaluation += frozen.topology(own, labels, self.digits, config.blur)

        with seeded(self.device, config.seed, "codes"):  # as when codes are recorded, for the same styles
            wanted, codes = self.every_pair(_STYLES_RECORDED)
        read = trial.read(self.pipeline.splitter(codes))
        answers = row_answers(len(read), answers=trial.texts(read), truth=trial.texts(wanted))
        return evaluation + Evaluation(answers=answers)


def build(config: Config, device: torch.device) -> Relational:
    digits = Digits(config.data, config.data_dir, device)
    judge, auditor = (trained_reader(name, config, digits, device) for name in ("judge", "auditor"))
    return Relational(config, digits, trained_weaver(config, digits, device), judge, auditor)
