import itertools

import numpy as np
import pandas as pd
import pytest

from repdiag import Codes, diagnose

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
PAIRS = pd.DataFrame(list(itertools.permutations("abcdef", 2)) * 4, columns=["agent", "patient"])


def codes(groups=PAIRS, seed=0, **options):
    """A bag, a code with roles, and a table of unrelated codes, as three sites."""
    rng = np.random.default_rng(seed)
    parts = [pd.get_dummies(PAIRS[slot]).to_numpy(float) for slot in PAIRS]
    wholes = {
        "table": np.tile(rng.normal(size=(30, 12)), (4, 1)),
        "roles": np.hstack(parts),
        "bag": np.tile(sum(parts), 2),
    }
    noisy = {site: whole + 0.05 * rng.normal(size=whole.shape) for site, whole in wholes.items()}
    return Codes(parts, noisy, groups, labels={}, **options)


def test_only_a_low_he_at_chance_is_called_a_bag():
    untrained = codes(seed=1)
    untrained.whole["bag"] = untrained.whole["roles"]
    diagnosis = diagnose(codes(), untrained=untrained)
    frame = diagnosis.to_frame().set_index("site")
    assert frame["binding"].tolist() == pytest.approx([0.5, 1, 0.5], abs=0.2)
    assert frame.loc["bag", "binding_untrained"] == 1
    (sentence,) = [warning for warning in diagnosis.warnings if "bag of parts" in warning]
    assert sentence.startswith("At 'bag', binding")


def test_held_out_rows_are_left_out():
    heldout = (PAIRS == "f").any(axis=1)
    spoilt = codes(heldout=heldout)
    spoilt.whole["roles"][heldout] = 0
    assert diagnose(spoilt).to_frame().set_index("site").loc["roles", "binding"] == 1


def test_slots_with_their_own_values_get_no_column_and_no_warning():
    diagnosis = diagnose(codes(PAIRS.assign(patient=PAIRS["patient"].str.upper())))
    assert "binding" not in diagnosis.to_frame()
    assert not any("binding" in warning for warning in diagnosis.warnings)


def test_shared_values_in_one_order_say_what_is_needed():
    diagnosis = diagnose(codes(heldout=PAIRS["agent"] > PAIRS["patient"]))
    assert sum("add the same values in another order" in warning for warning in diagnosis.warnings) == 1


def test_a_number_is_one_value_in_two_slots_only_if_its_code_is():
    ids = np.array(list(itertools.product(range(6), repeat=2)))
    first, second = np.random.default_rng(0).normal(size=(2, 6, 8))
    for tables, is_shared in (((first, first), True), ((first, second), False), ([np.eye(6)] * 2, False)):
        parts = [table[slot] for table, slot in zip(tables, ids.T, strict=True)]
        frame = diagnose(Codes(parts, np.hstack(parts), ids), probes=False).to_frame()
        assert ("binding" in frame) == is_shared
