import numpy as np
import pytest

import repdiag
from repdiag.diagnostics.he.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


@pytest.mark.parametrize("operator", ["linear", "bilinear", "additive"])
@pytest.mark.parametrize("transfer", [False, True])
def test_predictions_in_the_wholes_coordinates_give_he(operator, transfer):
    rng = np.random.default_rng(0)
    ids = np.array([(a, b) for a in range(5) for b in range(5)] * 2)
    parts = [rng.normal(size=(5, 40))[slot] for slot in ids.T]
    whole = 3 + parts[0] + parts[1] + 0.3 * parts[0] * parts[1]  # fewer distinct rows than columns
    options = {"operator": operator, "test": ids[:, 0] == ids[:, 1] if transfer else None}
    predicted, mean, scored = Problem(parts, whole, ids, **options).predictions()
    assert scored.sum() == (10 if transfer else 50)
    ratio = np.square(whole - predicted)[scored].sum() / np.square(whole - mean)[scored].sum()
    assert ratio == pytest.approx(repdiag.homomorphism_error(parts, whole, groups=ids, **options).value)
