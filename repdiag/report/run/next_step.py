"""What to try next. An option of `repdiag train` is named only where our studies show it to help."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from repdiag.report.cells import show_share
from repdiag.report.run.accuracy import Accuracy
from repdiag.report.run.findings.words import LEARNED, NOTABLE
from repdiag.report.run.layers import COMPOSES, MAY_COMPOSE, NOT_SHOWN, UNBOUND, Layer
from repdiag.report.run.results import Results

_THIN = {"relational": {"train_pairs": 12}, "grid": {"train_cells": 24}, "scan": {"train_pairs": 20}}
_RECOMBINE = {"recombine": 1.0, "recombine_into": None}
_COLLECT = "train on more combinations, which repdiag.suggest_combinations helps to choose."


class Step(NamedTuple):
    """Advice. If it is to train a built-in task again, `changes` has the options; None means the default."""

    text: str
    changes: Mapping[str, Any] = {}


def next_step(results: Results, accuracy: Accuracy, layers: list[Layer], headline: Layer) -> Step:
    if results.words.next_steps:
        return Step(results.words.next_steps[0])
    seen, heldout = accuracy.seen, accuracy.heldout
    if heldout is None:
        return Step(_from_the_layers(layers, headline) or _further_evidence(results))
    if seen is not None and seen < LEARNED:
        return Step(
            "make the model more accurate on seen combinations first. "
            f"At {show_share(seen)} there, its failures on held-out ones need not be about composition."
        )

    config = results.run.config if results.run.networks else {}
    is_thin = any(item.status == "unused" for item in results.evaluation.combinations)
    if heldout > (1 if seen is None else seen) - NOTABLE:
        if config and is_thin:
            text = "another seed. This one leaves little to mend, but on a thin split seeds differ widely."
            return Step(text, {"seed": config["seed"] + 1})
        text = "a harder split, with fewer combinations to train on. This one leaves little to mend."
        thin = _THIN.get(config.get("task", ""), {})
        return Step(text, {name: count for name, count in thin.items() if (config.get(name) or 0) > count})
    return _training_remedy(results, config, is_thin) or Step(_other_remedy(results, accuracy, heldout))


def _training_remedy(results: Results, config: Mapping[str, Any], is_thin: bool) -> Step | None:
    """The option that mends a built-in task's failures, if one is known to and the run lacks it."""
    task, outcomes = config.get("task"), results.evaluation.outcomes
    recombines = config.get("recombine") and config.get("recombine_into") != "trained"
    recombine = "train again on recombined codes, which stand in for the combinations that were left out."
    if task == "scan" and not recombines:
        if outcomes.get("adapted_exact", 1) > outcomes["heldout_exact"] + NOTABLE:
            return Step(
                "train again with new pairs too, made by the rules of the training pairs.", _RECOMBINE
            )
    elif task == "grid" and config["model"] == "entangled":
        if is_thin and not recombines:
            return Step(f"{recombine} An encoder for each factor, --model factored, helps too.", _RECOMBINE)
        return Step("train an encoder for each factor.", {"model": "factored", "recombine": None})
    elif (
        task == "relational" and is_thin and config["split"] == "combinations" and config["relation"] in "<>"
    ):
        if not recombines:
            return Step(recombine, _RECOMBINE)
        if config["teacher"] == "pedagogical" and not config["he_reg"]:
            text = "add the HE loss, which gains a little more by seeing the unused pairs without labels."
            return Step(text, {"he_reg": 0.5, "he_reg_pairs": None})
    return None


def _other_remedy(results: Results, accuracy: Accuracy, heldout: float) -> str:
    facts = results.evaluation.facts("estimate") or {}
    if not accuracy.holds_out_combinations:
        return "hold out whole combinations, to learn whether these failures are about composition."
    if facts.get("method") == "adapt" and (accuracy.mended or 0) > heldout + NOTABLE:
        return f"use the answers of repdiag.adapt on new combinations. To mend the model itself, {_COLLECT}"
    if facts.get("method") or results.run.networks:
        return _COLLECT
    return (
        f"{_COLLECT} Without new labels, try repdiag.adapt if the model's job is to name the parts, or "
        "repdiag.adapt_sequences if it generates sequences."
    )


def _from_the_layers(layers: list[Layer], headline: Layer) -> str:
    """Empty if the headline layer composes."""
    composing = [layer.site for layer in layers if layer.verdict == COMPOSES]
    if headline.verdict == COMPOSES:
        return ""
    if composing:
        return f"take the codes from {composing[-1]}, the last layer that composes, and not {headline.site}."
    if headline.verdict == UNBOUND:
        return "if the order of the values matters, another model or pooling. These codes may have lost it."
    if headline.verdict == NOT_SHOWN and not headline.has_floor:
        return (
            "give each combination several inputs, or make their wording a part, so that noise can be told "
            "from a failure to compose."
        )
    if headline.verdict in (MAY_COMPOSE, NOT_SHOWN):
        return "more combinations, and more inputs of each, since these are too few to decide."
    return "another pooling or other layers, since none of these is shown to compose."


def _further_evidence(results: Results) -> str:
    """For codes that compose: what would show whether that matters."""
    if results.run.untrained_step is None:
        return "measure the same network untrained, since untrained networks often compose too."
    if results.pretrained is None and results.evaluation.outcomes:
        return "run other seeds, and analyze their folder to see whether HE predicts the outcome."
    if results.pretrained is None:
        return "score each row, and pass that as correct. A low HE does not show that the model is right."
    if results.pretrained["can_answer"]:
        return "add a column of true answers for --answer, since HE does not say where the model fails."
    if results.pretrained["has_heldout"]:
        return "another model on the same table, or another --pool, to compare with."
    return "mark some combinations in a column for --heldout, to test on ones that no fit has seen."
