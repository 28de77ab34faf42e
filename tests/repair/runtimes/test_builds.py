"""With `--build`, the variant comes from the build, whatever label the wheel gets."""

from pathlib import Path

import pytest

from tests.support import providers
from tests.support.act import PYTHON
from tests.support.in_process import call_json, codes
from tests.support.project import ARCH, members

PRELOAD = "p/_manywheel_preload.py"


def build(variant, rest):
    Path("ci").mkdir(exist_ok=True)
    config = (
        f"project: p\npython: {PYTHON}\ntargets: {{accelerator: cuda, version: 13.0, plat: auto}}\n{rest}"
    )
    Path("ci/manywheel.yml").write_text(config)
    return "--build", f"py{PYTHON}-{variant}-{ARCH}"


def repair(wheel, *flags, expect=0):
    """The fixtures have no kernels, so the lane's GPUs are not asked for."""
    (report,) = call_json("repair", wheel, "--cuda-arch=", *flags, expect=expect)["wheels"]
    return report


def test_the_label_changes_only_the_name(project):
    # Only the variant can tell which CUDA this cuRAND is from, and which torch to require.
    project.extension(needs=[project.library("libcurand.so.10"), project.library("libtorch.so")])
    wheel, results = project.wheel(), {}
    for label in ("{variant}", "pt{torch}{accelerator}", "none"):
        report = repair(wheel, *build("cu130.torch2.14", f"torch: 2.14\nlabel: '{label}'"))
        name = Path(report["output"]).name.split("-")[1]
        results[name] = report["requirements"], members(report["output"])[PRELOAD]
    assert list(results) == ["1+cu130.torch2.14", "1+pt214cu130", "1"]
    requirements, preload = results["1"]
    assert results["1+cu130.torch2.14"] == results["1+pt214cu130"] == results["1"]
    assert any(text.startswith("nvidia-curand<") for text in requirements) and b"/whl/cu130" in preload


def test_the_flag_for_the_label_wins_over_the_build(project):
    project.extension(needs=[project.library("libcudart.so.12")])
    wheel, flags = project.wheel(), build("cu130", "label: none")
    assert codes(repair(wheel, *flags, expect=1)) == ["wrong-variant"]
    for label in ("cu126", "mine"):
        report = repair(wheel, *flags, "--local-version", label)
        assert report["requirements"][0].startswith("nvidia-cuda-runtime-cu12")


def test_a_nightly_torch_is_pinned_exactly_and_comes_from_its_channel(project):
    torch = providers.torch(
        project.root, "2.16.0.dev20261201+cu130", "13.0", {"torch/lib/libc10_cuda.so": {}}
    )
    environment = providers.environment(project.root, torch)
    project.extension(needs=[environment.site / "torch/lib/libc10_cuda.so"])
    report = repair(
        project.wheel(), *build("cu130.torchnightly", "torch: nightly"), "--python", environment.python
    )
    assert "-1+cu130.torchnightly-" in report["output"]
    assert report["requirements"] == ["torch==2.16.0.dev20261201"]
    assert b"/whl/nightly/cu130" in members(report["output"])[PRELOAD]
    assert project.install(report["output"], torch.path).value() == 1


@pytest.mark.parametrize("label", ["cu130", "rocm7.14"])
def test_a_mirror_is_not_shipped(project, label):
    mirror = "{index: 'https://me:secret@mirror.example/{variant}'}"
    Path("config.yml").write_text(f"""
runtimes:
  torch: {{distributions: {{torch: {mirror}}}}}
  cuda13: {{distributions: {{nvidia-cuda-runtime: {mirror}}}}}
  therock: {{distributions: {{rocm-sdk-core: {mirror}}}}}
""")
    runtime = project.library("libcudart.so.13" if label == "cu130" else "libamdhip64.so.7")
    project.extension(needs=[runtime, project.library("libtorch.so"), project.library("libbundled.so")])
    report = repair(project.wheel(), "--config=config.yml", "--runtime=link", "--local-version", label)
    shipped = members(report["output"])
    assert f"/whl/{label}".encode() in shipped[PRELOAD] and any("sboms/" in name for name in shipped)
    assert [name for name, content in shipped.items() if b"mirror.example" in content] == []
