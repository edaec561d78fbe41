import pytest
from scipy.stats import binomtest

from repdiag.core.estimate import wilson


@pytest.mark.parametrize(("hits", "trials"), [(0, 12), (1, 4), (115, 256), (7, 7)])
def test_the_interval_is_scipys(hits, trials):
    assert wilson(hits, trials) == pytest.approx(binomtest(hits, trials).proportion_ci(method="wilson"))
