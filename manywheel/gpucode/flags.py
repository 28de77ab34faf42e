"""Read which GPUs a compiler will build for from its flags, before it has built anything."""

from __future__ import annotations

import re
from collections.abc import Sequence

from manywheel.gpucode.architectures import (
    Support,
    capability,
    cuda_support,
    parse_cuda_archs,
    rocm_support,
)
from manywheel.gpucode.model import CodeObject, Entry

_FLAG = r"""(?<![\w-])--?(?:{})[=\s]+["'\\]*(\S+)"""
_GENCODE = re.compile(_FLAG.format("gencode|generate-code"))
_CODE = re.compile(_FLAG.format("code|gpu-code"))
_ARCH = re.compile(_FLAG.format("arch|gpu-architecture|offload-arch|amdgpu-target|cuda-gpu-arch"))
_CUDA_TARGET = re.compile(r"(sm|compute|lto)_(\d+)([af]?)")
_ROCM_TARGET = re.compile(r"gfx[\w-]+(?::[a-z]+[+-])*|amdgcnspirv")


def missed_gpus(flags: str, declared: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Return the declared GPUs that code compiled with these flags cannot run on, and the flags' targets.

    `flags` may hold any number of command lines. The result is None if they name no particular GPU.
    """
    archs = _ARCH.findall(flags)
    if any(arch.startswith("all") for arch in archs):
        return None
    if declared[0].startswith("gfx"):
        objects = [CodeObject(target, 0) for target in dict.fromkeys(_ROCM_TARGET.findall(" ".join(archs)))]
        missed = [gpu for gpu in declared if rocm_support(objects, gpu) is Support.NONE]
        return (missed, [each.target for each in objects]) if objects else None
    codes = [*(value.partition("code=")[2] for value in _GENCODE.findall(flags)), *_CODE.findall(flags)]
    if not _CODE.search(flags):  # on its own, -arch=sm_90 asks for both a cubin and PTX
        codes += [*archs, *(arch.replace("sm_", "compute_") for arch in archs)]
    entries = [
        Entry("ptx" if kind == "compute" else "cubin", int(number), variant, 0)
        for kind, number, variant in dict.fromkeys(_CUDA_TARGET.findall(" ".join(codes)))
    ]
    gpus = dict.fromkeys(arch.gpu for arch in parse_cuda_archs(declared))
    missed = [capability(gpu) for gpu in gpus if cuda_support(entries, gpu) is Support.NONE]
    return (missed, [entry.name for entry in entries]) if entries else None
