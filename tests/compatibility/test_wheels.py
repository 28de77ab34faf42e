"""Today's code takes the wheels that the released version repaired, and reports on wheels as it did."""

import json
import re
import sys

import pytest

from tests.compatibility.comparison import assert_nothing_lost
from tests.support import providers
from tests.support.project import ARCH, Installed, Project, members
from tests.support.toolchains import cuda_home, cuda_library_file
from tests.support.tools import run, tool

# A repaired wheel's bytes may change. Preflight installs into a new temporary folder each time.
SIZES = ["size"]
TEMPORARY = ["path", "python"]
NVJPEG = "libnvjpeg.so.13"


def repair(both, wheel, *flags, **options):
    """Repair with both versions, and return today's report."""
    (report,) = both.json("repair", wheel, *flags, free=SIZES, **options)["wheels"]
    return report


def sbom(wheel):
    (text,) = (content for name, content in members(wheel).items() if ".dist-info/sboms/" in name)
    return json.loads(text)


def test_wheel_with_a_bundled_library_and_an_sbom(both, project):
    project.extension(needs=[project.library("liba.so.1", value=7)])
    report = repair(both, project.wheel())
    stored, fresh = both.files(report["output"])
    assert members(stored).keys() <= members(fresh).keys()
    assert_nothing_lost(sbom(stored), sbom(fresh), free=["tools", "timestamp"])
    assert project.install(stored).value() == 7  # this also deletes the library's original

    both.json("check", stored)
    both.json("preflight", stored, "--python", sys.executable, free=TEMPORARY)
    again = both.todays_folder / repair(both, stored, "-w", "again", "--local-version=cpu")["output"]
    assert sbom(stored)["components"]
    assert_nothing_lost(*map(sbom, both.files(again.relative_to(both.todays_folder))), ["tools", "timestamp"])
    assert project.install(again).value() == 7


def test_wheel_with_a_linked_runtime_and_a_preload(both, project):
    provider = providers.provider(project.root, "nvidia-nvjpeg", "13.0.1", {f"nvidia/cu13/lib/{NVJPEG}": {}})
    project.files["p/__init__.py"] = "from .e import value"
    project.extension(needs=[provider.lib / NVJPEG], value=6, rpath="")
    report = repair(both, project.wheel())
    stored, fresh = both.files(report["output"])
    assert report["preloads"] and report["requirements"]
    assert preload_formats(stored) == preload_formats(fresh) == [b"1"]

    elsewhere = Installed(project.root / "elsewhere", provider.path)
    both.json("check", stored)
    both.json("check", stored, "--python", elsewhere.python)
    flags = ["--python", sys.executable, "--installer=uv", "--split-sites", "-f", provider.path.parent]
    both.json("preflight", stored, "--no-index", *flags, free=TEMPORARY)

    again = both.todays_folder / repair(both, stored, "-w", "again")["output"]
    assert members(again)["p/__init__.py"] == members(stored)["p/__init__.py"]
    installed = project.install(again)
    (installed.site / "elsewhere.pth").write_text(str(elsewhere.site))  # only the preload can find it there
    assert installed.value("p") == 7


def preload_formats(wheel):
    return re.findall(rb"^FORMAT = (\d+)", b"\n".join(members(wheel).values()), re.MULTILINE)


def test_each_command_keeps_its_names_for_origins(both, project):
    provider = providers.provider(project.root, "other", "1", {"other/libother.so.1": {}})
    needs = [project.library(name) for name in ("liba.so.1", "libmpi.so.40", "libcuda.so.1")]
    inside = project.files["p/deep/libinside.so"] = project.library("libinside.so", folder=project.build)
    project.extension("p/e.so", "-lm", needs=[*needs, inside, provider.lib / "libother.so.1"])
    wheel = project.wheel(metadata="Requires-Dist: other\n")
    python = Installed(project.root / "env", provider.path).python
    report = repair(both, wheel, "--exclude=libmpi*", "--provider=other", "--python", python)
    origins = {library["origin"] for library in report["linked"]}
    assert origins == {"wheel", "system", "driver", "excluded", "provider"}

    # Before repair, the extension loads its libraries from the build folder.
    both.json("check", wheel, "--exclude=libmpi*", expect=1)
    project.extension("p/e.so", "-lm", needs=[*needs, inside], rpath=f"$ORIGIN/deep:{project.lib}")
    project.extension("p/f.so", needs=[provider.lib / "libother.so.1"], rpath="$ORIGIN/../other")
    run(
        tool("uv"),
        "pip",
        "install",
        "--python",
        python,
        "--no-deps",
        project.wheel(metadata="Requires-Dist: other\n"),
    )
    flags = ["--installed", "--python", python, "--allow=libmpi*", "--import=p.e", "--import=p.f"]
    (report,) = both.json("preflight", "p", *flags, expect=1)["wheels"]
    origins = {library["origin"] for library in report["libraries"]}
    assert origins >= {"wheel", "dependency", "system", "driver", "allowed", "borrowed"}


def test_smoke_scripts(both, project):
    project.extension()
    script = "import os\nassert os.environ['MINE'] == 'passed on' and 'MANYWHEEL_LABEL' in os.environ"
    both.write({"good.py": script, "bad.py": "raise SystemExit(1)"})
    flags = [
        "--installer=uv",
        "--python",
        sys.executable,
        "--smoke=good.py",
        "--smoke=bad.py",
        "--pass-env=MINE",
    ]
    old, new = both.documents("preflight", project.wheel(), *flags, expect=1, env={"MINE": "passed on"})
    assert [each["status"] for each in old["wheels"][0]["smoke"]] == ["passed", "failed"]
    assert_nothing_lost(old, new, TEMPORARY)


