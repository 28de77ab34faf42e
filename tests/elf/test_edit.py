"""Our own edits, checked with ld.so, readelf, pyelftools, and the tools that may meet the file later."""

import contextlib
import io
import itertools
import re
import struct

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.elf import room
from manywheel.elf.image import BytesSource, DamagedElfError
from manywheel.elf.read import read_elf, read_elf_file
from manywheel.errors import FaultError, ManywheelError
from manywheel.repair.edit import patch_binary
from manywheel.repair.plan import BinaryEdit
from manywheel.repair.verify_edit import verify_patch
from manywheel.wheel.zip.splice import Patched
from tests.support.project import dynamic, without_section_table
from tests.support.tools import run, tool

LONG = "$ORIGIN/" + "x" * 200
RENAMED = {"libb.so": "libb-0123456789.so"}


def patch(path, **edit):
    """Edit a binary in place, check that it is still well formed, and return how many bytes it gained."""
    before = path.read_bytes()
    patched = patch_binary(BytesSource(before), path.name, BinaryEdit(**edit))
    path.write_bytes(patched.read(0, patched.size))
    assert_sound(path)
    return patched.size - len(before)


def assert_sound(path):
    assert run("readelf", "-aW", path).stderr == ""
    with path.open("rb") as file:
        elf = ELFFile(file)
        loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        assert all((load.p_vaddr - load.p_offset) % load.p_align == 0 for load in loads)
        assert all(low.p_vaddr + low.p_memsz <= high.p_vaddr for low, high in itertools.pairwise(loads))
        assert elf["e_phoff"] == elf["e_ehsize"]  # older kernels assume the program headers are here
        for section in elf.iter_sections():
            if section["sh_flags"] & 2 and section["sh_size"] and section["sh_type"] != "SHT_NOBITS":
                assert list(elf.address_offsets(section["sh_addr"], section["sh_size"])) == [
                    section["sh_offset"]
                ]


def segment_count(path):
    with path.open("rb") as file:
        return ELFFile(file).num_segments()


def chain(project, *flags, program_flags=()):
    """Build a program that needs liba, which needs a versioned function from libb. None has an RPATH."""
    (project.root / "versions").write_text("V1 { global: *_value; };")
    versioned = [*flags, f"-Wl,--version-script={project.root}/versions"]
    b = project.library("libb.so", *versioned)
    a = project.library("liba.so", *versioned, needs=[b], rpath="", code="__thread int n; char big[99999];")
    program = project.program("run", *flags, *program_flags, needs=[a], rpath="")
    return program.rename(project.lib / "run"), a, b


def launcher(architecture):
    qemu = {"i686": "i386"}.get(architecture, architecture)
    return [tool(f"qemu-{qemu}"), "-L", f"/usr/{architecture}-linux-gnu"] if architecture else []


