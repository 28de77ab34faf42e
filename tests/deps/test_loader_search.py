"""The model of the loader, compared with the real one on generated library graphs."""

import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from manywheel.deps.layout import PREFIX, Binary, Environment, Layout
from manywheel.deps.loader_search import Process
from manywheel.elf.read import read_elf_file
from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from manywheel.wheel.filename import WheelName
from tests.support.project import Project
from tests.support.tools import run, tool

NAMES = ["liba.so", "libb.so", "libc0.so", "libd.so"]
SITE = "lib/python3.11/site-packages"
# Where the wheel format says that each folder lands, spelled out apart from the model.
FOLDERS = {
    "p": f"{SITE}/p",
    "p/lib": f"{SITE}/p/lib",
    "p-1.data/platlib/p.libs": f"{SITE}/p.libs",
    "p-1.data/purelib/q": f"{SITE}/q",
    "p-1.data/data/lib": "lib",
    "p-1.data/scripts": "bin",
}
ENTRIES = [
    "$ORIGIN", "${ORIGIN}/lib", "$ORIGIN/..", "$ORIGIN/../p.libs", "$ORIGIN.libs", "$ORIGIN/../q/",
    "$ORIGIN/../../..", "$ORIGIN/../lib", f"$ORIGIN/../{SITE}/p", "$ORIGIN/absent/..", "$ORIGINAL",
    "$ORIGIN/../p", "/absent",
]  # fmt: skip

libraries = st.fixed_dictionaries(
    {
        "needs": st.lists(st.sampled_from(NAMES), max_size=3, unique=True),
        "path": st.lists(st.sampled_from(ENTRIES), max_size=7, unique=True),
        "is_runpath": st.booleans(),
        "soname": st.sampled_from([None, None, None, "", *NAMES]),
    }
)
places = st.tuples(st.sampled_from(list(FOLDERS)), st.sampled_from(NAMES))
files = st.integers(0, 14).flatmap(
    lambda roll: {13: st.just("text"), 14: st.just("foreign")}.get(roll, libraries)
)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("parts"))
    for name in NAMES:
        project.library(name, "-nostdlib")
    project.compile(project.build / "empty.o", "int x;", "-c")
    source = """#include <dlfcn.h>
        #include <link.h>
        #include <stdio.h>
        int main(int count, char **arguments) {
            struct link_map *map = dlopen(arguments[1], RTLD_NOW);
            if (!map) return puts(dlerror()), 1;
            for (; map; map = map->l_next) puts(map->l_name);
        }"""
    project.compile(project.build / "open", source, "-ldl")
    project.cc = "musl-gcc"
    project.compile(project.build / "open-musl", source)
    project.cc = "aarch64-linux-gnu-gcc"
    project.library("foreign.so", "-nostdlib")
    return project


def link(parts, path, spec):
    if spec == "text":
        path.write_text("liba.so.1")
    elif spec == "foreign":
        shutil.copy(parts.lib / "foreign.so", path)
    else:
        soname = path.name if spec["soname"] is None else spec["soname"]
        flags = ["--enable-new-dtags" if spec["is_runpath"] else "--disable-new-dtags", f"-L{parts.lib}"]
        flags += ["-soname", soname] if soname else []
        flags += ["-rpath", ":".join(spec["path"])] if spec["path"] else []
        run(
            LINKER(),
            "-shared",
            "-o",
            path,
            parts.build / "empty.o",
            *flags,
            *(f"-l:{n}" for n in spec["needs"]),
        )


LINKER = functools.cache(lambda: tool("ld"))


graphs = given(
    root=libraries.filter(lambda spec: spec["needs"] and len(spec["path"]) > 1),
    root_folder=st.sampled_from(list(FOLDERS)),
    others=st.dictionaries(places, files, min_size=10, max_size=18),
)


@settings(max_examples=250)
@graphs
def test_the_model_loads_what_ld_so_loads(parts, root, root_folder, others):
    compare_with_the_loader(parts, "glibc", root, root_folder, others)


@settings(max_examples=80)
@graphs
def test_the_model_loads_what_musl_loads(parts, root, root_folder, others):
    # musl maps a file for another processor without looking, and what follows is undefined.
    native = {place: spec for place, spec in others.items() if spec != "foreign"}
    compare_with_the_loader(parts, "musl", root, root_folder, native)


