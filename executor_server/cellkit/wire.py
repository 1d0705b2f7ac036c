"""The frames that the server and a cell's supervisor exchange over their one stream.

A frame is a channel number, a length, and that many bytes. Both ends ship together, so this is
not a public protocol. The server trusts nothing in it.
"""

import struct

HEADER = struct.Struct("<BI")
MAX_PAYLOAD = 1 << 18

# Channels. FILES carries the content of the file that CONTROL last named.
CONTROL, REQUEST, RESULT, STDIN, STDOUT, STDERR, FILES, TUNNELS, IMPORTS, LANES = range(10)

# A CONTROL payload is one of these letters and its arguments. "Down" is from the server to the
# supervisor, and "up" is the other way.
START = b"S"  # Down: the cell's settings, marshalled.
LIMITS = b"L"  # Down: CALL_LIMITS. It is a job's first frame.
FILE = b"F"  # Down: marshalled (path, link, executable). Up: a name.
RUN = b"R"  # Down. The request follows.
BUSY = b"b"  # RUN's argument if calls are short of cells or cores.
KILL = b"K"  # Down.
INTERRUPT = b"I"  # Down: send SIGINT to the running step.
LEFT = b"l"  # Up: a file that stays in the session, or nothing if there are too many to list.
WORK_REMOVED = b"w"  # Up: the step removed the working directory, which has been made again.
FILE_REQUEST = b"O"  # Down, between steps: an operation of SessionFiles, marshalled.
FILE_REPLY = b"o"  # Up: a byte of errno, and the answer.
CLOSE = b"E"  # Down, between two steps: end the session, and clean up as after a call.
STOP, CONTINUE = b"P", b"C"  # Down: pause the running tool, and resume it.
USAGE = b"u"  # Up: USAGE_REPORT, while a job lasts beyond its first tick.
READY = b"r"  # Up: a child is waiting. The first time, with BASELINE.
ENDED = b"e"  # Up: END_REPORT.
FAILED = b"f"  # Up: why the cell cannot go on.

# Python versions differ between the two ends; every one of them reads this.
MARSHAL_VERSION = 4

# Memory, processes and scratch space; CPU seconds; bytes of each log, of the result and of files
# out; whether stdout is the result; whether it is a step of a session.
CALL_LIMITS = struct.Struct("<QQQdQQQ??")
# Microseconds on a core and waiting for one, the memory in use, and whether it wants a core now.
USAGE_REPORT = struct.Struct("<QQQ?")
# The memory and the tasks that the idle cell uses, and the private memory of its parent.
BASELINE = struct.Struct("<QQQ")
# Verdict, wait status, CPU seconds, peak memory, bytes cut from stdout and from stderr.
END_REPORT = struct.Struct("<BidQQQ")
# Mode, size, time of change, CRC-32, and the lengths of the path and link target that follow.
FILE_ENTRY = struct.Struct("<IQdIHH")

EXITED, KILLED, OVER_CPU, OVER_MEMORY, OVER_PROCESSES, OVER_RESULT, OVER_FILES = range(7)
# A session lives on after these: its step replied, or could not be given its files.
PAUSED, NOT_STAGED = 7, 8
# Only where scratch space is a plain folder, so that writes to it do not fail.
OVER_SCRATCH = 9

# A child writes this in place of exiting with code 0, which is slower.
DONE = b"done\n"
# What asks a parent for a child. The second says that it has no time to warm up.
FORK, FORK_IN_A_HURRY = b"f", b"h"

MAX_FILES = 10_000
MAX_SESSION_FILES = 3 * MAX_FILES
MAX_PATH = 1024
FILE_PIECE = 100_000  # The most content in one FILE_REQUEST or FILE_REPLY.
MAX_IMPORTS = 1 << 14  # The bytes of a child's report of the libraries that it loaded.

# A TUNNELS payload is a connection's number, one of these words, and its data. Empty data is the
# end of the tool's half. OPEN has the port, and CREDIT a part of the window, as numbers in ASCII.
TUNNEL = struct.Struct("<IB")
TUNNEL_OPEN, TUNNEL_DATA, TUNNEL_CREDIT, TUNNEL_CLOSE, TUNNEL_MISSED = range(5)
TUNNEL_WINDOW = 1 << 17
MAX_TUNNELS = 32
PROXY_PORT = 3128
TOOLS_PORT = 3129
SESSION_PORT = 3130

# A granted TCP connection opens with TCP_PORT, an address and a port. The server confirms it with a
# CREDIT, and ends its own half with empty data. MISSED has a reason, an address and a port.
TCP_PORT = 0
FIRST_TCP = 1 << 31  # Their numbers start here.
MAX_TCP = 100
TCP_TAIL = 6 * TUNNEL_WINDOW  # What may be sent beyond the window, just before CLOSE.
NOT_GRANTED, NO_ROUTE, OWN_PORT, TOO_MANY = b"g", b"r", b"o", b"m"

# A LANES payload is a lane's number, one of these words, and its data, which is a part of that
# lane's own stream of frames. COUNT comes up once, with the number of lanes in place of a lane's.
# The supervisor answers CLOSE when the lane can be opened again.
LANE = struct.Struct("<BB")
LANE_COUNT, LANE_OPEN, LANE_DATA, LANE_CLOSE, LANE_PAUSE, LANE_RESUME = range(6)
LANE_PIECE = 1 << 16

# The seccomp filter shields every id below this. The supervisor and all the threads of the parent
# have such ids, and no process of a tool does: the kernel does not reuse ids below 300.
SHIELDED_IDS = 64


class ProtocolError(Exception):
    """The other end broke the framing."""


def frame(channel: int, payload: bytes) -> bytes:
    return HEADER.pack(channel, len(payload)) + payload


def frames(
    channel: int, data: bytes | bytearray, size: int = MAX_PAYLOAD
) -> list[bytes | memoryview]:
    """Data of any length as the pieces of frames. Long data is not copied."""
    if len(data) <= size:
        return [HEADER.pack(channel, len(data)) + data] if data else []
    pieces: list[bytes | memoryview] = []
    view = memoryview(data)
    for start in range(0, len(view), size):
        chunk = view[start : start + size]
        pieces += (HEADER.pack(channel, len(chunk)), chunk)
    return pieces


def tool_reply(kind: str, body: bytes) -> bytes:
    """The answer to a request that a tool sent to TOOLS_PORT."""
    return b"%s %d\n%s" % (kind.encode(), len(body), body)


class FrameReader:
    """Turns the bytes of a stream, however they were split, back into frames."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        if self._rest:
            data = self._rest + data
        whole = []
        offset = 0
        while (start := offset + HEADER.size) <= len(data):
            channel, length = HEADER.unpack_from(data, offset)
            if length > MAX_PAYLOAD:
                raise ProtocolError(f"a frame of {length} bytes")
            if start + length > len(data):
                break
            offset = start + length
            whole.append((channel, data[start:offset]))
        self._rest = data[offset:]
        return whole
