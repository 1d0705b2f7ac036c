"""Hands a run's files to its interpreters, and tells the model of them."""

from dataclasses import replace

from ..._utils.concurrency import call_off_loop
from ..tools.formatting import list_sizes
from ..tools.interpreter import CodeInterpreter, store_user_files
from ..tools.interpreter_sessions import ATTACHED
from ..types.core import RunContext, run_state
from ..types.images import MAX_IMAGE_BYTES, is_image_name, with_images


async def attach_files(context: RunContext) -> None:
    """The prompt names the files only once they are stored, since a thread keeps it either way."""
    state = run_state(context)
    # An interceptor may start the steps a second time.
    if not state.files or state.slots.get(attach_files):
        return
    interpreters = [each for each in await context.tools() if isinstance(each, CodeInterpreter)]
    notes = [note for each in interpreters for note in await store_user_files(each)]
    state.slots[attach_files] = True
    # A sub-agent that the model asks hears of the files only if it can open them.
    if context.resumed or (context.parent and context.parent.messages and not interpreters):
        return
    listed = list_sizes({name: file.size for name, file in state.files.items()})
    lines = [f"[{line}]" for line in dict.fromkeys([*notes, f"{ATTACHED} {listed}"])]
    images = {
        name: await call_off_loop(file.read, MAX_IMAGE_BYTES + 1)
        for name, file in state.files.items()
        if is_image_name(name)
    }
    prompt = context.messages[0]
    content = "\n\n".join([prompt.content, *lines]).lstrip("\n")
    context.messages[0] = with_images(replace(prompt, content=content), images)
