"""Token counting and truncation."""

from collections.abc import Callable, Iterable

from .._agents.tools.formatting import as_text, truncate_middle
from .._agents.types.images import image_tokens
from .._agents.types.messages import Message

Count = Callable[[str], int]

# The tokens that a provider adds to each message.
_MESSAGE_OVERHEAD = 4


def estimate_tokens(text: str) -> int:
    """Four ASCII characters to a token, and one for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def text_of(message: Message) -> str:
    calls = (f"{call.name}({as_text(call.arguments)})" for call in message.tool_calls)
    return " ".join(filter(None, [message.content, *calls]))


def tokens_of(messages: Iterable[Message], count: Count) -> int:
    return sum(
        _MESSAGE_OVERHEAD
        + image_tokens(each)
        + count(text_of(each) + (as_text(each.provider_data) if each.provider_data else ""))
        for each in messages
    )


def largest_that_fits(maximum: int, fits: Callable[[int], bool]) -> int:
    """The largest number up to `maximum` that fits, or else 0."""
    minimum = 0
    while minimum < maximum:
        middle = (minimum + maximum + 1) // 2
        minimum, maximum = (middle, maximum) if fits(middle) else (minimum, middle - 1)
    return minimum


def shortened(text: str, characters: int) -> str:
    """Truncate in the middle, with a marker."""
    return min(text, truncate_middle(text, max(characters, 4)), key=len)


def truncate_to_tokens(text: str, tokens: int, count: Count) -> str:
    return shortened(
        text, largest_that_fits(len(text), lambda n: count(shortened(text, n)) <= tokens)
    )
