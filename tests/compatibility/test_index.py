"""Today's code carries on with an index that the released version published, and with its workflow runs."""

import json

import pytest

from tests.compatibility.comparison import assert_nothing_lost
from tests.compatibility.installation import VERSIONS_WITH_RELEASED_CI_STEPS
from tests.release.index.hosted import Hosted, sdist, snapshot, wheel, windows_wheel
from tests.support.github_actions import REPOSITORY, Actions
from tests.support.project import Installed, Project
from tests.support.served import serve_folder
from tests.support.tools import run, tool

CONFIG = """\
project: p
python: 3.12
targets: {accelerator: cpu, image: none}
nightly: 07:30
hooks: {before_test: 'echo "$MANYWHEEL_BUILD $MANYWHEEL_VARIANT" > hook.txt'}
publish: {to: index, url: "https://wheels.example/whl"}
"""
BUILD, LANE = "py3.12-cpu-x86_64", "cpu-x86_64"


@pytest.fixture
def make_wheel(both, tmp_path):
    """Wheels with no binaries will do, so that these tests run with any Python on any processor."""
    both.write({"ci/manywheel.yml": CONFIG, "version.txt": "1.0a0\n"})

    def make(version, build_tag=""):
        project = Project(tmp_path, version=f"{version}+cpu")
        tag = "cp312-cp312-manylinux_2_28_x86_64"
        raw = project.wheel(tag, "Requires-Python: >=3.10\nRequires-Dist: torch>=2.13\n")
        flags = ["--allow-pure-python-wheel", f"--build-tag={build_tag}", "--json"]
        report = json.loads(both.released.run("repair", raw, *flags, cwd=tmp_path).stdout)
        return tmp_path / report["wheels"][0]["output"]

    return make


def change(both, *arguments, **options):
    """Run a command with both versions, and require today's index to hold all that the released one does."""
    document = both.json(*arguments, **options)
    old, new = map(contents, both.files("index"))
    assert old.keys() == new.keys()
    assert_nothing_lost(old, new, free=["upload-time"])
    return document


def contents(index):
    def content(path):
        if path.suffix == ".json":
            return json.loads(path.read_text())
        return "a page" if path.suffix == ".html" else path.read_bytes()

    files = (path for path in index.rglob("*") if path.is_file() and not path.name.startswith(".manywheel"))
    return {str(path.relative_to(index)): content(path) for path in files}


def test_publish_promote_and_yank(both, make_wheel, tmp_path):
    first, second = make_wheel("1.0", "1"), make_wheel("1.0", "2")
    change(both, "publish", first)
    change(both, "publish", second)
    assert change(both, "publish", second)["files"][0]["action"] == "keep"
    change(both, "release", "promote", "1.0", "--candidate=1", expect=1)
    change(both, "release", "promote", "1.0")
    change(both, "release", "yank", "1.0", "--reason=wrong results")
    change(both, "publish", make_wheel("1.1"), "--channel=release")

    # The pages that today's code rewrote still serve the old files, with their yank marks.
    assert "wrong results" in (both.todays_folder / "index/cpu/p/index.html").read_text()
    with serve_folder(both.todays_folder / "index") as host:
        command = [tool("uv"), "pip", "install", "--no-deps", "--python", Installed(tmp_path / "env").python]
        target = ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_28", "--target=site"]
        run(*command, *target, f"--index-url={host.url}/cpu", "p==1.0+cpu", env={"UV_NO_CACHE": "1"})
    assert (tmp_path / "site/p-1.0+cpu.dist-info").is_dir()
    assert change(both, "release", "yank", "1.0", "--undo")["files"][0]["action"] == "restore"


def test_nightlies(both, make_wheel):
    older = make_wheel("1.0.dev20260101")
    change(both, "publish", older)
    change(both, "publish", make_wheel("1.0.dev20260102"))
    pruned = change(both, "release", "prune", "--keep-count=1")
    assert "remove" in [file["action"] for file in pruned["files"]]
    with Actions() as github:
        github.add_run({"build": "P"})
        variables = github.env | {"GITHUB_REPOSITORY": REPOSITORY}
        assert both.json("status", "--index=index", env=variables, free=["age_days"])["variants"]
        both.json(
            "status", "--index=index", "--stale-after=0.0000001", env=variables, free=["age_days"], expect=1
        )


