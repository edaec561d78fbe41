import dataclasses
import itertools
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import repdiag
from repdiag import Compositions, InputError, RepdiagWarning
from repdiag.runs.forecasts import forecast_evaluation

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
IDS = torch.tensor(list(itertools.product(range(6), repeat=2))).repeat_interleave(5, dim=0)
HELDOUT = IDS[:, 0] == IDS[:, 1]
PLANTED = HELDOUT & (IDS[:, 0] < 3) & (torch.arange(len(IDS)) % 5 < 3)


class Planted(nn.Module):
    """Inputs are two one-hots and a flag. The flag pushes the code a little, over a boundary of the heads."""

    def __init__(self, scrambled=False, bypass=0.0):
        super().__init__()
        self.code, self.idle, self.bypass = nn.Identity(), nn.Identity(), bypass
        self.table = torch.eye(36)[torch.randperm(36, generator=torch.Generator().manual_seed(0))]
        self.scrambled = scrambled

    def forward(self, x):
        self.idle(x)
        first, second, flag = x.split([6, 6, 1], dim=1)
        if self.scrambled:  # a code of its own for each combination
            cells = self.code((first[:, :, None] * second[:, None]).flatten(1) @ self.table) @ self.table.T
            return 4 * torch.stack([cells.view(-1, 6, 6).sum(dim=axis) for axis in (2, 1)], dim=1)
        code = self.code(torch.cat([first, second, flag * first.roll(1, dims=1) / 4], dim=1))
        heads = [code[:, :6] + 8 * code[:, 12:], code[:, 6:12] + self.bypass * second]
        return 4 * torch.stack(heads, dim=1)


def data(ids=IDS, parts=None):
    x = torch.cat([one_hot(IDS[:, 0]), one_hot(IDS[:, 1]), PLANTED[:, None]], dim=1).float()
    return Compositions(parts, x, ids, heldout=HELDOUT)


def right(output):
    return (output.argmax(dim=-1) == IDS).all(dim=1)


def alone(slot):
    return torch.cat(
        [one_hot(IDS[:, k]) * (k == slot) for k in (0, 1)] + [0 * PLANTED[:, None]], dim=1
    ).float()


PARTS = [alone(0), alone(1)]


@pytest.mark.parametrize(
    ("given", "options"),
    [(data(parts=PARTS), {}), (data(), {"parts": PARTS})],
    ids=["inputs", "codes"],
)
def test_it_finds_exactly_the_planted_failures_and_mends_them(given, options):
    found = repdiag.forecast(Planted(), given, "code", correct=right, batch_size=50, **options)
    assert found.by_row.index[~found.by_row["agrees"]].tolist() == PLANTED.nonzero()[:, 0].tolist()
    assert (found.accuracy, found.actual, found.repaired_accuracy, found.trained_agreement) == (
        0.7,
        0.7,
        1,
        1,
    )
    assert torch.equal(found.repaired.argmax(dim=-1), IDS[HELDOUT])
    assert found.by_group[["group", "forecast"]].to_numpy().tolist() == [
        [(k, k), 0.4 if k < 3 else 1] for k in range(6)
    ]
    assert found.auc["forecast"].value == found.auc["error"].value == 1
    confidence = Planted()(given.whole).softmax(dim=-1).amax(dim=-1).prod(dim=1)[HELDOUT]
    assert found.by_row["confidence"].to_numpy() == pytest.approx(confidence.numpy(), rel=1e-5)
    assert found.baselines["confidence"] == pytest.approx(confidence.mean())
    assert found.baselines["untrained_answers"] == 0.7
    assert found.to_frame()["miss"][0] == 0
    assert (found.method, found.adaptation) == ("operator", None)
    assert found.plot().get_yticklabels()[0].get_text() == "forecast"


def test_tokens_that_name_the_parts_are_read_from_the_input_and_not_from_the_ids():
    class FromTokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = Planted()

        def forward(self, tokens):
            second, flag, first = tokens.T
            return self.model(
                torch.cat([one_hot(first, 6), one_hot(second - 10, 6), flag[:, None]], 1).float()
            )

    tokens = torch.stack([IDS[:, 1] + 10, PLANTED.long(), IDS[:, 0]], dim=1)
    swapped = torch.where(HELDOUT[:, None], IDS.flip(0), IDS)
    found = repdiag.forecast(FromTokens(), Compositions(None, tokens, swapped, heldout=HELDOUT), "model.code")
    assert (found.method, found.accuracy) == ("operator", 0.7)
    assert torch.equal(found.repaired.argmax(dim=-1), IDS[HELDOUT])