@pytest.mark.parametrize(
    ("compiler", "flags", "program_flags"),
    [
        ("gcc", "", ""),
        ("gcc", "-Wl,--hash-style=both,-z,max-page-size=0x200000,-z,noseparate-code", ""),
        ("gcc", "-fuse-ld=gold -g", ""),
        ("gcc", "-fuse-ld=lld -B/usr/lib/llvm-15/bin", "-fuse-ld=bfd"),
        ("musl-gcc", "", ""),
        ("aarch64-linux-gnu-gcc", "", ""),
        ("s390x-linux-gnu-gcc", "-Wl,--hash-style=sysv", ""),
        ("i686-linux-gnu-gcc", "", ""),
    ],
)
def test_longer_names_load_and_survive_other_tools(project, compiler, flags, program_flags):
    project.cc = compiler
    if "gold" in flags:
        tool("ld.gold")
    if "lld" in flags:
        tool("ld.lld-15")
    program, a, b = chain(project, *flags.split(), program_flags=program_flags.split())
    architecture = compiler.partition("-")[0] if "linux" in compiler else ""
    command = [*launcher(architecture), program]
    build_ids = re.findall("Build ID.*", run("readelf", "-n", program, a, b).stdout)

    b = b.rename(b.with_name(RENAMED["libb.so"]))
    patch(b, soname=b.name)
    patch(a, replace_needed=RENAMED, rpath=("$ORIGIN",))
    patch(program, rpath=(LONG, "$ORIGIN"))
    assert run(*command).stdout == "2 0"
    assert (dynamic(b, "SONAME"), dynamic(a, "RPATH")) == ([b.name], ["$ORIGIN"])
    assert f"File: {b.name}" in run("readelf", "-VW", a).stdout
    assert re.findall("Build ID.*", run("readelf", "-n", program, a, b).stdout) == build_ids

    count = segment_count(a)
    assert 0 < patch(a, rpath=(LONG, "$ORIGIN")) < 2000
    assert segment_count(a) == count
    assert run(*command).stdout == "2 0"

    edited = {path: path.read_bytes() for path in (program, a, b)}
    strip = f"{architecture}-linux-gnu-strip" if architecture else "strip"
    for later in ([strip], ["llvm-strip"], ["patchelf", "--add-rpath", "/" + "y" * 300]):
        for path, content in edited.items():
            path.write_bytes(content)
            assert run(tool(later[0]), *later[1:], path).stderr == ""
            assert not read_elf(BytesSource(path.read_bytes())).misaligned_loads
        assert run(*command).stdout == "2 0", later


def test_gdb_stops_in_an_edited_library(project):
    program, a, _ = chain(project, "-g")
    for path in (program, a):
        patch(path, rpath=("$ORIGIN",))
    steps = ["set debuginfod enabled off", "set breakpoint pending on", "break a_value", "run", "backtrace"]
    done = run(tool("gdb"), "-nx", "-batch", *(f"-ex={step}" for step in steps), program)
    assert re.search(r"#0 +a_value .*\n#1 .* main ", done.stdout)
    assert "warning: Loadable section" not in done.stderr


def test_a_file_that_patchelf_has_edited_grows_where_it_ends(project):
    program, a, _ = chain(project)
    for path in (program, a):
        run(tool("patchelf"), "--set-rpath", "/build", path)
        count = segment_count(path)
        patch(path, rpath=(LONG, "$ORIGIN"))
        assert segment_count(path) == count
    assert run(program).stdout == "2 0"


def test_what_fits_is_changed_in_place_and_leaves_no_trace(project):
    b, unused = project.library("libb.so"), project.library("libunused.so")
    flags = ["-Wl,-z,execstack", f"-L{project.lib}", "-lunused"]
    a = project.library("liba.so", *flags, needs=[b], rpath="/a/build/folder")
    program = project.program("run", "-no-pie", needs=[a]).rename(project.lib / "run")
    assert patch(program, rpath=("$ORIGIN",)) == 0
    unused.unlink()
    b.rename(b.with_name("b.so"))
    edit = {
        "remove_needed": ("libunused.so",),
        "replace_needed": {"libb.so": "b.so"},
        "clear_execstack": True,
    }
    assert patch(a, rpath=("$ORIGIN",), **edit) == 0
    assert (dynamic(a, "RPATH"), dynamic(a, "RUNPATH")) == (["$ORIGIN"], [])
    assert dynamic(a, "NEEDED") == ["b.so", "libc.so.6"]
    assert re.search(r"GNU_STACK.* RW  ", run("readelf", "-lW", a).stdout)
    assert b"folder" not in a.read_bytes()
    assert run(program).stdout == "2 0"
    assert patch(a, rpath=()) == 0
    assert dynamic(a, "RPATH") == []


