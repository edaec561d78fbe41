"""`repdiag regress`."""

import argparse
import dataclasses
from typing import Any

from repdiag.cli.columns import aligned, interval


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("table", help="A CSV, TSV or .xlsx file with one row for each run.")
    parser.add_argument("--outcome", metavar="COL", required=True, help="The column to predict.")
    several: dict[str, Any] = {"metavar": "COL", "nargs": "+", "action": "extend"}
    parser.add_argument("--predictors", required=True, help="Each gets its own regression.", **several)
    parser.add_argument("--controls", default=[], help="What was varied on purpose.", **several)
    parser.add_argument(
        "--cluster", metavar="COL", help="What dependent rows share. (default: the seed or run)"
    )
    parser.add_argument(
        "--crossed",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Give each combination of the controls its own level, or assume that their effects add up.",
    )
    parser.add_argument(
        "--higher-is-better",
        action=argparse.BooleanOptionalAction,
        help="Whether the outcome is like an accuracy, or like a loss.",
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.stats.regress import regress

    result = regress(
        args.table,
        outcome=args.outcome,
        predictors=args.predictors,
        controls=args.controls,
        cluster=args.cluster,
        crossed=args.crossed,
        higher_is_better=args.higher_is_better,
    )
    rows = [
        {
            "predictor": effect.predictor,
            "runs": effect.n,
            "R2 alone": effect.r2,
            "R2 cv": effect.r2_cv,
            "rho": effect.spearman,
            "R2 controls": effect.r2_controls,
            "R2 added": effect.r2_added,
            "partial R2": effect.r2_partial,
            "slope": effect.slope,
            "95% interval": interval(effect.ci),
            "p": effect.p,
            "p (Holm)": effect.p_holm,
        }
        for effect in result.effects
    ]
    controls = [f"{c} ({'categorical' if c in result.categorical else 'a curve'})" for c in result.controls]
    lines = [
        f"Outcome: {result.outcome}. Controls: {', '.join(controls) or 'none'}. "
        f"Clusters: {result.cluster or 'none'}.",
        aligned(rows),
        "R2 controls and R2 added are cross-validated; partial R2 is R2 added over what the controls leave.",
        "The slope and p are given the controls. p is not corrected; p (Holm) covers all the predictors.",
    ]
    data = dataclasses.asdict(result)
    data["effects"] = {effect["predictor"]: effect for effect in data["effects"]}
    return data, "\n".join(lines)
