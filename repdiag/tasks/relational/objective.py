"""How the splitter is trained."""

import torch
from torch import Tensor
from torch.nn import functional as F

from repdiag.instrument.capture import capture
from repdiag.instrument.interventions.patch import patch
from repdiag.instrument.losses import he_loss, recombine_codes
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.networks import CLASS_WIDTH, Pipeline, Reader
from repdiag.tasks.relational.pairs import ANSWERED, PairSplit, statements

REGULARIZED_SITE = "splitter.out"
RECOMBINED_SITE = "splitter.latent"
_REGULARIZER_ROWS = 256  # five times the two codes' width, and a little more
_FIRST_SCALE = 0.2
_WEAVER_RATE = 0.1  # of the splitter's learning rate, when the weaver trains too


def splitter_stage(config: Config, split: PairSplit, pipeline: Pipeline, judge: Reader) -> Stage:
    device, true = pipeline.weaver.embedding.device, statements(config.relation)
    seen, recombinable = (
        torch.tensor([true[pair] for pair in pairs], device=device)
        for pairs in (split.seen, split.recombined())
    )
    unlabelled = recombinable if config.he_reg_pairs == "recombined" else seen
    targets = seen if config.recombine_into == "trained" else recombinable
    hidden = split.heldout if config.relation in ANSWERED else []  # not even this table has their answers
    rewarded = [statement for pair, statement in true.items() if pair not in hidden]
    holds = torch.zeros([10] * seen.shape[1])
    holds[tuple(zip(*rewarded, strict=True))] = 1
    holds = holds.flatten(1).to(device)  # for each first symbol, which of the others make a true statement

    def draw(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Some of the statements, and the codes of their pairs."""
        wanted = rows[torch.randint(len(rows), (count,), device=device)]
        return wanted, pipeline.weaver.code(wanted[:, :2])

    def judged(wanted: Tensor, codes: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The symbols' cross-entropy, and the probability that the statement is true."""
        # At full length a code draws one digit firmly, and a splitter that starts on a wrong one may find
        # no gradient out of it. So codes start short, and grow over the first half of training.
        class_scale = min(1.0, _FIRST_SCALE + (1 - _FIRST_SCALE) * 2 * step / config.steps)
        logits = pipeline.display.logits(judge, pipeline(codes, class_scale)).float()
        first, *others = logits.softmax(dim=-1).unbind(1)
        entropy, probability = F.cross_entropy(logits.flatten(0, 1), wanted.flatten()), first @ holds
        for symbol in others:  # sum each one out in turn
            probability = (probability.unflatten(1, (10, -1)) * symbol[..., None]).sum(dim=1)
        return entropy, probability.mean()

    def recombined(step: int) -> Tensor:
        """The task's loss on latents of seen pairs that were moved to other pairs, in the same styles."""
        count = config.batch_size
        _, codes = draw(seen, max(_REGULARIZER_ROWS, count))
        wanted, others = draw(targets, len(codes))
        others = torch.cat([others[..., :CLASS_WIDTH], codes[..., CLASS_WIDTH:]], dim=-1)
        with capture(pipeline, RECOMBINED_SITE, detach=False) as recorded:
            pipeline.splitter(codes)
        moved = recombine_codes(list(codes.unbind(1)), recorded[RECOMBINED_SITE], list(others.unbind(1)))
        with patch(pipeline, RECOMBINED_SITE, lambda _: moved[:count]):
            entropy, probability = judged(wanted[:count], codes[:count], step)
        return entropy - probability

    def loss(step: int) -> dict[str, Tensor]:
        entropy, probability = judged(*draw(seen, config.batch_size), step)
        terms, total = {"digit_loss": entropy, "relation_probability": probability}, entropy - probability
        if config.he_reg > 0:  # drawn last, so that the batch above is the same at every weight
            _, codes = draw(unlabelled, _REGULARIZER_ROWS)
            classes = pipeline.splitter(codes)[..., :CLASS_WIDTH].flatten(1)  # the code at REGULARIZED_SITE
            terms["he_loss"] = he_loss(list(codes.unbind(1)), classes)
            total = total + config.he_reg * terms["he_loss"]
        if config.recombine > 0:
            terms["recombination_loss"] = recombined(step)
            total = total + config.recombine * terms["recombination_loss"]
        return {"loss": total} | terms

    optimizer = AdamW(pipeline.splitter.parameters(), config.learning_rate)
    if config.train_weaver:
        # The embeddings and batch norm's statistics stay fixed, so the parts' codes keep their meaning.
        decoder = [
            p.requires_grad_() for name, p in pipeline.weaver.named_parameters() if name != "embedding"
        ]
        optimizer.groups.append((decoder, _WEAVER_RATE * config.learning_rate))
    return Stage("splitter", config.steps, pipeline, [Objective(optimizer, loss)])
