"""Download the published wheels that tests and benchmarks read, so that they never use the network."""

from __future__ import annotations

import argparse
import hashlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

CACHE = Path(__file__).resolve().parents[1] / ".cache"
WHEELS = CACHE / "wheels"
ALONE = "without-dependencies"  # a subfolder of WHEELS, so that installers do not find its wheels


@dataclass(frozen=True)
class Download:
    """Requirements that pip resolves together."""

    requirements: tuple[str, ...]
    expect: str = "*.whl"  # a file that must be among the results
    fallback_index: str | None = None  # tried when pip's own configuration cannot supply them
    # Another CPU architecture, if the wheels are for the Python in that architecture's sysroot.
    foreign: str = field(default="", repr=False)
    alone: bool = field(default=False, repr=False)  # download it without its dependencies, into ALONE
    folder: str = field(default="", repr=False)  # a subfolder, for versions that other tests must not find
    python: str = field(default="", repr=False)  # another Python, for a wheel that is only read


class DownloadError(Exception):
    """pip failed, or did not download the expected wheel."""


def own_requirements() -> tuple[str, ...]:
    """Return manywheel's own requirements, without those of its extras."""
    return tuple(line for line in importlib.metadata.requires("manywheel") or () if "extra ==" not in line)


TORCH_CPU = Download(("torch==2.13.0+cpu",), "torch-2.13.0+cpu-*.whl", "https://download.pytorch.org/whl/cpu")
TORCH_CUDA = Download(("torch==2.14.1",), "torch-2.14.1-*.whl")
OPENBLAS = Download(("scipy-openblas32==0.3.34.*",), "scipy_openblas32-*.whl")
# Resolved together: on its own, oneMKL would bring a newer SYCL runtime than the `test` group's.
_ONEMKL = tuple(f"onemkl-sycl-{part}==2026.1.*" for part in ("dft", "lapack", "rng", "sparse"))
ONEAPI = Download((*_ONEMKL, "oneccl==2022.1.*", "intel-sycl-rt==2026.1.*", "dpcpp-cpp-rt==2026.1.*"))

_GPU_WHEELS = (
    *("bitsandbytes==0.50.2", "xformers==0.0.35", "torchcodec-xpu==0.13.0", "torchcodec-xpu==0.17.0"),
    *("torch-spline-conv-rocm==1.2.2.post1", "jax-rocm7-plugin==0.12.0", "jax-rocm10-plugin==0.12.0"),
    "cupy-rocm-7-0==14.2.0",
)

GROUPS = {
    "test": [
        TORCH_CPU,
        Download((*own_requirements(), "hatchling", "setuptools")),  # to install manywheel offline
        Download(("ninja",)),  # examples/torch-extension builds with it
        Download(("pytest", "pytest-xdist")),  # for a project's own tests
        Download(("cmake", "scikit-build-core", "setuptools-scm")),  # for projects that are built otherwise
        Download(("meson-python", "sccache==0.16.*")),
        Download(("exceptiongroup", "tomli==2.0.*")),  # for those backends on Python 3.10
        Download(("nvidia-cuda-runtime==13.0.*",)),
        Download(("nvidia-cuda-runtime==13.2.*",), alone=True),  # a wheel for all of CUDA 13 must accept both
        Download(("nvidia-cuda-runtime-cu12",)),
        Download(("intel-sycl-rt==2026.1.*",)),
        # The runtime catalog is tested against these, and against the larger wheels in `large`.
        Download(("cuda-toolkit[cufile,cupti,nvfatbin,nvjpeg,nvtx]==13.0.3",)),
        Download(("cuda-toolkit[cufile,cupti,nvfatbin,nvjpeg,nvtx]==12.9.1",)),
        Download(("intel-pti==1.0.1", "tbb==2023.1.*")),
        Download(("pyyaml==6.0.*",), "*s390x*.whl", foreign="s390x"),
        # Packagers apply these to repaired binaries: Debian 12 has 0.14, and conda has 0.17.
        *(Download((f"patchelf=={v}.*",), folder=f"patchelf-{v}") for v in ("0.14", "0.17")),
        Download(("pybind11==2.13.6",), alone=True),  # older than the one in torch
        # Small wheels of the corpus, which tests/agreement repairs again.
        Download(("pyzmq==27.0.0", "gmpy2==2.2.1", "psycopg2-binary==2.9.10"), alone=True),
        # Real binaries for ROCm 6 to 10, for oneAPI 2025 and 2026, and for torch's stable ABI.
        *(Download((pin,), alone=True, python="3.12") for pin in _GPU_WHEELS),
        Download(("intel-sycl-rt==2025.3.2",), folder="oneapi-2025"),
        Download(("intel-sycl-rt==2026.2.1",), folder="oneapi-2026"),
    ],
    "bench": [TORCH_CPU, replace(TORCH_CUDA, alone=True), OPENBLAS],
    "large": [
        TORCH_CUDA,
        Download(("torch==2.16.0",), "torch-2.16.0-*.whl", folder="torch-2.16"),
        Download(("cuda-toolkit[npp]==13.0.3",)),
        Download(("cuda-toolkit[nvcc,crt,nvvm,cccl]==13.0.3",)),  # for examples/torch-extension
        ONEAPI,
        Download(("libtpu==0.0.42.1",)),
    ],
}


