import copy

import pytest
import torch
from torch import nn

from repdiag.runs.training.optimizer import AdamW


@pytest.mark.parametrize("fused", [True, False])
def test_it_takes_the_steps_of_torchs_class_bit_for_bit(fused):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 3)).to(memory_format=torch.channels_last)
    ours[0].bias.requires_grad_(False)
    theirs, options = copy.deepcopy(ours), {"betas": (0.5, 0.99), "weight_decay": 0.1, "fused": fused}
    optimizer = AdamW(ours[0].parameters(), 0.01, **options)
    optimizer.groups.append((list(ours[1].parameters()), 0.003))
    reference = torch.optim.AdamW([{"params": layer.parameters()} for layer in theirs], **options)
    for share in (1.0, 0.5, 0.2):
        images = torch.randn(5, 3, 6, 6)
        for model in (ours, theirs):
            model.zero_grad()
            model(images).square().mean().backward()
        for group, peak in zip(reference.param_groups, (0.01, 0.003), strict=True):
            group["lr"] = peak * share
        optimizer.step(share)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    # Checkpoints that torch's class wrote number the state in the same way.
    torch.testing.assert_close(optimizer.state, reference.state_dict()["state"], rtol=0, atol=0)
