import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def runs():
    """Eight seeds by two teachers by three coverage levels. HE's own noise has a slope of -1."""
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [range(8), ["adv", "ped"], [12, 22, 41]], names=["seed", "teacher", "pairs"]
    ).to_frame(index=False)
    level = table.pairs.map({12: 0.3, 22: 0.6, 41: 0.7}) + 0.1 * (table.teacher == "ped")
    own = rng.normal(0, 0.04, len(table))
    table["he"] = 0.7 - 0.5 * level + own
    table["acc"] = level - own + rng.normal(0, 0.02, 8)[table.seed] + rng.normal(0, 0.02, len(table))
    table["noise"] = rng.normal(size=len(table))
    return table
