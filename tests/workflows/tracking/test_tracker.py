import copy
import inspect
import json
import random
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import repdiag
from repdiag import InputError, RepdiagWarning, Tracker
from repdiag.report.run.findings import words_of

pytestmark = [
    pytest.mark.filterwarnings("error::repdiag.RepdiagWarning"),
    pytest.mark.filterwarnings(
        "ignore:.*(HE|operator|agree|estimate|adapt|new rows|trained):repdiag.RepdiagWarning"
    ),
]
IDS = torch.cartesian_prod(torch.arange(5), torch.arange(5)).repeat(2, 1)
INPUTS = nn.functional.one_hot(IDS, 5).flatten(1) + 0.1 * torch.randn(
    50, 10, generator=torch.Generator().manual_seed(0)
)
HELDOUT = IDS[:, 0] == IDS[:, 1]
DATA = repdiag.Compositions(None, INPUTS, IDS, heldout=HELDOUT)
SITES = ["0", "3"]


def network(seed=0, outputs=5):
    torch.manual_seed(seed)
    layers = [nn.Linear(10, 12), nn.BatchNorm1d(12), nn.Dropout(0.2), nn.Tanh(), nn.Linear(12, outputs)]
    return nn.Sequential(*layers)


def track(model, out, **options):
    return Tracker(model, DATA, SITES, out=out, **{"forecast": False, "config": {"seed": 0}} | options)


def train(model, steps, tracker=None):
    for step in steps:
        torch.manual_seed(step)
        model.zero_grad()
        nn.functional.cross_entropy(model(INPUTS[~HELDOUT]), IDS[~HELDOUT, 0]).backward()
        for parameter in model.parameters():
            parameter.data -= 0.5 * parameter.grad
        if tracker is not None and step % 2 == 0:
            tracker.record(step)


def begun(out, last=6, seed=0):
    model = network(seed)
    tracker = track(model, out)
    tracker.record(0)
    train(model, range(1, last + 1), tracker)
    return model, tracker


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    begun(folder)[1].finish({"accuracy": 0.5})
    return files(folder)


def test_each_step_has_the_figures_of_diagnose_and_the_report_shows_them(tmp_path, blank_figures):
    model, expected = network(), {}
    data = repdiag.Compositions(None, INPUTS, IDS, heldout=HELDOUT, labels={"first": IDS[:, 0]})
    (tmp_path / "checkpoint.pt").write_text("mine")

    def correct(output):
        return output.argmax(1) == IDS[:, 0]

    by_operator = {"parts": INPUTS.chunk(2, dim=1)}
    tracker = Tracker(
        model, data, SITES, out=tmp_path, correct=correct, forecast=by_operator, holdout="combinations"
    )
    for step in (0, 5, 30):
        train(model, range(step))
        figures, expected[step] = tracker.record(np.int64(step)), repdiag.diagnose(model, DATA, SITES)
        assert figures["he@3"] == pytest.approx(expected[step].he["3"].value)
        assert figures["he_transfer@0"] == pytest.approx(expected[step].transfer["0"].value)
    run = tracker.finish({"loss": 0.25, "ood": torch.tensor(0.5)}, higher_is_better={"ood": True})
    assert run.steps == (0, 5, 30)
    assert run.history.iloc[-1].to_dict() == {"step": 30} | figures
    assert run.plan.primary == ("loss", "ood")
    analysis = repdiag.analyze(run)
    found, forecast = (
        analysis.summary["diagnostics"],
        repdiag.forecast(model, data, "3", correct=correct, **by_operator),
    )
    assert (found["he_untrained"], found["he"]) == pytest.approx([expected[s].he["3"].value for s in (0, 30)])
    assert found["forecast"] == forecast.accuracy
    assert analysis.summary["outcomes"]["repaired_exact"] == forecast.repaired_accuracy
    page = analysis.report.read_text()
    for text in ("HE over training", "he_transfer at each site", "probe_first at each site", ">ood<"):
        assert text in page
    assert (tmp_path / "checkpoint.pt").read_text() == "mine"


def test_mode_weights_and_random_state_are_left_alone(tmp_path):
    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return len(INPUTS)

        def __getitem__(self, row):
            return INPUTS[row] + 0.01 * (random.random() + np.random.random() + torch.rand(10))

    def state():
        weights = {name: value.tolist() for name, value in model.state_dict().items()}
        numpy = np.random.get_state()
        randoms = random.getstate(), numpy[1].tolist(), numpy[2:], torch.get_rng_state().tolist()
        return weights, randoms, [module.training for module in model.modules()]

    model = network()
    model[2].eval()
    before = state()
    data = repdiag.Compositions(None, Augmented(), IDS, heldout=HELDOUT)
    tracker = Tracker(model, data, SITES, out=tmp_path, untrained="reset")
    first = tracker.record(0)
    assert state() == before
    torch.rand(1), random.random(), np.random.random()
    before = state()
    assert tracker.record(1) == first
    assert tracker.finish().evaluation().facts("estimate")
    assert state() == before


