import itertools

import numpy as np
import pytest
import torch
from torch import nn

import repdiag
from repdiag import InputError, RepdiagWarning

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
SITES = ["mixed", "constant", "tangled"]


class Toy(nn.Module):
    """Words are numbers. `mixed` is almost additive in them and `tangled` is far from it."""

    def __init__(self, first_position=1):
        super().__init__()
        self.embed, self.first_position = nn.Embedding(20, 8), first_position
        self.mixed, self.constant, self.tangled = nn.Identity(), nn.Identity(), nn.Identity()
        with torch.no_grad():
            self.embed.weight.copy_(2 + torch.randn(20, 8, generator=torch.Generator().manual_seed(0)))

    def forward(self, ids):
        x = self.embed(ids)
        x = torch.cat([self.first_position * x[:, :1], x[:, 1:]], dim=1)
        self.mixed(x + 0.1 * torch.sin(9 * x.prod(dim=1, keepdim=True)))
        self.constant(torch.ones_like(x))
        return self.tangled(torch.sin(9 * x.prod(dim=1)))


def tokenizer(texts):
    return [[int(word) for word in text.split()] for text in texts]


def phrases(size=6, **options):
    return repdiag.combine(*(map(str, range(k, k + size)) for k in (1, 10)), part_names=["a", "b"], **options)


@pytest.fixture(scope="module")
def diagnosis():
    data = phrases(heldout=[("1", "10"), ("2", "12")])
    return repdiag.diagnose(Toy(), data, SITES, tokenizer=tokenizer, untrained="reset")


def test_it_tells_a_composing_site_from_a_tangled_one_and_marks_a_constant_one(diagnosis):
    table = diagnosis.to_frame().set_index("site")
    mixed, constant, tangled = (table.loc[site] for site in SITES)
    assert mixed.ci_low < mixed.he < mixed.ci_high < 0.1 < 0.9 < tangled.he
    assert mixed.he_transfer < 0.1 < 0.5 < tangled.he_transfer
    assert mixed.tre < mixed.he < mixed.without_a
    assert mixed.probe_a > 2 * max(mixed.control_a, tangled.probe_a)
    assert mixed.topographic > 0.4 > tangled.topographic
    assert mixed.cka > 0.5 > tangled.cka
    assert mixed.he != mixed.he_untrained
    assert constant.drop("note").isna().all()
    assert [bool(note) for note in table.note] == [False, True, False]
    assert any("'constant'" in sentence for sentence in diagnosis.warnings)


def test_he_is_that_of_codes_computed_by_hand_without_the_heldout_rows(diagnosis):
    pairs = [p for p in itertools.product(range(1, 7), range(10, 16)) if p not in [(1, 10), (2, 12)]]
    ids, model = torch.tensor(pairs), Toy()
    parts = [model(ids[:, :1]), model(ids[:, 1:])]
    expected = repdiag.homomorphism_error(parts, model(ids), groups=ids)
    assert diagnosis.he["tangled"].value == pytest.approx(expected.value, rel=1e-5)


def test_it_shows_itself(diagnosis):
    assert "he_untrained" in repr(diagnosis)
    assert "<td>mixed</td>" in diagnosis._repr_html_()
    assert diagnosis.plot().get_yticklabels()[1].get_text() == "constant (not measured)"


def test_ready_codes_give_the_same_figures(diagnosis):
    again = repdiag.diagnose(diagnosis.codes, untrained=diagnosis.untrained_codes, probes=False).to_frame()
    assert "probe_a" not in again
    assert again.equals(diagnosis.to_frame()[again.columns])


def test_codes_without_part_ids():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 60, 4))
    row = repdiag.diagnose(None, repdiag.Codes([a, b], a + b + 0.1 * noise, "rows")).to_frame().iloc[0]
    assert row.he < 0.02 < 0.4 < min(row.topographic, row.cka)
    assert "tre" not in row


