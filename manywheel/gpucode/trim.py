"""Remove unneeded CUDA code from a binary: strip PTX, and prune the code for undeclared GPUs.

`plan_trim` decides, `apply_trim` edits the file, and `verify_trim` checks the result. The driver picks from
each container separately, so every decision is made for one container at a time.
"""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

from manywheel.elf.image import ByteSource
from manywheel.errors import FaultError
from manywheel.findings import Finding, error, has_errors, warning
from manywheel.gpucode.architectures import (
    CudaArch,
    Support,
    capability,
    cuda_support,
    entry_support,
    parse_cuda_archs,
)
from manywheel.gpucode.coverage import unreadable_findings
from manywheel.gpucode.headers import CONTAINER_HEADER, FATBIN_SIGNATURE, UnreadableError, read_container, run
from manywheel.gpucode.model import Container, DeviceCode, Entry
from manywheel.gpucode.read import read_device_code

PtxMode = Literal["auto", "keep", "strip"]

_WINDOW = 1 << 20


@dataclass(frozen=True)
class FileTrim:
    """The entries to remove from one binary."""

    file: str
    containers: tuple[Container, ...]  # every container, as it is before the trim
    drops: tuple[frozenset[int], ...]  # for each container, the positions of the entries to drop
    ptx_bytes: int
    pruned_bytes: int
    lost_gpus: tuple[str, ...]  # GPUs that can run one of its containers before the trim, but not after

    def to_json(self) -> dict[str, object]:
        """Return a summary for `--json` output."""
        dropped = Counter(
            container.entries[index].name
            for container, drops in zip(self.containers, self.drops, strict=True)
            for index in sorted(drops)
        )
        return {
            "file": self.file,
            "dropped_entries": dict(dropped),
            "ptx_bytes": self.ptx_bytes,
            "pruned_bytes": self.pruned_bytes,
            "lost_gpus": list(self.lost_gpus),
        }


@dataclass(frozen=True)
class TrimPlan:
    """The entries to remove from a whole wheel, and the findings about removing them."""

    files: Mapping[str, FileTrim]  # only the binaries that change; empty if any finding is an error
    findings: tuple[Finding, ...]

    @property
    def ptx_bytes(self) -> int:
        """The total size of the PTX to strip."""
        return sum(trim.ptx_bytes for trim in self.files.values())

    @property
    def pruned_bytes(self) -> int:
        """The total size of the code to prune."""
        return sum(trim.pruned_bytes for trim in self.files.values())

    @property
    def lost_gpus(self) -> tuple[str, ...]:
        """The GPUs that lose code in any binary, oldest first."""
        return tuple(sorted({gpu for trim in self.files.values() for gpu in trim.lost_gpus}, key=float))

    def to_json(self) -> dict[str, object]:
        """Return a summary for `--json` output."""
        return {
            "files": [trim.to_json() for trim in self.files.values()],
            "ptx_bytes": self.ptx_bytes,
            "pruned_bytes": self.pruned_bytes,
            "lost_gpus": list(self.lost_gpus),
        }


def plan_trim(
    codes: Mapping[str, DeviceCode],
    *,
    ptx: PtxMode,
    is_release: bool,
    declared: Sequence[CudaArch],
    known_gpus: Iterable[str],
    prune: bool,
    newer_gpus: Iterable[str] = (),
) -> TrimPlan:
    """Decide which PTX to strip and which code to prune, without changing any file.

    `codes` should hold only the project's own binaries, never a vendor's. `known_gpus` are those that the
    toolkit supports. `newer_gpus` came out after the toolkit. PTX is kept for a newer GPU only if that GPU is
    declared, but a warning is given if it loses its code.
    """
    if prune and not declared:
        cause = "pruning needs to know which GPUs to keep, and none is declared"
        return TrimPlan({}, (error("prune-without-archs", cause, fix='add --cuda-arch, as in "8.0;9.0"'),))
    mode: PtxMode = "keep" if ptx == "auto" and not is_release else ptx
    if mode == "keep" and not prune:
        return TrimPlan({}, ())
    gpus = _GpuSets.of(declared, known_gpus, prune=prune)
    gpus = gpus._replace(watched=gpus.watched | {arch.gpu for arch in parse_cuda_archs(newer_gpus)})
    files = {}
    findings = unreadable_findings(codes)
    for file, code in codes.items():
        decisions = [_decide(container.entries, mode, prune, gpus) for container in code.containers]
        findings += _findings(file, decisions, mode, gpus)
        if any(decision.pruned or decision.stripped for decision in decisions):
            files[file] = _file_trim(file, code.containers, decisions)
    if has_errors(findings):
        return TrimPlan({}, tuple(finding for finding in findings if finding.severity == "error"))
    return TrimPlan(files, tuple(findings))


