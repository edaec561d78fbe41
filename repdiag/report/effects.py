"""The answer to a comparison or a regression, in plain words.

Each says what was compared, how large the effect is and how sure, and what that rules out. If it is
undecided, it says how many seeds would decide it. An outcome that lies between 0 and 1 is given in percent,
and changes by points.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

from repdiag.report.cells import show, show_share
from repdiag.stats.compare import Difference
from repdiag.stats.inference import POWER, Interval, seeds_needed, significant
from repdiag.stats.ols import Effect
from repdiag.stats.table.columns import label, listing, units

_SPOKEN = {"he": "HE", "heldout_exact": "held-out accuracy"}  # "he" would read as the pronoun
_POINT = 0.01
_NOTABLE = 0.05  # of a share: the largest effect that seeds are suggested for, and the least room for one
_SAME, _UNDECIDED = "the same", "undecided"

Test = tuple[Mapping[str, str], Difference]  # a difference, after the levels of the runs it was made among


def spoken(column: str) -> str:
    """A column's name in a sentence."""
    return _SPOKEN.get(column, column)


def settings(values: Mapping[str, Iterable[object]], verb: str = "=") -> str:
    """'he_reg = 0, 1 or 5 and arm = “no loss”'."""
    clauses = []
    for name, levels in values.items():
        *others, last = (f"“{word}”" if " " in word else word for word in dict.fromkeys(map(label, levels)))
        clauses.append(f"{name} {verb} {', '.join(others)} or {last}" if others else f"{name} {verb} {last}")
    return listing(clauses)


def deciding_p(test: Effect | Difference) -> float | None:
    """The p-value that decides: corrected, if the test is one of a family."""
    return test.p if test.p_holm is None else test.p_holm


def comparison_answer(tests: Sequence[Test], outcome: str, by: str, unit: str, *, brief: bool = False) -> str:
    """The paragraph on one outcome's differences from a reference.

    Several differences are summed up, and then the least settled one is given in full. With `brief` it is
    not, provided that any is decided.
    """
    first = tests[0][1]
    outcome, reference = spoken(outcome), settings({by: [first.reference]})
    room = ""
    for among, test in tests:
        subject = f"With {_runs(by, test.reference, among)}, {outcome}"
        room = room or _room(subject, test.reference_mean, test.is_share)
    made = [(among, test) for among, test in tests if test.p is not None]
    if not made:
        compared = settings({by: [test.level for _, test in tests]})
        return f"There is no test of {outcome} with {compared} against {reference}. {first.reason}{room}"

    undecided = [item for item in made if _finding(item[1]) == _UNDECIDED]
    if undecided:
        among, test = min(undecided, key=lambda item: item[1].p or 0)
    else:
        among, test = min(made, key=lambda item: abs(item[1].difference or 0))
    compared = _runs(by, test.level, among)
    if len(made) > 1:
        text = f"Against {reference}, {_summary(made, outcome, by)}"
        if brief and len(undecided) < len(made):
            return text + room
        text += f" The {'nearest to a decision' if undecided else 'smallest difference'}, with {compared},"
    elif undecided:
        text = f"It is undecided whether {outcome} is higher or lower with {compared} than with {reference}."
    elif _finding(test) == _SAME:
        text = f"There is no difference in {outcome} between {compared} and {reference}, to within 1 point."
    else:
        text = f"With {compared}, {outcome} is {_finding(test)} than with {reference}."
    means = f"{_mean(test.mean, test.is_share)} against {_mean(test.reference_mean, test.is_share)}"
    text += f" {'is' if len(made) > 1 else 'The difference is'} {_estimate(test, test.difference)}: {means}."
    return text + _consequences(test, test.n_units, unit, room)


def _runs(by: str, level: str, among: Mapping[str, str]) -> str:
    return settings({by: [level]} | {name: [value] for name, value in among.items()})


def _finding(test: Difference) -> str:
    if significant(deciding_p(test)):
        return "higher" if (test.difference or 0) > 0 else "lower"
    # Near 0, the outcome may be a small quantity for which a point is much.
    return _SAME if _is_under_a_point(test) and (test.mean or 0) > _NOTABLE else _UNDECIDED


def _is_under_a_point(test: Effect | Difference, step: float = 1) -> bool:
    return test.is_share and step * max(map(abs, test.ci or ())) < _POINT


def _summary(tests: Sequence[Test], outcome: str, by: str) -> str:
    """A sentence for each finding, such as 'accuracy is higher with he_reg = 1 or 2, by 8 to 11 points.'"""
    sentences: list[str] = []
    in_points = all(test.is_share for _, test in tests)
    for finding in ("higher", "lower", _SAME, _UNDECIDED):
        group = [(among, test) for among, test in tests if _finding(test) == finding]
        if not group:
            continue
        subject, which = "It" if sentences else outcome, _which(group, tests, by)
        gaps = [test.difference or 0 for _, test in group]
        if finding == _SAME:
            sentences.append(f"{subject} is the same, to within 1 point, {which}.")
        elif finding == _UNDECIDED:
            subject = "The difference" if sentences else f"the difference in {outcome}"
            sentences.append(f"{subject} is undecided {which} (estimated at {_span(gaps, in_points, '+')}).")
        else:
            sentences.append(f"{subject} is {finding} {which}, by {_span(map(abs, gaps), in_points)}.")
    return " ".join(sentences)


