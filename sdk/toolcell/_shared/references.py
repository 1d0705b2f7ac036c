"""References inside a JSON Schema."""

from typing import Any
from urllib.parse import unquote


def resolve_ref(reference: str, root: Any) -> Any:
    """What a `$ref` inside the schema points to, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    target: Any = root
    try:
        for part in unquote(reference).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return target
