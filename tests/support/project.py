"""Small native projects, compiled from source and zipped the way a build backend would."""

import base64
import csv
import hashlib
import io
import re
import shutil
import stat
import struct
import sys
import sysconfig
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.toolchains import c_compiler
from tests.support.tools import manywheel_json, run, tool

PYTHON = f"cp{sys.version_info[0]}{sys.version_info[1]}"
ARCH = sysconfig.get_platform().partition("-")[2]
TAG = f"{PYTHON}-{PYTHON}-linux_{ARCH}"

_EXTENSION = """
#include <Python.h>
{code}
static PyObject *value(PyObject *self, PyObject *unused) {{ return PyLong_FromLong({expression}); }}
static PyMethodDef methods[] = {{{{"value", value, METH_NOARGS, NULL}}, {{NULL}}}};
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""


class Link(str):
    """The content of a member that is stored as a symbolic link."""


def function_of(library):
    """Each library defines one function: liba.so.1 has a_value()."""
    return re.sub(r"\W", "_", Path(library).name.partition(".")[0].removeprefix("lib")) + "_value"


def _calls(needs):
    names = [function_of(need) for need in needs]
    return "".join(f"int {name}(void);\n" for name in names), "".join(f" + {name}()" for name in names)


class Project:
    """Package `p`. Whatever is in `build` stands for the build machine, and goes before any import."""

    def __init__(self, root, name="p", version="1"):
        self.root = Path(root)
        self.name, self.version = name, version
        self.build = self.root / f"build-{name}"
        self.lib = self.build / "lib"
        self.files = {f"{name}/__init__.py": ""}
        self.cc = "gcc"

    def compile(self, output, source, *flags, needs=(), rpath=None):
        """`rpath` defaults to the folders of the libraries needed, as a build leaves it."""
        output.parent.mkdir(parents=True, exist_ok=True)
        folders = list(dict.fromkeys(str(Path(need).parent) for need in needs))
        rpath = ":".join(folders) if rpath is None else rpath
        links = [f"-L{folder}" for folder in folders] + [f"-l:{Path(need).name}" for need in needs]
        links += [f"-Wl,-rpath-link,{self.lib}", *([f"-Wl,-rpath,{rpath}"] if rpath else [])]
        run(
            c_compiler(self.cc),
            "-fPIC",
            "-xc",
            "-",
            "-o",
            output,
            "-Wl,--no-as-needed",
            *links,
            *flags,
            input=source,
        )
        return output

    def library(self, name, *flags, needs=(), value=1, code="", soname=None, folder=None, rpath=None):
        declarations, calls = _calls(needs)
        source = f"{declarations}{code}\nint {function_of(name)}(void) {{ return {value}{calls}; }}"
        soname = name if soname is None else soname
        flags = ["-shared", *([f"-Wl,-soname,{soname}"] if soname else []), *flags]
        return self.compile((folder or self.lib) / name, source, *flags, needs=needs, rpath=rpath)

    def extension(self, member=None, *flags, needs=(), value=0, code="", rpath=None):
        member = member or f"{self.name}/e.so"
        declarations, calls = _calls(needs)
        name = Path(member).name.partition(".")[0]
        source = _EXTENSION.format(name=name, code=declarations + code, expression=f"{value}{calls}")
        flags = ["-shared", f"-I{sysconfig.get_path('include')}", *flags]
        self.files[member] = self.compile(
            self.build / "ext" / member, source, *flags, needs=needs, rpath=rpath
        )
        return self.files[member]

    def program(self, member, *flags, needs=(), rpath=None):
        """It prints its libraries' sum and its argument count."""
        declarations, calls = _calls(needs)
        source = f'#include <stdio.h>\n{declarations}int main(int n) {{ printf("%d %d", 0{calls}, n - 1); }}'
        self.files[member] = self.compile(
            self.build / "bin" / member, source, *flags, needs=needs, rpath=rpath
        )
        return self.files[member]

    def wheel(self, tag=TAG, metadata="", after_record=None, purelib=False, method=zipfile.ZIP_DEFLATED):
        """`after_record` holds members that are changed or added once RECORD has been computed."""
        info = f"{self.name}-{self.version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n{metadata}"
        files = {
            **self.files,
            f"{info}/METADATA": metadata,
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(purelib).lower()}\nTag: {tag}\n",
        }
        record = io.StringIO()
        rows = [(name, *_hash_and_size(_bytes(content))) for name, content in files.items()]
        csv.writer(record).writerows([*rows, (f"{info}/RECORD", "", "")])
        files |= {f"{info}/RECORD": record.getvalue(), **(after_record or {})}
        path = self.root / "dist" / f"{self.name}-{self.version}-{tag}.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                member = zipfile.ZipInfo(name, (2024, 2, 3, 4, 5, 6))
                mode = content.stat().st_mode if isinstance(content, Path) else stat.S_IFREG | 0o644
                member.external_attr = (stat.S_IFLNK | 0o777 if isinstance(content, Link) else mode) << 16
                archive.writestr(member, _bytes(content), method)
        return path

    def repair(self, *flags, wheel=None, **options):
        """The wheel's entry in the JSON report, with `path` for the output."""
        (report,) = manywheel_json("repair", wheel or self.wheel(), *flags, cwd=self.root, **options)[
            "wheels"
        ]
        report["path"] = report["output"] and self.root / report["output"]
        report["codes"] = [finding["code"] for finding in report["findings"]]
        return report

    def install(self, *wheels):
        shutil.rmtree(self.build, ignore_errors=True)
        return Installed(self.root / "env", *wheels)


