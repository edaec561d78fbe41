"""`find_rules`, and `Rules`, its result."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from repdiag.core.arrays import ArrayLike, require_same_order
from repdiag.core.errors import InputError, require_count, require_seed, suggest, warn
from repdiag.core.files import read_at_most, write_file
from repdiag.core.plots import Axes, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.instrument.rules.grammar import Grammar, find_grammar, without
from repdiag.instrument.rules.joins import Join
from repdiag.instrument.rules.phrases import Phrase
from repdiag.instrument.rules.recombine import recombined
from repdiag.instrument.rules.sequences import Form, Words, distinct_pairs, in_form, read_sequences
from repdiag.instrument.rules.words import Lexicon, StandIns, lacking

if TYPE_CHECKING:
    from repdiag.instrument.compositions import Compositions

NO_RULES = (
    "The training pairs show no interchangeable words, joins or phrases, so no new input can be checked. "
    "Texts are split at spaces: for a language without them, pass lists of tokens."
)
_EVIDENCE = ["support", "exceptions", "first_exception"]
_evidence = attrgetter(*_EVIDENCE)
_SHOWN = 20
_MOST_BYTES = 2**31


class _Stored(BaseModel):
    """The JSON file of rules. The frames and the known parts follow from these, and are not stored."""

    repdiag_rules: Literal[1]  # the format
    input_form: Form
    output_form: Form
    lexicon: Lexicon
    stand_ins: StandIns
    joins: list[Join]
    phrases: list[Phrase]
    pairs: list[tuple[Words, Words]]


@dataclass(frozen=True, repr=False, eq=False)
class Rules(Result):
    """The rules that `find_rules` found. In each table, `support` and `exceptions` count training pairs.

    Attributes:
        warnings: Reasons to doubt the result.

    Example:
        >>> import repdiag
        >>> verbs = ["walk", "look", "run", "hop", "swim"]
        >>> inputs = [*verbs, "jump", *(f"{verb} twice" for verb in verbs)]
        >>> outputs = [*verbs, "jump", *(f"{verb} {verb}" for verb in verbs)]
        >>> rules = repdiag.find_rules(inputs, [text.upper() for text in outputs])
        >>> rules.joins[["rule", "support", "exceptions"]]
                    rule  support  exceptions
        0  A twice → A A        5           0
        >>> rules.answer(["jump twice", "twice jump"])
        ['JUMP JUMP', None]
    """

    warnings: tuple[str, ...]
    _grammar: Grammar = field(repr=False)
    _input_form: Form = field(repr=False)
    _output_form: Form = field(repr=False)

    @property
    def words(self) -> pd.DataFrame:
        """Each interchangeable `word`, the `token` that it brings, and its `stand_ins`, commonest first."""
        grammar = self._grammar
        pairs_with: Counter[str] = Counter()
        exceptions: dict[str, list[str]] = {word: [] for word in grammar.lexicon}
        for words, answer in grammar.pairs.items():
            pairs_with.update(set(words))
            for word in set(lacking(words, answer, grammar.lexicon)):
                exceptions[word].append(" ".join(words))
        rows = []
        for word, token in grammar.lexicon.items():
            broken = exceptions[word]
            evidence = (pairs_with[word] - len(broken), len(broken), broken[0] if broken else "")
            rows.append((word, token, grammar.stand_ins[word], *evidence))
        return pd.DataFrame(rows, columns=["word", "token", "stand_ins", *_EVIDENCE])

    @property
    def joins(self) -> pd.DataFrame:
        """Each `word` that joins or repeats answers, with its `rule`. A lower `precedence` cuts first."""
        rows = [(join.word, join.name, join.precedence, *_evidence(join)) for join in self._grammar.joins]
        return pd.DataFrame(rows, columns=["word", "rule", "precedence", *_EVIDENCE])

    @property
    def phrases(self) -> pd.DataFrame:
        """Each phrase that can stand where its first word does. In a `rule`, #1 is a word, and its token."""
        rows = [(phrase.name, *_evidence(phrase)) for phrase in self._grammar.phrases]
        return pd.DataFrame(rows, columns=["rule", *_EVIDENCE])

    def answer(self, inputs: Iterable[Any]) -> list[Any]:
        """Answer by the rules alone, with no model. This is the control for a mended model.

        Args:
            inputs: Texts or lists of tokens.

        Returns:
            Each input's answer, or None where the rules give none.
        """
        answers = map(self._grammar.answer, read_sequences(inputs, "inputs")[0])
        return [answer and in_form(answer, self._output_form) for answer in answers]

    def recombine(self, count: int, seed: int = 0, *, avoid: Iterable[Any] | None = None) -> pd.DataFrame:
        """New pairs to train on, made by swapping words, joining known parts and nesting phrases.

        No input is a training input. If the rules give too few distinct ones, they repeat evenly.

        Args:
            count: How many. As many as there are training pairs is a good start.
            seed: Fixes the draw.
            avoid: Stretches of words that no new input may hold, such as the combinations that you test on.

        Returns:
            A table with the columns `input` and `output`. It is empty if the rules give no new pair.
        """
        require_count(count, "count", 0)
        require_seed(seed)
        avoided = set() if avoid is None else set(read_sequences(avoid, "avoid", may_be_empty=True)[0])
        with working("Recombining"):
            pairs = recombined(self._grammar, count, seed, avoided)
        if count and not pairs:
            warn(["The rules give no pair that is new, and that holds nothing to be avoided."])
        rows = [(in_form(words, self._input_form), in_form(out, self._output_form)) for words, out in pairs]
        return pd.DataFrame(rows, columns=["input", "output"])

    def compositions(
        self, inputs: Iterable[Any], *, join: str | None = None, heldout: ArrayLike | None = None
    ) -> "Compositions":
        """Each input as a whole of two parts, for `diagnose`.

        One fit describes one way of composing, so one rule cuts all the rows, and an input that it does not
        cut is left out. A join gives what stands before its first use, and what stands after. Without a join,
        the parts are the input's rarest interchangeable word, and the input with a stand-in in that place.

        Args:
            inputs: Texts or lists of tokens, of any length. Tokens are joined with spaces.
            join: The word of a join of two parts, or "" for none. By default, the one that cuts the most
                inputs, if any does.
            heldout: For each input, whether HE's operator is fitted without it.

        Returns:
            `Compositions`, with a row for each input that was cut.
        """
        from repdiag.instrument.rules.parts import as_compositions  # here, as it imports torch

        require_same_order(inputs=inputs, heldout=heldout)
        return as_compositions(self._grammar, read_sequences(inputs, "inputs")[0], join, heldout)

    def drop(self, *names: str) -> "Rules":
        """These rules without some that you distrust.

        Args:
            *names: A `word` of `words` or of `joins`, or a `rule` of `joins` or of `phrases`.

        Returns:
            New rules. A word goes too if its last stand-in does, and so does a rule that no longer holds.
        """
        known = [*self._grammar.lexicon, *self.joins["word"], *self.joins["rule"], *self.phrases["rule"]]
        for name in names:
            if name not in known:
                raise InputError(f"There is no rule {name!r}. {suggest(name, known)}")
        return _rules(without(self._grammar, set(names)), self._input_form, self._output_form)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, which `load_rules` reads. It holds the training pairs too.

        Args:
            path: The file. Only earlier rules there are replaced.
        """
        file, grammar = Path(path).expanduser(), self._grammar
        earlier = read_at_most(file, _MOST_BYTES) if file.is_file() else b""
        if earlier and b'"repdiag_rules"' not in earlier:
            raise InputError(f"{file} exists, and holds no rules. Choose another name.")
        stored = _Stored(
            repdiag_rules=1,
            input_form=self._input_form,
            output_form=self._output_form,
            lexicon=grammar.lexicon,
            stand_ins=grammar.stand_ins,
            joins=grammar.joins,
            phrases=grammar.phrases,
            pairs=list(grammar.pairs.items()),
        )
        write_file(file, stored.model_dump_json())

    def to_frame(self) -> pd.DataFrame:
        """Every rule in one table: its `kind`, the `rule`, its `support` and its `exceptions`."""
        words = self.words
        words["rule"] = words["word"] + " → " + words["token"]
        rows = []
        for kind, table in {"join": self.joins, "phrase": self.phrases, "word": words}.items():
            rows += [(kind, *row) for row in table[["rule", *_EVIDENCE]].itertuples(index=False)]
        return pd.DataFrame(rows, columns=["kind", "rule", *_EVIDENCE])

    def _draw(self, ax: Axes) -> None:
        shown = self.to_frame().head(_SHOWN)
        bars(ax, list(shown["rule"]), list(shown["support"]), xlabel="Training pairs that bear the rule out")

    def __repr__(self) -> str:
        grammar = self._grammar
        counts = f"words={len(grammar.lexicon)}, joins={len(grammar.joins)}, phrases={len(grammar.phrases)}"
        notes = [f"  warning: {sentence}" for sentence in self.warnings]
        return "\n".join([f"Rules(pairs={len(grammar.pairs)}, {counts})", *notes])


def find_rules(inputs: Iterable[Any], outputs: Iterable[Any]) -> Rules:
    """Find the interchangeable words, joins and phrases of a training set, from its pairs alone.

    Args:
        inputs: Up to 500,000 training inputs: texts, which are split at spaces, or lists of tokens or ids.
        outputs: Their answers, in any of those forms.

    Returns:
        The rules, for `adapt_sequences`, for recombining and for `diagnose`.

    Example:
        >>> import repdiag
        >>> inputs = ["red car", "red hat", "blue car", "blue hat", "old hat"]
        >>> outputs = ["CAR RED", "HAT RED", "CAR BLUE", "HAT BLUE", "HAT OLD"]
        >>> repdiag.find_rules(inputs, outputs).answer(["old car"])
        ['CAR OLD']
    """
    input_words, input_form = read_sequences(inputs, "inputs")
    output_words, output_form = read_sequences(outputs, "outputs")
    require_same_order(inputs=inputs, outputs=outputs)
    with working("Finding rules"):
        return _rules(find_grammar(distinct_pairs(input_words, output_words)), input_form, output_form)


def load_rules(path: str | os.PathLike[str]) -> Rules:
    """Read the file that `Rules.save` wrote. Nothing in it is run.

    Args:
        path: The file.

    Returns:
        The rules, as they were saved.

    Example:
        >>> import tempfile, repdiag
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     repdiag.find_rules(["walk", "run"], ["WALK", "RUN"]).save(f"{folder}/rules.json")
        ...     repdiag.load_rules(f"{folder}/rules.json")
        Rules(pairs=2, words=2, joins=0, phrases=0)
    """
    try:
        stored = _Stored.model_validate_json(read_at_most(Path(path).expanduser(), _MOST_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
        raise InputError(f"{path} is not a file of rules that this version reads ({cause}).") from error
    if set(stored.lexicon) != set(stored.stand_ins).union(*stored.stand_ins.values()):
        raise InputError(f"{path} has other words in lexicon than in stand_ins. To remove one, use drop.")
    with working("Reading rules"):
        grammar = Grammar(dict(stored.pairs), stored.lexicon, stored.stand_ins, stored.joins, stored.phrases)
    return _rules(grammar, stored.input_form, stored.output_form)


def _rules(grammar: Grammar, input_form: Form, output_form: Form) -> Rules:
    return Rules(warn([] if grammar.has_rules else [NO_RULES]), grammar, input_form, output_form)
