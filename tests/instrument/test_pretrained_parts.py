"""What `repdiag diagnose` tells of a model's structure."""

import pytest
import torch
import transformers

from repdiag.instrument.pretrained.blocks import block_names


def test_blocks_inside_stages_are_found_and_their_own_layers_are_not():
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        resnet = timm.create_model("resnet18")
        staged = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[4, 4], depths=[1, 2]))
    assert block_names(resnet) == [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
    assert block_names(staged) == [f"encoder.stages.{s}.layers.{b}" for s, b in [(0, 0), (1, 0), (1, 1)]]
