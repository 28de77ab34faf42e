"""`catalog update`, against indexes on loopback that have the layout of PyTorch's and of PyPI."""

import json
from pathlib import Path

import pytest

from manywheel import config
from manywheel.catalog import lanes, runtimes
from manywheel.errors import FaultError
from manywheel.http import Client
from manywheel.release.torch_index import TorchIndexes, learn
from tests.support.in_process import call, call_json, codes
from tests.support.mock_server import MockServer, Reply

CATALOG = Path("ci/manywheel.catalog.json")
PINS = b"Name: torch\nVersion: 2.17.0\nRequires-Dist: cuda-toolkit[cudart,cublas]==13.6.0\n"


def files(version, variants, pythons=("312", "313")):
    return [
        f"{variant}/torch-{version}{f'%2B{variant}' * bool(variant)}-cp{py}-cp{py}-manylinux_2_28_x86_64.whl"
        for variant in variants
        for py in pythons
    ]


def page(folder, names):
    links = (
        f'<a href="{folder}/{name}" data-core-metadata="true"{" data-yanked" * ("yanked" in name)}>'
        f"{name.split('/')[1].replace('%2B', '+')}</a>"
        for name in names
    )
    return Reply(
        200, f"<html><body>{'<br/>'.join(links)}</body></html>".encode(), {"Content-Type": "text/html"}
    )


@pytest.fixture
def indexes(monkeypatch):
    """`listed` has the files of each channel, and of PyPI."""
    with MockServer() as server:
        server.listed = {
            "whl": [*files("2.16.0", ["cpu", "cu130"]), *files("2.17.0", ["cpu", "cu136"], ["313"])],
            "whl/test": files("2.18.0", ["cu136"], ["313"]),
            "whl/nightly": [*files("2.19.0.dev20270301", ["cu136"]), *files("2.19.0.dev20270101", ["cu130"])],
            "simple": [*files("2.16.0", [""]), *files("2.17.0", [""])],
        }
        server.route("GET", "/(.*)/torch/", lambda _, name: page(f"/{name}", server.listed.get(name, [])))
        server.metadata = PINS
        server.route("GET", r".*\.metadata", lambda _: server.metadata)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        yield server


def configure(indexes, torch, targets="[cpu, cu130]"):
    Path("ci").mkdir(exist_ok=True)
    mirror = f"runtimes: {{torch: {{distributions: {{torch: {{index: '{indexes.url}/whl/{{variant}}'}}}}}}}}"
    text = f"project: p\npython: [3.12, 3.13]\ntorch: {torch}\ntargets: {targets}\n{mirror}\n"
    Path("ci/manywheel.yml").write_text(text)


def builds():
    return [row["name"].removesuffix("-x86_64") for row in call_json("matrix")["include"]]


def test_a_new_release_is_learned_and_what_it_adds_and_drops_is_shown(indexes):
    configure(indexes, "newest 1")
    assert call_json("catalog", "update", "--dry-run")["written"] is CATALOG.exists() is False
    done = call_json("catalog", "update")
    assert (done["newest"], done["new_releases"]) == ("2.17", ["2.17"])
    assert done["added"] == ["py3.13-cpu.torch2.17-x86_64"] and len(done["dropped"]) == 4
    assert '"on_pypi": {"x86_64": "cu136"}' in CATALOG.read_text()
    assert '"brings": "nvidia-cublas nvidia-cuda-runtime"' in CATALOG.read_text()
    assert call("catalog", "update").stdout.startswith("unchanged")

    indexes.requests.clear()
    call("workflows")
    assert (builds(), indexes.requests) == (["py3.13-cpu.torch2.17"], [])


def test_candidates_nightlies_and_a_new_toolkit(indexes):
    configure(indexes, "[2.18.0rc1, nightly]", "[cu130, cu136]")
    assert "catalog update" in call("matrix", expect=2).stderr
    call("catalog", "update")
    assert builds() == ["py3.13-cu136.torch2.18", "py3.12-cu136.torchnightly", "py3.13-cu136.torchnightly"]


