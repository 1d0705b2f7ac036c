"""Libraries that come with an extra, and are loaded when they are first needed."""

from importlib import import_module
from typing import Any

from .._shared.errors import FailedPreconditionError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise FailedPreconditionError(
            f"{purpose} needs the library {error.name}. "
            f"Install toolcell with its `{extra}` extra: pip install 'toolcell[{extra}]'."
        ) from None
