"""Valid inputs for each fuzz target to start from, built from source."""

from __future__ import annotations

import gzip
import io
import tarfile
import zipfile
from pathlib import Path

from fuzz.targets import DIST_INFO, LINK_MARK, MEMBER_MARK, WHEEL
from manywheel.elf import dynamic as dt
from manywheel.elf.model import ARCHITECTURES
from manywheel.elf.synthesize import Function, tiny_library
from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from tests.gpucode import samples
from tests.support.archives import PKG_INFO, sdist
from tests.support.hostile import library
from tests.support.project import Project, members
from tests.support.tools import REPOSITORY

_SMALL = ("-s", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=4096")
_METADATA = """\
Requires-Python: >=3.10,<4
Provides-Extra: gpu
Requires-Dist: torch[opt]==2.13.*; (python_version >= "3.10" and extra == "gpu") or os_name in "posix"
Requires-Dist: nvidia-cuda-runtime~=13.0
Requires-Dist: other @ file:///other.whl
License: one
 two

Text.
"""
_CONFIG = b"""\
format: 1
project: p
python: &all [3.10, 3.14t]
targets:
  - &cuda {accelerator: cuda, version: [12.6], cuda_arch: [8.0, 12.0+PTX], ptx: keep, plat: auto}
  - {<<: *cuda, version: 13.0, arch: aarch64, image: "images/cuda:{version}-{arch}"}
  - {accelerator: rocm, version: 7.2, rocm_arch: "gfx90a;gfx942", image: none}
exclude:
  - {python: 3.14t, accelerator: rocm}
runners: {x86_64: [self-hosted, large]}
repair: {strip: true, exclude: ["libx*"], max_size: 850MB, zip_compression_level: 3}
check: {ignore: [build-path]}
preflight: {import: [p], timeout: 1.5}
"""


def _binaries() -> list[bytes]:
    project = Project(Path.cwd())
    script = project.root / "versions"
    script.write_text("A_1 { global: a_value; };")
    versioned = project.library("liba.so", f"-Wl,--version-script={script}", *_SMALL)
    built = [
        versioned,
        project.extension("p/e.so", *_SMALL, needs=[versioned], rpath="/build/lib:$ORIGIN"),
        project.program("p/run", "-Wl,--hash-style=sysv", *_SMALL, needs=[versioned], rpath="/build"),
    ]
    return [path.read_bytes() for path in built]


def _elf_files() -> list[bytes]:
    functions = [Function("_ZN1a1fERKSt6vectorIiSaIiEES4_", "V_1"), Function("PyInit_e")]
    names = [(dt.DT_SONAME, "libb.so"), (dt.DT_NEEDED, "liba.so"), (dt.DT_RUNPATH, "$ORIGIN")]
    foreign = [target for target, name in ARCHITECTURES.items() if name in ("s390x", "i686")]
    compiled = _binaries()
    without_sections = [content[:0x28] + bytes(8) + content[0x30:] for content in compiled]
    return [*compiled, *without_sections, *(tiny_library(t, 0, names, functions, bytes(8)) for t in foreign)]


def _zip_files() -> list[bytes]:
    files = {"p/é.txt": b"text" * 50, "p/": b"", "p/liba.so": library("liba.so"), **DIST_INFO}
    seeds = []
    for method, is_wide, is_streamed in ((8, False, False), (0, True, False), (8, False, True)):
        stream = _Pipe() if is_streamed else io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in files.items():
                member = zipfile.ZipInfo(name)
                member.compress_type = method
                with archive.open(member, "w", force_zip64=is_wide) as opened:
                    opened.write(content)
        seeds.append(stream.getvalue())
    return seeds


class _Pipe(io.BytesIO):
    """A stream that cannot seek, which makes zipfile put each member's sizes after its data."""

    def seek(self, *_: int) -> int:
        raise OSError


def _wheels() -> list[bytes]:
    """Return the text files of a wheel before and after a repair, which adds a preload and an SBOM."""
    project = Project(Path.cwd())
    project.files |= {
        "p/__init__.py": '# coding: latin-1\n"""Doc."""\nfrom __future__ import annotations; import ctypes\n',
        "p/libgpu.so": library("libgpu.so", ["libcudart.so.13"]),
        "p-1.data/scripts/run": "#!python\n",
    }
    extra = Path("libextra.so").absolute()
    extra.write_bytes(library(extra.name))
    built = project.wheel(metadata=_METADATA)
    (result,) = steps.repair([built], RepairOptions(include=(str(extra),), wheel_dir=Path("seed")))
    assert built.name == WHEEL.name and result.repair.output, result
    links = {"p/link": LINK_MARK + b"../p-1.data", "p/libgpu.so.1": LINK_MARK + b"libgpu.so"}
    return [
        MEMBER_MARK.join(
            name.encode() + b"\n" + text for name, text in texts.items() if not name.endswith(".so")
        )
        for texts in (members(built) | links, members(result.repair.output))
    ]


def _sdists() -> list[bytes]:
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.SYMTYPE, "p/__init__.py"
    files = {"PKG-INFO": PKG_INFO + _METADATA, "link": link, "é" * 60: ""}
    return [gzip.decompress(sdist(files).read_bytes()).rstrip(b"\0") + bytes(1536)]


def _fatbins() -> list[bytes]:
    cubin, ptx = samples.container(b"cubin---", b"other---"), samples.container(b"ptx-----", kind=1, arch=80)
    entries = cubin[16:] + ptx[16:]
    mixed = cubin[:8] + len(entries).to_bytes(8, "little") + entries
    return [mixed, cubin + bytes(24) + mixed + mixed]


def _bundles() -> list[bytes]:
    plain = samples.bundle(
        {"host-x86_64-unknown-linux": b"", "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-": b"code"}
    )
    compressed = [samples.compressed(plain, *kind) for kind in samples.COMPRESSIONS]
    return [plain, samples.paged(compressed[0]) + plain, *compressed]


def _sycl_images() -> list[bytes]:
    archive = samples.archive({"64.12.60.7": b"code", "pad_0": b"\0", "generic_ir": b"spirv"})
    return [archive, archive + bytes(8) + samples.zstd().compress(archive) + bytes(3) + archive]


def _configs() -> list[bytes]:
    return [_CONFIG, (REPOSITORY / "ci/manywheel.yml").read_bytes()]


SEEDS = {
    "zip": _zip_files,
    "wheel": _wheels,
    "sdist": _sdists,
    "elf": _elf_files,
    "binary": _binaries,
    "fatbin": _fatbins,
    "hip": _bundles,
    "sycl": _sycl_images,
    "config": _configs,
}
