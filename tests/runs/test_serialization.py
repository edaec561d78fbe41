import pytest
import torch

from repdiag import InputError
from repdiag.runs.serialization import pack_arrays, pack_tensors, unpack_tensors


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_small_floats_come_back_as_they_were(dtype):
    weight = torch.linspace(-3, 3, 12).reshape(3, 4).to(dtype)
    tensors = {"weight": weight, "tied": weight, "turned": weight.T, "scalar": weight[0, 0]}
    content = pack_tensors(tensors, {"step": 3})
    found, note = unpack_tensors(content, "weights", "")
    assert note == {"step": 3}
    for name, tensor in tensors.items():
        assert found[name].dtype == dtype
        assert torch.equal(found[name].float(), tensor.float())
    with pytest.raises(InputError, match="altered"):
        unpack_tensors(content[:-1] + bytes([content[-1] ^ 1]), "weights", "")


def test_tensors_give_the_bytes_of_their_arrays():
    tensors = torch.nn.BatchNorm1d(3).state_dict() | {"mask": torch.eye(2).bool(), "none": torch.ones(0, 2)}
    content = pack_arrays({name: tensor.numpy() for name, tensor in tensors.items()})
    assert pack_tensors(tensors) == content
    torch.testing.assert_close(unpack_tensors(content, "weights", "")[0], dict(tensors))