class Installed:
    def __init__(self, folder, *wheels):
        self.folder = folder
        self.python = folder / "bin/python"
        self.site = folder / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
        shutil.rmtree(folder, ignore_errors=True)
        run(tool("uv"), "venv", "--python", sys.executable, folder)
        if wheels:
            run(tool("uv"), "pip", "install", "--python", self.python, "--no-deps", *wheels)

    def run(self, code, env=None, prefix=(), **options):
        return run(*prefix, self.python, "-I", "-c", code, env=env or {}, cwd="/", **options)

    def value(self, module="p.e", **options):
        return int(self.run(f"import {module} as module; print(module.value())", **options).stdout)

    def mapped(self, code, part, **options):
        """The files with `part` in their names that are mapped after `code` has run."""
        maps = self.run(f"{code}\nprint(open('/proc/self/maps').read())", **options).stdout
        return sorted(
            {Path(line.split()[-1]) for line in maps.splitlines() if part in line.rpartition("/")[2]}
        )


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def extract(wheel, pattern):
    (name,) = (name for name in members(wheel) if Path(name).match(pattern))
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(name, wheel.parent / "extracted"))


def dynamic(path, tag):
    """The values of one dynamic tag, by readelf."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "-dW", path).stdout)


def _bytes(content):
    return (
        content.read_bytes()
        if isinstance(content, Path)
        else content
        if isinstance(content, bytes)
        else content.encode()
    )


def _hash_and_size(content):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode(), len(
        content
    )


def misalign(library):
    """Make the address and the offset of a PT_LOAD disagree within a page."""
    data = bytearray(library.read_bytes())
    loads = [at for at in range(64, 64 + 56 * data[0x38], 56) if data[at : at + 4] == b"\1\0\0\0"]
    (offset,) = struct.unpack_from("<Q", data, loads[0] + 56 + 8)
    struct.pack_into("<Q", data, loads[0] + 56 + 8, offset + 8)
    library.write_bytes(data)


def without_section_table(content):
    """Return a 64-bit ELF file as sstrip leaves it: nothing follows its last segment."""
    end = max(
        segment["p_offset"] + segment["p_filesz"] for segment in ELFFile(io.BytesIO(content)).iter_segments()
    )
    return content[:0x28] + bytes(8) + content[0x30:0x3A] + bytes(6) + content[0x40:end]