FAULTS = {
    "refused": lambda s: s.fail("GET", "/whl/torch/", Reply(401), times=99),
    "empty": lambda s: s.listed["whl"].clear(),
    "without a release": lambda s: s.listed.update(whl=s.listed["whl"][:4]),
    "without a Python": lambda s: s.listed["whl"].pop(0),
    "cut off": lambda s: s.fail("GET", "/whl/test/torch/", Reply(200, b"<html><body><a"), times=99),
    "a login page for the nightlies": lambda s: s.fail(
        "GET", "/whl/nightly/torch/", Reply(200, b"<html></html>"), times=99
    ),
    "empty on PyPI": lambda s: s.listed["simple"].clear(),
    "partial on PyPI": lambda s: s.listed.update(simple=s.listed["simple"][:2]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_empty_or_partial_reply_changes_nothing(indexes, fault):
    configure(indexes, "newest 2")
    call("catalog", "update")
    before = CATALOG.read_bytes()
    indexes.listed["whl"] += files("2.17.0", ["xpu"]) * (fault != "empty")
    FAULTS[fault](indexes)
    assert codes(call_json("catalog", "update", expect=1))[0] in (
        "http-failed",
        "index-incomplete",
        "index-page",
    )
    assert CATALOG.read_bytes() == before


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 2}', '{"format_version": 1, "torch": {"x": {}}}']
)
def test_a_damaged_file_is_named(indexes, text):
    configure(indexes, "2.16")
    CATALOG.write_text(text)
    assert "manywheel.catalog.json" in call("matrix", expect=2).stderr


def test_with_pypi_alone_a_new_release_is_assumed_to_have_the_last_ones_variants(indexes):
    indexes.listed["simple"] = [name for minor in range(1, 18) for name in files(f"2.{minor}.0", [""])]
    Path("ci").mkdir()
    text = "project: p\npython: 3.12\ntorch: newest 1\ntargets: [cu126, cu130]\n"
    Path("ci/manywheel.yml").write_text(text)
    done = call_json("catalog", "update", "--pypi-only")
    assert done["added"] == ["py3.12-cu130.torch2.17-x86_64"]
    assert "2.17 is assumed to have" in done["findings"][-1]["cause"]
    assert {request.path.split("/")[1] for request in indexes.requests} == {"simple"}


def test_a_patch_of_the_newest_release_is_read_again_unless_it_is_yanked(indexes):
    configure(indexes, "newest 1")
    call("catalog", "update")
    indexes.listed["simple"] += [f"yanked{name}" for name in files("2.17.2", [""])] + files("2.17.1", [""])
    indexes.metadata = PINS.replace(b",cublas", b"")
    indexes.requests.clear()
    call("catalog", "update")
    assert json.loads(CATALOG.read_text())["torch"]["2.17"]["brings"] == "nvidia-cuda-runtime"
    (read,) = (request.path for request in indexes.requests if request.path.endswith(".metadata"))
    assert "2.17.1" in read


def test_a_first_update_notices_that_the_index_lacks_what_pypi_has(indexes):
    configure(indexes, "newest 1")
    known = lanes.load().torch_releases
    indexes.listed["simple"] = [name for key in known for name in files(f"{key}.0", [""])]
    indexes.listed["whl"] = [name for key in known for name in files(f"{key}.0", known[key].variants)]
    catalog = runtimes.load(config.runtime_additions(Path("ci/manywheel.yml")))

    def update():
        return learn(
            TorchIndexes(Client(), catalog), {}, f"{indexes.url}/simple", pypi_only=False, is_mirror=False
        )

    assert update()["2.14"].variants == known["2.14"].variants
    indexes.listed["whl"] = [name for name in indexes.listed["whl"] if "2.14.0%2Bcu130" not in name]
    with pytest.raises(FaultError, match=r"lacks torch 2\.14 for cu130"):
        update()
