"""Wheels that depend on the machine that built them. Each test shows the failure elsewhere first."""

import shutil
import signal
from pathlib import Path

import pytest

from ci.fetch_inputs import ALONE
from manywheel.catalog.system import first_version_with
from tests.support import providers
from tests.support.archives import auditwheel
from tests.support.inputs import WHEELS, published
from tests.support.preflight import preflight
from tests.support.project import Installed, Project, dynamic, extract, members
from tests.support.tools import run, unavailable


def system_library(name):
    return providers.SYSTEM / name if (providers.SYSTEM / name).exists() else unavailable(name)


def codes_of(report):
    return [line.rsplit(" ", 1)[0] if "/" in line else line for line in report["seen"]]


EGL = """const char *eglQueryString(void *, int); const char *glGetString(int);
int ask(void) { return !!eglQueryString(0, 0x3055) + !glGetString(0x1F02); }"""


def test_libegl_is_left_to_the_host_and_a_bundled_one_is_a_warning(project, check):
    libraries = [str(system_library(name)) for name in ("libEGL.so.1", "libGL.so.1")]
    project.extension(None, "-xnone", *libraries, code=EGL, value="ask()")
    raw = project.wheel()
    by_auditwheel = auditwheel(project, raw)
    dispatchers = "import p.e; p.e.value()"
    assert Installed(project.root / "env", raw).value() == 2
    Installed(project.root / "env", by_auditwheel).run(dispatchers, expect=-signal.SIGSEGV)
    assert set(codes_of(check(wheel=by_auditwheel))) == {"warning bundled-host-library"}

    report = project.repair(wheel=raw)
    assert (report["bundled"], report["codes"]) == ([], ["host-library"])
    assert check(wheel=report["path"])["seen"] == ["note host-library"]
    assert len(Installed(project.root / "env", report["path"]).mapped(dispatchers, "libGLdispatch")) == 1
    assert preflight(report["path"])["origins"]["libEGL.so.1"] == "allowed"


def test_a_library_of_the_hosts_kind_is_bundled_on_request(project):
    project.extension(needs=[project.library("libjack.so.0")])
    assert project.repair()["bundled"] == []
    repaired = project.repair("--include=libjack.so.0", "-w", "included")["path"]
    assert Installed(project.root / "env", repaired).mapped("import p.e", "libjack")


def test_a_build_with_a_sanitizer_is_a_warning_that_bundling_does_not_end(project, check):
    project.extension(None, "-fsanitize=address")
    report = project.repair()
    repaired = report["path"]
    assert "sanitizer" in report["codes"]
    assert "ASan runtime" in Installed(project.root / "env", repaired).run("import p.e", expect=1).stderr
    assert "warning sanitizer p/e.so" in check(wheel=repaired)["seen"]


def test_a_library_whose_bundling_is_doubtful_is_a_warning_that_exclude_ends(project, check):
    project.extension(needs=[project.library("libvulkan.so.1")])
    report = project.repair()
    assert "bundled-host-library" in report["codes"]
    assert "--exclude 'libvulkan.so*'" in check(wheel=report["path"])["text"]
    excluded = project.repair("--exclude=libvulkan.so*", "-w", "excluded")["path"]
    assert check("--exclude=libvulkan.so*", wheel=excluded)["seen"] == []


SASL = """int sasl_client_init(void *); const char **sasl_global_listmech(void);
int count(void) {
    int n = 0; sasl_client_init(0);
    for (const char **m = sasl_global_listmech(); *m; m++) n++; return n; }"""


def test_a_bundled_libsasl2_looks_for_the_builders_plugins(project, check):
    plugins = system_library("sasl2")
    project.extension(None, "-xnone", system_library("libsasl2.so.2"), code=SASL, value="count()")
    repaired = project.repair()
    installed = Installed(project.root / "env", repaired["path"])
    assert (
        installed.value() > installed.value(prefix=providers.hiding(plugins)) == 1
    )  # only EXTERNAL is built in
    report = check(wheel=repaired["path"])
    assert (codes_of(report), repaired["codes"]) == (["warning compiled-in-path"], ["compiled-in-path"])
    assert f"{plugins}" in report["text"]

    project.files["p/__init__.py"] = "from . import e; e.value()"
    report = preflight(project.repair()["path"], expect=1)
    (finding,) = report["findings"]
    assert (
        f"({plugins}), for p.libs/libsasl2-" in finding["cause"]
        and f"--allow '{plugins}/*'" in finding["fix"]
    )
    assert preflight(project.repair()["path"], f"--allow={plugins}/*")["codes"] == []

    project.files["p/__init__.py"] = (
        "import os; os.environ['SASL_PATH'] = __path__[0] + '/plugins'"  # the fix
    )
    fixed = project.repair(f"--include={(plugins / 'libplain.so').resolve()}=p/plugins/libplain.so")["path"]
    assert check(wheel=fixed)["seen"] == []
    assert Installed(project.root / "env", fixed).value(prefix=providers.hiding(plugins)) == 2


