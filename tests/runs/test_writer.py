import json
import os
import shutil

import numpy as np
import pytest

import repdiag
from repdiag import Codes, InputError
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.locks import exclusive
from repdiag.runs.writer import write_codes_run

PLAN = Plan(he=Measure(composition="whole", site="codes"))


def make_codes(seed=0):
    a, b, whole = np.random.default_rng(seed).normal(size=(3, 4, 6))  # transposed below, so not contiguous
    groups = [[adjective, noun] for adjective in ("red", "größer", "old") for noun in ("car", "hat")]
    return Codes([a.T, b.T], whole.T, groups, labels={"noun": ["car", "hat"] * 3}, heldout=[0] * 5 + [1])


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.path, tmp_path / "copy")


def edit_manifest(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_transposed_arrays_and_text_ids_come_back_the_same(tmp_path):
    codes = make_codes()
    assert not codes.whole["codes"].flags.c_contiguous
    write_codes_run(tmp_path / "my run é", codes, PLAN)
    back = repdiag.load(tmp_path / "my run é").codes()
    np.testing.assert_array_equal(back.whole["codes"], codes.whole["codes"])
    np.testing.assert_array_equal(back.parts["codes"], codes.parts["codes"])
    np.testing.assert_array_equal(back.groups, codes.groups)
    np.testing.assert_array_equal(back.labels["noun"], codes.labels["noun"])
    np.testing.assert_array_equal(back.heldout, codes.heldout)


def test_big_endian_codes_come_back_the_same(tmp_path):
    a, b, whole = np.random.default_rng(0).normal(size=(3, 6, 4)).astype(">f4")
    run = write_codes_run(tmp_path, Codes([a, b], whole, "rows"), PLAN)
    np.testing.assert_array_equal(run.codes().whole["codes"], whole)


def test_files_follow_the_umask(tmp_path):
    previous = os.umask(0o027)
    try:
        write_codes_run(tmp_path, make_codes(), PLAN)
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("[!.]*")} == {0o640}


def test_saving_again_is_harmless_but_never_replaces(tmp_path):
    for _ in range(2):
        write_codes_run(tmp_path, make_codes(), PLAN, config={"seed": 0})
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        write_codes_run(tmp_path, make_codes(), PLAN, config={"seed": 1})
    with pytest.raises(InputError, match="other codes or outcomes"):
        write_codes_run(tmp_path, make_codes(1), PLAN, config={"seed": 0})
    with pytest.raises(InputError, match="other codes or outcomes"):
        write_codes_run(tmp_path, make_codes(), PLAN, config={"seed": 0}, outcomes={"ood": 1})
    np.testing.assert_array_equal(repdiag.load(tmp_path).codes().whole["codes"], make_codes().whole["codes"])


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.tex"):
        write_codes_run(tmp_path, make_codes(), PLAN)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_two_commands_cannot_share_a_folder(tmp_path):
    with exclusive(tmp_path), pytest.raises(InputError, match="Another repdiag command"):
        write_codes_run(tmp_path, make_codes(), PLAN)


def test_a_moved_run_opens_whole_without_the_cache(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path / "none"))
    run = repdiag.load(copy)
    assert run.steps == (0, 2, 4)
    assert run.history["step"].tolist() == [1, 2, 3, 4]
    assert run.state_dict("weaver")["embedding"].shape == (10, 16)
    assert all(run.state_dict(name) for name in ("splitter", "judge", "auditor"))
    assert run.summary is None
    assert not (tmp_path / "none").exists()
    with pytest.raises(InputError, match=r"steps \[0, 2, 4\]"):
        run.codes(3)
    with pytest.raises(InputError, match="Did you mean 'weaver'"):
        run.state_dict("weever")


@pytest.mark.parametrize("damage", [lambda c: c[: len(c) // 2], lambda c: c[:-1] + bytes([c[-1] ^ 1])])
def test_damage_to_any_file_is_named(copy, damage):
    files = sorted(copy.glob("[!.]*"))
    assert len(files) == 10
    for path in files:
        content = path.read_bytes()
        path.write_bytes(damage(content))
        with pytest.raises(InputError, match=path.name):
            repdiag.analyze(copy)
        path.write_bytes(content)


def test_a_newer_format_asks_for_an_upgrade(copy):
    edit_manifest(copy, format=99, something_new=True)
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        repdiag.load(copy)


def test_a_run_reads_nothing_outside_its_folder(copy, tmp_path):
    shutil.move(copy / "history.jsonl", tmp_path / "outside")
    (copy / "history.jsonl").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="is a link"):
        repdiag.analyze(copy)
    edit_manifest(copy, networks={"weaver": "../outside"})
    with pytest.raises(InputError, match="damaged"):
        repdiag.load(copy)
