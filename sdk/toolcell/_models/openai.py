"""OpenAI's two APIs, which many other servers speak too."""

from collections.abc import Mapping
from typing import Any, Literal

from .._agents.types.core import ModelRequest
from .._agents.types.errors import ModelError
from .._agents.types.results import ModelReply
from .._shared.errors import InvalidArgumentError
from .._shared.suggestions import unknown
from . import chat_completions, responses
from .profiles import Profile
from .provider import Provider

_APIS = {"responses": responses, "chat": chat_completions}


class OpenAIModel(Provider):
    """OpenAI, or any compatible server at `base_url`. It needs the `openai` extra.

    `api` defaults to the Responses API on OpenAI's own host, and to Chat Completions elsewhere.
    """

    _library, _client_class = "openai", "AsyncOpenAI"
    _account_headers = ("OpenAI-Organization", "OpenAI-Project")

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
        api: Literal["responses", "chat"] | None = None,
        accepts_images: bool | None = None,
    ) -> None:
        if api is not None and api not in _APIS:
            raise InvalidArgumentError(unknown("api", str(api), _APIS))
        self._api = api
        super().__init__(
            model,
            base_url=base_url,
            api_key=api_key,
            strict=strict,
            max_retries=max_retries,
            timeout=timeout,
            headers=headers,
            accepts_images=accepts_images,
        )

    async def _exchange(self, client: Any, request: ModelRequest, profile: Profile) -> ModelReply:
        chat_only = responses.unsupported_options(request.options)
        if chat_only and self._api == "responses":
            raise ModelError(
                f"the Responses API has no option {' or '.join(chat_only)}. Leave it out, or use "
                f'OpenAIModel({self._model!r}, api="chat").'
            )
        api = _APIS[self._api or ("chat" if chat_only else profile.api)]
        reply: ModelReply = await api.exchange(client, request, self._model, self._strict, profile)
        return reply