@pytest.mark.parametrize("sharer", ["symbol", "version", "needed", "filter", "longer string"])
def test_a_string_that_another_name_shares_is_left_alone(project, sharer):
    (project.root / "versions").write_text("shared { global: *_value; };")
    how = {
        "symbol": {"code": "int shared;"},
        "needed": {"needs": [project.library("libb.so", soname="shared")]},
        "longer string": {"soname": "x/build/shared"},
    }
    flags = {"version": [f"-Wl,--version-script={project.root}/versions"], "filter": ["-Wl,-f,shared"]}
    a = project.library("liba.so", *flags.get(sharer, []), rpath="/build/shared", **how.get(sharer, {}))
    with a.open("rb") as file:
        assert ELFFile(file).get_section_by_name(".dynstr").data().count(b"shared\0") == 1

    def mentions():
        lines = run("readelf", "-dVW", "--dyn-syms", a).stdout.splitlines()
        return [line for line in lines if "shared" in line and "PATH" not in line]

    before = mentions()
    assert patch(a, rpath=("$ORIGIN",)) > 0
    assert mentions() == before != []


OWN_NOTE = '__attribute__((section(".note.own"), aligned(4))) const int own[] = {0, 4, 1, 7};'


def test_a_note_that_code_refers_to_stays_where_it_is(project):
    library = project.library("liba.so", code=OWN_NOTE + "char zeros[99999];")
    before, count = read_elf_file(library).section_spans[".note.own"], segment_count(library)
    assert patch(library, rpath=(LONG,)) > 99999
    assert (read_elf_file(library).section_spans[".note.own"], segment_count(library)) == (before, count)


def test_with_such_a_note_and_a_huge_bss_a_file_is_left_to_patchelf(project):
    library = project.library("liba.so", code=OWN_NOTE + "char zeros[1 << 30];")
    assert patch_binary(BytesSource(library.read_bytes()), "a", BinaryEdit(rpath=(LONG,))) is None


def test_a_stray_write_in_a_stored_bss_is_caught(project):
    library = project.library("liba.so", code=OWN_NOTE + "char zeros[99999];")
    original, edit = BytesSource(library.read_bytes()), BinaryEdit(rpath=(LONG,))
    good = patch_binary(original, "a", edit)
    writes = [(change.offset, change.new) for change in good.difference.changes]
    with pytest.raises(FaultError, match="no longer starts as zeros"):
        verify_patch(original, Patched(original, [*writes, (good.size - 50000, b"?")]), edit, "a")


def test_a_stray_write_in_a_file_without_sections_is_caught(project):
    content = project.library("liba.so").read_bytes()
    code, _ = read_elf(BytesSource(content)).section_spans[".text"]
    original, edit = BytesSource(without_section_table(content)), BinaryEdit(rpath=(LONG,))
    writes = [(change.offset, change.new) for change in patch_binary(original, "a", edit).difference.changes]
    with pytest.raises(FaultError, match="its code and data changed"):
        verify_patch(original, Patched(original, [*writes, (code, b"?")]), edit, "a")


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (".text", "contents of .text"),
        (".gnu.hash", "contents of .gnu.hash"),
        (".rela.dyn", "contents of .rela.dyn"),
        (".note.gnu.build-id", "contents of .note"),
        (".dynstr", "its symbols changed"),
        (".dynamic", "other dynamic entries"),
    ],
)
def test_a_stray_write_is_caught(project, section, cause):
    path = project.library("liba.so")
    original, edit = BytesSource(path.read_bytes()), BinaryEdit(rpath=(LONG,))
    good = patch_binary(original, "a", edit)
    elf = read_elf(good)
    start, _ = elf.section_spans[section]
    writes = [(change.offset, change.new) for change in good.difference.changes]
    with pytest.raises(FaultError, match=cause):
        verify_patch(
            original,
            Patched(original, [*writes, (start + 56 if "dyn" in section else start + 20, b"?")]),
            edit,
            "a",
        )


