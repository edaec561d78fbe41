"""The output token that each word brings, and the idioms in which it does not."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from repdiag.instrument.rules.sequences import Pairs, Words, stretches

Lexicon = dict[str, str]  # each word's token

RELIABLE = 0.98  # the share of its tests that any rule must pass
LEAST_SUPPORT = 5  # the pairs that must show a join or a phrase
_MOST = 0.9


def find_lexicon(pairs: Pairs) -> Lexicon:
    """The words that account for a token. "ate" and "eaten" may share one."""
    answers = [set(answer) for answer in pairs.values()]
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, words in enumerate(pairs):
        for word in dict.fromkeys(words):
            rows_of[word].append(row)
    frequency = Counter(token for answer in answers for token in answer)

    claimants = defaultdict(list)
    for word in sorted(rows_of, key=lambda word: (-len(rows_of[word]), word)):
        token = _brought(word, [answers[row] for row in rows_of[word]], frequency)
        if token is not None:
            claimants[token].append(word)

    lexicon = {}
    for token, words_of_token in claimants.items():
        kept = []
        covered: set[int] = set()
        for word in words_of_token:
            rows = {row for row in rows_of[word] if token in answers[row]}
            if len(rows - covered) > len(rows) / 2:
                kept.append(word)
                covered |= rows
        if len(covered) >= _MOST * frequency[token] and frequency[token] < _MOST * len(pairs):
            lexicon.update(dict.fromkeys(kept, token))
    return lexicon


def _brought(word: str, answers: list[set[str]], frequency: Counter[str]) -> str | None:
    """The rarest token that nearly all of a word's answers have. A tie goes to the one spelt like it."""
    counts: Counter[str] = Counter()
    for answer in answers:
        counts.update(answer)
    brought = [token for token, count in counts.items() if count >= RELIABLE * len(answers)]
    least = min((frequency[token] for token in brought), default=0)
    rarest = [token for token in brought if frequency[token] == least]
    if len(rarest) > 1:
        rarest = [token for token in rarest if token.casefold() == word.casefold()]
    return rarest[0] if len(rarest) == 1 else None


def lacking(words: Words, answer: Words, lexicon: Lexicon) -> list[str]:
    """The words whose tokens are not in the answer."""
    return [word for word in words if word in lexicon and lexicon[word] not in answer]


def find_idioms(pairs: Pairs, lexicon: Lexicon) -> set[Words]:
    """The stretches in which a word has never brought its token, such as "kicked the bucket"."""
    idioms: set[Words] = set()
    regular = []
    for words, answer in pairs.items():
        odd = set(lacking(words, answer, lexicon))
        if odd:
            idioms.update(stretch for stretch in short_stretches(words) if odd.intersection(stretch))
        else:
            regular.append(words)
    for words in regular if idioms else ():
        idioms.difference_update(short_stretches(words))
    return idioms


def short_stretches(words: Words) -> Iterable[Words]:
    return (*stretches(words, 2), *stretches(words, 3))
