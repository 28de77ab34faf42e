"""The steps `ci plan`, `ci gather` and `ci publish`, with real git, real pip and a real index server."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from manywheel.http import Client
from manywheel.release import simple_index
from tests.release.index.hosted import sdist, snapshot, wheel, windows_wheel
from tests.support.github_releases import REPOSITORY, serve_github_releases
from tests.support.in_process import call
from tests.support.inputs import WHEELS
from tests.support.project import ARCH, Project, members
from tests.support.pypi import PypiPages, serve_pypi
from tests.support.repository import Repository, neutral_git
from tests.support.tools import run, tool

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PLATFORM = f"manylinux_2_17_{ARCH}"


class Releaser:
    """A repository in the current folder, and the steps of its workflow runs."""

    def __init__(self, folder, monkeypatch):
        self.repo, self.monkeypatch, self.outputs = (
            Repository.create(folder / "repo"),
            monkeypatch,
            folder / "outputs",
        )
        self.index = folder / "index"
        monkeypatch.chdir(self.repo.path)
        monkeypatch.setenv("GITHUB_OUTPUT", str(self.outputs))
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        self.repo.commit({".gitignore": "built\nwheelhouse\npypi\npages\n", "p.c": ""})

    def configure(self, publish=(), targets=("cpu", "xpu"), **rest):
        targets = [{"accelerator": name, "arch": ARCH} for name in targets]
        config = {"project": "p", "python": PYTHON, "targets": targets, "publish": dict(publish), **rest}
        return self.repo.commit({"ci/manywheel.yml": json.dumps(config)})

    def step(self, *words, expect=0):
        self.outputs.write_text("")
        done = call("ci", *words, expect=expect)
        done.outputs = dict(line.split("=", 1) for line in self.outputs.read_text().splitlines())
        return done

    def plan(self, ref, *flags, event="push", payload=None, expect=0):
        if ref.startswith("v") and not self.repo.git("tag", "--list", ref):
            self.repo.git("tag", ref)
        self.monkeypatch.setenv("GITHUB_REF", f"refs/{'tags' if ref.startswith('v') else 'heads'}/{ref}")
        self.monkeypatch.setenv("GITHUB_EVENT_NAME", event)
        self.monkeypatch.setenv("GITHUB_EVENT_PATH", str(event_file := self.outputs.with_name("event.json")))
        event_file.write_text(json.dumps(payload or {}))
        done = self.step("plan", *flags, expect=expect)
        self.monkeypatch.setenv("PLAN", done.outputs.get("plan", ""))
        done.plan = json.loads(done.outputs.get("plan", "{}"))
        return done

    def add(self, only, *flags, **options):
        return self.plan(
            "main", "--version=v1", f"--only={only}", *flags, event="workflow_dispatch", **options
        )

    def publish(self, *files, flags=(), expect=0):
        shutil.rmtree("wheelhouse", ignore_errors=True)
        Path("wheelhouse").mkdir()
        for file in files:
            shutil.copy(file, "wheelhouse")
        return self.step("publish", "wheelhouse", *flags, expect=expect)


@pytest.fixture
def releaser(neutral_environment, tmp_path, monkeypatch):
    neutral_git(monkeypatch, tmp_path)
    original = Client.__init__
    monkeypatch.setattr(Client, "__init__", lambda self, **kw: original(self, **kw, sleep=lambda _: None))
    return Releaser(tmp_path, monkeypatch)


@pytest.fixture
def pypi(tmp_path):
    with serve_pypi(tmp_path / "packages") as server:
        yield server


@pytest.fixture
def pages(monkeypatch):
    """PyPI's pages on loopback, in the place of PyPI itself."""
    with PypiPages() as server:
        monkeypatch.setattr(simple_index, "pypi_address", lambda: f"{server.url}/simple/")
        yield server


@pytest.fixture
def github(monkeypatch):
    with serve_github_releases() as server:
        server.use(monkeypatch)
        yield server


def lane_wheels(version, build="", **options):
    return [
        wheel(f"{version}+{v}", build=build, python=PYTHON, platform=PLATFORM, **options)
        for v in ("cpu", "xpu")
    ]


