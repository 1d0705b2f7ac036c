"""One skill."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

from .._agents.types.core import RunContext, Tool
from .._agents.types.validation import as_list, check_name
from .._formats.settings import read_small
from .._formats.text import Unreadable
from .._shared.errors import InvalidArgumentError, NotFoundError, sentence
from .._shared.limits import Limits
from ..condensing._strategies import as_strategy
from ._front_matter import read_fields
from ._loading import offer


def main_file(folder: Path) -> Path | None:
    return next(
        (each for each in sorted(folder.iterdir()) if each.name.lower() == "skill.md"), None
    )


@dataclass(frozen=True)
class Skill:
    """A model sees only its description, until it calls `load_skill`. Then the instructions join
    the prompt, and `tools` (names, as an agent's) and the files of `folder` join the run.

    `context_strategy` is how `Condense` treats that run. `limits` are those of its scripts.
    """

    name: str
    description: str
    instructions: str = field(default="", repr=False)
    _: KW_ONLY
    tools: Sequence[str] = ()
    context_strategy: str = ""
    categories: Sequence[str] = ()
    version: str = ""
    author: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    folder: Path | None = None
    limits: Limits | None = None

    def __post_init__(self) -> None:
        check_name("a skill", self.name)
        if not isinstance(self.description, str) or not self.description.strip():
            raise InvalidArgumentError(
                f'skill "{self.name}" needs a description: a model chooses it by that.'
            )
        frozen = {
            "tools": as_list("tools", self.tools),
            "categories": as_list("categories", self.categories),
            "context_strategy": self.context_strategy and as_strategy(self.context_strategy),
            "folder": self.folder and Path(self.folder).resolve(),
        }
        for name, value in frozen.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, limits: Limits | None = None) -> Self:
        """A Markdown file with front matter, or a folder with a SKILL.md. The name defaults to
        the file's or the folder's."""
        given = Path(path).expanduser().absolute()
        file = main_file(given) if given.is_dir() else given
        if file is None or not file.exists():
            raise NotFoundError(
                f"there is no skill at {given}. Give a Markdown file, or a folder with a SKILL.md."
            )
        folder = file.parent if file.name.lower() == "skill.md" else None
        try:
            fields = {"description": ""} | read_fields(read_small(file))
            fields["name"] = fields.get("name") or (folder.resolve().name if folder else file.stem)
            made: Any = fields
            return cls(**made, folder=folder, limits=limits)
        except (Unreadable, InvalidArgumentError) as error:
            raise InvalidArgumentError(f"cannot read the skill {file}: {sentence(error)}") from None

    @contextlib.asynccontextmanager
    async def open_tools(self, context: RunContext) -> AsyncIterator[list[Tool]]:
        """The executor calls this for each of an agent's skills."""
        yield await offer(self, context)
