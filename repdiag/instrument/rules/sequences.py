"""A user's texts or lists of tokens as tuples of words, and a user's model as a function of those."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from typing import Any, Literal

from repdiag.core.errors import InputError
from repdiag.core.progress import counted

Words = tuple[str, ...]
Pairs = dict[Words, Words]  # each input's answer
Form = Literal["text", "tokens", "ids"]
Predict = Callable[[list[Any]], Iterable[Any]]

MOST_PAIRS = 500_000
MOST_TOKENS = 1024  # in one input or answer


def as_rows(sequences: Any, name: str) -> list[Any]:
    """The rows of a list, a column or an array."""
    is_table = hasattr(sequences, "columns")
    if is_table or isinstance(sequences, str | bytes | Mapping | Set) or not isinstance(sequences, Iterable):
        raise InputError(
            f"{name} must be a list of texts or of lists of tokens, but is a {type(sequences).__name__}."
        )
    if isinstance(sequences, Sized) and len(sequences) > MOST_PAIRS:
        raise InputError(f"{name} has {len(sequences):,} rows; the limit is {MOST_PAIRS:,}. Pass a sample.")
    return list(sequences)


def as_words(row: Any, place: str) -> Words:
    """A text is split at spaces. A token's id becomes its digits."""
    if isinstance(row, str):
        return tuple(row.split())
    tokens = row.tolist() if hasattr(row, "tolist") else row
    if not isinstance(tokens, list | tuple) or not all(isinstance(token, str | int) for token in tokens):
        raise InputError(f"{place} must be a text or a list of tokens, but is {row!r:.60}.")
    return tuple(map(str, tokens))


def form_of(row: Any) -> Form:
    if isinstance(row, str):
        return "text"
    return "tokens" if isinstance(row[0], str) else "ids"


def in_form(words: Words, form: Form) -> Any:
    """Words as the user writes them."""
    if form == "text":
        return " ".join(words)
    return list(words) if form == "tokens" else list(map(int, words))


def read_sequences(sequences: Any, name: str, *, may_be_empty: bool = False) -> tuple[list[Words], Form]:
    """The words of each row, and the one form that the rows have. No row may be empty."""
    rows = as_rows(sequences, name)
    if not rows and not may_be_empty:
        raise InputError(f"{name} is empty.")
    read = []
    for number, row in enumerate(rows):
        words = as_words(row, f"{name}[{number}]")
        if not words:
            raise InputError(f"{name}[{number}] is empty. Leave that row out.")
        if len(words) > MOST_TOKENS:
            raise InputError(f"{name}[{number}] has {len(words):,} tokens; the limit is {MOST_TOKENS:,}.")
        if form_of(row) != form_of(rows[0]):
            raise InputError(f"{name}[{number}] is {form_of(row)}, but {name}[0] is {form_of(rows[0])}.")
        read.append(words)
    return read, form_of(rows[0]) if rows else "text"


def distinct_pairs(inputs: list[Words], outputs: list[Words]) -> Pairs:
    """Sorted, so that no rule depends on the order of the rows."""
    if len(inputs) != len(outputs):
        raise InputError(f"There are {len(inputs):,} inputs, but {len(outputs):,} outputs.")
    pairs: Pairs = {}
    for row, (words, answer) in enumerate(zip(inputs, outputs, strict=True)):
        if pairs.setdefault(words, answer) != answer:
            raise InputError(
                f"{' '.join(words)!r} has two answers: {' '.join(pairs[words])!r:.80} in row "
                f"{inputs.index(words)}, and {' '.join(answer)!r:.80} in row {row}. Keep one."
            )
    return dict(sorted(pairs.items()))


def stretches(words: tuple, length: int) -> Iterator[tuple]:
    """Every run of `length` neighbours."""
    return zip(*(words[start:] for start in range(length)), strict=False)


class Model:
    """A user's `predict`, asked in batches and never twice. `replies` has every answer so far."""

    def __init__(self, predict: Predict, input_form: Form, output_form: Form, batch_size: int) -> None:
        self._predict, self._batch_size = predict, batch_size
        self._input_form, self._output_form = input_form, output_form
        self.replies: dict[Words, Words] = {}

    def ask(self, questions: Iterable[Words]) -> None:
        """Questions of like length go together, so that a batch needs little padding."""
        new = [question for question in dict.fromkeys(questions) if question not in self.replies]
        new.sort(key=len)
        for start in counted(range(0, len(new), self._batch_size)):
            batch = new[start : start + self._batch_size]
            self.replies.update(zip(batch, self._replies(batch), strict=True))

    def _replies(self, batch: list[Words]) -> list[Words]:
        inputs = [in_form(question, self._input_form) for question in batch]
        about = f"{len(inputs)} inputs, of which the first is {inputs[0]!r:.80}"
        try:
            returned = self._predict(inputs)
            returned = list(returned) if isinstance(returned, Iterator) else returned
        except Exception as error:
            raise InputError(f"predict raised {type(error).__name__} on {about}: {error}") from error
        replies = as_rows(returned, "What predict returns")
        if len(replies) != len(batch):
            raise InputError(f"predict returned {len(replies)} answers for {about}. Give one for each.")
        answers = [as_words(reply, "Each answer of predict") for reply in replies]
        for reply, answer in zip(replies, answers, strict=True):
            if answer and form_of(reply) != self._output_form:
                raise InputError(
                    f"predict returned {form_of(reply)}, such as {reply!r:.60}, but the training answers "
                    f"are {self._output_form}. Return answers as they were written for find_rules."
                )
        return answers
