"""A warm parent, in a cell with namespaces, whose children's `connect` calls are intercepted."""

import _thread

from ..link import Link
from ..notification import receive_listener, send_listener
from ..processes import WarmParent
from .connects import install_filter
from .entrance import Entrance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class InterceptedParent(WarmParent):
    own_tasks = 2  # The supervisor has a second thread.

    def __init__(self, entrance: Entrance, link: Link, *arguments: "Any") -> None:
        self._entrance = entrance
        super().__init__(link, *arguments)

    def _confine(self, seccomp: bytes) -> None:
        super()._confine(seccomp)
        send_listener(install_filter())

    def _await_ready(self) -> bool:
        if (listener := receive_listener(self._control)) is None:
            return False
        _thread.start_new_thread(self._entrance.serve, (listener,))
        return super()._await_ready()
