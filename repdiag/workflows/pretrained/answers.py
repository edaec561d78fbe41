"""A language model's generated answers, and which of them are right."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.progress import progress_bar
from repdiag.instrument.pretrained.load import Pretrained
from repdiag.instrument.runner import ModelRunner
from repdiag.workflows.pretrained.choices import Choices
from repdiag.workflows.pretrained.request import Request

_SPARE_TOKENS = 8  # beyond the longest true answer
_BATCHES_AT_ONCE = 4  # between two updates of the progress bar
_NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class AnswerRules:
    """When an answer ends, and when it is right.

    Attributes:
        stop: A text that ends an answer, as the model's own end token does.
        max_new_tokens: The most tokens in an answer.
        strict: Whether case, spacing and a final full stop count.
    """

    stop: str | None
    max_new_tokens: int
    strict: bool

    def comparable(self, answer: str) -> str:
        """The answer without what does not count."""
        answer = unicodedata.normalize("NFC", answer).strip()
        if self.strict:
            return answer
        return " ".join(answer.removesuffix(".").casefold().split()) or answer

    def __str__(self) -> str:
        ends = "the model's end token" + (f", at {self.stop!r}" if self.stop else "")
        leeway = "exactly" if self.strict else "but for case, spacing and a final full stop"
        return (
            f"Answers are generated greedily, and end at {ends} or after {self.max_new_tokens} tokens. "
            f"One is right if it equals the true answer {leeway}."
        )


@dataclass(frozen=True)
class Answered:
    """For each of n rows: the model's answer, its sequence probability, and whether it is right."""

    texts: list[str]
    probabilities: np.ndarray
    correct: np.ndarray
    warnings: list[str]


def rules_for(request: Request, truth: list[str], model: Pretrained) -> AnswerRules:
    """The rules that were asked for, or else ones under which every true answer can be given."""
    if not model.can_generate:
        raise InputError(
            f"{request.model} is a {type(model.whole).__name__}, which cannot generate answers. "
            "Leave --answer out, or choose a causal or an encoder-decoder language model."
        )
    stop = request.stop
    if stop is None and not any("\n" in answer for answer in truth):
        stop = "\n"
    longest = max(map(len, model.tokenizer(truth, add_special_tokens=False)["input_ids"]))
    rules = AnswerRules(stop or None, request.max_new_tokens or longest + _SPARE_TOKENS, request.strict)
    for answer in truth if stop else ():
        if rules.comparable(answer.partition(str(stop))[0]) != rules.comparable(answer):
            raise InputError(f"--stop {stop!r} would cut the true answer {answer!r:.60}. Choose another.")
    return rules


def require_room(model: Pretrained, choices: Choices, rules: AnswerRules) -> None:
    """A causal model's answer shares its positions with the prompt."""
    positions = getattr(model.whole.config, "max_position_embeddings", None)
    if model.has_decoder or positions is None:
        return
    longest = max(map(len, ModelRunner(model.whole, choices.data.whole, options=choices.options).tokens()))
    if longest + rules.max_new_tokens > positions + 1:  # the last token is never read
        raise InputError(
            f"A text of {longest} tokens and an answer of {rules.max_new_tokens} do not fit the model's "
            f"{positions} positions. Shorten the text, or lower --max-new-tokens."
        )


def generate_answers(model: Pretrained, choices: Choices, truth: list[str], rules: AnswerRules) -> Answered:
    """Let the model answer every row."""
    prompts = choices.data.whole
    by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable")  # like lengths share a batch
    step = _BATCHES_AT_ONCE * choices.options.batch_size
    texts, probabilities = np.empty(len(prompts), object), np.empty(len(prompts))
    with progress_bar("answers", len(prompts), unit="row") as bar:
        for start in range(0, len(prompts), step):
            chunk = by_length[start : start + step]
            runner = ModelRunner(model.whole, [prompts[row] for row in chunk], options=choices.options)
            generated = runner.generate(rules.max_new_tokens, stop=rules.stop)
            texts[chunk] = [text.strip() for text in generated.texts]
            probabilities[chunk] = generated.probabilities
            bar.update(len(chunk))

    pairs = [
        (rules.comparable(text), rules.comparable(true)) for text, true in zip(texts, truth, strict=True)
    ]
    correct = np.array([given == true for given, true in pairs])
    return Answered(texts.tolist(), probabilities, correct, _form_warnings(pairs))


def _form_warnings(pairs: list[tuple[str, str]]) -> list[str]:
    """Signs that answers are wrong in their form alone. Each pair is an answer and the true one."""
    warnings = []
    wordy = [(given, true) for given, true in pairs if given != true and _has_words(given, true)]
    if len(wordy) > _NOTABLE_SHARE * len(pairs):
        warnings.append(
            f"{len(wordy):,} of the {len(pairs):,} answers count as wrong, but hold the true one among other "
            f"words, as {wordy[0][0]!r:.80} holds {wordy[0][1]!r:.60}. To end them sooner, set --stop or "
            "--max-new-tokens, or ask for a short answer in the text."
        )
    empty = sum(not given for given, _ in pairs)
    if empty > _NOTABLE_SHARE * len(pairs):
        warnings.append(
            f"{empty:,} of the {len(pairs):,} answers are empty, because the model ended them at once. "
            "Reword the texts, or set --stop."
        )
    return warnings


def _has_words(text: str, words: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text) is not None
