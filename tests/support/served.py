"""A static host on the loopback address, with the habits that make real ones awkward."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus, urlsplit

JSON_TYPE = "application/vnd.pypi.simple.v1+json"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextlib.contextmanager
def serve(handler):
    """Yields the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Host:
    """Like S3, it reads + as a space, and lists no folder."""

    def __init__(self, read):
        self.read = read
        self.url = ""
        self.missing_status = 404
        self.negotiates_json = False
        self.served = []

    def respond(self, request):
        key = unquote_plus(urlsplit(request.path).path).lstrip("/")
        if key.endswith("/") or not key:
            wants_json = self.negotiates_json and JSON_TYPE in request.headers.get("Accept", "")
            key += "index.json" if wants_json else "index.html"
        content = self.read(key)
        if content is None:
            return request.answer(self.missing_status)
        self.served.append(key)
        kind = {"html": "text/html", "json": JSON_TYPE}.get(
            key.rpartition(".")[2], "application/octet-stream"
        )
        return request.answer(200, content, {"Content-Type": kind})


@contextlib.contextmanager
def serve_keys(read):
    """`read` gives the content for a path, or None."""
    host = Host(read)

    class Static(Handler):
        def do_GET(self):
            host.respond(self)

        do_HEAD = do_GET

    with serve(Static) as host.url:
        yield host


def serve_folder(folder):
    return serve_keys(lambda key: (folder / key).read_bytes() if (folder / key).is_file() else None)
