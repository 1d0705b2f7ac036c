"""The upstreams of every tenant."""

import asyncio
import logging
import re

from toolcell import InvalidArgumentError
from toolcell._shared.signatures import code_names

from ....config.settings import Settings
from ....config.upstreams import read_upstreams
from ....model.secrets import Mask
from .upstream import Upstream


class Upstreams:
    """Each tenant has its own connections, since an upstream may keep state for each."""

    def __init__(self, settings: Settings) -> None:
        configs = read_upstreams(settings.upstream) if settings.upstream else {}
        # A dot would end the name, and a function's name must be ASCII.
        flat = [re.sub(r"\W", "_", name, flags=re.ASCII)[:60] for name in configs]
        self._configs = dict(zip(code_names(flat).values(), configs.values(), strict=False))
        if len(self._configs) < len(configs):
            raise InvalidArgumentError(
                f"two servers in {settings.upstream} would have the same name in code. Give each "
                'a name of its own, in letters, digits and "_".'
            )
        # One upstream may come by another's, as a file server does by reading mcp.json.
        self.mask = Mask(secret for config in configs.values() for secret in config.credentials)
        self._by_tenant: dict[str, dict[str, Upstream]] = {}
        if configs:  # These would log URLs, and a traceback for each line that is not JSON.
            logging.getLogger("mcp.client").setLevel(logging.CRITICAL)

    def of(self, tenant: str) -> dict[str, Upstream]:
        """They start at the first use."""
        if tenant not in self._by_tenant:
            self._by_tenant[tenant] = {
                name: Upstream(name, config, self.mask) for name, config in self._configs.items()
            }
        return self._by_tenant[tenant]

    async def close(self) -> None:
        await asyncio.gather(
            *(it.close() for own in self._by_tenant.values() for it in own.values())
        )
