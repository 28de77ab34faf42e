"""Every registry and index here is a mock on the loopback address."""

import dataclasses
import hashlib
import json
from urllib.parse import quote

import pytest

from manywheel.catalog.variants import Variant
from manywheel.release.cut.pins import ImageReference
from tests.support.in_process import call, call_json, codes
from tests.support.mock_server import MockServer, Reply

COMMAND = ("release", "cut", "2.14", "--resolve")
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
MANIFEST = b'{"schemaVersion": 2, "manifests": []}'
DIGEST = f"sha256:{hashlib.sha256(MANIFEST).hexdigest()}"


class Services(MockServer):
    def __init__(self):
        super().__init__()
        self.sends_digest = True
        self.route("HEAD", "/v2/team/builder/manifests/(.+)", self._manifest)
        self.route("GET", "/v2/team/builder/manifests/(.+)", self._manifest)
        self.route("GET", "/token", self._token)

    def _token(self, request):
        assert request.query == {"service": "mock", "scope": "repository:team/builder:pull"}
        return {"token": "anonymous"}

    def _manifest(self, request, tag):
        if request.headers["Authorization"] != "Bearer anonymous":
            return Reply(401, b"", {"WWW-Authenticate": f'Bearer realm="{self.url}/token",service="mock"'})
        if tag != "1" or INDEX_TYPE not in request.headers["Accept"]:
            return Reply(404)
        digest = {"Docker-Content-Digest": DIGEST} if self.sends_digest else {}
        return Reply(200, MANIFEST, {"Content-Type": INDEX_TYPE} | digest)

    def offer(self, path, names, *, yanked=(), as_json=False, metadata=None):
        files = [
            {"url": f"../{quote(n)}#sha256=0", "yanked": n in yanked, "core-metadata": bool(metadata)}
            for n in names
        ]
        marks = [" ".join(f'data-{key}=""' for key, value in file.items() if value is True) for file in files]
        html = "".join(
            f'<a href="{file["url"]}" {mark}>x</a>' for file, mark in zip(files, marks, strict=True)
        )
        kind = "application/vnd.pypi.simple.v1+json" if as_json else "text/html"
        self.route(
            "GET",
            path,
            lambda _: Reply(200, {"files": files} if as_json else html.encode(), {"Content-Type": kind}),
        )
        if metadata:
            self.route("GET", r".*\.whl\.metadata", lambda _: metadata)

    def config(self, target, more=""):
        index = f'runtimes: {{torch: {{distributions: {{torch: {{index: "{self.url}/{{variant}}"}}}}}}}}'
        text = f"project: p\ninstall_from: .\npython: [3.12, 3.14t]\n{index}\ntargets: [{target}]\n{more}"
        return {"ci/manywheel.yml": text.replace("IMAGE", f"{self.url.removeprefix('http://')}/team/builder")}


@pytest.fixture
def services():
    with Services() as mock:
        yield mock


def torch(version, pythons=("cp312-cp312", "cp314-cp314t")):
    return [f"torch-{version}-{python}-manylinux_2_28_x86_64.whl" for python in pythons]


def pins(repo):
    return json.loads(repo.show("ci/manywheel.pins.json"))


@pytest.mark.parametrize("sends_digest", [True, False])
def test_tags_become_digests_in_the_pins_and_the_workflows(repo, services, sends_digest):
    services.sends_digest = sends_digest
    repo.write(services.config('{accelerator: cpu, image: "IMAGE:1"}'))
    repo.commit_workflows()
    assert "image-can-move" not in codes(call_json(*COMMAND))
    ((tag, pinned),) = pins(repo)["images"].items()
    assert pinned == f"{tag}@{DIGEST}"
    assert pinned.encode() in repo.show(".github/workflows/wheels.yml")
    assert any(r.method == "GET" and "manifests" in r.path for r in services.requests) != sends_digest


def test_by_default_nothing_is_contacted_and_what_can_move_is_named(repo, services):
    targets = f'{{accelerator: cpu, image: "IMAGE:1"}}, {{accelerator: xpu, image: "IMAGE@{DIGEST}"}}'
    repo.commit(services.config(targets, "torch: 2.14\nbuild: {requires: [ninja, cmake==4.0]}"))
    moving = [f["cause"].split()[0] for f in call_json(*COMMAND[:-1])["findings"] if "can-move" in f["code"]]
    assert [name.rpartition("/")[2] for name in moving] == ["builder:1", "torch==2.14.*", "ninja"]
    assert not services.requests


