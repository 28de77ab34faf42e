"""Today's code takes the config, workflows, templates and pins that the released version left behind."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.compatibility.comparison import assert_nothing_lost, key_paths
from tests.compatibility.schemas import schema_paths
from tests.support.github_actions import REPOSITORY, Actions, commit_of
from tests.support.plain import MODULE, SETUP
from tests.support.project import ARCH
from tests.support.repository import FILES, Repository

EVERY_KEY = Path(__file__).with_name("every_key.yml").read_text()
CUDA_BUILD = "py3.11-cu130.torch2.13-x86_64"


@pytest.fixture
def configured(both):
    both.write(
        {"ci/manywheel.yml": EVERY_KEY, "ci/setup.sh": "get tools@main\n", "version.txt": "2.14.0a0\n"}
    )
    return both


def committed(folder):
    repository = Repository(folder)
    repository.git("init", "-q", "--template=", "-b", "main")
    repository.commit()
    return repository


def test_config_from_init(both):
    both.write({"plain.c": MODULE, "setup.py": SETUP})
    committed(both.folder)
    both.json("init", free=["config"])
    both.json("init", expect=1)
    both.json("matrix", free=["image", "runner"])
    both.json("workflows")
    build = f"py3.{sys.version_info[1]}-cpu-{ARCH}"
    config = yaml.safe_load((both.folder / "ci/manywheel.yml").read_text())
    both.write({"ci/manywheel.yml": yaml.safe_dump(config | {"python": f"3.{sys.version_info[1]}"})})
    built = both.json("build", build, "--no-isolation", "--python", sys.executable, "--version", "1.0")
    assert (both.todays_folder / built["wheel"]).parent == both.todays_folder / "dist"


def test_the_config_in_these_tests_uses_every_released_key(released):
    schema = json.loads(released.run("matrix", "--schema").stdout)
    keys = {path for path in schema_paths(schema) if not re.search("[-=]", path)}  # less other spellings
    keys -= {"runners.amd64", "runners.x64", "runners.arm64"}
    used = {path.removeprefix("$.") for path in key_paths(yaml.safe_load(EVERY_KEY))}
    # A target's sections have the same keys as those at the top.
    assert not {key for key in keys - used if key.removeprefix("targets.") not in used or key.count(".") < 2}


def test_config_with_every_key(configured):
    matrix = configured.json("matrix")
    assert matrix["include"] and matrix["tests"] and matrix["dropped"]
    configured.json("matrix", "--pull-request")
    assert len(configured.json("matrix", "--only", "*-rocm*", "--arch", "x86_64")["include"]) == 2
    assert configured.json("env", CUDA_BUILD, "--version", "v2.14.0-rc2")["env"]["USE_FLASH"] == "1"
    configured.json("env", CUDA_BUILD, env={"GITHUB_REF": "refs/tags/v2.14.0-rc3"})
    configured.json("env", "py3.11-rocm7.2.torch2.13-x86_64", "--ref", "refs/tags/v2.14.0")
    old, new = configured.run("env", CUDA_BUILD, "--version", "2.14.0")
    assert sorted(set(old.stdout.splitlines()) - set(new.stdout.splitlines())) == []
    old, new = configured.documents("libs", "cuda", "--version", "13.9")
    assert sorted(key_paths(old) - key_paths(new)) == []


def test_matrix_for_pytorchs_domain_libraries(both):
    both.write(FILES)
    old, new = (json.loads(d.stdout) for d in both.run("matrix", "--format=test-infra", "--channel=test"))
    assert len(old["include"]) == 2
    assert_nothing_lost(old, new, free=["container_image", "validation_runner"])


def test_templates_read_the_same_attributes(configured, released):
    expressions = released.probe("template_names", cwd=configured.folder)["expressions"]
    assert {"config.pythons | list", "matrix.builds[0].lane.name", "catalog.default_arch"} <= {*expressions}
    expressions += ["config_path", "action('example/notify')", f"matrix.build_named('{CUDA_BUILD}').name"]
    # The catalog's values may be updated, and sentences may be reworded: those only have to exist.
    may_change = re.compile(r"^catalog|\.(accelerator|toolkit)\.|tests\[0\]\.image|\.(reason|cause|fix)$")
    expressions = [f"({text}) is defined" if may_change.search(text) else text for text in expressions]
    lines = [f"{json.dumps(text)}: <{{ ({text}) | string | tojson }}>" for text in expressions]
    configured.write({"workflows_src/attributes.yml.j2": "\n".join(lines)})
    configured.run("workflows")
    old, new = (yaml.safe_load(p.read_text()) for p in configured.files(".github/workflows/attributes.yml"))
    assert_nothing_lost(old, new)


def test_workflows_with_hooks_and_an_overridden_template(configured, released):
    shipped = released.package / "workflows/templates"
    macros = set(re.findall(r'hook\("(\w+)"\)', "".join(path.read_text() for path in shipped.iterdir())))
    filters = released.probe("template_names", cwd=configured.folder)["filters"]
    assert len(macros) == 5 and filters == ["job_id", "lines", "quote"]
    step = """\
