import itertools

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def make_runs():
    """A simulated sweep. `slope` is the effect of HE's own noise on held-out accuracy."""

    def make(slope=0.0, seeds=8, interaction=0.0):
        rng = np.random.default_rng(1)
        rows = []
        for seed, teacher, pairs, weight in itertools.product(
            range(seeds), ["pedagogical", "adversarial"], [12, 22, 41], [0.0, 5.0]
        ):
            own = rng.normal(0, 0.03)
            cell = interaction * (teacher == "adversarial") * (pairs == 22)
            level = {12: 0.3, 22: 0.6, 41: 0.75}[pairs] + cell
            exact = level + 0.08 * (weight > 0) + slope * own + rng.normal(0, 0.03)
            rows.append(
                {
                    "run": f"run-{len(rows)}",
                    "seed": seed,
                    "teacher": teacher,
                    "train_pairs": pairs,
                    "he_reg": weight,
                    "heldout_exact": exact,
                    "heldout_relation": 1.0,
                    "he": 0.6 - 0.5 * level + own,
                    "texture_share": rng.uniform(0, 0.1),
                    "failure_auc": rng.uniform(0.6, 1) if pairs < 41 else np.nan,
                }
            )
        return pd.DataFrame(rows)

    return make
