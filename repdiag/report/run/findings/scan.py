"""What a SCAN run says of its model."""

from collections.abc import Mapping, Sequence
from typing import Any

from repdiag.report.cells import show_share
from repdiag.report.run.findings.words import Context, Words, counted
from repdiag.runs.evaluation import Table

__all__ = ["scan_model", "scan_recombined", "scan_rules"]

_LEARNED = 0.9


def scan_model(run: Context, pairs: int, new_pairs: int, train: int, scored: int, test: int) -> Words:
    """The counts are of verb-modifier pairs, those of them that the test tries, and commands."""
    config = run.config
    language = {
        "mini": f"the mini grammar, with {config['train_pairs']} of its {pairs} verb-modifier pairs",
        "full": f"SCAN's {config['split']} split",
        "files": f"{train:,} lines of your training file",
    }[config["grammar"]]
    shown = {name: show_share(value) for name, value in run.figures.items() if value is not None}
    used = "; ".join(_extras(config))
    kind = ", which are longer," if config["split"] == "length" else ""
    if new_pairs:
        kind = f", which try {new_pairs} verb-modifier pairs that it never saw,"
    about = [
        f"A {config['layers']}-layer Transformer of width {config['width']} was trained for "
        f"{config['steps']:,} steps on {language}." + (f" This run has {used}." if used else ""),
        f"It gets {shown['seen_exact']} of {scored:,} training commands exactly right "
        f"(token accuracy {shown['seen_token']}).",
        f"Of {test:,} held-out commands{kind} it gets {shown['heldout_exact']} exactly "
        f"right (token accuracy {shown['heldout_token']}).",
    ]
    if run.figures["seen_exact"] < _LEARNED:
        about.append("It fails on training commands too, so held-out failures need not be about composition.")
    certainty = f"Held out, that is {counted(run.figures['heldout_exact'], test)}, for this seed."
    return Words(certainty=[certainty], about=about)


def scan_recombined(run: Context, count: int) -> Words:
    share = show_share(run.figures["recombined_heldout"])
    text = f"Training had {count:,} recombined pairs too, with {share} of the held-out commands among them."
    return Words(estimate=[text])


def scan_rules(run: Context, broken: Sequence[Mapping[str, Any]], rules: int) -> Words:
    """`broken` has a row for each of the rules that were broken most, of `rules` in all."""
    shown = {name: show_share(value) for name, value in run.figures.items() if value is not None}
    words = Words()
    if shown["adapted_low"] != shown["adapted_high"]:
        low, high = shown["adapted_low"], shown["adapted_high"]
        words.estimate.append(f"The rules put the model's accuracy between {low} and {high}.")
    if "adapted_estimate_miss" not in run.figures:
        words.estimate.append(f"Of the mended answers, {shown['adapted_exact']} are right.")
    words.estimate.append(f"The rules alone, with no model, get {shown['rules_exact']} right.")
    if broken:
        caption = (
            "Each mended held-out command counts under one rule. The example is the smallest part of such a "
            "command that the model gets wrong. By that rule, its reply to the question calls for "
            "another answer."
        )
        if rules > len(broken):
            caption += f" Shown: {len(broken)} of {rules:,} rules."
        words.exhibits.append(Table("Rules that the model broke", caption, list(map(dict, broken))))
    return words


def _extras(config: Mapping[str, Any]) -> list[str]:
    """A phrase for each option that sets the run apart from plain training."""
    extras = []
    if config["noise"]:
        extras.append(f"up to {config['noise']} noise words in each training command")
    if config["curriculum"]:
        extras.append("a short-to-long curriculum")
    if config["he_reg"]:
        extras.append(f"the HE loss at weight {config['he_reg']:g}")
    if config["freeze"]:
        extras.append(f"{', '.join(config['freeze'])} frozen")
    if config["ablate"]:
        when = " after training" if config["ablate_when"] == "testing" else ""
        extras.append(f"{', '.join(config['ablate'])} ablated{when}")
    return extras
