"""Whole runs of the generated workflows, from a tag to a release, and on runners that are not GitHub's."""

import json
import re
import shutil
import sys

from tests.support.act import PYTHON, Repository
from tests.support.containers import containers_of, image
from tests.support.github_releases import REPOSITORY, TOKEN, serve_github_releases
from tests.support.inputs import published
from tests.support.project import Project
from tests.support.pypi import serve_pypi
from tests.support.served import serve_folder
from tests.support.tools import run, tool

# It stands for cibuildwheel on Windows, which gives the wheel the version that setuptools-scm finds.
OTHER_WORKFLOW = """\
on: workflow_call
jobs:
  windows:
    runs-on: ubuntu-24.04
    steps:
      - uses: UPLOAD
        with: {name: cibw-windows, path: "BUILT"}
"""
SCM_PROJECT = """\
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[project]
name = "saxpy"
dynamic = ["version"]
[tool.setuptools]
packages = ["saxpy"]
[tool.setuptools_scm]
"""


def test_one_tag_releases_with_the_sdist_and_another_platforms_wheel(tmp_path):
    windows = Project(tmp_path, "saxpy", "1.2.1.dev0+g1a2b3c4").wheel("cp312-cp312-win_amd64")
    with (
        serve_pypi(tmp_path / "packages") as pypi,
        serve_folder(tmp_path / "index") as host,
        serve_github_releases() as github,
    ):
        for name in (
            "setuptools-*",
            "setuptools_scm-*",
            "vcs_versioning-*",
            "packaging-*",
            "typing_extensions-*",
        ):
            shutil.copy(published(name), pypi.folder)
        target = {"accelerator": "cpu", "image": image("builder"), "preflight_image": image("glibc228")}
        publish = {"to": str(tmp_path / "index"), "url": host.url, "candidates": False, "attach": True}
        config = {"targets": [target], "sdist": True, "publish": publish | {"pypi": "cpu", **pypi.settings}}
        config["workflows"] = {"other_wheels": "wheels.yml"}
        repository = Repository(
            tmp_path, "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items())
        )
        (repository.root / "version.txt").unlink()
        (repository.root / "pyproject.toml").write_text(SCM_PROJECT)
        (own := repository.root / ".github/workflows/wheels.yml").parent.mkdir(parents=True)
        own.write_text(
            OTHER_WORKFLOW.replace("UPLOAD", repository.action("actions/upload-artifact")).replace(
                "BUILT", str(windows)
            )
        )
        variables = {
            "PIP_INDEX_URL": pypi.index,
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
        }
        status, results, log = repository.act_with_containers(
            ref="refs/tags/v1.2.0",
            env=variables,
            more=[f"--secret=GITHUB_TOKEN={TOKEN}", "--secret=PYPI_PASSWORD=hunter2"],
        )
        assert status == 0, log
        assert [
            job for job in ("sdist", "gather", "publish", "installed", "pypi") if results[job] != "success"
        ] == []
        assert len(re.findall(r"/preflight.*preflight passed", log)) == 2  # the second is the copy for PyPI

        released = sorted(path.name for path in (tmp_path / "index/cpu/saxpy").glob("saxpy-*[lz]"))
        assert released[0].startswith("saxpy-1.2.0+cpu-cp3") and github.names() == released
        assert released[1:] == ["saxpy-1.2.0-cp312-cp312-win_amd64.whl", "saxpy-1.2.0.tar.gz"]
        assert {path.name for path in pypi.folder.glob("saxpy-*")} == {
            name.replace("+cpu", "") for name in released
        }
        site = tmp_path / "site"
        run(
            sys.executable,
            "-m",
            "pip",
            "--isolated",
            "install",
            "-i",
            pypi.index,
            "-t",
            site,
            "--only-binary=:all:",
            "saxpy",
        )
    run(sys.executable, "-c", "import saxpy", cwd=site)
    assert containers_of(tmp_path) == []


def test_with_job_containers_no_job_needs_docker_or_setup_python(tmp_path):
    config = f"targets: [{{accelerator: cpu, image: {image('builder')}}}]\n"
    config += "runners: {x86_64: device, general: device}\n"
    settings = f"workflows: {{job_containers: true, job_image: {image('builder')}}}"
    repository = Repository(tmp_path, config + settings)
    status, results, log = repository.act_with_containers(env={"NOT_UBUNTU": "1"})
    assert (status, results.get("complete"), len(repository.wheels())) == (0, "success", 1), log
    assert not (tmp_path / "bin/started").exists()


# uv downloads its Pythons from GitHub, which tests never reach. This links to ours as uv would to its own.
UV = """\
#!/bin/sh
echo "$@" >> "$0.called"
for version in "$@"; do
  case $version in 3.*) ln -sf "$TOOL_PYTHON_PATH" "$UV_PYTHON_BIN_DIR/python$version" ;; esac
done
"""


def test_where_setup_python_has_no_build_uv_provides_the_pythons(tmp_path):
    repository = Repository(
        tmp_path, "targets: [{accelerator: cpu, image: none, plat: auto}]\nrunners: {x86_64: debian}"
    )
    (uv := tmp_path / "stand-in/uv").parent.mkdir()
    uv.write_text(UV)
    uv.chmod(0o755)
    status, _, log = repository.act(
        env={"NOT_UBUNTU": "1", "UV": uv}, more=["--platform=debian=-self-hosted"]
    )
    assert (status, len(repository.wheels())) == (0, 1), log
    called = max(uv.with_name("uv.called").read_text().splitlines(), key=len)
    assert called.endswith(f" 3.12 {PYTHON}")
    # The real uv takes these arguments, and gets as far as the download.
    real = run(tool("uv"), *called.split(), "--install-dir=pythons", "--offline", expect=None)
    assert "cpython-3.12" in real.stderr
