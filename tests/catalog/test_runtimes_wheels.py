"""Check the catalog against the vendors' own wheels."""

import posixpath
import re
import shutil
import sys
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from manywheel.catalog.runtimes import load, version_key
from manywheel.progress import SILENT
from manywheel.wheel.scan import scan_members
from manywheel.wheel.zip.reader import ZipReader
from tests.support.inputs import published
from tests.support.tools import run

CATALOG = load()
# The wheels of the `test` group in ci/fetch_inputs.py; the others are in `large`.
SMALL = {
    "cuda12": "nvidia-cuda-runtime-cu12 nvidia-cuda-cupti-cu12 nvidia-cufile-cu12 nvidia-nvtx-cu12 "
    "nvidia-nvfatbin-cu12 nvidia-nvjpeg-cu12",
    "cuda13": "nvidia-cuda-runtime nvidia-cuda-cupti nvidia-cufile nvidia-nvtx nvidia-nvfatbin nvidia-nvjpeg",
    "xpu": "intel-cmplr-lib-rt intel-cmplr-lib-ur intel-pti tbb tcmlib umf",
}
FETCHED = {"cuda12": "12.9", "cuda13": "13.0", "xpu": "2026.1"}


def wheel_of(distribution):
    return published(f"{distribution.replace('-', '_')}-*")


def installed_path(member):
    """Return a member's path relative to site-packages, which is <prefix>/lib/pythonX.Y/site-packages."""
    return re.sub(r"^[^/]+\.data/data/lib/", "../../", member)


def listed_files(wheel, libraries):
    """Return the parsed ELF files in the wheel for each catalog library. Fail if a library has none."""
    with ZipReader(wheel) as reader:
        paths = {member: posixpath.split(installed_path(member.name)) for member in reader.members}
        members = {}
        for library in libraries:
            found = [m for m, (at, name) in paths.items() if at == library.folder and library.matches(name)]
            assert found, f"{wheel.name} has no {library.folder}/{library.name}"
            # Links become copies in a wheel: of libx.so.1 and libx.so.1.0, the first is enough.
            members[library] = found if "*" in library.name else [min(found, key=lambda m: len(m.name))]
        files = scan_members(reader, [member for found in members.values() for member in found], 1, SILENT)
    return {library: [files[member.name].elf for member in found] for library, found in members.items()}


def listed_needs(runtime, elf):
    return {library.name for library in map(runtime.find, elf.needed) if library and library.role != "driver"}


def distributions():
    for name, small in SMALL.items():
        for distribution in CATALOG.runtimes[name].distributions:
            if distribution in small.split():
                yield name, distribution
            elif name != "cuda12":
                yield pytest.param(name, distribution, marks=pytest.mark.large)


@pytest.mark.parametrize(("name", "distribution"), list(distributions()))
def test_files_folders_and_needs(name, distribution):
    runtime, wheel = CATALOG.runtimes[name], wheel_of(distribution)
    assert version_key(runtime.minimum(distribution, FETCHED[name])) <= version_key(wheel.name.split("-")[1])
    libraries = [library for library in runtime.at(FETCHED[name]) if library.distribution == distribution]
    assert libraries
    for library, files in listed_files(wheel, libraries).items():
        earlier = {other.name for other in runtime.libraries[: runtime.libraries.index(library)]}
        for elf in files:
            assert library.matches(elf.soname)
            needs = listed_needs(runtime, elf) - {library.name}
            assert needs == set(library.needs), library.name
            if library.role == "preload":
                assert needs <= earlier, f"{library.name} comes before its leaves"
                assert not any(map(CATALOG.is_driver, elf.needed))


@pytest.mark.large
@pytest.mark.parametrize(("glob", "variant"), [("torch-2.13.0+cpu-*", "cpu"), ("torch-2.14.1-*", "cuda")])
def test_torch(glob, variant):
    torch = CATALOG.runtimes["torch"]
    other_variants = "hip|xpu" if variant == "cuda" else "hip|xpu|cuda|nvshmem|nvrtc"
    libraries = [library for library in torch.libraries if not re.search(other_variants, library.name)]
    for at, (library, (elf,)) in enumerate(listed_files(published(glob), libraries).items()):
        # `needs` has what every variant links: libtorch.so also links its own variant's back end.
        assert set(library.needs) <= listed_needs(torch, elf) <= {other.name for other in libraries[:at]}
        assert all(CATALOG.runtimes["cuda13"].find(n) for n in elf.needed if re.match("lib(cu|nv|nccl)", n))


def requirements(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = re.findall(r"^Requires-Dist: (.*)", archive.read(metadata).decode(), re.MULTILINE)
    return [Requirement(line) for line in lines]


def test_cuda_minimums_admit_the_toolkit_and_its_extras_imply_the_distributions():
    cuda, pins = CATALOG.runtimes["cuda13"], requirements(published("cuda_toolkit-13.0.*"))
    for distribution in cuda.distributions.values():
        if distribution.via:
            (extra,) = Requirement(distribution.via).extras
            linux = {"extra": extra, "sys_platform": "linux", "platform_machine": "x86_64"}
            pin = next(p for p in pins if p.name == distribution.name and p.marker.evaluate(linux))
            lowest = min(Version(clause.version.removesuffix(".*")) for clause in pin.specifier)
            minimum = Version(cuda.minimum(distribution.name, "13.0"))
            assert minimum <= lowest and minimum.major == lowest.major


@pytest.mark.large
def test_with_torch_is_what_torch_pins():
    pins = requirements(published("torch-2.14.1-*"))
    pinned = {pin.name for pin in pins} | {f"{pin.name}[{extra}]" for pin in pins for extra in pin.extras}
    for distribution in CATALOG.runtimes["cuda13"].distributions.values():
        assert distribution.with_torch == ((distribution.via or distribution.name) in pinned)


@pytest.mark.large
def test_libtpu_is_where_the_catalog_says():
    (library,) = CATALOG.runtimes["tpu"].libraries
    with zipfile.ZipFile(wheel_of(library.distribution)) as archive:
        assert f"{library.folder}/{library.name}" in archive.namelist()


@pytest.mark.large
@pytest.mark.parametrize("name", ["cuda13", "xpu"])
def test_the_real_loader_accepts_the_preload_order(name, tmp_path):
    """Each file gets a folder of its own, so no RPATH can find a dependency that is listed too late."""
    paths = []
    for library in CATALOG.runtimes[name].at(FETCHED[name]):
        if library.role == "preload":
            with zipfile.ZipFile(wheel_of(library.distribution)) as archive:
                found = (
                    member for member in archive.namelist() if library.matches(posixpath.basename(member))
                )
                paths.append(archive.extract(min(found, key=len), tmp_path / library.name))
    script = "import ctypes, sys; [*map(ctypes.CDLL, sys.argv[1:])]; print(open('/proc/self/maps').read())"
    maps = run(sys.executable, "-I", "-S", "-c", script, *paths).stdout
    for folder in tmp_path.iterdir():
        shutil.rmtree(folder)  # gigabytes, which pytest would keep
    mapped = set(re.findall(r" (/\S+)$", maps, re.MULTILINE))
    assert {path for path in mapped if CATALOG.matches(posixpath.basename(path))} == set(paths)