def test_options_that_are_given_for_each_site_cost_no_forecast(tmp_path):
    tracker = track(network(), tmp_path, forecast=True, batch_dim=dict.fromkeys(SITES, 0))
    tracker.record(0)
    evaluation = tracker.finish().evaluation()
    assert evaluation.facts("warning") is None
    assert evaluation.facts("estimate")


def test_a_given_control_is_no_step_and_a_trained_step_0_is_no_control(tmp_path):
    model, fresh = network(), network(1)
    tracker = track(model, tmp_path / "given", untrained=fresh)
    tracker.record(0)
    tracker.record(3)
    run = tracker.finish(headline="0")
    assert (run.steps, run.plan.he.site) == ((0, 3), "0")
    assert np.array_equal(run.codes(run.untrained_step).whole["0"], repdiag.encode(fresh, INPUTS, "0")["0"])

    tracker = track(model, tmp_path / "late")
    with pytest.warns(RepdiagWarning, match="no untrained control"):
        train(model, [0], tracker)
    train(model, [1])
    with pytest.warns(RepdiagWarning, match="weights changed after step 0"):
        run = tracker.finish()
    assert run.untrained_step is None
    assert "weights changed after" in words_of(run.evaluation()).warnings[-1]


def test_a_loop_that_starts_again_leaves_nothing_of_the_killed_one(tmp_path, undisturbed):
    begun(tmp_path, last=10, seed=1)
    with pytest.raises(InputError, match="unfinished"):
        repdiag.load(tmp_path)
    begun(tmp_path)[1].finish({"accuracy": 0.5})
    assert files(tmp_path) == undisturbed


@pytest.mark.parametrize(("proof", "saved", "killed"), [("state", 3, 9), ("weights", 2, 3), ("codes", 3, 9)])
def test_a_loop_that_resumes_gives_the_undisturbed_run(tmp_path, undisturbed, proof, saved, killed):
    model, tracker = begun(tmp_path, last=saved)
    resumed, state = copy.deepcopy(model), json.loads(json.dumps(tracker.state_dict()))
    train(model, range(saved + 1 + 2 * (proof == "state"), killed + 1), tracker)  # with state, it strays
    tracker = track(resumed, tmp_path)
    if proof == "state":
        tracker.load_state_dict(state)
    train(resumed, range(saved + 1, 7), tracker)
    tracker.finish({"accuracy": 0.5})
    assert files(tmp_path) == undisturbed


def test_another_trainings_steps_are_dropped_or_else_pointed_out(tmp_path):
    model, tracker = begun(tmp_path, last=3)
    state = tracker.state_dict()
    for folder in (tmp_path, tmp_path.with_name(tmp_path.name + "-blind")):
        begun(folder, seed=1)
        resumed = track(model, folder)
        if folder == tmp_path:
            resumed.load_state_dict(state)
        with pytest.warns(RepdiagWarning, match=r"steps \[0, 2\]" if folder == tmp_path else "up to 2"):
            resumed.record(4)
        resumed.record(4)
        run = resumed.finish()
        assert run.steps == ((4,) if folder == tmp_path else (0, 2, 4))
        assert ("join two trainings" in " ".join(words_of(run.evaluation()).warnings)) == (folder != tmp_path)


def test_a_finished_run_is_recognised_and_never_replaced(tmp_path, undisturbed):
    for _ in range(2):
        model, tracker = begun(tmp_path)
        tracker.finish({"accuracy": 0.5})
    assert tracker.finished
    assert not track(model, tmp_path / "new").finished
    for mistake in (
        lambda: begun(tmp_path, seed=1),
        lambda: tracker.record(8),
        lambda: tracker.finish({"a": 1}),
    ):
        with pytest.raises(InputError, match="finished run of another training"):
            mistake()
    with pytest.raises(InputError, match="lr is None there and 1 here"):
        track(model, tmp_path, config={"seed": 0, "lr": 1})
    assert files(tmp_path) == undisturbed


def test_two_trainings_cannot_share_a_folder(tmp_path):
    model, first = begun(tmp_path, last=2)
    with pytest.raises(InputError, match="other data, sites or options"):
        track(model, tmp_path, operator="additive").record(4)
    begun(tmp_path, last=2, seed=1)
    with pytest.raises(InputError, match="folder of its own"):
        first.record(4)


def test_a_model_that_allows_no_forecast_says_why_and_finishes(tmp_path):
    tracker = track(network(outputs=1), tmp_path, forecast=True)
    tracker.record(0)
    with pytest.warns(RepdiagWarning, match="no estimate"):
        evaluation = tracker.finish({"error": 2}).evaluation()
    assert evaluation.outcomes == {"error": 2}
    assert "The model's output is not" in words_of(evaluation).warnings[-1]


