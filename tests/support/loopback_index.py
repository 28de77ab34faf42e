"""Package indexes on this machine's loopback address."""

import contextlib
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import canonicalize_name


class _Quiet(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        if self.path.startswith("/private"):
            self.send_error(403)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


class Indexes:
    """A folder listing is all that an installer needs of an index."""

    def __init__(self, folder, url, requested):
        self.folder, self.url, self.requested = folder, url, requested

    def publish(self, index, *wheels):
        """Returns that index's URL."""
        for wheel in wheels:
            project = self.folder / index / canonicalize_name(wheel.name.partition("-")[0])
            project.mkdir(parents=True, exist_ok=True)
            shutil.copy(wheel, project)
        return f"{self.url}/{index}"


@contextlib.contextmanager
def serve_indexes(folder):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        server.requested = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Indexes(folder, f"http://127.0.0.1:{server.server_port}", server.requested)
        finally:
            server.shutdown()
