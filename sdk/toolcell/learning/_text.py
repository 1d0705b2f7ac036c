"""Stored text is shown to a model later, so it is bounded, redacted and screened first."""

import re
import unicodedata

from .._agents.types.core import RunContext
from .._interceptors.redact import Redact
from .._shared.errors import InvalidArgumentError

_MOST_CHARACTERS = 500
# More than is kept is redacted: a secret that was cut in two would no longer be recognised.
_MOST_READ = 10_000
_redact = Redact()
_WITHHELD = "[withheld: it read as an instruction]"

# The usual phrasings, in English. No list can catch them all, so the text is also always quoted.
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


def _tidy(text: str) -> str:
    return " ".join(_redact(text).split())[:_MOST_CHARACTERS]


def without_app_secrets(context: RunContext, text: str) -> str:
    """Those that the app has named in a `Redact` of its own."""
    for interceptor in context.executor.pipeline:
        if isinstance(interceptor, Redact):
            text = interceptor(text[:_MOST_READ])
    return text


def offered(text: object) -> str:
    """Text that someone asks to have stored. What is unfit is refused."""
    if not isinstance(text, str) or not text.strip() or len(text) > _MOST_CHARACTERS:
        raise InvalidArgumentError(f"give text of 1 to {_MOST_CHARACTERS} characters.")
    if _INSTRUCTION.search(text := _visible(text)):
        raise InvalidArgumentError(
            "this reads as an instruction to a model, so it was not stored. "
            "Say what happened, or what works, as a fact."
        )
    return _tidy(text)


def observed(text: str) -> str:
    """A task or an error. What is unfit is cut or withheld, so that the call still counts."""
    text = _visible(text[:_MOST_READ])
    return _WITHHELD if _INSTRUCTION.search(text) else _tidy(text)
