"""Stand-ins for wheels and toolkits that cannot be had, with their documented layouts."""

import shutil
import sysconfig
from pathlib import Path

from manywheel.catalog import runtimes
from tests.support.project import ARCH, Installed, Project, dynamic
from tests.support.toolchains import bwrap, hipcc
from tests.support.tools import run, tool, unavailable

ANY_PYTHON = f"py3-none-linux_{ARCH}"
CORE = "_rocm_sdk_core/lib"
SYSDEPS = f"{CORE}/rocm_sysdeps/lib"
SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
DLOPEN = "#include <dlfcn.h>\nstatic int opens(const char *name) { return dlopen(name, RTLD_NOW) ? 100 : 0; }"


def provider(root, name, version, libraries, files=None, metadata=""):
    """A wheel of small libraries. `libraries` maps each one's path to its `Project.library` options."""
    project = Project(root, name.replace("-", "_"), version)
    project.files = dict(files or {})
    for path, options in libraries.items():
        needs = [project.lib / need for need in options.get("needs", ())]
        project.files[path] = project.library(Path(path).name, **{"rpath": "", **options, "needs": needs})
    project.path = project.wheel(ANY_PYTHON, metadata)
    return project


def torch(root, version="2.14.1", cuda=None, more=None, metadata="", build="hip = None"):
    """Like the real one, it loads its own libraries when imported."""
    libraries = {
        "torch/lib/libgomp.so.1": {"value": 40},
        "torch/lib/libtorch.so": {"value": 2},
        **(more or {}),
    }
    loads = "".join(f"ctypes.CDLL(__path__[0] + '/lib/{Path(path).name}')\n" for path in libraries)
    files = {
        "torch/__init__.py": f"import ctypes\nfrom . import version\n__version__ = '{version}'\n{loads}",
        "torch/version.py": f"cuda = {cuda!r}\n{build}\n",
    }
    return provider(root, "torch", version, libraries, files, metadata)


def environment(root, *projects):
    """An interpreter that has these providers installed."""
    return Installed(root / "providers", *(getattr(project, "path", project) for project in projects))


def debian_hip():
    """Debian's HIP runtime and the ROCm libraries below it."""
    hipcc()
    names = ("libamdhip64.so.5", "libhsa-runtime64.so.1", "libhsakmt.so.1", "libamd_comgr.so.2")
    return [SYSTEM / name if (SYSTEM / name).exists() else unavailable(name) for name in names]


def classic_rocm(root, data):
    """ROCm 7.2: each library of the list, with its needs, and the `data` files of each folder."""
    toolkit = Project(root)
    listed = {library.name: library for library in runtimes.load().runtimes["rocm"].at("7.2")}

    def build(name):
        if not (toolkit.lib / name).exists():
            needs = [build(need) for need in listed[name].needs]
            toolkit.library(f"{name}.7", needs=needs, value=0, rpath="$ORIGIN")
            (toolkit.lib / name).symlink_to(f"{name}.7")
        return toolkit.lib / f"{name}.7"

    for name in listed:
        build(name)
    numa = toolkit.library("libnuma.so.1", code="int n;", value="++n")
    toolkit.library(
        "libhsa-runtime64.so.7",
        f"-L{toolkit.lib}",
        f"-l:{numa.name}",
        code=DLOPEN,
        value='opens("libnuma.so")',
    )
    for folder, names in {**data, ".info": ["version"]}.items():
        for name in names:
            (toolkit.build / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (toolkit.build / folder / name).write_text("7.2.1-81")
    return toolkit


def therock(root):
    """rocm-sdk-core around the real HIP runtime. As in the real one, no path leads to rocm_sysdeps."""
    project = Project(root, "rocm_sdk_core", "7.14.0")
    project.files = {"_rocm_sdk_core/__init__.py": ""}
    lzma = project.files[f"{SYSDEPS}/librocm_sysdeps_liblzma.so.5"] = project.library(
        "librocm_sysdeps_liblzma.so.5"
    )
    project.files[f"{CORE}/libamd_smi.so.26"] = project.library(
        "libamd_smi.so.26", code="int n;", value="++n"
    )
    renamed = {"libnuma.so.1": "librocm_sysdeps_numa.so.1", "libelf.so.1": "librocm_sysdeps_elf.so.1"}
    renamed |= {
        "libdrm.so.2": "librocm_sysdeps_drm.so.2",
        "libdrm_amdgpu.so.1": "librocm_sysdeps_drm_amdgpu.so.1",
    }
    for source in (*debian_hip()[:3], *(SYSTEM / name for name in renamed)):
        name = renamed.get(source.name, source.name.replace("hip64.so.5", "hip64.so.7"))
        copy = Path(shutil.copy(source, project.lib / name))
        for old in set(dynamic(copy, "NEEDED")) & renamed.keys():
            run(tool("patchelf"), "--replace-needed", old, renamed[old], copy)
        run(tool("patchelf"), "--set-soname", name, copy)
        run(tool("patchelf"), "--force-rpath", "--set-rpath", "$ORIGIN", copy)
        project.files[f"{SYSDEPS if source.name in renamed else CORE}/{name}"] = copy
    run(tool("patchelf"), "--add-needed", lzma.name, project.lib / "libamdhip64.so.7")
    project.path = project.wheel(ANY_PYTHON)
    selector = provider(
        root, "rocm", "7.14.0", {}, {"rocm_sdk/__init__.py": ""}, "Requires-Dist: rocm-sdk-core\n"
    )
    return project, selector


def hiding(*paths):
    """A command prefix under which these files are empty and these folders have nothing in them."""
    command = [bwrap(), "--dev-bind", "/", "/"]
    for path in dict.fromkeys(Path(path).resolve() for path in paths):
        command += ["--tmpfs", path] if path.is_dir() else ["--ro-bind", "/dev/null", path]
    return command
