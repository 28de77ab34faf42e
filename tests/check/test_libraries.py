"""Libraries and symbols that a wheel needs. Each verdict on an import is compared with the real loader."""

import pytest

from tests.support import providers
from tests.support.project import ARCH, PYTHON
from tests.support.tools import run, tool

TAG = f"{PYTHON}-{PYTHON}-manylinux_2_36_{ARCH}"


def imports(project, *others, code="import p.e"):
    return project.install(project.wheel(TAG), *others).run(code, expect=None).returncode == 0


def test_an_unrepaired_wheel_fails_and_its_repair_passes(project, check):
    project.extension(needs=[project.library("liba.so")])
    assert check()["seen"] == ["error missing-library p/e.so", "warning build-path p/e.so"]
    assert check("--exclude", "liba*")["seen"] == ["warning build-path p/e.so"]
    assert check(wheel=project.repair()["path"])["seen"] == []


@pytest.mark.parametrize(
    ("dtags", "seen"), [("enable", ["error unreachable-library p/liba.so"]), ("disable", [])]
)
def test_only_an_rpath_serves_the_needs_of_needs(project, check, dtags, seen):
    project.files["p/libb.so"] = b = project.library("libb.so")
    project.files["p/liba.so"] = a = project.library("liba.so", needs=[b], rpath="")
    project.extension("p/e.so", f"-Wl,--{dtags}-new-dtags", needs=[a], rpath="$ORIGIN")
    report = check()
    assert report["seen"] == seen
    assert ("reached by p/e.so -> p/liba.so" in report["text"]) is bool(seen)
    assert imports(project) is (not seen)


def test_a_need_that_resolves_only_by_the_order_of_loading(project, check):
    project.files["p/libb.so"] = b = project.library("libb.so")
    project.files["p/liba.so"] = a = project.library("liba.so", needs=[b], rpath="")
    project.extension(needs=[b, a], rpath="$ORIGIN")
    project.extension("p/f.so", needs=[b], rpath="")
    assert sorted(check()["seen"]) == ["warning load-order p/f.so", "warning load-order p/liba.so"]
    assert imports(project, code="import p.e, p.f")


