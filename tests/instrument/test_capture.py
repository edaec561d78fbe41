import collections
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import repdiag
from repdiag import InputError, capture


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Sequential(nn.Linear(8, 8), nn.Tanh()))


def captured(model, sites, *batches, **options):
    with capture(model, sites, **options) as codes:
        for batch in batches:
            model(batch)
    return codes


def hooks_on(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules())


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.embed(x)

    def embed(self, x):
        return self.step(self.step(x))


def test_values_survive_in_place_layers_and_batches_are_joined():
    model, x = mlp(), torch.randn(10, 4)
    codes = captured(model, ["0", "1:input", "."], x[:6], x[6:])
    assert codes["0"].min() < 0
    assert not codes["0"].requires_grad
    for site in ("0", "1:input"):
        assert_close(codes[site], model[0](x))
    assert_close(codes["."], model(x))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*", "0 1 2"),
        ("2.*", "2.0 2.1"),
        ("**.0", "0 2.0"),
        ("2.**", "2.0 2.1"),
        ("[01]:input", "0:input 1:input"),
    ],
)
def test_patterns(pattern, expected):
    assert list(captured(mlp(), pattern, torch.randn(2, 4))) == expected.split()


def test_misspelt_sites_get_the_nearest_names():
    with pytest.raises(InputError, match="Did you mean 'step'"):
        captured(Twice(), "stepp")
    codes = captured(Twice(), "step@0", torch.randn(2, 4))
    with pytest.raises(InputError, match="Did you mean 'step@0'"):
        codes["step"]
    assert codes.get("step") is None


@pytest.mark.parametrize("sites", [[], [3], "0@x", None, "9.*"])
def test_bad_sites(sites):
    with pytest.raises(InputError, match="site"):
        captured(mlp(), sites)


def test_tuples_give_the_main_tensor_and_the_rest_by_selector():
    lstm, x = nn.LSTM(4, 5, num_layers=2, batch_first=True), torch.randn(6, 3, 4)
    codes = captured(lstm, [".", ".:1.0", ".:1.-1"], x[:2], x[2:])
    output, (hidden, cell) = lstm(x)
    assert_close(dict(codes), {".": output, ".:1.0": hidden, ".:1.-1": cell})
    with pytest.raises(InputError, match="no item '2'"):
        captured(lstm, ".:2", x)


def test_a_bare_tensor_is_never_indexed():
    with pytest.raises(InputError, match="Tensor, which has no items"):
        captured(mlp(), "0:0", torch.randn(2, 4))


@pytest.mark.parametrize(
    "record",
    [
        dict,
        collections.namedtuple("Named", "loss code"),
        dataclasses.make_dataclass("Data", ["loss", "code"]),
    ],
)
def test_records_skip_a_leading_loss(record):
    class Model(nn.Module):
        def forward(self, x):
            return record(loss=x.sum(), code=2 * x)

    x = torch.randn(3, 2)
    codes = captured(Model(), [".", ".:code", ".:loss"], x, x)
    assert_close(codes["."], 2 * x.repeat(2, 1))
    assert_close(codes[".:code"], codes["."])
    assert_close(codes[".:loss"], x.sum().repeat(2))


def test_attention_with_batch_second_and_keyword_inputs():
    attention, x, memory = nn.MultiheadAttention(4, 2), torch.randn(3, 6, 4), torch.randn(5, 6, 4)
    with capture(attention, [".", ".:1", ".:input.key"]) as codes:
        for part in (slice(3), slice(3, 6)):
            attention(x[:, part], key=memory[:, part], value=memory[:, part])
    output, weights = attention(x, memory, memory)
    assert_close(dict(codes), {".": output, ".:1": weights, ".:input.key": memory})


def test_batch_dim_and_batches_that_do_not_fit():
    model, a, b = mlp(), torch.randn(3, 2, 4), torch.randn(3, 5, 4)
    assert captured(model, "2.*", a, b, batch_dim={"2.*": 1})["2.0"].shape == (3, 7, 8)
    with pytest.raises(InputError, match=r"\(3, 2, 8\), \(3, 5, 8\)"):
        captured(model, "0", a, b)["0"]


def test_packed_sequences_come_back_padded_and_in_order():
    gru, x = nn.GRU(4, 5, batch_first=True), torch.randn(2, 3, 4)
    codes = captured(gru, ".", pack_padded_sequence(x, [2, 3], batch_first=True, enforce_sorted=False))
    assert_close(codes["."][0, :2], gru(x)[0][0, :2])


