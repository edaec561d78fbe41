"""What recording all of MiniLM's layers, mean-pooled, costs over a plain forward pass. nnsight is beside it.

    python experiments/benchmarks/capture_overhead.py

Every method gets the same padded batches, and their codes are checked against each other. `encode` runs with
its self-check. The methods take turns in each round, and an overhead is the median over rounds of the ratio
to that round's plain pass.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import statistics
import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

import repdiag

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS = "encoder.layer.*"
ROWS, BATCH = 128, 64
WORDS = "the small red car stood near an old wooden house while two dogs ran past it".split()  # noqa: SIM905
TARGET = 0.15


def mean_pooled(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def methods() -> dict[str, Callable[[], list[Tensor]]]:
    model = AutoModel.from_pretrained(MODEL).eval()
    texts = [" ".join(WORDS[row % 4 : 8 + row % 9]) for row in range(ROWS)]
    inputs = AutoTokenizer.from_pretrained(MODEL)(texts, padding=True, return_tensors="pt")
    batches = [
        {key: value[start : start + BATCH] for key, value in inputs.items()}
        for start in range(0, ROWS, BATCH)
    ]

    def plain() -> list[Tensor]:
        for batch in batches:
            model(**batch)
        return []

    def encode() -> list[Tensor]:
        return list(repdiag.encode(model, inputs, LAYERS, pool="mean", batch_size=BATCH).values())

    def capture() -> list[Tensor]:
        with repdiag.capture(model, LAYERS) as codes:
            plain()
        return [mean_pooled(states, inputs["attention_mask"]) for states in codes.values()]

    found = {"plain": plain, "encode": encode, "capture": capture}
    if importlib.util.find_spec("nnsight") is None:
        return found
    import nnsight

    warnings.filterwarnings("ignore", ".*has a submodule named 'output'")
    wrapped = nnsight.NNsight(
        AutoModel.from_pretrained(MODEL).eval()
    )  # its own copy: wrapping alters a model

    def traced() -> list[Tensor]:
        pooled: list[list[Tensor]] = [[] for _ in model.encoder.layer]
        for batch in batches:
            with wrapped.trace(**batch):
                for kept, layer in zip(pooled, wrapped.encoder.layer, strict=True):
                    kept.append(mean_pooled(layer.output, batch["attention_mask"]))
        return [torch.cat(kept) for kept in pooled]

    return found | {"nnsight": traced}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--cpu-time", action="store_true", help="time the process, for a busy machine")
    options = parser.parse_args()
    rounds, clock = options.rounds, time.process_time if options.cpu_time else time.perf_counter
    runs = methods()
    names = list(runs)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    with torch.no_grad():
        codes = {name: run() for name, run in runs.items()}  # also the warm-up
        for name in names[2:]:
            torch.testing.assert_close(codes[name], codes["encode"])
        for turn in range(rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                start = clock()
                runs[name]()
                seconds[name].append(clock() - start)
    overhead = {
        name: round(
            statistics.median(a / b for a, b in zip(seconds[name], seconds["plain"], strict=True)) - 1, 4
        )
        for name in names[1:]
    }
    figures = {
        "model": MODEL,
        "rows": ROWS,
        "layers": len(codes["encode"]),
        "threads": torch.get_num_threads(),
        "clock": clock.__name__,
        "seconds": {name: round(statistics.median(times), 4) for name, times in seconds.items()},
        "overhead": overhead,
        "meets_target": overhead["encode"] <= TARGET,
        "nnsight": importlib.metadata.version("nnsight") if "nnsight" in runs else "not installed",
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
