"""From a binary's sections to its `DeviceCode`, by reading headers only."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from manywheel.gpucode.fatbin import read_container
from manywheel.gpucode.hip_bundle import read_bundle
from manywheel.gpucode.model import Bundle, Container, DeviceCode
from manywheel.gpucode.parser_steps import ByteSource, UnreadableError, run, walk

# An -rdc build keeps its PTX in __nv_relfatbin alone. The linked container points to it, so that the
# driver can link anew for a GPU that has no cubin: it serves GPUs, and costs bytes, like any other.
_CUDA_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_HIP_SECTION = ".hip_fatbin"
KPACK_SECTION = ".rocm_kpack_ref"


def read_device_code(source: ByteSource, sections: Mapping[str, tuple[int, int]]) -> DeviceCode | None:
    """`sections` gives each section's file offset and size by name. None if there is no device code."""
    in_kpack = KPACK_SECTION in sections  # then the HIP section is still listed, but its bytes are gone
    names = _CUDA_SECTIONS if in_kpack else (*_CUDA_SECTIONS, _HIP_SECTION)
    spans = sorted((*sections[name], name) for name in names if name in sections and sections[name][1])
    for (offset, size, name), (next_offset, _, next_name) in itertools.pairwise(spans):
        if offset + size > next_offset:
            return DeviceCode(unreadable=f"{name} overlaps {next_name}")
    containers: list[Container] = []
    bundles: list[Bundle] = []
    for offset, size, name in spans:
        if offset + size > source.size:
            return DeviceCode(unreadable=f"{name}: the file ends before it does")
        try:
            if name == _HIP_SECTION:
                bundles += run(walk(read_bundle, offset, offset + size), source)
            else:
                containers += run(walk(read_container, offset, offset + size), source)
        except UnreadableError as problem:
            return DeviceCode(unreadable=f"{name}: {problem}")
    if not (containers or bundles or in_kpack):
        return None
    return DeviceCode(tuple(containers), tuple(bundles), in_kpack)
