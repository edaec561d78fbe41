"""What the explorer shows, against independent calculations. The page itself is tested in a browser."""

import base64
import importlib.util
import io
import itertools
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import repdiag
from repdiag import InputError
from repdiag.report.explorer import choices
from repdiag.report.explorer import inputs as shown
from repdiag.report.explorer.scene import choose_rows
from repdiag.report.projection import project

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
IDS = np.array(list(itertools.product(range(4), range(4))) * 3)
HELDOUT = IDS[:, 0] == IDS[:, 1]
COLOURS = torch.tensor(np.c_[IDS / 3, np.arange(len(IDS)) / len(IDS)], dtype=torch.float32)
IMAGES = COLOURS[:, :, None, None].expand(-1, -1, 8, 8)


def colours_of(urls):
    images = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls]
    return np.array([np.asarray(image).mean(axis=(0, 1)) / 255 for image in images])


@pytest.fixture(scope="module")
def diagnosis():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.Tanh())
        data = repdiag.Compositions(None, IMAGES, IDS, heldout=HELDOUT, part_names=["red", "green"])
        return repdiag.diagnose(model, data, ["1", "2"], untrained="reset", probes=False)


@pytest.fixture(scope="module")
def explorer(diagnosis):
    return repdiag.explore(diagnosis)


def test_a_combination_with_rows_on_both_sides_is_not_named_for_its_first_row():
    parts, heldout = [np.eye(4)[column] for column in IDS.T], HELDOUT | (np.arange(len(IDS)) == 1)
    codes = repdiag.Codes(parts, COLOURS, IDS, heldout=heldout, correct=~heldout)
    names, _ = choices.combinations(repdiag.explore(repdiag.diagnose(codes, probes=False))._scene)
    assert "0, 0 (held out): 3 of 3 wrong" in names
    assert "0, 1 (partly held out): 1 of 3 wrong" in names


def test_points_are_the_components_of_the_rows_not_held_out(diagnosis, explorer):
    for (site, step), view in explorer.to_frame().groupby(["site", "step"]):
        whole = (diagnosis.codes if step else diagnosis.untrained_codes).whole[site]
        centred = whole - whole[~HELDOUT].mean(axis=0)
        expected = centred @ np.linalg.svd(centred[~HELDOUT])[2][:2].T
        found = view[["x", "y"]].to_numpy()
        np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-4)


def test_errors_are_those_of_he_and_of_transfer_he_in_a_saved_run_too(diagnosis, explorer, tmp_path):
    table, codes = explorer.to_frame(), diagnosis.codes
    errors = table.query("site == '2' and step == 1")["error"].to_numpy()
    parts, whole = codes.parts["2"], codes.whole["2"]
    he = repdiag.homomorphism_error([p[~HELDOUT] for p in parts], whole[~HELDOUT], groups=IDS[~HELDOUT])
    np.testing.assert_allclose(errors[~HELDOUT], he.by_row["error"], rtol=1e-5)
    transfer = repdiag.homomorphism_error(parts, whole, groups=IDS, test=HELDOUT)
    np.testing.assert_allclose(errors[HELDOUT], transfer.by_row["error"].dropna(), rtol=1e-5)

    saved = repdiag.explore(str(diagnosis.save(tmp_path / "run").path))
    pd.testing.assert_frame_equal(saved.to_frame(), table, atol=1e-5)
    assert "no text or image" in saved.notes[0]
    assert not explorer.notes


def test_a_diagnosis_shows_its_images_and_pickles_without_them(diagnosis, explorer):
    scene = explorer._scene.rows
    np.testing.assert_allclose(colours_of(scene["image"]), COLOURS[scene["row"].tolist()], atol=0.02)
    assert scene["combination"].tolist() == [
        f"red = {red}, green = {green}" for red, green in IDS[scene["row"]]
    ]
    assert pickle.loads(pickle.dumps(diagnosis))._inputs is None


