"""Checks, as the tools' user, that a cell got the folders that the server approved."""

import os

from .link import CellError


def check(binds: list[tuple[str, str, tuple[int, int] | None, bool]], mounted: bool) -> list[int]:
    """Returns descriptors of the folders. Unless they are `mounted`, Landlock protects them."""
    opened = []
    for target, source, identity, is_submount in binds:
        if not is_submount and not os.access(target, os.R_OK | os.X_OK):
            above = "" if mounted else ", and o+x on the folders above it"
            raise CellError(
                f'mounts: tools run as a user without privileges, which cannot read "{source}". '
                f"Use chmod -R o+rX on it{above}."
            )
        try:
            fd = os.open(target, os.O_PATH)
        except PermissionError:  # A sub-mount that no tool can reach.
            continue
        opened.append(fd)
        if not identity:  # gVisor has inode numbers of its own, and tells no mount's flags.
            continue
        status = os.fstat(fd)
        if identity != (status.st_dev, status.st_ino):
            raise CellError(
                f'mounts: the sandbox got another folder than the server\'s "{source}". Either it '
                "was replaced just now, or a Docker engine sees something else at that path."
            )
        if mounted and not os.fstatvfs(fd).f_flag & os.ST_RDONLY:
            raise CellError(f'mounts: this host did not make "{source}" read-only.')
    return opened
