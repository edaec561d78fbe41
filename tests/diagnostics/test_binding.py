import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from repdiag import Codes, InputError, RepdiagWarning
from repdiag.diagnostics.binding import binding
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.orders import shared_slots

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
ANIMALS = np.array(["ant", "bee", "cat", "dog", "elk", "fox"])


def orders(values, slots):
    return np.array(list(itertools.permutations(range(values), slots)))


def code(cells, *, own=1.0, role=0.0, table=0.0, noise=0.0, seed=0):
    rng, slots, values = np.random.default_rng(seed), cells.shape[1], cells.max() + 1
    vectors = own * rng.normal(size=(values, 16)) + role * rng.normal(size=(slots, values, 16))
    cell = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    means = vectors[np.arange(slots), cells].sum(axis=1) + table * rng.normal(size=(len(cells), 16))[cell]
    return means + noise * rng.normal(size=means.shape)


@pytest.mark.parametrize(("values", "slots", "chance"), [(8, 2, 1 / 2), (14, 2, 1 / 2), (7, 3, 1 / 6)])
def test_a_bag_and_a_table_are_at_chance_and_roles_bind(values, slots, chance):
    cells = orders(values, slots).repeat(2, axis=0)
    assert binding(code(cells), cells).value == pytest.approx(chance)
    for codes in (code(cells, noise=0.3), code(cells, own=0, table=1)):
        result = binding(codes, cells)
        assert result.chance == pytest.approx(chance)
        assert result.at_chance
        assert result.ci[0] < chance < result.ci[1]
    bound = binding(code(cells, role=0.5, noise=0.1), cells)
    assert bound.value > 0.99
    assert bound.ci[0] > 0.8
    assert not bound.at_chance


def test_it_agrees_with_a_plain_implementation():
    rng = np.random.default_rng(0)
    cells = np.array(list(itertools.product(range(6), repeat=2)))[1:-2]
    cells = cells.repeat(rng.integers(1, 4, len(cells)), axis=0)
    codes = code(cells, role=0.15, table=0.3, noise=0.3)
    means = {cell: codes[(cells == cell).all(axis=1)].mean(axis=0) for cell in set(map(tuple, cells))}
    shares = []
    for a, b in itertools.combinations(range(6), 2):
        if (a, b) in means and (b, a) in means:
            rest = [cell for cell in means if set(cell) != {a, b}]
            operator = np.linalg.lstsq(np.eye(6)[rest].reshape(-1, 12), [means[c] for c in rest], None)[0]
            for own in ((a, b), (b, a)):
                rows = codes[(cells == own).all(axis=1)]
                near, far = (np.eye(6)[list(order)].ravel() @ operator for order in (own, own[::-1]))
                shares.append(np.mean(((rows - near) ** 2).sum(axis=1) < ((rows - far) ** 2).sum(axis=1)))
    result = binding(codes, cells)
    assert (result.value, result.sets) == (pytest.approx(np.mean(shares)), 14)
    assert 0.6 < result.value < 0.95
    assert binding(1e-6 * codes[::-1] + 1, ANIMALS[cells[::-1]]).value == pytest.approx(result.value)


def test_a_commoner_order_does_not_lift_a_bag():
    cells = orders(8, 2)
    cells = cells.repeat(np.where(cells[:, 0] < cells[:, 1], 20, 1), axis=0)
    assert binding(code(cells, own=1), cells).value == pytest.approx(0.5)


def test_the_interval_covers():
    cells = orders(7, 2).repeat(2, axis=0)
    results = [binding(code(cells, role=0.12, table=0.2, noise=0.3, seed=seed), cells) for seed in range(60)]
    truth = np.mean([result.value for result in results])
    assert np.mean([result.ci[0] <= truth <= result.ci[1] for result in results]) >= 0.9
    assert np.mean([result.ci[0] > 0.5 for result in results]) > 0.5


