import hashlib

import numpy as np
from PIL import Image, ImageOps

from repdiag.instrument.pretrained import images


def test_images_are_decoded_once_until_the_room_for_them_is_used_up(tmp_path, monkeypatch):
    files = [tmp_path / f"{shade}.png" for shade in range(3)]
    for shade, file in enumerate(files):
        Image.new("RGB", (2, 2), (shade,) * 3).save(file)
    opened, open_image = [], images.open_image
    monkeypatch.setattr(images, "open_image", lambda file, side: opened.append(file.stem) or open_image(file))
    monkeypatch.setattr(images, "_KEPT_BYTES", 48)  # two images and their previews
    monkeypatch.setattr(images, "_THREADS", 1)

    data = images.ImageFiles(files, np.asarray, b"salt")
    assert [data[row][0, 0, 0] for row in (0, 1, 2, 0, 1)] == [0, 1, 2, 0, 1]
    assert [data.preview(row)[0, 0, 0] for row in range(3)] == [0, 1, 2]
    assert opened == list("01222")
    assert (
        data.fingerprint == hashlib.sha256(b"salt" + bytes(12 * [0] + 12 * [1] + 12 * [2])).hexdigest()[:16]
    )


def test_an_image_that_was_read_before_the_background_was_known_gets_it_too(tmp_path):
    files, limit = [tmp_path / "red.png", tmp_path / "white.png"], Image.MAX_IMAGE_PIXELS
    for file in files:
        ImageOps.expand(Image.new("RGBA", (2, 2), file.stem), 1, (0, 0, 0, 0)).save(file)
    data = images.ImageFiles(files, np.asarray, b"")
    assert data[0][0, 0].tolist() == data.preview(0)[0, 0].tolist() == [0, 0, 0]
    assert limit == Image.MAX_IMAGE_PIXELS


def test_the_fingerprint_of_a_tall_image_is_that_of_all_its_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(600, 3, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "tall.png")
    data = images.ImageFiles([tmp_path / "tall.png"], np.asarray, b"")
    assert data.fingerprint == hashlib.sha256(pixels.tobytes()).hexdigest()[:16]
