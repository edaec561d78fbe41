"""A language model's tokenizer, made to give the tokens that the model is meant to answer."""

from typing import Any

from repdiag.core.errors import InputError


class _Wrapped:
    """A tokenizer that is called in another way, and is otherwise the same."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


class ChatTokenizer(_Wrapped):
    """Gives the tokens of the chat template, with each text as the user's turn."""

    def __call__(self, texts: list[str]) -> Any:
        if not self._tokenizer.chat_template:
            raise InputError(f"{self._tokenizer.name_or_path} has no chat template. Leave --chat out.")
        chats = [[{"role": "user", "content": text}] for text in texts]
        return self._tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)


class OpenEndedTokenizer(_Wrapped):
    """Adds no token after a text. A causal model would take that for the end, and begin something else."""

    def __call__(self, texts: list[str], **options: Any) -> Any:
        encoded = self._tokenizer(texts, return_special_tokens_mask=True, **options)
        for row, is_added in enumerate(encoded.pop("special_tokens_mask")):
            if 0 in is_added:
                length = len(is_added) - is_added[::-1].index(0)
                for field in encoded.values():
                    field[row] = field[row][:length]
        return encoded
