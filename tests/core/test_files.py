import errno
import json
import os

import numpy as np
import pytest

from repdiag import InputError
from repdiag.core.files import decode, to_json, write_file
from repdiag.core.settings import read_toml


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    write_file(tmp_path / "result", "old")

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_file(tmp_path / "result", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", "old")]


def test_json_is_strict():
    text = to_json({"a": [np.float32("nan"), np.inf, np.int64(3)], "b": np.array([[0.5, np.nan]])})
    assert json.loads(text) == {"a": [None, None, 3], "b": [[0.5, None]]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_toml_as_editors_save_it(tmp_path, encoding, end):
    path = tmp_path / "étude 1.toml"
    path.write_bytes(f'title = "café"{end}seed = 3{end}'.encode(encoding))
    assert read_toml(path) == {"title": "café", "seed": 3}


@pytest.mark.parametrize(("content", "message"), [(b"a = 1\nb =\n", "line 2"), (b'a = "caf\x81"', "UTF-8")])
def test_broken_toml_names_the_cause(tmp_path, content, message):
    (tmp_path / "x.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "x.toml")


@pytest.mark.parametrize(
    "word", ["±", "€5", "ÅÄÖ", "λ=0.1 → β", "黑傲蒋蓖", "\x1b[31mred", "encoding=cp1252 é"]
)
def test_text_that_looks_nothing_like_prose_is_decoded_right(word):
    for text in (f"{word}=1", f"a,b\n{word},1\n", "b,1,0.5\n" * 2000 + word):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"):
            if word.encode(encoding, "replace").decode(encoding) == word:
                assert decode(text.encode(encoding), "file") == text


def test_files_that_were_joined_lose_all_their_byte_order_marks():
    assert decode("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig"), "file") == "a\nb\n"
