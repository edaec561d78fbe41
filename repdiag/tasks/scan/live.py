"""A finished run's Transformer, with the vocabulary that turns commands into inputs and answers."""

from collections.abc import Iterable, Mapping, Sequence

import torch

from repdiag.core.errors import InputError, suggest
from repdiag.instrument.compositions import Compositions
from repdiag.runs.reader import Run
from repdiag.tasks.scan.compositions import compositions
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.decoding import Decoder
from repdiag.tasks.scan.files import MOST_TOKENS, checksum
from repdiag.tasks.scan.grammar import Words
from repdiag.tasks.scan.model import Transformer, Vocabulary
from repdiag.tasks.scan.splits import make_split

_ARCHITECTURE = {"layers", "width", "heads", "ablate", "ablate_when"}


class ScanModel(Transformer):
    """Called on [n, length] tokens, it gives the logits of the next action at each position.

    words: what a command may hold. actions: what the logits stand for; the first ends an answer.
    """

    def __init__(self, vocabulary: Vocabulary, config: Config) -> None:
        super().__init__(vocabulary, config)
        self.words, self.actions = tuple(vocabulary.words), tuple(vocabulary.actions)

    def tokenize(self, commands: Iterable[str]) -> list[list[int]]:
        """Each command's tokens, ending in the separator. It serves as `tokenizer` for `encode`."""
        return [self.vocabulary.prompt(words) for words in self._split(commands)]

    @torch.no_grad()
    def answer(self, commands: str | Iterable[str]) -> str | list[str]:
        """The actions that the model generates for one command, or for each of several."""
        split = self._split(commands)
        if not all(split):
            raise InputError(f"commands has an empty command, in row {split.index(())}.")
        answers = [" ".join(actions) for actions in Decoder(self, MOST_TOKENS).predict(split)]
        return answers[0] if isinstance(commands, str) else answers

    def _split(self, commands: Iterable[str]) -> list[Words]:
        single = isinstance(commands, str) or not isinstance(commands, Iterable)
        known, split = set(self.words), []
        for text in [commands] if single else commands:
            if not isinstance(text, str):
                raise InputError(f"commands must be texts, such as 'jump twice', but has {text!r:.60}.")
            split.append(tuple(text.split()))
            for word in split[-1]:
                if word not in known:
                    raise InputError(f"The model has no word {word!r}. {suggest(word, self.words)}")
        return split


def names(vocabulary: Vocabulary, recorded: Mapping[str, Compositions]) -> dict[str, list[str]]:
    """What a run stores so that it needs no data: the vocabulary, and the expressions behind its codes."""
    stored_names = {"words": vocabulary.words, "actions": vocabulary.actions[1:]}
    for name, composition in recorded.items():
        stored_names[f"{name}/part0"], stored_names[f"{name}/part1"] = composition.parts or ()
        stored_names[f"{name}/whole"] = composition.whole
    return stored_names


def restore(run: Run) -> ScanModel:
    stored = _names(run)
    # The other options may name files, which need not be here.
    options = {key: value for key, value in run.config.items() if key in _ARCHITECTURE}
    model = ScanModel(Vocabulary(stored["words"], stored["actions"]), Config.parse(options, str(run.path)))
    run.load_weights("transformer", model)
    return model


def inputs(run: Run, composition: str) -> tuple[list[Sequence[str]], Sequence[str]]:
    stored = _names(run)
    return [stored[f"{composition}/part{k}"] for k in range(2)], stored[f"{composition}/whole"]


def _names(run: Run) -> Mapping[str, Sequence[str]]:
    """Format 1 stored none, but a built-in grammar gives them again from the config."""
    stored = run.evaluation().names
    if stored:
        return stored
    if run.config.get("grammar") in ("mini", "full"):
        config = Config.parse(run.config, str(run.path))
        split = make_split(config)
        if checksum(split.train, split.test) == run.manifest.data_fingerprint:
            return names(Vocabulary.of(split), compositions(split, config.seed))
    raise InputError(
        f"{run.path} is in format 1, which did not keep the vocabulary, and its commands cannot be made "
        "again from its config. Train it again into an empty folder, or take the weights from "
        "state_dict('transformer')."
    )
