"""An HTTP server on the loopback address, with routes, a log of requests and injected failures."""

import json
import re
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A body that is not bytes is sent as JSON. `cut_at` hangs up after that many of its bytes."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None


HANG_UP = Reply(0)


@dataclass
class _Failure:
    method: str
    pattern: str
    reply: Reply
    times: int
    skip: int
    after_effect: bool


class MockServer:
    """Serves inside a `with` block, at `url`."""

    def __init__(self):
        self.requests = []
        self._routes = []
        self._failures = []
        self._lock = threading.Lock()

    def route(self, method, pattern, handler):
        """`handler(request, *groups)` returns a Reply, or a body for status 200. The newest route wins."""
        self._routes.insert(0, (method, pattern, handler))

    def fail(self, method, pattern, reply, *, times=1, skip=0, after_effect=False):
        """Let `skip` such requests pass, then give `reply`. With `after_effect`, the route runs first."""
        self._failures.append(_Failure(method, pattern, reply, times, skip, after_effect))

    def answer(self, request):
        for method, pattern, handler in self._routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                reply = handler(request, *map(unquote, match.groups("")))
                return reply if isinstance(reply, Reply) else Reply(200, reply)
        return Reply(404, {"message": "Not Found"})

    def _receive(self, request):
        with self._lock:
            self.requests.append(request)
            failure = self._failure_for(request)
        if failure and failure.after_effect:
            self.answer(request)
        return failure.reply if failure else self.answer(request)

    def _failure_for(self, request):
        for failure in self._failures:
            if (
                failure.times
                and failure.method == request.method
                and re.fullmatch(failure.pattern, request.path)
            ):
                if failure.skip:
                    failure.skip -= 1
                    continue
                failure.times -= 1
                return failure
        return None

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receive = self._receive
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.receive(
            Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, sent)
        )
        if reply is HANG_UP:
            return
        is_json = not isinstance(reply.body, bytes)
        body = json.dumps(reply.body).encode() if is_json else reply.body
        usual = {
            "Date": self.date_time_string(),
            "Content-Type": "application/json" if is_json else "application/octet-stream",
            "Content-Length": len(body),
        }
        self.send_response_only(reply.status)
        for name, value in (usual | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: reply.cut_at])

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
