"""One fuzz target for each parser.

Each takes any bytes, must not raise, and writes only in the current folder.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import re
import stat
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from manywheel import config, matrix
from manywheel.check.job import check_wheels
from manywheel.elf.demangle import demangle
from manywheel.elf.image import BytesSource, DamagedElfError
from manywheel.elf.read import read_elf
from manywheel.errors import ManywheelError
from manywheel.gpucode.coverage import cuda_coverage, rocm_coverage, xpu_coverage
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.read import Sniffer, read_device_code
from manywheel.gpucode.sycl import SECTION_PREFIX
from manywheel.gpucode.trim import apply_trim, plan_trim, verify_trim
from manywheel.options.check import CheckOptions
from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from manywheel.text import decode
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


def zip_file(data: bytes) -> None:
    """Check and repair the bytes as a whole wheel file."""
    WHEEL.write_bytes(data)
    _check_and_repair()


def wheel(data: bytes) -> None:
    """Check and repair a valid ZIP with fuzzed member names and contents, so that no CRC rejects it early."""
    members = {"p/libgpu.so": library("libgpu.so", ["libcudart.so.13"])}
    for part in data.split(MEMBER_MARK):
        name, _, content = part.partition(b"\n")
        members[decode(name)] = content
    _write_wheel({name: content for name, content in members.items() if name})
    _check_and_repair()


def elf(data: bytes) -> None:
    """Parse the bytes as an ELF file, and demangle its exports."""
    with contextlib.suppress(DamagedElfError, ManywheelError):
        read_elf(BytesSource(data), symbols="fingerprint")
    try:
        facts = read_elf(BytesSource(data), symbols="all")
    except (DamagedElfError, ManywheelError):
        return
    for name in (facts and facts.exports) or ():
        demangle(name)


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


def config_file(data: bytes) -> None:
    """Load the bytes as a config file, and plan its matrix."""
    path = Path("manywheel.yml")
    path.write_bytes(data)
    with contextlib.suppress(ManywheelError):
        json.dumps(matrix.plan(config.load(path)).to_json())


TARGETS = {
    "zip": zip_file,
    "wheel": wheel,
    "sdist": sdist,
    "elf": elf,
    "binary": binary,
    "fatbin": fatbin,
    "hip": hip_bundle,
    "sycl": sycl_images,
    "config": config_file,
}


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
