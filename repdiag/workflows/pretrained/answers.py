"""A language model's generated answers, and which of them are right.

An answer and the true one are compared as the model's tokenizer spells them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.progress import progress_bar
from repdiag.instrument.pretrained.load import Pretrained
from repdiag.instrument.runner import ModelRunner, room_for_answer, spell
from repdiag.runs.evaluation import Evaluation, finding
from repdiag.workflows.pretrained.choices import Choices
from repdiag.workflows.pretrained.request import Request

ANSWERS = "answers.csv"
_SPARE_TOKENS = 8  # beyond the longest true answer
_BATCHES_AT_ONCE = 4  # between two updates of the progress bar
_NOTABLE_SHARE = 0.05


def comparable(answer: str, *, strict: bool) -> str:
    """The answer without what does not count: unless `strict`, case, spacing, a full stop, and 4.0's ".0"."""
    answer = unicodedata.normalize("NFC", answer).strip()
    if strict:
        return answer
    plain = " ".join(answer.removesuffix(".").casefold().split()) or answer
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain)


class AnswerKey:
    """The true answers, each with the text that a model gives by writing its tokens.

    Attributes:
        tokens: Every token in a true answer.
        longest: The most tokens in one.
    """

    def __init__(self, truth: Sequence[str], tokenizer: Any, *, strict: bool) -> None:
        self.tokens: set[int] = set()
        self.longest = 0
        self._tokenizer = tokenizer
        self._strict = strict
        self._spellings: dict[str, str] = {}
        self._spelt_as: dict[str, dict[str, str]] = defaultdict(dict)  # the distinct answers of a spelling
        for answer in dict.fromkeys(truth):
            plain = comparable(answer, strict=strict)
            forms = self._encode([answer.strip(), plain])
            tokens = min(forms, key=lambda form: form.count(tokenizer.unk_token_id))
            spelling = comparable(spell(tokenizer, tokens), strict=strict)
            self._spellings[answer] = spelling
            self._spelt_as[spelling]["".join(plain.split())] = answer
            self.tokens.update(tokens)
            self.longest = max(self.longest, len(tokens))

    def is_right(self, given: str, true: str) -> bool:
        """Whether the model's answer is `true`. If the tokenizer leaves that open, it is an InputError."""
        given = comparable(given, strict=self._strict)
        if not given or given != self._spellings[true]:
            return given == comparable(true, strict=self._strict)
        one, *others = self._spelt_as[given].values()
        if others:
            raise InputError(
                f"The model's tokenizer spells the true answers {one!r:.60} and {others[0]!r:.60} alike, as "
                f"{given!r:.60}, so that answer cannot be marked. Write them in characters that it knows."
            )
        return True

    def fewest_tokens(self, true: str) -> int:
        """How many tokens a model needs at the least to give this answer. A space may come first."""
        plain = comparable(true, strict=self._strict)
        forms = [true.strip(), plain]
        if not self._strict:
            forms += [true.strip().removesuffix("."), plain.capitalize()]
        return min(map(len, self._encode(forms + [f" {form}" for form in forms])))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._tokenizer(texts, add_special_tokens=False)["input_ids"]


@dataclass(frozen=True)
class AnswerRules:
    """When an answer ends, and when it is right.

    Attributes:
        stop: A text that ends an answer, as the model's own end token does.
        max_new_tokens: The most tokens in an answer, after any reasoning.
        strict: Whether an answer's form counts, as `comparable` has it.
    """

    stop: str | None
    max_new_tokens: int
    strict: bool

    def __str__(self) -> str:
        ends = "the model's end token" + (f", at {self.stop!r}" if self.stop else "")
        leeway = "exactly" if self.strict else "but for case, spacing, a final full stop and 4.0 for 4"
        return (
            f"Answers are generated greedily, and end at {ends} or after {self.max_new_tokens} tokens. "
            f"One is right if it equals the true answer, as the tokenizer spells that, {leeway}."
        )


@dataclass(frozen=True)
class Answered:
    """For each of n rows: the model's answer, its sequence probability, and whether it is right.

    Attributes:
        signs: Findings that answers are wrong for another reason than their content.
    """

    texts: list[str]
    probabilities: np.ndarray
    correct: np.ndarray
    signs: Evaluation


