"""Write the matrix in pytorch/test-infra's format, for the CI of projects such as torchvision."""

from __future__ import annotations

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog import lanes
from manywheel.config import Config, version_file
from manywheel.errors import InputError
from manywheel.matrix.model import Build, Matrix
from manywheel.matrix.outlets import pypi_name
from manywheel.source import source_root

# test-infra's format has no place for other CPU architectures.
ARCHITECTURES = ("x86_64", "aarch64")


def rows(matrix: Matrix, config: Config, channel: str) -> list[dict[str, str]]:
    """Return one row for each build, sorted by Python and then in the catalog's order of accelerators."""
    builds = [build for build in matrix.builds if build.lane.arch in ARCHITECTURES]
    if len({build.lane.torch for build in builds}) > 1:
        cause = "the test-infra output format can hold only one torch version, and this matrix has several"
        raise InputError.of("usage", cause, fix="choose one, as in --only '*.torch2.14-*'")
    accelerators = list(lanes.load().accelerators)
    builds.sort(
        key=lambda build: (
            Version(build.python.rstrip("t")),
            build.python,
            accelerators.index(build.lane.accelerator.name),
        )
    )
    path = version_file.locate(config, source_root(config))
    version = version_file.read(path).base_version if path else ""
    has_cuda = any(build.lane.accelerator.name == "cuda" for build in builds)
    return [
        {
            **_row(build),
            "installation": _install_command(build, config, channel),
            "channel": channel,
            "upload_to_base_bucket": "no" if has_cuda else "yes",
            "stable_version": version,
        }
        for build in builds
    ]


def _row(build: Build) -> dict[str, str]:
    lane = build.lane
    package_type = "manywheel" if lane.arch == "x86_64" else "wheel"
    name = f"{package_type}-py{build.python}-{lane.gpu_arch_type}{lane.gpu_arch_version}"
    return {
        "python_version": build.python,
        "gpu_arch_type": lane.gpu_arch_type,
        "gpu_arch_version": lane.gpu_arch_version,
        "desired_cuda": lane.parts.torch_base,
        "container_image": lane.image.removeprefix("docker.io/"),
        "package_type": package_type,
        "build_name": name.replace(".", "_"),
        "validation_runner": (lane.device_runner or lane.runner)[-1],
    }


def _install_command(build: Build, config: Config, channel: str) -> str:
    command = ["pip3 install", *(["--pre"] if channel == "nightly" else []), config.project]
    url = str(config.publish.get("url", ""))
    is_on_pypi = channel == "release" and pypi_name(config, build.lane) == canonicalize_name(config.project)
    if url and not is_on_pypi:
        command += ["--index-url", build.lane.index_url(url, channel)]
    return " ".join(command)