@pytest.mark.parametrize(
    ("place", "skip", "content", "cause"),
    [
        ("header", 24, b"?", "file header"),
        (".comment", 0, b"?", "contents of .comment"),
        (".gnu.version_r", 16, b"????", "contents of .gnu.version_r"),  # a version's hash
        ("filter", 0, b"?", "auxiliary libraries"),
        ("PT_TLS", 40, b"?", "program headers"),
        ("PT_GNU_RELRO", 0, bytes(4), "program headers"),
        ("PT_GNU_EH_FRAME", 17, b"?", "program headers"),
        ("data", 4, b"\4", "program headers"),  # read-only
        ("data", 42, b"\0", "program headers"),  # a shorter .bss
        ("added", 4, b"\5", "program headers"),  # executable
        ("added", 32, b"\x20\0", "a part of .dynstr is not loaded"),
    ],
)
def test_a_stray_write_outside_code_and_symbols_is_caught(project, place, skip, content, cause):
    path = project.library("liba.so", "-Wl,-f,libfilter.so", code="__thread int n; char big[99999];")
    original, edit = BytesSource(path.read_bytes()), BinaryEdit(rpath=(LONG,))
    good = patch_binary(original, "a", edit)
    edited = good.read(0, good.size)
    elf = ELFFile(io.BytesIO(edited))
    rows = [(segment["p_type"], 64 + 56 * index) for index, segment in enumerate(elf.iter_segments())]
    *_, data, added = (at for kind, at in rows if kind == "PT_LOAD")
    places = {section.name: section["sh_offset"] for section in elf.iter_sections()} | dict(rows)
    places |= {"header": 0, "filter": edited.index(b"libfilter"), "data": data, "added": added}
    writes = [(change.offset, change.new) for change in good.difference.changes]
    with pytest.raises(FaultError, match=cause):
        verify_patch(original, Patched(original, [*writes, (places[place] + skip, content)]), edit, "a")


def test_a_segment_that_is_added_over_the_bss_is_caught(project, monkeypatch):
    add = room._Mover._new_segment

    def forgetting_the_bss(*arguments):
        segment = add(*arguments)
        segment.address -= 0x20000
        return segment

    monkeypatch.setattr(room._Mover, "_new_segment", forgetting_the_bss)
    with pytest.raises(FaultError, match="program headers"):
        patch(project.library("liba.so", code="char big[99999];"), rpath=(LONG,))


def test_the_string_table_does_not_grow_over_program_headers_that_follow_it(project):
    program, a, _ = chain(project)
    for path in (program, a):
        patch(path, rpath=("$ORIGIN",))
    data = bytearray(a.read_bytes())
    data += bytes(-len(data) % 8)
    segments = list(ELFFile(io.BytesIO(data)).iter_segments())
    last = max(index for index, segment in enumerate(segments) if segment["p_type"] == "PT_LOAD")
    size = len(data) + 56 * len(segments) - segments[last]["p_offset"]
    struct.pack_into("<QQ", data, 64 + 56 * last + 32, size, size)
    struct.pack_into("<Q", data, 0x20, len(data))
    a.write_bytes(data + data[64 : 64 + 56 * len(segments)])
    assert run(program).stdout == "2 0"

    patched = patch_binary(BytesSource(a.read_bytes()), "a", BinaryEdit(rpath=(LONG, "$ORIGIN")))
    a.write_bytes(patched.read(0, patched.size))
    assert dynamic(a, "RPATH") == [f"{LONG}:$ORIGIN"]
    assert run(program).stdout == "2 0"


