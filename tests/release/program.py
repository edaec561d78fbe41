"""A user's program, which calls every public name of a release and nothing else.

`record.py` runs it on the release; `test_program.py` runs it on today's code. Only add to it.
"""

import dataclasses
import itertools
import numbers
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import nn

import repdiag

SCAN = {"task": "scan", "verbs": 4, "max_repeat": 4, "commands": 200, "train_pairs": 8, "layers": 1}
SCAN |= {"width": 8, "heads": 2, "he_operators": ["additive"], "steps": 6, "snapshots": 2, "device": "cpu"}
IDS = np.array(list(itertools.product(range(6), range(5))) * 2)
HELDOUT = (IDS[:, 0] == IDS[:, 1]) & (IDS[:, 0] < 4)


def figures(value, name):
    """Every number in a result, by its path. Tables and arrays give their shape and their sum."""
    if isinstance(value, numbers.Real | np.bool_):
        yield name, float(value) if np.isfinite(value) else None
    elif isinstance(value, np.ndarray | torch.Tensor):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            yield from figures([*array.shape, np.nansum(np.abs(array, dtype=float))], name)
    elif isinstance(value, pd.DataFrame):
        for column, values in value.select_dtypes("number").items():
            yield from figures(values.to_numpy(), f"{name}[{column}]")
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        yield from figures({key: getattr(value, key) for key in names}, name)
        if hasattr(value, "to_frame"):
            yield from figures(value.to_frame(), name)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from figures(item, f"{name}.{key}")


def exact_codes(step):
    """Codes of small whole numbers, whose bytes are the same on every machine."""
    parts = [(slot[:, None] * [1, 2, 3]) ** 2 % 7 - 3.0 for slot in IDS.T]
    mixed = np.hstack([parts[0] + parts[1], parts[0] - 2 * parts[1]])
    uneven = (np.arange(mixed.size).reshape(mixed.shape) ** 2 % (3 + step)).astype(float)
    whole = {"early": mixed + uneven, "late": mixed + np.tile(parts[0] * parts[1], 2) + uneven}
    return repdiag.Codes(
        parts, whole, IDS, labels={"first": IDS[:, 0]}, heldout=HELDOUT, part_names=["a", "b"]
    )


def save_diagnosis(folder):
    diagnosis = repdiag.diagnose(exact_codes(0), untrained=exact_codes(8))
    return diagnosis.save(folder, config={"seed": 3}, outcomes={"ood_accuracy": 0.75}, headline="early")


def write_study(path):
    options = "\n".join(f"{key} = {value!r}" for key, value in SCAN.items())
    path.write_text(f"seeds = [0, 1]\nworkers = 1\n[config]\n{options}\n")
    return path


def arrays():
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=(6, 3))[slot] for slot in IDS.T]
    whole = np.tanh(np.hstack(parts) @ rng.normal(size=(6, 8)) / 2) + 0.1 * rng.normal(size=(60, 8))
    for operator in ("linear", "bilinear"):
        yield f"he {operator}", repdiag.homomorphism_error(parts, whole, groups=IDS, operator=operator)
    yield "he additive", repdiag.homomorphism_error(parts, whole[:, :3], groups=IDS, operator="additive")
    yield "he parts", repdiag.homomorphism_error(parts, whole, groups=IDS, holdout="parts", whiten=3, seed=1)
    yield "he transfer", repdiag.homomorphism_error(parts, whole, groups=IDS, test=HELDOUT)
    yield "probe classes", repdiag.probe(whole, IDS[:, 0], IDS)
    yield "probe numbers", repdiag.probe(whole, parts[1][:, 0], IDS)
    yield "description_length", repdiag.description_length(whole, IDS[:, 0], IDS)
    yield "cka", repdiag.cka(parts[0], whole, IDS)
    yield "topographic_similarity", repdiag.topographic_similarity(IDS, whole, IDS)
    yield "effective_rank", repdiag.effective_rank(whole)
    yield "tre", repdiag.tree_reconstruction_error(whole, groups=IDS)
    yield "spectrum", repdiag.spectrum(rng.random((9, 16, 16)).cumsum(1), reference=rng.random((9, 16, 16)))
    factors = {"a": IDS[:, 0], "b": IDS[:, 1]}
    yield "split_factors", repdiag.split_factors(factors, heldout=0.2, seed=1)
    yield "check_split", repdiag.check_split(factors, HELDOUT)
    yield "cell_accuracy", repdiag.cell_accuracy(factors, whole[:, 0] > -0.5, HELDOUT)
    yield "diagnose codes", repdiag.diagnose(exact_codes(0), untrained=exact_codes(8))


