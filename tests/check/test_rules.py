"""Tags, hygiene, device code, and how findings are shown."""

import json
import re
import struct
import zipfile

import pytest

from manywheel.catalog import runtimes
from manywheel.deps.names import cuda_version
from tests.support.project import ARCH, PYTHON, Link, members
from tests.support.saxpy import build_saxpy
from tests.support.toolchains import cuda_home, hipcc
from tests.support.tools import manywheel, manywheel_json, run

BOTH = f"{PYTHON}-{PYTHON}"
TAG = f"{BOTH}-manylinux_2_36_{ARCH}"
GETRANDOM = "void getrandom(void); void *use = getrandom;"


@pytest.mark.parametrize(
    ("platform", "seen"),
    [
        (f"manylinux_2_28_{ARCH}", []),
        (f"manylinux_2_25_{ARCH}", []),  # a tag with no policy of its own
        (f"manylinux_2_99_{ARCH}", []),
        (f"manylinux_2_24_{ARCH}", ["error symbol-too-new p/e.so"]),
        (f"manylinux2014_{ARCH}.manylinux_2_28_{ARCH}", ["error symbol-too-new p/e.so"]),
        (f"linux_{ARCH}", ["warning unportable-tag"]),
        (f"musllinux_1_2_{ARCH}", ["error wrong-architecture"]),
        ("manylinux_2_28_s390x", ["error wrong-architecture"]),
        ("any", ["error bad-tag", "error wrong-architecture"]),
    ],
)
def test_the_platform_tag(project, check, platform, seen):
    project.extension(code=GETRANDOM)
    report = check(tag=f"{BOTH}-{platform}")
    assert (report["seen"], report["best_tag"]) == (seen, f"manylinux_2_26_{ARCH}")
    assert ("getrandom@GLIBC_2.25" in report["text"]) is ("error symbol-too-new p/e.so" in seen)


