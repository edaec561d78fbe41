"""`adapt_sequences`: test a model's answers by the rules, and mend those that break one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from repdiag.core.errors import InputError, require_callable, require_count, require_seed, some, warn
from repdiag.core.plots import Axes, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.inputs import row_index
from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.phrases import shortenings
from repdiag.instrument.rules.questions import Blame, Blamer, Questions
from repdiag.instrument.rules.rules import NO_RULES, Rules
from repdiag.instrument.rules.sequences import Model, Predict, Words, in_form, read_sequences

_SHOWN = 10
# One figure for accuracy takes a range narrower than this, and this share of checked rows
_WIDEST_RANGE, _LEAST_CHECKED = 0.1, 0.5
_TOO_WIDE = (
    "The rules could check only {:.0%} of the rows, so accuracy has a range and no one estimate. "
    "The other rows keep the model's answers. To know more, label some of them."
)


@dataclass(frozen=True, repr=False, eq=False)
class SequenceAdaptation(Result):
    """What `adapt_sequences` made of a model's answers to n new inputs.

    Attributes:
        accuracy: The estimated share of the model's own answers that are right: the middle of
            `accuracy_range`, or None if that is 10 points wide or more, or most rows are unchecked.
        accuracy_range: From the share of rows that are checked and agree with the rules, to the share that
            agree. It is evidence and no proof: a model that is consistently wrong can pass.
        checked_share: The share of rows whose answer follows from the rules, or from familiar questions.
        changed_share: The share of answers that were replaced. Only a checked row's is.
        questions: How many distinct inputs the model was asked.
        answers: The n mended answers.
        by_row: For each row, its `input`, the `model_answer`, the mended `answer`, whether it was `checked`,
            and whether the model `agrees` with the rules. A row that was changed has the `rule` that it
            broke, the smallest `part` of it that the model gets wrong, and the `question` whose `reply`
            shows that. These four are texts, with " | " between a join's parts. There is no question for a
            training input, or where the model fails on the variants too.
        by_rule: For each rule that was broken, its `kind` and `word`, the number of rows that have `broken`
            it, the checked rows that `tested` it, and an `example`. A row is counted under one rule.
        warnings: Reasons to doubt the result.

    Example:
        >>> import repdiag
        >>> rules = repdiag.find_rules(["walk", "jump", "walk twice"], ["W", "J", "W W"])
        >>> result = repdiag.adapt_sequences(lambda inputs: ["W W"] * len(inputs), rules, ["jump twice"])
        >>> result.by_rule[["word", "broken", "tested"]]
           word  broken  tested
        0  jump       1       1
    """

    accuracy: float | None
    accuracy_range: tuple[float, float]
    checked_share: float
    changed_share: float
    questions: int
    answers: list[Any] = field(repr=False)
    by_row: pd.DataFrame = field(repr=False)
    by_rule: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The rules that were broken, as in `by_rule`."""
        return self.by_rule.copy()

    def _draw(self, ax: Axes) -> None:
        shown = self.by_rule.head(_SHOWN)
        bars(ax, list(shown["rule"]), list(shown["broken"]), xlabel="Rows that broke the rule")

    def __repr__(self) -> str:
        if self.by_rule.empty:
            return Result.__repr__(self)
        return self._repr_with(self.by_rule[["rule", "broken", "tested", "example"]].head(_SHOWN))


def adapt_sequences(
    predict: Predict,
    rules: Rules,
    new_inputs: Iterable[Any],
    *,
    batch_size: int = 256,
    allow_new_words: bool = False,
    seed: int = 0,
) -> SequenceAdaptation:
    """Estimate a text-to-text model's accuracy without labels, and mend its answers without training it.

    Args:
        predict: Takes a list of inputs, and returns a list of answers, written as the training answers are.
            It is asked the new inputs, their parts and variants with other words, and none of them twice.
        rules: From `find_rules`, on the pairs that the model was trained on.
        new_inputs: Texts or lists of tokens.
        batch_size: The most inputs in one call of `predict`.
        allow_new_words: Leave a row unchecked if it has a word that training lacks, and do not refuse it.
        seed: Fixes the variants that are asked.

    Returns:
        The mended answers, a range for the model's accuracy, and the rules that it broke.

    Example:
        >>> import repdiag
        >>> known = {"walk": "W", "run": "R", "jump": "J", "walk twice": "W W", "run twice": "R R"}
        >>> rules = repdiag.find_rules(list(known), list(known.values()))
        >>> def predict(inputs):
        ...     return [known.get(text, "W W") for text in inputs]
        >>> result = repdiag.adapt_sequences(predict, rules, ["jump twice"])
        >>> result.answers, result.accuracy, result.by_row["question"][0]
        (['J J'], 0.0, 'run twice')
    """
    require_callable(predict, "predict")
    if not isinstance(rules, Rules):
        raise InputError(f"rules must be what find_rules returns, but is a {type(rules).__name__}.")
    require_count(batch_size, "batch_size")
    require_seed(seed)
    inputs, input_form = read_sequences(new_inputs, "new_inputs")
    grammar, output_form = rules._grammar, rules._output_form
    testable = _with_trained_words(inputs, grammar, allow_new_words)

    model = Model(predict, input_form, output_form, batch_size)
    with working("Asking the model"):
        model.ask(inputs)
        believed, checked, blames = _test(testable, grammar, model, seed)

    rows = []
    for words in inputs:
        reply = model.replies[words]
        answer = believed[words] if words in checked else reply
        rows.append(
            {
                "input": in_form(words, input_form),
                "model_answer": in_form(reply, output_form),
                "answer": in_form(answer, output_form),
                "checked": words in checked,
                "agrees": believed.get(words, reply) == reply,
                **_shown(blames.get(words), model),
            }
        )
    by_row = pd.DataFrame(rows, index=row_index(len(rows), new_inputs))
    low = float((by_row["checked"] & by_row["agrees"]).mean())
    high = float(by_row["agrees"].mean())
    checked_share = float(by_row["checked"].mean())
    is_narrow = high - low < _WIDEST_RANGE and checked_share >= _LEAST_CHECKED
    doubts = [] if is_narrow else [_TOO_WIDE.format(checked_share) if grammar.has_rules else NO_RULES]
    return SequenceAdaptation(
        accuracy=(low + high) / 2 if is_narrow else None,
        accuracy_range=(low, high),
        checked_share=checked_share,
        changed_share=checked_share - low,
        questions=len(model.replies),
        answers=by_row["answer"].tolist(),
        by_row=by_row,
        by_rule=_by_rule([words for words in inputs if words in checked], blames, grammar),
        warnings=warn([*doubts, *_about_spelling(inputs, model, grammar)]),
    )


