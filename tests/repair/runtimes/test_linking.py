"""Libraries that stay in other wheels, and the requirements that say so."""

import re
import shutil

import pytest

from tests.support import providers
from tests.support.inputs import published
from tests.support.project import ARCH, Installed, dynamic, extract, members
from tests.support.tools import manywheel, run

LINUX = '; platform_system == "Linux"'
CU13 = "nvidia/cu13/lib"


def needing(project, *names, member="p/e.so", code=""):
    """Build an extension that links these libraries, and then delete them.

    Repair can then locate them only through the catalog or an installed distribution.
    """
    needs = [project.library(name) for name in names]
    project.extension(member, needs=needs, code=code)
    for library in needs:
        library.unlink()


def rpath(report, pattern="e.so"):
    return dynamic(extract(report["path"], pattern), "RPATH")[0].split(":")


@pytest.mark.parametrize(
    ("name", "label", "folder", "requirements"),
    [
        ("libcudart.so.13", "cu132", CU13, ["nvidia-cuda-runtime<14,>=13.2"]),
        ("libcudart.so.13", "", CU13, ["nvidia-cuda-runtime<14,>=13.0"]),
        ("libcudart.so.12", "cu126", "nvidia/cuda_runtime/lib", ["nvidia-cuda-runtime-cu12<13,>=12.6"]),
        ("libcurand.so.10", "cu126", "nvidia/curand/lib", ["nvidia-curand-cu12<11,>=10.3"]),
        ("libcurand.so.10", "cu130", CU13, ["nvidia-curand<11,>=10.4"]),
        ("libnvToolsExt.so.1", "cu126", "nvidia/nvtx/lib", ["nvidia-nvtx-cu12<12.9,>=12.6"]),
        ("libamdhip64.so.7", "rocm7.14", "_rocm_sdk_core/lib", ["rocm==7.14.*"]),
        ("librocfft.so.0", "rocm10.0", "_rocm_sdk_libraries/lib", ["rocm[device-all,libraries]==10.0.*"]),
    ],
)
def test_the_catalog_serves_when_no_provider_is_installed(project, name, label, folder, requirements):
    needing(project, name)
    report = project.repair("--local-version", label, "--ldpaths", "")
    assert (report["bundled"], report["findings"]) == ([], [])
    assert rpath(report)[0] == f"$ORIGIN/../{folder}"
    assert report["requirements"] == [requirement + LINUX for requirement in requirements]


def test_libtpu_is_loaded_only_with_the_module_that_links_it(project):
    tpu = providers.provider(project.root, "libtpu", "0.0.42", {"libtpu/libtpu.so": {"value": 4}})
    needing(project, "libtpu.so")
    report = project.repair()
    assert (rpath(report), report["requirements"][0].partition("<")[0]) == (["$ORIGIN/../libtpu"], "libtpu")
    installed = project.install(report["path"])
    assert "pip install 'libtpu" in installed.run("import p.e", expect=1).stderr
    (installed.site / "other.pth").write_text(str(providers.environment(project.root, tpu).site))
    assert (installed.mapped("import p", "libtpu"), installed.value()) == ([], 4)


@pytest.mark.parametrize("declared", ["cuda-toolkit[cudart]==12.9.1", "nvidia-cuda-runtime<13"])
def test_a_requirement_on_another_major_is_refused(project, declared):
    needing(project, "libcudart.so.13")
    assert project.repair(wheel=project.wheel(metadata=f"Requires-Dist: {declared}\n"), expect=1)[
        "codes"
    ] == ["wrong-provider"]


@pytest.mark.parametrize(
    ("name", "label", "bounds"),
    [("libnvToolsExt.so.1", "cu129", "<12.9,>=12"), ("libnvtx3interop.so.1", "cu126", "<13,>=12.9")],
)
def test_a_library_that_came_or_went_bounds_its_distribution(project, name, label, bounds):
    needing(project, name)
    assert project.repair("--local-version", label)["requirements"] == [f"nvidia-nvtx-cu12{bounds}{LINUX}"]


def test_a_major_that_the_catalog_lacks_is_bundled_whole(project):
    project.extension(needs=[project.library("libcudart.so.11.0"), project.library("libcusolver.so.11")])
    report = project.repair()
    assert (len(report["bundled"]), report["requirements"], report["codes"][0]) == (2, [], "unknown-runtime")


