import json
from pathlib import Path

import pytest

from tests.support.tools import manywheel, manywheel_json


def names(runtime, role):
    return [library["name"] for library in runtime["libraries"] if library["role"] == role]


def test_rocm_is_printed_with_counts_data_and_os_libraries():
    title, header, *rows = manywheel("libs", "rocm", "--version", "7.2").stdout.splitlines()
    assert title == "ROCm, version 7.2: 23 preloaded, leaf first; 5 bundle-only"
    assert header.split() == ["LIBRARY", "ROLE", "VERSIONS", "DATA"]
    cells = [row.split() for row in rows]
    assert cells[0] == ["libamd_comgr.so", "preload"]
    assert ["librocblas.so", "preload", "lib/rocblas/library"] in cells
    assert ["librocm_smi64.so", "preload", "<=7.2"] in cells
    assert ["libnuma.so.1", "os"] in cells


def test_with_no_version_every_entry_is_listed():
    (rocm,) = manywheel_json("libs", "rocm")["runtimes"]
    assert {"librocm_smi64.so", "libamd_smi.so", "libhipfile.so"} <= set(names(rocm, "preload"))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("cuda", ["cuda12", "cuda13"]),
        ("cuda --version 12.6", ["cuda12"]),
        ("cuda --version 13.99.1", ["cuda13"]),
        ("cuda13", ["cuda13"]),
        ("therock", ["therock"]),
        ("xpu", ["xpu"]),
        ("tpu", ["tpu"]),
        ("torch --version 2.14", ["torch"]),
    ],
)
def test_names_select_runtimes(call, expected):
    assert [runtime["name"] for runtime in manywheel_json("libs", *call.split())["runtimes"]] == expected


def test_json_spells_out_every_record():
    document = manywheel_json("libs", "rocm", "--version", "7.14")
    assert (document["command"], document["exit_code"], document["version"]) == ("libs", 0, "7.14")
    (rocm,) = document["runtimes"]
    assert "librocm_smi64.so" not in names(rocm, "preload")
    miopen = next(library for library in rocm["libraries"] if library["name"] == "libMIOpen.so")
    assert miopen["data"][0]["filter"] == "arch-only"


@pytest.mark.parametrize("call", [["--path"], ["rocm", "--path"]])
def test_path_names_the_data_file(call):
    path = Path(manywheel("libs", *call).stdout.strip())
    assert "rocm" in json.loads(path.read_text())["runtimes"]


@pytest.mark.parametrize(
    ("call", "choice"),
    [
        ("", "rocm"),
        ("metal", "cuda, cuda12, cuda13, rocm"),
        ("cuda --version 11.8", "12.9, 13.0"),
        ("cuda12 --version 13.0", "12.6"),
        ("rocm --version latest", "7.2, 7.14, 10.0"),
        ("torch --version 2", "write MAJOR.MINOR"),
    ],
)
def test_a_bad_name_or_version_gives_the_choices(call, choice):
    done = manywheel("libs", *call.split(), expect=2)
    assert choice in done.stderr
    assert not done.stdout