def compare_with_the_loader(parts, libc, root, root_folder, others):
    opener = parts.build / ("open-musl" if libc == "musl" else "open")
    environment = Environment(WheelName.parse("p-1-cp311-cp311-linux_x86_64.whl"))
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch).resolve() / "a/b/c/prefix"
        (prefix / "bin").mkdir(parents=True)
        (prefix / "lib").mkdir()
        installed = {}
        for (folder, name), spec in {**others, (root_folder, "root.so"): root}.items():
            path = prefix / FOLDERS[folder] / name
            path.parent.mkdir(parents=True, exist_ok=True)
            link(parts, path, spec)
            modelled, elf = environment.path_of(f"{folder}/{name}"), read_elf_file(path)
            installed[modelled] = elf and Binary(modelled, name, elf)
        real = subprocess.run([opener, path], capture_output=True, text=True, env={}, check=False)
        process = Process(Layout(installed, libc))
        unmet = [need for need in process.open(installed[modelled]) if not need.found]

        if real.returncode:
            event("fails")
            culprit, _, cause = real.stdout.removeprefix("Error loading shared library ").partition(": ")
            assert unmet[0].name == Path(culprit).name
            assert bool(unmet[0].obstacle) == bool(
                re.match("file too short|invalid ELF|Exec format error", cause)
            )
        else:
            event(f"loads {len(process.loaded_by)}")
            loaded = [
                str(Path(line).resolve()).replace(str(prefix), PREFIX) for line in real.stdout.splitlines()
            ]
            assert (unmet, [binary.path for binary in process.loaded_by]) == ([], loaded)


host_libraries = st.fixed_dictionaries(
    {
        "needs": st.lists(st.sampled_from(NAMES), max_size=3, unique=True),
        "path": st.lists(
            st.sampled_from(["$ORIGIN", "$ORIGIN/../x", "$ORIGIN/../y", "$ORIGIN/../z"]), unique=True
        ),
        "is_runpath": st.booleans(),
        "soname": st.none(),
    }
)


@settings(max_examples=80)
@given(
    root=host_libraries,
    others=st.dictionaries(
        st.tuples(st.sampled_from("xyz"), st.sampled_from(NAMES)), host_libraries, min_size=8
    ),
)
def test_repair_bundles_what_ld_so_loads_on_the_build_machine(parts, root, others):
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch).resolve())
        for folder in "xyz":
            (project.build / folder).mkdir(parents=True)
        for (folder, name), spec in others.items():
            link(parts, project.build / folder / name, spec)
        path = project.files["p/root.so"] = project.build / "root.so"
        link(
            parts,
            path,
            {**root, "needs": root["needs"] or NAMES[:1], "path": [f"{project.build}/{f}" for f in "xyz"]},
        )
        real = subprocess.run(
            [parts.build / "open", path], capture_output=True, text=True, env={}, check=False
        )
        assume(real.returncode == 0)
        (result,) = steps.repair([project.wheel()], RepairOptions(dry_run=True))
        loaded = [str(Path(line).resolve()) for line in real.stdout.splitlines()[1:]]
        assert [library.source for library in result.repair.plan.bundled] == loaded


@pytest.mark.parametrize(
    ("dtags", "is_inherited"), [("--disable-new-dtags", True), ("--enable-new-dtags", False)]
)
def test_only_an_rpath_serves_the_needs_of_needs(project, dtags, is_inherited):
    a = project.library("liba.so", needs=[project.library("libb.so")], rpath="")
    e = project.library("libe.so", f"-Wl,{dtags}", needs=[a], rpath="$ORIGIN")
    binaries = [
        Binary(f"{PREFIX}/lib/{p.name}", p.name, read_elf_file(p)) for p in (e, a, project.lib / "libb.so")
    ]
    process = Process(Layout({binary.path: binary for binary in binaries}))
    process.open(binaries[0])
    assert (binaries[2] in process.loaded_by) is is_inherited
    assert ("not found" not in run("ldd", e).stdout) is is_inherited