def test_a_promotion_sends_pypi_the_candidates_files_under_their_names(releaser, pypi):
    names = {"cpu": "p", "xpu": "P.XPU"}
    releaser.configure({"to": str(releaser.index), "pypi": names, **pypi.settings}, sdist=True)
    extras = (
        "Provides-Extra: all\nProvides-Extra: a\nRequires-Dist: p[a]; extra == 'all'\nRequires-Dist: pq\n"
    )
    for build in "12":
        releaser.plan(f"v1-rc{build}")
        others = [sdist("1", content=build), windows_wheel("1", content=build, metadata=extras)]
        assert "pypi" not in releaser.publish(*lane_wheels("1", build, metadata=extras), *others).outputs
    releaser.plan("v1")
    assert releaser.publish().outputs == {"pypi": "true", "done": "true"}
    ready = sorted(Path("pypi").iterdir())
    tag = f"cp{PYTHON.replace('.', '')}"
    assert {path.name for path in ready} == {
        *(f"{name}-1-{tag}-{tag}-{PLATFORM}.whl" for name in ("p", "p_xpu")),
        *(path.name for path in others),
    }
    assert [Path("pypi", path.name).read_bytes() for path in others] == [path.read_bytes() for path in others]
    metadata = members(ready[-1])["p_xpu-1.dist-info/METADATA"].decode()
    assert "Name: p-xpu\n" in metadata and "p-xpu[a]; extra" in metadata and "Requires-Dist: pq\n" in metadata

    # The upload breaks off half-way, and the whole run is repeated.
    run(tool("twine"), "upload", "--repository-url", pypi.url, "-u", "a", "-p", "b", *ready[:2])
    releaser.plan("v1")
    releaser.publish()
    assert sorted(Path("pypi").iterdir()) == ready[2:]


def test_what_pypi_would_refuse_stops_the_candidate(releaser, pages):
    settings = {"to": str(releaser.index), "pypi": "cpu"}
    releaser.configure(settings)
    releaser.plan("v1-rc1")
    large = lane_wheels("1", "1")
    project = Project(Path("built"), version="1+cpu")
    project.files["p/data"] = os.urandom(101 << 20)
    tag = large[0].stem.split("-", 3)[3]
    large[0] = project.wheel(f"{tag}\nBuild: 1", method=0).rename(large[0])
    assert "set `publish.pypi_file_limit`" in releaser.publish(*large, expect=1).stderr
    by_url = lane_wheels("1", "1", metadata="Requires-Dist: a @ https://a.example/a.whl\n")
    assert "requires a by a URL" in releaser.publish(*by_url, expect=1).stderr
    assert not releaser.index.exists()

    releaser.configure(settings | {"pypi_file_limit": "200MB"})
    pages.add("p", ("p-0.tar.gz", 99, (10 << 30) - 1000))
    releaser.plan("v1-rc2")
    assert "pypi_project_limit" in releaser.publish(*large, expect=1).stderr
    releaser.configure(settings | {"pypi_file_limit": {"P": "200MB"}, "pypi_project_limit": "50GB"})
    releaser.publish(*large)


@pytest.mark.parametrize("tag", ["v1-rc1", "v1"])
def test_a_variant_that_does_not_fit_pypis_torch_stops_the_run(releaser, pages, tag):
    def configure(names):
        releaser.configure({"pypi": names}, targets=["cu126", "cu130"], torch="2.14", install_from=".")

    configure("cu126.torch2.14")
    assert "warning[pypi-wrong-torch]" in call("workflows").stderr
    releaser.plan("main")
    assert "PyPI's torch 2.14 is built for cu130" in releaser.plan(tag, expect=1).stderr
    configure({"cu130.torch2.14": "p", "cu126.torch2.14": "p-cu126"})
    assert "only one at a time" in releaser.plan(tag, expect=1).stderr
    pages.add("p")
    plan = releaser.plan(tag).plan
    assert (plan["pypi_names"], plan["pypi_login"]) == (["p", "p-cu126"], f"{pages.url}/_/oidc")


def test_a_release_against_torchs_nightly_gets_a_warning(releaser):
    releaser.configure({"to": str(releaser.index)}, targets=["cpu"], torch=["2.14", "nightly"])
    assert "against torch's nightly" not in releaser.plan("main").stderr
    assert "against torch's nightly" in releaser.plan("v1-rc1").stderr


def test_a_labelled_wheel_for_another_platform_is_not_left_off_pypi_in_silence(releaser, pages):
    releaser.configure({"to": str(releaser.index), "pypi": "cpu"})
    releaser.plan("v1-rc1")
    assert "pypi-left-out" in releaser.publish(*lane_wheels("1", "1"), windows_wheel("1+xpu")).stderr


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [([("p-1.0.tar.gz", 1, 1)], "active", "version-spent"), ([], "archived", "p is archived on PyPI")],
)
def test_a_version_that_pypi_cannot_take_stops_the_run(releaser, pages, files, status, message):
    releaser.configure({"pypi": "cpu"})
    pages.add("p", *files, status=status)
    assert message in releaser.plan("v1-rc1", expect=1).stderr