def test_a_failure_in_adapting_costs_only_the_estimate(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise MemoryError("too wide")

    monkeypatch.setattr("repdiag.diagnostics.heldout.adapt", fail)
    model = nn.Sequential(nn.Identity(), nn.Unflatten(1, (2, 5)))
    tracker = Tracker(model, DATA, "0", out=tmp_path)
    tracker.record(0)
    with pytest.warns(RepdiagWarning, match="no estimate.*MemoryError: too wide"):
        evaluation = tracker.finish({"error": 2}).evaluation()
    assert (evaluation.outcomes["error"], evaluation.outcomes["heldout_exact"]) == (2, 1)
    assert "adapted_estimate" not in evaluation.diagnostics


def test_every_option_of_diagnose_is_taken(tmp_path):
    given = inspect.signature(repdiag.diagnose).parameters.values()
    options = {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}
    model, pooled = network(), []
    model.append(nn.Unflatten(1, (1, 5)))
    options["pool"] = lambda codes, mask: pooled.append(1) or codes[:, 0]
    tracker = Tracker(model, DATA, "5", out=tmp_path, **options)
    tracker.record(0)
    assert pooled
    assert tracker.finish().evaluation().facts("estimate")


def test_every_argument_of_forecast_is_taken(tmp_path):
    def keywords(function):
        given = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}

    tracker = track(network(), tmp_path, forecast=keywords(repdiag.forecast) | {"site": "0", "batch_size": 7})
    tracker.record(0)
    assert tracker.finish().evaluation().facts("estimate")["site"] == "0"


def test_a_seed_gives_the_figures_of_diagnose_with_that_seed(tmp_path):
    model = network()
    tracker = track(model, tmp_path, seed=3, untrained="reset")
    expected = repdiag.diagnose(model, DATA, SITES, seed=3, untrained="reset")
    assert tracker.record(0)["he@3"] == pytest.approx(expected.he["3"].value)
    with pytest.raises(InputError, match="other data, sites or options"):
        track(model, tmp_path).record(1)
    run = tracker.finish()
    assert np.array_equal(run.codes(run.untrained_step).whole["3"], expected.untrained_codes.whole["3"])


def test_mistakes_are_named(tmp_path):
    model, tracker = begun(tmp_path / "runs" / "a", last=2)
    repdiag.diagnose(model, DATA, "3").save(tmp_path / "saved", config={"seed": 0})
    for mistake, message in [
        (lambda: track(model, tmp_path / "b", pol="max"), "Did you mean 'pool'"),
        (lambda: track(model, tmp_path / "b", untrained="rest"), "Did you mean 'reset'"),
        (lambda: track(model, tmp_path / "b", forecast={"sit": "0"}), "Did you mean 'site'"),
        (lambda: track(model, tmp_path / "b", config={"f": print}), "config must hold"),
        (lambda: Tracker(model, INPUTS, SITES, out=tmp_path / "b"), "data: Tensor"),
        (lambda: track(model, tmp_path / "b").finish(), "No step"),
        (lambda: track(model, tmp_path / "runs").record(0), r"other files \(a.run.json"),
        (lambda: track(model, tmp_path / "saved"), "no Tracker wrote"),
        (lambda: tracker.record(1), "Count steps across epochs"),
        (lambda: tracker.record(2.5), "whole number"),
        (lambda: tracker.load_state_dict({}), "must come from"),
        (lambda: tracker.finish(headline="9"), "headline cannot"),
        (lambda: tracker.finish({"a": 1}, primary="b"), "primary cannot"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
    assert not (tmp_path / "b").exists()
    assert tracker.finish().steps == (0, 2)


def _rank(rank, folder):
    store = f"file://{folder / 'store'}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(network())
    tracker = track(model, folder / f"run-{rank}", forecast=True)
    start = tracker.record(0)
    train(model, [1, 2], tracker)
    if rank == 0:  # alone, as in many loops
        tracker.record(3)
    train(model, [3, 4], tracker)
    sharded = track(
        fully_shard(network(), mesh=init_device_mesh("cpu", (2,))), folder / "sharded", forecast=True
    )
    assert sharded.record(0) == pytest.approx(start)
    with warnings.catch_warnings(action="ignore"):
        sharded.finish()
    inner = network()
    inside = track(inner, folder / "inside")
    outer = FullyShardedDataParallel(inner, device_id=torch.device("cpu"), use_orig_params=True)
    with pytest.raises(InputError, match="inside a module that FSDP has sharded"):
        inside.record(0)
    assert track(outer, folder / "outside").record(0) == pytest.approx(start)
    torch.distributed.destroy_process_group()
    assert (tracker.finish() is None) == (rank == 1)


def test_under_ddp_one_rank_writes_and_none_waits(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    # New processes: a fork cannot take a backward pass once another test has started autograd's threads.
    ranks = [subprocess.Popen([sys.executable, __file__, str(k), tmp_path]) for k in (0, 1)]
    try:
        assert [process.wait(180) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    assert repdiag.load(tmp_path / "run-0").steps == (0, 2, 3, 4)
    assert not (tmp_path / "run-1").exists()
    assert "is sharded" in words_of(repdiag.load(tmp_path / "sharded").evaluation()).warnings[-1]


if __name__ == "__main__":
    _rank(int(sys.argv[1]), Path(sys.argv[2]))
