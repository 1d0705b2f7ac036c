"""What a client and a server agree on, beside the proto."""

from ..v1 import toolcell_pb2 as pb

DEFAULT_ADDRESS = "127.0.0.1:50051"
SERVICE = pb.DESCRIPTOR.services_by_name["ToolService"]
# In the trailers of a failure that the service described, as against one of gRPC's own.
FROM_SERVICE = ("toolcell-error", "1")
