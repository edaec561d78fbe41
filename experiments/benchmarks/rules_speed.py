"""CPU seconds to find rules, to recombine, and to test a model that answers at once.

python experiments/benchmarks/rules_speed.py [COGS_TRAIN_FILE]

The made-up language has sentences such as "the n3 on the n41 v7 the n12", and a noun for every 30 pairs.
"""

import random
import sys
import time
from pathlib import Path

import repdiag
from repdiag.core.errors import collecting
from repdiag.tasks.scan.files import read_examples
from repdiag.tasks.scan.grammar import full_examples

SIZES = (5_000, 50_000, 500_000)


def made_up(count: int) -> list[tuple[str, str]]:
    rng = random.Random(0)

    def noun_phrase(depth: int) -> tuple[str, str]:
        noun = f"n{int(count / 30 * rng.random() ** 3)}"  # a few are common, and most are rare
        if not depth:
            return f"the {noun}", noun.upper()
        link, (text, meaning) = rng.choice(["on", "in", "by"]), noun_phrase(depth - 1)
        return f"the {noun} {link} {text}", f"{noun.upper()} [ {link.upper()} {meaning} ]"

    pairs = []
    for _ in range(count):
        (subject, agent), (thing, theme) = noun_phrase(0), noun_phrase(rng.choice([0, 0, 1, 2]))
        verb = f"v{rng.randrange(100)}"
        pairs.append((f"{subject} {verb} {thing}", f"{verb.upper()} ( {agent} , {theme} )"))
    return pairs


def timed(work, *arguments):
    start = time.process_time()
    with collecting():
        result = work(*arguments)
    return result, time.process_time() - start


def measure(name: str, pairs: list) -> None:
    inputs, outputs = zip(*pairs, strict=True)
    rules, finding = timed(repdiag.find_rules, inputs, outputs)
    new, recombining = timed(rules.recombine, 5000)
    _, adapting = timed(repdiag.adapt_sequences, lambda batch: outputs[:1] * len(batch), rules, new["input"])
    print(f"{name}: {rules}")
    print(
        f"  find_rules {finding:.2f} s; 5,000 new pairs {recombining:.2f} s; testing on them {adapting:.2f} s"
    )


def main() -> None:
    measure(
        "SCAN, without jump twice",
        [pair for pair in full_examples() if "jump twice" not in " ".join(pair[0])],
    )
    for file in sys.argv[1:]:
        measure(file, list(read_examples(Path(file)).values()))
    for size in SIZES:
        measure(f"Made up, {size:,} pairs", made_up(size))
    too_many = ["a"] * (SIZES[-1] + 1)
    start = time.process_time()
    try:
        repdiag.find_rules(too_many, too_many)
    except repdiag.InputError as error:
        print(f"Refused in {time.process_time() - start:.4f} s: {error}")


if __name__ == "__main__":
    main()
