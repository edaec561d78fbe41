"""On many architectures, an intervention on a padded batch gives what a plain hook gives on each row alone,
or the user is told. The model, the inputs and the random streams are left as they were.

`python tests/instrument/test_zoo_interventions.py` prints the verdicts.
"""

import contextlib
import copy
import random
import re
import runpy
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.testing import assert_close

import repdiag

ZOO = runpy.run_path(str(Path(__file__).with_name("zoo.py")))["ZOO"]
SITES = {name: entry.blocks[0] for name, entry in ZOO.items() if entry.blocks}
SITES |= {"HuBERT, with group norm": "feature_projection", "ViT-MAE": "embeddings.patch_embeddings"}
TOLD = {"ConvBERT", "HuBERT, with group norm", "GRU, bidirectional"}  # padding reaches real positions
TOLD |= {"ViT-MAE", "LSTM, packed"}  # one is random, and the other's inputs do not state their padding


def as_logits(model, args, output):
    """A hook that lets a model's features stand for logits, so that it has decisions."""
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output, batch_first=True)[0]
    if isinstance(output, Mapping):
        return output["text_embeds" if "text_embeds" in output else "last_hidden_state"]
    return output


class Case:
    """One architecture with two draws of its inputs, which have the same lengths."""

    def __init__(self, name):
        torch.manual_seed(0)
        self.model, self.site = ZOO[name].build().eval().requires_grad_(False), SITES[name]
        self.model.register_forward_hook(as_logits)
        self.batch, self.rows = ZOO[name].inputs()
        self.source, self.source_rows = ZOO[name].inputs()
        self.on_the_left = "on the left" in name

    def call(self, inputs):
        if "rnn" in self.model._modules:  # it takes no mask
            return self.model(inputs["input_ids"])
        return self.model(**inputs)

    def plain(self, inputs, edit=lambda activation: activation):
        """The site's activation, and the model's output when a plain hook edits it."""
        seen = []

        def hook(module, args, output):
            if isinstance(output, tuple) and not isinstance(output, PackedSequence):
                return hook(module, args, output[0]), *output[1:]
            if isinstance(output, PackedSequence):
                return output._replace(data=hook(module, args, output.data))
            seen.append(output.clone())
            return edit(output).clone()

        with self.model.get_submodule(self.site).register_forward_hook(hook):
            output = self.call(inputs)
        return seen[0], output

    def matches(self, joined, alone):
        """Whether each row of a joined output, without its padding, is the output of that row alone."""
        for row, expected in enumerate(alone):
            axis = 0 if len(expected) == 1 else 1
            ours, expected = joined.select(axis, row), expected.select(axis, 0)
            ours = ours[-len(expected) :] if self.on_the_left else ours[: len(expected)]
            if (ours - expected).norm() > 1e-4 * expected.norm():
                return False
        return True

    @contextlib.contextmanager
    def leaving_no_trace(self, *inputs):
        def state():
            streams = torch.get_rng_state(), np.random.get_state()[1:3], random.getstate()[1]
            return [self.model.state_dict(), dict(self.model.named_buffers()), inputs, streams]

        before = copy.deepcopy(state())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", repdiag.RepdiagWarning)
            yield
        *after, (torchs, numpys, pythons) = state()
        assert_close([*after, torchs, numpys], [*before[:3], *before[3][:2]], rtol=0, atol=0)
        assert pythons == before[3][2]


def verdict(result, is_right):
    if re.search("in a batch differs|padding is in doubt", " ".join(result.warnings)):
        return "warned"
    return "right" if is_right else "wrong"


def interchange_verdict(case):
    with case.leaving_no_trace(case.batch, case.source):
        result = repdiag.interchange(case.model, case.batch, case.site, case.source, batch_size=3)
    outputs, scores = [], []
    for row, source in zip(case.rows, case.source_rows, strict=True):
        activation, wanted = case.plain(source)
        outputs.append(case.plain(row, lambda _, activation=activation: activation)[1])
        scores.append((outputs[-1].argmax(dim=-1) == wanted.argmax(dim=-1)).float().mean())
    has_right_score = np.isclose(result.patched, np.mean(scores))
    return verdict(result, has_right_score and case.matches(result.output, outputs))


def forecast_verdict(case):
    """One unit is predicted: the first of each row, or the last where the padding comes first."""
    unit = -1 if case.on_the_left else 0
    batch = {name: torch.cat([case.batch[name], case.source[name]]) for name in case.batch}
    activations, outputs = zip(*map(case.plain, case.rows + case.source_rows), strict=True)
    whole = torch.stack([activation.flatten()[unit] for activation in activations])[:, None]
    heldout = torch.arange(10) >= 6
    part = whole + 5 * heldout[:, None]
    where = torch.zeros(repdiag.encode(case.model, batch, case.site, check=False)[case.site].shape[1:])
    where.view(-1)[unit] = 1
    with case.leaving_no_trace(batch, part):
        data = repdiag.Compositions(None, batch, torch.arange(10)[:, None], heldout=heldout)
        result = repdiag.forecast(case.model, data, case.site, parts=[part], where=where > 0, batch_size=6)

    predicted = repdiag.fit_operator([part[:6]], whole[:6], groups="rows")([part])
    repaired, agrees, confidence = [], [], []
    for row, inputs in enumerate(case.source_rows[1:], start=6):
        index = torch.tensor([unit])
        repaired.append(case.plain(inputs, lambda a, row=row, index=index: a.put(index, predicted[row]))[1])
        agrees.append(torch.equal(repaired[-1].argmax(dim=-1), outputs[row].argmax(dim=-1)))
        confidence.append(outputs[row].double().softmax(dim=-1).amax(dim=-1).prod())
    is_right = case.matches(result.repaired, repaired) and result.by_row["agrees"].tolist() == agrees
    return verdict(result, is_right and np.allclose(result.by_row["confidence"], confidence, 1e-3, 0))


def check_patch(case):
    """The user runs the model here, so the batch is compared with a plain hook on the same batch."""
    for inputs in (case.batch, case.rows[0]):
        torch.manual_seed(1)
        with repdiag.capture(case.model, case.site) as codes:
            _, expected = case.plain(inputs, lambda activation: 0.5 - activation)
        new = 0.5 - codes[case.site]  # the capture's hook came first, so it has the model's own values
        kept = new.clone()
        torch.manual_seed(1)
        with repdiag.patch(case.model, case.site, lambda _, new=new: new):
            assert_close(case.call(inputs), expected)
        assert torch.equal(new, kept)


@pytest.mark.parametrize("name", ZOO)
def test_no_intervention_is_silently_wrong(name):
    case = Case(name)
    check_patch(case)
    expected = "warned" if name in TOLD else "right"
    assert (interchange_verdict(case), forecast_verdict(case)) == (expected, expected)


if __name__ == "__main__":
    for name in ZOO:
        print(f"{name:28}", interchange_verdict(Case(name)), forecast_verdict(Case(name)))
