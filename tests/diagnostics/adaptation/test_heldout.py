"""The adaptation that `forecast`, `diagnose` and `Tracker` make of a model whose right answers are known."""

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag.diagnostics.adaptation.heldout import rows_for_adapt

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


class NearestTrained(nn.Module):
    """Answers with the nearest trained combination, so it is never right on another. It calls red 0."""

    def __init__(self, world, heads):
        super().__init__()
        self.code, self.heads = nn.Identity(), heads
        self.unused = nn.Parameter(torch.zeros(1))
        self.means = torch.tensor(world.codes).float().reshape(18, -1, 24).mean(dim=1)
        self.classes = torch.tensor(world.groups.apply(lambda column: column.factorize()[0]).to_numpy()[::12])

    def forward(self, inputs):
        nearest = self.classes[torch.cdist(self.code(inputs), self.means).argmin(dim=1)]
        return 5.0 * nn.functional.one_hot(nearest[:, self.heads], 6)


@pytest.fixture(scope="module")
def data(world):
    return repdiag.Compositions(None, torch.tensor(world.new).float(), world.truth, heldout=~world.trained)


def test_a_forecast_shows_the_adaptation_first_and_reads_no_held_out_id(world, data):
    model = NearestTrained(world, [1, 0])
    result = repdiag.forecast(model, data, "code")
    assert result.adaptation.answers.equals(world.truth[~world.trained])
    assert result.adaptation.accuracy < 0.01
    assert repr(result).startswith("Adaptation(accuracy=")
    assert result._repr_html_().index("Adaptation") < result._repr_html_().index("Forecast")

    hidden = world.truth.copy()
    hidden.loc[~world.trained] = [9, "unknown"]
    blind = repdiag.Compositions(None, data.whole, hidden, heldout=data.heldout)
    assert repdiag.forecast(model, blind, "code").adaptation.by_row.equals(result.adaptation.by_row)


def test_a_saved_diagnosis_has_the_columns_and_keeps_the_user_s_outcome_primary(
    world, data, tmp_path, blank_figures
):
    diagnosis = repdiag.diagnose(NearestTrained(world, [0, 1]), data, "code", probes=False)
    assert diagnosis.adaptation.accuracy < 0.01
    for _ in range(2):
        run = diagnosis.save(tmp_path, outcomes={"f1": 0.3})
    analysis = repdiag.analyze(run)
    outcomes = analysis.summary["outcomes"]
    assert (outcomes["adapted_exact"], outcomes["adapted_seen_exact"], outcomes["f1"]) == (1, 1, 0.3)
    assert analysis.summary["diagnostics"]["adapted_estimate"] < 0.01
    assert "rises from 0" in " ".join(analysis.sentences)
    assert repdiag.runs.reader.Run(tmp_path).plan.primary == ("f1",)


def test_a_tracker_scores_a_single_head_on_its_own_factor(world, data, tmp_path):
    model = NearestTrained(world, [0])
    tracker = repdiag.Tracker(model, data, "code", out=tmp_path, probes=False)
    tracker.record(0)
    tracker.finish()
    evaluation = repdiag.runs.reader.Run(tmp_path).evaluation()
    right = model(data.whole).argmax(dim=-1)[:, 0].numpy() == world.truth["digit"]
    assert 0.2 < right[~world.trained].mean() < 0.8
    assert evaluation.diagnostics["adapted_estimate"] == pytest.approx(right[~world.trained].mean(), abs=0.01)
    assert evaluation.outcomes["adapted_exact"] == 1
    assert evaluation.answers.correct == right.tolist()


def test_bare_codes_are_adapted_without_an_estimate(world):
    parts = [np.eye(6)[column.factorize()[0]] for _, column in world.truth.items()]
    codes = repdiag.Codes(parts, world.new, world.truth, heldout=~world.trained)
    adaptation = repdiag.diagnose(codes, probes=False).adaptation
    assert adaptation.accuracy is None
    assert adaptation.answers["colour"].tolist() == world.truth["colour"][~world.trained].tolist()


def test_decisions_that_name_no_factor_are_no_answers(world):
    ids, digits = world.truth.to_numpy(), world.truth[["digit"]].to_numpy()
    assert rows_for_adapt(world.new, ids, ~world.trained, decisions=digits % 2).answers is None
    assert rows_for_adapt(world.new, ids, ~world.trained, decisions=np.c_[digits, digits]).answers is None
    answers = rows_for_adapt(
        world.new, ids, ~world.trained, decisions=np.where(world.trained, 5 - digits.T, 7).T
    ).answers
    assert answers[0].tolist() == np.where(world.trained, digits.ravel(), 6).tolist()


def test_a_head_that_depends_on_both_parts_is_not_taken_to_name_one(world):
    negated = (world.truth["digit"] < 2) & (world.truth["colour"] == "yellow")
    decisions = np.where(negated, 5 - world.truth["digit"], world.truth["digit"])[:, None]
    assert (
        rows_for_adapt(world.new, world.truth.to_numpy(), ~world.trained, decisions=decisions).answers is None
    )
