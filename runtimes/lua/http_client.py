"""The requests of Lua's `http`. Every one goes through the cell's proxy."""

import json
import os
import signal
import socket
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import SplitResult, quote, unquote_to_bytes, urljoin, urlsplit

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 20
# What fetch, curl and requests keep from another origin.
_FOR_ONE_ORIGIN = ("authorization", "cookie", "host", "proxy-authorization")
_URL_MARKS = "!#$%&'()*+,/:;=?@[]~"


class HttpError(Exception):
    """There is no response. The message is for the tool."""


def request(description: bytes, body: bytes) -> tuple[int, bytes, bytes, bytes]:
    """Returns the status, the headers as JSON, the body and the final URL."""
    asked = json.loads(description.decode(errors="replace"))
    timeout = asked.get("timeout", 0)

    def give_up(*_: object) -> None:
        raise HttpError(f"timed out after {timeout} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        return _follow(asked["method"], asked["url"], asked["headers"], body)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _follow(
    method: str, address: str, headers: dict[str, str], body: bytes
) -> tuple[int, bytes, bytes, bytes]:
    for _ in range(_MAX_REDIRECTS + 1):
        url = urlsplit(address)
        origin = _origin(url)
        try:
            response, content = _exchange(method, url, headers, body)
        except (OSError, HTTPException) as error:
            raise HttpError(f"the request to {url.hostname} failed: {error}") from None
        status, location = response.status, response.getheader("location")
        if status not in _REDIRECTS or not location:
            received = {name.lower(): response.getheader(name) for name in response.headers}
            return status, json.dumps(received).encode(), content, address.encode()
        address = urljoin(address, quote(location, _URL_MARKS, "latin-1"))
        if _origin(urlsplit(address)) != origin:
            headers = {name: text for name, text in headers.items() if name not in _FOR_ONE_ORIGIN}
        if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
            method, body = "GET", b""
            headers = {n: text for n, text in headers.items() if not n.startswith("content-")}
    raise HttpError(f"more than {_MAX_REDIRECTS} redirects")


def _origin(url: SplitResult) -> tuple[str, str, int]:
    if url.scheme not in _PORTS or not url.hostname:
        raise HttpError(f"{url.geturl()[:200]!r} is not an http:// or https:// URL")
    return url.scheme, url.hostname.encode("idna").decode(), url.port or _PORTS[url.scheme]


def _exchange(
    method: str, url: SplitResult, headers: dict[str, str], body: bytes
) -> tuple[HTTPResponse, bytes]:
    scheme, host, port = _origin(url)
    proxy = urlsplit(os.environ.get(f"{scheme}_proxy", ""))
    if not proxy.hostname:
        raise HttpError(f"this tool has no network. List {host} in `network`.")
    name = f"[{host}]" if ":" in host else host
    authority = name if port == _PORTS[scheme] else f"{name}:{port}"
    target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), _URL_MARKS)
    sent = {"host": authority, "user-agent": "toolcell", "accept": "*/*"}
    if url.username is not None:
        pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        sent["authorization"] = f"Basic {b64encode(pair).decode()}"
    with closing(HTTPConnection(proxy.hostname, proxy.port)) as connection:
        connection.connect()
        if scheme == "https":
            connection.sock = _tunnel(connection.sock, host, f"{name}:{port}")
        else:
            target = f"http://{authority}{target}"
        encoded = {key: text.encode() for key, text in (sent | headers).items()}
        with suppress(ConnectionError):  # A refusal may come before the whole body has gone.
            connection.request(method, target, body or None, encoded)
        response = connection.getresponse()
        if scheme == "http" and response.status >= 400 and response.reason.startswith("toolcell:"):
            raise HttpError(response.reason)
        return response, response.read()


def _tunnel(proxy: socket.socket, host: str, authority: str) -> ssl.SSLSocket:
    target = quote(authority, ":[]")
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    with HTTPResponse(proxy, method="CONNECT") as answer:
        answer.begin()
        if answer.status != 200:
            raise HttpError(answer.reason)
    return ssl.create_default_context().wrap_socket(proxy, server_hostname=host)