def test_a_slot_with_its_own_values_is_context_and_gives_no_pair_away():
    pairs = orders(6, 2).repeat(3, axis=0)
    verbs = np.tile(["saw", "bit", "fed"], 30)
    groups = pd.DataFrame({"subject": ANIMALS[pairs[:, 0]], "verb": verbs, "object": ANIMALS[pairs[:, 1]]})
    memorised = binding(code(pairs, own=0, table=1), groups)
    assert memorised.value == pytest.approx(binding(code(pairs, own=0, table=1), pairs).value)
    assert (memorised.slots, memorised.chance, memorised.sets) == (("subject", "object"), 0.5, 15)
    assert memorised.to_frame().iloc[0, :3].tolist() == [("ant", "bee"), 2, 6]
    assert memorised.plot(Figure().subplots()).lines[1].get_xdata()[0] == memorised.value


def test_numbers_of_unequal_ranges_are_shared_only_on_request():
    cells = np.array(list(itertools.product(range(6), range(5))))
    with pytest.raises(InputError, match=r"share no values.*pass slots"):
        binding(code(cells, role=1), cells)
    assert binding(code(cells, role=1), cells, slots=[0, 1]).value == 1
    with_verb = np.array([(a, verb, b) for a, b in orders(5, 2) for verb in range(3)])
    assert binding(code(with_verb, role=1), with_verb).slots == ("slot 0", "slot 2")


def test_two_kinds_of_shared_values_are_reordered_apart():
    cells = np.array([(*colours, *(5 + shapes)) for colours in orders(4, 2) for shapes in orders(4, 2)])
    result = binding(code(cells, role=1), cells)
    assert (result.value, result.chance, result.sets) == (1, 0.25, 36)


def test_thin_data_is_pointed_out():
    cells = np.array([(0, 1), (1, 0), (0, 0), (1, 1)])
    with pytest.raises(InputError, match="do not determine it"):
        binding(code(cells, role=1), cells)
    cells = np.vstack([cells, [(0, 2), (2, 2), (2, 1), (1, 3), (3, 3), (3, 0)]])
    with pytest.warns(RepdiagWarning, match="too few for an interval"):
        result = binding(code(cells, role=1), cells)
    assert (result.ci, result.at_chance) == (None, False)


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ([0, 1, 2, 3], {}, "a column of ids for each slot"),
        ([("red", "car"), ("red", "hat"), ("big", "car"), ("big", "hat")], {}, "share no values"),
        ([("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")], {"slots": [0, 1]}, "share no values"),
        ([("a", "b"), ("b", "c"), ("c", "d"), ("a", "a")], {}, "No set.*two orders.*add the same values"),
        ([("a", "b"), ("b", "a"), ("c", "d"), ("d", "c")], {}, "several partners"),
        ([(0, 1), (1, 0), (0, 0), (1, 1)], {"slots": [0, "verb"]}, "no column of groups"),
        ([(0, 1), (1, 0), (0, 0), (1, 1)], {"slots": [0]}, "two or more columns"),
        ([(0, 1), (1, 0)], {}, "codes has 4, groups has 2"),
    ],
)
def test_data_that_cannot_show_binding_says_what_is_needed(groups, options, message):
    with pytest.raises(InputError, match=message):
        binding(np.eye(4), groups, **options)


def test_a_constant_code_is_refused():
    with pytest.raises(InputError, match="same in every row"):
        binding(np.ones((12, 3)), orders(4, 2))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_where_every_set_has_every_value_the_interval_says_nothing():
    strings = np.array(list(itertools.product("ab", repeat=5)))
    result = binding((strings == "a").astype(float), strings)
    assert (result.value, result.ci) == (1, (0, 1))


@pytest.mark.parametrize("values", [[0.0, 0.5, 1.0], [False, True]])
def test_numbers_that_were_stored_as_text_do_not_show_that_slots_share_values(values):
    cells = list(itertools.product(values, values, ["cube", "ball"]))
    parts = list(np.random.default_rng(0).normal(size=(3, len(cells), 4)))
    stored = Codes(parts, sum(parts), cells).groups
    assert shared_slots(read_groups(stored, len(cells), 3), parts) == []
