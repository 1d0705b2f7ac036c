"""Constants of the protocol that are not in the proto file."""

from ..v1 import toolcell_pb2 as pb

DEFAULT_ADDRESS = "127.0.0.1:50051"
SERVICE = pb.DESCRIPTOR.services_by_name["ToolService"]
# Trailing metadata that marks an error as raised by the service, and not by gRPC or a proxy.
FROM_SERVICE = ("toolcell-error", "1")
# Metadata that announces the size of a request above LARGE_REQUEST bytes.
SIZE_HEADER = "toolcell-size"
LARGE_REQUEST = 128 << 10
# Metadata that names the session of a request, for a load balancer.
SESSION_HEADER = "toolcell-session"
FILE_CHUNK = 1 << 20  # The most content in one FileChunk.
# The whole message of the one UNAVAILABLE after which it is safe to send a step again.
NOT_BEGUN = "the server is stopping, and did not begin this request. Send it again."
