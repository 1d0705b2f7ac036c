"""The memory tools.

The user always comes from the run's context, so a model cannot name another.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from .._agents.types.core import RunContext, Toolbox
from .._agents.types.errors import ToolError
from ._user_memory import Kind, UserMemory, entry_to_dict


def memory_tools(of: Callable[[Any], UserMemory]) -> Toolbox:
    async def save_memory(
        context: RunContext,
        content: str,
        type: Literal["preference", "context", "note", "instruction"] = "note",
        tags: tuple[str, ...] = (),
        key: str = "",
    ) -> str:
        """Remember something about this user for later conversations.

        Args:
            content: A sentence or two that make sense alone.
            key: A short name, such as "language". Saving it again replaces the old content.
        """
        entry = await of(context.user).save(content, type, key=key, tags=tags)
        return f"Saved as {entry.id}."

    async def recall_memories(
        context: RunContext,
        query: str = "",
        type: Kind | None = None,
        tags: tuple[str, ...] = (),
        limit: Annotated[int, Field(ge=1, le=50)] = 10,
    ) -> list[dict[str, Any]]:
        """Search what has been remembered about this user.

        Args:
            query: Words to look for. Leave it empty for the newest memories.
        """
        entries = await of(context.user).recall(query.strip(), kind=type, tags=tags, limit=limit)
        return [entry_to_dict(entry) for entry in entries]

    async def delete_memory(context: RunContext, id: str) -> str:
        """Forget one memory of this user, by the id that recall_memories gives."""
        memory = of(context.user)
        if not (await memory.get(id) and await memory.delete(id)):
            raise ToolError(f"there is no memory {id!r:.80}. Find its id with recall_memories.")
        return "Deleted."

    tools: list[Any] = [save_memory, recall_memories, delete_memory]
    return Toolbox("memory", tools, gate=lambda context: context.user is not None)
