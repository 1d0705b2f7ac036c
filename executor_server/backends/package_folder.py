"""A session's own /cell/packages on the host, whose content can be replaced while it runs."""

import os
import secrets
import shutil
import threading
from pathlib import Path

from toolcell import UnavailableError


class PackageFolder:
    """Only the server writes here. Its methods block, so call them in a thread."""

    def __init__(self, parent: Path) -> None:
        # On `confined`, a tool can check whether any path exists, so the name must be unguessable.
        self.path = parent / secrets.token_hex(8)
        self.path.mkdir()
        self.path.chmod(0o755)
        self._changing = threading.Lock()

    def fill(self, source: Path) -> None:
        """The new files are made ready first, so a failure leaves the old ones in place."""
        with self._changing:
            if not self.path.exists():
                raise UnavailableError("the session ended while its packages were being added.")
            draft = self.path.with_name(secrets.token_hex(8))
            draft.mkdir(0o700)
            try:
                link_tree(source, draft / "new")
                (draft / "old").mkdir()
                for entry in list(self.path.iterdir()):
                    entry.rename(draft / "old" / entry.name)
                for entry in list((draft / "new").iterdir()):
                    entry.rename(self.path / entry.name)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def remove(self) -> None:
        with self._changing:
            shutil.rmtree(self.path, ignore_errors=True)


def link_tree(source: Path, target: Path) -> None:
    """Copy a folder, with hard links where the file system allows them."""
    shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)
    target.chmod(0o755)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
