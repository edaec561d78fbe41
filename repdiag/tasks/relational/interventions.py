"""What the splitter draws when an operator's prediction replaces its class codes."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import attempt
from repdiag.diagnostics.forecast import NO_ESTIMATE
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast
from repdiag.instrument.interventions.interchange import causal_he
from repdiag.runs.evaluation import Evaluation, Gallery, Table, finding
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.relational.accuracy import Trial
from repdiag.tasks.relational.objective import REGULARIZED_SITE
from repdiag.tasks.relational.pairs import ANSWERED

_CAUSAL_STYLES = 8
_TRAINED_STYLES = 16
_EXAMPLES = 6
_NAMED = "The input names the answer here, so agreement is close to accuracy by the judge."
_COMPUTED = "The answer is not in the input here, and a linear operator may not be able to compute it."


def causal_test(trial: Trial) -> Evaluation:
    """How much accuracy survives that, on the pairs that are not held out."""
    kept = np.flatnonzero(trial.status != "heldout").tolist()
    wanted = trial.wanted[kept, :_CAUSAL_STYLES].flatten(0, 1)
    codes = trial.codes[kept, :_CAUSAL_STYLES].flatten(0, 1)

    def exact(outputs: Tensor) -> Tensor:
        return (trial.read(outputs) == wanted).all(dim=1).float()

    parts = list(codes.unbind(1))
    test, warnings = attempt(
        lambda: causal_he(_splitter(trial), codes, REGULARIZED_SITE, parts, groups=wanted[:, :2], score=exact)
    )
    title = "Causal test of HE"
    if test is None:
        table = Table(title, "", [{"result": warning} for warning in warnings], "he")
        return Evaluation(diagnostics={"causal_survival": np.nan}, exhibits=[table])
    sources = {"the splitter's own": test.original, "the operator's": test.patched, "the mean": test.baseline}
    rows = [{"class codes": source, "exact accuracy": f"{value:.1%}"} for source, value in sources.items()]
    caption = (
        "On pairs that are not held out, the splitter's output is replaced by the prediction of a linear "
        "operator fitted without that pair."
    )
    if test.survival is not None and test.survival <= 0:
        caption += " The operator's codes draw no better than the mean code."
    elif test.survival is not None:
        caption += f" {test.survival:.0%} of the accuracy above that of the mean code survives"
        caption += ": the operator's codes draw better than the splitter's." if test.survival > 1 else "."
    return Evaluation(
        diagnostics={"causal_survival": np.nan if test.survival is None else test.survival},
        exhibits=[Table(title, " ".join([caption, *warnings]), rows, "he")],
    )


def forecast_and_repair(trial: Trial) -> Evaluation:
    """The forecast for the held-out pairs. It reads the judge's decisions, and the auditor only scores it."""
    relation, samples = trial.split.relation, trial.wanted.shape[1]
    status = trial.status[:, None].repeat(samples, axis=1)
    is_among_first = np.arange(samples) < _TRAINED_STYLES
    rows = np.flatnonzero((status == "heldout") | ((status == "seen") & is_among_first)).tolist()
    wanted, codes = trial.wanted.flatten(0, 1)[rows], trial.codes.flatten(0, 1)[rows]
    heldout = status.ravel()[rows] == "heldout"

    result, notes = attempt(
        lambda: forecast(
            _splitter(trial),
            Compositions(None, codes, wanted[:, :2], heldout=heldout),
            REGULARIZED_SITE,
            correct=lambda outputs: (trial.read(outputs) == wanted).all(dim=1),
            logits=lambda outputs: trial.logits(outputs, trial.judge)[0],
            parts=list(codes.unbind(1)),
        )
    )
    if result is None:
        return finding("note", text=f"{NO_ESTIMATE}. {notes[0]}")
    evaluation = forecast_evaluation(result)
    shown = failing_examples(result, _EXAMPLES).tolist()
    if not shown or not result.trusted:
        return evaluation
    chosen = np.flatnonzero(heldout)[shown].tolist()
    versions = [trial.pipeline.splitter(codes[chosen]), result.repaired[shown].to(codes.device)]
    gallery = Gallery(
        "Failures and their repairs",
        "Held-out displays that the auditor misread, evenly spaced, and the same with the operator's class "
        f"codes. {_COMPUTED if relation in ANSWERED else _NAMED}",
        torch.stack([trial.pipeline.weave(outputs)[:, 0] for outputs in versions]).cpu().numpy(),
        rows=["drawn", "repaired"],
        columns=trial.texts(wanted[chosen]),
        notes=[trial.texts(trial.read(outputs), "read ") for outputs in versions],
    )
    return evaluation + Evaluation(exhibits=[gallery])


def _splitter(trial: Trial) -> nn.Module:
    """The splitter alone, under its name in the pipeline. The trial does the drawing and the reading."""
    return nn.Sequential(OrderedDict(splitter=trial.pipeline.splitter))
