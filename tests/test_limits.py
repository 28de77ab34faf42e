"""Input past a limit, or built to cost far more than its size, is refused within caps on memory and time."""

import json
import re
import struct
import zipfile
from pathlib import Path

import pytest

from manywheel import api, limits
from manywheel.cli import COMMANDS, build_parser
from manywheel.elf import dynamic as dt
from manywheel.elf.image import BytesSource, DamagedElfError
from manywheel.elf.read import read_elf
from manywheel.wheel.zip.directory import CENTRAL_HEADER, CENTRAL_MAGIC
from tests.gpucode import samples
from tests.support.hostile import append, capped, library, redeclare, span, sparse_zip, zip_end
from tests.support.project import Link
from tests.support.tools import REPOSITORY, manywheel

GB = 10**9


@pytest.fixture
def wheel(project):
    project.files["p/lib/liba.so"] = library("liba.so", functions=["f", "g"])
    return project.wheel()


def findings_of(done):
    document = json.loads(done.stdout)
    return document["wheels"][0]["findings"] if document.get("wheels") else document["findings"]


def hollow_directory(wheel, count, size):
    with wheel.open("wb") as file:
        file.seek(size)
        file.write(zip_end(count, 0, size))


def with_dynamic_value(content, tag, value):
    """On a 64-bit little-endian machine."""
    changed = bytearray(content)
    offset, size = span(content, ".dynamic")
    at = next(
        at for at in range(offset, offset + size, 16) if struct.unpack_from("<Q", content, at)[0] == tag
    )
    struct.pack_into("<Q", changed, at + 8, value)
    return bytes(changed)


def with_section_size(content, section, size):
    old = struct.pack("<QQ", *span(content, section))
    at = content.rindex(old)
    return content[: at + 8] + struct.pack("<Q", size) + content[at + 16 :]


def add_padded_library(wheel, content, megabytes):
    archive = zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("p/libbig.so", "w") as member:
        member.writelines([content, *[bytes(10**6)] * megabytes])


WHEEL_BOMBS = {
    "members": (lambda _, wheel: hollow_directory(wheel, 20_000_000, GB), "20,000,000"),
    "directory-size": (lambda _, wheel: hollow_directory(wheel, 1, 2 * GB), "2,000,000,000"),
    "folder-depth": (lambda _, wheel: append(wheel, {"a/" * 30_000 + "x": ""}), "30,000"),
    "unpacked-size": (lambda _, wheel: sparse_zip(wheel, {"a": (900 * GB, GB)}), "900,000,000,000"),
    "expansion-ratio": (lambda _, wheel: sparse_zip(wheel, {"a": (50 * GB, GB // 20 - 31)}), "1,000"),
    "metadata-size": (
        lambda _, wheel: sparse_zip(wheel, {"p-1.dist-info/METADATA": (GB, 10**6)}),
        "1,000,000,000",
    ),
    "metadata-fields": (lambda project, _: project.wheel(metadata="a\n" * 7_000_000), "at least 50,001"),
    "elf-table-size": (
        lambda _, wheel: add_padded_library(
            wheel, with_dynamic_value(library("libbig.so"), dt.DT_STRSZ, 260_000_000), 260
        ),
        "260,000,000",
    ),
    "elf-symbols": (
        lambda _, wheel: add_padded_library(
            wheel, with_section_size(library("libbig.so"), ".dynsym", 24 * 2_500_000), 60
        ),
        "2,500,000",
    ),
}
CONFIG_BOMBS = {
    "config-size": ("#" * 5_000_000, "5,000,000"),
    "config-depth": ("[" * 200_000, "at least 17"),
    "config-nodes": (
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80)),
        "at least 2",
    ),
}


def assert_refused(done, name, found):
    (finding,) = findings_of(done)
    assert finding["code"] == "over-limit"
    assert finding["cause"].startswith(f"has {found}")
    assert finding["cause"].endswith(f"the limit {name} is {limits.LIMITS[name].default:,}")
    assert f"--limit {name}=" in finding["fix"]


@pytest.mark.parametrize("name", WHEEL_BOMBS)
def test_a_wheel_past_a_limit(project, wheel, name):
    build, found = WHEEL_BOMBS[name]
    build(project, wheel)
    assert_refused(capped("repair", wheel, "--json", expect=2), name, found)
    assert not Path("wheelhouse").exists()
    wheel.unlink()


@pytest.mark.parametrize("name", CONFIG_BOMBS)
def test_a_config_past_a_limit(name):
    text, found = CONFIG_BOMBS[name]
    Path("m.yml").write_text(text)
    assert_refused(capped("matrix", "--config", "m.yml", "--json", expect=2), name, found)


def test_python_code_past_its_limit(project, wheel):
    project.extension(needs=[project.library("liba.so")], rpath="")
    project.files["p/big.py"] = "#" * 5000
    errors = capped("check", project.wheel(), "--limit", "source-size=1k", expect=2).stderr
    assert "has 5,000 bytes of Python code" in errors


def test_an_endless_config():
    assert_refused(capped("matrix", "--config", "/dev/zero", "--json", expect=2), "config-size", "at least")


@pytest.mark.parametrize("command", ["check", "preflight"])
def test_the_other_commands_refuse_too(wheel, command):
    sparse_zip(wheel, {"a": (900 * GB, GB)})
    assert_refused(capped(command, wheel, "--json", expect=2), "unpacked-size", "900,")


def test_every_limit_is_tested_and_documented():
    with_own_tests = ("source-size", "gpu-code-entries")
    assert {*WHEEL_BOMBS, *CONFIG_BOMBS, *with_own_tests} == set(limits.LIMITS)
    rows = re.findall(
        r"^\| `([a-z-]+)` \| (\w+) \|", (REPOSITORY / "docs/limits.md").read_text(), re.MULTILINE
    )
    documented = limits.parse(f"{name}={default}" for name, default in rows)
    assert documented == {name: limit.default for name, limit in limits.LIMITS.items()}


def test_the_flag_beats_the_variable_and_the_advice_works(wheel):
    lowered = {"MANYWHEEL_LIMITS": "members=2, folder-depth=1"}
    flags = []
    for name in ("members", "folder-depth"):
        errors = manywheel("repair", wheel, *flags, env=lowered, expect=2).stderr
        flags += re.search(rf"(--limit) ({name}=\d+)", errors).groups()
    assert flags == ["--limit", "members=5", "--limit", "folder-depth=2"]
    manywheel("repair", wheel, *flags, env=lowered)


def test_every_command_takes_the_flag():
    for command in COMMANDS:
        commands = build_parser(command)._subparsers._group_actions[0].choices
        assert "--limit NAME=VALUE" in commands[command].format_help()


def test_the_flag_counts_on_both_sides_of_a_sub_command():
    errors = manywheel("release", "--limit", "a=1", "cut", "1.0", "--limit", "b=1", expect=2).stderr
    assert re.findall(r"no limit (\w)", errors) == ["a", "b"]


def test_mistakes_in_the_flag_are_named_together(wheel):
    errors = manywheel(
        "check", wheel, "--limit", "member=1", "--limit=members=0,config-size", expect=2
    ).stderr
    assert re.findall(r"no limit member\b|members=0 needs|config-size needs", errors) == [
        "no limit member",
        "members=0 needs",
        "config-size needs",
    ]


def test_the_api_changes_limits_for_its_threads_too(project, wheel):
    project.files["p/big"] = bytes(3_000_000)
    wheel = project.wheel()

    def refusals(limit):
        (report,) = api.check(wheel, jobs=2, limit=limit)
        return [finding.file for finding in report.findings if finding.code == "over-limit"]

    assert refusals({"elf-symbols": 2}) == ["p/lib/liba.so"]
    assert refusals({}) == []


def test_a_library_of_zeros_passes(wheel):
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("p/libzeros.so", library("libzeros.so") + bytes(40_000_000), compresslevel=9)
        member = archive.getinfo("p/libzeros.so")
    assert member.file_size > 1000 * member.compress_size
    capped("repair", wheel)


def test_a_true_record_may_be_larger_than_other_metadata(project, wheel):
    project.files |= {f"p/{number}": "" for number in range(100)}
    manywheel("repair", project.wheel(), "--limit", "metadata-size=200")
    padded = project.wheel(after_record={"p-1.dist-info/RECORD": "\n" * 100_000})
    assert "RECORD: has 100,000" in manywheel("repair", padded, "--limit=metadata-size=200", expect=2).stderr


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"file_size": 100}, "holds more than the 100 bytes"),
        ({"file_size": 50 * GB}, "cannot unpack to"),
        ({"header_offset": 0}, "overlaps what follows"),
        ({"compress_size": 10 * GB}, "overlaps what follows"),
    ],
)
def test_a_directory_that_lies(wheel, fields, cause):
    add_padded_library(wheel, b"", 20)
    assert cause in capped("check", redeclare(wheel, "p/libbig.so", **fields), expect=2).stderr