def test_no_held_out_label_reaches_a_forecast():
    correct = right(Planted()(data().whole))
    plain = repdiag.forecast(Planted(), data(parts=PARTS), "code")
    for told in (correct ^ HELDOUT, ~correct[HELDOUT]):
        other = repdiag.forecast(Planted(), data(parts=PARTS), "code", correct=told)
        pd.testing.assert_frame_equal(other.by_row[plain.by_row.columns], plain.by_row, check_exact=True)
        assert (other.accuracy, other.baselines) == (plain.accuracy, plain.baselines)
        assert torch.equal(other.repaired, plain.repaired)


def test_it_says_when_it_cannot_be_trusted():
    with pytest.warns(RepdiagWarning, match="cannot be trusted.*does not compose"):
        assert not repdiag.forecast(Planted(scrambled=True), data(), "code", parts=PARTS).trusted


def test_it_is_not_trusted_if_a_held_out_code_is_not_determined():
    apart = dataclasses.replace(data(), heldout=(IDS[:, 0] < 3) != (IDS[:, 1] < 3))
    with pytest.warns(RepdiagWarning, match="cannot be trusted: 90 of 90 held-out rows"):
        found = repdiag.forecast(Planted(), apart, "code", parts=PARTS)
    assert (len(found.warnings), found.trusted) == (1, False)
    assert "trusted=False" in repr(found)


@pytest.mark.parametrize("scrambled", [False, True])
def test_a_run_has_a_forecast_only_if_it_is_trusted(scrambled):
    with pytest.warns(RepdiagWarning, match="cannot be trusted") if scrambled else nullcontext():
        found = repdiag.forecast(Planted(scrambled=scrambled), data(), "code", parts=PARTS, correct=right)
    kept = forecast_evaluation(found)
    figures = kept.diagnostics | kept.outcomes
    assert figures["heldout_agreement"] == found.by_row["agrees"].mean()
    for ending in ("", "_miss", "_auc"):
        assert figures.get(f"forecast{ending}") == (
            None if scrambled else figures[f"heldout_agreement{ending}"]
        )


def test_a_site_that_the_model_does_not_read_gives_no_estimate_and_no_gain():
    with pytest.warns(RepdiagWarning, match="no estimate.*hardly reads idle"):
        found = repdiag.forecast(Planted(), data(), "idle", parts=PARTS, correct=right)
    assert (found.accuracy, found.repaired_accuracy, found.actual) == (None, None, 0.7)


@pytest.mark.parametrize(
    ("heldout", "count"), [(IDS[:, 0] == 5, 30), ((IDS[:, 0] < 3) != (IDS[:, 1] < 3), 90)]
)
def test_it_says_when_the_trained_combinations_do_not_determine_a_code(heldout, count):
    given = dataclasses.replace(data(parts=[alone(0), alone(1)]), heldout=heldout)
    with pytest.warns(RepdiagWarning, match=f"{count} of {count} held-out rows.*no chain"):
        repdiag.forecast(Planted(), given, "code")