def test_a_shared_name_from_elsewhere_is_not_the_runtimes(project):
    mpi = project.library("libmpi.so.12", folder=project.build / "mpich")
    project.extension(
        needs=[
            project.library("libsycl.so.9"),
            project.library("libimf.so"),
            mpi,
            project.library("libshm.so.1"),
        ]
    )
    assert [library["name"] for library in project.repair()["bundled"]] == ["libmpi.so.12", "libshm.so.1"]


def test_what_cannot_be_as_asked_is_said(project):
    needing(project, "libcudart.so.13")
    linked = project.repair("--local-version", "cu132")["path"]
    for flags in (["--runtime", "bundle"], ["--local-version", "cu130"]):
        assert "already-linked" in project.repair(*flags, "-w", "again", wheel=linked, expect=1)["codes"]
    assert project.repair("--local-version", "cpu")["codes"] == ["wrong-variant"]
    assert project.repair(
        wheel=project.wheel(metadata="Requires-Dist: cuda-toolkit[cudart]; extra == 'x'\n")
    )["codes"] == ["extra-promoted"]
    project.files["p/libold.so"] = project.library("libold.so", needs=[project.library("libcudart.so.12")])
    assert project.repair()["codes"] == ["mixed-runtimes"]
    del project.files["p/libold.so"]
    needing(project, "libamdhip64.so.6")
    assert project.repair("--runtime", "link", "--local-version", "rocm6.4", expect=1)["codes"] == [
        "wrong-variant"
    ]
    project.extension()
    assert project.repair("--runtime", "bundle-all")["codes"] == ["no-runtime"]


