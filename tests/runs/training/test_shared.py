import copy

import torch
from torch import nn

from repdiag.runs.training.shared import once_per_process


def test_a_result_is_kept_for_equal_values_and_no_others():
    calls = []

    @once_per_process
    def total(network, rows, scale=1):
        calls.append(scale)
        return scale * network(rows).sum().item()

    network, rows = nn.Linear(2, 1), torch.ones(3, 2)
    first = total(network, rows)
    assert total(copy.deepcopy(network), rows.clone()) == first
    assert len(calls) == 1
    assert total(network, rows, scale=2) == 2 * first
    assert total(network, 2 * rows) == network(2 * rows).sum().item() != first
    network.bias.data += 1
    assert total(network, rows) == network(rows).sum().item() != first