def release_arch_list(declared: Sequence[CudaArch], known_gpus: Iterable[str]) -> tuple[CudaArch, ...]:
    """Return the arch list for a release build, with `+PTX` only where a supported GPU has no cubin."""
    cubins = [Entry("cubin", arch.gpu, arch.variant, 0) for arch in declared]
    ptx = {arch: Entry("ptx", arch.gpu, arch.variant, 0) for arch in declared if arch.ptx}
    needed = _needed_ptx([*cubins, *ptx.values()], _GpuSets.of(declared, known_gpus, prune=False).supported)
    return tuple(dict.fromkeys(arch._replace(ptx=ptx.get(arch) in needed) for arch in declared))


def apply_trim(path: str | os.PathLike[str], trim: FileTrim) -> bytes:
    """Remove the planned entries from a file in place. Return a digest of the kept ones, for `verify_trim`.

    Host code points at each container, so containers do not move. Within a container, the kept entries move
    to the front, and the freed space is filled with zeros, which compress to almost nothing. Call this before
    any edit that could move a section.
    """
    edits = [
        (container, drops) for container, drops in zip(trim.containers, trim.drops, strict=True) if drops
    ]
    digest = hashlib.sha256()
    with open(path, "r+b") as stream:
        file = _EditableFile(stream)
        if not all(_is_unchanged(file, container) for container, _ in edits):
            raise _failure(trim, "its device code changed after the trim was planned")
        for container, drops in edits:
            for kept in _compact(file, container, drops):
                digest.update(kept)
    return digest.digest()


def verify_trim(
    source: ByteSource, sections: Mapping[str, tuple[int, int]], trim: FileTrim, digest: bytes
) -> None:
    """Raise FaultError unless exactly the planned entries remain, byte for byte. Sections may have moved."""
    code = read_device_code(source, sections)
    if code is None or code.unreadable:
        raise _failure(trim, "its device code cannot be read back after the trim")
    if [container.entries for container in code.containers] != list(_planned_entries(trim)):
        raise _failure(trim, "after the trim, it does not hold the entries that were planned")
    found = hashlib.sha256()
    for container, drops in zip(code.containers, trim.drops, strict=True):
        if drops:
            start = container.offset + CONTAINER_HEADER.size
            for offset, size in _windows(start, sum(entry.size for entry in container.entries)):
                found.update(source.read(offset, size))
    if found.digest() != digest:
        raise _failure(trim, "the trim changed device code that it should have kept")


class _GpuSets(NamedTuple):
    """The GPUs that a trim considers, from the narrowest set to the widest."""

    listed: frozenset[int]  # declared, by name or by family; pruning keeps their code
    supported: frozenset[int]  # `listed` plus the GPUs that +PTX implies; the PTX that they need is kept
    watched: frozenset[int]  # every GPU whose loss is reported

    @classmethod
    def of(cls, declared: Sequence[CudaArch], known_gpus: Iterable[str], *, prune: bool) -> _GpuSets:
        known = {arch.gpu for arch in parse_cuda_archs(known_gpus)}
        families = [arch.gpu for arch in declared if arch.variant == "f"]
        listed = frozenset(arch.gpu for arch in declared).union(
            gpu for gpu in known for first in families if gpu >= first and gpu // 10 == first // 10
        )
        with_ptx = [arch.gpu for arch in declared if arch.ptx]
        if declared and not with_ptx:
            return cls(listed, listed, listed | known)
        # Pruning gives up older GPUs on purpose, so +PTX then implies only the newer ones.
        oldest = min(with_ptx, default=0) if prune else 0
        return cls(listed, listed | {gpu for gpu in known if gpu >= oldest}, listed | known)


class _Decision(NamedTuple):
    """What to drop from one container, by entry index, and which GPUs that affects."""

    pruned: frozenset[int]
    stripped: frozenset[int]
    ptx_kept_for: frozenset[int]
    has_only_ptx: bool
    lost: frozenset[int]


def _decide(entries: Sequence[Entry], mode: PtxMode, prune: bool, gpus: _GpuSets) -> _Decision:
    code = {index: entry for index, entry in enumerate(entries) if entry.kind != "other"}
    pruned = _unusable(code, gpus.listed) if prune else frozenset()
    left = {index: entry for index, entry in code.items() if index not in pruned}
    has_only_ptx = {entry.kind for entry in left.values()} == {"ptx"}
    needed = _needed_ptx(left.values(), gpus.supported) if mode == "auto" else {}
    stripped = frozenset(
        index for index, entry in left.items() if entry.kind == "ptx" and entry not in needed
    )
    if mode == "keep" or len(stripped) == len(left):
        stripped = frozenset()
    kept = [entry for index, entry in left.items() if index not in stripped]
    lost = (gpu for gpu in gpus.watched if cuda_support(entries, gpu) and not cuda_support(kept, gpu))
    return _Decision(pruned, stripped, frozenset().union(*needed.values()), has_only_ptx, frozenset(lost))


def _unusable(code: Mapping[int, Entry], gpus: Collection[int]) -> frozenset[int]:
    """Return the indexes of the entries that none of the GPUs can run."""
    unusable = {index for index, entry in code.items() if not any(entry_support(entry, gpu) for gpu in gpus)}
    if code and len(unusable) == len(code):
        # The library still registers this container when it loads, so its smallest cubin stays.
        unusable.remove(min(code, key=lambda index: (code[index].kind != "cubin", code[index].size)))
    return frozenset(unusable)


