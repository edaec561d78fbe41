"""Step 1 against the formulas, written out plainly with autograd and in float64."""

import itertools

import numpy as np
import torch

from repdiag.diagnostics.adaptation.candidates import read_candidates
from repdiag.diagnostics.adaptation.classifier import fit_classifier
from repdiag.diagnostics.adaptation.geometry import Labelled
from repdiag.diagnostics.adaptation.inputs import unit_rows


def plain_probabilities(codes, groups, new, cells):
    codes, new = (torch.nn.functional.normalize(torch.tensor(rows)) for rows in (codes, new))
    centre, scale = codes.mean(0), codes.std(0, correction=0).mean()
    codes, new = (codes - centre) / scale, (new - centre) / scale
    trained, target, counts = torch.tensor(groups).unique(dim=0, return_inverse=True, return_counts=True)
    log_shares = (counts / len(codes)).log()
    weights = torch.zeros(3, 4, codes.shape[1], dtype=torch.float64, requires_grad=True)
    biases = torch.zeros(len(trained), dtype=torch.float64, requires_grad=True)

    def scores(rows, combinations):
        return torch.stack([rows @ sum(weights[k, v] for k, v in enumerate(c)) for c in combinations], dim=1)

    def loss():
        optimizer.zero_grad()
        logits = scores(codes, trained) - biases + log_shares
        value = torch.nn.functional.cross_entropy(logits, target) + 0.001 * weights.square().sum()
        value.backward()
        return value

    optimizer = torch.optim.LBFGS([weights, biases], max_iter=200, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    totals = (scores(codes, trained) - biases + log_shares).exp().sum(1, keepdim=True)
    extrapolated = (scores(codes, cells).exp() / totals).sum(0).log()
    return (scores(new, cells) - extrapolated).softmax(1).detach().numpy()


def test_probabilities_equal_a_plain_implementation_s():
    rng = np.random.default_rng(0)
    cells = np.array(list(itertools.product(range(4), range(3), range(2))))
    effects, mixing = rng.normal(size=(3, 4, 8)), rng.normal(size=(8, 8))
    groups = cells[rng.choice(rng.permutation(24)[:13], 400, p=np.arange(1, 14) / 91)]
    codes, new = (
        (effects[range(3), ids].sum(axis=1) + 1.5 * rng.normal(size=(len(ids), 8))) @ mixing + 2
        for ids in (groups, cells.repeat(4, axis=0))
    )
    candidates, of_row = read_candidates(dict(enumerate(groups.T)), None)
    classifier = fit_classifier(Labelled(unit_rows(codes), of_row, candidates))
    logits = classifier.logits(classifier.value_scores(unit_rows(new)), candidates)

    expected = plain_probabilities(codes, groups, new, candidates.cells)
    assert len(candidates) == 24
    assert 0.2 < expected.max(axis=1).mean() < 0.8  # so that agreement is no matter of zeros and ones
    assert np.abs(torch.tensor(logits.T).softmax(1).numpy() - expected).max() < 0.01