@pytest.mark.parametrize("door", ["__call__", "forward", "embed"])
def test_repeated_calls_are_kept_apart_or_refused(door):
    model, x = Twice(), torch.randn(4, 4)

    def run(sites):
        with capture(model, sites) as codes:
            for half in x.chunk(2):
                getattr(model, door)(half)
        return dict(codes)

    expected = {"step@0": model.step(x), "step@1": model(x)}
    assert_close(run("step@*"), expected)
    assert_close(run("s*"), expected)
    assert_close(run("step@-1")["step@-1"], model(x))
    with pytest.raises(InputError, match=r"ran 2 times.*'step@0'"):
        run("step")
    with pytest.raises(InputError, match="no 'step@2'"):
        run("step@2")


def test_calling_a_submodule_again_is_another_batch():
    model = mlp()
    with capture(model, "2.0") as codes:
        for rows in (2, 3):
            model[2](torch.randn(rows, 8))
            assert "2.0" in codes
    assert len(codes["2.0"]) == 5


def test_a_site_that_never_runs_is_named():
    with pytest.raises(InputError, match="'unused'"):
        captured(Twice(), ["step@0", "unused"], torch.randn(2, 4))
    with pytest.warns(repdiag.RepdiagWarning, match="'unused'"):
        assert list(captured(Twice(), "*", torch.randn(2, 4))) == ["step@0", "step@1"]


def test_the_fused_transformer_path_is_captured():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[4], [2]])
    with torch.no_grad(), capture(model, ["layers.*", "layers.0.linear1"]) as codes:
        model(x, src_key_padding_mask=padding)
    assert codes["layers.0.linear1"].shape == (2, 5, 8)
    assert_close(codes["layers.1"][1, :2], model(x[1:, :2])[0])
    assert model.use_nested_tensor
    with pytest.raises(InputError, match=r"layers\.0\.self_attn\.out_proj"):
        captured(model, "layers.0.self_attn.out_proj", x)


@pytest.mark.parametrize("site", ["2.0", "_orig_mod.2.0"])
def test_a_model_that_was_compiled_and_run_before(site):
    model, x, runs = mlp(), torch.randn(3, 4), []
    compiled = torch.compile(model, backend=lambda graph, _: lambda *args: runs.append(1) or graph(*args))
    compiled(x)
    assert_close(captured(compiled, site, x)[site], model[2][0](model[:2](x)))
    compiled(x)
    assert len(runs) == 2  # compiled before and after, but not inside


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_capturing_inside_a_compiled_function_is_refused():
    model = mlp()
    with pytest.raises(InputError, match="inside a compiled function"):
        torch.compile(lambda x: captured(model, "0", x), backend="eager")(torch.randn(2, 4))


@pytest.mark.parametrize(("site", "key"), [("0", "0"), ("module.0", "module.0"), ("module.[0]", "0")])
def test_data_parallel(site, key):
    model, x = mlp(), torch.randn(3, 4)
    wrapped = nn.DataParallel(model)
    wrapped.device_ids = []
    assert_close(captured(wrapped, site, x)[key], model.cpu()[0](x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_by_name():
    with pytest.raises(InputError, match=r"'0'.*TorchScript"):
        captured(torch.jit.script(mlp()), "0", torch.randn(2, 4))


def test_a_failing_pass_leaves_the_users_hooks_and_no_others():
    model = mlp()
    model[0].register_forward_hook(lambda module, args, output: output * 0)
    with pytest.raises(RuntimeError, match="shapes"):
        captured(model, "**", torch.randn(2, 5))
    assert hooks_on(model) == 1
    assert not captured(model, "0", torch.randn(2, 4))["0"].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_kept(dtype):
    assert captured(mlp().to(dtype), "2", torch.randn(2, 4).to(dtype))["2"].dtype == dtype


def test_detach_false_keeps_the_graph_and_ignores_recomputation():
    model, x = mlp(), torch.randn(5, 4)
    with capture(model, "0", detach=False) as codes:
        output = checkpoint(model, x, use_reentrant=False)
        (0 * output.sum() + codes["0"].sum()).backward()
    assert len(codes["0"]) == 5
    assert_close(model[0].bias.grad, torch.full((8,), 5.0))


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_detach_false_stays_on_the_device(device):
    codes = captured(mlp().to(device), "2", torch.randn(2, 4, device=device), detach=False)
    assert codes["2"].device.type == device


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_values_equal_hugging_faces_hidden_states(language_model, kind):
    (model, blocks), ids = language_model(kind), torch.randint(22, (2, 5))
    expected = model(ids, output_hidden_states=True).hidden_states
    codes = captured(model, [blocks, "."], ids)
    first, second, _, last = codes.values()  # causal models report the last block after their final norm
    assert_close([first, second, last], list(expected[1:]), rtol=0, atol=0)
