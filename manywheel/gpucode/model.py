"""`DeviceCode`, which lists the CUDA, HIP and SYCL code in one file."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

EntryKind = Literal["cubin", "ptx", "other"]
SPIRV = "spir64"  # SYCL code that the driver compiles, for any of Intel's GPUs
_NAME_PREFIXES = {"cubin": "sm", "ptx": "compute", "other": "other"}


class Entry(NamedTuple):
    """One translation unit's CUDA code for one architecture, as a cubin or as PTX."""

    kind: EntryKind
    arch: int  # 90 for compute capability 9.0
    variant: str  # "a" for that GPU alone, "f" for its family, or ""
    size: int  # header and payload

    @property
    def name(self) -> str:
        """The name as nvcc spells it, such as sm_90a or compute_120."""
        return f"{_NAME_PREFIXES[self.kind]}_{self.arch}{self.variant}"


class Container(NamedTuple):
    """A CUDA fat binary: the entries of one translation unit, from which the driver picks one."""

    offset: int
    entries: tuple[Entry, ...]


class CodeObject(NamedTuple):
    """One translation unit's HIP or SYCL code for one GPU target."""

    target: str  # with its features, as in gfx90a:xnack-
    size: int  # in a compressed bundle, its share of the compressed bytes


class Bundle(NamedTuple):
    """A HIP offload bundle or a SYCL image: code objects of one unit, from which the runtime picks one."""

    offset: int
    entries: tuple[CodeObject, ...]
    compressed: bool = False


@dataclass(frozen=True)
class DeviceCode:
    """All the GPU code in one binary."""

    containers: tuple[Container, ...] = ()
    bundles: tuple[Bundle, ...] = ()
    in_kpack: bool = False  # its HIP code was moved out, into .kpack files
    unreadable: str = ""  # why parsing failed, in which case the other fields are empty
    images: tuple[Bundle, ...] = ()  # SYCL's
    is_loose: bool = False  # the file is GPU code itself, and not a binary that holds some
    is_per_gpu: bool = False  # it stands for all the loose files that are each for one GPU

    def bytes_by_arch(self) -> dict[str, int]:
        """Return the size of the code for each architecture, such as sm_90a, compute_120 or gfx90a:xnack-."""
        totals: Counter[str] = Counter()
        entries = (entry for container in self.containers for entry in container.entries)
        for entry in sorted(entries, key=lambda entry: (entry.arch, entry.variant, entry.kind)):
            totals[entry.name] += entry.size
        for target, size in sorted(
            entry for bundle in (*self.bundles, *self.images) for entry in bundle.entries
        ):
            totals[target] += size
        return dict(totals)

    def to_json(self) -> dict[str, object]:
        """Return a summary for `--json` output."""
        return {
            "cuda_containers": len(self.containers),
            "hip_bundles": len(self.bundles),
            "sycl_images": len(self.images),
            "bytes": self.bytes_by_arch(),
            "in_kpack": self.in_kpack,
            "unreadable": self.unreadable or None,
        }
