"""The JSON file that holds rules."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from repdiag.core.errors import InputError
from repdiag.core.files import read_at_most, write_file
from repdiag.instrument.rules.frames import StandIns
from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.joins import Join
from repdiag.instrument.rules.lexicon import Lexicon
from repdiag.instrument.rules.phrases import Phrase
from repdiag.instrument.rules.sequences import Form, Words

_MOST_BYTES = 2**31


class _Stored(BaseModel):
    """The frames and the known parts follow from these, and are not stored."""

    repdiag_rules: Literal[1]  # the format
    input_form: Form
    output_form: Form
    lexicon: Lexicon
    stand_ins: StandIns
    joins: list[Join]
    phrases: list[Phrase]
    pairs: list[tuple[Words, Words]]


def write_grammar(path: Path, grammar: Grammar, input_form: Form, output_form: Form) -> None:
    if path.is_file() and path.stat().st_size and b'"repdiag_rules"' not in read_at_most(path, _MOST_BYTES):
        raise InputError(f"{path} exists, and holds no rules. Choose another name.")
    stored = _Stored(
        repdiag_rules=1,
        input_form=input_form,
        output_form=output_form,
        lexicon=grammar.lexicon,
        stand_ins=grammar.stand_ins,
        joins=grammar.joins,
        phrases=grammar.phrases,
        pairs=list(grammar.pairs.items()),
    )
    write_file(path, stored.model_dump_json())


def read_grammar(path: Path) -> tuple[Grammar, Form, Form]:
    try:
        stored = _Stored.model_validate_json(read_at_most(path, _MOST_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
        raise InputError(f"{path} is not a file of rules that this version reads ({cause}).") from error
    if set(stored.lexicon) != set(stored.stand_ins).union(*stored.stand_ins.values()):
        raise InputError(f"{path} has other words in lexicon than in stand_ins. To remove one, use drop.")
    grammar = Grammar(dict(stored.pairs), stored.lexicon, stored.stand_ins, stored.joins, stored.phrases)
    return grammar, stored.input_form, stored.output_form