def test_a_version_that_someone_uploaded_after_the_candidate_is_not_promoted(releaser, pages):
    releaser.configure({"to": str(releaser.index), "pypi": "cpu"})
    releaser.plan("v1-rc1")
    releaser.publish(*lane_wheels("1", "1"))
    pages.add("p", ("p-1.tar.gz", 0, 1))
    releaser.plan("v1")
    assert "version-spent" in releaser.publish(expect=1).stderr and not (releaser.index / "cpu").exists()


def test_added_builds_are_never_a_versions_first_files_on_pypi(releaser, pages):
    releaser.configure({"pypi": {"cpu": "p", "xpu": "p-xpu"}, "candidates": False})
    releaser.repo.git("tag", "v1")
    assert "error[partial-release]" in releaser.add("*-xpu-*", expect=1).stderr
    pages.add("p", ("p-1.tar.gz", 1, 1))
    assert releaser.add("*-xpu-*").plan["pypi_names"] == ["p-xpu"]


@pytest.mark.parametrize("days", [13, 15])
def test_pypi_is_skipped_for_a_release_that_is_over_14_days_old(releaser, pages, days):
    releaser.configure({"to": str(releaser.index), "pypi": "cpu"})
    releaser.repo.git("tag", "v1")
    pages.add("p", ("p-1.tar.gz", days, 1), ("p-0.tar.gz", 100, 1))
    planned = releaser.add("*-cpu-*")
    assert ("over 14 days old" in planned.stderr) is not planned.plan["pypi"] is (days < 14)
    assert ("pypi" in releaser.publish(lane_wheels("1")[0]).outputs) is (days < 14)
    assert list(releaser.index.glob("cpu/p/*.whl"))


@pytest.mark.parametrize(
    ("changed", "is_refused"),
    [("p.c", True), ("README.md", True), (".github/workflows/a.yml", False), ("ci/setup.sh", False)],
)
def test_builds_join_a_release_only_from_its_own_source(releaser, changed, is_refused):
    released = releaser.configure({"to": str(releaser.index)})
    releaser.repo.git("tag", "v1")
    releaser.repo.commit({changed: "changed"})
    releaser.configure({"to": str(releaser.index)}, targets=["cpu", "xpu", "cu130"])
    assert (
        f"they differ in {changed}" in releaser.add("*-cu130-*", expect=int(is_refused)).stderr
    ) is is_refused
    plan = releaser.add("*-cu130-*", "--allow-other-source").plan
    assert (plan["action"], plan["commit"]) == ("add", released)


def test_another_repositorys_source_must_be_the_same_too(releaser, tmp_path):
    upstream = Repository.create(tmp_path / "upstream")
    commits = [upstream.commit({"version.txt": "1", "a": text}) for text in "ab"]

    def configure(ref):
        releaser.configure({"to": str(releaser.index)}, source={"git": upstream.path.as_uri(), "ref": ref})

    configure(commits[0])
    releaser.repo.git("tag", "v1")
    releaser.add("*")
    configure(commits[1])
    assert "`source` in the config has changed" in releaser.add("*", expect=1).stderr
    blob = releaser.repo.git("rev-parse", "v1:ci/manywheel.yml")
    Path(".git/objects", blob[:2], blob[2:]).unlink()  # as in a partial clone that cannot reach its remote
    assert "this clone lacks the tag's" in releaser.add("*", expect=1).stderr
    configure("main")
    releaser.repo.git("tag", "--force", "v1")
    assert "it may have moved" in releaser.add("*", expect=1).stderr


def test_a_candidate_whose_tag_was_moved_is_not_promoted(releaser):
    releaser.configure({"to": str(releaser.index)})
    releaser.plan("v1-rc1")
    releaser.publish(*lane_wheels("1", "1"))
    releaser.repo.commit({"p.c": "fixed"})
    releaser.repo.git("tag", "--force", "v1-rc1")
    releaser.plan("v1")
    assert "other-source" in releaser.publish(expect=1).stderr