def _filled(model, seed):
    rng = np.random.default_rng(seed)
    for parameter in model.parameters():
        parameter.data = torch.tensor(rng.normal(size=tuple(parameter.shape)) / 2)
    return model


def _words(seed):
    return _filled(nn.Sequential(nn.Embedding(26, 6), nn.Linear(6, 7), nn.Tanh()), seed)


def models():
    rng = np.random.default_rng(1)
    model = _filled(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)), 0)
    parts = [torch.tensor(rng.normal(size=(6, 3))[slot]) for slot in IDS.T]
    inputs = torch.cat(parts, dim=1)
    with repdiag.capture(model, ["1", "2:input"]) as codes:
        model(inputs)
    yield "capture", dict(codes)
    yield "encode", repdiag.encode(model, inputs, "*", batch_size=7)
    yield "list_sites", list(repdiag.list_sites(model, inputs)["shape"])
    with torch.no_grad():
        yield "he_loss", float(repdiag.he_loss(parts, codes["1"]))
    yield "interchange", repdiag.interchange(model, inputs, "1", inputs.flip(0), where=np.arange(8) < 5)
    yield "causal_he", repdiag.causal_he(model, inputs, "1", parts, groups=IDS)
    yield "causal_he transfer", repdiag.causal_he(model, inputs, "1", parts, groups=IDS, test=HELDOUT)
    yield "Compositions", repdiag.diagnose(model, repdiag.Compositions(None, inputs, IDS), ["1", "2"])

    def letters(texts):
        return [[ord(letter) % 26 for letter in text] for text in texts]

    phrases = repdiag.combine(
        ["red", "old", "small", "wet"], ["car", "house", "dog", "book"], heldout=[("red", "dog")]
    )
    yield "combine", repdiag.diagnose(_words(1), phrases, "2", tokenizer=letters, untrained=_words(2))

    images = torch.tensor(rng.random((40, 1, 8, 8)))
    classifier = _filled(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), 3)
    labels = classifier(images).argmax(dim=1)
    yield "frequency_reliance", repdiag.frequency_reliance(classifier, images, labels)
    yield "shape_bias", repdiag.shape_bias(classifier, images, np.arange(40) % 3, np.arange(1, 41) % 3)

    def read(batch):
        return (batch[:, 0, 0, [0, -1]] > 0.5).long().numpy()

    kept = images[(read(images) != [0, 1]).any(axis=1)]
    yield "leak_audit", repdiag.leak_audit(lambda image: image.flip(-1), kept, read, [(0, 1)])


def studies(folder):
    rng = np.random.default_rng(2)
    runs = pd.MultiIndex.from_product([range(8), [0, 0.1, 1]], names=["seed", "reg"]).to_frame(index=False)
    runs["he"] = rng.random(24)
    runs["acc"] = 0.6 - 0.2 * runs.he + 0.1 * runs.reg + 0.03 * rng.normal(size=24)
    runs.to_csv(folder / "table.csv", index=False)
    asked = {"outcome": "acc", "predictors": ["he"], "controls": ["reg"], "cluster": "seed"}
    yield "regress", repdiag.regress(folder / "table.csv", **asked)
    yield "compare", repdiag.compare(runs, outcome="acc", by="reg", unit="seed")

    summary = repdiag.analyze(save_diagnosis(folder / "saved")).summary
    yield "analyze", {key: summary[key] for key in ("outcomes", "diagnostics")}
    repdiag.sweep(write_study(folder / "study.toml"), out=folder / "study", progress=False)
    yield "sweep", pd.read_csv(folder / "study" / "runs.csv")[["seed", "he", "he_untrained", "he_transfer"]]
    run = repdiag.load(repdiag.train(out=folder / "run", progress=False, **SCAN).path)
    yield (
        "train",
        [run.history, run.steps, run.codes().whole, run.state_dict("transformer")["embedding.weight"]],
    )


def errors():
    kinds = {
        repdiag.InputError: ValueError,
        repdiag.TrainingError: RuntimeError,
        repdiag.RepdiagWarning: UserWarning,
    }
    yield "errors", [issubclass(*pair) for pair in kinds.items()]


def run(folder):
    results = itertools.chain(arrays(), models(), studies(folder), errors())
    return dict(pair for name, result in results for pair in figures(result, name))
