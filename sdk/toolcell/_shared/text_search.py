"""Splits text into stemmed search terms, and ranks short texts against a query.

The stores' indexes hold these terms, so changing how they are made needs a new store format.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

# Together these keep a record under the 1 MB that Postgres can index.
MAX_WORDS = 5000
MAX_WORD_LENGTH = 40
# Thai, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=\w)[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_STOP_WORDS = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the|this"
    "|to|was|were|what|which|with"
)
_PLURAL = re.compile(r"(?<=\w{2}[^siu])s$")
_TENSE = re.compile(r"(?<=\w{3})(ing|(?<!e)ed)$")
_LAST_LETTER = re.compile(r"(?<=\w{3})(e|(?<=([b-df-hj-np-tv-z]))\2)$")


def _stem(word: str) -> str:
    """A minimal English stemmer: "prefers" finds "preferred", and "cities" finds "city"."""
    word = _LAST_LETTER.sub("", _TENSE.sub("", _PLURAL.sub("", word)))
    return word[:-1] + "i" if len(word) > 2 and word.endswith("y") else word


def search_terms(text: str) -> list[str]:
    """The distinct words of a text, without case, accents or endings."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if unicodedata.category(letter)[0] != "M")
        text = unicodedata.normalize("NFC", text)
    words: dict[str, None] = {}
    for word in dict.fromkeys(_WORD.findall(text.casefold())):
        if not _STOP_WORDS.fullmatch(word):
            words[_stem(word[:MAX_WORD_LENGTH])] = None
        if len(words) == MAX_WORDS:
            break
    return list(words)


def relevance(query: str, texts: Sequence[str]) -> list[float]:
    """A score for each text, 0 if it shares no word. A rare word counts for more."""
    wanted = set(search_terms(query))
    shared = [wanted.intersection(search_terms(text)) for text in texts]
    document_frequency = Counter(word for words in shared for word in words)
    return [
        math.fsum(math.log(1 + len(texts) / document_frequency[w]) for w in words)
        for words in shared
    ]
