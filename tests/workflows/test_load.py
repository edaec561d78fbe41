"""A run's live networks give its stored codes and accuracy, from its folder alone."""

import itertools
import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import repdiag
from repdiag import InputError
from repdiag.runs.evaluation import Evaluation
from repdiag.runs.reader import Run

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
QUICK = {"snapshots": 2, "device": "cpu", "progress": False}
GRID = {"task": "grid", "image_size": 16, "width": 8, "flip": False, "shift": 0} | QUICK
SCAN = {"task": "scan", "layers": 2, "width": 16, "heads": 2, "batch_size": 16} | QUICK


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).parents[1] / "release" / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def without_names(monkeypatch):
    """Read evaluations as format 1 wrote them."""
    read = Run.evaluation
    monkeypatch.setattr(Run, "evaluation", lambda run: Evaluation(**vars(read(run)) | {"names": {}}))


def with_config(source, folder, **changes):
    shutil.copytree(source, folder)
    manifest = json.loads((folder / "run.json").read_text())
    manifest["config"] |= changes
    (folder / "run.json").write_text(json.dumps(manifest))
    return repdiag.load(folder)


def assert_gives_the_codes(run, composition=None):
    model, data = run.model(), run.data(composition=composition, unused=True)
    stored = run.codes(composition=composition)
    if run.config["task"] == "scan":
        options = {"tokenizer": model.tokenize, "pool": "last"}
        found = repdiag.encode(model, data.whole, stored.sites, **options)
        for k, part in enumerate(data.parts):
            again = repdiag.encode(model, part, "layers.0", **options)["layers.0"]
            np.testing.assert_allclose(again, stored.parts["layers.0"][k], atol=1e-4)
    else:
        with repdiag.capture(model, stored.sites) as found, torch.no_grad():
            model(data.whole)
    for site, whole in stored.whole.items():
        np.testing.assert_allclose(found[site].reshape(whole.shape), whole, atol=1e-4, err_msg=site)
    np.testing.assert_array_equal(data.heldout, stored.heldout)


def test_the_relational_networks_give_the_stored_codes_without_the_cache(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "cache"))
    state = torch.get_rng_state()
    assert_gives_the_codes(repdiag.load(shutil.copytree(tiny_run, tmp_path / "moved")))
    assert torch.equal(torch.get_rng_state(), state)
    assert not (tmp_path / "cache").exists()
    torch.testing.assert_close(dict(tiny_run.model().auditor.state_dict()), tiny_run.state_dict("auditor"))


def test_any_pair_is_drawn_from_its_own_digits(tiny_run):
    model, state = tiny_run.model(), torch.get_rng_state()
    codes = tiny_run.codes()
    stored = codes.parts["splitter.out"][0][codes.groups[:, 0] == 7][0]
    np.testing.assert_allclose(model.inputs(7, 3)[0, 0, :16], stored[:16], atol=1e-6)
    np.testing.assert_allclose(model.inputs([3, 4], 7)[1, 1, :16], stored[:16], atol=1e-6)
    display = model.draw(7, 3)
    assert display.shape == (28, 84)
    assert torch.equal(display, model.draw([7], [3])[0])
    assert not torch.equal(display, model.draw(7, 3, seed=1))
    assert torch.equal(torch.get_rng_state(), state)
    displays = model.draw(range(10), 3)
    assert torch.equal(model.read(displays), model.auditor(displays[:, None]).argmax(dim=-1))
    assert torch.equal(model.read(displays[4]), model.read(displays)[4])
    for left, right in [(10, 3), (-1, 3), (7.5, 3), ("7", 3), ([1, 2], [1, 2, 3]), ([], 3)]:
        with pytest.raises(InputError, match="left"):
            model.draw(left, right)


def test_format_1_runs_come_back(released):
    assert_gives_the_codes(repdiag.load(released / "grid"))
    scan = repdiag.load(released / "scan")
    for composition in scan.compositions:
        assert_gives_the_codes(scan, composition)
    relational = repdiag.load(released / "relational")  # its large arrays were overwritten to shrink them
    weights = dict(relational.model().splitter.state_dict())
    torch.testing.assert_close(weights, relational.state_dict("splitter"))


def test_data_leaves_out_what_was_neither_trained_on_nor_held_out(tiny_options, tmp_path):
    run = repdiag.train(out=tmp_path / "run", train_pairs=20, progress=False, **tiny_options)
    data, every = run.data(), run.data(unused=True)
    assert len(np.unique(data.groups[~data.heldout], axis=0)) == 20
    assert len(every) == len(run.codes())
    assert torch.equal(data.whole[data.heldout], every.whole[every.heldout])


def test_images_that_the_seed_does_not_give_again_are_refused(released, tmp_path):
    with pytest.raises(InputError, match="gives others here"):
        with_config(released / "grid", tmp_path / "run", seed=1).data()


