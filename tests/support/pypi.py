"""Servers in PyPI's place: the real pypiserver, and pages with what only PyPI's own JSON says."""

import contextlib
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

from tests.support.mock_server import MockServer, Reply
from tests.support.served import JSON_TYPE


@contextlib.contextmanager
def serve_pypi(folder):
    """Yield the server's folder and addresses. It takes uploads from anyone, and never asks the real PyPI."""
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    flags = [
        f"--port={port}",
        "--interface=127.0.0.1",
        "--passwords=.",
        "--authenticate=.",
        "--disable-fallback",
    ]
    command = [
        sys.executable,
        "-m",
        "pypiserver",
        "run",
        *flags,
        "--hash-algo=sha256",
        "--backend=simple-dir",
        folder,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            url = f"http://127.0.0.1:{port}/"
            settings = {"pypi_url": url, "pypi_index": f"{url}simple"}
            yield SimpleNamespace(folder=folder, url=url, index=f"{url}simple", settings=settings)
        finally:
            process.terminate()


class PypiPages(MockServer):
    """Written from PyPI's documentation of its JSON pages."""

    def __init__(self):
        super().__init__()
        self.projects = {}
        self.route("GET", "/simple/(.*)/", self._page)

    def add(self, name, *files, status="active"):
        """Each file is its name, the days since its upload, and its size."""
        self.projects[name] = status, files

    def _page(self, _, name):
        if name not in self.projects:
            return Reply(404)
        status, files = self.projects[name]
        listed = [
            {
                "filename": file,
                "url": f"/files/{file}",
                "hashes": {"sha256": "0" * 64},
                "size": size,
                "upload-time": time.strftime(
                    "%Y-%m-%dT%H:%M:%S.123456Z", time.gmtime(time.time() - days * 86400)
                ),
            }
            for file, days, size in files
        ]
        return Reply(
            200, {"files": listed, "project-status": {"status": status}}, {"Content-Type": JSON_TYPE}
        )
