"""A loopback HTTP/1.1 proxy that adds latency, records requests and injects faults.

Each connection has a thread. Response bodies move between the sockets by splice(2), so that the
proxy takes little CPU time from what is measured.
"""

import fcntl
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from io import BufferedReader
from socketserver import BaseRequestHandler, ThreadingTCPServer

PIPE_BYTES = 1 << 20


class Fault(Enum):
    # The request is not forwarded, and the connection is reset.
    RESET = auto()
    # The request is forwarded, and the connection is reset instead of the response.
    LOST_REPLY = auto()
    # The connection is closed after half of the response body, or of its first chunk.
    SHORT_BODY = auto()


@dataclass(frozen=True)
class ErrorResponse:
    """An S3 error that the proxy returns without forwarding the request."""

    status: int
    code: str

    def encode(self, method: str) -> bytes:
        body = f"<Error><Code>{self.code}</Code><Message>injected</Message></Error>"
        head = f"HTTP/1.1 {self.status} Injected\r\ncontent-length: {len(body)}\r\n\r\n"
        return (head if method == "HEAD" else head + body).encode()


@dataclass
class Request:
    method: str
    # The path and query, percent-encoded.
    target: str
    # The names are in lower case.
    headers: dict[str, str]
    body: bytes
    # The position in `Proxy.requests`.
    index: int = 0
    fault: Fault | ErrorResponse | None = None
    # The upstream server's status, or 0 if the request was not forwarded.
    status: int = 0
    response_bytes: int = 0


def _read_head(reader: BufferedReader) -> tuple[str, dict[str, str]]:
    """The start line and headers of a message."""
    lines = []
    while (line := reader.readline()) != b"\r\n":
        if not line:
            raise ConnectionError("the connection was closed before the end of the headers")
        lines.append(line.decode("latin-1").rstrip())
    fields = (line.partition(":") for line in lines[1:])
    return lines[0], {name.lower(): value.strip() for name, _, value in fields}


def _encode_head(start_line: str, headers: dict[str, str]) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{start_line}\r\n{fields}\r\n".encode("latin-1")


class _Connection(BaseRequestHandler):
    """One client connection and its upstream connection."""

    server: "Proxy"

    def handle(self) -> None:
        self.client: socket.socket = self.request
        self.pipe = os.pipe()
        try:
            with (
                suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", self.server.upstream_port)) as self.upstream,
                self.client.makefile("rb") as self.requests,
                self.upstream.makefile("rb") as self.responses,
            ):
                fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
                for each in (self.client, self.upstream):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self.serve_request(self.read_request()):
                    pass
        finally:
            self.client.close()
            for descriptor in self.pipe:
                os.close(descriptor)

    def read_request(self) -> Request:
        start_line, headers = _read_head(self.requests)
        if "transfer-encoding" in headers or "expect" in headers:
            raise NotImplementedError(f"{start_line}: Transfer-Encoding or Expect in a request")
        length = int(headers.get("content-length", 0))
        body = self.requests.read(length)
        if len(body) < length:
            raise ConnectionError(f"the request body has {len(body)} of {length} bytes")
        method, target, _ = start_line.split()
        return Request(method, target, headers, body)

    def serve_request(self, request: Request) -> bool:
        """Returns whether the connection stays open."""
        proxy = self.server
        with proxy.lock:
            request.index = len(proxy.requests)
            proxy.requests.append(request)
        proxy.before_forwarding(request)
        time.sleep(proxy.latency_seconds)
        if isinstance(request.fault, ErrorResponse):
            self.client.sendall(request.fault.encode(request.method))
            return True
        if request.fault is not Fault.RESET:
            start_line = f"{request.method} {request.target} HTTP/1.1"
            self.upstream.sendall(_encode_head(start_line, request.headers) + request.body)
            status_line, headers = _read_head(self.responses)
            request.status = int(status_line.split()[1])
            proxy.after_forwarding(request)
        if request.fault in (Fault.RESET, Fault.LOST_REPLY):
            self.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        self.client.sendall(_encode_head(status_line, headers))
        if request.method != "HEAD":
            self.copy_body(request, headers)
        return request.fault is None and headers.get("connection") != "close"

    def copy_body(self, request: Request, headers: dict[str, str]) -> None:
        if "transfer-encoding" not in headers:
            self.copy_bytes(request, int(headers.get("content-length", 0)))
            return
        while size_line := self.responses.readline():
            self.client.sendall(size_line)
            size = int(size_line, 16)
            self.copy_bytes(request, size + len(b"\r\n"))
            if not size or request.fault is Fault.SHORT_BODY:
                return

    def copy_bytes(self, request: Request, count: int) -> None:
        if request.fault is Fault.SHORT_BODY:
            count //= 2
        request.response_bytes += count
        # Empties the reader's buffer, if `count` is larger. The rest is still in the socket.
        buffered = self.responses.read1(min(count, PIPE_BYTES))
        self.client.sendall(buffered)
        count -= len(buffered)
        while count:
            piped = os.splice(self.upstream.fileno(), self.pipe[1], min(count, PIPE_BYTES))
            if not piped:
                raise ConnectionError(f"the response body lacks {count} bytes")
            count -= piped
            while piped:
                piped -= os.splice(self.pipe[0], self.client.fileno(), piped)


class Proxy(ThreadingTCPServer):
    """Forwards to `upstream_port` from a free port, for the duration of a `with` block.

    The two hooks run on the connection's thread. `before_forwarding` may change the request's
    headers and set its `fault`. `after_forwarding` runs when the upstream server has answered and
    the client has not seen the answer.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream_port: int, latency_seconds: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port = upstream_port
        self.latency_seconds = latency_seconds
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset(self) -> None:
        """Removes the hooks and the recorded requests."""
        self.requests: list[Request] = []
        self.before_forwarding: Callable[[Request], object] = lambda request: None
        self.after_forwarding: Callable[[Request], object] = lambda request: None

    def count_response_bytes(self) -> int:
        return sum(request.response_bytes for request in self.requests)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()
