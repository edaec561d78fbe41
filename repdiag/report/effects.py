"""The answer to a comparison or a regression, in plain words.

Each says what was compared, how large the effect is and how sure, and what that rules out. If it is
undecided, it says how many seeds would decide it. An outcome that lies between 0 and 1 changes by points,
which are hundredths.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from repdiag.report.cells import show
from repdiag.stats.compare import Difference
from repdiag.stats.inference import POWER, Interval, seeds_needed, significant
from repdiag.stats.ols import Effect
from repdiag.stats.table.columns import listing, units

_SPOKEN = {"he": "HE", "heldout_exact": "held-out accuracy"}  # "he" would read as the pronoun
_SPELLED_OUT = 4  # differences in one paragraph; of more, it gives the two clearest
_POINT = 0.01
_NOTABLE = 0.05  # of a share: the largest effect that seeds are suggested for, and the least room for one


def spoken(column: str) -> str:
    """A column's name in a sentence."""
    return _SPOKEN.get(column, column)


def deciding_p(test: Effect | Difference) -> float | None:
    """The p-value that decides: corrected, if the test is one of a family."""
    return test.p if test.p_holm is None else test.p_holm


def comparison_answer(tests: Sequence[tuple[str, Difference]], outcome: str, by: str, unit: str) -> str:
    """The paragraph on one outcome's differences from a reference.

    Args:
        tests: Each with the runs that it was made among, such as "teacher = adversarial", or with "".
    """
    outcome, reference = spoken(outcome), f"{by} = {tests[0][1].reference}"
    paired = [(among, test) for among, test in tests if test.mean is not None]
    in_points = all(test.is_share for _, test in paired)
    references = {among: test.reference_mean for among, test in paired}
    room = _room(f"With {reference}, {outcome}", references, in_points)
    made = [(among, test) for among, test in tests if test.p is not None]
    levels = list(dict.fromkeys(test.level for _, test in made or tests))
    compared = f"{by} = {' or '.join(levels)}"
    if not made:
        reason = tests[0][1].reason
        return f"There is no test of {outcome} with {compared} against {reference}. {reason}{room}"

    directions = Counter(_direction(test.difference, deciding_p(test)) for _, test in made)
    found = next(iter(directions))
    lows, highs = zip(*(test.ci for _, test in made if test.ci), strict=True)
    is_tiny = in_points and max(-min(lows), max(highs)) < _POINT and (made[0][1].mean or 0) > _NOTABLE
    if len(directions) > 1:
        counts = listing(f"{word} in {number}" for word, number in directions.most_common())
        text = f"Against {reference}, {outcome} with {compared} is {counts} of {len(made)} comparisons."
    elif found == "undecided" and is_tiny:
        text = f"With {compared}, {outcome} is the same as with {reference}, to within 1 point."
    elif found == "undecided":
        text = f"It is undecided whether {outcome} is higher or lower with {compared} than with {reference}."
    else:
        text = f"With {compared}, {outcome} is {found} than with {reference}."

    named = {}  # each test, under the words that tell it from the others
    for among, test in made:
        name = ", ".join(filter(None, [among, f"{by} = {test.level}" if len(levels) > 1 else ""]))
        named[f" for {name}" if name else ""] = test
    clearest = sorted(named, key=lambda name: named[name].p or 0)
    shown = clearest if len(made) <= _SPELLED_OUT else clearest[:2]
    text += _differences({name: test for name, test in named.items() if name in shown}, len(made))

    source = units(max(test.n_units for _, test in made), unit)
    is_decided = len(directions) == 1 and found != "undecided"
    text += _ruled_out((min(lows), max(highs)), source, in_points, is_decided) + room
    for name in clearest:
        test = named[name]
        if test.ci and not significant(deciding_p(test)) and not is_tiny:
            return text + _seeds(test.ci, test.n_units, unit, test, name)
    return text


def _differences(shown: Mapping[str, Difference], n_tests: int) -> str:
    clauses = []
    for name, test in shown.items():
        means = f": {show(test.mean)} against {show(test.reference_mean)}" if n_tests == 1 else ""
        clauses.append(f"{_size(test.difference or 0, test.is_share, '+')}{name} ({_doubt(test)}){means}")
    start = "The difference is" if len(shown) == n_tests else f"The clearest of {n_tests} differences are"
    return f" {start} {listing(clauses)}."


