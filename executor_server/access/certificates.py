"""The server's TLS files, checked at start, since gRPC would only say that it cannot listen."""

import ssl

from toolcell import InvalidArgumentError

from ..config.documents import read_bytes
from ..config.settings import Settings


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    certificate, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (certificate or key or client_ca):
        return None
    if not (certificate and key):
        raise InvalidArgumentError("TLS needs both tls_cert and tls_key.")
    for path in filter(None, (certificate, key, client_ca)):
        read_bytes(path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password=b"")
    except ssl.SSLError as error:
        problem = "must be a PEM certificate and its key, with no passphrase"
        if error.reason == "KEY_VALUES_MISMATCH":
            problem = "do not belong together"
        raise InvalidArgumentError(f"tls_cert {certificate} and tls_key {key} {problem}.") from None
    if client_ca:
        try:
            context.load_verify_locations(client_ca)
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"tls_client_ca {client_ca} has no PEM certificate."
            ) from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context
