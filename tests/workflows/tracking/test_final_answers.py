"""`finish` runs the model on the inputs that `record` gave it."""

import pandas as pd
import pytest
import torch
from torch import nn

from repdiag import Compositions, InputError, Tracker

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
IDS = torch.cartesian_prod(torch.arange(5), torch.arange(5))
HELDOUT = IDS[:, 0] == IDS[:, 1]
TOKENS = nn.functional.pad(IDS + torch.tensor([1, 6]), (0, 3))
PADDED = {"input_ids": TOKENS, "attention_mask": TOKENS > 0}
AXES = "rows positions features"


class Adder(nn.Module):
    """Names both tokens, unless it reads the padding."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding.from_pretrained(torch.cat([torch.eye(10)[:1], torch.eye(10)]))
        self.blocks, self.pooled = nn.Sequential(nn.Identity(), nn.Identity()), nn.Identity()

    def forward(self, input_ids, attention_mask=None):
        states = self.blocks(self.embed(input_ids))
        if attention_mask is not None:
            states = states * attention_mask[..., None]
        return self.pooled(self.pooled(states.sum(dim=1))).unflatten(1, (2, 5))


def right(logits):
    return (logits.argmax(dim=-1) == IDS).all(dim=1)


def finished(folder, data, sites=("blocks.*", "pooled@0"), **options):
    tracker = Tracker(Adder(), data, sites, out=folder, correct=right, probes=False, **options)
    tracker.record(0)
    return tracker.finish().evaluation()


@pytest.mark.parametrize("forecast", [True, False])
@pytest.mark.parametrize(
    ("whole", "mask"),
    [
        (TOKENS, TOKENS > 0),
        (PADDED, TOKENS > 5),
        (PADDED | {"second": TOKENS > 5}, {"blocks.0": "second"}),
    ],
    ids=["padding", "choice", "named"],
)
def test_the_model_answers_the_same_inputs_under_any_mask(tmp_path, whole, mask, forecast):
    data = Compositions(None, whole, IDS, heldout=HELDOUT)
    evaluation = finished(tmp_path, data, ["blocks.*"], mask=mask, forecast=forecast)
    assert evaluation.outcomes["exact"] == 1
    assert evaluation.diagnostics.get("forecast") == (1 if forecast else None)


@pytest.mark.parametrize("part_site", [None, "embed"])
@pytest.mark.parametrize("options", [{"layout": {"blocks.*": AXES}}, {"batch_dim": {"**.1": 0}}])
def test_options_for_other_sites_leave_the_forecast(tmp_path, options, part_site):
    data = Compositions(list(TOKENS.split(1, dim=1)[:2]), PADDED, IDS, heldout=HELDOUT, part_site=part_site)
    assert finished(tmp_path, data, **options).diagnostics["forecast"] == 1


def test_options_reach_the_part_site_and_one_call_of_a_site(tmp_path):
    data = Compositions(list(TOKENS.split(1, dim=1)[:2]), PADDED, IDS, heldout=HELDOUT, part_site="embed")
    layout = {"embed": AXES, "pooled@*": "rows features"}
    assert finished(tmp_path, data, ["pooled@*"], layout=layout).diagnostics["forecast"] == 1
    with pytest.raises(InputError, match="layout names 'blocks"):
        finished(tmp_path / "other", data, ["pooled@*"], layout={"blocks.0": AXES})


@pytest.mark.parametrize("rows", [slice(None), HELDOUT.numpy()], ids=["all", "heldout"])
def test_correct_in_another_order_is_refused_before_training(tmp_path, rows):
    data = Compositions(None, PADDED, pd.DataFrame(IDS.numpy()), heldout=HELDOUT)
    correct = pd.Series(IDS[:, 0].numpy() < 2)[rows]
    Tracker(Adder(), data, "blocks.0", out=tmp_path, correct=correct)
    with pytest.raises(InputError, match="indexes of correct and groups"):
        Tracker(Adder(), data, "blocks.0", out=tmp_path, correct=correct[::-1])
