"""The connection to a Docker engine, with errors that say what happened to it."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from importlib.util import find_spec
from typing import Any, TypeVar

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.utils import convert_filters, kwargs_from_env

from toolcell import FailedPreconditionError, UnavailableError

_ANSWER_SECONDS = 30
_CONNECT_SECONDS = 5

T = TypeVar("T")


class _Client(docker.APIClient):
    def _set_auth_headers(self, headers: dict[str, Any]) -> None:
        """For a build, the library would run every credential helper that is configured."""


class Engine:
    """Locates the engine as the docker command does. The API blocks, so use `in_thread`."""

    def __init__(self) -> None:
        self.address = os.environ.get("DOCKER_HOST") or "its default address"
        self._api: docker.APIClient | None = None
        self._connecting = threading.Lock()
        # An engine that hangs must not take the threads that the registry needs.
        self._threads = ThreadPoolExecutor(thread_name_prefix="docker")

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    @contextlib.contextmanager
    def api(self) -> Iterator[docker.APIClient]:
        try:
            with self._connecting:
                self._api = api = self._api or self._connect()
            yield api
        except APIError as error:
            reason = error.explanation or error
            if error.status_code == 400:  # Perhaps an upgraded engine rejects our API version.
                self._api = None
            raise FailedPreconditionError(f"the Docker engine refused: {reason}") from None
        except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            self._api = None  # It may come back as another version.
            raise UnavailableError(
                f"the Docker engine at {self.address} does not answer ({_root_cause(error)}). "
                "Start it, or set DOCKER_HOST."
            ) from None

    def ping(self) -> None:
        with self.api() as api:
            api.ping()

    def has_event(self, event: str, container: str) -> bool:
        """Whether this is among the engine's recent events, or comes within a second."""
        with self.api() as api:
            # It replies when `until` comes by its own clock, which may not be ours.
            now = datetime.fromisoformat(api.info()["SystemTime"]).timestamp()
            filters = convert_filters({"container": container, "event": event})
            query = {"since": "1", "until": str(int(now) + 1), "filters": filters}
            # The library's own method has no timeout.
            url = f"{api.base_url}/v{api.api_version}/events"
            response = api.get(url, params=query, timeout=api.timeout)
            return response.ok and bool(response.content.strip())

    def limitations(self, own_kernel: bool) -> list[str]:
        """What this engine leaves out of a container's memory limit."""
        with self.api() as api:
            info = api.info()
        found = []
        if info.get("CgroupVersion", "1") == "1" and not own_kernel:  # Old engines do not say.
            found.append(
                "the engine uses cgroup v1, so a container's TCP buffers do not count against its "
                "memory limit. Boot the engine's host with cgroup v2 (see docs/guides/hosts.md)."
            )
        if not info.get("SwapLimit"):
            found.append(
                "the engine cannot limit swap, so if its host has any, a tool can pass its memory "
                "limit by swapping. Boot that host with swapaccount=1."
            )
        return found

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        if self._api:
            self._api.close()

    def _connect(self) -> docker.APIClient:
        options: dict[str, Any] = dict(kwargs_from_env())
        if "base_url" not in options:
            context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
            if context and context.Host:
                self.address = context.Host
                options = {"base_url": context.Host, "tls": context.TLSConfig or False}
        if options.get("base_url", "").startswith("ssh://") and not find_spec("paramiko"):
            raise FailedPreconditionError(
                f"the Docker engine at {self.address} needs an SSH library. "
                "Run: pip install paramiko"
            )
        api = _Client(version="auto", timeout=_CONNECT_SECONDS, **options)
        api.timeout = _ANSWER_SECONDS
        if api.base_url == "http+docker://localhost":
            # On a Unix socket the library pools by URL, so it would keep dozens of idle
            # connections for containers that are gone.
            api.headers["Connection"] = "close"
        return api


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)[:200]