def test_a_damaged_file_is_edited_or_refused_cleanly(project):
    _, a, _ = chain(project)
    content = a.read_bytes()
    start, size = read_elf(BytesSource(content)).section_spans[".dynamic"]
    (sections_at,) = struct.unpack_from("<Q", content, 0x28)
    places = (
        st.integers(0, 0x600) | st.integers(start, start + size) | st.integers(sections_at, len(content) - 1)
    )

    @settings(max_examples=400)
    @given(st.lists(st.tuples(places, st.integers(0, 255)), min_size=1, max_size=3))
    def survives(changes):
        data = bytearray(content)
        for at, byte in changes:
            data[at] = byte
        source = BytesSource(bytes(data))
        with contextlib.suppress(ManywheelError, DamagedElfError):
            result = read_elf(source) and patch_binary(
                source, "a", BinaryEdit(replace_needed=RENAMED, rpath=(LONG,))
            )
            assert not result or result.size < 2 * len(content) + (64 << 20)  # it may store its .bss

    survives()


def test_a_library_with_no_sections_and_no_exports_is_edited(project):
    (project.root / "versions").write_text("{ local: *; };")
    flags = ("-nostdlib", f"-Wl,--version-script={project.root}/versions")
    library = project.library("liba.so", *flags, needs=[project.library("libb.so")], rpath="")
    content = without_section_table(library.read_bytes())
    assert read_elf(patch_binary(BytesSource(content), "a", BinaryEdit(rpath=(LONG,)))).rpath == (LONG,)


def test_a_program_whose_note_objcopy_has_removed_is_edited(project):
    program = project.program("run", "-no-pie", "-Wl,-z,norelro")
    run("objcopy", "--remove-section=.note.gnu.build-id", program)
    before = run(program).stdout
    program.write_bytes(
        (patched := patch_binary(BytesSource(program.read_bytes()), "run", BinaryEdit(rpath=(LONG,)))).read(
            0, patched.size
        )
    )
    assert run(program).stdout == before


def test_debug_information_is_split_from_an_edited_program_without_a_complaint(project):
    patch(program := project.program("run", "-g"), rpath=(LONG,))
    assert run("objcopy", "--only-keep-debug", program, "debug").stderr == ""


def test_relocations_that_move_away_from_their_pointer_are_caught(project, monkeypatch):
    point = room._Mover._point_at_tables

    def also_moving_them(mover):
        row = next(row for row, name in mover._tables.names.items() if name == ".rela.dyn")
        row.offset, row.address = row.offset - 8, row.address - 8
        point(mover)

    monkeypatch.setattr(room._Mover, "_point_at_tables", also_moving_them)
    with pytest.raises(FaultError, match=r"contents of \.rela\.dyn"):
        patch(project.library("liba.so", "-nostdlib", code="int n, *p = &n;"), rpath=(LONG,))


def test_a_new_segment_with_no_placeholder_is_caught(project, monkeypatch):
    monkeypatch.setattr(room._Mover, "_add_placeholder", lambda _self, _load, offset, _size: offset)
    with pytest.raises(FaultError, match="strip would misplace"):
        patch(project.library("liba.so"), rpath=(LONG,))


def test_a_table_whose_offset_disagrees_with_its_address_is_not_moved(project):
    content = bytearray(project.library("liba.so").read_bytes())
    elf = ELFFile(io.BytesIO(content))
    table = elf.get_section_by_name(".gnu.hash")
    struct.pack_into(
        "<Q", content, elf["e_shoff"] + 64 * elf.get_section_index(table.name) + 24, table["sh_offset"] + 1
    )
    edited = read_elf(patch_binary(BytesSource(bytes(content)), "a", BinaryEdit(rpath=(LONG,))))
    assert edited.section_spans[table.name][0] == table["sh_offset"] + 1


def test_a_bss_that_no_section_describes_is_not_stored(project):
    library = project.library("liba.so", code=OWN_NOTE + "char zeros[99999];")
    content = bytearray(library.read_bytes())
    elf = ELFFile(io.BytesIO(content))
    struct.pack_into("<Q", content, elf["e_shoff"] + 64 * elf.get_section_index(".bss") + 16, 0)
    assert patch_binary(BytesSource(bytes(content)), "a", BinaryEdit(rpath=(LONG,))) is None
