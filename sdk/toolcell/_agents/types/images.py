"""Which images a model is shown. For any other, it gets a line of text that says why not."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .image_headers import read_header
from .messages import Message, Messages

# Anthropic's limits, which are the lowest: 5 MB as base64, and 8,000 pixels a side. It allows less
# in a request with over 20 images, and 32 MB for a whole request.
MAX_IMAGE_BYTES = 3_750_000
MAX_SIDE = 8000
MAX_IMAGES, MAX_BYTES = 20, 16_000_000

# The key, in a reply's metadata, of the images that its model had refused.
REFUSED = "toolcell.refused_images"

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".svg")
_TOO_LARGE = f"over {MAX_IMAGE_BYTES:,} bytes or {MAX_SIDE:,} pixels a side"
_NAMES_LISTED = 10


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def with_images(message: Message, files: Mapping[str, bytes]) -> Message:
    """The message with those of the files that are images, as far as one message may hold them."""
    images = {name: data for name, data in files.items() if is_image_name(name)}
    return _checked(replace(message, images={**message.images, **images})) if images else message


def for_model(messages: Iterable[Message], model: object) -> Messages:
    """The messages with only the images that this model takes, and that fit in one request."""
    given = Messages(messages)
    if not any(each.images for each in given):
        return given
    if not getattr(model, "accepts_images", False):
        return Messages(without(each, each.images, "you cannot see images") for each in given)
    if refused := {mark for each in given for mark in each.metadata.get(REFUSED, ())}:
        for index, each in enumerate(given):
            names = [name for name, data in each.images.items() if mark(model, data) in refused]
            given[index] = without(each, names, "your provider refused the request")
    return _newest(Messages(map(_checked, given)))


def mark(model: object, image: bytes) -> str:
    """Identifies an image together with a model, since another model may take it."""
    name = ascii(getattr(model, "name", "")).encode()
    return hashlib.sha256(name + image).hexdigest()[:16]


def without(message: Message, names: Iterable[str], why: str) -> Message:
    if not (gone := dict.fromkeys(names)):
        return message
    listed = ", ".join([*gone][:_NAMES_LISTED]) + ", and more" * (len(gone) > _NAMES_LISTED)
    return replace(
        message,
        content=f"{message.content}\n[Images not shown ({why}): {listed}]".lstrip("\n"),
        images={name: data for name, data in message.images.items() if name not in gone},
    )


def image_tokens(message: Message) -> int:
    """An estimate: a token for 750 pixels, up to the size at which providers scale images down."""
    headers = filter(None, map(read_header, message.images.values()))
    return sum(min(100 + each.width * each.height // 750, 4800) for each in headers)


def _checked(message: Message) -> Message:
    problems: defaultdict[str, list[str]] = defaultdict(list)
    count = size = 0
    for name, data in message.images.items():
        header = read_header(data)
        if len(data) > MAX_IMAGE_BYTES or (header and max(header[1:]) > MAX_SIDE):
            problems[_TOO_LARGE].append(name)
        elif not (header and header.width and header.height):
            problems["not a whole PNG, JPEG, WebP or still GIF"].append(name)
        elif count >= MAX_IMAGES // 2 or size + len(data) > MAX_BYTES // 2:
            problems["too many at once"].append(name)
        else:
            count, size = count + 1, size + len(data)
    for why, names in problems.items():
        message = without(message, names, why)
    return message


def _newest(messages: Messages) -> Messages:
    """Whenever the images pass a request's limits, drop the oldest until half the room is free.

    Dropping one at a time would change the start of every request, which costs the provider's
    cache and Claude's earlier thinking.
    """

    def fit(indexes: Sequence[int], share: float) -> bool:
        sizes = [len(data) for index in indexes for data in messages[index].images.values()]
        return len(sizes) <= MAX_IMAGES * share and sum(sizes) <= MAX_BYTES * share

    shown: deque[int] = deque()
    for index in [index for index, each in enumerate(messages) if each.images]:
        shown.append(index)
        if not fit(shown, 1):
            while not fit(shown, 0.5):
                old = messages[oldest := shown.popleft()]
                messages[oldest] = without(old, old.images, "dropped to make room for newer ones")
    return messages
