"""The one reading of an output: its heads, their padding, and the joining of batches."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import repdiag
from repdiag.instrument.runner import ModelRunner, RunOptions

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
X = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
Pair = collections.namedtuple("Pair", "hidden logits")


@dataclasses.dataclass
class Record:
    hidden: torch.Tensor
    logits: torch.Tensor


class Returns(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.site, self.function = nn.Identity(), function

    def forward(self, x):
        return self.function(self.site(x))


def outputs(function, batch_size=3, **arguments):
    return ModelRunner(Returns(function), X, options=RunOptions(batch_size=batch_size)).outputs(**arguments)


@pytest.mark.parametrize(
    ("function", "names", "warns"),
    [
        (lambda x: x, [""], False),
        (lambda x: (x, -x), ["0", "1"], True),
        (lambda x: [x, -x, x], ["0", "1", "2"], True),  # as many heads as a batch has rows
        (lambda x: (x, x.argmax(dim=1)), ["0"], True),
        (lambda x: (x.sum(), x, x.shape), ["1"], False),
        (lambda x: x[:, None].max(dim=1), ["0"], True),
        (lambda x: {"hidden": -x, "logits": x}, ["logits"], False),
        (lambda x: Pair(-x, x), ["1"], False),
        (lambda x: Record(-x, x), ["logits"], False),
    ],
)
def test_which_tensors_are_heads(function, names, warns):
    read = outputs(function, keep=False)
    assert [head.name for head in read.heads] == names
    assert bool(read.head_warnings) == warns
    assert read.value is None
    assert_close(read.heads[0].decisions, X.argmax(dim=1))
    assert_close(read.heads[0].probabilities, X.softmax(dim=1).amax(dim=1))


class Reader(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.site, self.lstm = nn.Identity(), nn.LSTM(2, 6, batch_first=True)
        self.first, self.second, self.function = nn.Linear(6, 3), nn.Linear(6, 3), function

    def forward(self, x):
        features, state = self.lstm(self.site(x).unflatten(1, (2, 2)))
        pooled = features.mean(dim=1)
        return self.function(self.first(pooled[:, None])[:, 0], self.second(pooled), pooled, state)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda first, second, pooled, state: (first, pooled), ["0"]),
        (lambda first, second, pooled, state: (first, state), ["0"]),
        (lambda first, second, pooled, state: {"z": pooled[:, :4], "a": first, "b": second}, ["a", "b"]),
        (lambda first, second, pooled, state: (pooled, pooled), ["0", "1"]),  # there is nothing else
    ],
)
def test_features_beside_the_logits_are_no_heads(function, names):
    model = Reader(function)
    read = ModelRunner(model, X, options=RunOptions(batch_size=3)).outputs()
    assert [head.name for head in read.heads] == names
    assert read.head_warnings
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("batch_size", [2, 5])
@pytest.mark.parametrize("losses", [lambda x: {"aux": x.mean()}, lambda x: [x.mean(), x.std()]])
def test_a_pair_is_no_list_of_rows_in_a_batch_of_two(losses, batch_size):
    read = outputs(lambda x: (x, losses(x)), batch_size)
    assert_close(read.heads[0].decisions, X.argmax(dim=1))
    assert_close(read.value[0], X)


def test_constants_that_are_no_numbers_are_kept():
    assert outputs(lambda x: (x, [], {}, x.dtype)).value[1:] == ([], {}, torch.float32)


def test_a_loss_of_texts_in_one_batch_is_kept_although_they_were_sorted(tokenizer):
    class Scored(nn.Module):
        main_input_name = config = None  # so that texts of unequal length share a batch

        def forward(self, input_ids, attention_mask):
            return {"loss": attention_mask.sum().float()}

    runner = ModelRunner(Scored(), ["w1 w2 w3", "w4"], options=RunOptions(tokenizer=tokenizer))
    assert runner.outputs().value["loss"] == 4


@pytest.mark.cuda
def test_a_users_function_gets_an_object_that_cannot_leave_the_gpu():
    model = nn.Sequential(nn.Linear(4, 4), Returns(lambda x: types.SimpleNamespace(scores=x))).cuda()
    read = ModelRunner(model, X).outputs()
    assert read.value is None
    assert_close(read.apply(lambda output: output.scores.cpu()), model(X.cuda()).scores.cpu())


def everything(x):
    return {
        "logits": x,
        "turned": x.T[..., None].expand(4, len(x), 2),
        "names": [f"class {k}" for k in x.argmax(dim=1).tolist()],
        "boxes": [{"box": row[row > 0]} for row in x],
        "array": x.numpy()[:, 0],
        "temperature": torch.tensor(2.0),
        "classes": ["a", "b", "c"],
        "loss": x.mean(),
        "similarities": x @ x.T,
    }


@pytest.mark.parametrize("batch_size", [3, 4, 7])
def test_an_item_covers_the_rows_that_were_kept_or_is_left_out(batch_size):
    rows = np.array([5, 0, 3])
    expected = everything(X[rows]) | {"loss": None, "similarities": None}
    for value in (
        outputs(everything, batch_size, keep=rows).value,
        outputs(everything, batch_size).of_rows(rows).value,
    ):
        assert list(value) == list(expected)
        for name, item in expected.items():
            if name in ("names", "classes"):
                assert value[name] == item
            else:
                assert_close(value[name], item)


def test_a_loss_is_kept_only_if_it_is_of_all_the_rows():
    assert outputs(everything, 3).value["loss"] is None
    assert_close(outputs(everything, 7).value["loss"], X.mean())


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_logits_that_overflow_give_no_decision_and_masked_ones_do(bad):
    def logits(x):
        return torch.where(x[:, :1] > 0, bad, x).index_fill(1, torch.tensor(1), -torch.inf)

    read = outputs(logits)
    assert read.has_nan.tolist() == (X[:, 0] > 0).tolist()
    assert_close(read.heads[0].decisions, logits(X).argmax(dim=1).masked_fill(X[:, 0] > 0, -1))
    assert_close(read.heads[0].confidence > 0, X[:, 0] <= 0)


def test_a_decoders_head_has_the_targets_padding_and_last_token(tiny, ids, padded):
    model, target = tiny("t5", "AutoModelForSeq2SeqLM"), ids.flip(0)
    inputs = padded | {"decoder_input_ids": target, "decoder_attention_mask": (target > 0).long()}
    (head,) = ModelRunner(model, inputs, options=RunOptions(batch_size=3)).outputs(keep=False).heads
    assert_close(head.real, target > 0)
    alone = [
        model(source[source > 0][None], decoder_input_ids=row[row > 0][None]).logits[0].softmax(dim=-1)
        for source, row in zip(ids, target, strict=True)
    ]
    assert_close(head.confidence.float(), torch.stack([row.amax(dim=-1).prod() for row in alone]))
    assert_close(head.at_last_token().decisions, torch.stack([row[-1].argmax() for row in alone]))


def test_a_pointer_never_chooses_padding(ids, padded):
    class Points(nn.Module):
        def forward(self, input_ids, attention_mask):
            return -input_ids.float()

    (head,) = ModelRunner(Points(), padded).outputs().heads
    assert head.decisions.tolist() == [0, 0, 0, 0]


def test_texts_that_ran_without_padding_have_their_own_last_token(tokenizer):
    model = nn.Embedding.from_pretrained(torch.eye(22))
    options = RunOptions(tokenizer=tokenizer, prefix="w0 ")
    (head,) = ModelRunner(model, ["w1 w2 w3", "w4", "w5 w6"], options=options).outputs().heads
    assert head.decisions.tolist() == [[-1, 3, 4, 5], [-1, 6, -1, -1], [-1, 7, 8, -1]]
    assert head.at_last_token().decisions.tolist() == [5, 6, 8]


def test_logits_whose_padding_is_unknown_are_pointed_out(padded):
    class Shifts(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(nn.functional.pad(input_ids, (1, 0)))

    (sentence,) = ModelRunner(Shifts(30, 3), padded).outputs().head_warnings
    assert "padding counts too" in sentence


def test_an_edit_changes_only_the_chosen_values_of_its_site():
    runner = ModelRunner(nn.Sequential(nn.Identity(), nn.Tanh()), X, ["0", "1"], RunOptions(batch_size=3))
    runner.trace(keep=False)
    first = torch.arange(4) == 0
    assert_close(runner.edited("0", X + 1, first.expand(7, 4), keep=True).value, (X + first).tanh())


def test_each_batch_runs_once_even_if_its_shape_hides_the_rows():
    model, x = Returns(lambda x: model.inner(x.transpose(0, 1))), torch.randn(3, 3, 4)
    model.inner = nn.Identity()
    with repdiag.capture(model, "site") as captured:
        assert_close(repdiag.encode(model, x, "inner")["inner"], x)
    assert_close(captured["site"], x)
