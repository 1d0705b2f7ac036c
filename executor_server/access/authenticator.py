"""Turns a request's credentials into its principal."""

import asyncio
import contextlib
import hmac
import logging
from typing import cast

from msgspec.structs import replace

from toolcell import (
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    ToolcellError,
    UnauthenticatedError,
)
from toolcell.v1 import toolcell_pb2 as pb

from ..config.documents import read_bytes
from ..config.hosts import HostRule
from ..config.settings import DEFAULT_TENANT, Settings
from . import token_file
from .principal import Principal
from .quota import AllTenants, Quota

log = logging.getLogger("toolcell")

_POLL_SECONDS = 1
_KEY_SIZE = 8


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.quotas: dict[str, Quota] = {}
        self._all_tenants = AllTenants(settings)
        # Keyed by a prefix of the token's hash. The full hash is then compared in constant time.
        self._principals: dict[bytes, Principal] = {}
        self._anonymous: Principal | None = None
        if settings.tokens:
            self._text = read_bytes(settings.tokens)
            self._load()
            if not self._principals:
                raise InvalidArgumentError(
                    f"{settings.tokens} is empty. Use `toolcell tokens new`."
                )
            if settings.allow_network or settings.allow_secrets or settings.allow_tools:
                log.warning("with tokens, allow_network, allow_secrets and allow_tools are unused")
            if settings.allow_mounts:
                log.warning("with tokens, allow_mounts is unused: each token lists its `mounts`")
        else:
            self._anonymous = Principal(
                DEFAULT_TENANT,
                network=_rules(settings.allow_network),
                secrets=settings.allow_secrets,
                tools=settings.allow_tools or (("*",) if settings.code_mode else ()),
                mounts=settings.allow_mounts,
            )

    @property
    def first_tenant(self) -> str:
        return next(iter(self.quotas), DEFAULT_TENANT)

    def authenticate(self, authorization: str | None) -> Principal:
        """`authorization` is the value of the request's Authorization header."""
        if self._anonymous:
            return self._anonymous
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise UnauthenticatedError(
                'this server needs a token. Send "authorization: Bearer TOKEN"; in Python, give '
                "the client `token`; for the commands, set TOOLCELL_TOKEN."
            )
        return self._find(token_file.digest(token.strip()))

    def refresh(self, principal: Principal) -> Principal:
        """Look the token up again, so that a long request notices an edited or revoked token."""
        if self._anonymous:
            return principal
        now = self._find(principal.digest)
        if now.tenant != principal.tenant:
            raise UnauthenticatedError(
                "the token has moved to another tenant. Send the request again."
            )
        return replace(now, traceparent=principal.traceparent, holds=principal.holds)

    def check_stored_grants(self, tenant: str, tool: pb.Tool) -> None:
        """Raises unless some token of the tenant may still give this tool all of its grants."""
        refusal = None
        for principal in self._of_tenant(tenant):
            try:
                return principal.check_grants(tool.grants)
            except PermissionDeniedError as error:
                refusal = error
        raise FailedPreconditionError(
            f'the tool "{tool.name}" has lost a grant: the operator no longer allows it. '
            f"{refusal or ''}"
        )

    def mountable(self, tenant: str) -> list[str]:
        """The folders that some token of the tenant may mount."""
        return [folder for each in self._of_tenant(tenant) for folder in each.mounts]

    def _of_tenant(self, tenant: str) -> list[Principal]:
        principals = [self._anonymous] if self._anonymous else self._principals.values()
        return [each for each in principals if each.tenant == tenant]

    async def watch(self) -> None:
        """Reload the token file when it changes. A broken or missing file changes nothing."""
        while path := self._settings.tokens:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(ToolcellError):
                text = await asyncio.to_thread(read_bytes, path)
                # An empty file is one that an editor is halfway through saving.
                if text and text != self._text:
                    self._text = text
                    self._reload()

    def _reload(self) -> None:
        try:
            self._load()
            log.info("read %d tokens", len(self._principals))
        except ToolcellError as error:
            log.error("kept the earlier tokens: %s", error)

    def _find(self, digest: bytes) -> Principal:
        found = self._principals.get(digest[:_KEY_SIZE])
        if not (found and hmac.compare_digest(found.digest, digest)):
            raise UnauthenticatedError("this server does not know that token. Ask its operator.")
        return found

    def _load(self) -> None:
        settings = self._settings
        assert settings.tokens
        tokens, limits = token_file.parse(self._text, settings.tokens)
        tenants = dict.fromkeys(token.tenant for token in tokens.values())
        for tenant in tenants:
            if tenant not in self.quotas:
                self.quotas[tenant] = Quota(tenant, settings, self._all_tenants)
            self.quotas[tenant].set_limits(limits.get(tenant, token_file.Tenant()), len(tenants))
        for tenant in limits.keys() - tenants.keys():
            log.warning("[tenants.%s] in %s has no token", tenant, settings.tokens)
        principals = [self._principal(name, token) for name, token in tokens.items()]
        self._principals = {each.digest[:_KEY_SIZE]: each for each in principals}

    def _principal(self, name: str, token: token_file.Token) -> Principal:
        return Principal(
            token.tenant,
            token=name,
            digest=bytes.fromhex(token.sha256),
            scopes=cast("frozenset[token_file.Scope]", frozenset(token.scopes)),
            network=_rules(token.network),
            secrets=token.secrets,
            tools=("*",),  # Safe: with the scope "call", it could call any tool itself.
            mounts=token.mounts,
            quota=self.quotas[token.tenant],
        )


def _rules(hosts: tuple[str, ...]) -> tuple[HostRule, ...]:
    return tuple(HostRule.parse(host, "network") for host in hosts)