def rules_for(request: Request, truth: list[str], model: Pretrained) -> AnswerRules:
    """The rules that were asked for, or else ones under which every true answer can be given."""
    if not model.can_generate:
        raise InputError(
            f"{request.model} is a {type(model.whole).__name__}, which cannot generate answers. "
            "Leave --answer out, or choose a causal or an encoder-decoder language model."
        )
    key = AnswerKey(truth, model.tokenizer, strict=request.strict)
    stop = request.stop
    if stop is None and not any("\n" in answer.strip() for answer in truth):
        stop = "\n"
    for answer in dict.fromkeys(truth):
        cut = answer.strip().partition(stop)[0] if stop else answer
        if comparable(cut, strict=request.strict) != comparable(answer, strict=request.strict):
            raise InputError(f"--stop {stop!r} would cut the true answer {answer!r:.60}. Choose another.")
        if request.max_new_tokens and key.fewest_tokens(answer) > request.max_new_tokens:
            raise InputError(f"--max-new-tokens would cut the true answer {answer!r:.60}. Raise it.")
    return AnswerRules(stop or None, request.max_new_tokens or key.longest + _SPARE_TOKENS, request.strict)


def require_room(model: Pretrained, choices: Choices, rules: AnswerRules) -> None:
    """Refuse an answer for which the model has too few positions. In a causal model, the text takes some."""
    longest = max(map(len, choices.token_ids))
    room = room_for_answer(model.whole, longest)
    if rules.max_new_tokens > room:
        raise InputError(
            f"After a text of {longest} tokens, the model has room for an answer of {max(room, 0)}, and not "
            f"of {rules.max_new_tokens}. Shorten the text, or lower --max-new-tokens."
        )


def generate_answers(model: Pretrained, choices: Choices, truth: list[str], rules: AnswerRules) -> Answered:
    """Let the model answer every row, and mark its answers."""
    prompts = choices.data.whole
    key = AnswerKey(truth, model.tokenizer, strict=rules.strict)
    by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")  # like lengths share a batch
    step = _BATCHES_AT_ONCE * choices.options.batch_size
    texts = np.empty(len(prompts), object)
    probabilities = np.empty(len(prompts))
    correct, still_reasoning = np.empty((2, len(prompts)), bool)
    with progress_bar("answers", len(prompts), unit="row") as bar:
        for start in range(0, len(prompts), step):
            chunk = by_length[start : start + step]
            runner = ModelRunner(model.whole, [prompts[row] for row in chunk], options=choices.options)
            answers = runner.generate(rules.max_new_tokens, stop=rules.stop, spelt=key.tokens)
            for row, answer in zip(chunk, answers, strict=True):
                texts[row] = answer.text.strip()
                probabilities[row] = answer.probability
                still_reasoning[row] = answer.is_reasoning
                correct[row] = key.is_right(texts[row], truth[row])
            bar.update(len(chunk))

    wrong = []
    for row in np.flatnonzero(~correct & ~still_reasoning):
        wrong.append((comparable(texts[row], strict=False), comparable(truth[row], strict=False)))
    signs = _signs_of_form(wrong, truth)
    if still_reasoning.any():
        signs += finding("endless_reasoning", count=int(still_reasoning.sum()), total=len(truth))
    return Answered(texts.tolist(), probabilities, correct, signs)


def _signs_of_form(wrong: list[tuple[str, str]], truth: list[str]) -> Evaluation:
    """Signs that the prompts do not get a bare answer. Each pair is a wrong answer and the true one."""
    signs, total = Evaluation(), len(truth)
    bare_answers = {comparable(true, strict=False) for true in truth}
    wordy = []
    for given, true in wrong:
        if given not in bare_answers and re.search(rf"(?<!\w){re.escape(true)}(?!\w)", given):
            wordy.append((given, true))
    if len(wordy) > _NOTABLE_SHARE * total:
        signs += finding("wordy_answers", count=len(wordy), total=total, given=wordy[0][0], true=wordy[0][1])
    empty = sum(not given for given, _ in wrong)
    if empty > _NOTABLE_SHARE * total:
        signs += finding("empty_answers", count=empty, total=total)
    return signs