def find(pattern: str, folder: Path = WHEELS) -> Path | None:
    """Return the newest downloaded wheel that matches a glob and suits this interpreter, or None."""
    supported = set(sys_tags())
    versions = {}
    for path in sorted(folder.glob(pattern)):
        if path.suffix == ".whl":
            _, version, _, tags = parse_wheel_filename(path.name)
            if tags & supported:
                versions[path] = version
    return max(versions, key=versions.__getitem__, default=None)


def fetch(download: Download, folder: Path = WHEELS) -> None:
    """Download unless an earlier run did and all of its files are still there."""
    key = hashlib.sha256(f"{download} {next(iter(sys_tags()))}".encode()).hexdigest()[:16]
    folder = folder / (ALONE if download.alone else download.folder)
    receipt = folder / ".receipts" / key
    if receipt.exists() and all((folder / name).exists() for name in receipt.read_text().split()):
        return
    print(f"fetching {', '.join(download.requirements)}", flush=True)
    receipt.parent.mkdir(parents=True, exist_ok=True)
    try:
        names = _pip_download(download, folder)
    except DownloadError as first:
        if download.fallback_index is None:
            raise
        try:
            names = _pip_download(download, folder, "--index-url", download.fallback_index)
        except DownloadError as second:
            raise DownloadError(f"{first}\nthen from {download.fallback_index}:\n{second}") from None
    receipt.write_text("\n".join(names))


def _target_flags(download: Download) -> list[str]:
    if not download.foreign:
        return [f"--python-version={download.python}"] * bool(download.python)
    python = CACHE / "sysroots" / download.foreign / "usr/bin/python3"
    if not python.exists():
        raise DownloadError(f"there is no sysroot; run ci/make-sysroot.sh {download.foreign}")
    version = python.resolve().name.removeprefix("python")
    return [f"--python-version={version}", f"--platform=manylinux2014_{download.foreign}"]


def _pip_download(download: Download, folder: Path, *options: str) -> list[str]:
    # Download into a temporary folder, so that a partial or wrong file never reaches the cache.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
        pip += ["--no-deps"] if download.alone else []
        command = [*pip, "--dest", staging, *options, *_target_flags(download), *download.requirements]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise DownloadError("\n".join(done.stderr.strip().splitlines()[-4:]))
        files = sorted(Path(staging).iterdir())
        if not any(path.match(download.expect) for path in files):
            raise DownloadError(f"expected {download.expect}, got {', '.join(path.name for path in files)}")
        for path in files:
            if not (folder / path.name).exists():
                path.rename(folder / path.name)
        return [path.name for path in files]


def fetch_all(downloads: list[Download], folder: Path = WHEELS) -> int:
    """Try every download and return the exit status: a failure is fatal in CI, and a warning elsewhere."""
    strict = bool(os.environ.get("CI"))
    status = 0
    for download in downloads:
        try:
            fetch(download, folder)
        except DownloadError as error:
            wanted = ", ".join(download.requirements)
            if strict:
                print(f"error: cannot fetch {wanted}\n{error}", file=sys.stderr)
                status = 1
            else:
                print(f"warning: cannot fetch {wanted}; tests that need it skip\n{error}", file=sys.stderr)
    return status


def main() -> int:
    """Download the groups named on the command line, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    return fetch_all([download for group in parser.parse_args().groups for download in GROUPS[group]])


if __name__ == "__main__":
    sys.exit(main())