def test_a_tracked_runs_given_control_is_shown_without_a_step_number(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.Tanh())
    tracker = repdiag.Tracker(
        model, repdiag.Compositions(None, IMAGES, IDS), "2", out=tmp_path, untrained="reset"
    )
    tracker.record(5)
    assert list(repdiag.explore(tracker.finish())._scene.steps.values()) == ["untrained", "5"]


def test_a_built_in_task_shows_its_commands(tmp_path):
    tiny = {"verbs": 4, "max_repeat": 4, "commands": 200, "layers": 1, "width": 8, "steps": 1, "snapshots": 2}
    run = repdiag.train(task="scan", out=tmp_path / "run", progress=False, device="cpu", **tiny)
    scene = repdiag.explore(run, composition="sequence", steps=1)._scene.rows
    groups = run.codes(composition="sequence").groups[scene["row"]]
    assert scene["text"].tolist() == [f"{a} then {b}" for a, b in groups]


BYTES = (255 * IMAGES).round().byte().permute(0, 2, 3, 1).numpy()
FORMS = {
    "channels last": BYTES,
    "PIL": list(map(Image.fromarray, BYTES)),
    "normalized": (IMAGES - 0.4) / 0.2,
    "loader": DataLoader(TensorDataset(IMAGES, torch.tensor(IDS)), batch_size=5),
    "mapping": {"pixel_values": IMAGES.bfloat16()},
}


@pytest.mark.parametrize("form", FORMS)
def test_images_in_other_forms(form):
    rows = np.arange(len(IDS))[::-1]
    images = shown.previews(FORMS[form], len(IDS), rows, stated=False)["image"]
    np.testing.assert_allclose(colours_of(images), COLOURS.flip(0), atol=0.02)


def test_texts_go_by_position_and_sequences_are_not_taken_for_images():
    for texts in (pd.Series(["a", "b", "c"], index=[2, 1, 0]), ("a", "b", "c"), np.array(["a", "b", "c"])):
        assert shown.previews(texts, 3, np.array([2, 0]), stated=False) == {"text": ["c", "a"]}
    with pytest.raises(InputError, match="one or three channels"):
        shown.previews(torch.ones(3, 8, 8), 3, np.arange(3), stated=False)
    assert all(shown.previews(torch.ones(3, 8, 8), 3, np.arange(3), stated=True)["image"])


def test_it_says_when_only_some_rows_have_an_image(diagnosis, monkeypatch):
    monkeypatch.setattr(shown, "_MOST_IMAGE_BYTES", 4000)
    explorer = repdiag.explore(diagnosis, sites="2", steps=[1])
    count = sum(map(bool, explorer._scene.rows["image"]))
    assert 0 < count < len(IDS)
    assert f"a random {count} of these rows" in explorer.notes[0]


@pytest.mark.parametrize(("held", "expected"), [(0, 0), (7, 7), (300, 50), (900, 90), (1000, 100)])
def test_a_sample_keeps_rare_held_out_rows(held, expected):
    rows = choose_rows(np.arange(1000) < held, 100)
    assert (len(set(rows)), (rows < held).sum()) == (100, expected)


def test_a_view_does_not_flip_between_steps_and_may_have_one_dimension():
    whole, every = np.random.default_rng(0).normal(size=(30, 4)), np.ones(30, bool)
    points = project(whole, every, None)[0]
    np.testing.assert_allclose(project(-whole, every, points)[0], points, atol=1e-5)
    line, variance = project(np.arange(30.0)[:, None] + 1e6, every, None)
    np.testing.assert_allclose(np.abs(line), np.c_[np.abs(np.arange(30) - 14.5), np.zeros(30)], atol=1e-4)
    np.testing.assert_allclose(variance, [1, 0])