def test_each_file_gets_the_path_for_its_own_depth(project):
    runtime = providers.provider(
        project.root, "nvidia-cuda-runtime", "13.0.96", {f"{CU13}/libcudart.so.13": {"value": 5}}
    )
    for member in ("top.so", "p/e.so", "p/a/b/deep.so"):
        needing(project, "libcudart.so.13", member=member)
    project.program("p-1.data/scripts/tool", needs=[runtime.lib / "libcudart.so.13"], rpath="")
    report = project.repair()
    assert [rpath(report, name) for name in ("top.so", "deep.so")] == [
        [f"$ORIGIN/{CU13}"],
        [f"$ORIGIN/../../../{CU13}"],
    ]
    assert [(finding["code"], finding["file"]) for finding in report["findings"]] == [
        ("no-preload", "top.so")
    ]
    assert (
        project.repair("-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    installed = project.install(report["path"], runtime.path)
    assert [installed.value(module) for module in ("top", "p.e", "p.a.b.deep")] == [5, 5, 5]
    assert run(installed.folder / "bin/tool", env={}).stdout == "5 0"


def test_an_installed_provider_is_read_for_its_real_layout_and_version(project):
    old = providers.provider(
        project.root, "nvidia-cusparselt-cu12", "0.6.3", {"cusparselt/lib/libcusparseLt.so.0": {}}
    )
    needing(project, "libcusparseLt.so.0")
    report = project.repair("--python", providers.environment(project.root, old).python)
    assert rpath(report)[0] == "$ORIGIN/../cusparselt/lib"
    assert f"nvidia-cusparselt-cu12<1,>=0.6{LINUX}" in report["requirements"]
    assert (
        project.repair("-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )


def test_wheels_of_one_variant_agree_although_repaired_apart(project):
    newer = providers.provider(project.root, "nvidia-cuda-runtime", "13.4.1", {f"{CU13}/libcudart.so.13": {}})
    needing(project, "libcudart.so.13")
    here = project.repair(
        "--local-version", "cu130", "--python", providers.environment(project.root, newer).python
    )
    project.cc = "aarch64-linux-gnu-gcc"
    project.files = {
        "p/__init__.py": "",
        "p/libe.so": project.library("libe.so", needs=[project.library("libcudart.so.13")]),
    }
    there = project.repair("--local-version", "cu130", wheel=project.wheel("py3-none-linux_aarch64"))
    (metadata,) = {members(report["path"])["p-1+cu130.dist-info/METADATA"] for report in (here, there)}
    assert b"nvidia-cuda-runtime<14,>=13.0" in metadata


def test_without_a_label_the_toolkit_that_was_built_against_sets_the_bound(project):
    (project.build / "include").mkdir(parents=True)
    (project.build / "include/cuda_runtime_api.h").write_text("/* */\n#define CUDART_VERSION  13020\n")
    project.extension(needs=[project.library("libcudart.so.13")])
    assert project.repair()["requirements"] == [f"nvidia-cuda-runtime<14,>=13.2{LINUX}"]


@pytest.mark.parametrize(
    ("declared", "added"),
    [
        ("nvidia_cuda_runtime==13.0.96", []),
        ("cuda-toolkit[cudart,nvtx]==13.0.3", []),
        ("cuda-toolkit[nvtx]==13.0.3", ["nvidia-cuda-runtime<14,>=13"]),
        ("nvidia-cuda-runtime; sys_platform == 'win32'", ["nvidia-cuda-runtime<14,>=13.2"]),
        ("torch", ["nvidia-cuda-runtime<14,>=13"]),
        ("nvidia-cuda-runtime; extra == 'gpu'", ["nvidia-cuda-runtime<14,>=13.2"]),
    ],
)
def test_only_what_is_missing_is_added_and_never_against_anothers_pin(project, declared, added):
    needing(project, "libcudart.so.13")
    report = project.repair(
        "--local-version", "cu132", wheel=project.wheel(metadata=f"Requires-Dist: {declared}\n")
    )
    assert report["requirements"] == [requirement + LINUX for requirement in added]


def test_a_soname_that_several_majors_share(project):
    needing(project, "libcurand.so.10")
    assert project.repair("--ldpaths", "", expect=1)["codes"] == ["ambiguous-runtime"]
    needing(project, "libcurand.so.10", "libcudart.so.12")
    assert rpath(project.repair())[0] == "$ORIGIN/../nvidia/curand/lib"
    assert project.repair("--local-version", "cu130", expect=1)["codes"] == ["wrong-variant"]


def test_a_runtime_that_only_a_bundled_library_needs(project):
    project.extension(needs=[project.library("libkernels.so", needs=[project.library("libcudart.so.13")])])
    report = project.repair()
    assert [library["name"] for library in report["bundled"]] == ["libkernels.so"]
    assert (rpath(report, "libkernels-*"), report["preloads"]) == (
        [f"$ORIGIN/../{CU13}"],
        ["p/_manywheel_preload.py"],
    )


def test_a_library_that_runtimes_merely_share_makes_no_gpu_wheel(project):
    project.extension(needs=[project.library("libtbb.so.12")])
    report = project.repair()
    assert (len(report["bundled"]), report["requirements"], report["preloads"]) == (1, [], [])


def test_a_plugins_needs_are_never_followed(project):
    project.extension()
    plugin = project.library("nvshmem_transport_ibrc.so.3", needs=[project.library("libmlx5.so.1")])
    project.files[f"p/{plugin.name}"] = plugin
    assert project.repair()["bundled"] == []


def test_any_provider(project):
    libraries = {
        "mine/deep/libb.so.2": {"value": 20},
        "mine/lib/liba-0123abcd.so.1": {"needs": ["libb.so.2"]},
    }
    mine = providers.provider(project.root, "mine", "0.4.2", libraries, {"mine/__init__.py": ""})
    project.library("liba.so.1")
    project.extension(
        "p/e.so",
        f"-L{project.lib}",
        "-l:liba.so.1",
        code="int a_0123abcd_value(void);",
        value="a_0123abcd_value()",
    )
    python = providers.environment(project.root, mine).python
    report = project.repair("--provider", "Mine", "--python", python)
    assert (report["bundled"], report["requirements"]) == (
        [],
        [f"mine==0.4.2{LINUX}"],
    )  # the next has another hash
    assert (
        project.repair("-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    assert rpath(report) == ["$ORIGIN/../mine/lib", "$ORIGIN/../mine/deep"]
    assert (
        "absent is not installed"
        in manywheel("repair", project.wheel(), "--provider", "absent", expect=2).stderr
    )
    shutil.rmtree(mine.build)
    assert project.install(report["path"], mine.path).value() == 21


def test_a_new_cuda_version_comes_from_the_config(project):
    needing(project, "libcudart.so.14")
    config = project.root / "new.yml"
    config.write_text(
        "runtimes:\n  cuda14:\n    extends: cuda13\n    label: cu(?P<major>14)(?P<minor>[0-9]+)\n"
        "    versions: {14.10: {nvidia-cuda-runtime: 14.10}}\n"
        "    libraries: [{name: libcudart.so.14, replaces: libcudart.so.13, folder: nvidia/cu14/lib}]\n"
    )
    report = project.repair("--config", config)
    assert (rpath(report), report["requirements"]) == (
        ["$ORIGIN/../nvidia/cu14/lib"],
        [f"nvidia-cuda-runtime<15,>=14.10{LINUX}"],
    )
    assert "libcudart.so.14" in manywheel("libs", "cuda14", "--config", config).stdout
    config.write_text("runtimes: {cuda13: {libraries: [{name: lib/x.so, role: preload}]}}")
    assert (
        "new.yml:1: runtimes.cuda13.libraries[lib/x.so]"
        in manywheel("libs", "cuda", "--config", config, expect=2).stderr
    )


@pytest.mark.skipif(ARCH != "x86_64", reason="Intel's wheels are for x86_64")
def test_xpu_links_to_the_real_sycl_runtime(project):
    names = ("intel_sycl_rt", "intel_cmplr_lib_ur", "intel_cmplr_lib_rt", "umf", "tcmlib")
    intel = [published(f"{name}-*") for name in names]
    build_environment = providers.environment(project.root, *intel)
    lib = build_environment.folder / "lib"
    project.extension("p/e.so", f"-L{lib}", "-l:libsycl.so.9", rpath=str(lib), value=3)
    report = project.repair()
    assert report["bundled"] == []
    assert report["requirements"] == [f'intel-sycl-rt<2027,>=2026.1{LINUX} and platform_machine == "x86_64"']
    assert "read from the installed 2026.1" in str(report["linked"])
    assert (
        project.repair("-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    shutil.rmtree(build_environment.folder)
    installed = project.install(report["path"], *intel)
    assert installed.mapped("import p.e", "libsycl") == [installed.folder / "lib/libsycl.so.9"]
    (installed.site / "p/__init__.py").write_text("")  # the RPATH alone is enough too
    assert installed.value() == 3

    shutil.rmtree(installed.site / "p")
    apart = Installed(project.root / "apart", report["path"])
    assert (
        apart.mapped(f"import sys; sys.path.append('{installed.site}'); import p.e", "libur_loader")[0].parent
        == installed.folder / "lib"
    )


@pytest.mark.parametrize(
    ("label", "source", "loaded"),
    [("rocm7.14", "", []), ("rocm7.14", "import amdsmi", [b"26"]), ("rocm10.0", "import amdsmi", [b"27"])],
)
def test_amd_smi_has_the_soname_of_its_version_and_is_loaded_only_for_what_opens_it(
    project, label, source, loaded
):
    needing(project, "libamdhip64.so.7")
    project.files["p/monitor.py"] = source
    shipped = members(project.repair("--local-version", label, "--ldpaths", "")["path"])
    assert sorted(set(re.findall(rb"libamd_smi\.so\.(\d+)", b"".join(shipped.values())))) == loaded


def test_a_wrapper_of_rocblas_needs_no_kernels_of_its_own(project):
    needing(project, "librocblas.so.5")
    report = project.repair("--local-version=rocm7.14", "--rocm-arch=gfx90a", "--ldpaths=")
    assert report["requirements"] == [f"rocm[device-gfx90a,libraries]==7.14.*{LINUX}"]
    assert [(f["severity"], f["code"]) for f in report["findings"]] == [("note", "no-device-code")]


def test_a_variant_label_in_the_file_name_is_kept(project):
    project.extension()
    wheel = project.wheel()
    labelled = wheel.rename(wheel.with_name(f"{wheel.stem}-cu13_sm90.whl"))
    assert project.repair(wheel=labelled)["path"].name.endswith(f"_{ARCH}-cu13_sm90.whl")


def test_a_cuda_wheel_that_links_cublas_and_has_no_kernels_gets_a_warning(project):
    needing(project, "libcublas.so.13")
    findings = project.repair("--local-version=cu130", "--cuda-arch=9.0")["findings"]
    assert [(f["severity"], f["code"]) for f in findings] == [("warning", "no-device-code")]
