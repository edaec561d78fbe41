"""`repdiag regress`."""

import argparse
import dataclasses
from typing import Any

from repdiag.report.terminal import terminal_text

_ANSWERED = 3  # predictors that get a paragraph; the table has them all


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
    from repdiag.report.effects import regression_answer
    from repdiag.stats.regress import regress

    result = regress(**vars(args))
    answered = result.effects[:_ANSWERED]
    answers = [regression_answer(effect, result.controls, result.cluster) for effect in answered]
    controls = [f"{c} ({'categorical' if c in result.categorical else 'a curve'})" for c in result.controls]
    caption = (
        f"Controls: {', '.join(controls) or 'none'}. Clusters: {result.cluster or 'none'}. The slope and p "
        "are given the controls; p_holm is corrected for all the predictors. r2_controls and r2_added are "
        "cross-validated, and r2_partial is r2_added over what the controls leave."
    )
    data = dataclasses.asdict(result)
    data["effects"] = {effect["predictor"]: effect for effect in data["effects"]}
    return data, terminal_text(answers, result.to_frame().drop(columns="reason"), caption)
