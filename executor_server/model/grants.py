"""What a program may reach outside its cell."""

import re

import msgspec

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..config.hosts import HostRule
from .mounts import Mount, read_mounts
from .names import check_tool_name

MAX_ENTRIES = 256
SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


class Grants(msgspec.Struct, frozen=True, cache_hash=True):
    network: tuple[HostRule, ...] = ()
    secrets: tuple[str, ...] = ()
    tools: frozenset[str] = frozenset()
    mounts: tuple[Mount, ...] = ()
    may_mount_anything: bool = False  # For a tool in the operator's own folder.


NOTHING = Grants()


def read_grants(asked: pb.Grants) -> Grants:
    if not asked.ByteSize():
        return NOTHING
    for field, entries in asked.ListFields():
        if len(entries) > MAX_ENTRIES:
            raise InvalidArgumentError(f"`{field.name}` has more than {MAX_ENTRIES} entries.")
    if not all(map(SECRET_NAME.fullmatch, asked.secrets)):
        # The entry is not repeated, since it may be the secret itself.
        raise InvalidArgumentError(
            'secrets: give the names of the server\'s secrets, such as "API_KEY", not their values.'
        )
    return Grants(
        tuple(HostRule.parse(host, "network") for host in asked.network),
        tuple(sorted(set(asked.secrets))),
        frozenset(map(check_tool_name, asked.tools)),
        read_mounts(asked.mounts),
    )
