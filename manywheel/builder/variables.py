"""Compute the environment variables that tell a project's build which variant, GPUs and version to make."""

from __future__ import annotations

from collections.abc import Sequence

from manywheel.gpucode.architectures import parse_cuda_archs
from manywheel.matrix import Build
from manywheel.matrix.stamp import Stamp

_VERSION_NAMES = (
    "BUILD_VERSION",
    "PYTORCH_BUILD_VERSION",
    "OVERRIDE_PACKAGE_VERSION",
    "SETUPTOOLS_SCM_PRETEND_VERSION",
)


def variables_of(build: Build, stamp: Stamp) -> dict[str, str]:
    """Return the variables of a build, under the names that PyTorch and its extensions read."""
    lane, accelerator = build.lane, build.lane.accelerator
    variables = {
        "MANYWHEEL_BUILD": build.name,
        "MANYWHEEL_VARIANT": lane.variant,
        "PACKAGE_TYPE": "manywheel",
        "DESIRED_PYTHON": build.python,
        "DESIRED_CUDA": lane.parts.base,
        "CU_VERSION": lane.parts.base,
        "GPU_ARCH_TYPE": lane.gpu_arch_type,
        "GPU_ARCH_VERSION": lane.gpu_arch_version,
        **accelerator.variables,
        **lane.parts.toolkit.variables,
    }
    if gpus := lane.gpus_for(stamp.version):
        variables[accelerator.gpu_variable] = accelerator.gpu_separator.join(gpus)
        if accelerator.has_ptx:
            variables["CUDAARCHS"] = _for_cmake(gpus)
    if stamp.version:
        variables |= dict.fromkeys(_VERSION_NAMES, stamp.labelled(lane.variant))
        variables |= {"PYTORCH_BUILD_NUMBER": "1", "MANYWHEEL_CHANNEL": stamp.channel}
    return variables | dict(lane.variables)


def _for_cmake(gpus: Sequence[str]) -> str:
    """Write a GPU list as CUDAARCHS. There a bare number includes PTX, and `-real` leaves it out."""
    return ";".join(
        f"{arch.gpu}{arch.variant}{'' if arch.ptx else '-real'}" for arch in parse_cuda_archs(gpus)
    )
