"""Do a training set's rules tell how often a sequence model is right, mend it, and train a better one?

    python experiments/sequences/study.py --data FOLDER --work runs/sequences --out reports/sequences

docs/guides/sequences.md says what FOLDER holds, and where to get it. Networks are trained into --work, and a
repeated command goes on from there. Each is measured into --out/runs.csv; delete that file to measure them
again. With all runs in it, the command only writes the report, and needs no data.

The settings below were fixed before these seeds ran. The method was developed on seed 0.

Primary test: on the mini grammar, does a plain model's rule error predict its held-out accuracy once coverage
is known? The error is the share of answers that break a rule, on recombined commands that hold no held-out
pair: like HE, it never sees the test set. The test is that of its slope, in a least-squares fit with coverage
as a category. Each network has its own seed. Everything else is exploratory.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from sequences_measures import measure
from sequences_report import write_report

import repdiag
from repdiag.core.files import write_file

SEEDS = range(2801, 2806)
COVERAGE = (12, 16, 20, 24)  # trained pairs of the mini grammar, of 40
MINI_SEEDS = 8  # at each coverage, from 2811 on
MINI = {"steps": 800}
# The steps are a plain network's. A retrained one has twice the pairs, and takes twice the steps.
SCAN = {"layers": 3, "width": 64, "steps": 1500, "batch_size": 32}
SPLITS = {"add-jump": {}, "around-right": {"steps": 3000, "learning_rate": 0.007}, "length": {}}
COGS = {"layers": 2, "width": 64, "steps": 4000, "batch_size": 32}
GEOQUERY = {"layers": 2, "width": 64, "steps": 1000, "batch_size": 32}
COGS_ROWS = slice(5, None, 10)  # of its generalization set. Development used every 20th row, from the first.
FILES = {
    "MCD1": ("mcd1-train.txt", "mcd1-test.txt"),
    "COGS": ("cogs-train.tsv", "cogs-gen.tsv"),
    "GeoQuery": ("geoquery-train.tsv", "geoquery-test.tsv"),
}


class Network(NamedTuple):
    """One run of the scan task."""

    data: str
    seed: int
    recombine: int
    options: dict


def networks() -> Iterator[Network]:
    settings = [("COGS", seed, COGS) for seed in SEEDS[:3]]
    for seed in SEEDS:
        for split, own in SPLITS.items():
            settings.append((split, seed, SCAN | own | {"grammar": "full", "split": split}))
        settings += [("MCD1", seed, SCAN), ("GeoQuery", seed, GEOQUERY)]
    for number in range(MINI_SEEDS * len(COVERAGE)):
        settings.append(("mini", 2811 + number, MINI | {"train_pairs": COVERAGE[number % len(COVERAGE)]}))
    for data, seed, options in settings:
        for recombine in (0, 1):
            yield Network(data, seed, recombine, options | {"steps": options["steps"] * (1 + recombine)})


def files_of(data: str, folder: Path | None, work: Path) -> dict[str, Path]:
    if data not in FILES:
        return {}
    if folder is None:
        raise SystemExit(f"The runs on {data} need its files. Pass --data.")
    train_file, test_file = (folder / name for name in FILES[data])
    if data == "COGS":
        lines = test_file.read_text(encoding="utf-8").splitlines(keepends=True)
        test_file = work / "cogs-test.tsv"
        write_file(test_file, "".join(lines[COGS_ROWS]))
    return {"train_file": train_file, "test_file": test_file}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="The folder with MCD1, COGS and GeoQuery.")
    parser.add_argument("--work", type=Path, default=Path("runs/sequences"), help="The folder for networks.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for runs.csv and the report.")
    parser.add_argument(
        "--train", nargs="+", metavar="DATA", help="Only train these, as one of many workers."
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    torch.set_num_threads(1)

    file = options.out / "runs.csv"
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    measured = {(row["data"], row["seed"], row["recombine"]) for row in rows}
    for data, seed, recombine, own in networks():
        if (data, seed, recombine) in measured or (options.train and data not in options.train):
            continue
        config = own | files_of(data, options.data, options.work) | {"seed": seed, "recombine": recombine}
        folder = options.work / f"{data}-{seed}-{recombine}"
        run = repdiag.train(task="scan", out=folder, snapshots=2, device="cpu", progress=False, **config)
        if not options.train:
            setting = {"data": data, "seed": seed, "recombine": recombine, "pairs": own.get("train_pairs")}
            familiar_file = options.data / "cogs-dev.tsv" if data == "COGS" else None
            rows += [setting | figures for figures in measure(run, config, familiar_file)]
            write_file(file, pd.DataFrame(rows).to_csv(index=False, float_format="%.5f", lineterminator="\n"))
        print(folder.name, flush=True)
    if not options.train:
        write_report(pd.read_csv(file), options.out)


if __name__ == "__main__":
    main()
