"""Adapting, the tools for factors, and the interventions. `values` is the first factor's number."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.stats.proportion  # noqa: F401
import torch

import repdiag.workflows.adapting.command  # noqa: F401
from repdiag import (
    AdaptedClassifier,
    Compositions,
    adapt,
    causal_he,
    cell_accuracy,
    check_split,
    forecast,
    interchange,
    load_adaptation,
    patch,
    simulate,
    split_factors,
    suggest_combinations,
)
from repdiag.cli.main import main

OTHER_VALUES = 6  # of the second factor


def make_groups(rows, values):
    """[rows, 2] ids of every combination in turn, and [rows] whether each is held out, as a third are."""
    groups = np.stack(np.divmod(np.arange(rows) % (values * OTHER_VALUES), OTHER_VALUES), axis=1)
    return groups, groups.sum(axis=1) % 3 == 0


def make_codes(rows, width, values):
    """Additive codes with noise, their groups, the held-out rows, and each value's effect."""
    rng = np.random.default_rng(0)
    groups, heldout = make_groups(rows, values)
    effects = rng.standard_normal((values + OTHER_VALUES, width), np.float32)
    codes = effects[groups + np.array([0, values])].sum(axis=1) + 0.5 * rng.standard_normal(
        (rows, width), np.float32
    )
    return codes, groups, heldout, effects


def adapt_case(rows=3000, width=64, values=10):
    codes, groups, heldout, _ = make_codes(rows, width, values)
    is_labelled = ~heldout & (np.arange(rows) < rows // 2)
    return partial(adapt, codes[is_labelled], groups[is_labelled], codes[~is_labelled], groups[~is_labelled])


def classifier_case(rows=3000, width=64, values=10):
    codes, groups, heldout, _ = make_codes(rows, width, values)
    return lambda: AdaptedClassifier().fit(codes, np.where(heldout[:, None], np.nan, groups)).predict(codes)


def of_adaptation(method):
    def case(rows=3000, width=64, values=10):
        fit = adapt_case(rows, width, values)
        adaptation, (_, _, codes, truth) = fit(), fit.args
        adaptation.save("saved.npz")
        chosen = adaptation.to_check(100)
        return {
            "predict": partial(adaptation.predict, codes, truth),
            "check": partial(adaptation.check, truth[chosen], chosen),
            "save": partial(adaptation.save, "other.npz"),
            "load": partial(load_adaptation, "saved.npz"),
        }[method]

    return case


def command_case(rows=3000, width=64, values=10):
    codes, groups, heldout, _ = make_codes(rows, width, values)
    table = pd.DataFrame(np.where(heldout[:, None], np.nan, groups), columns=["a", "b"])
    table.join(pd.DataFrame(codes).add_prefix("unit_")).to_csv("rows.csv", index=False)

    def call():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["adapt", "rows.csv", "--factors", "a", "b", "--out", "adapted"]) == 0

    return call


def of_groups(function):
    def case(rows=100_000, values=200):
        return partial(function, *make_groups(rows, values))

    return case


class Reader(torch.nn.Module):
    """A head for each factor, which scores its values by their effects."""

    def __init__(self, effects):
        super().__init__()
        self.code, self.effects = torch.nn.Identity(), torch.from_numpy(effects)

    def forward(self, codes):
        return (self.code(codes) @ self.effects.T).split([len(self.effects) - OTHER_VALUES, OTHER_VALUES], 1)


def of_model(function):
    def case(rows=3000, width=64, values=10):
        codes, groups, heldout, effects = make_codes(rows, width, values)
        data = Compositions(None, torch.from_numpy(codes), groups, heldout=heldout)
        return partial(function, Reader(effects), data)

    return case


def by_operator(model, data):
    return forecast(model, data, "code", parts=[ids[:, None] == np.unique(ids) for ids in data.groups.T])


def simulated(model, data):
    combinations = np.unique(data.groups[data.heldout], axis=0)
    return simulate(
        model, data, "code", combinations, lambda heads, ids: heads[0].argmax(1).numpy() == ids[:, 0]
    )


def patched(model, data):
    with patch(model, "code", torch.neg):
        return model(data.whole)


CASES = {
    "adapt": adapt_case,
    "AdaptedClassifier": classifier_case,
    "Adaptation.predict": of_adaptation("predict"),
    "Adaptation.check": of_adaptation("check"),
    "Adaptation.save": of_adaptation("save"),
    "load_adaptation": of_adaptation("load"),
    "repdiag adapt": command_case,
    "cell_accuracy": of_groups(lambda groups, heldout: cell_accuracy(groups, ~heldout, heldout).to_frame()),
    "check_split": of_groups(check_split),
    "split_factors": of_groups(lambda groups, _: split_factors(groups)),
    "suggest_combinations": of_groups(lambda groups, heldout: suggest_combinations(groups[~heldout], 20)),
    "forecast by adapt": of_model(lambda model, data: forecast(model, data, "code")),
    "forecast by the operator": of_model(by_operator),
    "simulate": of_model(simulated),
    "interchange": of_model(lambda model, data: interchange(model, data.whole, "code", data.whole.flip(0))),
    "causal_he": of_model(lambda model, data: causal_he(model, data, "code")),
    "patch": of_model(patched),
}