def test_a_users_answers_are_judged_against_the_truth_or_the_parts(diagnosis):
    def table(**given):
        return repdiag.explore(diagnosis, sites="2", steps=1, max_rows=30, **given).to_frame()

    said = np.where(HELDOUT, 9, IDS[:, 1])
    by_truth = table(answers=said, truth=IDS[:, 1])
    assert by_truth["answer"].tolist() == said[by_truth["row"]].astype(str).tolist()
    assert by_truth["correct"].tolist() == (~by_truth["heldout"]).tolist()
    by_parts = table(answers=pd.DataFrame({"green": said}), adapted={"red": said, "green": IDS[:, 1]})
    pd.testing.assert_frame_equal(by_parts[by_truth.columns], by_truth)
    assert by_parts["adapted_correct"].all()
    assert table(correct=HELDOUT)["correct"].tolist() == by_truth["heldout"].tolist()
    assert "Pass the true answers" in repdiag.explore(diagnosis, sites="2", steps=1, answers=said).notes[0]


def test_a_diagnosis_whose_answers_name_the_parts_shows_them_mended():
    ids = torch.cartesian_prod(torch.arange(4), torch.arange(4)).repeat(8, 1)
    heldout = ids[:, 0] == ids[:, 1]
    said = torch.where(heldout[:, None], ids.roll(1, dims=0), ids)
    parts = list(np.eye(4)[ids.T])
    whole = np.hstack(parts) + np.random.default_rng(0).normal(0, 0.1, (len(ids), 8))
    diagnosis = repdiag.diagnose(
        repdiag.Codes(parts, whole, ids, heldout=heldout, answers=said), probes=False
    )
    table = repdiag.explore(diagnosis).to_frame()
    assert table["correct"].tolist() == (~heldout).tolist()
    assert table["adapted_correct"].all()


def test_adapted_answers_join_a_runs_own_and_other_answers_replace_them(tiny_run):
    def table(**given):
        return repdiag.explore(
            tiny_run, sites="splitter.out", steps=4, inputs=stored.true, **given
        ).to_frame()

    stored = tiny_run.evaluation().answers
    joined = table(adapted=["1 > 0"] * len(stored.true))
    assert joined["answer"].tolist() == stored.model
    assert joined["correct"].tolist() == stored.correct
    assert joined["adapted_correct"].tolist() == (tiny_run.codes().groups == (1, 0)).all(axis=1).tolist()
    assert "correct" not in table(answers=stored.true)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_run_of_a_released_format_is_explored_without_answers(release, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release" / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for kind in ("scan", "grid", "diagnosis"):
        run = repdiag.load(tmp_path / kind)
        table = repdiag.explore(run, sites=run.plan.he.site, steps=run.steps[-1]).to_frame()
        assert table["row"].tolist() == list(range(len(run.codes())))
        assert "correct" not in table


def test_values_that_name_colours_get_them():
    palette = choices.by_label(np.array(["green", "Dark Blue", "spotted", "green"]))["palette"]
    assert palette[:2] == ["#00008B", "#008000"]
    assert palette[2] not in palette[:2]


def test_a_legend_says_when_colours_repeat():
    assert "and 5 more" in choices.by_label(np.arange(25).astype(str))["legend"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": "3"}, "sites cannot be '3'"),
        ({"sites": []}, "sites cannot be"),
        ({"steps": [7]}, "steps cannot be"),
        ({"max_rows": 0}, "max_rows"),
        ({"composition": "pair"}, "composition"),
        ({"inputs": ["a", "b"]}, "each of the 48 rows"),
        ({"answers": [1, 2]}, "answers has 2 rows, but the codes have 48"),
        ({"inputs": COLOURS}, "texts, or images"),
    ],
)
def test_bad_options(diagnosis, options, message):
    with pytest.raises(InputError, match=message):
        repdiag.explore(diagnosis, **options)


def test_other_mistakes(diagnosis, explorer, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"diagnose\(codes\)"):
        repdiag.explore(diagnosis.codes)
    with pytest.raises(InputError, match=r"\.html"):
        explorer.save(tmp_path / "run.json")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install bokeh"):
        repdiag.explore(diagnosis)
