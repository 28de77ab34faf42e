"""Read which GPUs a compiler will build for from its flags, before it has built anything."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from manywheel.gpucode.architectures import (
    Support,
    capability,
    cuda_support,
    entry_support,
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


class FlagsVerdict(NamedTuple):
    """How code that is compiled with some flags serves the declared GPUs."""

    targets: list[str]  # what the flags compile for, such as sm_80
    missed: list[str]  # the declared GPUs that it cannot run on
    ptx_only: list[str]  # those that get only PTX


def missed_gpus(flags: str, declared: Sequence[str]) -> FlagsVerdict | None:
    """Compare the GPUs that some flags compile for with the declared ones.

    `flags` may hold any number of command lines. The result is None if they name no particular GPU.
    """
    archs = _ARCH.findall(flags)
    if any(arch.startswith("all") for arch in archs):
        return None
    if declared[0].startswith("gfx"):
        objects = [CodeObject(target, 0) for target in dict.fromkeys(_ROCM_TARGET.findall(" ".join(archs)))]
        missed = [gpu for gpu in declared if rocm_support(objects, gpu) is Support.NONE]
        return FlagsVerdict([each.target for each in objects], missed, []) if objects else None
    codes = [*(value.partition("code=")[2] for value in _GENCODE.findall(flags)), *_CODE.findall(flags)]
    if not _CODE.search(flags):  # on its own, -arch=sm_90 asks for both a cubin and PTX
        codes += [*archs, *(arch.replace("sm_", "compute_") for arch in archs)]
    entries = _entries(" ".join(codes))
    gpus = dict.fromkeys(arch.gpu for arch in parse_cuda_archs(declared))
    missed, ptx_only = (
        [capability(gpu) for gpu in gpus if cuda_support(entries, gpu) is level]
        for level in (Support.NONE, Support.PTX_ONLY)
    )
    return FlagsVerdict([entry.name for entry in entries], missed, ptx_only) if entries else None


def without_unneeded_gencodes(flags: Sequence[str], declared: Sequence[str]) -> list[str]:
    """Return nvcc's flags without each -gencode that is not the best code for some declared GPU.

    Flags that serve no declared GPU at all are left as they are, since nvcc would then choose a GPU itself.
    """
    made: dict[tuple[int, ...], list[Entry]] = {}  # by the positions of the one or two words of the flag
    for at, flag in enumerate(flags):
        words = (at, at + 1) if flag in ("-gencode", "--generate-code") else (at,)
        if found := _GENCODE.match(" ".join(flags[at : words[-1] + 1])):
            made[words] = _entries(found[1].partition("code=")[2])
    everything = [entry for entries in made.values() for entry in entries]
    needed: set[Entry] = set()
    for arch in parse_cuda_archs(declared):
        usable = [entry for entry in everything if entry_support(entry, arch.gpu)]
        best = max(((entry_support(entry, arch.gpu), entry.arch) for entry in usable), default=None)
        needed.update(entry for entry in usable if (entry_support(entry, arch.gpu), entry.arch) == best)
        needed.update(entry for entry in usable if arch.ptx and entry.kind == "ptx")
    dropped = {at for words, entries in made.items() if needed and needed.isdisjoint(entries) for at in words}
    return [flag for at, flag in enumerate(flags) if at not in dropped]


def _entries(targets: str) -> list[Entry]:
    """Return the code that targets such as sm_90 and compute_90 stand for."""
    return [
        Entry("ptx" if kind == "compute" else "cubin", int(number), variant, 0)
        for kind, number, variant in dict.fromkeys(_CUDA_TARGET.findall(targets))
    ]