class Output(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.model, self.change = Planted(), change

    def forward(self, x):
        return self.change(self.model(x))


@pytest.mark.parametrize(
    ("change", "options", "confident"),
    [
        (lambda y: y.softmax(dim=-1), {}, True),
        (lambda y: {"hidden": y.flatten(1), "logits": y}, {}, True),
        (lambda y: y.unbind(1), {"logits": lambda heads: heads}, True),
        (lambda y: y.unbind(1), {"read": lambda heads: torch.stack(heads, 1).argmax(-1)}, True),
        (lambda y: y.transpose(0, 1), {"logits": lambda y: y.transpose(0, 1)}, True),
        (lambda y: y, {"read": lambda y: [str(row) for row in y.argmax(-1).tolist()]}, False),
        (lambda y: y, {"read": lambda y: y[:, 0].argmax(-1)}, False),
    ],
)
def test_confidence_is_that_of_the_decisions_or_absent(change, options, confident):
    plain = repdiag.forecast(Planted(), data(), "code", parts=PARTS)
    found = repdiag.forecast(Output(change), data(), "model.code", parts=PARTS, **options)
    assert found.by_row["agrees"].equals(plain.by_row["agrees"])
    assert found.baselines["confidence"] == (
        pytest.approx(plain.baselines["confidence"]) if confident else None
    )


def test_several_tensors_are_taken_for_heads_with_a_warning():
    with pytest.warns(RepdiagWarning, match="2 tensors.*logits="):
        assert (
            repdiag.forecast(Output(lambda y: y.unbind(1)), data(), "model.code", parts=PARTS).accuracy == 0.7
        )


@pytest.mark.parametrize(
    ("change", "changes", "options", "message"),
    [
        (lambda y: y, {"heldout": None}, {}, "no held-out rows.*heldout="),
        (lambda y: y, {"heldout": torch.arange(180) >= 10}, {"parts": PARTS}, "too few rows.*Add rows"),
        (lambda y: y[:, 0, :1], {}, {}, "not .* logits.*Pass read="),
        (lambda y: y, {}, {"read": lambda y: y.logits}, "read cannot handle"),
        (lambda y: y.softmax(-1), {}, {"read": lambda y: y}, "Take the argmax"),
        (lambda y: y, {}, {"correct": [True] * 7}, "each of the 180 rows"),
        (lambda y: y, {}, {"where": HELDOUT[:, None]}, "equally many"),
    ],
)
def test_bad_input_names_the_fix(change, changes, options, message):
    with pytest.raises(InputError, match=message):
        repdiag.forecast(Output(change), dataclasses.replace(data(), **changes), "model.code", **options)


def named(output, ids):
    return (output.argmax(dim=-1).numpy() == ids).all(axis=1)


def test_simulation_scores_combinations_without_their_inputs():
    """These heads swap two answers for one combination, whatever its code."""

    def confuse(y):
        return torch.where((y.argmax(-1) == 2).all(dim=1)[:, None, None], y.roll(1, -1), y)

    trained = Compositions(
        None, data().whole[~HELDOUT], pd.DataFrame(IDS[~HELDOUT].numpy(), columns=["a", "b"])
    )
    wanted = pd.DataFrame({"b": [1, 2, 3], "a": [1, 2, 0]})
    found = repdiag.simulate(Output(confuse), trained, "model.code", wanted, named, samples=70)
    assert found.by_group.to_numpy().tolist() == [[(1, 1), 1], [(2, 2), 0], [(0, 3), 1]]
    assert repdiag.simulate(Output(confuse), data(), "model.code", [(1, 1), (2, 2)], named).accuracy == 0.5


def test_simulated_codes_carry_the_trained_rows_noise():
    model, ids = nn.Sequential(nn.Identity()), IDS.repeat(4, 1)
    x = ids + 0.5 * torch.randn(ids.shape, generator=torch.Generator().manual_seed(0))
    found = repdiag.simulate(
        model,
        Compositions(None, x, ids),
        "0",
        [(0, 0)],
        lambda y, ids: np.abs(y.numpy() - ids)[:, 0] < 0.5,
        samples=2000,
    )
    assert found.accuracy == pytest.approx(0.683, abs=0.05)


@pytest.mark.parametrize(
    ("model", "combinations", "message"),
    [
        (Planted(bypass=0.1), [(0, 0)], "bypasses 'code'.*use forecast"),
        (Planted(), [(0, 7)], "part 1 = 7"),
        (Planted(), [0, 0], r"must be \[m, 2\] ids"),
    ],
)
def test_what_cannot_be_simulated(model, combinations, message):
    with pytest.raises(InputError, match=message):
        repdiag.simulate(model, data(), "code", combinations, named)


def test_correct_in_another_order_or_with_gaps_is_noticed():
    given = data(pd.DataFrame(IDS.numpy(), index=1000 + np.arange(len(IDS))))
    correct = pd.Series(~PLANTED.numpy(), index=given.groups.index, dtype="boolean")
    for column in (correct, correct[HELDOUT.numpy()]):
        assert repdiag.forecast(Planted(), given, "code", parts=PARTS, correct=column).actual == 0.7
        with pytest.raises(InputError, match="indexes of correct and groups"):
            repdiag.forecast(Planted(), given, "code", parts=PARTS, correct=column.iloc[::-1])
    with pytest.warns(RepdiagWarning, match="missing for 9 of 30"):
        assert (
            repdiag.forecast(Planted(), given, "code", parts=PARTS, correct=correct.where(correct)).actual
            == 1
        )


def test_simulation_gives_no_score_where_the_trained_combinations_do_not_determine_a_code():
    apart = dataclasses.replace(data(), heldout=(IDS[:, 0] < 3) != (IDS[:, 1] < 3))
    with pytest.warns(RepdiagWarning, match="do not determine 1 of the 2"):
        found = repdiag.simulate(Planted(), apart, "code", [(0, 5), (0, 1)], named)
    assert found.accuracy is None
    assert found.by_group["accuracy"].isna().tolist() == [True, False]
