"""Which way of measuring HE on the scan task says most about held-out accuracy, beyond coverage and noise?

    python experiments/scan_search.py

Trains one set of runs on development seeds, measures every variant on each, and ranks the variants by the
cross-validated R² that they add. The winner's figure is inflated by the choice. It is only a candidate, which
experiments/scan-ablations.toml tests on fresh seeds.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import pandas as pd
import torch

import repdiag
from repdiag.tasks.scan.compositions import site_name
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.task import build

SEEDS = range(4)
SHARED = {"task": "scan", "batch_size": 32, "learning_rate": 6e-3, "snapshots": 2}
CONDITIONS = [{"train_pairs": pairs} for pairs in (10, 14, 20, 30)] + [{"noise": 3}, {"noise": 9}]
READOUTS = list(product((0, 1), ("separator", "last_word", "forced")))
HOLDOUTS = ("combinations", "parts")


def measure(run):
    """Linear HE for each composition, layer, pooling and holdout, without the held-out combinations."""
    task = build(Config.parse(run.config), torch.device("cpu"))
    task.model.load_state_dict(run.state_dict("transformer"))
    task.model.eval()
    row = {}
    for name, composition in task.compositions.items():
        with torch.no_grad():
            codes = task.reader.codes(composition, READOUTS)
        kept = ~codes.heldout
        for readout, holdout in product(READOUTS, HOLDOUTS):
            site = site_name(*readout)
            parts, whole = [part[kept] for part in codes.parts[site]], codes.whole[site][kept]
            he = repdiag.homomorphism_error(
                parts, whole, groups=codes.groups[kept], holdout=holdout, controls=False, interval=False
            )
            row[f"{name} {site} {holdout}"] = he.value
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default=Path("runs/scan-search"))
    parser.add_argument("--out", type=Path, default=Path("reports/scan-search"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)

    rows = []
    for seed, (k, condition) in product(SEEDS, enumerate(CONDITIONS)):
        run = repdiag.train(out=args.runs / f"{k}-{seed}", seed=seed, progress=False, **SHARED, **condition)
        variants = measure(run)
        design = {key: run.config[key] for key in ("seed", "train_pairs", "noise")}
        rows.append(design | run.evaluation().outcomes | variants)
    table = pd.DataFrame(rows)
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "runs.csv", index=False, float_format="%.6g")

    fits = repdiag.regress(
        table,
        outcome="heldout_exact",
        predictors=list(variants),
        controls=["train_pairs", "noise"],
        cluster="seed",
    )
    columns = ("r2", "r2_added", "slope", "p")
    ranking = pd.DataFrame([{"variant": v} | {c: getattr(fits[v], c) for c in columns} for v in variants])
    ranking = ranking.sort_values("r2_added", ascending=False)
    ranking.to_csv(args.out / "variants.csv", index=False, float_format="%.4g")
    print(f"{len(variants)} variants on {len(table)} runs\n{ranking.to_string(index=False)}")


if __name__ == "__main__":
    main()
