"""The skills of some folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from .._shared.errors import AlreadyExistsError, NotFoundError
from .._shared.limits import Limits
from .._shared.suggestions import unknown
from .._shared.text_search import relevance
from ._skill import Skill, main_file

_NOT_SKILLS = ("readme", "license", "changelog", "contributing")


class Skills:
    """Each source is a skill, a skill's path, or a folder with skills at any depth.

    Give it to an agent as `skills=`, or to a registry as `Registry(*skills)`.
    """

    def __init__(
        self, *sources: Skill | str | os.PathLike[str], limits: Limits | None = None
    ) -> None:
        self._skills: dict[str, Skill] = {}
        origins: dict[str, object] = {}
        seen: set[Path] = set()
        for source in sources:
            found = (
                [source] if isinstance(source, Skill) else _paths(Path(source).expanduser(), seen)
            )
            for each in found:
                skill = each if isinstance(each, Skill) else Skill.from_path(each, limits=limits)
                if self._skills.setdefault(skill.name, skill) is not skill:
                    raise AlreadyExistsError(
                        f'two skills are named "{skill.name}": {origins[skill.name]} and {each}. '
                        "Rename one."
                    )
                origins[skill.name] = each

    def __iter__(self) -> Iterator[Skill]:
        return (self._skills[name] for name in sorted(self._skills))

    def __len__(self) -> int:
        return len(self._skills)

    def get(self, name: str) -> Skill:
        if name not in self._skills:
            raise NotFoundError(unknown("skill", name, self._skills))
        return self._skills[name]

    def in_category(self, category: str) -> list[Skill]:
        return [each for each in self if category.casefold() in map(str.casefold, each.categories)]

    def search(self, query: str) -> list[Skill]:
        """The skills whose name, description or categories share a word with the query, best
        first."""
        skills = list(self)
        texts = [" ".join([each.name, each.description, *each.categories]) for each in skills]
        scored = sorted(zip(relevance(query, texts), skills, strict=True), key=lambda s: -s[0])
        return [skill for score, skill in scored if score]


def _paths(path: Path, seen: set[Path]) -> Iterator[Path]:
    """The skill paths below `path`. `seen` guards against symlink loops."""
    if (real := Path(os.path.realpath(path))) in seen:
        return
    seen.add(real)
    if not path.is_dir() or main_file(path):
        yield path
        return
    for child in sorted(path.iterdir()):
        # Notepad adds .txt to a name.
        markdown = child.name.lower().endswith((".md", ".markdown", ".md.txt"))
        wanted = child.is_dir() or (markdown and child.stem.lower() not in _NOT_SKILLS)
        if wanted and not child.name.startswith((".", "~$", "__")):
            yield from _paths(child, seen)