def _which(group: Sequence[Test], tests: Sequence[Test], by: str) -> str:
    """Some of the `tests`: by their settings, if those pick out just them, or else by their number."""
    levels = {by: [test.level for _, test in group]}
    for name in group[0][0]:
        levels[name] = [among[name] for among, _ in group]
    if math.prod(len(set(values)) for values in levels.values()) > len(group):
        return f"in {len(group)} of the {len(tests)} comparisons"
    whole = [name for name in group[0][0] if set(levels[name]) == {among[name] for among, _ in tests}]
    named = settings({name: values for name, values in levels.items() if name not in whole})
    return f"with {named} for each {listing(whole)}" if whole else f"with {named}"


def regression_answer(effect: Effect, controls: Sequence[str], cluster: str | None) -> str:
    """The paragraph on whether a diagnostic predicts an outcome. Its effect is for one typical step."""
    predictor, outcome = spoken(effect.predictor), spoken(effect.outcome)
    if effect.slope is None or effect.n_clusters is None:
        return f"These runs cannot tell whether {predictor} predicts {outcome}. {effect.reason}"
    text = f"Among runs with the same {listing(controls)}" if controls else "Across the runs"
    if significant(deciding_p(effect)):
        text += f", higher {predictor} goes with {'higher' if effect.slope > 0 else 'lower'} {outcome}."
    else:
        text += f", it is undecided whether {predictor} predicts {outcome}."
    step = float(f"{effect.predictor_sd:.1g}")
    text += (
        f" Where {predictor} is {step:g} higher, about one standard deviation, {outcome} differs by "
        f"{_estimate(effect, effect.slope, step)}."
    )
    room = _room(f"On average, {outcome}", effect.outcome_mean, effect.is_share)
    return text + _consequences(effect, effect.n_clusters, None if cluster == "run" else cluster, room, step)


def _mean(mean: float | None, is_share: bool) -> str:
    return show_share(mean or 0) if is_share else show(mean)


def _number(change: float, in_points: bool, sign: str = "") -> str:
    if not in_points:
        return ("+" if sign and change > 0 else "") + show(change)
    points = round(100 * change, 10)
    return f"{points:{sign}.1g}" if 0 < abs(points) < 0.1 else f"{points:{sign}z.1f}"


def _size(change: float, in_points: bool, sign: str = "") -> str:
    return _number(change, in_points, sign) + (" points" if in_points else "")


def _span(changes: Iterable[float], in_points: bool, sign: str = "") -> str:
    *others, most = sorted(changes)
    return (f"{_number(others[0], in_points, sign)} to " if others else "") + _size(most, in_points, sign)


def _estimate(test: Effect | Difference, value: float | None, step: float = 1) -> str:
    """'+6.6 points (95% interval +1.5 to +11.7, p = 0.013)'."""
    low, high = (_number(end * step, test.is_share, "+") for end in test.ci or ())
    p = deciding_p(test) or 0
    doubt = ("p" if p == test.p else "corrected p") + (" < 0.001" if p < 0.001 else f" = {p:.3g}")
    return f"{_size((value or 0) * step, test.is_share, '+')} (95% interval {low} to {high}, {doubt})"


def _room(subject: str, mean: float | None, is_share: bool) -> str:
    """A sentence, if the mean is at the outcome's ceiling or floor."""
    if mean is None:
        return ""
    if is_share and mean <= _NOTABLE:
        end, change, room = "floor", "fall", mean
    elif is_share and mean >= 1 - _NOTABLE:
        end, change, room = "ceiling", "rise", 1 - mean
    elif 1 - _NOTABLE <= mean / 100 <= 1:
        end, change, room = "ceiling, if it is a percentage", "rise", 100 - mean
    else:
        return ""
    limit = f" of over {_size(room, is_share)}" if room else ""
    return f" {subject} is at its {end} ({_mean(mean, is_share)}): there was no room for a {change}{limit}."


def _consequences(test: Effect | Difference, n: int, unit: str | None, room: str, step: float = 1) -> str:
    """What the interval from `n` units rules out, then `room`, and how many would decide an open test."""
    low, high = (end * step for end in test.ci or ())
    in_points, is_decided = test.is_share, significant(deciding_p(test))
    if is_decided:
        least, most = sorted([abs(low), abs(high)])
        change = "rise" if high > 0 else "fall"
        outside = [f"a {change} of under {_number(least, in_points)} or over {_size(most, in_points)}"]
    else:
        outside = []
        for change, limit in (("rise", high), ("fall", -low)):
            if 0 < limit < (1 if in_points else math.inf):  # no share can change by more
                outside.append(f"a {change} of over {_size(limit, in_points)}")
    text = f" These {units(n, unit)} rule out {' and '.join(outside) or 'nothing'}.{room}"
    if is_decided or _is_under_a_point(test, step):
        return text

    effect = _effect_to_detect((low, high), in_points)
    size = f"{100 * effect:g} point{'' if effect == _POINT else 's'}" if in_points else f"{effect:g}"
    study = "a new study" if deciding_p(test) == test.p else "a new study of that test alone"
    return (
        f"{text} To decide it, {study} needs about {units(seeds_needed(effect, (low, high), n), unit)}, "
        f"for an {POWER:.0%} chance of detecting a true difference of {size}."
    )


def _effect_to_detect(ci: Interval, in_points: bool) -> float:
    """A round effect (1, 2 or 5 times a power of ten) that the interval cannot tell from none."""
    size = min((ci[1] - ci[0]) / 2, _NOTABLE if in_points else math.inf)
    if ci[0] > 0 or ci[1] < 0:  # only the correction leaves it undecided, so confirm the estimate itself
        size = abs(ci[0] + ci[1]) / 2
    magnitude = 10 ** math.floor(math.log10(size))
    return max((digit * magnitude for digit in (2, 5) if digit * magnitude <= size), default=magnitude)