def test_the_grid_names_the_classes_of_your_own_images(tmp_path, monkeypatch):
    shades = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
    sizes = {"small": 4, "large": 16, "medium": 10}
    (folder := tmp_path / "data").mkdir()
    lines, images = ["file,shade,size"], {}
    for k, (shade, size, _) in enumerate(itertools.product(shades, sizes, range(4))):
        images[shade, size] = pixels = np.zeros((16, 16, 3), np.uint8)
        pixels[: sizes[size]] = shades[shade]
        Image.fromarray(pixels).save(folder / f"{k}.png")
        lines.append(f"{k}.png,{shade},{size}")
    (folder / "factors.csv").write_text("\n".join(lines))
    options = {"factors_file": folder / "factors.csv", "novel": "shade=green", "model": "factored"}
    run = repdiag.train(out=tmp_path / "run", steps=40, batch_size=16, **options, **GRID)
    shutil.rmtree(folder)

    model, cells = run.model(), run.evaluation().combinations
    assert model.classes == {"shade": tuple(sorted(shades)), "size": tuple(sorted(sizes))}
    batch = torch.from_numpy(np.stack([images[cell.ids] for cell in cells])).permute(0, 3, 1, 2) / 255
    right = [answer == cell.ids for answer, cell in zip(model.answer(batch), cells, strict=True)]
    assert right == [cell.exact for cell in cells]
    assert sum(right) >= 5
    with pytest.raises(InputError, match=r"\[n, 3, 16, 16\]"):
        model.answer(batch[..., :8])
    with pytest.raises(InputError, match="your own images"):
        run.data()

    without_names(monkeypatch)
    assert run.model().classes == model.classes
    with pytest.raises(InputError, match="only 3 of the 4 values of 'shade'"):
        with_config(run, tmp_path / "unnamed", novel="none").model()


def test_scan_answers_as_it_did_once_its_files_are_gone(tmp_path, monkeypatch):
    pairs = list(itertools.product(["dax", "wif", "lug", "zup"], {"two": 2, "three": 3, "one": 1}.items()))
    answers = {f"{verb} {word}": " ".join([verb.upper()] * count) for verb, (word, count) in pairs}
    sides = {"heldout": ["dax two", "wif three"]}
    sides["seen"] = [command for command in answers if command not in sides["heldout"]]
    (folder := tmp_path / "data").mkdir()
    for side, file in (("seen", "train.txt"), ("heldout", "test.txt")):
        (folder / file).write_text("".join(f"IN: {c} OUT: {answers[c]}\n" for c in sides[side]))
    options = {"data_dir": folder, "ablate": "layer0.head1", "learning_rate": 0.02}
    run = repdiag.train(out=tmp_path / "run", steps=100, **options, **SCAN)
    shutil.rmtree(folder)

    model, outcomes = run.model(), run.evaluation().outcomes
    for side, commands in sides.items():
        right = [a == answers[command] for command, a in zip(commands, model.answer(commands), strict=True)]
        assert np.mean(right) == pytest.approx(outcomes[f"{side}_exact"])
    assert outcomes["seen_exact"] > 0.5
    assert model.answer("lug two") == model.answer(["lug two"])[0]
    for composition in run.compositions:
        assert_gives_the_codes(run, composition)
    for commands, message in [("dax twoo", "Did you mean 'two'"), ([" "], "empty"), (3, "must be texts")]:
        with pytest.raises(InputError, match=message):
            model.answer(commands)

    without_names(monkeypatch)
    with pytest.raises(InputError, match="did not keep the vocabulary"):
        run.model()


@pytest.mark.parametrize("task", ["grid", "named_by_the_folder:train", "named_by_the_folder"])
def test_a_users_run_has_no_networks_and_nothing_is_imported(task, released, tmp_path, monkeypatch):
    (tmp_path / "named_by_the_folder.py").write_text("def train(config, out): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    runs = [with_config(released / "diagnosis", tmp_path / "own", task=task)]
    if task != "grid":
        runs.append(with_config(released / "scan", tmp_path / "with weights", task=task))
    for run in runs:
        with pytest.raises(InputError, match="no networks"):
            run.model()
        with pytest.raises(InputError, match="no inputs"):
            run.data()
    assert "named_by_the_folder" not in sys.modules


def test_a_saved_diagnosis_says_so_too(released, tmp_path):
    diagnosis = repdiag.diagnose(repdiag.load(released / "diagnosis").codes(), probes=False)
    with pytest.raises(InputError, match="no networks"):
        diagnosis.save(tmp_path / "run").model()


def test_weights_that_do_not_fit_the_config_are_named(released, tmp_path):
    with pytest.raises(InputError, match="do not fit"):
        with_config(released / "grid", tmp_path / "run", width=8).model()


def test_the_networks_can_be_patched_and_forecast(tiny_run, released):
    model = tiny_run.model()
    with repdiag.capture(model, "splitter.latent") as other:
        wanted = model.draw(8, 1)
    assert not torch.equal(model.draw(7, 3), wanted)
    with repdiag.patch(model, "splitter.latent", lambda _: other["splitter.latent"]):
        assert torch.equal(model.draw(7, 3), wanted)

    grid = repdiag.load(released / "grid")
    model, data = grid.model(), grid.data()
    right = (np.array(model.answer(data.whole)) == data.groups).all(axis=1)
    forecast = repdiag.forecast(model, data, "features", correct=right, logits=list)
    assert forecast.by_row.index.tolist() == np.flatnonzero(grid.codes().heldout).tolist()
