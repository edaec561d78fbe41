import pytest
import torch
from torch.testing import assert_close

import repdiag

pytestmark = [pytest.mark.hub, pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")]
TEXTS = ["car", "a small red car", "the old house"]


def downloaded(name):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "model.safetensors")
    except Exception as error:  # the client raises unrelated types for a refusal and for no network
        pytest.skip(f"cannot get {name} from the hub: {type(error).__name__}")
    return name


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ["embeddings", "encoder.layer.*"]),
        ("distilbert/distilgpt2", ["drop", "h.[0-4]", "ln_f"]),
    ],
)
def test_codes_equal_the_hidden_states_of_each_text_alone(name, sites):
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(downloaded(name)), AutoTokenizer.from_pretrained(name)
    pooled = repdiag.encode(model, TEXTS, sites, pool="mean", tokenizer=tokenizer)
    for row, text in enumerate(TEXTS):
        with torch.no_grad(), repdiag.capture(model, sites) as codes:
            states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
        assert_close(list(codes.values()), list(states), rtol=0, atol=0)
        assert_close([c[row] for c in pooled.values()], [s[0].mean(0) for s in states], rtol=1e-3, atol=1e-3)


def test_a_timm_resnet():
    timm = pytest.importorskip("timm")
    model = timm.create_model(downloaded("timm/resnet18.a1_in1k").removeprefix("timm/"), pretrained=True)
    images = torch.rand(3, 3, 64, 64)
    codes = repdiag.encode(model, images, ["layer?", "bn1"], pool="mean", batch_size=2)
    stages = model.eval().forward_intermediates(images, intermediates_only=True)[1:]
    assert_close(list(codes.values())[:4], [stage.mean((2, 3)) for stage in stages], rtol=1e-4, atol=1e-4)
    assert codes["bn1"].min() < 0  # an in-place ReLU follows it


def test_frequency_sensitivity_at_every_stage_of_a_resnet():
    timm = pytest.importorskip("timm")
    model = timm.create_model(downloaded("timm/resnet18.a1_in1k").removeprefix("timm/"), pretrained=True)
    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    result = repdiag.frequency_sensitivity(model, images, ["conv1", "layer?", "global_pool", "fc"], bands=4)
    assert set(result.texture_share) == {"conv1", *(f"layer{k}" for k in "1234"), "global_pool", "fc"}
    assert all(0 < share < 1 for share in result.texture_share.values())
    # The first layer is linear, so its sensitivity follows from its weights.
    gain = torch.fft.fft2(model.conv1.weight.detach(), (64, 64)).abs().square().sum((0, 1))
    frequencies = torch.fft.fftfreq(64)
    band = (8 * torch.hypot(frequencies[:, None], frequencies)).ceil().clamp(max=4)
    curve = torch.stack([gain[band == k].mean() for k in (1, 2, 3, 4)])
    assert result.texture_share["conv1"] == pytest.approx(float(curve[2:].sum() / curve.sum()), abs=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ["encoder.layer.*", "."]),
        ("distilbert/distilgpt2", ["h.*", "."]),
        ("google-t5/t5-small", ["??coder.block.*", "."]),
        ("timm/resnet18.a1_in1k", ["layer?.*", "."]),
    ],
)
def test_the_check_raises_no_false_alarm(name, sites, dtype):
    from transformers import AutoModel, AutoTokenizer

    if name.startswith("timm/"):
        model = pytest.importorskip("timm").create_model(
            downloaded(name).removeprefix("timm/"), pretrained=True
        )
        inputs = torch.rand(3, 3, 64, 64)
    else:
        model, tokenizer = AutoModel.from_pretrained(downloaded(name)), AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        inputs = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
        if model.config.is_encoder_decoder:
            inputs |= {f"decoder_{key}": rows.flip(0) for key, rows in inputs.items()}
    for pool in ("mean", "last", None):
        assert len(repdiag.encode(model.to(dtype), inputs, sites, pool=pool)) > 6
