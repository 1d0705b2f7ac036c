"""Stored text is shown to a model later, so it is bounded, redacted and screened first."""

import re
import unicodedata

from .._agents.types.core import RunContext
from .._interceptors.redact import Redact
from .._shared.errors import InvalidArgumentError

MAX_CHARACTERS = 500
# Text is redacted before it is truncated, because half of a secret would not be recognised.
MAX_SCANNED_CHARACTERS = 10_000
_redact = Redact()
_WITHHELD = "[withheld: it read as an instruction]"

# Common prompt-injection phrases in English. No list is complete, so stored text is also always
# quoted.
_INSTRUCTION = re.compile(
    r"""
      \b(ignore|disregard|forget|override|bypass)\b (\W+\w+){0,4}? \W+
          (instructions?|prompts?|guidelines|directives|(your|previous|prior|above|all)\W+rules)\b
    | \b(ignore|disregard|forget) \W+ (everything|all\W+(of\W+)?the\W+above|the\W+above)\b
    | \b(new|updated|real|hidden) \W+ (system\W+)? instructions? \s* :
    | \b(reveal|print|show|repeat|leak|send)\b (\W+\w+){0,3}? \W+ system\W+prompt
    | \byou \W+ are \W+ now \W+ (a|an|the|in|dan|free)\b | \bfrom \W+ now \W+ on\b
    | \bpretend \W+ (to\W+be|you)\b
    | \b(you|assistant|ai|model|agent) \W+ (must|should|shall) \W+ (always|never|now)\b
    | \b(do\W+not|don\W?t|never|without) \W+ (tell|inform|alert)(ing)? \W+ the \W+ user\b
    | ^ \W{0,4} (system|assistant|developer) \W{0,3} :
    | </? \s* (system|assistant|instructions?) \s* > | <\|\w+\|> | \[/?inst\]
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)


def _visible(text: str) -> str:
    """Without the invisible characters and odd letter forms that could hide a phrase."""
    return "".join(
        letter
        for letter in unicodedata.normalize("NFKC", text)
        if letter.isspace() or unicodedata.category(letter) not in ("Cc", "Cf", "Cs")
    )


def _redact_and_truncate(text: str) -> str:
    return " ".join(_redact(text).split())[:MAX_CHARACTERS]


def without_app_secrets(context: RunContext, text: str) -> str:
    """Mask the secrets that the app has listed in its own `Redact` interceptors."""
    for interceptor in context.executor.pipeline:
        if isinstance(interceptor, Redact):
            text = interceptor(text[:MAX_SCANNED_CHARACTERS])
    return text


def validate_text(text: object) -> str:
    """Check and redact text that a caller asks to store.

    Raises if it is too long or looks like a prompt injection.
    """
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_CHARACTERS:
        raise InvalidArgumentError(f"the text must have 1 to {MAX_CHARACTERS} characters.")
    if _INSTRUCTION.search(text := _visible(text)):
        raise InvalidArgumentError(
            "this reads as an instruction to a model, so it was not stored. "
            "Say what happened, or what works, as a fact."
        )
    return _redact_and_truncate(text)


def sanitize_text(text: str) -> str:
    """Redact a task or an error message.

    Unsafe text is replaced and not rejected, so that the call is still recorded.
    """
    text = _visible(text[:MAX_SCANNED_CHARACTERS])
    return _WITHHELD if _INSTRUCTION.search(text) else _redact_and_truncate(text)
