"""An index under test, with what a publisher can do to it and what a reader can see of it."""

import contextlib
import hashlib
import http.client
import io
import json
import re
import shutil
import signal
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from manywheel import cli
from manywheel.release.index.site import Site
from manywheel.release.index.stores import open_store
from tests.support.project import Project

CONFIG = """\
project: p
python: [3.12, 3.13]
targets:
  - {accelerator: cpu}
  - {accelerator: xpu}
"""


def wheel(
    version, *, build="", python="", name="p", content="", metadata="", platform="manylinux_2_28_x86_64"
):
    """Write a real wheel with no binary, in a folder of its own. Its module says which file it came from."""
    root = Path.cwd() / "built" / str(len(list(Path.cwd().glob("built/*"))))
    root.mkdir(parents=True)
    project = Project(root, name, version)
    project.files[f"{name}/__init__.py"] = f"BUILT = {f'{version}-{build}'.rstrip('-')!r}\n#{content}"
    abi = f"cp{python.replace('.', '')}"
    tag = f"{abi}-{abi}-{platform}" if python else "py3-none-any"
    path = project.wheel(tag + (f"\nBuild: {build}" if build else ""), metadata, purelib=not python)
    return path.rename(path.with_name("-".join(filter(None, (name, version, build, tag))) + ".whl"))


def windows_wheel(version, **options):
    return wheel(version, python="3.12", platform="win_amd64", **options)


def sdist(version, *, content="", name="p"):
    """Write an sdist that builds with setuptools, in a folder of its own."""
    root = Path.cwd() / "built" / str(len(list(Path.cwd().glob("built/*")))) / f"{name}-{version}"
    root.mkdir(parents=True)
    (root / "PKG-INFO").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (root / "setup.py").write_text(
        f"import setuptools\nsetuptools.setup(name={name!r}, version={version!r})\n"
    )
    (root / f"{name}.py").write_text(f"BUILT = {content!r}\n")
    return Path(shutil.make_archive(root, "gztar", root.parent, root.name))


def matrix_wheels(version, build=""):
    """Write a wheel for each build of CONFIG: the two for cpu, then the two for xpu."""
    combinations = [(variant, python) for variant in ("cpu", "xpu") for python in ("3.12", "3.13")]
    return [wheel(f"{version}+{variant}", build=build, python=python) for variant, python in combinations]


def write_config(text=CONFIG):
    Path("ci").mkdir(exist_ok=True)
    Path("ci/manywheel.yml").write_text(text)


def command(*words, expect=0):
    """Run the command line in this process, because starting Python would take longer than the command."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    interval, out, err = sys.getswitchinterval(), io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            exit_code = cli.main([str(word) for word in words])
    finally:
        sys.setswitchinterval(interval)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert exit_code == expect, out.getvalue() + err.getvalue()
    document = json.loads(out.getvalue()) if "--json" in words else {}
    return SimpleNamespace(
        stdout=out.getvalue(),
        stderr=err.getvalue(),
        files=document.get("files"),
        actions=[file["action"] for file in document.get("files", [])],
        errors=[
            finding["code"] for finding in document.get("findings", []) if finding["severity"] == "error"
        ],
        codes=[finding["code"] for finding in document.get("findings", [])],
    )


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Hosted:
    def __init__(self, destination, url, contents, pages=None):
        self.destination, self.url, self.contents, self.pages = destination, url, contents, pages
        self.flags = ["--to", destination, *(["--pages", pages] if pages else [])]

    def site(self, wrap=lambda store: store):
        return Site(wrap(open_store(self.destination, self.pages)))

    def publish(self, *words, expect=0):
        return command("publish", *words, *self.flags, "--json", expect=expect)

    def release(self, *words, expect=0):
        return command("release", *words, *self.flags, "--json", expect=expect)

    def links(self, folder):
        """Follow each link on the page, check its hashes, and return its attributes by file name."""
        links = anchors(f"{self.url}/{folder}")
        for name, attributes in links.items():
            url, fragment = urldefrag(attributes["href"])
            assert unquote(url.rpartition("/")[2]) == name
            assert fragment == _hash_of(url)
            metadata = _hash_of(f"{url}.metadata") if name.endswith(".whl") else None
            assert attributes.get("data-core-metadata") == metadata
        return links

    def crawl(self):
        """Return everything that can be reached from the landing page."""
        folders = [
            link["href"].removeprefix(f"{self.url}/") for link in anchors(f"{self.url}/", "href").values()
        ]
        for shared in {re.sub(r"(?<=\.torch)[^/]+", "", folder) for folder in folders} - {*folders}:
            self.links(shared)  # the commands on the page name these
        return sorted(folder + name for folder in folders for name in self.links(folder))

    def download(self, folder, name):
        return _get(urldefrag(self.links(folder)[name]["href"]).url)


def anchors(url, key=""):
    """Return a page's links, keyed by their text or by an attribute. A missing page has none."""
    parser = _Anchors()
    parser.feed((_get(url) or b"").decode())
    return {link[key or "text"]: {**link, "href": urljoin(url, link["href"])} for link in parser.links}


def _hash_of(url):
    content = _get(url)
    assert content is not None, f"a dead link: {url}"
    return f"sha256={hashlib.sha256(content).hexdigest()}"


def _get(url):
    address = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=30)) as connection:
        connection.request("GET", address.path)
        response = connection.getresponse()
        assert response.status in (200, 404)
        return response.read() if response.status == 200 else None


class _Anchors(HTMLParser):
    def __init__(self):
        super().__init__()
        self.links = []

    def handle_starttag(self, tag, attrs):
        if tag == "a":
            self.links.append(dict(attrs))

    def handle_data(self, data):
        if self.links:
            self.links[-1].setdefault("text", data)


class Watched:
    """A store that calls `before(method, key)` ahead of each operation."""

    def __init__(self, store, before):
        self._store, self._before = store, before

    def __getattr__(self, name):
        value = getattr(self._store, name)
        if name not in ("read", "replace", "add", "download", "discard", "sha256"):
            return value

        def watched(key, *arguments):
            self._before(name, key)
            return value(key, *arguments)

        return watched
