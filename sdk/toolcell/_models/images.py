"""A message's images, as providers accept them."""

import base64
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._agents.types.image_headers import read_header
from .._agents.types.messages import Message

Part = dict[str, Any]


def content_parts(
    message: Message, text_type: str, image_part: Callable[[str, str], Part]
) -> list[Part]:
    """The text, and then each image after its name. `image_part` gets a media type and base64."""
    parts: list[Part] = [{"type": text_type, "text": message.content}]
    parts *= bool(message.content.strip())
    for name, data in message.images.items():
        if header := read_header(data):
            image = image_part(header.media_type, base64.b64encode(data).decode())
            parts += [{"type": text_type, "text": f"{name}:"}, image]
    return parts


def data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def images_after_results(
    messages: Iterable[Message], is_text_only: Callable[[Message], bool]
) -> Iterator[Message]:
    """Move the images of results that cannot hold any to user messages, after the turn's last."""
    moved: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from moved
            moved = []
        elif message.images and is_text_only(message):
            origin = f"These images are from the result of {message.tool_name}, not from the user."
            moved.append(Message("user", origin, images=message.images))
            yield replace(message, images={})
            continue
        yield message
    yield from moved
