import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from repdiag import Compositions, InputError, RepdiagWarning, diagnose
from repdiag.instrument.untrained import reinitialized

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SHAPES = [(), (3,), (16,), (8, 4), (2, 4, 4)]


class RMSNorm(nn.Module):
    def __init__(self, width, offset):
        super().__init__()
        self.gain, self.offset = nn.Parameter(torch.full((width,), 1.0 - offset)), offset

    def forward(self, x):
        return (self.offset + self.gain) * x * x.square().mean(-1, keepdim=True).rsqrt()


class ChannelNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.b, self.a = nn.Parameter(torch.zeros(width, 1, 1)), nn.Parameter(torch.ones(width, 1, 1))

    def forward(self, x):
        return self.a * (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True) + self.b


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.full((4,), 1e-5))

    def forward(self, x):
        return self.weight * x


def with_buffer(values, **options):
    layer = nn.Linear(2, 2)
    layer.register_buffer("extra", values, **options)
    return layer


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj", "embed_tokens"]))


def train(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model


@pytest.fixture
def builders(language_model):
    import timm
    import torchvision

    def llama():
        return language_model("llama")[0]

    def cut_short():
        model = llama()
        del model.layers[1:]
        model.head = nn.Linear(16, 2)
        return model

    image, ids, rows = torch.randn(2, 3, 32, 32), torch.randint(22, (2, 3)), torch.randn(3, 4)
    sizes = {"img_size": 32, "embed_dim": 8, "depth": 1, "num_heads": 2, "num_classes": 2}
    return {
        "torch": (lambda: nn.Sequential(nn.TransformerEncoderLayer(4, 2, 4), nn.BatchNorm1d(4)), rows),
        "frozen": (lambda: nn.Sequential(nn.Conv2d(3, 2, 3), torchvision.ops.FrozenBatchNorm2d(2)), image),
        "vit": (lambda: timm.models.VisionTransformer(**sizes, init_values=0.1, reg_tokens=1), image),
        "convnext": (lambda: nn.Sequential(timm.create_model("test_convnext", num_classes=2)), image),
        "bert": (lambda: language_model("bert")[0], ids),
        "wrapped": (lambda: nn.Sequential(language_model("gpt2")[0]), ids),
        "cut short": (cut_short, ids),
        "lora": (lambda: with_lora(llama()), ids),
        "old weight_norm": (lambda: nn.utils.weight_norm(nn.Linear(4, 4)), rows),
        "old spectral_norm": (lambda: nn.utils.spectral_norm(nn.Conv2d(3, 4, 3)), image),
        "weight_norm": (lambda: parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), image),
        "spectral_norm": (lambda: parametrizations.spectral_norm(nn.Linear(4, 4)), rows),
        "recurrent": (lambda: parametrizations.spectral_norm(nn.GRU(4, 4), "weight_hh_l0"), rows),
        "orthogonal": (lambda: parametrizations.orthogonal(nn.Linear(4, 4)), rows),
    }


@pytest.mark.parametrize(
    "kind",
    [
        *("torch", "frozen", "vit", "convnext", "bert", "wrapped", "cut short", "lora", "old weight_norm"),
        *("old spectral_norm", "weight_norm", "spectral_norm", "recurrent", "orthogonal"),
    ],
)
def test_the_copy_does_not_depend_on_what_was_learned(builders, kind):
    build, inputs = builders[kind]
    model, other = train(build()), train(build())
    model(inputs)  # leaves weight_norm's weight in a graph
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    copies = [reinitialized(each).eval() for each in (model, other)]
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert copies[0].state_dict().keys() == before.keys()
    torch.testing.assert_close(*(each.state_dict() for each in copies), rtol=0, atol=0)
    torch.testing.assert_close(*(each(inputs)[0] for each in copies), rtol=0, atol=0)


def test_plain_layers_and_configs_give_what_their_constructors_would(language_model):
    llama = train(language_model("llama")[0])
    torch.testing.assert_close(reinitialized(train(nn.Linear(3, 4))).weight, _seeded(nn.Linear, 3, 4).weight)
    built = _seeded(type(llama), llama.config).eval()
    torch.testing.assert_close(reinitialized(llama).state_dict(), built.state_dict())
    ids = torch.randint(22, (2, 3))
    torch.testing.assert_close(reinitialized(train(with_lora(llama))).eval()(ids)[0], built(ids)[0])


