"""Build wheels that are large in one way each. Once repaired, each but broken_chain can import `p.e`."""

from __future__ import annotations

import hashlib
import io
import random
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from manywheel.elf import dynamic as dt
from manywheel.elf.read import read_elf_file
from manywheel.elf.synthesize import Function, tiny_library
from manywheel.wheel.metadata import format_record

_PYTHON = f"cp{sys.version_info[0]}{sys.version_info[1]}"
_TAG = f"{_PYTHON}-{_PYTHON}-{sysconfig.get_platform().replace('-', '_')}"
_BLOCK = 1 << 20
_MODULE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "e"};
PyMODINIT_FUNC PyInit_e(void) { return PyModule_Create(&module); }
"""
Content = Iterable[bytes]


def many_members(folder: Path, count: int) -> Path:
    """Build a wheel with `count` small header files."""
    names = (f"p/include/component_{n // 400}/generated_header_number_{n}.h" for n in range(count))
    return _wheel(folder, {"p/e.so": _module(folder), **{name: [name.encode() * 5] for name in names}})


def sdist_of_many_members(folder: Path, count: int) -> Path:
    """Build an sdist with `count` small header files."""
    names = (f"include/component_{n // 400}/generated_header_number_{n}.h" for n in range(count))
    files = {"PKG-INFO": b"Metadata-Version: 2.2\nName: p\nVersion: 1\n", "setup.py": b""}
    with tarfile.open(path := folder / "p-1.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, content in (files | {name: name.encode() * 5 for name in names}).items():
            member = tarfile.TarInfo(f"p-1/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def folder_of_wheels(folder: Path, count: int) -> Path:
    """Build a folder of `count` variants of one wheel, which check compares with each other."""
    (dist := folder / "dist").mkdir()
    module = _module(folder)
    for number in range(count):
        files = {"p/e.so": module, **{f"p/m{n}.py": [b"VARIANT = %d" % number] for n in range(50)}}
        wheel = _wheel(folder, files, f"1+v{number}")
        wheel.rename(dist / wheel.name)
    return dist


def chain_in_wheel(folder: Path, count: int) -> Path:
    """Build a wheel with a chain of `count` libraries, which all inherit the module's RPATH."""
    return _with_libraries(folder, {_name(n): [_name(n + 1)] * (n + 1 < count) for n in range(count)})


def cycle_in_wheel(folder: Path, count: int) -> Path:
    """Build a wheel with a dependency cycle of `count` libraries."""
    return _with_libraries(folder, _cycle(count))


def broken_chain(folder: Path, count: int) -> Path:
    """Build a wheel with a chain of `count` libraries, each of which also needs a missing one."""
    needs = {_name(n): [f"libabsent{n}.so", *[_name(n + 1)] * (n + 1 < count)] for n in range(count)}
    return _with_libraries(folder, needs)


def chain_on_host(folder: Path, count: int) -> Path:
    """Build a wheel that needs a chain of `count` libraries to be bundled from this machine."""
    return _on_host(folder, {_name(n): [_name(n + 1)] * (n + 1 < count) for n in range(count)})


def cycle_on_host(folder: Path, count: int) -> Path:
    """Build a wheel that needs a cycle of `count` libraries to be bundled from this machine."""
    return _on_host(folder, _cycle(count))


def gigabytes(folder: Path, size: int) -> Path:
    """Build a wheel of `size` incompressible bytes. Three quarters are a library that repair must edit."""
    host = folder / "host"
    host.mkdir()
    (host / _name(1)).write_bytes(_library(_name(1), []))
    library = _library(_name(0), [_name(1)], str(host))
    files = {
        "p/e.so": _module(folder, "$ORIGIN"),
        f"p/{_name(0)}": _padded(library, size * 3 // 4),
        "p/weights.bin": _padded(b"", size // 4),
    }
    return _wheel(folder, files)


def _name(number: int) -> str:
    return f"libn{number}.so"


def _cycle(count: int) -> dict[str, list[str]]:
    """Return the dependencies of a ring of libraries, in which each needs both of its neighbours."""
    return {_name(n): [_name((n + 1) % count), _name((n - 1) % count)] for n in range(count)}


def _with_libraries(folder: Path, needs: Mapping[str, Sequence[str]]) -> Path:
    libraries = {f"p/lib/{name}": [_library(name, needed)] for name, needed in needs.items()}
    return _wheel(folder, {"p/e.so": _module(folder, "$ORIGIN/lib"), **libraries})


def _on_host(folder: Path, needs: Mapping[str, Sequence[str]]) -> Path:
    """Put the libraries outside the wheel, where only the RPATH that they inherit from the module leads."""
    host = folder / "host"
    host.mkdir()
    for name, needed in needs.items():
        (host / name).write_bytes(_library(name, needed, "$ORIGIN/../lib"))
    return _wheel(folder, {"p/e.so": _module(folder, str(host))})


def _library(name: str, needed: Sequence[str], rpath: str = "") -> bytes:
    python = read_elf_file(sys.executable)
    assert python
    names = [(dt.DT_SONAME, name), *((dt.DT_NEEDED, need) for need in dict.fromkeys(needed))]
    names += [(dt.DT_RPATH, rpath)] if rpath else []
    return tiny_library(python.target, python.flags, names, [Function(name.partition(".")[0])], bytes(8))


def _module(folder: Path, rpath: str = "") -> Content:
    """Compile the extension module. If it has an RPATH, it links the first library."""
    module, first = folder / "e.so", folder / _name(0)
    first.write_bytes(_library(first.name, []))
    linked = ["-Wl,--no-as-needed,--disable-new-dtags", f"-Wl,-rpath,{rpath}", f"-l:{first.name}"]
    command = ["gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", str(module)]
    subprocess.run([*command, f"-L{folder}", *(linked if rpath else [])], input=_MODULE.encode(), check=True)
    first.unlink()
    return [module.read_bytes()]


def _padded(start: bytes, size: int) -> Iterator[bytes]:
    yield start
    noise = random.Random(0).randbytes(_BLOCK)
    for number in range(-(-size // _BLOCK)):
        yield number.to_bytes(8, "little") + noise[8:]


def _wheel(folder: Path, files: Mapping[str, Content], version: str = "1") -> Path:
    files = {
        "p/__init__.py": [b""],
        **files,
        f"p-{version}.dist-info/METADATA": [f"Metadata-Version: 2.1\nName: p\nVersion: {version}\n".encode()],
        f"p-{version}.dist-info/WHEEL": [
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {_TAG}\n".encode()
        ],
    }
    path, rows = folder / f"p-{version}-{_TAG}.whl", []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            digest, is_noise = hashlib.sha256(), not isinstance(content, list)
            archive.compresslevel = 0 if is_noise else 1
            with archive.open(name, "w", force_zip64=is_noise) as member:
                for block in content:
                    digest.update(block)
                    member.write(block)
            rows.append((name, digest.digest(), archive.getinfo(name).file_size))
        archive.writestr(
            f"p-{version}.dist-info/RECORD", format_record(rows, f"p-{version}.dist-info/RECORD")
        )
    return path
