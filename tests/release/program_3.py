"""What a user of release 8d19b35 could store that the earlier releases could not: adapted answers.

`record_3.py` runs it on that release, and `test_stored_runs.py` runs it again on what was stored.
"""

import numpy as np
import pandas as pd
import torch
from torch import nn

import repdiag

ROWS = pd.DataFrame(
    [(colour, size) for colour in ("red", "green", "blue", "pink") for size in range(4)] * 8,
    columns=["colour", "size"],
)
IDS = np.stack([ROWS["colour"].factorize()[0], ROWS["size"]], axis=1)
HELDOUT = IDS[:, 0] == IDS[:, 1]


def exact_codes():
    """Sixteenths, whose bytes are the same on every machine."""
    one_hots = np.eye(4)[IDS].reshape(len(IDS), 8)
    noise = np.arange(one_hots.size).reshape(one_hots.shape) ** 2 % 23 % 5 - 2
    return one_hots + noise / 16


class Stubborn(nn.Module):
    """Names both factors, but never says the size 0 of a red thing, or the size 1 of a green one."""

    def __init__(self):
        super().__init__()
        self.code = nn.Identity()

    def forward(self, inputs):
        colour, size = self.code(inputs).split(4, dim=1)
        return 4 * torch.stack([colour, size - 2 * colour * (torch.arange(4) < 2)], dim=1)


def save_answers(folder):
    data = repdiag.Compositions(None, torch.tensor(exact_codes()), ROWS, heldout=HELDOUT)
    return repdiag.diagnose(Stubborn(), data, "code", probes=False).save(folder, outcomes={"f1": 0.5})


def model_answers():
    return ROWS.assign(size=ROWS["size"].mask(HELDOUT, (ROWS["size"] + 1) % 4))


def checked_adaptation():
    arguments = exact_codes()[~HELDOUT], ROWS[~HELDOUT], exact_codes(), model_answers()
    labels = ROWS.iloc[repdiag.adapt(*arguments).to_check(20)].reindex(ROWS.index)
    return repdiag.adapt(*arguments, labels=labels)


def contents_of(adaptation):
    """All that a user can read of an adaptation, as JSON values."""
    tables = {
        "figures": adaptation.to_frame().fillna(-1),
        "answers": adaptation.answers,
        "by_row": adaptation.by_row,
        "by_group": adaptation.by_group.fillna(-1).astype({"group": str}),
        "predicted": adaptation.predict(exact_codes()[:16], answers=model_answers()[:16]),
    }
    contents = {name: table.to_dict("list") for name, table in tables.items()}
    return contents | {
        "checks": adaptation.checks,
        "warnings": list(adaptation.warnings),
        "to_check": adaptation.to_check(20).tolist(),
    }
