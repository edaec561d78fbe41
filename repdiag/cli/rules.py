"""`repdiag rules`."""

import argparse
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, some

_SHOWN = 15  # words; --json has them all


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("train", metavar="TRAIN", type=Path, help="A table of training inputs and outputs, or SCAN's lines.")
    add("--drop", metavar="WORD", nargs="+", default=[], help="Leave out these words, joins or phrases.")
    add("--save", metavar="FILE", type=Path, help="Write the rules as JSON, for repdiag.load_rules.")
    add("--recombine", metavar="N", type=int, help="Make this many new pairs, and write them to --out.")
    add("--out", metavar="FILE", type=Path, help="A new file: .tsv, .csv, or .txt for SCAN's lines.")
    add("--avoid", metavar="TEXT", nargs="+", help="Stretches of words that no new input may hold.")
    add("--seed", metavar="N", type=int, default=0, help="Fixes the new pairs. (default: 0)")


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.instrument.rules.rules import find_rules
    from repdiag.tasks.scan.files import read_examples, require_new_file, write_pairs

    if (args.recombine is None) != (args.out is None):
        raise InputError("--recombine and --out go together: how many new pairs, and the file for them.")
    if args.out:
        require_new_file(args.out)
    examples = read_examples(args.train).values()
    inputs = [" ".join(example.command) for example in examples]
    rules = find_rules(inputs, [" ".join(example.actions) for example in examples])
    if args.drop:
        rules = rules.drop(*args.drop)

    tables = {"joins": rules.joins, "phrases": rules.phrases, "words": rules.words}
    result: dict[str, Any] = {name: table.to_dict("records") for name, table in tables.items()}
    result |= {"pairs": len(set(examples)), "warnings": rules.warnings}
    paragraphs = [f"{args.train} has {result['pairs']:,} distinct pairs."]
    paragraphs += [_shown(name, table) for name, table in tables.items() if len(table)]
    if args.save:
        rules.save(args.save)
        paragraphs.append(f"Saved the rules in {args.save}.")
    if args.out:
        new = rules.recombine(args.recombine, args.seed, avoid=args.avoid)
        if len(new):
            write_pairs(args.out, list(new.itertuples(index=False)))
        result["recombined"] = len(new)
        paragraphs.append(f"Wrote {len(new):,} new pairs to {args.out}." if len(new) else "Wrote no pairs.")
    return result, "\n\n".join(paragraphs)


def _shown(name: str, table: Any) -> str:
    """A table under its title. The words with exceptions come first, as they need a look."""
    title = f"{name.capitalize()}: {len(table):,}"
    if name == "words":
        if len(table) > _SHOWN:
            title += f", of which {_SHOWN} are shown. --json gives them all."
        table = table.sort_values("exceptions", ascending=False, kind="stable").head(_SHOWN)
        table = table.assign(stand_ins=[some(words, 4) for words in table["stand_ins"]])
    if not table["exceptions"].any():
        table = table.drop(columns="first_exception")
    return f"{title}\n{table.to_string(index=False)}"