@pytest.mark.parametrize("event", ["push", "pull_request", "merge_group"])
def test_a_change_to_docs_alone_builds_nothing(releaser, event):
    base = releaser.configure(sdist=True)
    payload = {"push": {"before": base}, "pull_request": {event: {"base": {"sha": base}}}}.get(
        event, {event: {"base_sha": base}}
    )
    releaser.repo.commit({"README.md": "a", "docs/img/a.png": "a", "src/NOTES.md": "a"})
    plan = releaser.plan("main", event=event, payload=payload).plan
    assert (plan["lanes"], plan["sdist"], plan["action"]) == ({}, False, "none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "NEEDS", json.dumps({"plan": {"result": "success", "outputs": {"plan": json.dumps(plan)}}})
        )
        releaser.step("verify")  # so that a required check passes
    assert releaser.plan("main", payload={"before": "0" * 40}).plan["lanes"]
    assert all(releaser.plan(ref, payload={"before": base}).plan["lanes"] for ref in ("nightly", "v1"))
    releaser.repo.git("mv", "p.c", "docs/p.c")
    releaser.repo.commit()
    assert releaser.plan("main", event=event, payload=payload).plan["lanes"]


def test_gathered_wheels_get_the_runs_version_and_strays_are_refused(releaser):
    releaser.configure({"to": str(releaser.index)}, sdist=True, workflows={"other_wheels": "other.yml"})
    assert not releaser.plan("main").plan["other_wheels"] and releaser.plan("v1-rc2").plan["other_wheels"]
    assert "uploaded no wheel" in releaser.step("gather", "built", "pypi", expect=1).stderr
    windows_wheel("1rc2+g1a2b3c4"), windows_wheel("1+xpu")
    gathered = releaser.step("gather", "built", "pypi").stdout.split()
    assert sorted(path.split("-")[1] for path in gathered) == ["1", "1+xpu"]
    lane_wheels("1"), sdist("1"), windows_wheel("1", name="q")
    assert releaser.step("gather", "built", "pypi", expect=1).stderr.count("error[unexpected-wheel]") == 4


FETCHING_SETUP = """
import os, sys, urllib.request
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

class Fetch(bdist_wheel):
    def run(self):
        tag = "cp%d%d" % sys.version_info[:2]
        os.makedirs(self.dist_dir, exist_ok=True)
        name = f"{self.dist_dir}/p-1-{tag}-{tag}-linux_ARCH.whl"
        urllib.request.urlretrieve(f"RELEASE/p-1+xpuabiTRUE-{tag}-linux_ARCH.whl", name)

setup(name="p", version="1", cmdclass={"bdist_wheel": Fetch})
"""


@pytest.mark.parametrize("immutable", [False, True])
def test_a_setup_py_fetches_the_attached_wheel_and_pip_accepts_it(releaser, github, tmp_path, immutable):
    github.releases_are_immutable = immutable
    template = "{name}-{version}+{accelerator}abiTRUE-{abi}-linux_{arch}.whl"
    releaser.configure({"to": str(releaser.index), "attach": template}, sdist=True)
    releaser.plan("v1-rc1")
    releaser.publish(*lane_wheels("1", "1"), sdist("1"))
    assert github.releases == {}
    releaser.plan("v1")
    github.fail("POST .*/uploads", 403)
    releaser.publish(expect=1)
    assert [release["draft"] for release in github.releases.values()] == [True]
    for _ in range(2):
        releaser.publish()
    assert [(release["tag_name"], release["draft"]) for release in github.releases.values()] == [
        ("v1", False)
    ]
    assert len(github.names()) == 3 and "p-1.tar.gz" in github.names()

    (source := tmp_path / "fetching").mkdir()
    script = FETCHING_SETUP.replace("RELEASE", f"{github.url}/{REPOSITORY}/releases/download/v1")
    (source / "setup.py").write_text(script.replace("ARCH", ARCH))
    run(sys.executable, "-m", "pip", "install", "--find-links", WHEELS, "--target", tmp_path / "site", source)
    assert "BUILT = '1+xpu-1'" in (tmp_path / "site/p/__init__.py").read_text()
    assert ("immutable-release" in releaser.add("*", expect=int(immutable)).stderr) is immutable


def test_with_no_candidates_one_run_releases_and_a_users_draft_stays_one(releaser, github):
    github.create_release({"tag_name": "v1", "draft": True, "body": "My notes"})
    releaser.configure({"to": str(releaser.index), "attach": True, "candidates": False})
    plan = releaser.plan("v1").plan
    assert (plan["action"], len(plan["lanes"])) == ("release", 2)
    wheels = lane_wheels("1")
    assert "incomplete" in releaser.publish(wheels[0], expect=1).stderr and github.names() == []
    releaser.publish(*wheels)
    assert (
        github.names()
        == sorted(path.name for path in releaser.index.glob("?pu/p/*.whl"))
        == [w.name for w in wheels]
    )
    assert [release["draft"] for release in github.releases.values()] == [True]