def test_a_bundled_libcurl_knows_one_trust_store(project, check):
    """This is Debian's libcurl. Its own dependencies are left out, to keep the test quick."""
    curl = system_library("libcurl.so.4")
    code = "void *curl_easy_init(void); int curl_easy_getinfo(void *, int, ...);"
    code += "int known(void) { char *path; curl_easy_getinfo(curl_easy_init(), 0x10003D, &path);"  # CAINFO
    code += "return !access(path, 0); }"
    project.extension(None, "-xnone", curl, code=code, value="known()")
    others = [
        f"--exclude={name}" for name in dynamic(curl, "NEEDED") if not name.startswith(("libc.", "libz."))
    ]
    repaired = project.repair(*others)["path"]
    installed = Installed(project.root / "env", repaired)
    assert (installed.value(), installed.value(prefix=providers.hiding("/etc/ssl/certs"))) == (1, 0)
    report = check(*others, wheel=repaired)
    assert codes_of(report) == ["warning compiled-in-path"]
    assert "/etc/ssl/certs/ca-certificates.crt" in report["text"]
    project.files["p/__init__.py"] = "import certifi"
    assert check(*others, wheel=project.repair(*others)["path"])["seen"] == []


SELF_CHECK = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((constructor)) static void start(void) {
    Dl_info own; char path[4096];
    dladdr(start, &own);
    sprintf(path, "%s/.%s.hmac", dirname(strdup(own.dli_fname)), basename(strdup(own.dli_fname)));
    if (getenv("FIPS") && !fopen(path, "r")) abort();
}"""


def test_a_library_that_checks_itself_in_fips_mode_is_a_warning(project, check):
    library = project.library("libcrypto.so.10", code=SELF_CHECK)
    (project.lib / ".libcrypto.so.10.hmac").write_text("checksum")
    project.extension(needs=[library])
    assert Installed(project.root / "env", project.wheel()).value(env={"FIPS": "1"}) == 1
    repaired = project.repair()
    Installed(project.root / "env", repaired["path"]).run("import p.e", env={"FIPS": "1"}, expect=-6)
    assert repaired["codes"].count("self-checking-library") == 1
    assert codes_of(check(wheel=repaired["path"])) == ["warning self-checking-library"]

    (project.lib / ".libcrypto.so.10.hmac").unlink()
    project.library("libcrypto.so.10")
    upstream = project.repair()
    assert ("self-checking-library" not in upstream["codes"], check(wheel=upstream["path"])["seen"]) == (
        True,
        [],
    )


def test_a_gpu_library_that_is_opened_later_and_that_nothing_installs_is_a_warning(project, check, tmp_path):
    nvrtc = providers.provider(
        tmp_path, "nvidia-cuda-nvrtc-cu12", "12.9.86", {"nvidia/cuda_nvrtc/lib/libnvrtc.so.12": {}}
    )
    project.extension(code=providers.DLOPEN, value='opens("libnvrtc.so.12")')
    assert Installed(tmp_path / "env", project.wheel()).value() == 0
    report = check()
    assert report["seen"] == ["warning opened-library p/e.so"]
    assert "--include libnvrtc.so.12" in report["text"] and "nvidia-cuda-nvrtc-cu12" in report["text"]
    assert check("--exclude=libnvrtc.so.12", "--strict")["seen"] == []
    assert check(metadata="Requires-Dist: nvidia-cuda-nvrtc-cu12; extra == 'jit'\n")["seen"] == []

    required = "Requires-Dist: nvidia-cuda-nvrtc-cu12\n"
    assert Installed(tmp_path / "env", project.wheel(metadata=required), nvrtc.path).value() == 0
    assert "no search path leads to nvidia/cuda_nvrtc/lib" in check(metadata=required)["text"]

    bundled = project.repair("--include=libnvrtc.so.12", "-w", "bundled", env={"LD_LIBRARY_PATH": nvrtc.lib})
    assert (check(wheel=bundled["path"])["seen"], Installed(tmp_path / "env", bundled["path"]).value()) == (
        [],
        100,
    )
    project.extension(
        None, "-xnone", nvrtc.lib / "libnvrtc.so.12", code=providers.DLOPEN, value='opens("libnvrtc.so.12")'
    )
    python = providers.environment(tmp_path, nvrtc).python
    linked = project.repair("--python", python)["path"]
    assert check("--python", python, wheel=linked)["seen"] == []
    assert Installed(tmp_path / "env", linked, nvrtc.path).value() == 100


def test_a_requirement_that_admits_too_old_a_provider_is_raised_by_repair(project, check, tmp_path):
    library = "nvidia/cu13/lib/libnvJitLink.so.13"
    old, new = (
        providers.provider(tmp_path / version, "nvidia-nvjitlink", version, {library: {"code": code}})
        for version, code in (("13.0.88", ""), ("13.1.80", "int __nvJitLinkCreate_13_1(void) { return 0; }"))
    )
    call = "int __nvJitLinkCreate_13_1(void); int use(void) { return __nvJitLinkCreate_13_1(); }"
    project.extension(needs=[new.lib / "libnvJitLink.so.13"], rpath="$ORIGIN/../nvidia/cu13/lib", code=call)
    loose = "Requires-Dist: nvidia-nvjitlink>=13\n"
    failed = Installed(tmp_path / "env", project.wheel(metadata=loose), old.path).run("import p.e", expect=1)
    assert "undefined symbol: __nvJitLinkCreate_13_1" in failed.stderr
    assert "warning provider-too-old p/e.so" in check(metadata=loose)["seen"]
    assert "provider-too-old" not in str(check(metadata=loose.replace("13", "13.1"))["seen"])

    python = providers.environment(tmp_path, new).python
    for metadata in (loose, ""):
        repaired = project.repair("--python", python, wheel=project.wheel(metadata=metadata))
        assert repaired["requirements"] == ['nvidia-nvjitlink<14,>=13.1; platform_system == "Linux"']
        assert check("--python", python, wheel=repaired["path"])["seen"] == []
    pinned = project.wheel(metadata="Requires-Dist: nvidia-nvjitlink==13.0.88\n")
    assert "wrong-provider" in project.repair("--python", python, wheel=pinned, expect=1)["codes"]


def test_the_table_of_cudarts_functions_agrees_with_nvidias_wheels():
    def exports(glob, folder):
        library = extract(Path(shutil.copy(published(glob, folder), ".")), "libcudart.so.13")
        lines = run("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
        return {line.split()[-1].partition("@")[0] for line in lines}

    old, new = (
        exports("nvidia_cuda_runtime-13.0*", WHEELS),
        exports("nvidia_cuda_runtime-13.2*", WHEELS / ALONE),
    )
    assert {first_version_with("libcudart.so.13", name) for name in old} == {None}
    assert {first_version_with("libcudart.so.13", name) for name in new - old} == {(13, 1), (13, 2)}


@pytest.mark.parametrize("is_ring", [False, True])
def test_a_bundled_librarys_hashed_name_covers_what_it_links(project, tmp_path, is_ring):
    other = Project(tmp_path, "q")
    shared = None
    for each, value in ((project, 1), (other, 2)):
        below = each.library("libb.so.1", value=value)
        shared = shared or each.library("liba.so.1", needs=[below], value=0, rpath="")
        if is_ring:
            each.library("libb.so.1", "-xnone", shared, value=value)
        each.extension(needs=[shared])
    wheels = [each.repair(env={"LD_LIBRARY_PATH": each.lib})["path"] for each in (project, other)]
    names = [sorted(Path(name).name for name in members(wheel) if "/liba-" in name) for wheel in wheels]
    assert names[0] != names[1]
    assert (
        Installed(tmp_path / "env", *wheels).run("import p.e, q.e; print(p.e.value(), q.e.value())").stdout
        == "1 2\n"
    )


@pytest.mark.parametrize("option", ["-F", "-f"])
def test_a_filter_librarys_target_is_bundled_and_checked(project, check, option):
    project.library("libreal.so.1", code="int front_value(void) { return 42; }")
    front = project.library("libfront.so.1", f"-Wl,{option},libreal.so.1", rpath=str(project.lib))
    project.extension(needs=[front])
    repaired = project.repair()["path"]
    assert check(wheel=repaired)["seen"] == []

    project.files["p/libfront.so.1"] = project.library("libfront.so.1", f"-Wl,{option},libreal.so.1")
    project.extension(needs=[front], rpath="$ORIGIN")
    lacking = project.wheel()
    assert check()["seen"] == [f"{'error' if option == '-F' else 'warning'} missing-library p/libfront.so.1"]
    done = project.install(lacking).run("import p.e; print(p.e.value())", expect=None)
    assert "libreal.so.1" in done.stderr if option == "-F" else done.stdout == "1\n"
    assert project.install(repaired).value() == 42