def test_a_package_that_loads_its_library_by_hand(project, check):
    project.files["p/lib/liba.so"] = a = project.library("liba.so")
    project.extension(needs=[a], rpath="")
    assert check()["seen"] == ["error unreachable-library p/e.so"]
    project.files["p/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/liba.so')"
    assert check()["seen"] == ["warning load-order p/e.so"]
    assert imports(project)


def test_severity_follows_what_users_import_or_run(project, check):
    gone = project.library("libgone.so")
    project.files["p/plugin.so"] = project.library("plugin.so", needs=[gone], rpath="")
    project.program("p-1.data/scripts/tool", needs=[gone], rpath="")
    project.program("p/test/test_tool", needs=[gone], rpath="")
    project.extension("p/tests/t.so", needs=[gone], rpath="")
    assert sorted(check()["seen"]) == [
        "error missing-library p-1.data/scripts/tool",
        "warning missing-library p/plugin.so",
        "warning missing-library p/test/test_tool",
        "warning missing-library p/tests/t.so",
    ]


def test_torch_is_assumed_to_come_first_and_to_bring_its_runtime(project, check):
    project.extension(
        needs=[project.library(n) for n in ("libc10_cuda.so", "libcudart.so.13", "libgomp.so.1")], rpath=""
    )
    report = check(metadata="Requires-Dist: torch\n")
    assert report["seen"] == ["note assumed", "note provider-not-read"]
    assert "`import torch` comes first, for p/e.so" in report["text"]
    assert "warning missing-requirement" in check()["seen"]


@pytest.mark.parametrize(
    ("rpath", "requirement", "seen"),
    [
        ("$ORIGIN/../nvidia/cu13/lib", "nvidia-cuda-runtime", ["note provider-not-read"]),
        ("$ORIGIN/../nvidia/cu13/lib", "cuda-toolkit[cudart]", ["note provider-not-read"]),
        ("$ORIGIN/../nvidia/cu13/lib", "numpy", ["error missing-requirement p/e.so"]),
        (
            "$ORIGIN/../nvidia/cu13/lib",
            "nvidia-cuda-runtime; os_name == 'nt'",
            ["error missing-requirement p/e.so"],
        ),
        (
            "$ORIGIN/../nvidia/cu13/lib",
            "nvidia-cuda-runtime; extra == 'gpu'",
            ["warning missing-requirement p/e.so"],
        ),
        ("$ORIGIN/../../nvidia/cu13/lib", "nvidia-cuda-runtime", ["error unreachable-library p/e.so"]),
    ],
)
def test_a_runtime_must_be_both_required_and_reached(project, check, rpath, requirement, seen):
    project.extension(needs=[project.library("libcudart.so.13")], rpath=rpath)
    assert check(metadata=f"Requires-Dist: {requirement}\n")["seen"] == seen


def test_the_preload_is_assumed_where_no_path_leads(project, check):
    project.extension(needs=[project.library("libcudart.so.13")], rpath="")
    repaired = providers.environment(project.root, project.repair()["path"]).site / "p"
    project.files |= {f"p/{name}": repaired / name for name in ("__init__.py", "_manywheel_preload.py")}
    assert "preload comes first" in check(metadata="Requires-Dist: nvidia-cuda-runtime\n")["text"]
    project.files["p/__init__.py"] = ""
    assert check(metadata="Requires-Dist: nvidia-cuda-runtime\n")["exit_code"] == 1


def test_a_requirement_outside_the_catalog_is_read_or_else_doubted(project, check):
    arrow = providers.provider(project.root, "pyarrow", "20", {"pyarrow/libarrow.so.20": {}})
    project.extension(needs=[arrow.lib / "libarrow.so.20"], rpath="")
    python = providers.environment(project.root, arrow).python
    assert check(metadata="Requires-Dist: numpy\n")["seen"] == ["error missing-library p/e.so"]
    assert check(metadata="Requires-Dist: pyarrow\n")["seen"] == ["warning unverified-library p/e.so"]
    assert check("--python", python, metadata="Requires-Dist: pyarrow\n")["seen"] == [
        "warning load-order p/e.so"
    ]
    project.extension(needs=[arrow.lib / "libarrow.so.20"], rpath="$ORIGIN/../pyarrow")
    assert check("--python", python, metadata="Requires-Dist: pyarrow\n")["seen"] == []


def cxx(project, name, source, *flags):
    output = project.lib / name
    output.parent.mkdir(parents=True, exist_ok=True)
    run(
        tool("g++"),
        "-shared",
        "-fPIC",
        "-xc++",
        "-",
        "-o",
        output,
        f"-Wl,-soname,{name}",
        *flags,
        input=source,
    )
    return output


@pytest.mark.parametrize(
    ("provided", "flag", "code", "words"),
    [
        ("void add(std::string)", "1", None, []),
        (
            "void add(int, int)",
            "1",
            "missing-symbol",
            ["at::add(std::__cxx11::basic_string", "libtorch.so of torch 2.14.1"],
        ),
        ("void add(std::string)", "0", "cxx-abi", ["another C++ ABI", "-D_GLIBCXX_USE_CXX11_ABI=0"]),
    ],
)
def test_symbols_are_held_against_the_installed_provider(project, check, provided, flag, code, words):
    torch = providers.torch(project.root)
    library = cxx(
        project,
        "libtorch.so",
        f"#include <string>\nnamespace at {{ {provided} {{}} }}",
        f"-D_GLIBCXX_USE_CXX11_ABI={flag}",
    )
    torch.files["torch/lib/libtorch.so"] = library
    source = "#include <string>\nnamespace at { void add(std::string); }\n"
    source += 'extern "C" void PyInit_e() { at::add(""); }'
    project.files["p/e.so"] = cxx(
        project, "e.so", source, "-Wl,--no-as-needed", f"-L{project.lib}", "-ltorch"
    )
    installed = providers.environment(project.root, torch.wheel(providers.ANY_PYTHON))
    report = check("--python", installed.python, metadata="Requires-Dist: torch\n")
    assert report["seen"] == [*([f"error {code} p/e.so"] if code else []), "note assumed"]
    assert all(word in report["text"] for word in words)
    loads = installed.run(f"import torch, ctypes; ctypes.CDLL('{project.files['p/e.so']}')", expect=None)
    assert ("undefined symbol" in loads.stderr) is bool(code)
    # A torch that the wheel does not ask for proves nothing.
    assert check("--python", installed.python, metadata="Requires-Dist: torch<2\n")["exit_code"] == 0


def test_a_symbol_that_nothing_defines(project, check):
    project.extension(
        code="int nowhere(void); double cbrt(double); volatile double x;", value="nowhere() + cbrt(x)"
    )
    report = check()
    assert report["seen"] == ["error missing-symbol p/e.so"]
    assert report["text"].startswith("uses nowhere, not defined")
    assert not imports(project)


def test_a_version_that_the_shipped_library_lacks(project, check):
    for version in ("A_2", "A_1"):
        (project.root / "versions").write_text(f"{version} {{ global: *; }};")
        project.files["p/liba.so"] = a = project.library(
            "liba.so", f"-Wl,--version-script={project.root}/versions"
        )
        if version == "A_2":
            project.extension(needs=[a], rpath="$ORIGIN")
    assert check()["seen"] == ["error missing-version p/e.so"]
    assert not imports(project)


@pytest.mark.parametrize(("library", "spelling"), [("libzed.so", "'libzed'"), ("libzed4.so", "f'libzed{4}'")])
def test_a_library_whose_name_is_handed_to_a_loader_in_another_file(project, check, library, spelling):
    project.files[f"p/{library}"] = zed = project.library(library)
    project.extension(needs=[zed], rpath="")
    project.files["p/util.py"] = (
        "import ctypes, p\ndef load(name, suffix='so'): ctypes.CDLL(f'{p.__path__[0]}/{name}.{suffix}')"
    )
    assert check()["seen"] == ["error unreachable-library p/e.so"]
    project.files["p/__init__.py"] = f"from p.util import load; load({spelling})"
    assert check()["seen"] == ["warning load-order p/e.so"]
    assert imports(project)


def test_the_file_that_the_loader_wants_is_the_one_named(project, check):
    project.files["p/lib/liba.so"] = a = project.library("liba.so.1")
    project.extension(needs=[a], rpath="")
    assert "shipped under another name, as p/lib/liba.so\n" in check()["text"]
    project.files["p/lib/liba.so.1"] = a
    text = check()["text"]
    assert "no search path leads to p/lib/liba.so.1\n" in text
    assert "is a full copy of p/lib/liba.so," in text


def test_a_plugin_finds_what_an_extension_has_loaded(project, check):
    project.files["p/liba.so"] = a = project.library("liba.so")
    project.files["p/plugins/libb.so"] = project.library("libb.so", needs=[a], rpath="")
    assert check()["seen"] == ["warning unreachable-library p/plugins/libb.so"]
    project.extension(needs=[a], rpath="$ORIGIN")
    assert check()["seen"] == ["warning load-order p/plugins/libb.so"]
    assert imports(project, code="import ctypes, p.e; ctypes.CDLL(p.__path__[0] + '/plugins/libb.so')")


@pytest.mark.parametrize(
    ("label", "code"), [("rocm7.2", "missing-library"), ("rocm7.14", "missing-requirement")]
)
def test_only_a_rocm_that_comes_as_wheels_can_be_required(project, check, label, code):
    project.version = f"1+{label}"
    project.extension(needs=[project.library("libamdhip64.so.7")], rpath="")
    report = check()
    assert f"error {code} p/e.so" in report["seen"]
    assert ("is in rocm-sdk-core, but the wheel does not require" in report["text"]) == (label == "rocm7.14")


def test_a_script_that_a_repair_moved_is_still_a_script(project, check):
    project.program("p.scripts/tool", needs=[project.library("liba.so")])
    assert "error missing-library p.scripts/tool" in check()["seen"]
