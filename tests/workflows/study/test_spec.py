import pytest

from repdiag import InputError
from repdiag.workflows.study.spec import read_study


@pytest.fixture
def read(tmp_path):
    def parse(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.toml")

    return parse


def test_the_grid_is_a_product_in_which_the_seed_varies_fastest(read):
    text = 'seeds = [3, 1]\r\n[config]\r\nsteps = 7\r\n[grid]\r\nblur = [0, 2]\r\nrelation = [">", "<"]\r\n'
    _, runs = read(text, "utf-8-sig")
    assert [(run.config.blur, run.config.relation, run.config.seed) for run in runs] == [
        (blur, relation, seed) for blur in (0, 2) for relation in "><" for seed in (3, 1)
    ]
    assert {(run.arm, run.config.steps) for run in runs} == {(None, 7)}


def test_an_arm_replaces_what_is_shared(read):
    _, runs = read("""
        seeds = { first = 5, count = 1 }
        config = { steps = 7 }
        grid = { he_reg = [0, 1] }
        arms = [{ name = "main" }, { name = "other", config = { he_reg = 2 }, grid = { steps = [8, 9] } }]
    """)
    assert [(run.arm, run.config.he_reg, run.config.steps, run.config.seed) for run in runs] == [
        ("main", 0, 7, 5),
        ("main", 1, 7, 5),
        ("other", 2, 8, 5),
        ("other", 2, 9, 5),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "seeds is required"),
        ("seeds = 10", "count = 10"),
        ("seeds = []", "Give a list"),
        ("seeds = [true]", "valid integer"),
        ("seeds = [1, 1]", "a seed twice"),
        ("seeds = [0, -1]", "seed cannot be -1"),
        ("seeds = { cont = 2 }", "Did you mean 'count'"),
        ("seeds = [0]\nwokers = 2", "Did you mean 'workers'"),
        ("seeds = [0]\nslurm = { minuts = 9 }", "Did you mean 'minutes'"),
        ("seeds = [0]\nanalysis = { control = [] }", "Did you mean 'controls'"),
        ("seeds = [0]\ngrid = { techer = ['untrained'] }", "Did you mean 'teacher'"),
        ("seeds = [0]\nconfig = { task = 'relatonal' }", "Did you mean 'relational'"),
        ("seeds = [0]\narms = [{ name = 'b', grid = { he_reg = [0, -1] } }]", "arm 'b': he_reg cannot be -1"),
        ("seeds = [0]\ngrid = { he_reg = 1 }", "grid.he_reg cannot be 1: it must be a valid list"),
        ("seeds = [0]\ngrid = { he_reg = [] }", "grid.he_reg .* at least 1 item"),
        ("seeds = [0]\ngrid = { seed = [1] }", "Set seeds"),
        ("seeds = [0]\ngrid = { steps = [1] }\nconfig = { steps = 2 }", "both config and grid"),
        ("seeds = [0]\ngrid = { he_reg = [0, 0.0] }", "comes twice"),
        ("seeds = [0]\ngrid = { device = ['cpu', 'auto'] }", "comes twice"),
        ("seeds = [0]\narms = [{ name = 'a' }, { name = 'b', config = { he_reg = 0 } }]", "and in arm 'a'"),
        ("seeds = [0]\narms = [{ name = 'a' }, { name = 'a', config = { he_reg = 1 } }]", "same name"),
        ("seeds = { count = 1_000_000_000_000 }", "less than or equal to 100000"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_study_past_the_limit_is_refused_before_it_is_expanded(read):
    grid = "".join(f"{key} = {list(range(1, 1001))}\n" for key in ("steps", "batch_size", "he_reg"))
    with pytest.raises(InputError, match="2,000,000,000 runs, and the limit is 100,000"):
        read(f"seeds = [0, 1]\n[grid]\n{grid}")
