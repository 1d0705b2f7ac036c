"""What a client sends to identify itself: a token, a certificate, and the trace context."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import grpc

from .._shared.errors import InvalidArgumentError

Metadata = tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Paths of PEM files. `ca` is needed for a private CA; `cert` and `key` for mutual TLS."""

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


def channel_credentials(tls: Tls | bool) -> grpc.ChannelCredentials | None:
    if not isinstance(tls, Tls | bool):
        raise InvalidArgumentError('tls must be True, or such as Tls(ca="ca.pem").')
    if not isinstance(tls, Tls):
        return grpc.ssl_channel_credentials() if tls else None
    if bool(tls.cert) != bool(tls.key):
        raise InvalidArgumentError("mutual TLS needs both the client's certificate and its key.")
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        files = [Path(path).read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert)]
        if tls.ca:
            context.load_verify_locations(tls.ca)
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password=b"")
    except ssl.SSLError:
        raise InvalidArgumentError(
            f"{tls} must name PEM certificates, and the key of `cert` with no passphrase."
        ) from None
    except OSError as error:
        raise InvalidArgumentError(
            f"tls: cannot read {error.filename}: {error.strerror}."
        ) from None
    return grpc.ssl_channel_credentials(*files)


def token_metadata(token: str | None) -> Metadata:
    if token is None:
        return ()
    if not re.fullmatch(r"[!-~]{1,4096}", token.strip()):
        raise InvalidArgumentError(
            "the token must be 1 to 4,096 printable ASCII characters, with no spaces."
        )
    return (("authorization", f"Bearer {token.strip()}"),)


def trace_metadata() -> Metadata:
    """An app that has not loaded OpenTelemetry has no span, and pays nothing here."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not (span := trace.get_current_span().get_span_context()).is_valid:
        return ()
    return (("traceparent", f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"),)
