"""How a tool's granted connections reach the supervisor, and which of them cannot."""

import _socket
import _thread
import os

from .. import wire
from ..forwarder import Listener
from ..notification import Notification
from .connects import Target, can_intercept, read_target
from .sockets import new_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Inbox:
    """Passes connections from another thread to the one that supervises their call."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.waiting: list[tuple[Notification | _socket.socket, Target]] = []
        self.not_granted: list[Target] = []

    def add(self, connection: Notification | _socket.socket, target: Target) -> None:
        self.waiting.append((connection, target))
        os.eventfd_write(self.fd, 1)


class Address(Listener):
    number = wire.TCP_PORT

    def __init__(self, target: Target) -> None:
        self._socket = new_socket(_socket.AF_INET6 if ":" in target[0] else _socket.AF_INET)
        self._socket.bind(target)
        self._socket.listen(256)
        self._socket.setblocking(False)
        self.target, self.fd = target, self._socket.fileno()


class Entrance:
    def __init__(self, settings: "dict[str, Any]", is_confined: bool) -> None:
        """Call this before the warm parent starts, since it adds to that one's environment."""
        hosts: dict[Target, str] = settings["tcp"]
        self.is_confined = is_confined
        self.intercepts = is_confined or (not settings.get("gvisor") and can_intercept())
        self.busy = _thread.allocate_lock()  # Held while a system call is looked at.
        self.inbox = Inbox()
        # By the caller's thread. Lanes replace it, since each has an inbox of its own.
        self.find_inbox: Callable[[int], Inbox | None] = lambda _: self.inbox
        self._own = {("127.0.0.1", port) for port in settings["ports"].values()}
        self._routed = hosts.keys() - self._own
        self.addresses = [] if self.intercepts else _listen(self._routed)
        if not self.intercepts:
            self._routed = {address.target for address in self.addresses}
        self.misses = [
            (wire.OWN_PORT if target in self._own else wire.NO_ROUTE, target)
            for target in sorted(hosts.keys() - self._routed)
        ]
        # A runtime that takes sockets through the proxy leaves these alone.
        direct = {f"{host}:{at[1]}" for at in self._routed for host in (at[0], hosts[at])}
        direct |= {f"localhost:{port}" for host, port in self._routed if host == "127.0.0.1"}
        settings["env"]["TOOLCELL_TCP"] = ",".join(sorted(direct))

    def claim(self, call: Notification) -> bool:
        """Whether another thread will answer this `connect`."""
        try:
            target, inbox = read_target(call), self.find_inbox(call.thread)
            call.check_waiting()
        except OSError:
            return False
        if not (target and inbox):
            return False
        if target in self._routed:
            inbox.add(call, target)
        elif target not in self._own and target not in inbox.not_granted:
            inbox.not_granted = [*inbox.not_granted[-4:], target]
        return target in self._routed

    def serve(self, listener: int) -> None:
        """For a cell with a network namespace, where any other `connect` may go ahead."""
        while True:
            try:
                call = Notification(listener)
            except (FileNotFoundError, InterruptedError):  # The caller was interrupted or killed.
                continue
            with self.busy:
                if not self.claim(call):
                    call.try_to_answer(None)


def _listen(targets: set[Target]) -> list[Address]:
    addresses = []
    for target in targets:
        if target[0] == "::1" or target[0].startswith("127."):
            try:  # noqa: SIM105
                addresses.append(Address(target))
            except OSError:  # There is no IPv6, or the port is a privileged one.
                pass
    return addresses
