"""Which packages a program asks for."""

import re
from collections.abc import Iterable

from toolcell import InvalidArgumentError

from ..config.documents import MAX_SENT_TOML, parse_toml
from ..model.runtime import Runtime

MAX_PACKAGES = 100
MAX_LENGTH = 200


def read_requirements(runtime: Runtime, listed: Iterable[str], source: bytes) -> tuple[str, ...]:
    """Sorted, so that equal sets share an environment."""
    wanted = list(listed)
    recipe = runtime.packages
    if recipe and recipe.inline and b"# /// script" in source:
        wanted += _inline(source.decode())
    if not wanted:
        return ()
    if not recipe:
        raise InvalidArgumentError(f"dependencies: the runtime {runtime.name} has no packages.")
    if len(wanted) > MAX_PACKAGES:
        raise InvalidArgumentError(f"dependencies lists more than {MAX_PACKAGES} packages.")
    requirements = sorted({text.strip() for text in wanted})
    for text in requirements:
        plain = len(text) <= MAX_LENGTH and text.isprintable() and not text.startswith("-")
        if not (plain and re.fullmatch(recipe.pattern, text)):
            example = f', as in "{recipe.example}"' if recipe.example else ""
            raise InvalidArgumentError(
                f"dependencies: {text[:MAX_LENGTH]!r} is not a package's name with an optional "
                f"version{example}. Flags, paths and URLs are not allowed."
            )
    return tuple(requirements)


def _inline(source: str) -> list[str]:
    """The dependencies in a PEP 723 header."""
    lines = [line.rstrip() for line in source.split("\n")]
    if "# /// script" not in lines:
        return []
    comment = []
    for line in lines[lines.index("# /// script") + 1 :]:
        if line != "#" and not line.startswith("# "):
            break
        comment.append(line[2:])
    origin = "the source's `# /// script` header"
    if "///" not in comment:
        raise InvalidArgumentError(f"{origin} must end with a line `# ///`.")
    header = "\n".join(comment[: comment.index("///")])
    found = parse_toml(header, origin, MAX_SENT_TOML).get("dependencies", [])
    if not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
        raise InvalidArgumentError(f"{origin}: dependencies must be a list of strings.")
    return found