- name: own-MACRO
  id: <{ ("MACRO-" ~ matrix.lanes[0].name) | job_id }>
  uses: <{ action("example/notify") }>
  with:
    text: <{ (config.project ~ ": ${{ inert }}") | quote }>
    list: <{ config.pythons | quote }>
    block: |
      <{ config.pythons | lines(6) }>
"""
    hooks = [f"<% macro {name}() %>\n{step.replace('MACRO', name)}<% endmacro %>\n" for name in macros]
    own_job = (
        "\n  own:\n    runs-on: <{ config.runners.publish[0] }>\n    steps: [{run: echo <{ config_path }>}]\n"
    )
    overridden = (shipped / "wheels.yml.j2").read_text() + own_job
    configured.write({"workflows_src/hooks.j2": "".join(hooks), "workflows_src/wheels.yml.j2": overridden})
    configured.json("workflows", "--check", expect=1)
    configured.json("workflows", "--dry-run")
    released.run("workflows", cwd=configured.folder)

    configured.run("workflows")  # today's code recognizes the released files as its own
    configured.today.run("workflows", "--check", cwd=configured.todays_folder)
    old, new = (own_parts(folder) for folder in configured.files(".github"))
    assert old["steps"].keys() == {f"own-{name}" for name in macros} and old["job"]["runs-on"] == "publisher"
    assert_nothing_lost(old, new)


def own_parts(folder):
    documents = {path.name: yaml.safe_load(path.read_text()) for path in folder.glob("workflows/*.yml")}
    jobs = [job for document in documents.values() for job in document["jobs"].values()]
    steps = [step for job in jobs for step in job.get("steps", ()) if step.get("name", "").startswith("own-")]
    return {
        "files": dict.fromkeys(str(path.relative_to(folder)) for path in folder.rglob("*.yml")),
        "job": documents["wheels.yml"]["jobs"]["own"],
        "steps": {step["name"]: step for step in steps},
    }


def test_branch_cut_and_its_pins(both):
    both.write(FILES)
    both.released.run("workflows", cwd=both.folder)
    repository = committed(both.folder)
    changing = ["commit", "message", "files", "nightly", "release"]  # and the catalog's GPU lists
    both.json("release", "cut", "2.14", free=changing)
    pins = [json.loads(Repository(folder).show("ci/manywheel.pins.json")) for folder in both.files(".")]
    assert not key_paths(pins[0]) - key_paths(pins[1]) and pins[1]["format_version"] == 1

    assert both.json("release", "cut", "2.14", free=changing)["already_done"]
    assert Repository(both.todays_folder).branches() == repository.branches()

    # Pins that differ from the catalog show that they are obeyed.
    repository.git("switch", "-q", "release/2.14")
    moved = pins[0] | {
        "images": {name: f"{image}@sha256:{'0' * 64}" for name, image in pins[0]["images"].items()},
        "gpus": {lane: ["8.6"] for lane in pins[0]["gpus"]},
    }
    both.write({"ci/manywheel.pins.json": json.dumps(moved)})
    rows = both.json("matrix", free=["runner"])["include"]
    assert [row["cuda_arch"] for row in rows] == ["", "8.6"] and all(
        "@sha256" in row["image"] for row in rows
    )
    both.run("workflows")
    assert rows[1]["image"] in (both.todays_folder / ".github/workflows/wheels.yml").read_text()


def test_pinned_requirements(configured):
    repository = committed(configured.folder)
    configured.released.run("release", "cut", "2.14", cwd=configured.folder)
    repository.git("switch", "-q", "release/2.14")
    pins = configured.folder / "ci/manywheel.pins.json"
    pins.write_text(pins.read_text().replace("torch==2.13.*", "torch==2.13.7"))
    template = "requirements: <{ matrix.lanes | map(attribute='requirements') | list | tojson }>"
    configured.write({"workflows_src/pinned.yml.j2": template})
    configured.run("workflows")
    old, new = (yaml.safe_load(path.read_text()) for path in configured.files(".github/workflows/pinned.yml"))
    assert "torch==2.13.7" in old["requirements"][0]
    assert new == old


@pytest.mark.parametrize(
    "config",
    ["format: 2", "pyhton: 3.12", "python: [", "project: p", "project: p\nproject: q", "abi3: perhaps"],
)
def test_bad_config(both, config):
    both.write({"other.yml": config})
    assert both.json("matrix", expect=2, env={"MANYWHEEL_CONFIG": "other.yml"})["findings"]


def test_status(both):
    with Actions() as github:
        github.add_run({"build": "P", "test": "P"})
        github.add_run({"build": "F", "test": "P", "upload": "S"})
        github.add_pull(81, "Use CUDA graphs", merged_as=commit_of(2))
        variables = github.env | {"GITHUB_REPOSITORY": REPOSITORY}
        jobs = both.json("status", expect=1, env=variables)["jobs"]
        old, new = both.run("status", "--format=csv", expect=1, env=variables)
    assert {job["state"] for job in jobs} == {"failing", "passing", "no-result"}
    assert new.stdout == old.stdout
