"""Each CUDA lane's list for nightlies and for the release, and the GPUs that the release loses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from manywheel.catalog import gpus
from manywheel.device.code import Entry
from manywheel.device.gpus import CudaArch, Service, capability, cuda_service, parse_cuda_archs
from manywheel.findings import Finding, warning
from manywheel.matrix import Lane

_FUTURE_GPU = 9990


@dataclass(frozen=True)
class LaneGpus:
    lane: str
    ptx: str
    nightly: tuple[str, ...]
    release: tuple[str, ...]
    lost: tuple[str, ...]
    loses_future_gpus: bool

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def findings(self) -> Iterator[Finding]:
        if self.lost:
            cause = f"the release of {self.lane} will not run on {', '.join(self.lost)}"
            yield warning("gpus-lost", cause, fix="to keep them, add them to `cuda_arch`, or set `ptx: keep`")
        kept = ", ".join(str(arch) for arch in parse_cuda_archs(self.release) if arch.ptx)
        if kept and self.ptx == "auto":
            cause = f"the release of {self.lane} keeps {kept}, since some GPUs have no other code"
            fix = "list those GPUs in `cuda_arch`, or set `ptx: keep` or `ptx: strip`"
            yield warning("ptx-kept", cause, fix=fix)


def compare(nightly: Sequence[Lane], release: Sequence[Lane], version: str) -> tuple[LaneGpus, ...]:
    """An edit to the config can change, add or remove a lane."""
    before = {lane.name: lane for lane in nightly if lane.accelerator.has_ptx}
    after = {lane.name: lane for lane in release if lane.accelerator.has_ptx}
    return tuple(
        _compared(lane, before.get(name), after.get(name), version) for name, lane in (before | after).items()
    )


def _compared(lane: Lane, on_base: Lane | None, on_branch: Lane | None, version: str) -> LaneGpus:
    nightly = on_base.gpus_for(None) if on_base else ()
    release = on_branch.gpus_for(version) if on_branch else ()
    # The declared list is the nightly one, but for `ptx: strip`, whose losses must show too.
    before, after = parse_cuda_archs(on_base.gpus if on_base else ()), parse_cuda_archs(release)
    # Of any CUDA version: PTX also serves GPUs that came after this lane's toolkit.
    known = {arch.gpu for arch in (*parse_cuda_archs(gpus.cuda_gpus(None, lane.arch)), *before)}
    lost = [gpu for gpu in (*sorted(known), _FUTURE_GPU) if _serves(before, gpu) and not _serves(after, gpu)]
    named = tuple(capability(gpu) for gpu in lost if gpu in known)
    return LaneGpus(lane.name, lane.ptx, nightly, release, named, _FUTURE_GPU in lost)


def _serves(archs: Sequence[CudaArch], gpu: int) -> bool:
    code = [Entry("cubin", arch.gpu, arch.variant, 0) for arch in archs]
    code += [Entry("ptx", arch.gpu, arch.variant, 0) for arch in archs if arch.ptx]
    return cuda_service(code, gpu) > Service.NONE
