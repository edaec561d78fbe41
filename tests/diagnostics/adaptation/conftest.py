from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

COLOURS = np.array(["red", "yellow", "green", "cyan", "blue", "pink"])


@pytest.fixture(scope="session")
def planted():
    """Makes codes of digit × colour, where each digit is trained in three colours.

    The model is right on trained combinations. On others it names the digit, but in a trained colour.
    """

    def make(interaction=0.1, noise=0.4, width=24, rows=12, effect=1.0, trained_steps=(0, 1, 2), seed=0):
        rng = np.random.default_rng(seed)
        effects = effect * rng.normal(size=(2, 6, width))
        means = effects[0][:, None] + effects[1] + interaction * rng.normal(size=(6, 6, width))
        cells = np.indices((6, 6)).reshape(2, -1).T.repeat(rows, axis=0)
        trained = np.isin((cells[:, 1] - cells[:, 0]) % 6, trained_steps)
        truth = pd.DataFrame({"digit": cells[:, 0], "colour": COLOURS[cells[:, 1]]})

        def draw(cells):
            return means[*cells.T] + noise * rng.normal(size=(len(cells), width))

        return SimpleNamespace(
            codes=draw(cells[trained]),
            groups=truth[trained].reset_index(drop=True),
            new=draw(cells),
            truth=truth,
            trained=trained,
            answers=truth.assign(colour=np.where(trained, truth["colour"], COLOURS[cells[:, 0]])),
        )

    return make


@pytest.fixture(scope="session")
def world(planted):
    return planted()


@pytest.fixture(scope="session")
def adapted(world):
    import repdiag

    return repdiag.adapt(world.codes, world.groups, world.new, world.answers)
