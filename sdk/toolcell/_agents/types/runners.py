"""Where code runs: on the executor's server, unless its language has a runner of its own."""

import contextlib
from collections.abc import Awaitable, Iterator, Mapping
from typing import Any, Protocol

from ..._client.client import AnyClient, AsyncClient, async_client_for
from ..._shared.errors import InvalidArgumentError, UnauthenticatedError, UnavailableError
from ..._shared.result import Result
from ..._utils.concurrency import call_off_loop
from .errors import RunError, ServerUnavailableError
from .languages import language_key


class Runner(Protocol):
    """Runs one language in place of the server. `execute` may be sync or async.

    It gets those keywords of `Client.execute` that the tool sets. For the code interpreter it
    also needs `run`, or `session`, as a client has them.
    """

    def execute(
        self, language: str, source: str, input: Any, /, **options: Any
    ) -> Result | Awaitable[Result]: ...


@contextlib.contextmanager
def server_errors_end_run() -> Iterator[None]:
    """End the run if the server is down or rejects the client, since the model cannot fix
    either."""
    try:
        yield
    except RunError:
        raise
    except UnavailableError as error:
        raise ServerUnavailableError(
            f"{str(error).rstrip('.')}. Check that `toolcell serve` is running there."
        ) from error
    except UnauthenticatedError as error:
        raise RunError(f"the toolcell server refused the client: {error}") from error


class Runners:
    def __init__(self, client: AnyClient | None, own: Mapping[str, Runner | AnyClient]) -> None:
        if not isinstance(client, AnyClient | None):
            raise InvalidArgumentError(
                f"client must be a Client or an AsyncClient, not {client!r}. "
                "Use toolcell.local() or Client(address)."
            )
        for language, runner in own.items():
            if not hasattr(runner, "execute"):
                raise InvalidArgumentError(
                    f"the runner for {language} must be a client, or have an `execute` method."
                )
        self._client = client
        self._own = {language_key(language): runner for language, runner in own.items()}
        self.has_client = client is not None

    async def client(self, tool: str) -> AsyncClient:
        if self._client is None:
            raise RunError(
                f'the tool "{tool}" runs on a toolcell server, and this executor has none. '
                "Use Executor(toolcell.local()) or Executor(Client(address))."
            )
        return await async_client_for(self._client)

    async def runner(self, language: str, tool: str) -> Any:
        runner = self._own.get(language_key(language))
        if runner is None:
            return await self.client(tool)
        return await async_client_for(runner) if isinstance(runner, AnyClient) else runner


async def call_runner(runner: Any, method: str, /, *args: Any, **options: Any) -> Result:
    """Call a runner's method, passing only the options that are set."""
    with server_errors_end_run():
        chosen = {name: value for name, value in options.items() if value}
        result = await call_off_loop(method_of(runner, method), *args, **chosen)
    if not isinstance(result, Result):
        raise RunError(
            f"{type(runner).__name__}.{method} must return a toolcell.Result, not {result!r}."
        )
    return result


def method_of(runner: object, name: str) -> Any:
    if not hasattr(runner, name):
        raise RunError(
            f"the runner {type(runner).__name__} needs a `{name}` method, as a client's."
        )
    return getattr(runner, name)
