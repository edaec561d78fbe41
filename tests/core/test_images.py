import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageDraw

from repdiag.core import images
from repdiag.core.images import blends_into, find_files, on_background, open_image


def test_an_image_is_read_as_a_viewer_shows_it(tmp_path):
    black_dot_on_nothing = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    black_dot_on_nothing.putpixel((0, 0), (0, 0, 0, 255))
    exif = Image.Exif()
    exif[0x0112] = 6  # turned a quarter clockwise
    black_dot_on_nothing.save(tmp_path / "dot.png", exif=exif)
    shown = on_background(open_image(tmp_path / "dot.png"), "white")
    assert np.asarray(shown).tolist() == [[[0, 0, 0]], [[255, 255, 255]]]


def test_sixteen_bits_are_scaled_unless_that_leaves_nothing(tmp_path):
    Image.fromarray(np.array([[0, 100 * 257]], np.uint16)).save(tmp_path / "deep.png")
    assert np.asarray(open_image(tmp_path / "deep.png"))[0, :, 0].tolist() == [0, 100]
    Image.fromarray(np.array([[0, 200]], np.uint16)).save(tmp_path / "dark.png")
    with pytest.raises(ValueError, match="blank in 8 bits"):
        open_image(tmp_path / "dark.png")


def test_postscript_is_no_image_whatever_its_name(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png", format="EPS")
    with pytest.raises(ValueError, match="not a known kind of image"):
        open_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
def test_a_jpeg_over_the_limit_is_decoded_smaller(tmp_path, monkeypatch):
    for name in ("a.jpg", "a.png"):
        Image.new("RGB", (64, 32), "white").save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    monkeypatch.setattr(images, "_MOST_PIXELS", 1000)
    assert np.array_equal(open_image(tmp_path / "a.jpg"), np.full((8, 16, 3), 255))
    assert Image.MAX_IMAGE_PIXELS == 500
    with pytest.raises(ValueError, match="megapixels"):
        open_image(tmp_path / "a.png")


def test_a_shape_blends_into_the_colour_of_its_outline():
    image = Image.new("RGBA", (16, 16))
    ImageDraw.Draw(image).rectangle((2, 2, 12, 12), fill="white", outline="black")
    assert [blends_into(image, colour) for colour in ("white", "black")] == [False, True]
    assert not blends_into(Image.new("RGBA", (4, 4), "white"), "white")


def test_files_are_found_as_another_system_spelt_them(tmp_path):
    file = tmp_path / "Images" / unicodedata.normalize("NFD", "été.JPG")
    file.parent.mkdir()
    file.touch()
    *found, missing = find_files(["Images/été.JPG", "images\\été.jpg", str(file), "Images/no.jpg"], tmp_path)
    assert all(path.samefile(file) for path in found)
    assert missing == tmp_path / "Images/no.jpg"
