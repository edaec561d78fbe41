"""What `repdiag diagnose` tells of a model's structure, and how it reads images."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from repdiag.core.errors import InputError
from repdiag.instrument.pretrained.blocks import block_names
from repdiag.instrument.pretrained.images import read_image


def test_blocks_inside_stages_are_found_and_their_own_layers_are_not():
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        resnet = timm.create_model("resnet18")
        staged = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[4, 4], depths=[1, 2]))
    assert block_names(resnet) == [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
    assert block_names(staged) == [f"encoder.stages.{s}.layers.{b}" for s, b in [(0, 0), (1, 0), (1, 1)]]


def test_an_image_is_read_as_a_viewer_shows_it(tmp_path):
    black_dot_on_nothing = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    black_dot_on_nothing.putpixel((0, 0), (0, 0, 0, 255))
    exif = Image.Exif()
    exif[0x0112] = 6  # turned a quarter clockwise
    black_dot_on_nothing.save(tmp_path / "dot.png", exif=exif)
    assert np.asarray(read_image(tmp_path / "dot.png")).tolist() == [[[0, 0, 0]], [[255, 255, 255]]]


def test_an_image_that_would_be_misread_is_refused(tmp_path):
    Image.fromarray(np.full((2, 2), 3000, np.uint16)).save(tmp_path / "deep.png")
    with pytest.raises(InputError, match="over 8 bits"):
        read_image(tmp_path / "deep.png")
    (tmp_path / "text.png").write_text("no image")
    with pytest.raises(InputError, match="Cannot read the image"):
        read_image(tmp_path / "text.png")
