"""The workloads of against_release.py. Each takes a seed, works in the current folder, and returns figures.

A command is timed from the start of Python to its end. A function is timed without its imports.
"""

import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import repdiag

Figures = dict[str, float]
WIDTH = 768
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODEL = "distilbert/distilgpt2"
IMAGE_MODEL = "timm/resnet18.a1_in1k"


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def own_peak() -> Figures:
    return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def command(*arguments: object) -> Figures:
    """Run `repdiag` with the arguments."""
    line = [sys.executable, "-m", "repdiag", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(line, stdout=log, stderr=log).pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            raise SystemExit(log.read())
    return {"seconds": seconds, "peak_mb": usage.ru_maxrss // 1024}


def analyze(seed: int) -> Figures:
    """`analyze` on the README's demo, and the same again with nothing changed."""
    with tempfile.TemporaryDirectory() as folder:
        train = command("train", "--teacher", "pedagogical", "--he-reg", 0.1, "--seed", seed, "--out", folder)
        first, again = command("analyze", folder), command("analyze", folder)
    return first | {"again_seconds": again["seconds"], "train_peak_mb": train["peak_mb"]}


def sweep(seed: int) -> Figures:
    """A relational sweep of 16 runs with its defaults, once the cache has the judge and the weavers."""
    with tempfile.TemporaryDirectory() as folder:
        study, seeds = Path(folder, "study.toml"), f"seeds = [{seed}, {seed + 1}]\n"
        study.write_text(seeds + "[config]\nsteps = 2\n")
        command("sweep", study, "--out", Path(folder, "warm-up"))
        study.write_text(seeds + "[grid]\ntrain_pairs = [14, 20, 28, 41]\nhe_reg = [0, 0.5]\n")
        figures = command("sweep", study, "--out", Path(folder, "timed"))
    return figures | {"runs_a_minute": 16 * 60 / figures["seconds"]}


def additive_codes(seed: int, rows: int, sizes: tuple[int, int], trained_share: float) -> list[np.ndarray]:
    """Labelled codes and their groups, then new codes of all combinations and their true groups.

    The codes are additive, with an interaction and correlated noise.
    """
    rng = np.random.default_rng(seed)
    cells = np.indices(sizes).reshape(2, -1).T
    trained = rng.permutation(len(cells))[: int(trained_share * len(cells))]
    first, second = (rng.normal(size=(size, WIDTH)) for size in sizes)
    interaction = 0.3 * rng.normal(size=(len(cells), WIDTH))
    means = 0.2 * (first[cells[:, 0]] + second[cells[:, 1]] + interaction)
    rotation = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    mixing = rotation / np.sqrt(np.arange(1, WIDTH + 1))[:, None]  # variances fall as 1/k

    arrays = []
    for chosen in (rng.choice(trained, rows), rng.integers(len(cells), size=rows)):
        codes = rng.standard_normal((rows, WIDTH), dtype=np.float32)
        codes += means.astype(np.float32)[chosen]
        arrays += [codes @ mixing.astype(np.float32), cells[chosen]]
    return arrays


def adapt(seed: int, rows: int, sizes: tuple[int, int] = (19, 22), trained_share: float = 0.5) -> Figures:
    """`adapt` with all its checks, on as many labelled rows as new ones."""
    codes, groups, new_codes, truth = additive_codes(seed, rows, sizes, trained_share)
    call = partial(repdiag.adapt, codes, groups, new_codes, answers=truth)
    return {"seconds": seconds_of(call)} | own_peak()


def logistic_regression(seed: int) -> Figures:
    """The rival of `adapt` on 20,000 rows: a classifier of the trained cells, on standardized codes."""
    from sklearn.linear_model import LogisticRegression

    codes, groups, _, _ = additive_codes(seed, 20_000, (19, 22), 0.5)
    seconds = seconds_of(lambda: LogisticRegression().fit(codes / codes.std(axis=0), groups @ [22, 1]))
    return {"seconds": seconds} | own_peak()


def some_words(tokenizer: object, seed: int, count: int) -> list[str]:
    """Words that the tokenizer has a token for."""
    tokens = sorted(token.removeprefix("Ġ") for token in tokenizer.get_vocab())
    words = sorted({token for token in tokens if token.isascii() and token.isalpha() and token.islower()})
    return np.random.default_rng(seed).choice(words, count, replace=False).tolist()


def diagnose(seed: int) -> Figures:
    """`diagnose` on DistilGPT2's six blocks and 38 × 53 phrases, as a multiple of `encode` on the phrases."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(LANGUAGE_MODEL).eval()
    options = {"tokenizer": AutoTokenizer.from_pretrained(LANGUAGE_MODEL), "pool": "mean"}
    spaced = [token[1:] for token in options["tokenizer"].get_vocab() if token.startswith("Ġ")]
    whole_words = set(spaced) & set(options["tokenizer"].get_vocab())  # one token wherever they stand
    words = [word for word in some_words(options["tokenizer"], seed, 2000) if word in whole_words]
    phrases = repdiag.combine(words[:38], words[38:91])
    repdiag.diagnose(model, repdiag.combine(words[:6], words[6:12]), "h.0", **options)  # the imports

    encoding, diagnosing = [], []
    for _ in range(2):
        encoding.append(seconds_of(lambda: repdiag.encode(model, phrases.whole, "h.*", **options)))
        diagnosing.append(seconds_of(lambda: repdiag.diagnose(model, phrases, "h.*", **options)))
    return {"seconds": min(diagnosing), "times_encode": min(diagnosing) / min(encoding)} | own_peak()


def encode(seed: int, rows: int = 128) -> Figures:
    """`encode` on MiniLM's six layers and some texts, beside a plain pass over the same padded batches."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(TEXT_MODEL).eval(), AutoTokenizer.from_pretrained(TEXT_MODEL)
    words, rng = some_words(tokenizer, seed, 500), np.random.default_rng(seed)
    texts = [" ".join(rng.choice(words, length)) for length in rng.integers(6, 19, size=rows)]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")

    @torch.no_grad()
    def plain() -> None:
        for start in range(0, rows, 64):
            model(**{key: value[start : start + 64] for key, value in inputs.items()})

    recorded = partial(repdiag.encode, model, inputs, "encoder.layer.*", pool="mean", batch_size=64)
    turns = 22 if rows < 1000 else 6
    ratios = [seconds_of(recorded) / seconds_of(plain) for _ in range(turns)]
    return {"overhead": statistics.median(ratios[1:]) - 1} | own_peak()


def photos(seed: int) -> Figures:
    """`repdiag diagnose` on 16 photos of 12 megapixels, with a ResNet-18."""
    from PIL import Image

    rng, lines = np.random.default_rng(seed), ["file,place,season"]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(16):
            coarse = Image.fromarray(rng.integers(256, size=(378, 504, 3), dtype=np.uint8))
            coarse.resize((4032, 3024), Image.Resampling.BICUBIC).save(Path(folder, f"{number}.jpg"))
            lines.append(f"{number}.jpg,place {number // 4},season {number % 4}")
        table = Path(folder, "photos.csv")
        table.write_text("\n".join(lines))
        columns = ["--image", "file", "--parts", "place", "season"]
        return command("diagnose", IMAGE_MODEL, table, *columns, "--out", Path(folder, "run"))


def classes(seed: int) -> Figures:
    """`diagnose` on 10,000 codes of 96 columns, with a label of 2,500 classes."""
    rng, rows = np.random.default_rng(seed), 10_000
    groups = rng.integers(24, size=(rows, 2))
    parts = [rng.normal(size=(24, 96))[slot] for slot in groups.T]
    whole = sum(parts) + 0.3 * rng.normal(size=(rows, 96))
    label = [f"class {number}" for number in rng.permutation(rows) % 2500]
    call = partial(repdiag.diagnose, repdiag.Codes(parts, whole, groups, labels={"many": label}))
    return {"seconds": seconds_of(call)} | own_peak()


def suggest(seed: int) -> Figures:
    """50 suggestions from about 100,000 candidates and 6,900 trained cells, which is near the limit."""
    sizes = (46, 47, 48)
    trained = np.random.default_rng(seed).choice(math.prod(sizes), 6900, replace=False)
    call = partial(repdiag.suggest_combinations, np.stack(np.unravel_index(trained, sizes), axis=1), 50)
    return {"seconds": seconds_of(call)} | own_peak()


WORKLOADS: dict[str, Callable[[int], Figures]] = {
    "analyze": analyze,
    "sweep": sweep,
    "adapt-2000": partial(adapt, rows=2_000),
    "adapt-20000": partial(adapt, rows=20_000),
    "logistic-regression": logistic_regression,
    "adapt-candidates": partial(adapt, rows=20_000, sizes=(80, 125), trained_share=0.1),
    "diagnose": diagnose,
    "encode": encode,
    "encode-1280": partial(encode, rows=1280),
    "photos": photos,
    "classes": classes,
    "suggest": suggest,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, seed = sys.argv[1:]
    print(json.dumps(WORKLOADS[name](int(seed))))
