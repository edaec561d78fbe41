"""A diagnosis of generated answers sets row error against the parts alone, and shows its counts."""

import numpy as np
import pytest
from playwright.sync_api import expect

from repdiag import Codes, analyze
from repdiag.runs.evaluation import Measure, Plan, finding
from repdiag.runs.summary import Record
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.evaluation import evaluate_answers
from repdiag.workflows.pretrained.measuring import _parts_baseline

IDS = np.array([(a, b) for a in range(10) for b in range(10, 40)]).repeat(2, axis=0)
RANDOM = np.random.default_rng(0).random(len(IDS))


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize(
    ("right", "said"),
    [
        (IDS[:, 0] < 5, ["not shown to beat knowing the parts alone", "reach 1.00", "follow single values"]),
        (
            RANDOM < 0.5,
            ["adds to the model's own sequence probability.", "next: confirm it on another table"],
        ),
        (
            RANDOM < 0.04,
            ["may add to the model's own sequence probability, on only", "next: get more answers"],
        ),
    ],
    ids=["failures of one part", "failures of no part", "few right answers"],
)
def test_row_error_is_credited_only_with_what_the_parts_do_not_tell(
    right, said, tmp_path, open_tab, blank_figures
):
    rng, parts = np.random.default_rng(1), [np.eye(40)[column] for column in IDS.T]
    whole = np.hstack(parts) @ rng.normal(size=(80, 4)) + rng.normal(0, 0.1, (len(IDS), 4))
    codes = Codes(parts, whole, IDS, confidence=rng.random(len(IDS)), correct=right)
    plan = Plan(he=Measure(composition="whole", site="codes"))
    taken = {("row_error", plan.he, 1): [Record(result=rng.normal(3.0 * ~right))]}
    engine = Engine(lambda *_: codes, plan, taken=taken)
    evaluation = finding("pretrained", choices=[], warnings=[], has_heldout=False, can_answer=False)
    evaluation += _parts_baseline(engine) + evaluate_answers(engine, 1, None, "sequence_probability")

    tab = open_tab(analyze(write_codes_run(tmp_path, codes, plan, derived=lambda: (evaluation, ()))).report)
    scoring = ~engine.take(plan.he, 1, ["failure_signals"])[0].result.choosing
    counts = f"rest on {right[scoring].sum()} right and {(~right[scoring]).sum()} wrong answers"
    for phrase in (*said, counts):
        expect(tab.get_by_text(phrase)).to_be_visible()
