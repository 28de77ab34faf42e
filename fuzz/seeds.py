"""Valid inputs for each fuzz target to start from, built from source."""

from __future__ import annotations

import gzip
import io
import json
import struct
import tarfile
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from unittest import mock

from fuzz import texts
from fuzz.targets import DIST_INFO, LINK_MARK, MEMBER_MARK, PLACE, WHEEL
from manywheel.catalog import lanes
from manywheel.config import catalog_file
from manywheel.config.pins import Pins
from manywheel.elf import dynamic as dt
from manywheel.elf.model import ARCHITECTURES
from manywheel.elf.synthesize import Function, tiny_library
from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from manywheel.release.index.facts import BuildFacts, dump_facts
from manywheel.release.index.manifest import CandidateBuilds, File, InstallSources, Manifest
from manywheel.release.index.summary import Summary
from tests.gpucode import samples
from tests.support.archives import PKG_INFO, sdist
from tests.support.hostile import library
from tests.support.project import Project, members
from tests.support.tools import REPOSITORY, run, tool

_SMALL = ("-s", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=4096")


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
    fast = Project(Path.cwd()).library("libfast.so", "-ffast-math", *_SMALL[1:])
    compiled = [*_binaries(), fast.read_bytes()]
    without_sections = [content[:0x28] + bytes(8) + content[0x30:] for content in compiled]
    return [*compiled, *without_sections, *(tiny_library(t, 0, names, functions, bytes(8)) for t in foreign)]


def _editable_files() -> list[bytes]:
    project = Project(Path.cwd())
    fixed = project.program("p/fixed", "-no-pie", *_SMALL, needs=[project.library("liba.so")], rpath="")
    with_symbols = project.library("libsymbols.so", *_SMALL[1:], "-nostdlib")
    return [*_elf_files(), fixed.read_bytes(), with_symbols.read_bytes()]


def _deflate_streams() -> list[bytes]:
    seeds = []
    for level, strategy in ((0, zlib.Z_DEFAULT_STRATEGY), (6, zlib.Z_FIXED), (6, zlib.Z_DEFAULT_STRATEGY)):
        deflater = zlib.compressobj(level, zlib.DEFLATED, -15, strategy=strategy)
        blocks = [deflater.compress(texts.CONFIG) + deflater.flush(zlib.Z_BLOCK) for _ in range(3)]
        seeds.append(b"".join(blocks) + deflater.flush())
    return seeds


def _zip_files() -> list[bytes]:
    files = {"p/é.txt": b"text" * 50, "p/": b"", "p/liba.so": library("liba.so"), **DIST_INFO}
    seeds = []
    for method, is_wide, is_streamed in ((8, False, False), (0, True, False), (8, False, True)):
        stream = _Pipe() if is_streamed else io.BytesIO()
        # zipfile uses ZIP64 in the directory only for sizes past this limit.
        limit = mock.patch("zipfile.ZIP64_LIMIT", 1 if is_wide else zipfile.ZIP64_LIMIT)
        with limit, zipfile.ZipFile(stream, "w") as archive:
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
    built = project.wheel(metadata=texts.METADATA)
    (result,) = steps.repair([built], RepairOptions(include=(str(extra),), wheel_dir=Path("seed")))
    assert built.name == WHEEL.name and result.repair.output, result
    links = {"p/link": LINK_MARK + b"../p-1.data", "p/libgpu.so.1": LINK_MARK + b"libgpu.so"}
    return [
        MEMBER_MARK.join(
            name.encode() + b"\n" + text for name, text in files.items() if not name.endswith(".so")
        )
        for files in (members(built) | links, members(result.repair.output))
    ]


def _sdists() -> list[bytes]:
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.SYMTYPE, "p/__init__.py"
    files = {"PKG-INFO": PKG_INFO + texts.METADATA, "link": link, "é" * 60: ""}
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
    return [texts.CONFIG, (REPOSITORY / "ci/manywheel.yml").read_bytes()]


def _loose_files() -> list[bytes]:
    """Return fat binaries, bundles, and the headers and note that make an ELF file a GPU's."""
    source = Path("note.s")
    source.write_text('.section .note\n.ascii "amdhsa.target\\271amdgcn-amd-amdhsa--gfx90a:xnack-"\n')
    run(tool("gcc"), "-c", source, "-o", "note.o")
    content = Path("note.o").read_bytes()
    for_gpus = [content[:18] + struct.pack("<H", machine) + content[20:] for machine in (190, 224)]
    return [*_fatbins(), *_bundles(), *for_gpus]


def _beside_the_config() -> list[bytes]:
    pins = Pins({"cu130-x86_64": "image@sha256:0"}, {"cu130-x86_64": ("8.0",)}, {"cu130": ("torch==2.14.0",)})
    release = replace(lanes.load().torch_releases["2.14"], lanes={"cu130-x86_64": ("3.12",)})
    return [pins.dumps().encode(), catalog_file.dumps({"2.14": release, "nightly": release}).encode()]


def _index_pages() -> list[bytes]:
    versions = ("2.14.0", "2.14.0%2Bcu130", "2.17.0.dev20270101%2Bcpu")
    urls = [f"/whl/cpu/torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl" for version in versions]
    links = "".join(f'<a href="{url}#sha256=00" data-core-metadata="true">x</a>' for url in urls)
    facts = {"hashes": {"sha256": "00"}, "size": 1, "upload-time": "2026-01-01T00:00:00Z", "core-metadata": 1}
    document = {"project-status": {"status": "active"}, "files": [{"url": url, **facts} for url in urls]}
    metadata = b'Version: 2.14.0\nRequires-Dist: cuda-toolkit[cublas]==13.0.2; platform_system == "Linux"\n'
    return [
        page.encode() + MEMBER_MARK + metadata for page in (f"<html>{links}</html>", json.dumps(document))
    ]


def _index_records() -> list[bytes]:
    wheel = File(
        "p-1+cu130-1-cp310-abi3-linux_x86_64.whl", "0" * 64, 1, ">=3", "1" * 64, "2026-01-01T00:00:00Z"
    )
    files = (wheel, wheel._replace(name="p-1.tar.gz", yanked="why", build_tag="1"))
    manifest = Manifest(
        PLACE,
        {file.path: file for file in files},
        {"1-1": CandidateBuilds(("py3.10-cu130-x86_64",))},
        {wheel.release: InstallSources(("https://a.invalid",), ("torch==2.14.*",), "https://b.invalid")},
        {"p-0.9-py3-none-any.whl": "2" * 64},
    )
    facts = dump_facts({wheel.path: BuildFacts("a" * 40, ("sm_90",))})
    return [facts, bytes(manifest), bytes(Summary().updated([manifest], "https://c.invalid"))]


SEEDS = {
    "zip": _zip_files,
    "deflate": _deflate_streams,
    "wheel": _wheels,
    "sdist": _sdists,
    "elf": _elf_files,
    "edit": _editable_files,
    "binary": _binaries,
    "fatbin": _fatbins,
    "hip": _bundles,
    "sycl": _sycl_images,
    "loose": _loose_files,
    "config": _configs,
    "pins": _beside_the_config,
    "setup-py": lambda: [texts.SETUP_PY, (REPOSITORY / "examples/torch-extension/setup.py").read_bytes()],
    "cmake": lambda: [texts.CMAKE],
    "pyproject": lambda: [texts.PYPROJECT],
    "version": lambda: list(texts.VERSION_FILES),
    "page": _index_pages,
    "manifest": _index_records,
    "tools": lambda: list(texts.TOOL_TEXTS),
    "machine": lambda: list(texts.MACHINE_TEXTS),
}