def test_a_count_of_members_that_lies(wheel):
    entry = CENTRAL_HEADER.pack(CENTRAL_MAGIC, *[0] * 8, 1, *[0] * 6) + b"x"
    wheel.write_bytes(entry * 1000 + zip_end(1, 0, len(entry) * 1000))
    assert "at least 11 members" in capped("check", wheel, "--limit", "members=10", expect=2).stderr


def test_a_name_that_linux_cannot_open(wheel):
    errors = capped("check", append(wheel, {"p/" + "x" * 60_000: ""}), expect=2).stderr
    assert "60002 characters" in errors
    assert len(errors) < 1000


def test_links_to_folders_of_links(project, wheel):
    project.files |= {f"p/d{n}/{side}": Link(f"../d{n + 1}") for n in range(35) for side in "ab"}
    project.files["p/d35/file"] = ""
    errors = capped("repair", project.wheel(), "--limit", "members=50k", expect=2).stderr
    assert "p/d0/a: has at least 50," in errors


def test_a_tower_of_links_does_not_overflow_the_stack(project, wheel):
    project.files |= {f"p/d{n}/a": Link(f"../d{n + 1}") for n in range(2000)}
    assert "the limit folder-depth" in capped("repair", project.wheel(), expect=2).stderr


def test_symbols_that_all_share_one_long_name():
    content = bytearray(library("liba.so", functions=["x" * 100_000, *map(str, range(500))]))
    offset, size = span(content, ".dynsym")
    for at in range(offset + 48, offset + size, 24):
        content[at : at + 4] = content[offset + 24 : offset + 28]
    with pytest.raises(DamagedElfError, match="names overlap"):
        read_elf(BytesSource(bytes(content)))


def test_a_symbol_that_demangles_to_terabytes(project):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    project.extension(code=f"int {symbol}(void);", value=f"{symbol}()")
    assert f"uses {symbol}," in capped("check", project.wheel(), expect=1).stderr


def test_a_gpu_bundle_that_expands_without_end():
    plain = samples.bundle({"hipv4-amdgcn-amd-amdhsa--gfx90a": bytes(30_000_000)})
    code = samples.read_section(".hip_fatbin", samples.compressed(plain, 1, "zstd"))
    assert "expands far more" in code.unreadable