def test_a_reset_that_draws_from_numpy_repeats_and_leaves_its_stream_alone():
    class FromNumpy(nn.Linear):
        def reset_parameters(self):
            self.weight.data = torch.tensor(np.random.randn(4, 3))

    model, before = FromNumpy(3, 4, bias=False), np.random.get_state()
    first, again, other = (reinitialized(model, seed).weight for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    np.testing.assert_equal(np.random.get_state(), before)


def _seeded(build, *args):
    torch.manual_seed(0)
    return build(*args)


@pytest.mark.parametrize("library", [nn.utils, parametrizations])
def test_reparametrized_weights_have_a_fresh_layers_scale(library):
    normed, spectral = (
        reinitialized(train(wrap(nn.Linear(64, 32, bias=False)))).eval()(torch.eye(64))
        for wrap in (library.weight_norm, library.spectral_norm)
    )
    assert normed.std().item() == pytest.approx(1 / math.sqrt(3 * 64), rel=0.1)
    assert torch.linalg.matrix_norm(spectral, 2).item() == pytest.approx(1, rel=0.05)


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("norm", [RMSNorm(8, 0), RMSNorm(8, 1), RMSNorm(3, 0), ChannelNorm(5)])
def test_a_hand_written_norm_gets_its_constructors_values(norm):
    torch.testing.assert_close(reinitialized(train(copy.deepcopy(norm))).state_dict(), norm.state_dict())


def test_float32_buffers_and_layers_stay_float32(language_model):
    model = language_model("llama")[0]
    model.layers.bfloat16(), model.embed_tokens.bfloat16()
    fresh = reinitialized(model)
    assert [p.dtype for p in fresh.parameters()] == [p.dtype for p in model.parameters()]
    torch.testing.assert_close(fresh.rotary_emb.inv_freq, model.rotary_emb.inv_freq, rtol=0, atol=0)


def test_constants_are_kept():
    frequencies = 1e4 ** -(torch.arange(8) / 8)
    angles = torch.arange(5000)[:, None] * frequencies
    for constant in (
        torch.stack([angles.sin(), angles.cos()], dim=2).reshape(5000, 1, 16),
        torch.cat([angles.sin(), angles.cos()], dim=1)[None, :20].bfloat16(),
        frequencies,
        torch.ones(5, 5).tril(),
        torch.ones(2, 2).tril(),  # in the shape of the weight
        nn.Transformer.generate_square_subsequent_mask(5),
        torch.tensor([0.485, 0.456, 0.406]).reshape(1, 3, 1, 1),
        torch.arange(9),
    ):
        assert torch.equal(reinitialized(with_buffer(constant)).extra, constant)
    values = torch.randn(9)
    assert torch.equal(reinitialized(with_buffer(values, persistent=False)).extra, values)


@pytest.mark.parametrize(
    "values",
    [
        *(torch.arange(1.0, 65).sqrt().flip(0)[1 : 1 + math.prod(shape)].reshape(shape) for shape in SHAPES),
        *(torch.tensor([[0, 1], [1, 1]], dtype=dtype) for dtype in (torch.float32, torch.bool)),  # pruning's
    ],
)
def test_a_buffer_that_may_have_been_learned_leaves_no_control(values):
    ids = torch.cartesian_prod(*[torch.arange(4)] * 2)
    data = Compositions(None, torch.randn(16, 2), ids)
    with pytest.warns(RepdiagWarning, match=r"no untrained control.*'extra'.*persistent=False"):
        assert diagnose(with_buffer(values), data, ".", untrained="reset").untrained_codes is None


def test_a_learned_buffer_that_its_layer_resets_is_reset():
    class Pruned(nn.Linear):
        def reset_parameters(self):
            super().reset_parameters()
            self.register_buffer("mask", torch.ones(2, 2))

    model = Pruned(2, 2)
    model.mask[0, 1] = 0
    assert reinitialized(model).mask.all()


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_reset_is_named():
    pruned = prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5)
    quantized = nn.Sequential(nn.LayerNorm(4), torch.ao.nn.quantized.dynamic.Linear(4, 4))
    for model, name in [
        (nn.ParameterDict({"token": torch.ones(2)}), "'token'"),
        (Scale(), "'weight'"),
        (pruned, "'weight_orig'"),
        (quantized, "'1.scale'"),
        (nn.Linear(2, 2, device="meta"), "cannot copy"),
    ]:
        with pytest.raises(InputError, match=name):
            reinitialized(model)


def test_a_constructor_that_loads_trained_weights_is_caught(language_model):
    import transformers

    backbone = language_model("bert")[0]

    class Classifier(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = copy.deepcopy(backbone)

    with pytest.raises(InputError, match=r"loads 'bert\."):
        reinitialized(Classifier(backbone.config))


def closes_over_a_layer(model):
    layer = model[0]
    model[1].register_forward_hook(lambda *call: call[2] @ layer.weight)


def closes_over_a_view(model):
    row = model[0].weight.detach()[0]
    model[1].forward = lambda x: x * row


def wraps_its_forward(model):
    forward = model.forward
    model.forward = lambda x: forward(x)


@pytest.mark.parametrize("tangle", [closes_over_a_layer, closes_over_a_view, wraps_its_forward])
def test_a_copy_that_still_runs_trained_weights_is_refused(tangle):
    model, ids = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.cartesian_prod(*[torch.arange(4)] * 2)
    tangle(model)
    with pytest.raises(InputError, match=r"still computes with the trained '0\.weight'"):
        diagnose(model, Compositions(None, torch.randn(16, 4), ids), "1", untrained="reset")


@pytest.mark.cuda
def test_the_copy_of_a_model_that_is_partly_on_a_gpu_is_not_put_there_whole(language_model):
    model, _ = language_model("bert")
    model.embeddings.cuda()
    assert {weight.device.type for weight in reinitialized(model).parameters()} == {"cpu"}
    plain = nn.Sequential(nn.Linear(2, 2).cuda(), nn.Linear(2, 2))
    assert [layer.weight.device.type for layer in reinitialized(plain)] == ["cuda", "cpu"]