def test_an_index_is_extended_promoted_and_pruned_and_its_addresses_still_work(both, tmp_path):
    def of_torch(version, series, build=""):
        requires = f"Requires-Dist: torch=={series}.*\n"
        return wheel(f"{version}+cu130.torch{series}", build=build, metadata=requires)

    def listings():
        return {
            folder: {name: link["href"] for name, link in index.links(folder).items()} for folder in folders
        }

    with serve_folder(tmp_path / "index") as host:
        index = Hosted(str(tmp_path / "index"), host.url, lambda: snapshot(tmp_path / "index"))
        nightlies = [of_torch(f"2.dev{day}", "2.13") for day in (1, 2)]
        both.released.run("publish", of_torch("1", "2.13", "1"), wheel("1+cpu", build="1"), *index.flags)
        both.released.run("release", "promote", "1", *index.flags)
        both.released.run(
            "publish", of_torch("1.1", "2.13", "1"), wheel("1.1+cpu", build="1"), *nightlies, *index.flags
        )
        keys = set(index.contents())
        folders = [key.removesuffix("manifest.json") for key in keys if key.endswith("manifest.json")]
        before = listings()

        others = [of_torch("1.1", "2.14", "1"), sdist("1.1"), windows_wheel("1.1")]
        both.today.run("publish", *others, *index.flags, "--commit", "a" * 40)
        assert list(index.links("cu130.torch/p/")) == list(
            before["cu130.torch2.13/p/"]
        )  # untouched, yet shared
        both.today.run("release", "promote", "1.1", *index.flags)
        both.today.run("release", "prune", "--keep-count=1", *index.flags)

        del before["nightly/cu130.torch2.13/p/"][nightlies[0].name]
        for folder, links in listings().items():
            assert before[folder].items() <= links.items()
        assert all(nightlies[0].name in key for key in keys - set(index.contents()))
        assert (len(index.links("cu130.torch/p/")), len(index.links("cpu/p/"))) == (3, 4)

        # A release branch that still runs the released version can go on publishing wheels.
        both.released.run("publish", of_torch("1.2", "2.14", "1"), *index.flags)
        both.today.run("publish", wheel("2.dev3+cpu"), *index.flags)
        assert len(index.links("test/cu130.torch/p/")) == 4


def step(both, *arguments, **variables):
    """Run a step of the workflows with both versions, and compare what it hands to the next steps."""
    both.write({"outputs": ""})
    both.run("ci", *arguments, env={"GITHUB_OUTPUT": "outputs", **variables})
    old, new = (
        dict(line.split("=", 1) for line in p.read_text().splitlines()) for p in both.files("outputs")
    )
    assert_nothing_lost(
        *({k: json.loads(v) if v[0] in "[{" else v for k, v in o.items()} for o in (old, new))
    )
    return old


def test_steps_that_the_released_workflows_call(both, make_wheel):
    event = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/1/merge"}
    step(both, "plan", "--version", "", "--only", "*-cpu-*", **event)
    event = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/tags/v1.0-rc2"}
    plan = step(both, "plan", "--version", "", "--only", "", **event)["plan"]
    if both.today.version not in VERSIONS_WITH_RELEASED_CI_STEPS:
        return  # the released workflows stop at another version, so the other steps are free to change

    step(both, "hook", "before_test", BUILD)
    assert (both.todays_folder / "hook.txt").read_text() == f"{BUILD} cpu\n"
    wheel, passed = make_wheel("1.0", "2"), {"result": "success"}
    needs = json.dumps({"build": passed, "preflight": passed})
    collected = step(both, "collect", LANE, wheel.parent, PLAN=plan, NEEDS=needs)
    needs = json.dumps({"plan": passed | {"outputs": {"plan": plan}}, LANE: passed | {"outputs": collected}})
    assert json.loads(step(both, "verify", NEEDS=needs)["installs"])
    step(both, "publish", wheel.parent, PLAN=plan)
    assert (both.todays_folder / "index/test/cpu/p" / wheel.name).is_file()
    with serve_folder(both.folder / "index") as host:
        both.today.run("ci", "await", f"{host.url}/test/cpu", wheel.name, "--timeout=1", cwd=both.folder)