def test_a_saved_run_is_analyzed_to_the_same_figures(diagnosis, tmp_path):
    run = diagnosis.save(
        tmp_path / "run", config={"seed": 3}, outcomes={"ood": torch.tensor(0.5)}, headline="mixed"
    )
    summary, row = repdiag.analyze(run).summary, diagnosis.to_frame().iloc[0]
    assert (run.config, summary["outcomes"]) == ({"seed": 3}, {"ood": 0.5})
    for name in ("he", "he_transfer", "he_untrained", "probe_a"):
        assert summary["diagnostics"][name] == pytest.approx(row[name])
    assert diagnosis.save(tmp_path / "default").plan.he.site == "tangled"
    with pytest.warns(RepdiagWarning, match="headline site 'constant'"):
        diagnosis.save(tmp_path / "constant", headline="constant")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headline": "mixes"}, "'mixed'"),
        ({"outcomes": {"ood": "high"}}, "finite number"),
        ({"config": 3}, "config"),
    ],
)
def test_bad_options_save_nothing(diagnosis, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        diagnosis.save(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("pool", ["mean", "last"])
@pytest.mark.parametrize(
    ("first_position", "prefix", "fires"), [(20, "", True), (20, "0 ", False), (1, "", False)]
)
def test_the_warning_about_a_huge_first_position(pool, first_position, prefix, fires):
    options = {"tokenizer": tokenizer, "pool": pool, "prefix": prefix, "probes": False}
    result = repdiag.diagnose(Toy(first_position), phrases(3), "mixed", **options)
    assert any("Pass a prefix" in sentence for sentence in result.warnings) == fires


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (repdiag.combine(["1"], ["2", "3"]), {}, "No site can be measured.*groups has 2"),
        (["1 2"], {}, "data: list"),
        (phrases(), {"untrained": True}, "'reset'"),
        (phrases(), {"untrained": repdiag.Codes([np.eye(2)], np.eye(2), "rows")}, "same sites"),
        (phrases(), {"operator": "cubic"}, "operator"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        repdiag.diagnose(Toy(), data, "mixed", tokenizer=tokenizer, **options)


def test_the_buffers_that_a_reset_keeps_are_among_the_warnings():
    model = Toy()
    model.register_buffer("average", torch.linspace(0.1, 0.9, 8))
    found = repdiag.diagnose(model, phrases(4), "mixed", tokenizer=tokenizer, untrained="reset")
    assert any("kept the buffers 'average'" in sentence for sentence in found.warnings)


def test_a_floor_that_templates_would_inflate_is_withheld():
    ids = np.repeat(np.indices((8, 8)).reshape(2, -1).T, 4, axis=0)
    rng = np.random.default_rng(0)
    first, second, wordings = rng.normal(size=(3, 8, 30))
    additive = first[ids[:, 0]] + second[ids[:, 1]]
    wholes = {"templates": additive + wordings[np.arange(len(ids)) % 4], "draws": rng.normal(additive)}
    codes = repdiag.Codes([np.eye(8)[column] for column in ids.T], wholes, ids)
    with pytest.warns(repdiag.RepdiagWarning):
        diagnosis = repdiag.diagnose(codes, probes=False)
    (warning,) = [sentence for sentence in diagnosis.warnings if "There is no floor" in sentence]
    assert warning.startswith("At 'templates', HE")
    assert diagnosis.to_frame()["floor"].isna().tolist() == [True, False]


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_sites_that_are_measured_side_by_side_get_their_own_figures(monkeypatch):
    rng = np.random.default_rng(0)
    ids = np.indices((8, 8)).reshape(2, -1).T
    parts = [rng.normal(size=(8, 3))[slot] for slot in ids.T]
    wholes = {str(noise): np.hstack(parts) + noise * rng.normal(size=(64, 6)) for noise in (0.1, 0.5, 1)}
    codes = repdiag.Codes(parts, wholes | {"dead": np.zeros((64, 6))}, ids, labels={"first": ids[:, 0]})
    expected = repdiag.diagnose(codes)
    monkeypatch.setattr("repdiag.workflows.diagnose.LARGE", 2)
    monkeypatch.setattr("repdiag.diagnostics.threads._thread_counts", lambda: [2])
    found = repdiag.diagnose(codes)
    assert (repr(found), list(found._taken)) == (repr(expected), list(expected._taken))
