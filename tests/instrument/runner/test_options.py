"""Every function that runs a model takes the same options, and works whatever the default device."""

import collections

import pytest
import torch
from torch import nn

import repdiag
from repdiag import InputError
from repdiag.instrument.runner import ModelRunner, RunOptions

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
FIRST, SECOND = ["w1", "w2", "w3", "w4 w9"], ["w5", "w6", "w7", "w8"]
DATA = repdiag.combine(FIRST, SECOND, heldout=[("w1", "w5")])


class Sums(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.site, self.head = nn.Embedding(22, 6), nn.Tanh(), nn.Linear(6, 4)

    def forward(self, input_ids):
        return self.head(self.site(self.embed(input_ids).sum(dim=1)))


def simulate(model, **options):
    return repdiag.simulate(model, DATA, "site", [("w1", "w5")], lambda y, _: y[:, 0], samples=4, **options)


FUNCTIONS = {
    "encode": lambda model, **options: repdiag.encode(model, DATA.whole, "embed", pool="mean", **options),
    "list_sites": lambda model, **options: repdiag.list_sites(model, DATA.whole, **options),
    "diagnose": lambda model, **options: repdiag.diagnose(model, DATA, "site", probes=False, **options),
    "interchange": lambda model, **options: repdiag.interchange(
        model, DATA.whole, "site", DATA.whole[::-1], **options
    ),
    "causal_he": lambda model, **options: repdiag.causal_he(model, DATA, "site", **options),
    "forecast": lambda model, **options: repdiag.forecast(model, DATA, "site", **options),
    "simulate": simulate,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_takes_every_option_and_obeys_the_prefix(name, tokenizer):
    model, given = Sums(), []
    model.embed.register_forward_pre_hook(lambda _, args: given.append(args[0]))
    FUNCTIONS[name](model, **vars(RunOptions(tokenizer=tokenizer, prefix="w0 ", batch_size=5)))
    assert {token for ids in given for token in ids[:, 0].tolist()} == {2}
    assert max(map(len, given)) == 5


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_option_is_named_before_the_model_runs(name):
    with pytest.raises((InputError, TypeError), match=f"{name}.*'batchsize'"):
        FUNCTIONS[name](None, batchsize=3)
    with pytest.raises(InputError, match="batch_size must be a whole number"):
        FUNCTIONS[name](Sums(), batch_size=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_default_device_is_not_used(name, tokenizer):
    """A tensor made on the meta device would hold no numbers, and could not meet one on the CPU."""
    model = Sums()
    expected = repr(FUNCTIONS[name](model, tokenizer=tokenizer))
    with torch.device("meta"):
        result = FUNCTIONS[name](model, tokenizer=tokenizer)
    assert repr(result) == expected


def test_options_by_site_do_not_keep_the_outputs_from_being_read():
    options = RunOptions(layout={"0": "rows features"}, batch_dim={"0": 0}, mask={"0": None})
    (head,) = ModelRunner(nn.Sequential(nn.Identity()), torch.eye(3), options=options).outputs().heads
    assert head.decisions.tolist() == [0, 1, 2]


LABELS = torch.arange(12) % 2
IMAGES = torch.randn(12, 6, 6, generator=torch.Generator().manual_seed(0)) + 9 * LABELS[:, None, None]
AUDITS = {
    "shape_bias": lambda model, **options: repdiag.shape_bias(model, IMAGES, LABELS, 1 - LABELS, **options),
    "frequency_reliance": lambda model, **options: repdiag.frequency_reliance(
        model, IMAGES, LABELS, **options
    ),
    "frequency_sensitivity": lambda model, **options: repdiag.frequency_sensitivity(
        model, IMAGES, ".", **options
    ),
    "leak_audit": lambda model, **options: repdiag.leak_audit(
        torch.fliplr, IMAGES, model, [(0.0, 0.0)], **options
    ),
}


class Brightness(nn.Module):
    def __init__(self, wrap=lambda logits: logits):
        super().__init__()
        self.wrap, self.sizes = wrap, []

    def forward(self, images):
        self.sizes.append(len(images))
        return self.wrap(torch.stack([9 - images, images], dim=1).mean(dim=(2, 3)))


@pytest.mark.parametrize("name", AUDITS)
def test_each_audit_takes_every_option_and_names_one_that_images_cannot_have(name):
    model = Brightness()
    AUDITS[name](model, **vars(RunOptions(batch_size=5)))
    assert max(model.sizes) == 5
    for option, value in {"batchsize": 3, "prefix": "The ", "input_batch_dim": 1}.items():
        with pytest.raises((InputError, TypeError), match=option):
            AUDITS[name](model, **{option: value})


@pytest.mark.parametrize("name", ["shape_bias", "frequency_reliance"])
def test_audits_find_the_logits_where_the_runner_does(name):
    pair = collections.namedtuple("Pair", "hidden logits")
    expected = repr(AUDITS[name](Brightness()))
    for wrap in (lambda y: pair(-y, y), lambda y: (y.sum(), y), lambda y: {"logits": y.numpy(), "z": -y}):
        assert repr(AUDITS[name](Brightness(wrap))) == expected
    with pytest.raises(InputError, match="2 tensors that could be logits"):
        AUDITS[name](Brightness(lambda y: (y, -y)))


def test_each_batch_of_frequency_sensitivity_gets_its_own_rows_of_the_mask():
    mask = torch.eye(6, dtype=torch.bool).repeat(2, 1)
    options = {"pool": "mean", "mask": mask, "layout": "rows positions features", "batch_size": 5}
    masked = AUDITS["frequency_sensitivity"](nn.Identity(), **options)
    whole = AUDITS["frequency_sensitivity"](nn.Identity(), **options | {"batch_size": 12})
    unmasked = AUDITS["frequency_sensitivity"](nn.Identity(), **options | {"mask": None})
    assert masked.texture_share == pytest.approx(whole.texture_share, rel=1e-3)
    assert masked.texture_share != pytest.approx(unmasked.texture_share, rel=0.1)


def test_list_sites_can_run_the_self_check(padded):
    class Leaks(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids).flip(1).cumsum(dim=1)

    with pytest.warns(repdiag.RepdiagWarning, match="padding reaches"):
        repdiag.list_sites(Leaks(30, 3), padded, check=True)


def test_a_record_of_fields_is_not_taken_for_texts():
    class Graphs:
        """Iterates over (name, tensor) pairs, as a batch of PyTorch Geometric does."""

        def keys(self):
            return ["x"]

        def __iter__(self):
            yield "x", torch.ones(5, 3)

    for inputs in (Graphs(), [Graphs(), Graphs()]):
        with pytest.raises(InputError, match=r"a Graphs.*repdiag\.capture"):
            repdiag.encode(nn.Linear(3, 3), inputs, ".")


@pytest.mark.cuda
def test_a_users_function_may_use_tensors_on_the_cpu_or_on_the_models_gpu():
    ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
    x = nn.functional.one_hot(ids).flatten(1).float()
    model = nn.Sequential(nn.Linear(10, 10), nn.Unflatten(1, (2, 5))).cuda()
    data = repdiag.Compositions(None, x, ids, heldout=ids[:, 0] == ids[:, 1])
    on_cpu = repdiag.forecast(model, data, "0", correct=lambda y: y.argmax(-1)[:, 0] == ids[:, 0])
    on_gpu = repdiag.forecast(model, data, "0", correct=lambda y: y.argmax(-1)[:, 0] == ids[:, 0].cuda())
    assert on_cpu.by_row.equals(on_gpu.by_row)
    assert on_gpu.repaired.device.type == "cpu"
