import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from repdiag import InputError
from repdiag.runs import codes_file
from repdiag.runs.codes_file import read_codes_file

A, B, WHOLE = np.random.default_rng(0).normal(size=(3, 6, 4))
BASE = {"part_0": A, "part_1": B, "whole": WHOLE, "groups": np.arange(6)}
IDS = [[colour, shape] for colour in ("red", "écru") for shape in "abc"]


def npz(folder, save=np.savez, **changes):
    save(folder / "codes.npz", **{key: v for key, v in (BASE | changes).items() if v is not None})
    return folder / "codes.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_everything_that_a_file_can_hold(tmp_path, save):
    sites = {"layer/10/whole": np.asfortranarray(WHOLE), "layer/2/whole": 2 * WHOLE, "layer/2/part_1": -B}
    extras = {"heldout": np.arange(6) == 5, "label_size": A[:, 0], "part_names": ["colour", "shape"]}
    codes = read_codes_file(npz(tmp_path, save, whole=None, groups=np.char.encode(IDS), **sites, **extras))
    assert codes.sites == ("layer/2", "layer/10")
    np.testing.assert_array_equal(codes.whole["layer/10"], WHOLE)
    np.testing.assert_array_equal(codes.parts["layer/10"], [A, B])
    np.testing.assert_array_equal(codes.parts["layer/2"], [A, -B])
    np.testing.assert_array_equal(codes.labels["size"], A[:, 0])
    assert (codes.groups.tolist(), codes.heldout.sum(), codes.part_names) == (IDS, 1, ("colour", "shape"))


def test_stacked_parts_and_rows_as_groups(tmp_path):
    codes = read_codes_file(npz(tmp_path, part_0=None, part_1=None, parts=[A, B], groups="rows"))
    np.testing.assert_array_equal(codes.parts["codes"], [A, B])
    assert len(set(codes.groups)) == 6


def test_safetensors_with_bfloat16_and_text_in_the_metadata(tmp_path):
    tensors = {key: torch.tensor(BASE[key]).bfloat16() for key in ("part_0", "part_1", "whole")}
    metadata = {"groups": json.dumps(IDS), "format": "pt"}
    safetensors.torch.save_file(tensors, tmp_path / "c.safetensors", metadata)
    codes = read_codes_file(tmp_path / "c.safetensors")
    np.testing.assert_array_equal(codes.whole["codes"], tensors["whole"].float())
    assert (codes.groups.tolist(), codes.resolution["codes"]) == (IDS, 2**-7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": np.arange(6)}, "Did you mean 'groups'"),
        ({"groups": None}, "no key 'groups'"),
        ({"whole": None}, "no key 'whole'"),
        ({"part_0": None}, "no key 'part_0'"),
        ({"part_0": None, "part_1": None}, "no key 'part_0'"),
        ({"x/part_0": A}, "no 'x/whole'"),
        ({"parts": [A, B]}, "repeats a part"),
        ({"parts": A}, r"must be \[parts, rows, columns\]"),
        ({"groups": np.array(IDS, object)}, "groups is an array of Python objects"),
        ({"whole": WHOLE[:5]}, "has 5.*has 6"),
        ({"whole": WHOLE * np.nan}, "24 NaN"),
    ],
)
def test_wrong_content_names_the_file_and_the_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"codes\.npz: .*{message}"):
        read_codes_file(npz(tmp_path, **changes))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_truncated_files(tmp_path, suffix):
    content = npz(tmp_path).read_bytes() if suffix == ".npz" else safetensors.numpy.save(BASE)
    path = tmp_path / f"cut{suffix}"
    for length in (0, 5, 100, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            read_codes_file(path)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_codes_file(path).whole["codes"], WHOLE)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (10**4, 10**4)])
def test_a_header_is_checked_before_memory_is_allocated(tmp_path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path := npz(tmp_path, whole=None), "a") as archive:
        archive.writestr("whole.npy", header.getvalue())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"truncated.*declares the shape"):
            read_codes_file(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_the_limit_holds_for_both_formats(tmp_path, monkeypatch):
    safetensors.numpy.save_file(BASE, tmp_path / "c.safetensors")
    monkeypatch.setattr(codes_file, "MOST_BYTES", 500)
    for path in (tmp_path / "c.safetensors", npz(tmp_path, np.savez_compressed)):
        with pytest.raises(InputError, match="past the limit"):
            read_codes_file(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("codes.pt", "must end in"), ("gone.npz", "No such file"), ("gone.safetensors", "No such file")],
)
def test_wrong_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_codes_file(tmp_path / name)
