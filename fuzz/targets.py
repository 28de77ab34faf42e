"""One fuzz target for each parser.

Each takes any bytes, must not raise, and writes only in the current folder.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import re
import shutil
import stat
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import requests

from manywheel import config, matrix
from manywheel.builder.init import starter_config
from manywheel.builder.project import hints
from manywheel.catalog import runtimes
from manywheel.check.job import check_wheels
from manywheel.config import catalog_file, pins, version_file
from manywheel.config.workflow_files import call_interface
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.policy import Platform
from manywheel.deps.torch import TorchBuild
from manywheel.elf import contents
from manywheel.elf.demangle import demangle
from manywheel.elf.image import MAGIC, BytesSource, DamagedElfError
from manywheel.elf.read import read_elf
from manywheel.errors import ManywheelError
from manywheel.gpucode.coverage import cuda_coverage, rocm_coverage, xpu_coverage
from manywheel.gpucode.flags import missed_gpus, without_unneeded_gencodes
from manywheel.gpucode.loose import MAGICS, read_loose_code
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.read import Sniffer, read_device_code
from manywheel.gpucode.sycl import SECTION_PREFIX
from manywheel.gpucode.trim import apply_trim, plan_trim, verify_trim
from manywheel.http import Client
from manywheel.matrix import stamp
from manywheel.options.check import CheckOptions
from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from manywheel.preflight import smoke
from manywheel.preflight.trace import TraceLog
from manywheel.release.cut.pins import ImageReference
from manywheel.release.index.facts import parse_facts
from manywheel.release.index.landing import landing_page
from manywheel.release.index.manifest import Manifest, Place
from manywheel.release.index.pages import project_page
from manywheel.release.index.summary import Summary
from manywheel.release.torch_index import TorchIndexes
from manywheel.repair import sbom
from manywheel.repair.edit import patch_binary
from manywheel.repair.plan import BinaryEdit
from manywheel.text import decode
from manywheel.wheel.zip import deflate
from tests.support.hostile import library
from tests.support.project import TAG

WHEEL = Path(f"p-1-{TAG}.whl")
DIST_INFO = {
    "p-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: p\nVersion: 1\n",
    "p-1.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {TAG}\n".encode(),
}
MEMBER_MARK = b"\n==> "
LINK_MARK = b"-> "
_OUR_OWN_FAULTS = {"bad-output"}
_CHECK = CheckOptions(jobs=1)
_REPAIR = RepairOptions(jobs=1, ldpaths=(), wheel_dir=Path("out"))  # bundling the system's would be slow
_LONG_NAME = "lib" + "x" * 40 + ".so"
_EDIT = BinaryEdit(_LONG_NAME, {"liba.so": _LONG_NAME}, rpath=(f"$ORIGIN/{_LONG_NAME}",))
_MOST_INFLATED = 1 << 22
PLACE = Place("release", "cu130", "p")
_MACHINE_FILES = (
    *("etc/ld.so.conf", "var/lib/dpkg/info/a.list", "var/lib/dpkg/status", "usr/share/doc/a/copyright"),
    *("lib/apk/db/installed", "torch/version.py", ".github/workflows/other.yml"),
)
_TORCH_CONFIG = """\
project: p
python: [3.12, 3.14t]
torch: [2.14, nightly]
targets: [{accelerator: cpu}, {accelerator: cuda, version: 13.0}]
"""


def zip_file(data: bytes) -> None:
    """Check and repair the bytes as a whole wheel file."""
    WHEEL.write_bytes(data)
    _check_and_repair()


def wheel(data: bytes) -> None:
    """Check and repair a valid ZIP with fuzzed member names and contents, so that no CRC rejects it early."""
    _write_wheel({"p/libgpu.so": library("libgpu.so", ["libcudart.so.13"]), **_named_parts(data)})
    _check_and_repair()


def elf(data: bytes) -> None:
    """Parse the bytes as an ELF file, search its contents, and demangle its exports."""
    with contextlib.suppress(DamagedElfError, ManywheelError):
        read_elf(BytesSource(data), symbols="fingerprint")
    try:
        facts = read_elf(BytesSource(data), symbols="all")
    except (DamagedElfError, ManywheelError):
        return
    if facts:
        with contextlib.suppress(DamagedElfError, ManywheelError):
            contents.sonames_in(contents.constants(BytesSource(data), facts))
            contents.flushes_subnormals(BytesSource(data), facts)
            contents.may_test_the_processor(BytesSource(data), facts)
    for name in (facts and facts.exports) or ():
        demangle(name)
        assert name in facts.exports


def edit(data: bytes) -> None:
    """Edit the bytes as an ELF file. The editor or its verification may refuse a damaged one."""
    with contextlib.suppress(DamagedElfError, ManywheelError):
        edit_twice(data)


def edit_twice(data: bytes) -> bool:
    """Give an ELF file names that need more room, and then longer ones. Return whether both were possible."""
    facts = read_elf(source := BytesSource(data), symbols="all")
    edited = facts and facts.is_dynamic and patch_binary(source, "e.so", _EDIT)
    return bool(edited and patch_binary(edited, "e.so", replace(_EDIT, soname=_LONG_NAME * 2)))


def deflate_stream(data: bytes) -> None:
    """Inflate the bytes from their start and from their last checkpoint, and compare that with zlib."""
    inflater, points, native = zlib.decompressobj(deflate.RAW_DEFLATE), [], deflate.native_library()
    try:
        expected = inflater.decompress(data, _MOST_INFLATED)
    except zlib.error:
        expected = b""
    if len(expected) == _MOST_INFLATED:
        return
    request = deflate.CheckpointRequest(1, True, points.append)
    try:
        parts = filter(None, (data[:7], data[7:]))
        plain = b"".join(deflate.inflate(native, parts, deflate.START, 4096, request))
    except (deflate.zlib.error, EOFError):
        assert not inflater.eof or inflater.unused_data
        return
    assert (plain, inflater.eof, inflater.unused_data) == (expected, True, b"")
    for last in points[-1:]:
        rest = deflate.inflate(native, [data[last.bit_offset // 8 :]], last, 4096, None)
        assert b"".join(rest) == plain[last.plain_offset :]


def binary(data: bytes) -> None:
    """Check and repair a wheel that holds the bytes as an extension module."""
    _write_wheel({"p/e.so": data, "p/lib/liba.so": library("liba.so"), **DIST_INFO})
    _check_and_repair()


def sdist(data: bytes) -> None:
    """Check the bytes as the tar file in an sdist, also for PyPI."""
    path = Path("p-1.tar.gz")
    path.write_bytes(gzip.compress(data, compresslevel=0))
    (report,) = check_wheels([path], replace(_CHECK, pypi=True))
    json.dumps(report.to_json())


def fatbin(data: bytes) -> None:
    """Parse the bytes as a section of CUDA fat binaries, and strip its PTX."""
    sections = {".nv_fatbin": (0, len(data))}
    codes = _device_code(data, sections)
    cuda_coverage(codes, 90)
    plan = plan_trim(codes, ptx="strip", is_release=True, declared=(), known_gpus=("8.0", "9.0"), prune=False)
    for trim in plan.files.values():
        copy = Path("fatbin")
        copy.write_bytes(data)
        kept = apply_trim(copy, trim)
        verify_trim(BytesSource(copy.read_bytes()), sections, trim, kept)


def hip_bundle(data: bytes) -> None:
    """Parse the bytes as a section of HIP offload bundles."""
    rocm_coverage(_device_code(data, {".hip_fatbin": (0, len(data))}), "gfx90a")


def sycl_images(data: bytes) -> None:
    """Parse the bytes as a section of SYCL images that were compiled ahead of time."""
    xpu_coverage(_device_code(data, {f"{SECTION_PREFIX}spir64_gen": (0, len(data))}), "pvc")


def loose_code(data: bytes) -> None:
    """Parse the bytes as a cubin, a code object, a fat binary or a bundle that is a file of its own."""
    with contextlib.suppress(ManywheelError):
        if data.startswith((MAGIC, *MAGICS)) and (code := read_loose_code(BytesSource(data))):
            json.dumps(code.to_json())


def config_file(data: bytes) -> None:
    """Load the bytes as a config file, and plan its matrix."""
    path = Path("manywheel.yml")
    path.write_bytes(data)
    with contextlib.suppress(ManywheelError):
        json.dumps(matrix.plan(config.load(path)).to_json())


def beside_the_config(data: bytes) -> None:
    """Load the bytes as both the pins file and the catalog file of a valid config, one at a time."""
    for kind in (pins, catalog_file):
        (path := kind.path_for(Path("manywheel.yml"))).write_bytes(data)
        config_file(_TORCH_CONFIG.encode())
        path.unlink()


def project_file(name: str, data: bytes) -> None:
    """Draft a config, and the hints of a failed build, for a project that has the bytes as one file."""
    root = Path("project")
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    (root / "pyproject.toml").write_text('[build-system]\nrequires = ["scikit-build-core"]')
    (root / "kernel.cu").write_text("#include <cublas.h>")
    if name == "setup.py":
        (root / "pyproject.toml").unlink()
    (root / name).write_bytes(data)
    with contextlib.suppress(ManywheelError):
        starter_config(str(root), "p")
    hints.gpu_gates(root, "cuda", {})
    hints.gpu_list_settings(root, "cuda", "13.0")
    hints.cuda_libraries(root)


def version(data: bytes) -> None:
    """Find and replace the version in files of any name."""
    for name, content in _named_parts(data).items():
        with contextlib.suppress(ManywheelError):
            assert "9.8.7" in version_file.replace(decode(content), name, "9.8.7")


def index_page(data: bytes) -> None:
    """Learn torch's builds from indexes that answer each request with the bytes."""
    with contextlib.closing(Client(attempts=1)) as client:
        for scheme in ("http://", "https://"):
            client.session.mount(scheme, _FixedAnswer(data))
        indexes = TorchIndexes(client, runtimes.load())
        for learn in (indexes.own_builds, partial(indexes.with_pypi, {}, "https://index.invalid/simple")):
            with contextlib.suppress(ManywheelError):
                catalog_file.dumps(learn())


