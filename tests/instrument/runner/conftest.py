import pytest
import torch
import transformers


@pytest.fixture
def tiny():
    """Builds a Hugging Face model of one layer with random weights."""

    def build(kind, auto="AutoModel", **sizes):
        usual = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        usual |= {"intermediate_size": 24, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        usual |= {"d_kv": 8, "d_ff": 24} if kind == "t5" else {"initializer_range": 0.3}
        config = transformers.AutoConfig.for_model(kind, **usual | sizes)
        return getattr(transformers, auto).from_config(config).eval()

    return build


@pytest.fixture
def ids():
    """As many rows as positions, padded with 0."""
    return torch.tensor([[3, 4, 5, 0], [6, 7, 8, 9], [10, 0, 0, 0], [11, 12, 0, 0]])


@pytest.fixture
def padded(ids):
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


@pytest.fixture
def output_at():
    """A module's first output in a plain call of the model, by a plain hook."""

    def run(model, site, *args, **kwargs):
        seen = []
        with model.get_submodule(site).register_forward_hook(lambda *call: seen.append(call[2])):
            model(*args, **kwargs)
        return (seen[0][0] if isinstance(seen[0], tuple) else seen[0]).detach()

    return run