def _with_trained_words(inputs: list[Words], grammar: Grammar, allow_new_words: bool) -> list[Words]:
    """The distinct inputs that the rules can speak of."""
    vocabulary = set().union(*grammar.pairs)
    new_words = sorted(set().union(*inputs) - vocabulary)
    if new_words and not allow_new_words:
        row = next(row for row, words in enumerate(inputs) if not vocabulary.issuperset(words))
        raise InputError(
            f"new_inputs has words that no training input has, first in row {row}: "
            f"{some(list(map(repr, new_words)))}. Spell and split them as in training, or pass "
            "allow_new_words=True to keep the model's answers to those rows, unchecked."
        )
    return [words for words in dict.fromkeys(inputs) if vocabulary.issuperset(words)]


def _test(
    inputs: list[Words], grammar: Grammar, model: Model, seed: int
) -> tuple[dict[Words, Words], set[Words], dict[Words, Blame]]:
    """The answers that the rules and votes give, the checked inputs, and the blame for wrong ones."""
    questions = Questions(grammar, seed)
    open_parts: list[Words] = []
    for words in inputs:
        grammar.answer(words, open_parts.append)
    asked = {part: questions.about(part) for part in dict.fromkeys(open_parts)}
    model.ask(question for about_part in asked.values() for question in about_part)
    voted, witnesses = {}, {}
    for part in asked:
        voted[part], witnesses[part] = questions.vote(asked[part], model.replies)
    witnessed = {part: answer for part, answer in voted.items() if witnesses[part]}

    believed, checked = {}, set()
    for words in inputs:
        answer = grammar.answer(words, voted.get)
        if answer is None:
            continue
        believed[words] = answer
        is_own_witness = witnesses.get(words) == [words]  # a test that cannot fail
        if grammar.answer(words, witnessed.get) is not None and not is_own_witness:
            checked.add(words)

    blamer = Blamer(grammar, questions, model, lambda words: grammar.answer(words, witnessed.get))
    wrong = [words for words in believed if words in checked and believed[words] != model.replies[words]]
    return believed, checked, blamer.blame(wrong)


def _shown(blame: Blame | None, model: Model) -> dict[str, str]:
    """A row's columns about the rule that it broke."""
    if blame is None:
        return dict.fromkeys(("rule", "part", "question", "reply"), "")
    return {
        "rule": blame.rule,
        "part": " ".join(blame.part),
        "question": " | ".join(map(" ".join, blame.questions)),
        "reply": " | ".join(" ".join(model.replies[question]) for question in blame.questions),
    }


def _by_rule(checked: list[Words], blames: dict[Words, Blame], grammar: Grammar) -> pd.DataFrame:
    """For each rule that was broken, the rows that are blamed on it and the checked rows that it bears on."""
    bearing: Counter[str] = Counter()
    broken: Counter[tuple[str, str, str]] = Counter()
    examples: dict[str, str] = {}
    for words in checked:
        phrases = [use.phrase.name for _, use in shortenings(words, grammar.phrases, grammar.frames)]
        bearing.update({*words, *phrases})
        if blame := blames.get(words):
            broken[blame.kind, blame.word, blame.rule] += 1
            examples.setdefault(blame.rule, " ".join(blame.part))
    rows = []
    for (kind, word, rule), count in broken.most_common():
        tested = bearing[word or rule] or len(checked)
        rows.append((kind, word, rule, count, tested, examples[rule]))
    return pd.DataFrame(rows, columns=["kind", "word", "rule", "broken", "tested", "example"])


def _about_spelling(inputs: list[Words], model: Model, grammar: Grammar) -> list[str]:
    """A warning if most answers have a token that no training answer has."""
    tokens = set().union(*grammar.pairs.values())
    strange = [model.replies[words] for words in inputs if not tokens.issuperset(model.replies[words])]
    if len(strange) <= len(inputs) / 2:
        return []
    token = next(token for token in strange[0] if token not in tokens)
    return [
        f"{len(strange):,} of the model's {len(inputs):,} answers have a token that no training answer "
        f"has, such as {token!r:.60}. Check that predict keeps their spacing and case, and "
        "leaves out the prompt and special tokens."
    ]
