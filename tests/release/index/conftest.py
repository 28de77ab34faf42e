import contextlib
import itertools
import json

import pytest

from manywheel.http import Client
from tests.release.index.hosted import Hosted, snapshot, write_config
from tests.support.github_releases import serve_github_releases
from tests.support.loopback_index import serve_indexes
from tests.support.s3 import serve_s3
from tests.support.served import serve_folder, serve_keys
from tests.support.user import User


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with serve_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The seconds that HTTP clients would have slept."""
    asked = []
    original = Client.__init__
    monkeypatch.setattr(Client, "__init__", lambda self, **kw: original(self, **kw, sleep=asked.append))
    return asked


@pytest.fixture
def new_index(request, tmp_path, monkeypatch):
    """A function that makes an empty folder, S3 or GitHub index, served by a static web server."""
    numbers = itertools.count()

    def in_folder():
        folder = tmp_path / f"index{next(numbers)}"
        index = Hosted(str(folder), "", lambda: snapshot(folder))
        index.folder, index.host = folder, stack.enter_context(serve_folder(folder))
        return index

    def on_s3():
        server = request.getfixturevalue("s3_server")
        destination, prefix = server.use(monkeypatch)
        index = Hosted(destination, "", lambda: server.contents(prefix))
        index.prefix, index.host = (
            prefix,
            stack.enter_context(serve_keys(lambda key: server.get(prefix + key))),
        )
        return index

    def on_github():
        server, pages = stack.enter_context(serve_github_releases()), tmp_path / f"pages{next(numbers)}"

        def contents():
            assets = server.assets.values()
            return snapshot(pages) | {f"{a['release']}/{a['name']}": a["content"] for a in assets}

        index = Hosted(server.use(monkeypatch), "", contents, pages)
        index.github, index.host = server, stack.enter_context(serve_folder(pages))
        return index

    def make(kind):
        index = {"folder": in_folder, "s3": on_s3, "github": on_github}[kind]()
        index.url = index.host.url
        return index

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def index(new_index):
    return new_index("folder")


@pytest.fixture(params=["folder", "s3", "github"])
def any_index(request, new_index):
    return new_index(request.param)


@pytest.fixture(params=["pip", "uv"])
def installer(request):
    return request.param


@pytest.fixture
def user(tmp_path, tmp_path_factory, installer):
    with serve_indexes(tmp_path / "others") as others:
        torch = {"distributions": {"torch": {"index": others.url + "/{variant}"}}}
        cuda = {"distributions": {"runtime": {"index": others.url + "/vendor"}}}
        write_config(json.dumps({"runtimes": {"torch": torch, "cuda13": cuda}}))
        yield User(tmp_path / "env", installer, others, tmp_path_factory.getbasetemp() / "bytecode")
