"""What `--build` tells preflight: the wheel's variant, and whether torch comes from the image."""

import shutil
from pathlib import Path

import pytest

from tests.support import providers
from tests.support.act import PYTHON
from tests.support.loopback_index import serve_indexes
from tests.support.preflight import preflight
from tests.support.project import ARCH, Project

PRINTS_TORCH = "python -c 'import p, os, torch; exit(torch.__version__ + os.environ[\"MANYWHEEL_VARIANT\"])'"


def build(variant, rest):
    Path("ci").mkdir(exist_ok=True)
    Path("ci/manywheel.yml").write_text(f"project: p\npython: {PYTHON}\ntargets: cu130\n{rest}")
    return "--build", f"py{PYTHON}-{variant}-{ARCH}"


def test_a_wheel_without_a_label_is_held_to_its_builds_variant(project):
    flags = [*build("cu130", "label: none"), "-f", providers.torch(project.root, "2.14.1+cpu").path.parent]
    report = preflight(project.wheel(metadata="Requires-Dist: torch\n"), *flags, expect=1)
    assert (
        "built for cu130, and the installed torch is built for cpu" in report["causes"]["wrong-torch-variant"]
    )
    project.version = "1+cpu"
    assert preflight(project.wheel(metadata="Requires-Dist: torch\n"), *flags)["codes"] == []


@pytest.mark.parametrize(
    ("torch", "installer", "folder", "version", "other"),
    [
        ("2.13", "uv", "cu130", "2.13.0+cu130", "2.14.1+cu130"),
        ("nightly", "uv", "nightly/cu130", "2.16.0.dev2+cu130", "2.16.0.dev1+cu130"),
        ("nightly", "pip", "nightly/cu130", "2.16.0.dev2+cu130", "2.16.0.dev1+cu130"),
    ],
)
def test_the_builds_torch_comes_from_its_channel(
    project, monkeypatch, torch, installer, folder, version, other
):
    for name in ("PIP_NO_INDEX", "UV_OFFLINE"):
        monkeypatch.delenv(name)
    with serve_indexes(project.root / "served") as served:
        default = served.publish("default", providers.torch(project.root, "2.14.1", "13.0").path)
        wheels = [providers.torch(project.root, text, "13.0").path for text in (version, other)]
        index = served.publish(folder, *wheels)
        mirror = f"runtimes: {{torch: {{distributions: {{torch: {{index: '{served.url}/{{variant}}'}}}}}}}}"
        flags = build(f"cu130.torch{torch}", f"torch: {torch}\nlabel: none\n{mirror}")
        env = {"PIP_INDEX_URL": default, "UV_DEFAULT_INDEX": default, "no_proxy": "127.0.0.1"}
        wheel = project.wheel(metadata="Requires-Dist: torch\n")
        report = preflight(
            wheel, *flags, "--installer", installer, "--test-command", PRINTS_TORCH, env=env, expect=1
        )
    assert (report["indexes"], report["codes"]) == ([index], ["tests-failed"])
    assert report["causes"]["tests-failed"].endswith(f"\n{version}cu130.torch{torch}")


def test_torch_from_the_image(project):
    """The image's torch needs libraries of the image, and the image has an older build of the wheel."""
    version, image_libraries = "2.11.0a0+abc.nv25.10", project.root / "image"
    cudart = project.library("libcudart.so.13", folder=image_libraries)
    torch = providers.torch(project.root, version, "13.0")
    torch.files["torch/lib/libtorch.so"] = torch.library("libtorch.so", needs=[cudart], rpath="")
    torch.files["torch/run.py"] = "def main(): import p.e; exit(f'value {p.e.value()}')"
    torch.files[f"torch-{version}.dist-info/entry_points.txt"] = (
        "[console_scripts]\ntorchrun = torch.run:main"
    )
    older = Project(project.root / "older")
    older.extension()
    image = providers.environment(project.root, torch.wheel(providers.ANY_PYTHON), older.wheel())
    shutil.rmtree(project.root / "dist")
    project.files["p/__init__.py"] = "import torch"
    project.extension(needs=[image.site / "torch/lib/libtorch.so", cudart], value=40)
    flags = [*build("cu130", "torch_from: image\nlabel: none"), "--python", image.python]
    env = {"LD_LIBRARY_PATH": image_libraries}
    repaired = project.repair("--python", image.python, "--drop-require", "nvidia-*", env=env)
    assert repaired["requirements"] == ["torch==2.11.0a0"]

    report = preflight(repaired["path"], *flags, "--test-command=torchrun", env=env, expect=1)
    assert report["codes"] == ["installer-changed", "dependency-borrows", "tests-failed"]
    assert [finding["severity"] for finding in report["findings"]] == ["note", "note", "error"]
    assert report["causes"]["tests-failed"].endswith("\nvalue 43")
    assert image.value() == 0

    project.extension(needs=[project.library("libmine.so", folder=image_libraries)], rpath="")
    report = preflight(project.wheel(), *flags, env=env, expect=1)
    assert report["causes"]["borrowed-library"].startswith("libmine.so was loaded")
