import pytest

from repdiag import InputError
from repdiag.tasks.relational.config import Config

POST = [(6, 4), (7, 3), (8, 2), (9, 1)]


def split(**options):
    return Config.parse(options).make_split()


def test_the_two_splits_of_the_post():
    combinations, primitives = split(), split(split="primitives")
    assert (len(combinations.pairs), len(combinations.seen), combinations.heldout) == (45, 41, POST)
    assert (len(primitives.seen), len(primitives.heldout)) == (10, 10)
    assert {digit for pair in primitives.seen for digit in pair} == {0, 1, 2, 3, 4}
    assert {digit for pair in primitives.heldout for digit in pair} == {5, 6, 7, 8, 9}
    assert primitives.recombined() == primitives.seen


@pytest.mark.parametrize("seed", range(10))
def test_thinning_is_nested_and_keeps_each_held_out_digit_on_its_side(seed):
    previous = set()
    for count in (8, 12, 22, 41):
        thinned = split(seed=seed, train_pairs=count)
        assert len(set(thinned.seen)) == count
        assert previous < set(thinned.seen) <= set(thinned.recombined())
        assert not set(thinned.recombined()) & set(POST)
        assert {x for x, _ in thinned.seen} >= {6, 7, 8, 9}
        assert {y for _, y in thinned.seen} >= {1, 2, 3, 4}
        previous = set(thinned.seen)
    assert split(seed=seed, train_pairs=22) != split(seed=seed + 1, train_pairs=22)


@pytest.mark.parametrize("written", [["8>3", "7 > 2"], "8,3 7-2", [(8, 3), [7, 2]], [83, "72", "8,3"]])
def test_pairs_as_people_write_them(written):
    config = Config.parse({"heldout_pairs": written})
    assert (config.heldout_pairs, config.train_pairs) == (("7>2", "8>3"), 43)
    assert Config.parse(config.model_dump(mode="json")) == config


def test_less_than_mirrors_the_pairs():
    mirrored = split(relation="lt")
    assert sorted((y, x) for x, y in mirrored.heldout) == POST
    assert all(x < y for x, y in mirrored.pairs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heldout_pairs": ["3,7"]}, "'3,7' is not two digits with X > Y"),
        ({"heldout_pairs": ["7<3"]}, "'7<3' is not two digits with"),
        ({"heldout_pairs": ["7"]}, "not two digits"),
        ({"heldout_pairs": ["1>0"]}, "no training pair has 1 on the left"),
        ({"heldout_pairs": ["7>3"], "split": "primitives"}, "holds out the digits 5-9"),
        ({"train_pairs": 7}, "allows 8 to 41"),
        ({"data_dir": "digits"}, "mnist-5k reads no folder"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Config.parse(options)
