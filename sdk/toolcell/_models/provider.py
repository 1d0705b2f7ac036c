"""The base class for models that use a vendor's library. It handles the key and the connection."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from .._agents.types.core import ModelRequest
from .._agents.types.errors import ModelError
from .._agents.types.results import ModelReply
from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._utils.concurrency import PerLoop, call_off_loop
from .._utils.extras import require
from .errors import ModelDetails, model_error

# The libraries insist on a key, and a local server wants none.
_NO_KEY = "no-key"
# A separate connect timeout, since a single `timeout` would make the libraries wait that long to
# connect.
_CONNECT_SECONDS = 10


class Provider:
    _library: ClassVar[str]
    _client_class: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        strict: bool = True,
        max_retries: int = 2,
        timeout: float = 600,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """The key and the URL default to the vendor's environment variables. No key or header
        from the environment is sent to a `base_url` that is given here.

        Turn `strict` off for a model or server that refuses strict schemas. `max_retries` is
        the library's own, which honours Retry-After.
        """
        if base_url is not None and not base_url.startswith(("http://", "https://")):
            raise InvalidArgumentError(
                f"base_url must begin with http:// or https://: {base_url!r}."
            )
        self.name = f"{self._library}:{model}"
        self._model, self._strict = model, strict
        self._base_url, self._api_key = base_url, api_key
        self._max_retries, self._timeout, self._headers = max_retries, timeout, dict(headers or {})
        self._clients: dict[tuple[str | None, str], PerLoop[Any]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._model!r})"

    async def _exchange(self, client: Any, request: ModelRequest) -> ModelReply:
        raise NotImplementedError

    async def reply(self, request: ModelRequest) -> ModelReply:
        url, key = self._address()
        try:
            # On a thread, because the first import takes a second or more.
            purpose = f'the model "{self.name}"'
            library = await call_off_loop(require, self._library, self._library, purpose)
        except FailedPreconditionError as error:
            raise ModelError(str(error)) from None
        clients = self._clients.setdefault((url, key), PerLoop())
        client = await clients.get(lambda: self._connect(library, url, key))
        try:
            return await self._exchange(client, request)
        except Exception as error:
            details = ModelDetails(
                name=self.name,
                url=str(client.base_url),
                key="" if key == _NO_KEY else key,
                key_setting="api_key" if self._base_url or self._api_key else self._variable,
                without_strict=f"{type(self).__name__}({self._model!r}, strict=False)",
            )
            raise model_error(error, library, details) from error

    def _connect(self, library: Any, url: str | None, key: str) -> Any:
        connect = min(self._timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
        return getattr(library, self._client_class)(
            api_key=key,
            base_url=url,
            max_retries=self._max_retries,
            timeout=library.Timeout(self._timeout, connect=connect),
            default_headers=self._header_overrides(library, key) | self._headers,
        )

    def _header_overrides(self, library: Any, key: str) -> dict[str, Any]:
        """Headers to override.

        The library sends those in *_CUSTOM_HEADERS, which may hold keys, to any URL.
        """
        lines = os.environ.get(f"{self._library.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if self._base_url and ":" in line]
        ours = {"authorization": f"Bearer {key}", "x-api-key": key}
        return {name: ours.get(name.lower()) or library.Omit() for name in names}

    @property
    def _variable(self) -> str:
        return f"{self._library.upper()}_API_KEY"

    def _address(self) -> tuple[str | None, str]:
        url, key = self._base_url, self._api_key
        if url is None:
            url = os.environ.get(f"{self._library.upper()}_BASE_URL") or None
            key = key or os.environ.get(self._variable)
        if not (key := (key or "").strip()) and not url:
            raise ModelError(
                f'the model "{self.name}" needs a key. Set {self._variable}, or use '
                f"{type(self).__name__}({self._model!r}, api_key=...)."
            )
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f'the key for "{self.name}" has a control or non-ASCII character. Copy it again.'
            )
        return url, key or _NO_KEY
