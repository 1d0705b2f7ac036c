"""The words of a text, and ranking short texts by those that they share with a query.

The stores' indexes hold these words, so a change to how they are made needs a new format.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

# Together these keep a record under the 1 MB that Postgres can index.
_MOST_WORDS = 5000
_LONGEST_WORD = 40
# Thai, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=\w)[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_FILLER = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the|this"
    "|to|was|were|what|which|with"
)
_PLURAL = re.compile(r"(?<=\w{2}[^siu])s$")
_TENSE = re.compile(r"(?<=\w{3})(ing|(?<!e)ed)$")
_LAST_LETTER = re.compile(r"(?<=\w{3})(e|(?<=([b-df-hj-np-tv-z]))\2)$")


def _stem(word: str) -> str:
    """Enough English for "prefers" to find "preferred", and "cities" to find "city"."""
    word = _LAST_LETTER.sub("", _TENSE.sub("", _PLURAL.sub("", word)))
    return word[:-1] + "i" if len(word) > 2 and word.endswith("y") else word


def words_of(text: str) -> list[str]:
    """The distinct words of a text, without case, accents or endings."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if unicodedata.category(letter)[0] != "M")
        text = unicodedata.normalize("NFC", text)
    words: dict[str, None] = {}
    for word in dict.fromkeys(_WORD.findall(text.casefold())):
        if not _FILLER.fullmatch(word):
            words[_stem(word[:_LONGEST_WORD])] = None
        if len(words) == _MOST_WORDS:
            break
    return list(words)


def relevance(query: str, texts: Sequence[str]) -> list[float]:
    """A score for each text, 0 if it shares no word. A rare word counts for more."""
    wanted = set(words_of(query))
    shared = [wanted.intersection(words_of(text)) for text in texts]
    spread = Counter(word for words in shared for word in words)
    return [math.fsum(math.log(1 + len(texts) / spread[w]) for w in words) for words in shared]
