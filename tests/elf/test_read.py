import struct

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.elf.image import BytesSource, DamagedElfError
from manywheel.elf.read import read_elf, read_elf_file
from manywheel.elf.synthesize import alias_library
from tests.support.project import dynamic
from tests.support.tools import run, tool

CROSS = ["x86_64", "i686", "aarch64", "s390x"]
CODE = """
#include <stdio.h>
__thread int counter;
extern int optional(void) __attribute__((weak));
int PyInit_thing(void) { return printf("%d", counter) + (optional ? optional() : 0); }
"""


def without_sections(path):
    data = bytearray(path.read_bytes())
    at, size = (0x28, 8) if data[4] == 2 else (0x20, 4)
    data[at : at + size] = bytes(size)
    return BytesSource(bytes(data))


@pytest.mark.parametrize("hash_style", ["sysv", "gnu"])
@pytest.mark.parametrize("architecture", CROSS)
def test_agrees_with_pyelftools_and_readelf(project, architecture, hash_style):
    project.cc = f"{architecture}-linux-gnu-gcc"
    (project.root / "versions").write_text("A_1 { global: *; };")
    flags = [f"-Wl,--hash-style={hash_style}", f"-Wl,--version-script={project.root}/versions"]
    b = project.library("libb.so.2", *flags)
    path = project.library("liba.so.1", *flags, needs=[b], code=CODE, rpath="$ORIGIN:/x")
    with path.open("rb") as file:
        symbols = [s for s in ELFFile(file).get_section_by_name(".dynsym").iter_symbols() if s.name]
    undefined = [
        (s.name, s["st_info"]["bind"] == "STB_WEAK") for s in symbols if s["st_shndx"] == "SHN_UNDEF"
    ]

    for elf in (read_elf_file(path, symbols="all"), read_elf(without_sections(path), symbols="all")):
        assert (elf.architecture, elf.libc, elf.soname) == (architecture, "glibc", "liba.so.1")
        assert list(elf.needed) == dynamic(path, "NEEDED")
        assert (elf.rpath, elf.runpath) == (None, ("$ORIGIN", "/x"))
        assert [(symbol.name, symbol.weak) for symbol in elf.imports] == undefined
        assert ("b_value", "A_1", "libb.so.2", False) in elf.imports
        assert elf.version_needs["libb.so.2"] == elf.version_definitions == ("A_1",)
        assert {"a_value", "a_value@A_1", "counter"} <= elf.exports
        assert elf.python_modules == ("thing",)
        assert not (elf.is_program or elf.has_executable_stack or elf.misaligned_loads)


def test_imports_are_found_when_nothing_is_exported_and_there_are_no_sections(project):
    path = project.library("liba.so", "-fvisibility=hidden", "-Wl,--hash-style=gnu", code=CODE)
    assert "printf" in {symbol.name for symbol in read_elf(without_sections(path)).imports}


@pytest.mark.parametrize(
    ("march", "level"), [("x86-64", 1), ("x86-64-v2", 2), ("x86-64-v3", 3), ("x86-64-v4", 4)]
)
def test_isa_level(project, march, level):
    assert read_elf_file(project.library("liba.so", f"-march={march}", "-mneeded")).isa_level == level


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"], ["-static"], ["-static-pie"]])
def test_programs_are_told_from_libraries(project, flags):
    assert read_elf_file(project.program("run", *flags)).is_program


def test_what_no_loader_maps_is_not_a_binary(project, tmp_path):
    library = project.library("liba.so", "-g")
    run("objcopy", "--only-keep-debug", library, tmp_path / "a.debug")
    assert read_elf_file(tmp_path / "a.debug") is None
    assert read_elf_file(project.compile(tmp_path / "a.o", "int x;", "-c")) is None
    assert read_elf(BytesSource(b"INPUT(liba.so.1)")) is None


def test_any_damage_gives_facts_or_a_clean_error(project):
    original = project.library("liba.so", "-Wl,-z,noseparate-code", code=CODE).read_bytes()
    words = st.sampled_from([0, 1, 8, 0x7FFFFFFF, 0xFFFFFFFF]) | st.integers(0, 0x3000)

    @settings(max_examples=1500)
    @given(st.lists(st.tuples(st.integers(1, len(original) // 4 - 1), words), max_size=12), st.integers(0, 4))
    def survives(changes, quarters_kept):
        data = bytearray(original)
        for at, word in changes:
            struct.pack_into("<I", data, at * 4, word)
        try:
            elf = read_elf(BytesSource(bytes(data[: len(data) * (quarters_kept or 4) // 4])), symbols="all")
        except DamagedElfError as damage:
            assert str(damage)
        else:
            assert elf is None or elf.loads

    survives()


@pytest.mark.parametrize("architecture", CROSS)
def test_an_alias_leads_the_real_loader_to_one_copy(project, architecture):
    project.cc = f"{architecture}-linux-gnu-gcc"
    real = project.library("libr.so.1", code="int calls;", value="++calls")
    alias = project.lib / "libr.so"
    alias.write_bytes(alias_library("libr.so", "libr.so.1", "$ORIGIN", read_elf_file(real).target))
    source = f"""#include <dlfcn.h>
        int call(const char *path) {{ return ((int (*)(void)) dlsym(dlopen(path, RTLD_NOW), "r_value"))(); }}
        int main(void) {{ call("{alias}"); call("{real}"); return call("libr.so"); }}"""
    program = project.compile(project.build / "main", source, "-ldl")
    root = f"/usr/{architecture}-linux-gnu"
    qemu = f"qemu-{architecture.replace('i686', 'i386')}"
    emulator = (
        [] if architecture == "x86_64" else [tool(qemu), "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib"]
    )
    run(*emulator, program, expect=3)
    assert run("readelf", "--all", alias).stderr == ""