def test_a_wheel_whose_only_library_cannot_be_opened_has_an_error(project, check):
    project.files["p/libfirst.so"] = project.library(
        "libfirst.so", needs=[project.library("libb.so")], rpath=""
    )
    project.files["p/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/libfirst.so')"
    assert "error missing-library p/libfirst.so" in check(tag=TAG)["seen"]
    project.files["p/libsecond.so"] = project.library("libsecond.so")
    project.files["p/other.py"] = "import ctypes; ctypes.CDLL('libsecond.so')"
    assert "warning missing-library p/libfirst.so" in check(tag=TAG)["seen"]


def test_isa_level(project, check):
    project.extension("p/e.so", "-march=x86-64-v3", "-mneeded")
    assert check()["seen"] == ["error isa-level p/e.so"]


def test_any_architecture_from_this_host(project, check):
    project.cc = "s390x-linux-gnu-gcc"
    a = project.library("liba.so", "-Wl,--hash-style=sysv", code="__thread int n;", value="n")
    project.files["p/e.so"] = project.library(
        "e.so", needs=[a], code="void PyInit_e(void) {}", rpath="$ORIGIN"
    )
    assert check(tag=f"{BOTH}-manylinux_2_28_s390x")["seen"] == ["error missing-library p/e.so"]
    project.files["p/liba.so"] = a
    assert check(tag=f"{BOTH}-manylinux_2_28_s390x")["seen"] == []


@pytest.mark.parametrize(
    ("suffixes", "python", "seen"),
    [
        (["cpython-312"], "cp312-cp312", []),
        (["cpython-312", "cpython-313"], "cp313-cp313", []),
        (["cpython-312"], "cp313-cp313", ["error"]),
        (["cpython-314"], "cp314-cp314t", ["error"]),
        (["cpython-312"], "cp310-abi3", ["error"]),
        (["cpython-312"], "py3-none", ["error"]),
        (["cpython-312"], "cp312-none", []),
        (["abi3"], "cp313-cp313", []),
    ],
)
def test_the_python_tag(project, check, suffixes, python, seen):
    for suffix in suffixes:
        project.extension(f"p/e.{suffix}.so" if suffix == "abi3" else f"p/e.{suffix}-{ARCH}-linux-gnu.so")
    found = check("--ignore=enables-gil", tag=f"{python}-manylinux_2_36_{ARCH}")["findings"]
    assert [(finding["severity"], finding["code"]) for finding in found] == [
        (s, "wrong-python") for s in seen
    ]


def test_a_renamed_file_disagrees_with_its_contents(project, check):
    project.extension()
    labelled = project.wheel(TAG).rename(f"p-1+cpu-{TAG}.whl")
    assert set(check(wheel=labelled)["seen"]) == {"error metadata-mismatch"}
    assert check(wheel=project.repair("--local-version", "cpu", wheel=labelled)["path"])["seen"] == []
    assert "WHEEL says" in check(wheel=project.wheel().rename(f"p-1-{TAG}.whl"))["text"]
    assert check(metadata="Requires-Dist: a>=1.*.2 b\n")["seen"] == ["error bad-requirement"]


def test_an_untrue_record(project, check):
    project.extension()
    record = members(project.wheel(TAG))["p-1.dist-info/RECORD"] + b"p/,,\r\n"
    late = {"p-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: p\nVersion: 1\nSummary: late\n", "p/": ""}
    wheel = project.wheel(TAG, after_record={**late, "p-1.dist-info/RECORD": record})
    assert check(wheel=wheel)["seen"] == ["error record p/", "error record p-1.dist-info/METADATA"]


def trailing_bytes(data):
    return data + b"signature"


def disagreeing_header(data):
    return data[:14] + b"\1\2\3\4" + data[18:]


@pytest.mark.parametrize("spoil", [trailing_bytes, disagreeing_header])
def test_a_zip_that_uv_refuses(project, check, spoil):
    project.extension()
    wheel = project.wheel(TAG)
    wheel.write_bytes(spoil(wheel.read_bytes()))
    assert [finding["code"] for finding in check(wheel=wheel)["findings"]] == ["zip-structure"]
    assert check(wheel=project.repair(wheel=wheel)["path"])["seen"] == []


def test_zips_of_other_makers_are_sound(project, check):
    project.extension()
    with zipfile.ZipFile(project.wheel(TAG)) as archive:
        archive.extractall("tree")
    streamed = project.root / f"p-1-{TAG}.whl"

    class Pipe:  # with no seek, zipfile writes data descriptors
        write, flush = (file := streamed.open("wb")).write, file.flush

    with Pipe.file, zipfile.ZipFile(Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted((project.root / "tree").rglob("*")):
            archive.write(path, path.relative_to(project.root / "tree"))
    assert check(wheel=streamed)["seen"] == []


def test_hygiene(project, check):
    for name in ("libcuda-0123abcd.so.1", "libpython3.11.so.1.0"):
        project.files[f"p.libs/{name}"] = project.library(name)
    project.files["p.libs/liba.so.1"] = project.files["p/liba.so.1"] = project.library("liba.so.1")
    project.files["p/liba.so"] = Link("liba.so.1")
    project.files["p/broken.so"] = project.files["p/liba.so.1"].read_bytes()[:3000]
    project.files["p-1.data/scripts/tool"] = project.program("p-1.data/scripts/tool").read_bytes()
    project.program("p-1.data/purelib/q/nix", "-Wl,--dynamic-linker=/nix/store/ld-linux.so.2")
    libraries = ["-l:libcuda-0123abcd.so.1", "-l:libpython3.11.so.1.0"]
    project.extension(
        "p/e.so", "-Wl,-z,execstack", f"-L{project.lib}", *libraries, rpath="$ORIGIN/../p.libs:/build"
    )
    assert sorted(check("--max-size", "1kB")["seen"]) == [
        "error bundled-driver p.libs/libcuda-0123abcd.so.1",
        "error damaged-elf p/broken.so",
        "error executable-stack p/e.so",
        "error libpython p.libs/libpython3.11.so.1.0",
        "error libpython p/e.so",
        "error not-executable p-1.data/scripts/tool",
        "error over-budget",
        "error symlink p/liba.so",
        "warning binary-in-purelib p-1.data/purelib/q/nix",
        "warning build-path p-1.data/purelib/q/nix",
        "warning build-path p/e.so",
        "warning duplicate-library p/liba.so.1",
    ]


def test_a_misaligned_segment(project, check):
    path = project.extension()
    data = bytearray(path.read_bytes())
    loads = [at for at in range(64, 64 + 56 * data[0x38], 56) if data[at : at + 4] == b"\1\0\0\0"]
    struct.pack_into("<Q", data, loads[-1] + 48, 0x200000)
    path.write_bytes(data)
    assert check()["seen"] == ["error misaligned-segment p/e.so"]


def test_wheels_of_one_release_and_variant_must_agree(project, check):
    project.extension()
    first = project.wheel(f"cp39-cp39-manylinux_2_36_{ARCH}", "Requires-Dist: A_b >=1,<2\n")
    assert check(project.wheel(TAG, "Requires-Dist: a-b<2,>=1\n"), wheel=first)["seen"] == []
    second = project.wheel(TAG, "Requires-Dist: a-b<2,>=1\nRequires-Dist: triton\n")
    report = check(second, wheel=first)
    assert report["seen"] == ["error wheels-disagree"]
    assert "only this one has Requires-Dist: triton" in report["text"]
    assert check(project.repair("--local-version", "cpu", wheel=second)["path"], wheel=first)["seen"] == []


@pytest.fixture(scope="module")
def cuda_wheel(tmp_path_factory):
    raw = build_saxpy(
        tmp_path_factory.mktemp("cuda"), "cuda", "1.0+cu130", {"TORCH_CUDA_ARCH_LIST": "8.0;10.0+PTX"}
    )
    return manywheel_json("repair", raw, "--ptx", "keep", "-w", raw.parent / "out", cwd=raw.parent)["wheels"][
        0
    ]["output"]


def test_the_gpu_table(check, cuda_wheel):
    report = check("--cuda-arch", "8.0;9.0", wheel=cuda_wheel)
    rows = {row["gpu"]: row for row in report["gpus"]}
    served = {gpu: rows[gpu]["by_some"] for gpu in ("7.5", "8.0", "8.6", "9.0", "10.0", "12.0")}
    assert list(served.values()) == ["none", "native", "compatible", "none", "native", "ptx_only"]
    assert rows["8.0"]["bytes"] == rows["8.6"]["bytes"] > rows["9.0"]["bytes"] == 0
    assert "error gpu-not-served" in report["seen"]
    assert "9.0 is declared" in report["text"]
    assert report["weight"]["savings"]["--prune-archs"] > report["weight"]["savings"]["--ptx strip"] > 0
    assert re.search(r"\n  12\.0 +PTX only", manywheel("check", cuda_wheel).stdout)


@pytest.mark.parametrize(
    ("declared", "codes"), [("8.0;10.0", ["ptx-in-release"]), ("8.0;12.0", ["gpu-ptx-only", "ptx-kept"])]
)
def test_ptx(check, cuda_wheel, declared, codes):
    report = check("--cuda-arch", declared, wheel=cuda_wheel)
    assert [finding["code"] for finding in report["findings"] if finding["severity"] == "warning"] == codes


def test_code_that_serves_a_gpu_in_part_or_cannot_be_read(project, check):
    for gpu in ("80", "90"):
        (project.root / "k.cu").write_text("__global__ void k() {}")
        run(
            cuda_home() / "bin/nvcc",
            "-fatbin",
            f"-gencode=arch=compute_{gpu},code=sm_{gpu}",
            "k.cu",
            "-o",
            gpu,
        )
        section = f'asm(".pushsection .nv_fatbin,\\"a\\"; .incbin \\"{gpu}\\"; .popsection");'
        project.extension(f"p/e{gpu}.so", code=section)
    assert check("--cuda-arch", "9.0")["seen"] == ["warning gpu-partly-served p/e80.so"]
    project.extension("p/e80.so", code='__attribute__((section(".nv_fatbin"))) const char cut[] = "junk";')
    assert check("--cuda-arch", "9.0")["seen"] == ["warning device-code-unreadable p/e80.so"]


@pytest.mark.parametrize(("label", "version"), [("cu130.torch2.14", "13.0"), ("cpu.torch2.14", None)])
def test_a_torch_axis_does_not_hide_the_toolkit(label, version):
    assert cuda_version(runtimes.load(), label, []) == version


@pytest.mark.parametrize("label", ["cu130", "cu130.torch2.14"])
def test_a_gpu_label_with_no_device_code(project, check, label):
    project.version = f"1+{label}"
    project.extension()
    assert check()["seen"] == ["warning no-device-code"]
    assert check("--cuda-arch", "9.0")["seen"] == ["error no-device-code"]


def test_rocm_code_in_other_files_or_wheels_is_no_fault(project, check):
    project.version = "1+rocm7.14.torch2.14"
    project.extension()
    assert check("--rocm-arch", "gfx942")["seen"] == ["error no-device-code"]
    assert (
        check("--rocm-arch", "gfx942", metadata="Requires-Dist: p-device-gfx942; extra == 'x'\n")["seen"]
        == []
    )
    project.files["p/.kpack/p_gfx942.kpack"] = "x"
    assert check("--rocm-arch", "gfx942")["seen"] == []


def test_real_hip_code_and_rocblas_data(project, check):
    hipcc()
    with zipfile.ZipFile(build_saxpy(project.root / "hip", "hip")) as archive:
        (module,) = (name for name in archive.namelist() if name.endswith(".so"))
        project.files["p/kernels.so"] = archive.read(module)
    project.files |= {"p/lib/rocblas/library/T_gfx90a.dat": "", "p/lib/rocblas/library/T_gfx103.dat": ""}
    report = check("--rocm-arch", "gfx90a;gfx1030")
    assert [(row["gpu"], row["by_all"]) for row in report["gpus"]] == [
        ("gfx1030", "native"),
        ("gfx90a", "native"),
    ]
    assert [line for line in report["seen"] if "error" in line] == [
        "error gpu-data-missing p/lib/rocblas/library"
    ]
    assert "declared gfx1030" in report["text"]


def test_where_the_bytes_go(project, check):
    path = project.extension("p/e.so", "-g")
    weight = check()["weight"]
    run("strip", path, "-o", "stripped")
    assert weight["largest"][0]["file"] == "p/e.so"
    assert weight["savings"]["--strip"] == pytest.approx(
        path.stat().st_size - (project.root / "stripped").stat().st_size, rel=0.2
    )


@pytest.mark.parametrize(
    "ignore",
    ["[executable-stack:p/old/*]", "[{executable-stack: p/old}]", "{executable-stack: [p/old/, p/x]}"],
)
def test_a_code_is_ignored_for_a_path(project, check, ignore):
    for member in ("p/old/e.so", "p/e.so"):
        project.extension(member, "-Wl,-z,execstack")
    (project.root / "ci").mkdir()
    (project.root / "ci/manywheel.yml").write_text(f"check:\n  ignore: {ignore}\n")
    report = check()
    assert (report["seen"], report["ignored"][0]["file"]) == (["error executable-stack p/e.so"], "p/old/e.so")
    assert check("--ignore", "executable-stack")["seen"] == []
    assert (
        "did you mean `executable-stack`?"
        in manywheel("check", "x.whl", "--ignore", "executable-stak", expect=2).stderr
    )
    assert "changes nothing" in manywheel("check", project.wheel(TAG), "--ignore", "record", expect=1).stderr


def test_ignores_add_up_and_a_pattern_that_matches_nothing_is_reported(project):
    project.extension("p/e.so", "-Wl,-z,execstack", needs=[project.library("liba.so")])
    (project.root / "ci").mkdir()
    (project.root / "ci/manywheel.yml").write_text("check:\n  ignore: [executable-stack]\n")
    flags = ["--ignore", "build-path", "--exclude", "liba.*", "--exclude", "libb.*"]
    document = manywheel_json("check", project.wheel(TAG), *flags)
    assert {f["code"] for f in document["wheels"][0]["ignored"]} == {"executable-stack", "build-path"}
    (finding,) = document["findings"]
    assert (finding["code"], "excluding libb.* " in finding["cause"]) == ("pattern-unmatched", True)


def test_a_python_that_does_not_exist_is_refused_even_if_no_wheel_needs_it(project):
    done = manywheel("check", project.wheel(TAG), "--python", "nowhere/python", expect=2)
    assert "--python: nowhere/python is not a working Python" in done.stderr


def test_what_an_old_tag_does_not_promise(project, check):
    code = "void _tr_align(void); void _ZSt28__throw_bad_array_new_lengthv(void);"
    code += "void *uses[] = {_tr_align, _ZSt28__throw_bad_array_new_lengthv};"
    zlib = project.library("libz.so.1", code="void _tr_align(void) {}")
    project.extension("p/e.so", "-xnone", zlib, "-lmvec", "-l:libstdc++.so.6", code=code)
    report = check("--ignore", "missing-symbol", tag=f"{BOTH}-manylinux2014_{ARCH}")
    assert sorted(report["seen"]) == [
        "error library-not-allowed p/e.so",
        "error symbol-forbidden p/e.so",
        "error symbol-too-new p/e.so",
    ]
    assert "std::__throw_bad_array_new_length()@GLIBCXX_3.4.29" in report["text"]


def test_members_that_cannot_be_installed_or_loaded(project, check):
    project.extension()
    project.cc = "s390x-linux-gnu-gcc"
    project.files["p/liba.so"] = project.library("liba.so")
    project.files |= {"p/x": "", "p-1.data/platlib/p/x/y": "", "p-1.data/elsewhere/z": ""}
    assert sorted(check()["seen"]) == [
        "error bad-member-name p-1.data/elsewhere/z",
        "error name-clash p/x",
        "warning foreign-binary p/liba.so",
    ]


def test_github_gets_annotations_and_a_summary_in_which_names_stay_text(project):
    project.extension()
    wheel = project.wheel(TAG, after_record={f"p/<b>%0A`{n}`\n::warning::x": "" for n in range(1000)})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": project.root / "summary.md"}
    done = manywheel("check", wheel, "--json", env=env, expect=1)
    assert len(json.loads(done.stdout)["wheels"][0]["findings"][0]["also"]) == 999
    (command,) = (line for line in done.stderr.splitlines() if line.lstrip().startswith("::"))
    assert command.startswith(f"::error title=record in {wheel.name}::p/<b>%250A")
    assert "997 more" in command
    summary = (project.root / "summary.md").read_text()
    assert "p/&lt;b&gt;%0A" in summary
    assert "997 more" in summary
    assert "\n\n" not in summary.rstrip()


def test_nothing_is_changed_or_run_and_a_bad_wheel_does_not_stop_the_rest(project):
    project.extension(code='__attribute__((constructor)) static void start(void) { fopen("ran", "w"); }')
    wheel = project.wheel(TAG)
    before = sorted(project.root.rglob("*")), wheel.read_bytes()
    document = manywheel_json("check", project.files["p/e.so"], wheel, expect=2)
    assert [report["exit_code"] for report in document["wheels"]] == [2, 0]
    assert (sorted(project.root.rglob("*")), wheel.read_bytes()) == before


@pytest.mark.parametrize(
    ("listed", "severity"),
    [
        (f"{BOTH}-linux_{ARCH}", "warning"),
        (f"{BOTH}-manylinux2014_{ARCH}", "warning"),
        ("py3-none-any", "warning"),
        (f"{BOTH}-manylinux_2_39_{ARCH}", "error"),
        (f"{BOTH}-linux_s390x", "error"),
        (f"cp38-cp38-linux_{ARCH}", "error"),
    ],
)
def test_a_stale_tag_in_wheel_is_an_error_only_if_pip_check_would_fail(project, check, listed, severity):
    project.extension()
    renamed = project.wheel(listed).rename(project.root / f"p-1-{TAG}.whl")
    assert check(wheel=renamed)["seen"] == [f"{severity} metadata-mismatch"]


def test_an_empty_entry_in_a_search_path_is_the_current_folder(project, check):
    project.extension(rpath="$ORIGIN:")
    assert "looks for libraries in the current folder" in check()["text"]
    project.extension("p/e.so", "-Wl,-rpath=")
    assert check()["seen"] == []


def test_a_wheel_for_any_platform_with_a_library_for_each(project, check):
    for project.cc in ("gcc", "s390x-linux-gnu-gcc"):
        project.files[f"p/{project.cc}/liba.so"] = project.library("liba.so").read_bytes()
    report = check(tag="py3-none-any")
    assert report["seen"] == ["warning wrong-architecture"]
    assert ARCH in report["text"] and "s390x" in report["text"]


@pytest.mark.parametrize(
    ("version", "place", "seen"),
    [
        ("2.4", "licenses/a/LICENSE", []),
        ("2.4", "a/LICENSE", ["warning metadata-mismatch p-1.dist-info/licenses/a/LICENSE"]),
        ("2.1", "LICENSE", []),  # setuptools used the field before it had a meaning
    ],
)
def test_a_declared_licence_file_is_in_its_place(project, check, version, place, seen):
    project.files[f"p-1.dist-info/{place}"] = "text"
    metadata = f"Metadata-Version: {version}\nName: p\nVersion: 1\nLicense-File: a/LICENSE\n"
    wheel = project.wheel("py3-none-any", after_record={"p-1.dist-info/METADATA": metadata})
    assert check("--ignore", "record", wheel=wheel)["seen"] == seen