def off(github):
    github.site = None


@pytest.mark.parametrize(
    ("change", "exit_code", "message"),
    [
        (lambda github: None, 0, ""),
        (off, 1, "GitHub Pages is off"),
        (lambda github: github.branches.clear(), 1, "the branch gh-pages does not exist"),
        (lambda github: github.repository.update(private=True), 1, "is private"),
        (lambda github: github.site["source"].update(branch="main"), 1, "of the branch main"),
        (lambda github: github.site["source"].update(path="/docs"), 1, "serves /docs/"),
        (lambda github: github.site.update(build_type="workflow"), 0, "deployed by a workflow"),
        (lambda github: github.branches["gh-pages"].update({"index.html": b"Docs"}), 0, "pages_path"),
        (lambda github: github.branches["gh-pages"].update({"index.json": b"[]"}), 1, "pages_path"),
        (lambda github: github.create_release({"tag_name": "v0"})[1].update(immutable=True), 1, "immutable"),
        (lambda github: github.create_release({"tag_name": "wheels-test-0"}), 0, "manifests-lost"),
    ],
)
def test_github_pages_is_checked_when_the_run_is_planned(releaser, github, change, exit_code, message):
    releaser.configure({"to": f"github://{REPOSITORY}"})
    change(github)
    assert releaser.plan("main").stderr == "" and github.requests == []
    said = releaser.plan("v1-rc1", expect=exit_code).stderr
    assert message in said and bool(said) is bool(message)


def test_the_index_shares_a_branch_with_docs_that_move_meanwhile(releaser, github, tmp_path):
    docs = Repository.create(tmp_path / "docs")
    docs.commit({"index.html": "Docs", "_config.yml": "theme: minima", ".gitignore": "*.json"})
    docs.git("branch", "site")
    origin = docs.clone(tmp_path / "origin.git", "--bare")
    origin.clone(releaser.repo.path / "pages", "--depth=1", "--branch=site")
    docs.commit({"index.html": "Newer docs"})
    docs.git("push", "-q", origin.path, "main:site")

    github.branches["site"], github.site["source"]["branch"] = {"index.html": b"Docs"}, "site"
    releaser.configure({"to": f"github://{REPOSITORY}", "pages_branch": "site", "pages_path": "whl"})
    assert releaser.plan("v1-rc1").stderr == ""
    releaser.publish(*lane_wheels("1", "1"), flags=["--push"])
    pushed = snapshot(origin.clone(tmp_path / "served", "--branch=site").path)
    assert pushed["index.html"] == b"Newer docs" and b"p-1+xpu-1-" in pushed["whl/test/xpu/p/index.html"]
    assert "whl/test/xpu/p/manifest.json" in pushed
    assert not [name for name in pushed if ".nojekyll" in name or ".manywheel" in name]
    assert github.requests[-1].endswith("/pages/builds") and len(github.assets) == 4

    (hook := origin.path / "hooks/pre-receive").parent.mkdir()
    hook.write_text("#!/bin/sh\necho protected; exit 1\n")
    hook.chmod(0o755)
    releaser.plan("v1")
    assert "protected" in releaser.publish(flags=["--push"], expect=1).stderr


def test_tags_of_an_earlier_release_are_reported_and_the_documented_command_frees_setuptools_scm(
    releaser, github, tmp_path
):
    releaser.configure({"to": f"github://{REPOSITORY}"})
    releaser.repo.git("tag", "v1.1.0")
    releaser.repo.commit()
    releaser.repo.git("tag", "wheels-test-1.2.0-1")
    releaser.repo.git("remote", "add", "origin", Repository.create(tmp_path / "origin.git", "--bare").path)
    releaser.repo.git("push", "-q", "--tags", "origin", "main")
    assert "index-tags-in-history" in releaser.plan("nightly").stderr
    assert releaser.repo.git("describe", "--tags") == "wheels-test-1.2.0-1"

    page = (Path(__file__).parents[2] / "docs/upgrading.md").read_text()
    run("bash", "-ec", next(block[3:] for block in page.split("```") if "--merged" in block))
    assert releaser.plan("nightly").stderr == ""
    clone = Repository(tmp_path / "origin.git").clone(tmp_path / "clone")
    assert clone.git("describe", "--tags").startswith("v1.1.0-1-") and "wheels-test-1.2.0-1" in clone.git(
        "tag"
    )
