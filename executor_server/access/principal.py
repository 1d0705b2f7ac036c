"""The identity behind a request, and what the operator allows it to do."""

import contextlib
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

import msgspec

from toolcell import PermissionDeniedError
from toolcell.v1 import toolcell_pb2 as pb

from ..config.hosts import HostRule
from ..model.mounts import is_allowed, read_mounts
from .byte_budget import Holds
from .quota import Quota
from .token_file import SCOPES, Scope


class Principal(msgspec.Struct, frozen=True):
    tenant: str
    token: str = ""  # The token's name. Empty on a server that has no tokens.
    digest: bytes = b""
    scopes: frozenset[Scope] = frozenset(SCOPES)
    # The hosts, secrets, tools and folders that it may grant to code.
    network: tuple[HostRule, ...] = ()
    secrets: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    quota: Quota | None = None
    traceparent: str = ""  # The W3C trace context of the request.
    authorization: str = ""  # Its header, for passing the request on to another worker.
    holds: Holds | None = None  # The room that the request has in the server's memory.

    @contextlib.contextmanager
    def releasing_holds(self) -> Iterator[Holds]:
        assert self.holds
        try:
            yield self.holds
        finally:
            self.holds.close()

    def require(self, *any_of: Scope) -> None:
        if self.scopes.isdisjoint(any_of):
            raise PermissionDeniedError(
                f'the token "{self.token}" lacks the scope "{any_of[0]}". The operator can add it.'
            )

    def may_grant(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def check_grants(self, asked: pb.Grants) -> None:
        if asked.tools:
            self.require("call")
        for host in asked.network:
            if not HostRule.parse(host, "network").is_within(self.network):
                raise self._denied("network", host)
        for name in asked.secrets:
            if name not in self.secrets:
                raise self._denied("secrets", name)
        for name in asked.tools:
            if not self.may_grant(name):
                raise self._denied("tools", name)
        for mount in read_mounts(asked.mounts):
            if not is_allowed(os.path.realpath(mount.source), self.mounts):
                raise self._denied("mounts", mount.source)

    def _denied(self, kind: str, entry: str) -> PermissionDeniedError:
        grantor = f'the token "{self.token}"' if self.token else "callers"
        where = f"that token's `{kind}`" if self.token else f"allow_{kind}"
        return PermissionDeniedError(
            f'{kind}: this server does not let {grantor} grant "{entry}". Put the tool in its '
            f"tools folder, or have the operator add that to {where}."
        )
