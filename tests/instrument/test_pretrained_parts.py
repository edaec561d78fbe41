"""What `repdiag diagnose` tells of a model's structure."""

import pytest
import torch
import transformers
from PIL import Image

from repdiag.instrument.pretrained.blocks import block_names
from repdiag.instrument.pretrained.load import load_pretrained


def test_blocks_inside_stages_are_found_and_their_own_layers_are_not():
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        resnet = timm.create_model("resnet18")
        staged = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[4, 4], depths=[1, 2]))
    assert block_names(resnet) == [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
    assert block_names(staged) == [f"encoder.stages.{s}.layers.{b}" for s, b in [(0, 0), (1, 0), (1, 1)]]


def test_a_model_of_grey_images_gets_one_channel(tmp_path):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    config = transformers.ViTConfig(image_size=4, patch_size=2, num_channels=1, **sizes)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(size=4, image_mean=[0.0], image_std=[1.0])
    processor.save_pretrained(tmp_path)
    model = load_pretrained(str(tmp_path), for_images=True, device=torch.device("cpu"))
    grey = model.preprocess(Image.new("RGB", (8, 8), (51, 51, 51)))
    torch.testing.assert_close(grey, torch.full((1, 4, 4), 0.2))
