"""`repdiag sweep`."""

import argparse
from collections import Counter
from typing import Any


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("study", metavar="FILE", help="The study, as a TOML file.")
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="The folder for the runs and the report. (default: runs/<the file's name>)",
    )
    parser.add_argument(
        "--report", metavar="DIR", help="Also publish README.md, the figures, runs.csv and study.json there."
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="How many runs train at once. (default: the file's workers, or else up to one a core)",
    )
    parser.add_argument(
        "--executor",
        default="local",
        metavar="local|slurm",
        help="Processes on this machine, or a Slurm job array. (default: local)",
    )
    parser.add_argument(
        "--keep-runs", action="store_true", help="Keep the runs that your function made before it was edited."
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Check the file, and list the runs and how far each has got."
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.study.sweep import sweep

    if vars(args).pop("dry_run"):
        return _list_runs(args)
    analysis = sweep(**vars(args))
    result = analysis.summary | {"report": analysis.report}
    text = str(analysis)
    if args.report:
        text += f"\nPublished in {args.report}"
    args.exit_status = 1 if result["problems"] else 0  # the result is still wanted, but a script must notice
    return result, text


def _list_runs(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.study.plan import plan_sweep

    plan = plan_sweep(args.study, args.out)
    arm_width = max((len(run.arm) + 2 for run in plan.runs.values() if run.arm), default=0)
    runs, lines = [], []
    for name, run in plan.runs.items():
        status = plan.status(name)
        runs.append({"run": name, "arm": run.arm, "status": status, "config": run.options()})
        lines.append(status.ljust(12) + (run.arm or "").ljust(arm_width) + name)
    statuses = Counter(run["status"] for run in runs)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    lines.append(f"Runs in {plan.folder}: {counts}.")
    return {"out": plan.folder, "runs": runs}, "\n".join(lines)
