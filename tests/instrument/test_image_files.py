import numpy as np
from PIL import Image

from repdiag.instrument.pretrained import images


def test_images_are_read_once_until_the_room_for_them_is_used_up(tmp_path, monkeypatch):
    files = [tmp_path / f"{shade}.png" for shade in range(3)]
    for shade, file in enumerate(files):
        Image.new("RGB", (2, 2), (shade,) * 3).save(file)
    read = []

    def pixels(image):
        read.append(image.getpixel((0, 0))[0])
        return np.asarray(image)

    monkeypatch.setattr(images, "_KEPT_BYTES", 24)  # two images
    data = images.ImageFiles(files, "white", pixels)
    assert [data[row][0, 0, 0] for row in (0, 1, 2, 0, 1, 2)] == [0, 1, 2, 0, 1, 2]
    assert read == [0, 1, 2, 2]
