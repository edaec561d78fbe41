"""The forecast and the repair of a trained splitter."""

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import attempt
from repdiag.diagnostics.forecast import NO_ESTIMATE
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast
from repdiag.runs.evaluation import Evaluation, Gallery, finding
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.relational.networks import Pipeline, Reader
from repdiag.tasks.relational.objective import REGULARIZED_SITE
from repdiag.tasks.relational.pairs import PairSplit
from repdiag.tasks.relational.relations import ANSWERED, written

_TRAINED_STYLES = 16
_EXAMPLES = 6
_NAMED = "The input names the answer here, so agreement is close to accuracy by the judge."
_COMPUTED = "The answer is not in the input here, and a linear operator may not be able to compute it."


class _Judged(nn.Module):
    """A forecast reads the judge's `logits`. The displays are for the auditor, which only scores it."""

    def __init__(self, pipeline: Pipeline, judge: Reader) -> None:
        super().__init__()
        self.splitter, self.pipeline, self.judge = pipeline.splitter, pipeline, judge

    def forward(self, codes: Tensor) -> dict[str, Tensor]:
        displays = self.pipeline(codes)
        return {"logits": self.pipeline.display.logits(self.judge, displays), "displays": displays}


def evaluate(
    split: PairSplit, pipeline: Pipeline, judge: Reader, auditor: Reader, wanted: Tensor, codes: Tensor
) -> Evaluation:
    """`wanted` and `codes` are [pairs, samples, ...]: the statements and inputs that accuracy is of."""
    samples = wanted.shape[1]
    status = np.array([split.status(pair) for pair in split.pairs])[:, None].repeat(samples, axis=1)
    is_among_first = np.arange(samples) < _TRAINED_STYLES
    rows = (status == "heldout") | ((status == "seen") & is_among_first)
    mask = torch.from_numpy(rows)
    wanted, codes = wanted[mask.to(wanted.device)], codes[mask.to(codes.device)]
    heldout = status[rows] == "heldout"

    def read(displays: Tensor) -> Tensor:
        return pipeline.display.read(auditor, displays)

    result, notes = attempt(
        lambda: forecast(
            _Judged(pipeline, judge),
            Compositions(None, codes, wanted[:, :2], heldout=heldout),
            REGULARIZED_SITE,
            correct=lambda output: (read(output["displays"]) == wanted).all(dim=1),
            parts=list(codes.unbind(1)),
            batch_size=128,
        )
    )
    if result is None:
        return finding("note", text=f"{NO_ESTIMATE}. {notes[0]}")
    evaluation = forecast_evaluation(result)
    shown = failing_examples(result, _EXAMPLES).tolist()
    if not shown or not result.trusted:
        return evaluation
    chosen = np.flatnonzero(heldout)[shown].tolist()
    displays = [pipeline(codes[chosen]), result.repaired["displays"][shown].to(codes.device)]
    gallery = Gallery(
        "Failures and their repairs",
        "Held-out displays that the auditor misread, evenly spaced, and the same with the operator's class "
        f"codes. {_COMPUTED if split.relation in ANSWERED else _NAMED}",
        torch.cat(displays, dim=1).transpose(0, 1).cpu().numpy(),
        rows=["drawn", "repaired"],
        columns=[written(split.relation, symbols) for symbols in wanted[chosen].tolist()],
        notes=[[f"read {written(split.relation, s)}" for s in read(row).tolist()] for row in displays],
    )
    return evaluation + Evaluation(exhibits=[gallery])
