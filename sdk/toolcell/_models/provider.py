"""The base class for models that use a vendor's library. It handles the key and the connection."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from .._agents.types.core import ModelRequest
from .._agents.types.errors import ModelError
from .._agents.types.messages import Messages
from .._agents.types.results import ModelReply
from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._utils.concurrency import PerLoop, call_off_loop
from .._utils.extras import require
from .errors import ModelDetails, model_error
from .profiles import Profile, profile_of

# The libraries insist on a key, and a local server wants none.
_NO_KEY = "no-key"
# A separate connect timeout, since a single `timeout` would make the libraries wait that long to
# connect.
_CONNECT_SECONDS = 10
# How servers refuse reasoning that another conversation, account or server produced.
_REASONING_REFUSED = re.compile("bound to|signature|encrypted.content|reasoning'", re.I)


class Provider:
    _library: ClassVar[str]
    _client_class: ClassVar[str]
    # Headers that the library fills in from the environment.
    _account_headers: ClassVar[tuple[str, ...]] = ()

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
        accepts_images: bool | None = None,
    ) -> None:
        """The key and the URL default to the vendor's environment variables. No key or header
        from the environment is sent to a `base_url` that is given here.

        Turn `strict` off for a model or server that refuses strict schemas. `max_retries` is
        the library's own, which honours Retry-After. Set `accepts_images` for a model that
        toolcell does not know, or to False to send none.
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
        self._profiles: dict[str, Profile] = {}
        self._accepts_images = accepts_images

    @property
    def accepts_images(self) -> bool:
        if self._accepts_images is not None:
            return self._accepts_images
        return profile_of(urlsplit(self._address()[0] or "").hostname or "", self._model).images

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._model!r})"

    async def _exchange(self, client: Any, request: ModelRequest, profile: Profile) -> ModelReply:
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
            return await self._ask(client, request)
        except ModelError:
            raise
        except Exception as error:
            details = ModelDetails(
                name=self.name,
                url=str(client.base_url),
                key="" if key == _NO_KEY else key,
                key_setting="api_key" if self._base_url or self._api_key else self._variable,
                without_strict=f"{type(self).__name__}({self._model!r}, strict=False)",
            )
            raise model_error(error, library, details) from error

    async def _ask(self, client: Any, request: ModelRequest) -> ModelReply:
        host = client.base_url.host
        profile = self._profiles.get(host) or profile_of(host, self._model)
        if not profile.sampling:
            request = self._without_sampling(request)
        try:
            return await self._exchange(client, request, profile)
        except Exception as error:
            if not (
                getattr(error, "status_code", None) in (400, 422)
                and _REASONING_REFUSED.search(str(error))
                and any(each.provider_data for each in request.messages)
            ):
                raise
            if "bound to" in str(error):  # A gateway may give such a model any name.
                self._profiles[host] = replace(profile, binds_thinking=True)
        plain = Messages(replace(each, provider_data={}) for each in request.messages)
        return await self._exchange(client, replace(request, messages=plain), profile)

    def _without_sampling(self, request: ModelRequest) -> ModelRequest:
        options, extra = request.options, request.options.extra
        effort = extra.get("reasoning_effort") or (extra.get("reasoning") or {}).get("effort")
        if effort == "none" or (options.temperature is None and options.top_p is None):
            return request
        warnings.warn(
            f'the model "{self.name}" refuses temperature and top_p, so they are not sent. '
            "To send one all the same, put it in `extra`.",
            stacklevel=1,
        )
        return replace(request, options=replace(options, temperature=None, top_p=None))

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
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        ours = {"authorization": f"Bearer {key}", "x-api-key": key}
        given = {name.lower() for name in self._headers}
        return {
            name: ours.get(name.lower()) or library.Omit()
            for name in (*names, *self._account_headers)
            if self._base_url and name.lower() not in given
        }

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
