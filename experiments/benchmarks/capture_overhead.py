"""What recording all of a model's layers, mean-pooled, costs over a plain forward pass. nnsight is beside it.

    python experiments/benchmarks/capture_overhead.py [--model distilgpt2] [--rows 512]

Every method gets the same padded batches, and their codes are checked against each other. `encode` runs with
its self-check. The methods take turns in each round, and an overhead is the median over rounds of the ratio
to that round's plain pass.
"""

import argparse
import copy
import importlib.metadata
import importlib.util
import json
import operator
import statistics
import time
import warnings
from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import repdiag

BATCH = 64
WORDS = "the small red car stood near an old wooden house while two dogs ran past it".split()  # noqa: SIM905
TARGET = 0.05

Setup = tuple[nn.Module, dict[str, Tensor], list[str]]  # a model, its inputs and its layers


def text_model(name: str, texts: list[str], blocks: str) -> Setup:
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    layers = [f"{blocks}.{number}" for number in range(len(model.get_submodule(blocks)))]
    return model, dict(tokenizer(texts, padding=True, return_tensors="pt")), layers


def minilm(rows: int) -> Setup:
    sentences = [" ".join(WORDS[row % 4 : 8 + row % 9]) for row in range(rows)]
    return text_model("sentence-transformers/all-MiniLM-L6-v2", sentences, "encoder.layer")


def distilgpt2(rows: int) -> Setup:
    phrases = [" ".join(WORDS[row % 11 :][: 2 + row % 2]) for row in range(rows)]
    return text_model("distilbert/distilgpt2", phrases, "h")


def small_cnn(rows: int) -> Setup:
    sizes = [(3, 32), (32, 64), (64, 128)]
    blocks = [nn.Sequential(nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for pair in sizes]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128 * 16, 10))
    return model, {"input": torch.randn(rows, 3, 32, 32)}, ["0", "1", "2"]


def resnet18(rows: int) -> Setup:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return model, {"x": torch.randn(rows, 3, 96, 96)}, ["layer1", "layer2", "layer3", "layer4"]


MODELS = {setup.__name__: setup for setup in (minilm, distilgpt2, small_cnn, resnet18)}


def mean_pooled(states: Tensor, inputs: dict[str, Tensor]) -> Tensor:
    if "attention_mask" not in inputs:
        return states.mean(dim=(2, 3))
    mask = inputs["attention_mask"]
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def methods(model: nn.Module, inputs: dict[str, Tensor], layers: list[str]) -> dict[str, Callable[[], list]]:
    model.eval()
    pieces = zip(*(value.split(BATCH) for value in inputs.values()), strict=True)
    batches = [dict(zip(inputs, piece, strict=True)) for piece in pieces]

    def plain() -> list[Tensor]:
        for batch in batches:
            model(**batch)
        return []

    def encode() -> list[Tensor]:
        return list(repdiag.encode(model, inputs, layers, pool="mean", batch_size=BATCH).values())

    def capture() -> list[Tensor]:
        with repdiag.capture(model, layers) as codes:
            plain()
        return [mean_pooled(states, inputs) for states in codes.values()]

    found = {"plain": plain, "encode": encode, "capture": capture}
    if importlib.util.find_spec("nnsight") is None:
        return found
    import nnsight

    warnings.filterwarnings("ignore", ".*has a submodule named 'output'")
    wrapped = nnsight.NNsight(copy.deepcopy(model))  # its own copy: wrapping alters a model

    def traced() -> list[Tensor]:
        pooled: list[list[Tensor]] = [[] for _ in layers]
        for batch in batches:
            with wrapped.trace(**batch):
                for kept, layer in zip(pooled, layers, strict=True):
                    kept.append(mean_pooled(operator.attrgetter(layer)(wrapped).output, batch))
        return [torch.cat(kept) for kept in pooled]

    return found | {"nnsight": traced}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="minilm")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--cpu-time", action="store_true", help="time the process, for a busy machine")
    options = parser.parse_args()
    rounds, clock = options.rounds, time.process_time if options.cpu_time else time.perf_counter
    runs = methods(*MODELS[options.model](options.rows))
    names = list(runs)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    with torch.no_grad():
        codes = {name: run() for name, run in runs.items()}  # also the warm-up
        for name in names[2:]:
            torch.testing.assert_close(codes[name], codes["encode"], rtol=1e-4, atol=1e-4)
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
        "model": options.model,
        "rows": options.rows,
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
