"""One of a registry's collections: its agents, tools, toolboxes or skills."""

from typing import Any, Generic, Protocol, TypeVar

from ..._shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from ..._shared.suggestions import unknown


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


class Catalog(Generic[T]):
    """Items of one kind, by name."""

    def __init__(self, kind: str, accepts: type) -> None:
        self._kind, self.accepts = kind, accepts
        self._items: dict[str, T] = {}
        # A name must be unique across all of these catalogs.
        self.namespace: tuple[Catalog[Any], ...] = (self,)

    def register(self, item: T) -> T:
        self.check(item)
        self._items[item.name] = item
        return item

    def check(self, item: T) -> None:
        if not isinstance(item, self.accepts):
            raise InvalidArgumentError(f"{item!r} cannot be registered as {self._kind}.")
        for catalog in self.namespace:
            if catalog.has(item.name):
                raise AlreadyExistsError(
                    f'the {catalog._kind} "{item.name}" is already registered. Use another name.'
                )

    def get(self, name: str) -> T:
        if name not in self._items:
            raise NotFoundError(unknown(self._kind, name, self._items))
        return self._items[name]

    def has(self, name: str) -> bool:
        return name in self._items

    def list(self) -> list[T]:
        """All the items, sorted by name."""
        return [self._items[name] for name in sorted(self._items)]
