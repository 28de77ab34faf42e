"""Parse lists of GPU architectures, and decide which compiled code each GPU can run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from manywheel.errors import InputError
from manywheel.findings import error
from manywheel.gpucode.model import SPIRV, CodeObject, Entry

T = TypeVar("T")

_CUDA_ARCH = re.compile(r"(?:sm_?)?([3-9]|[1-9][0-9])\.?([0-9])([af]?)(\+ptx)?")
_GENERIC = r"gfx[0-9]+(?:-[0-9]+)?-generic"
PORTABLE_TARGET = "amdgcnspirv"  # HIP code that the runtime compiles, for any of AMD's GPUs
_ROCM_ARCH = re.compile(rf"(?:{_GENERIC}|gfx(?:[6-9]|1[0-9])[0-9][0-9a-f])(?::[a-z]+[+-])*|{PORTABLE_TARGET}")
# A target's first digit fixes its length, so a match excludes the compute unit count that MIOpen appends.
# An x stands for any digit, as in the folder amd-gfx120x.
_ARCH_IN_FILE_NAME = re.compile(rf"{_GENERIC}|gfx(?:[6-9]|1[0-9])[0-9x][0-9a-fx]")
# A generic target covers the GPUs that start with its digits (gfx10-3-generic covers gfx103x), except these.
_IRREGULAR_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9[45].",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120.",
}
_GPUS_PLACEHOLDER = re.compile(r"\{gpus(?::([^}]*))?\}")
_TWO_GPUS = re.compile(r"(?P<first>[\w.+-]+)(?P<separator>[ ,;|]+)[\w.+-]+(?:(?P=separator)[\w.+-]+)*")
_CUDA_SPELLING = re.compile(r"(?P<prefix>[A-Za-z_]*)\d+(?P<dot>\.\d)?[af]?(?:\+PTX)?(?P<real>-real)?")


class Support(IntEnum):
    """How well compiled code supports a GPU. A greater value is better."""

    NONE = 0
    PTX_ONLY = 1  # the driver has to compile the PTX, or SYCL's SPIR-V, at load time
    COMPATIBLE = 2  # compiled for an older GPU of the same family, or for a generic target
    NATIVE = 3  # compiled for this GPU

    @property
    def label(self) -> str:
        """The value in words, for reports."""
        return ("not at all", "PTX only", "compatible", "native")[self]


class CudaArch(NamedTuple):
    """One item of a CUDA arch list, such as 9.0a or 12.0+PTX."""

    gpu: int  # 90 for compute capability 9.0
    variant: str = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{capability(self.gpu)}{self.variant}{'+PTX' if self.ptx else ''}"


def parse_cuda_archs(text: str | Iterable[str]) -> tuple[CudaArch, ...]:
    """Parse a list such as "8.0;9.0a;12.0+PTX", dropping repeats. Raise InputError for a bad item."""
    return _parse_list(text, _cuda_arch, "a compute capability", "8.0, 9.0a, sm_90 or 12.0+PTX")


def parse_rocm_archs(text: str | Iterable[str]) -> tuple[str, ...]:
    """Parse a list such as "gfx90a;gfx942", dropping repeats. Raise InputError for a bad item."""
    return _parse_list(text, _rocm_arch, "an AMD GPU target", "gfx942, gfx90a:xnack- or gfx11-generic")


def fill_in_gpus(text: str, gpus: Sequence[str], separator: str) -> str:
    """Replace each {gpus} in a text with a list of GPUs. Raise ValueError for an example that is not valid.

    A placeholder may hold an example to imitate, such as {gpus:80;90}, {gpus:sm_80,sm_90} or {gpus:8.0 9.0}.
    """

    def spelled(placeholder: re.Match[str]) -> str:
        if placeholder[1] is None:
            return separator.join(gpus)
        if not (example := _TWO_GPUS.fullmatch(placeholder[1])):
            raise ValueError(f"`{placeholder[1]}` does not show two GPUs and what separates them")
        spelling = _CUDA_SPELLING.fullmatch(example["first"]) if "gfx" not in example["first"] else None
        if any(bool(_cuda_arch(gpu.lower())) != bool(spelling) for gpu in gpus):
            raise ValueError(f"`{example['first']}` is not a GPU of this target's kind")
        items = [_spell_cuda(arch, spelling) for arch in parse_cuda_archs(gpus)] if spelling else gpus
        return example["separator"].join(dict.fromkeys(items))

    return _GPUS_PLACEHOLDER.sub(spelled, text)


def capability(gpu: int) -> str:
    """Format a GPU number such as 90 as its compute capability, 9.0."""
    return f"{gpu // 10}.{gpu % 10}"


def cuda_support(entries: Iterable[Entry], gpu: int) -> Support:
    """Return how well the best of a container's entries supports a GPU."""
    return max((entry_support(entry, gpu) for entry in entries), default=Support.NONE)


