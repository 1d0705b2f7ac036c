"""How many tokens something takes."""

from collections.abc import Callable, Iterable

from .._agents.tools.formatting import as_text, excerpt
from .._agents.types.messages import Message

Count = Callable[[str], int]

# What a provider adds around each message.
_FRAMING = 4


def estimate_tokens(text: str) -> int:
    """Four ASCII characters to a token, and one for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def text_of(message: Message) -> str:
    calls = (f"{call.name}({as_text(call.arguments)})" for call in message.tool_calls)
    return " ".join(filter(None, [message.content, *calls]))


def tokens_of(messages: Iterable[Message], count: Count) -> int:
    return sum(
        _FRAMING
        + count(text_of(each) + (as_text(each.provider_data) if each.provider_data else ""))
        for each in messages
    )


def largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest number up to `most` that fits, or else 0."""
    least = 0
    while least < most:
        middle = (least + most + 1) // 2
        least, most = (middle, most) if fits(middle) else (least, middle - 1)
    return least


def shortened(text: str, characters: int) -> str:
    """With a mark where it is cut."""
    return min(text, excerpt(text, max(characters, 4)), key=len)


def within(text: str, tokens: int, count: Count) -> str:
    return shortened(text, largest(len(text), lambda n: count(shortened(text, n)) <= tokens))
