"""Keeps keys, tokens and personal data out of logs."""

import logging
import re
from collections.abc import Iterable

from .._agents.loop.pipeline import Interceptor
from .._agents.types.validation import as_list
from .._shared.errors import InvalidArgumentError

_PLACEHOLDER = "[redacted]"
# Each pattern is anchored or bounded in length, so that matching takes linear time.
_PATTERNS = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]{0,20}KEY-----|\Z)",
    r"(?<![\w-])(?:[sprw]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AIza|eyJ)[\w.-]{16,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"(?i:(?<=\bbearer )|(?<=\bbasic ))[\w.~+/=-]{12,}",
    r"(?<=://)[^\s/:@]{0,100}:[^\s/@]{1,200}(?=@)",
    r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}",
    r"\b\d{3}-\d\d-\d{4}\b",
    r"(?<![\w+])\+\d(?:[ ().-]{0,2}\d){7,14}\b",
    r"(?<![\w.-])(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}\b",
    r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)",
)
_NAMED = (
    r"(?i)((?:api[_ -]?key|(?:access|private|secret)[_-]?key|secret|token|passw(?:or)?d|passphrase"
    r"""|authorization|cookie)\\?["']?(?:\s{0,4}[:=]\s{0,4}| is ))"""
    r"""(?:\\"[^"]{0,4000}"|"(?:[^"\\]|\\.){0,4000}"|'[^']{0,4000}'"""
    r"""|(?:bearer |basic )?[^\s,;&}]+)"""
)
_CARD = r"(?<![\w.])\d(?:[ -]?\d){12,18}\b"


class Redact(Interceptor):
    """Masks keys, tokens, passwords, email and IP addresses, and phone, card and bank numbers.

    `Log` does that much by itself. Add a `Redact` to the pipeline to have it mask `secrets` and
    `patterns` of your own too. It is also a function of text, and a filter for a log handler.
    It goes by patterns, so it misses some things, such as names. What the model sees is unchanged.
    """

    def __init__(self, *, secrets: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        exact = sorted(filter(None, as_list("secrets", secrets)), key=len, reverse=True)
        try:
            every = (*map(re.escape, exact), *as_list("patterns", patterns), *_PATTERNS)
            self._patterns = [*map(re.compile, every)]
        except re.error as error:
            raise InvalidArgumentError(f"{error.pattern!r} is not a pattern: {error}.") from None

    def __call__(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(_PLACEHOLDER, text)
        text = re.sub(_CARD, lambda found: _PLACEHOLDER if _is_card(found[0]) else found[0], text)
        return re.sub(_NAMED, rf"\1{_PLACEHOLDER}", text)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = self(logging.Formatter().formatException(record.exc_info))
            record.exc_info = None
        return True


def _is_card(number: str) -> bool:
    """The Luhn checksum.

    A number that starts with 0 or 1 is no card, and may be a timestamp in milliseconds.
    """
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return digits[-1] > 1 and (sum(digits[::2]) + sum(doubled)) % 10 == 0