def entry_support(entry: Entry, gpu: int) -> Support:
    """Return how well one cubin or PTX entry supports a GPU."""
    if entry.kind == "other" or entry.arch > gpu or (entry.variant == "a" and entry.arch != gpu):
        return Support.NONE
    same_family = entry.arch // 10 == gpu // 10
    if entry.kind == "ptx":
        return Support.PTX_ONLY if same_family or not entry.variant else Support.NONE
    if entry.arch == gpu:
        return Support.NATIVE
    return Support.COMPATIBLE if same_family else Support.NONE


def rocm_support(entries: Iterable[CodeObject], gpu: str) -> Support:
    """Return how well the best of a bundle's code objects supports an AMD GPU.

    If the GPU or the code object does not name a feature such as xnack, both settings of it match.
    """
    processor, *features = gpu.split(":")
    opposites = {feature[:-1] + ("-" if feature.endswith("+") else "+") for feature in features}
    best = Support.NONE
    for entry in entries:
        built_for, *built_with = entry.target.split(":")
        if opposites.isdisjoint(built_with):
            if built_for == processor:
                return Support.NATIVE
            if built_for == PORTABLE_TARGET or _generic_covers(built_for, processor):
                best = Support.COMPATIBLE
    return best


def xpu_support(entries: Iterable[CodeObject], gpu: str) -> Support:
    """Return how well the best code object of a SYCL image supports an Intel GPU, such as pvc."""
    targets = {entry.target for entry in entries}
    return (
        Support.NATIVE if gpu in targets - {SPIRV} else Support.PTX_ONLY if SPIRV in targets else Support.NONE
    )


def archs_in(file_name: str) -> list[str]:
    """List the AMD GPU targets in the name of a file or a distribution. An x in one stands for any digit."""
    return _ARCH_IN_FILE_NAME.findall(file_name.lower())


def support_by_names(compiled_for: Iterable[str], gpu: str) -> Support:
    """Return how well code with names such as sm_90a or gfx942 supports a GPU, such as 9.0 or gfx942."""
    if not (arch := _cuda_arch(gpu)):
        return rocm_support((CodeObject(name, 0) for name in compiled_for), gpu)
    parsed = filter(None, (re.fullmatch(r"(sm|compute)_(\d+)([af]?)", name) for name in compiled_for))
    return cuda_support(
        (Entry("cubin" if name[1] == "sm" else "ptx", int(name[2]), name[3], 0) for name in parsed), arch.gpu
    )


def names_an_arch(file_name: str) -> bool:
    """Return whether a data file's name limits it to certain AMD GPUs."""
    return bool(archs_in(file_name))


def mentions_arch(file_name: str, gfx: str) -> bool:
    """Return whether a data file's name includes this AMD GPU, or a family that it belongs to."""
    processor = gfx.partition(":")[0]
    return any(
        re.fullmatch("gfx" + named[3:].replace("x", "."), processor)
        or _generic_covers(named, processor)
        or _generic_covers(processor, named)
        for named in archs_in(file_name)
    )


def _parse_list(
    text: str | Iterable[str], parse: Callable[[str], T | None], what: str, examples: str
) -> tuple[T, ...]:
    items = re.findall(r"[^;,\s]+", text if isinstance(text, str) else " ".join(text))
    parsed = {item: parse(item.lower()) for item in items}
    if bad := [item for item, arch in parsed.items() if arch is None]:
        fix = f"write each GPU in a form such as {examples}"
        raise InputError(*(error("bad-gpu-list", f"`{item}` is not {what}", fix=fix) for item in bad))
    return tuple(dict.fromkeys(arch for arch in parsed.values() if arch is not None))


def _spell_cuda(arch: CudaArch, like: re.Match[str]) -> str:
    """Spell a GPU like an example. Only torch's form, 9.0+PTX, and CMake's, 90-real, can ask for PTX."""
    if like["dot"]:
        return f"{like['prefix']}{arch}"
    return f"{like['prefix']}{arch.gpu}{arch.variant}{'-real' if like['real'] and not arch.ptx else ''}"


def _cuda_arch(item: str) -> CudaArch | None:
    found = _CUDA_ARCH.fullmatch(item)
    return CudaArch(int(found[1] + found[2]), found[3], bool(found[4])) if found else None


def _rocm_arch(item: str) -> str | None:
    return item if _ROCM_ARCH.fullmatch(item) else None


def _generic_covers(target: str, processor: str) -> bool:
    if not re.fullmatch(_GENERIC, target):
        return False
    members = _IRREGULAR_FAMILIES.get(target) or target.removesuffix("-generic").replace("-", "") + r"\w+"
    return re.fullmatch(members, processor) is not None
