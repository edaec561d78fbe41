import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

import repdiag
from repdiag import InputError
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import load_grid
from repdiag.tasks.grid.files import read_images

ROWS = [
    (f"img/{k}.png", *cell) for k, cell in enumerate(4 * list(itertools.product(["cube", "cône"], "123")))
]


def write(path, rows=ROWS, header=("file", "Shape", "size"), separator=",", encoding="utf-8"):
    path.write_text("".join(separator.join(row) + "\n" for row in [header, *rows]), encoding)


def load(table, **options):
    return load_grid(Config.parse({"factors_file": table, "image_size": 16} | options))


@pytest.fixture
def table(tmp_path):
    folder = tmp_path / "my data"
    (folder / "img").mkdir(parents=True)
    for k, row in enumerate(ROWS):
        Image.new("RGB", (20, 10), (10 * k, 0, 200)).save(folder / row[0])
    write(folder / "factors.csv")
    return folder / "factors.csv"


def test_each_row_keeps_its_own_image_and_factors(table):
    grid = load(table)
    assert grid.pixels[:, 8, 8, 0].tolist() == list(range(0, 240, 10))
    assert grid.pixels[:, :4].max() == 0  # padded, not stretched
    assert [grid.table.values(codes) for codes in grid.table.codes] == [row[1:] for row in ROWS]
    assert (grid.training.sum(), grid.scored.sum()) == (4 * 3, 4 + 2 * 4)
    assert not (grid.training & grid.scored).any()


def test_a_spreadsheets_export_elsewhere_gives_the_same_data(table, tmp_path):
    rows = [(file.replace("/", "\\"), shape, size, "x") for file, shape, size in ROWS]
    write(tmp_path / "export.csv", rows, ("file", "Shape", "size", "note"), ";", "cp1252")
    other = load(tmp_path / "export.csv", data_dir=table.parent, factors=["shape", "size"])
    assert other.fingerprint == load(table).fingerprint
    Image.new("RGB", (4, 4)).save(table.parent / "img/3.png")
    assert other.fingerprint != load(table).fingerprint


def test_a_run_follows_its_table_when_it_moves_and_refuses_another(table, tiny, tmp_path):
    options = tiny | {"novel": "size=3", "he_reg": 0.1, "out": tmp_path / "run", "progress": False}
    evaluation = repdiag.train(factors_file=table, **options).evaluation()
    assert {"seen_exact", "heldout_exact", "gap_exact", "novel_others"} <= set(evaluation.outcomes)
    assert "shape_bias" not in evaluation.diagnostics
    assert evaluation.facts("leak_audit")["poor_reader"]
    moved = shutil.move(table.parent, tmp_path / "moved") / table.name
    assert repdiag.train(factors_file=moved, **options).evaluation().outcomes == evaluation.outcomes
    write(moved, ROWS[1:])
    with pytest.raises(InputError, match="data"):
        repdiag.train(factors_file=moved, **options)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), [0, 0, 0]),
        (Image.new("L", (4, 4), 77), [77] * 3),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), [100] * 3),
        (Image.new("RGB", (4, 4), (0, 255, 0)).convert("P"), [0, 255, 0]),
    ],
)
def test_image_modes(tmp_path, image, expected):
    image.save(tmp_path / "a.png")
    assert read_images([tmp_path / "a.png"], Config.parse({}))[0, 5, 5].tolist() == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_text("not an image"), "cannot be read"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "cannot be read"),
    ],
)
def test_a_missing_or_unreadable_image_names_its_row(table, damage, message):
    damage(table.parent / "img/6.png")
    with pytest.raises(InputError, match=rf"row 7 below the header lists .*6\.png, which {message}"):
        load(table)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([*ROWS[:-1], ("img/23.png", "", "3")], {}, "row 24 below the header has no value for 'Shape'"),
        ([*ROWS, ROWS[2]], {}, "row 25 .* again, after row 3"),
        ([*ROWS[:-1], ("img/23.png", "Cube", "3")], {}, "'Shape' has both 'Cube' and 'cube'"),
        ([*ROWS[:-1], ("img/23.png", "cube.", "3")], {}, "'Shape' has both 'cube' and 'cube.'"),
        ([(file, "cube", size) for file, _, size in ROWS], {}, "'Shape' has 1 distinct value"),
        ([(file, shape, str(k)) for k, (file, shape, _) in enumerate(ROWS)], {}, "'size' has 24 distinct"),
        ([row for row in ROWS if (row[1] == "cube") == (row[2] == "1")], {}, "cannot be split.*'size'"),
        (ROWS[:6], {}, "a second image"),
        (ROWS, {"factors": ["shape"]}, "two columns of factors"),
        (ROWS, {"factors": ["shap", "size"]}, "Did you mean 'Shape'"),
        (ROWS, {"train_cells": 2}, "train_cells is 2.*'size'"),
        ([("x", *row[1:]) for row in ROWS], {}, "image_column"),
    ],
)
def test_a_table_that_cannot_be_used_names_the_row_or_the_factor(table, rows, options, message):
    write(table, rows)
    with pytest.raises(InputError, match=message):
        load(table, **options)


def test_a_finished_run_does_not_answer_for_other_images(table, tiny, tmp_path):
    options = tiny | {"factors_file": table, "out": tmp_path / "run", "progress": False}
    repdiag.train(**options)
    Image.new("RGB", (4, 4), "red").save(table.parent / "img/3.png")
    with pytest.raises(InputError, match="other data"):
        repdiag.train(**options)


def test_black_on_transparent_is_refused(table):
    glyph = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    glyph.putpixel((3, 3), (0, 0, 0, 255))
    glyph.save(table.parent / "img/3.png")
    with pytest.raises(InputError, match=r"row 4.*black on a transparent"):
        load(table)