@pytest.mark.parametrize("as_json", [True, False])
def test_a_requirement_becomes_the_newest_version_that_every_build_can_install(repo, services, as_json):
    partial = torch("2.14.11+cu130", ["cp312-cp312", "cp314-cp314"])
    foreign = [name.replace("x86_64", "aarch64") for name in torch("2.14.12")]
    versions = ("2.14.9+cu130", "2.14.10+cu130", "2.14.13", "2.14.14rc1", "2.15.0")
    names = [*(name for version in versions for name in torch(version)), *partial, *foreign, "notes.txt"]
    services.offer("/cu130/torch/", names, yanked=torch("2.14.13"), as_json=as_json)
    repo.commit(services.config("{accelerator: cuda, version: 13.0, image: none}", "torch: 2.14"))
    call(*COMMAND)
    assert pins(repo)["requirements"]["cu130.torch2.14"][0] == "torch==2.14.10"


@pytest.mark.parametrize("version", ["13.0.2", "13.0.*"])
def test_a_toolkit_is_pinned_from_torchs_index_if_that_has_it(repo, services, version):
    if version == "13.0.2":
        services.offer("/cu130/cuda-toolkit/", ["cuda_toolkit-13.0.2-py2.py3-none-any.whl"])
    repo.commit(services.config("{accelerator: cuda, version: 13.0, image: none}"))
    assert ("requirement-can-move" in codes(call_json(*COMMAND))) == version.endswith("*")
    assert pins(repo)["requirements"]["cu130"][0].endswith(f"=={version}")


@pytest.mark.parametrize(
    ("axis", "metadata", "version"),
    [
        ("", None, "7.14.1"),
        ("torch: 2.14", b"Requires-Dist: rocm[libraries]==7.14.0\n", "7.14.0"),
        ("torch: 2.14", None, "7.14.*"),
    ],
)
def test_the_toolkits_pin_never_contradicts_torchs(repo, services, monkeypatch, axis, metadata, version):
    toolkit = Variant.toolkit.fget
    on_loopback = property(lambda self: dataclasses.replace(toolkit(self), index=f"{services.url}/amd/"))
    monkeypatch.setattr(Variant, "toolkit", on_loopback)
    services.offer("/rocm7.14/torch/", torch("2.14.0+rocm7.14"), metadata=metadata)
    services.offer("/amd/rocm/", ["rocm-7.14.0.tar.gz", "rocm-7.14.1.tar.gz", "rocm-10.0.0.tar.gz"])
    repo.commit(services.config("{accelerator: rocm, version: 7.14, image: none}", axis))
    assert ("requirement-can-move" in codes(call_json(*COMMAND))) == version.endswith("*")
    (texts,) = pins(repo)["requirements"].values()
    assert texts[-1].endswith(f"=={version}")
    assert "devel" in texts[-1]


def test_all_that_cannot_be_resolved_is_reported_and_nothing_is_cut(repo, services):
    services.offer("/cpu/torch/", torch("2.13.0"))
    services.route("HEAD", ".*/private", lambda _: Reply(401, b"", {"WWW-Authenticate": 'Basic realm="x"'}))
    services.route("HEAD", ".*/page", lambda _: Reply(200, b"", {"Content-Type": "text/html"}))
    targets = ", ".join(
        f'{{accelerator: {accelerator}, image: "IMAGE:{tag}"}}'
        for accelerator, tag in (("cpu", "2"), ("xpu", "private"), ("cuda, version: 13.0", "page"))
    )
    repo.commit(services.config(targets, "torch: 2.14"))
    said = call(*COMMAND, expect=1).stderr
    causes = ("manifests/2: 404", "needs a login", "image manifest", "/cpu has no torch", "/xpu has no torch")
    assert [cause for cause in causes if cause not in said] == []
    assert not repo.branches()


@pytest.mark.parametrize(
    ("image", "url"),
    [
        ("ubuntu", "https://registry-1.docker.io/v2/library/ubuntu/manifests/latest"),
        (
            "docker.io/pytorch/builder:cuda13.0",
            "https://registry-1.docker.io/v2/pytorch/builder/manifests/cuda13.0",
        ),
        ("team/builder:1.0", "https://registry-1.docker.io/v2/team/builder/manifests/1.0"),
        ("host.example:5000/a/b/c:1", "https://host.example:5000/v2/a/b/c/manifests/1"),
        ("localhost/a", "http://localhost/v2/a/manifests/latest"),
    ],
)
def test_names_are_read_as_docker_reads_them(image, url):
    assert ImageReference.parse(image).url == url
