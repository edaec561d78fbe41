import pytest
import torch

import repdiag
from repdiag.runs.training.devices import seeded
from repdiag.tasks.relational import frozen
from repdiag.tasks.relational.networks import Judge


def test_the_share_is_that_of_the_judges_own_features():
    with seeded(torch.device("cpu"), 0):
        judge, drawn = Judge().freeze(), torch.rand(1, 1, 28, 28) + 0.1 * torch.rand(64, 1, 28, 28)
    state = torch.get_rng_state()
    found = frozen.sensitivity(judge, drawn)
    assert torch.equal(state, torch.get_rng_state())
    assert not any(module.training for module in judge.modules())
    assert [name.split()[0] for name in found.exhibits[0].lines] == ["conv1", "conv2", "conv3", "features"]
    direct = repdiag.frequency_sensitivity(judge.features, drawn, ".").texture_share["."]
    assert found.diagnostics["model_texture_share"] == pytest.approx(direct, abs=0.01)
