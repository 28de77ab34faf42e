"""The commands must agree about what a label such as +cu130 means, and about which torch fits it."""

import pytest

from manywheel import api
from tests.agreement.reports import errors
from tests.support import providers
from tests.support.project import ARCH, PYTHON


@pytest.mark.parametrize("label", ["cu130", "cu130.torch2.14", "pt214cu130"])
def test_repair_refuses_a_label_for_another_cuda_major(project, label):
    project.extension(needs=[project.library("libcudart.so.12")])
    assert errors(*api.repair(project.wheel(), local_version=label)) == {"wrong-variant"}
    assert errors(*api.repair(project.wheel(), local_version=label.replace("130", "128"))) == set()


def beside_torch(project, cuda):
    """A cu130 wheel that links torch, and a torch for this CUDA version."""
    torch = providers.torch(project.root, f"2.14.1+cu{cuda.replace('.', '')}", cuda)
    project.version = "1+cu130"
    project.files["p/__init__.py"] = "import torch"
    project.extension(needs=[torch.lib / "libtorch.so"], rpath="$ORIGIN/../torch/lib")
    return project.wheel(f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}", "Requires-Dist: torch\n"), torch


FITS = [("13.0", True), ("13.2", True), ("12.8", False)]


@pytest.mark.parametrize(("cuda", "fits"), FITS)
def test_check_reads_a_torch_of_the_same_cuda_major(project, cuda, fits):
    wheel, torch = beside_torch(project, cuda)
    python = providers.environment(project.root, torch).python
    (checked,) = api.check(wheel, python=python, ignore="no-device-code")
    assert checked.ok  # another torch on this machine is no fault of the wheel's, so it is only passed over
    assert ("provider-not-read" not in {finding.code for finding in checked.findings}) == fits


@pytest.mark.parametrize(("cuda", "fits"), FITS)
def test_repair_links_a_torch_of_the_same_cuda_major(project, cuda, fits):
    wheel, torch = beside_torch(project, cuda)
    (repaired,) = api.repair(wheel, python=providers.environment(project.root, torch).python)
    assert errors(repaired) == (set() if fits else {"wrong-variant"})


@pytest.mark.parametrize(("cuda", "fits"), FITS)
def test_preflight_passes_a_torch_of_the_same_cuda_major(project, cuda, fits):
    wheel, torch = beside_torch(project, cuda)
    (tested,) = api.preflight(wheel, installer="uv", no_index=True, find_links=torch.path.parent)
    assert errors(tested) == (set() if fits else {"wrong-torch-variant"})


@pytest.mark.parametrize(("label", "needs"), [("+cu13", []), ("+torch2.13", []), ("", ["libcudart.so.13"])])
def test_preflight_reads_a_variant_as_check_does(project, label, needs):
    torch = providers.torch(project.root, "2.14.1+cu128", "12.8", {f"torch/lib/{name}": {} for name in needs})
    project.version = f"1{label}"
    project.files["p/__init__.py"] = "import torch"
    project.extension(
        needs=[torch.lib / name for name in ("libtorch.so", *needs)], rpath="$ORIGIN/../torch/lib"
    )
    wheel = project.wheel(f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}", "Requires-Dist: torch\n")
    (checked,) = api.check(wheel, python=providers.environment(project.root, torch).python)
    assert "provider-not-read" in {finding.code for finding in checked.findings}
    (tested,) = api.preflight(wheel, installer="uv", no_index=True, find_links=torch.path.parent)
    assert errors(tested) == {"wrong-torch-variant"}