def test_gpu_code(both, project):
    kernel = project.root / "kernel.cu"
    kernel.write_text("__global__ void kernel(float *x) { *x += 1; }")
    library = project.files["p/libkernel.so"] = project.root / "libkernel.so"
    code = ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90,code=sm_90"]
    run(cuda_home() / "bin/nvcc", "-c", "-Xcompiler=-fPIC", *code, kernel, "-o", "kernel.o")
    run(tool("g++"), "-shared", "kernel.o", cuda_library_file(), "-o", library)
    wheel = project.wheel()
    (report,) = both.json("check", wheel, "--cuda-arch=7.5;8.0;12.0", expect=1)["wheels"]
    assert report["gpus"]
    assert repair(both, wheel, "--cuda-arch=8.0", "--ptx=strip", "--prune-archs")["device_code"]["files"]


def test_repair_obeys_the_config_the_variables_and_the_flags_in_that_order(both, project):
    project.extension(needs=[project.library("liba.so.1")], rpath="")
    wheel = project.wheel(metadata="Requires-Dist: ninja\n")
    options = {"plat": f"manylinux_2_28_{ARCH}", "only_plat": True, "lib_dir": "p/lib", "keep_name": "liba*"}
    options |= {"require": "numpy", "drop_require": "ninja", "build_tag": 3, "local_version": "cpu"}
    both.write({"ci/manywheel.yml": json.dumps({"repair": options})})
    variables = {"AUDITWHEEL_LD_LIBRARY_PATH": project.lib}
    assert repair(both, wheel, env=variables)["platforms"] == [f"manylinux_2_28_{ARCH}"]
    variables = {"LD_LIBRARY_PATH": project.lib, "AUDITWHEEL_PLAT": f"manylinux_2_31_{ARCH}"}
    assert repair(both, wheel, env=variables)["platforms"] == [f"manylinux_2_31_{ARCH}"]
    report = repair(both, wheel, "--dry-run", f"--plat=manylinux_2_34_{ARCH}", env=variables)
    assert report["platforms"] == [f"manylinux_2_34_{ARCH}"]


def test_modules_can_be_run(both, project):
    project.extension()
    wheel = project.wheel()
    (report,) = both.json(wheel, module="manywheel.repair", free=SIZES)["wheels"]
    assert report["output"].startswith("wheelhouse/") and (both.todays_folder / report["output"]).is_file()
    both.json("check", report["output"], module="manywheel")


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("repair needs-more.whl", 1),
        ("repair pure.whl", 1),
        ("repair pure.whl --allow-pure-python-wheel", 0),
        ("repair sound.whl --max-size=1KB", 1),
        ("repair sound.whl --plat=nonsense", 2),
        ("repair sound.whl --limit=members=1", 2),
        ("repair sound.whl needs-more.whl absent.whl", 2),
        ("repair sound.whl --no-such-flag", 2),
        ("check needs-more.whl", 1),
        ("check p-1-py3-none-any.whl", 2),
        ("preflight needs-more.whl --installer=uv", 1),
        ("preflight for-another-python.whl", 3),
        ("matrix", 2),
        ("libs nonsense", 2),
    ],
)
def test_exit_codes(both, wheels, command, exit_code):
    both.write({"p-1-py3-none-any.whl": "not a ZIP file"})
    arguments = [wheels.get(word, word) for word in command.split()]
    assert both.json(*arguments, expect=exit_code, free=SIZES + TEMPORARY)["exit_code"] == exit_code


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    sound, needy, pure = (Project(tmp_path_factory.mktemp("wheels"), name) for name in ("p", "q", "r"))
    sound.extension()
    needy.extension(needs=[needy.library("libgone.so.1")], rpath="")
    return {
        "sound.whl": sound.wheel(),
        "for-another-python.whl": sound.wheel(f"cp399-cp399-linux_{ARCH}"),
        "needs-more.whl": needy.wheel(),
        "pure.whl": pure.wheel("py3-none-any", purelib=True),
    }


def test_api_returns_the_same_objects(both, wheels):
    def call(function, *arguments, **keywords):
        words = [json.dumps(value, default=str) for value in (arguments, keywords)]
        old, new = both.each(lambda each: each.probe("call", function, *words, cwd=both.folder))
        assert_nothing_lost(old, new, SIZES + TEMPORARY)
        return new

    given = [wheels["sound.whl"], wheels["needs-more.whl"]]
    keywords = {"wheel_dir": "out", "exclude": "libmpi*", "limit": {"members": 100}, "python": sys.executable}
    reports = call("repair", given, preflight=True, **keywords)["reports"]
    assert [report["ok"] for report in reports] == [True, False] and reports[0]["to_json()"]["preflight"]
    assert call("check", given[1], ignore=["unportable-tag"])["reports"][0]["findings"]
    assert call("preflight", given[0], imports="p.e", installer="uv", python=sys.executable)["reports"][0][
        "ok"
    ]
    assert call("check", [])["exit_code"] == 2
    assert (
        call("check", given, no_such_keyword=1) == call("check", given, jobs="2") == {"raised": "TypeError"}
    )
    both.write({"own.yml": "project: p\npython: 3.12\ntargets: {accelerator: cpu, image: none, runner: own}"})
    assert call("matrix", "own.yml")["include"]
