"""The forecast and the repair of a trained splitter."""

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import attempt
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast
from repdiag.runs.evaluation import Evaluation, Gallery
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.relational.networks import Pipeline, Reader
from repdiag.tasks.relational.objective import REGULARIZED_SITE
from repdiag.tasks.relational.pairs import PairSplit, name

_TRAINED_STYLES = 16
_EXAMPLES = 6


class _Judged(nn.Module):
    """A forecast reads the judge's `logits`. The displays are for the auditor, which only scores it."""

    def __init__(self, pipeline: Pipeline, judge: Reader) -> None:
        super().__init__()
        self.splitter, self.pipeline, self.judge = pipeline.splitter, pipeline, judge

    def forward(self, codes: Tensor) -> dict[str, Tensor]:
        displays = self.pipeline(codes)
        return {"logits": self.judge(displays), "displays": displays}


def evaluate(
    split: PairSplit, pipeline: Pipeline, judge: Reader, auditor: Reader, digits: Tensor, codes: Tensor
) -> Evaluation:
    """`digits` and `codes` are [pairs, samples, 2, ...]: the rows on which accuracy is measured."""
    status = np.array([split.status(pair) for pair in split.pairs])[:, None].repeat(digits.shape[1], axis=1)
    rows = (status == "heldout") | ((status == "seen") & (np.arange(digits.shape[1]) < _TRAINED_STYLES))
    digits, codes = (values[torch.from_numpy(rows).to(values.device)] for values in (digits, codes))
    heldout = status[rows] == "heldout"

    def read(displays: Tensor) -> Tensor:
        return torch.cat([auditor(block).argmax(dim=-1) for block in displays.split(128)])

    result, notes = attempt(
        lambda: forecast(
            _Judged(pipeline, judge),
            Compositions(None, codes, digits, heldout=heldout),
            REGULARIZED_SITE,
            correct=lambda output: (read(output["displays"]) == digits).all(dim=1),
            parts=list(codes.unbind(1)),
            batch_size=128,
        )
    )
    if result is None:
        return Evaluation({}, sentences=[f"There is no forecast. {notes[0]}"])
    found = forecast_evaluation(result, REGULARIZED_SITE)
    if not len(shown := failing_examples(result, _EXAMPLES).tolist()):
        return found
    chosen = np.flatnonzero(heldout)[shown].tolist()
    displays = [pipeline(codes[chosen]), result.repaired["displays"][shown]]
    gallery = Gallery(
        "Failures and their repairs",
        "Held-out displays that the auditor misread, evenly spaced, and the same with the operator's class "
        "codes. The input names the answer here, so agreement is close to accuracy by the judge.",
        torch.cat(displays, dim=1).transpose(0, 1).cpu().numpy(),
        rows=["drawn", "repaired"],
        columns=[name((x, y)) for x, y in digits[chosen].tolist()],
        notes=[[f"read {x}, {y}" for x, y in read(row).tolist()] for row in displays],
    )
    return found + Evaluation({}, exhibits=[gallery])
