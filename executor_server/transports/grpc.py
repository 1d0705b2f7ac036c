"""The gRPC transport, with standard health checking and reflection."""

import os
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from toolcell import UnavailableError
from toolcell._shared.contract import SERVICE

from ..config.settings import Settings
from ..service.service import Service
from .grpc_methods import Method
from .grpc_strangers import StrangerGuard

_MAX_PENDING = 100_000
_OPTIONS = (
    # gRPC hands us calls one at a time. Past 1,000 that wait, or after 30 s, it would drop them as
    # CANCELLED, with no reason. The pool's own refusal says what happened and what to do.
    ("grpc.server.max_pending_requests", _MAX_PENDING),
    ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING),
    ("grpc.server_max_unrequested_time_in_server", 3600),
    # A caller that vanished would otherwise hold its session or batch for up to two hours.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default, a client's third keepalive ping during a quiet call ends its connection.
    ("grpc.http2.max_ping_strikes", 0),
    # gRPC buffers this much of a request that we have not asked for yet. Probing would raise it to
    # megabytes, for every waiting call and for those of strangers.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 128 << 10),
    ("grpc.http2.max_frame_size", 1 << 20),
    ("grpc.enable_channelz", 0),  # Nothing serves these statistics.
)


def _operations(service: Service) -> dict[str, Callable[..., Any]]:
    """The handler of each method in toolcell.proto. It takes the principal and the request."""
    return {
        "Execute": service.execute,
        "Run": service.run,
        "Call": service.call,
        "Stream": service.stream,
        "Batch": service.batch,
        "BatchStream": service.batch_stream,
        "Session": service.session,
        "Submit": service.submit,
        "Wait": service.wait,
        "Cancel": service.cancel,
        "GetCall": service.get_call,
        "ListCalls": service.list_calls,
        "AttachSession": service.attach_session,
        "GetSession": service.get_session,
        "ListSessions": service.list_sessions,
        "DeleteSession": service.delete_session,
        "RunStep": service.run_step,
        "InterruptSession": service.interrupt_session,
        "InstallPackages": service.install_packages,
        "UploadFile": service.upload_file,
        "DownloadFile": service.download_file,
        "ListFiles": service.list_files,
        "DeleteFile": service.delete_file,
        "RegisterTool": service.register_tool,
        "RegisterToolWithProgress": service.register_tool_with_progress,
        "GetTool": service.get_tool,
        "ListTools": service.list_tools,
        "DeleteTool": service.delete_tool,
        "ListToolVersions": service.list_tool_versions,
        "RollbackTool": service.rollback_tool,
        "ListRuntimes": service.list_runtimes,
        "RegisterRuntime": service.register_runtime,
        "DeleteRuntime": service.delete_runtime,
    }


class GrpcTransport:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._server = grpc.aio.server(
            options=[
                *_OPTIONS,
                ("grpc.max_receive_message_length", min(settings.largest_request, 2**31 - 1)),
                ("grpc.so_reuseport", int(bool(settings.worker_group))),
            ]
        )
        operations = _operations(service)
        handlers = {
            method.name: Method(service, settings, method, operations[method.name]).handler()
            for method in SERVICE.methods
        }
        generic = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)
        self._server.add_generic_rpc_handlers([generic])
        self._readiness, self._credentials = service.readiness, _credentials(settings)
        group = settings.worker_group
        self._worker_address = group and settings.worker_address(group.index)
        self._health = health.aio.HealthServicer()
        public: Any = StrangerGuard(self._server, service) if settings.tokens else self._server
        health_pb2_grpc.add_HealthServicer_to_server(self._health, public)
        names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(  # type: ignore[no-untyped-call]
            reflection.aio.ReflectionServicer(names), public
        )

    async def start(self, address: str) -> str:
        """Listen, and return the address with its real port."""
        mask = os.umask(0o077)  # A Unix socket is for its owner alone.
        try:
            if self._credentials:
                port = self._server.add_secure_port(address, self._credentials)
            else:
                port = self._server.add_insecure_port(address)
            if self._worker_address:
                self._server.add_insecure_port(self._worker_address)
            await self._set_health(self._readiness.problem is None)
            self._readiness.listeners.append(self._set_health)
            await self._server.start()
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {address}. Change --listen.") from None
        finally:
            os.umask(mask)
        return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and wait for those that are running."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    async def _set_health(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", SERVICE.full_name):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=bool(client_ca))
