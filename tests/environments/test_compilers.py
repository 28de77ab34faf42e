"""Finding a toolkit when the compiler on PATH is a wrapper script or a link."""

import os
import shutil
from pathlib import Path

import pytest

from manywheel.environments.compilers import toolkit_of
from tests.support.guides import write
from tests.support.project import dynamic, extract
from tests.support.providers import SYSTEM
from tests.support.saxpy import build_saxpy
from tests.support.toolchains import cuda_home, rocm_home

HOMES = {"nvcc": cuda_home, "hipcc": rocm_home}


def wrapper(shim, real):
    write(shim.parent, {shim.name: f'#!/bin/sh\nexec "{real}" "$@"\n'})


def symbolic_link(shim, real):
    shim.symlink_to(real)


def link_to_a_launcher(shim, real):
    """As with ccache, one program runs whichever compiler it was called as."""
    write(shim.parent, {"launcher": f'#!/bin/sh\nexec "{real.parent}/${{0##*/}}" "$@"\n'})
    shim.symlink_to("launcher")


def path_with(make_shim, real):
    """Return a PATH that starts with a shim, in a folder that looks like a toolkit's."""
    folder = Path("not a toolkit/bin").absolute()
    folder.mkdir(parents=True)
    make_shim(folder / real.name, real)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.parametrize("make_shim", [wrapper, symbolic_link, link_to_a_launcher])
@pytest.mark.parametrize("compiler", HOMES)
def test_the_toolkit_is_found_behind_a_shim(compiler, make_shim):
    home = HOMES[compiler]()
    assert (home / "include" / {"nvcc": "cuda_runtime.h", "hipcc": "hip"}[compiler]).exists()
    assert toolkit_of(compiler, path_with(make_shim, home / "bin" / compiler)) == home


def test_there_is_no_toolkit_without_a_compiler(tmp_path):
    assert toolkit_of("nvcc", {"PATH": str(tmp_path)}) is None


@pytest.mark.parametrize("script", ["#!/bin/sh\nexit 1\n", "#!/absent\n"])
def test_a_compiler_that_does_not_answer_is_taken_to_lie_in_its_toolkit(tmp_path, script):
    write(tmp_path, {"bin/nvcc": script})
    assert toolkit_of("nvcc", {"PATH": str(tmp_path / "bin")}) == tmp_path


@pytest.mark.parametrize(
    ("backend", "compiler", "runtime"), [("cuda", "nvcc", "libcudart"), ("hip", "hipcc", "libamdhip64")]
)
def test_the_example_builds_through_a_wrapper(backend, compiler, runtime):
    variables = path_with(wrapper, HOMES[compiler]() / "bin" / compiler) | {"CUDA_HOME": "", "ROCM_HOME": ""}
    module = extract(build_saxpy("saxpy", backend, env=variables), "_saxpy*.so")
    assert any(name.startswith(runtime) for name in dynamic(module, "NEEDED"))


def test_repair_bundles_from_the_toolkit_behind_a_wrapper(project, tmp_path):
    home = tmp_path / "cuda"  # the real nvcc, which reports the folder that it was started from
    (home / "bin").mkdir(parents=True)
    for name in ("nvcc", "nvcc.profile"):
        shutil.copy(cuda_home() / "bin" / name, home / "bin")
    library = project.library("libnvjpeg.so.13", folder=home / "lib64")
    project.extension(needs=[library], rpath="")
    if any(Path(folder, library.name).exists() for folder in ("/usr/local/cuda/lib64", SYSTEM)):
        pytest.skip(f"this machine has a {library.name} that would be found first")
    assert "missing-library" in project.repair("--runtime", "bundle", expect=1)["codes"]
    report = project.repair("--runtime", "bundle", env=path_with(wrapper, home / "bin/nvcc"))
    assert [bundled["source"] for bundled in report["bundled"]] == [str(library)]