def regression_answer(effect: Effect, controls: Sequence[str], cluster: str | None) -> str:
    """The paragraph on whether a diagnostic predicts an outcome. Its effect is for one typical step."""
    predictor, outcome = spoken(effect.predictor), spoken(effect.outcome)
    if effect.slope is None or effect.ci is None or effect.n_clusters is None:
        return f"These runs cannot tell whether {predictor} predicts {outcome}. {effect.reason}"
    among = f"Among runs with the same {listing(controls)}" if controls else "Across the runs"
    found = _direction(effect.slope, deciding_p(effect))
    if found == "undecided":
        text = f"{among}, it is undecided whether {predictor} predicts {outcome}."
    else:
        text = f"{among}, higher {predictor} goes with {found} {outcome}."

    step = float(f"{effect.predictor_sd:.1g}")
    text += (
        f" Where {predictor} is {step:g} higher, about one standard deviation, {outcome} differs by "
        f"{_size(effect.slope * step, effect.is_share, '+')} ({_doubt(effect, step)})."
    )
    ci, unit = (effect.ci[0] * step, effect.ci[1] * step), None if cluster == "run" else cluster
    text += _ruled_out(ci, units(effect.n_clusters, unit), effect.is_share, found != "undecided")
    text += _room(f"On average, {outcome}", {"": effect.outcome_mean}, effect.is_share)
    return text + _seeds(ci, effect.n_clusters, unit, effect) if found == "undecided" else text


def _direction(change: float | None, p: float | None) -> str:
    if not significant(p):
        return "undecided"
    return "higher" if (change or 0) > 0 else "lower"


def _number(change: float, in_points: bool, sign: str = "") -> str:
    if not in_points:
        return ("+" if sign and change > 0 else "") + show(change)
    points = 100 * change
    return f"{points:{sign}.1g}" if 0 < abs(points) < 0.1 else f"{points:{sign}.1f}"


def _size(change: float, in_points: bool, sign: str = "") -> str:
    return _number(change, in_points, sign) + (" points" if in_points else "")


def _doubt(test: Effect | Difference, step: float = 1) -> str:
    """'95% interval +1.5 to +11.7, p = 0.013'."""
    low, high = (_number(end * step, test.is_share, "+") for end in test.ci or ())
    p = deciding_p(test) or 0
    p_name = "p" if p == test.p else "corrected p"
    return f"95% interval {low} to {high}, {p_name} {'< 0.001' if p < 0.001 else f'= {p:.3g}'}"


def _ruled_out(ci: Interval, source: str, in_points: bool, is_decided: bool) -> str:
    """What lies outside the interval. Unless the test is decided, no effect at all remains possible."""
    if is_decided:
        least, most = sorted(map(abs, ci))
        change = "rise" if ci[1] > 0 else "fall"
        outside = f"a {change} of under {_number(least, in_points)} or over {_size(most, in_points)}"
    else:
        largest = 1 if in_points else math.inf  # that is possible at all
        limits = {
            change: limit for change, limit in (("rise", ci[1]), ("fall", -ci[0])) if 0 < limit < largest
        }
        outside = " and ".join(f"a {change} of over {_size(limits[change], in_points)}" for change in limits)
    return f" These {source} rule out {outside or 'nothing'}."


def _room(subject: str, means: Mapping[str, float | None], in_points: bool) -> str:
    """A sentence, if a mean is at the outcome's ceiling or floor. Each is under the name of its runs."""
    ends = {("ceiling", "rise"): (1 - _NOTABLE, 1.0), ("floor", "fall"): (0.0, _NOTABLE)}
    if not in_points:
        ends = {("ceiling, if it is a percentage", "rise"): (100 * (1 - _NOTABLE), 100.0)}
    text = ""
    for (end, change), (low, high) in ends.items():
        stuck = []
        for among, mean in means.items():
            if mean is not None and low <= mean <= high:
                stuck.append(f"{show(mean)} for {among}" if among else show(mean))
        if stuck:
            text += f" {subject} is at its {end} ({listing(stuck)}), so a {change} has little room to show."
    return text


def _effect_to_detect(ci: Interval, in_points: bool) -> float:
    """A round effect (1, 2 or 5 times a power of ten) that the interval cannot tell from none."""
    size = min((ci[1] - ci[0]) / 2, _NOTABLE if in_points else math.inf)
    if ci[0] > 0 or ci[1] < 0:  # only the correction leaves it undecided, so confirm the estimate itself
        size = abs(ci[0] + ci[1]) / 2
    magnitude = 10 ** math.floor(math.log10(size))
    return max((digit * magnitude for digit in (2, 5) if digit * magnitude <= size), default=magnitude)


def _seeds(ci: Interval, n_units: int, unit: str | None, test: Effect | Difference, scope: str = "") -> str:
    """The sentence on how large a study would decide an undecided test."""
    effect = _effect_to_detect(ci, test.is_share)
    size = f"{100 * effect:g} point{'' if effect == _POINT else 's'}" if test.is_share else f"{effect:g}"
    study = "a new study" if deciding_p(test) == test.p else "a new study of that test alone"
    return (
        f" To decide it{scope}, {study} needs about {units(seeds_needed(effect, ci, n_units), unit)}, "
        f"for an {POWER:.0%} chance of detecting a true difference of {size}."
    )
