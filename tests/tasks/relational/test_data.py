import gzip
import hashlib
import http.server
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

from repdiag import InputError
from repdiag.tasks.relational.data import SOURCES, STEMS, Digits

CPU = torch.device("cpu")
DEBIAN = Path("/usr/share/datasets/fashion-mnist")
IMAGES = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
LABELS = np.array([5, 0, 4, 1, 9, 2, 1, 3, 1, 4, *range(10)], np.uint8)  # begins as MNIST's do


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


FILES = {f"{stem}.gz": gzip.compress(idx(IMAGES if "images" in stem else LABELS)) for stem in STEMS.values()}


def write(folder, files=FILES):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def test_mnist_5k_is_split_evenly_by_class_without_overlap():
    digits = Digits("mnist-5k", None, CPU)
    assert digits.train.labels.bincount().tolist() == [400] * 10
    assert digits.unseen.labels.bincount().tolist() == [100] * 10
    assert (
        len({image.numpy().tobytes() for part in (digits.train, digits.unseen) for image in part.pixels})
        == 5000
    )


def test_files_load_as_torchvision_reads_them(tmp_path):
    unzipped = {name.removesuffix(".gz"): gzip.decompress(content) for name, content in FILES.items()}
    write(tmp_path / "tv" / "MNIST" / "raw", unzipped)
    theirs = torchvision.datasets.MNIST(tmp_path / "tv")
    for folder in (tmp_path / "tv", write(tmp_path / "flat")):
        ours = Digits("mnist", folder, CPU).train
        assert torch.equal(ours.pixels[:, 0], theirs.data)
        assert torch.equal(ours.labels, theirs.targets)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_the_checksums_are_torchvisions(source):
    theirs = getattr(torchvision.datasets, source.torchvision_folder)
    assert dict(zip(FILES, source.md5s, strict=True)) == dict(theirs.resources)


def test_sampling_by_class_gives_that_class(tmp_path):
    real = Digits("mnist", write(tmp_path), CPU).train
    wanted = torch.arange(10).repeat(20)
    rows = torch.cdist(real.sample_of(wanted).flatten(1), real.take(slice(None))[0].flatten(1)).argmin(dim=1)
    assert torch.equal(real.labels[rows], wanted)


def test_one_set_never_stands_in_for_another(tmp_path):
    with pytest.raises(InputError, match="holds mnist, not fashion-mnist"):
        Digits("fashion-mnist", write(tmp_path), CPU)


@pytest.mark.skipif(not DEBIAN.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_debians_fashion_mnist():
    assert Digits("fashion-mnist", DEBIAN, CPU).train.labels.bincount().tolist() == [6000] * 10
    with pytest.raises(InputError, match="holds fashion-mnist, not mnist"):
        Digits("mnist", DEBIAN, CPU)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(idx(IMAGES))[:-100], "truncated"),
        (idx(IMAGES)[:-1], "truncated"),
        (b"", "truncated"),
        (b"<html>403 Forbidden</html>", "not an IDX file"),
        (struct.pack(">4I", 0x803, 4_000_000_000, 28, 28), "up to 2,000,000"),
        (idx(IMAGES) + b"surplus", "not an IDX file"),
        (idx(IMAGES[:19]), "20 labels for 19 images"),
    ],
    ids=["cut gzip", "cut", "empty", "web page", "huge", "surplus", "unequal"],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"train-.*{message}"):
        Digits("mnist", write(tmp_path, FILES | {"train-images-idx3-ubyte.gz": content}), CPU)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback in place of MNIST's mirrors. Its `fault` says how it misbehaves."""
    finished = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content, fault = FILES[self.path[1:]], self.server.fault
            if fault == "silent":
                finished.wait(5)
                return
            self.send_response(403 if fault == "forbidden" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(
                {"halfway": content[: len(content) // 2], "altered": content[::-1]}.get(fault, content)
            )

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    md5s = [hashlib.md5(content).hexdigest() for content in FILES.values()]
    mirrors = [f"http://127.0.0.1:{server.server_port}/"]
    monkeypatch.setitem(SOURCES, "mnist", SOURCES["mnist"]._replace(mirrors=mirrors, md5s=md5s))
    monkeypatch.setenv("REPDIAG_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    finished.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("forbidden", "403"),
        ("halfway", "IncompleteRead"),
        ("altered", "wrong checksum"),
        ("silent", "timed out"),
    ],
)
def test_a_failed_download_leaves_nothing_broken(mirror, tmp_path, monkeypatch, fault, message):
    mirror.fault = fault
    with monkeypatch.context() as patch:
        patch.setattr("repdiag.tasks.relational.data.TIMEOUT_SECONDS", 0.1 if fault == "silent" else 30)
        with pytest.raises(InputError, match=message):
            Digits("mnist", None, CPU)
    assert list((tmp_path / "mnist").glob("*.gz*")) == []
    mirror.fault = None
    np.testing.assert_array_equal(Digits("mnist", None, CPU).train.pixels[:, 0], IMAGES)