def _needed_ptx(entries: Collection[Entry], supported: Iterable[int]) -> dict[Entry, set[int]]:
    """Map each PTX entry that must stay to the GPUs that need it.

    For a GPU that has no cubin, the driver compiles the newest PTX that the GPU can run.
    """
    needed: dict[Entry, set[int]] = {}
    for gpu in supported:
        if cuda_support(entries, gpu) == Support.PTX_ONLY:
            usable = [entry for entry in entries if entry_support(entry, gpu)]
            newest = max(entry.arch for entry in usable)
            for entry in usable:
                if entry.arch == newest:
                    needed.setdefault(entry, set()).add(gpu)
    return needed


def _file_trim(file: str, containers: tuple[Container, ...], decisions: Sequence[_Decision]) -> FileTrim:
    pairs = list(zip(containers, decisions, strict=True))
    return FileTrim(
        file,
        containers,
        drops=tuple(decision.pruned | decision.stripped for decision in decisions),
        ptx_bytes=sum(
            container.entries[at].size for container, decision in pairs for at in decision.stripped
        ),
        pruned_bytes=sum(
            container.entries[at].size for container, decision in pairs for at in decision.pruned
        ),
        lost_gpus=tuple(map(capability, sorted({gpu for decision in decisions for gpu in decision.lost}))),
    )


def _findings(file: str, decisions: Sequence[_Decision], mode: PtxMode, gpus: _GpuSets) -> Iterator[Finding]:
    lost = {gpu for decision in decisions for gpu in decision.lost}
    kept_for = {gpu for decision in decisions for gpu in decision.ptx_kept_for}
    only_ptx = sum(decision.has_only_ptx for decision in decisions)
    nothing_else = f"{only_ptx} of its {len(decisions)} compiled units have nothing but PTX"
    if mode == "strip" and only_ptx:
        cause = f"{nothing_else}, so stripping would leave their kernels with no code"
        yield error("ptx-is-only-code", cause, file=file, fix="build cubins as well, or use --ptx auto")
    if listed := lost & gpus.listed:
        cause = f"stripping PTX would remove the only code for these declared GPUs: {_named(listed)}"
        fix = f"add {_named(listed)} to the build's arch list, or use --ptx auto"
        yield error("ptx-needed", cause, file=file, fix=fix)
    if kept_for:
        cause = f"PTX stays in this release, because it is the only code for {_named(kept_for)}"
        fix = "build cubins for those GPUs too; "
        fix += "or, to drop them, declare neither those GPUs nor +PTX, in --cuda-arch or `cuda_arch`"
        yield warning("ptx-kept", cause, file=file, fix=fix)
    elif mode == "auto" and only_ptx:
        cause = f"PTX stays in this release, because {nothing_else}"
        yield warning("ptx-kept", cause, file=file, fix="build cubins as well")
    if lost:
        cause = f"after trimming, some or all of its device code no longer runs on {_named(lost)}"
        yield warning(
            "gpus-lost",
            cause,
            file=file,
            fix="to keep a GPU's code, declare it in --cuda-arch or `cuda_arch`",
        )


def _named(gpus: Iterable[int]) -> str:
    return ", ".join(map(capability, sorted(gpus)))


class _EditableFile:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = stream.seek(0, os.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def write(self, offset: int, content: bytes) -> None:
        self._stream.seek(offset)
        self._stream.write(content)


def _is_unchanged(file: _EditableFile, container: Container) -> bool:
    try:
        return run(read_container(container.offset, file.size), file)[0] == container
    except UnreadableError:
        return False


def _compact(file: _EditableFile, container: Container, drops: frozenset[int]) -> Iterator[bytes]:
    """Move a container's kept entries to its front and zero the rest. Yield the kept bytes as read."""
    start = read_at = write_at = container.offset + CONTAINER_HEADER.size
    for index, entry in enumerate(container.entries):
        if index not in drops:
            for offset, size in _windows(read_at, entry.size):
                yield (kept := file.read(offset, size))
                if write_at != offset:
                    file.write(write_at, kept)
                write_at += size
        read_at += entry.size
    for offset, size in _windows(write_at, read_at - write_at):
        file.write(offset, bytes(size))
    file.write(container.offset, CONTAINER_HEADER.pack(FATBIN_SIGNATURE, write_at - start))


def _planned_entries(trim: FileTrim) -> Iterator[tuple[Entry, ...]]:
    for container, drops in zip(trim.containers, trim.drops, strict=True):
        yield tuple(entry for index, entry in enumerate(container.entries) if index not in drops)


def _windows(start: int, size: int) -> Iterator[tuple[int, int]]:
    for offset in range(start, start + size, _WINDOW):
        yield offset, min(_WINDOW, start + size - offset)


def _failure(trim: FileTrim, cause: str) -> FaultError:
    fix = "report this as a bug in manywheel; to avoid it, repair with --ptx keep and without --prune-archs"
    return FaultError.of("device-trim-failed", cause, file=trim.file, fix=fix)
