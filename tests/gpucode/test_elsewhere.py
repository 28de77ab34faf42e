"""GPU code that is not in the binary: loose files, .kpack files, and SPIR-V for any of AMD's GPUs."""

import pytest

from tests.gpucode import samples
from tests.support.toolchains import cuda_home, hip_clang, toolkit
from tests.support.tools import run

KPACK_MARKER = '__attribute__((section(".rocm_kpack_ref"))) char ref[] = "x";'


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
@pytest.mark.parametrize("major", [12, 13])
def test_loose_cuda_files_serve_their_gpus(project, major, kind):
    nvcc = (toolkit("cuda12") if major == 12 else cuda_home()) / "bin/nvcc"
    (project.root / "k.cu").write_text("__global__ void k(float *x) { *x += 1; }\n")
    for arch in ("80", "90a", "120"):
        project.files[f"p/{arch}.{kind}"] = output = project.root / f"{arch}.{kind}"
        run(nvcc, f"-{kind}", f"-gencode=arch=compute_{arch},code=sm_{arch}", "k.cu", "-o", output)
    project.extension()
    assert project.repair("--cuda-arch=8.0;8.6;9.0;12.0")["findings"] == []
    assert project.repair("--cuda-arch=7.5", expect=1)["codes"] == ["gpu-not-served"]


@pytest.mark.parametrize("form", ["--no-gpu-bundle-output", "--gpu-bundle-output"])
def test_loose_code_objects_serve_their_gpus(project, form):
    for gpu in ("gfx90a", "gfx942"):
        flags = ("--offload-device-only", form, f"--offload-arch={gpu}")
        project.files[f"p/{gpu}.hsaco"] = hip_clang(project.root / f"{gpu}.hsaco", *flags)
    project.extension()
    assert project.repair("--rocm-arch=gfx90a;gfx942")["findings"] == []
    assert project.repair("--rocm-arch=gfx1100", expect=1)["codes"] == ["gpu-not-served"]


def test_a_binary_split_by_kpack_needs_its_archive_and_is_not_stripped(project):
    project.extension(None, "-g", code=KPACK_MARKER)
    assert project.repair(expect=1)["codes"] == ["no-device-code"]
    assert project.repair(wheel=project.wheel(metadata="Requires-Dist: p-device-gfx942\n"))["codes"] == []
    project.files["p/.kpack/p_gfx942.kpack"] = "KPAK"
    assert project.repair("--rocm-arch=gfx90a", expect=1)["codes"] == ["gpu-not-served"]
    report = project.repair("--strip", "--rocm-arch=gfx942")
    assert report["edited"] == [] and "kpack" in report["findings"][0]["cause"]


def test_amdgcnspirv_serves_every_gpu(project):
    data = ",".join(map(str, samples.bundle({"hip-spirv64-amd-amdhsa--amdgcnspirv": b"code"})))
    project.extension(code=f'__attribute__((section(".hip_fatbin"))) const char code[] = {{{data}}};')
    assert project.repair("--rocm-arch=amdgcnspirv")["findings"] == []
    assert "gpu-not-served" not in project.repair("--rocm-arch=gfx942")["codes"]


def test_a_fat_binary_may_not_lack_a_gpu_but_a_tuned_cubin_beside_it_may(project):
    (project.root / "k.cu").write_text("__global__ void k(float *x) { *x += 1; }\n")

    def add(name, *archs):
        flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        run(cuda_home() / "bin/nvcc", f"-{name.partition('.')[2]}", *flags, "k.cu", "-o", project.root / name)
        project.files[f"p/{name}"] = project.root / name

    project.extension()
    add("all.fatbin", 80, 90, 120)
    add("tuned.cubin", 90)
    assert project.repair("--cuda-arch=8.0;9.0;12.0")["findings"] == []
    add("some.fatbin", 80, 90)
    (finding,) = project.repair("--cuda-arch=8.0;9.0;12.0")["findings"]
    assert (finding["code"], finding["file"]) == ("gpu-partly-served", "p/some.fatbin")