def index_records(data: bytes) -> None:
    """Parse the bytes as each of an index's records, and render the pages from them."""
    with contextlib.suppress(ManywheelError):
        manifest = Manifest.parse(PLACE, data, "manifest.json")
        assert Manifest.parse(PLACE, bytes(manifest), "manifest.json").files.keys() == manifest.files.keys()
        for as_json in (False, True):
            project_page(PLACE.project, manifest.listed(), as_json=as_json)
        landing_page(Summary().updated([manifest], ""))
    with contextlib.suppress(ManywheelError):
        landing_page(Summary.parse(data, "index.json"))
    with contextlib.suppress(ManywheelError):
        parse_facts(data, "builds.json")


def tool_text(data: bytes) -> None:
    """Read the bytes as a compiler's flags, the loader's log, a smoke check's line, a tag and an image."""
    text = decode(data)
    for declared in (["8.0", "9.0+PTX"], ["gfx90a"]):
        missed_gpus(text, declared)
    without_unneeded_gencodes(text.split(), ["8.0", "9.0+PTX"])
    log = TraceLog(str)
    log.feed(data)
    log.traces()
    smoke._parse("script", text)
    ImageReference.parse(text)
    with contextlib.suppress(ManywheelError):
        stamp.parse(text)


def machine_file(data: bytes) -> None:
    """Read the bytes as ld.so.conf, dpkg's and apk's records, torch's version.py and a user's workflow."""
    root, library = Path("root").absolute(), "/usr/lib/liba.so"
    for name in _MACHINE_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    Host(Platform("x86_64", "glibc"), SearchSettings(sysroot=str(root))).find("liba.so", [])
    for read_records in (sbom._dpkg, sbom._apk):
        read_records(str(root), [library])
    TorchBuild.read("2.14.0", root)
    call_interface(_with_another_workflow(), root)


