import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from repdiag.diagnostics.adaptation.product import ProductSoftmax, halves


@pytest.mark.parametrize(
    ("sizes", "count", "is_cut"),
    [([7], 7, False), ([9, 8], 50, True), ([4, 5, 6], 90, True), ([60, 60], 40, False)],
)
def test_it_equals_a_softmax_over_every_combination(sizes, count, is_cut):
    rng = np.random.default_rng(0)
    cells = rng.permutation(np.indices(sizes).reshape(len(sizes), -1).T)[:count]
    ones = np.hstack([np.eye(size)[column] for size, column in zip(sizes, cells.T, strict=True)])
    scores, offsets = 20 * rng.normal(size=(sum(sizes), 30)), rng.normal(size=count - 2)
    left, right = halves(cells, sizes)
    assert (len(left) > 1) == is_cut

    found = ProductSoftmax(left, right, offsets, scores)
    logits = ones[:-2] @ scores + offsets[:, None]
    assert found.log_totals == pytest.approx(logsumexp(logits, axis=0))
    assert found.value_shares() == pytest.approx(ones[:-2].T @ softmax(logits, axis=0))
    assert found.summed_over_rows() == pytest.approx(np.exp(ones @ scores - found.log_totals).sum(axis=1))
