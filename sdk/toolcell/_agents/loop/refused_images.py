"""Asks a model again without the images that its provider refuses.

A stored image is sent with every later request, so one bad image would end its thread.
"""

import logging
from dataclasses import replace

from ..types.core import Model, ModelRequest
from ..types.errors import ModelError
from ..types.images import REFUSED, mark, without
from ..types.messages import Messages
from ..types.results import ModelReply


async def reply_despite_images(model: Model, request: ModelRequest) -> ModelReply:
    """Leave out the new images first, and then all. The reply records which, for later requests."""
    messages = Messages(request.messages)
    answered = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=0)
    refused: list[str] = []
    while True:
        try:
            reply = await model.reply(replace(request, messages=Messages(messages)))
            break
        except ModelError as error:
            holders = [n for n, each in enumerate(messages) if each.images]
            if not (holders and _may_be_about_images(error)):
                raise
            logging.getLogger("toolcell").warning("asking again with fewer images: %s", error)
        for index in [n for n in holders if n >= answered] or holders:
            each = messages[index]
            refused += [mark(model, data) for data in each.images.values()]
            messages[index] = without(each, each.images, "your provider refused the request")
    if not refused:
        return reply
    metadata = reply.message.metadata | {REFUSED: refused}
    return replace(reply, message=replace(reply.message, metadata=metadata))


def _may_be_about_images(error: ModelError) -> bool:
    # For a model that reads only text, OpenRouter answers 404 and llama.cpp 500.
    says_so = error.status in (404, 500) and "image" in str(error).lower()
    return says_so or error.status in (400, 413, 415, 422)