TARGETS = {
    "zip": zip_file,
    "deflate": deflate_stream,
    "wheel": wheel,
    "sdist": sdist,
    "elf": elf,
    "edit": edit,
    "binary": binary,
    "fatbin": fatbin,
    "hip": hip_bundle,
    "sycl": sycl_images,
    "loose": loose_code,
    "config": config_file,
    "pins": beside_the_config,
    "setup-py": partial(project_file, "setup.py"),
    "cmake": partial(project_file, "CMakeLists.txt"),
    "pyproject": partial(project_file, "pyproject.toml"),
    "version": version,
    "page": index_page,
    "manifest": index_records,
    "tools": tool_text,
    "machine": machine_file,
}


class _FixedAnswer(requests.adapters.BaseAdapter):
    """Answers each request with the same bytes, so that nothing is sent anywhere."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def send(self, request: requests.PreparedRequest, *_: object, **_options: object) -> requests.Response:
        response = requests.Response()
        response.status_code, response.url, response.request = 200, request.url, request
        response.encoding, response.raw = "utf-8", io.BytesIO(self._content)
        if request.url.endswith(".metadata"):
            response.raw = io.BytesIO(self._content.partition(MEMBER_MARK)[2])
        elif self._content.startswith(b"{"):
            response.headers["Content-Type"] = "application/vnd.pypi.simple.v1+json"
            response.raw = io.BytesIO(self._content.partition(MEMBER_MARK)[0])
        return response

    def close(self) -> None:
        pass


@cache
def _with_another_workflow() -> config.Config:
    (path := Path("manywheel.yml")).write_text("workflows: {other_wheels: other.yml}")
    return config.load(path)


def _named_parts(data: bytes) -> dict[str, bytes]:
    """Split the bytes into files, each of which starts with a line that has its name."""
    parts = (part.partition(b"\n") for part in data.split(MEMBER_MARK))
    return {decode(name): content for name, _, content in parts if decode(name)}


def _device_code(data: bytes, sections: Mapping[str, tuple[int, int]]) -> dict[str, DeviceCode]:
    """Read GPU code both directly and from a stream, and assert that the results agree."""
    source, sniffer = BytesSource(data), Sniffer()
    window = 61 + len(data) // 3
    for offset in range(0, len(data), window):
        sniffer.feed(offset, data[offset : offset + window])
    code = read_device_code(source, sections)
    assert code == read_device_code(sniffer.over(source), sections)
    json.dumps(code and code.to_json())
    return {"lib.so": code} if code else {}


def _write_wheel(members: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(WHEEL, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of names that repeat once cut at a NUL
        for name, content in members.items():
            member = zipfile.ZipInfo(re.sub("^\0", "_", name[:5000]))
            member.external_attr = (stat.S_IFLNK if content.startswith(LINK_MARK) else stat.S_IFREG) << 16
            archive.writestr(member, content.removeprefix(LINK_MARK), zipfile.ZIP_DEFLATED, compresslevel=1)


def _check_and_repair() -> None:
    (checked,) = check_wheels([WHEEL], replace(_CHECK, pypi=True))
    (repaired,) = steps.repair([WHEEL], _REPAIR)
    json.dumps([checked.to_json(), repaired.to_json()])
    assert not _OUR_OWN_FAULTS & {finding.code for finding in repaired.repair.findings}, repaired
    if repaired.repair.output:
        with zipfile.ZipFile(repaired.repair.output) as archive:
            assert archive.testzip() is None
        repaired.repair.output.unlink()
    assert not list(Path("out").glob("*"))
