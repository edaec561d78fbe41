"""A user's function from inputs to answers, asked in batches and never twice."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.progress import counted
from repdiag.instrument.rules.sequences import Form, Words, as_rows, as_words, form_of, in_form

Predict = Callable[[list[Any]], Iterable[Any]]


class Model:
    """`replies` has the answer to every question so far."""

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
            raise InputError(
                f"predict returned {len(replies)} answers for {about}. It must give one for each."
            )
        answers = [as_words(reply, "Each answer of predict") for reply in replies]
        for reply, answer in zip(replies, answers, strict=True):
            if answer and form_of(reply) != self._output_form:
                raise InputError(
                    f"predict returned {form_of(reply)}, such as {reply!r:.60}, but the training answers "
                    f"are {self._output_form}. Return answers as they were written for find_rules."
                )
        return answers
