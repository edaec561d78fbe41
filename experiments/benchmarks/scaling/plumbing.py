"""Codes, a Tracker's record, loading a run's codes, and reading a table."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import nn

from repdiag import Codes, Compositions, Tracker, load
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.writer import write_codes_run
from repdiag.stats.table.reader import read_table

Call = Callable[[], object]


def codes(rows: int = 20_000, width: int = 64, values: int = 30) -> Call:
    """Parts with names, and a list of held-out combinations: one in ten."""
    rng = np.random.default_rng(0)
    left, right, whole = rng.standard_normal((3, rows, width), np.float32)
    groups = pd.DataFrame(rng.integers(values, size=(rows, 2)), columns=["colour", "thing"]).astype(str)
    heldout = sorted(set(groups.itertuples(index=False, name=None)))[::10]
    return lambda: Codes([left, right], whole, groups, heldout=heldout)


def record(rows: int = 2_000, width: int = 64, values: int = 10) -> Call:
    torch.manual_seed(0)
    ids = torch.randint(values, (rows, 2))
    inputs = nn.functional.one_hot(ids).flatten(1) + 0.1 * torch.randn(rows, 2 * values)
    model = nn.Sequential(nn.Linear(2 * values, width), nn.ReLU())
    tracker = Tracker(model, Compositions(None, inputs, ids), "1", out="run")
    tracker.record(0)
    return lambda: tracker.record(1)


def load_codes(rows: int = 20_000, width: int = 64, values: int = 30) -> Call:
    write_codes_run("run", codes(rows, width, values)(), Plan(he=Measure(composition="whole", site="codes")))
    return lambda: load("run").codes()


def table(rows: int = 2_000, width: int = 10, values: int = 10) -> Call:
    """`width` columns of numbers, and a setting with `values` levels."""
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.random((rows, width))).add_prefix("x")
    runs.insert(0, "name", [f"run-{row}" for row in range(rows)])
    runs.assign(setting=[f"v{level}" for level in rng.integers(values, size=rows)]).to_csv("runs.csv")
    return lambda: read_table("runs.csv", ["x0", "x1"])


CASES = {"Codes": codes, "Tracker.record": record, "load": load_codes, "read_table": table}
