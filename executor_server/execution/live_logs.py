"""A running call's logs, held until the caller is ready for them."""

import codecs
from collections.abc import Callable, Iterator

from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit import wire
from ..model.secrets import NO_MASK, Mask


class _Stream:
    def __init__(self) -> None:
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.unread = bytearray()
        self.held_back = ""
        self.received = 0
        self.repeated = 0  # How many of the next bytes were received already.
        self.sent = 0


class LiveLogs:
    """Only the head of each log passes through here, so a slow reader costs no more than that."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._streams = {wire.STDOUT: _Stream(), wire.STDERR: _Stream()}
        self._head, self._mask = 0, NO_MASK

    def begin(self, limit: int, mask: Mask) -> None:
        self._head, self._mask = limit // 2, mask

    def start_again(self) -> None:
        """The program runs a second time, and the caller must not see its output twice."""
        for stream in self._streams.values():
            stream.repeated = stream.received

    def tap(self, channel: int, data: bytes) -> bool:
        if (stream := self._streams.get(channel)) and stream.received < self._head:
            data, stream.repeated = data[stream.repeated :], max(0, stream.repeated - len(data))
            stream.unread += data[: self._head - stream.received]
            stream.received += len(data)
            self._wake()
        return False

    def take(self) -> Iterator[pb.Log]:
        for channel, stream in self._streams.items():
            text = stream.held_back + stream.decoder.decode(stream.unread)
            stream.unread.clear()
            end = self._mask.safe_prefix_length(text)
            text, stream.held_back = self._mask.text(text[:end]), text[end:]
            if text:
                stream.sent += len(text)
                yield pb.Log(is_stderr=channel == wire.STDERR, text=text)

    def rest(self, result: pb.Result) -> Iterator[pb.Log]:
        for channel, whole in ((wire.STDOUT, result.stdout), (wire.STDERR, result.stderr)):
            if text := whole[self._streams[channel].sent :]:
                yield pb.Log(is_stderr=channel == wire.STDERR, text=text)
