"""Which GPUs a wheel serves, at what cost, and whether that keeps its promise."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from manywheel.catalog.gpus import cuda_gpus
from manywheel.check.subject import Subject
from manywheel.deps.names import cuda_version, is_gpu_runtime, looks_bundled
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.architectures import (
    Service,
    cuda_service,
    entry_service,
    mentions_arch,
    parse_cuda_archs,
    parse_rocm_archs,
    rocm_service,
)
from manywheel.gpucode.coverage import Coverage, coverage_findings, cuda_coverage, rocm_coverage
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.trim import PtxMode, TrimPlan, plan_trim
from manywheel.text import size_text
from manywheel.versions import is_release
from manywheel.wheel.scan import requirements

_DEVICE_WHEEL = re.compile(r"(^|-)device-(gfx|all)")


@dataclass(frozen=True)
class GpuRow:
    runtime: str  # cuda or rocm
    coverage: Coverage
    size: int  # of the code that this GPU would run
    declared: bool

    def to_json(self) -> dict[str, object]:
        return {
            "runtime": self.runtime,
            **self.coverage.to_json(),
            "bytes": self.size,
            "declared": self.declared,
        }


class DeviceCheck:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        options = subject.options
        self._codes = {
            name: file.device_code
            for name, file in subject.inventory.files.items()
            if file.device_code and not is_gpu_runtime(name, options.catalog)
        }
        self._cuda = parse_cuda_archs(options.cuda_arch)
        self._rocm = parse_rocm_archs(options.rocm_arch)
        self._known: tuple[str, ...] = ()
        if subject.platform and any(code.containers for code in self._codes.values()):
            needed = sorted({name for binary in subject.binaries for name in binary.elf.needed})
            self._known = cuda_gpus(
                cuda_version(options.catalog, subject.label, needed), subject.platform.architecture
            )

    def rows(self) -> Iterator[GpuRow]:
        codes = self._codes
        containers = [container.entries for code in codes.values() for container in code.containers]
        declared = {arch.gpu for arch in self._cuda}
        built = {entry.arch for entries in containers for entry in entries if entry.kind == "cubin"}
        for gpu in sorted(declared | built | {arch.gpu for arch in parse_cuda_archs(self._known)}):
            size = 0
            for entries in containers:
                best = cuda_service(entries, gpu)
                size += max((e.size for e in entries if best and entry_service(e, gpu) == best), default=0)
            yield GpuRow("cuda", cuda_coverage(codes, gpu), size, gpu in declared)
        objects = [entry for code in codes.values() for bundle in code.bundles for entry in bundle.entries]
        for target in sorted({*self._rocm, *(entry.target for entry in objects)}):
            size = sum(entry.size for entry in objects if rocm_service([entry], target) > Service.NONE)
            yield GpuRow("rocm", rocm_coverage(codes, target), size, target in self._rocm)

    def findings(self) -> Iterator[Finding]:
        label, rocm = self._subject.label, self._rocm
        if self._has_rocm_code_elsewhere():
            label, rocm = "" if label.startswith("rocm") else label, ()
        yield from coverage_findings(self._codes, self._cuda, rocm, label=label)
        yield from self._data_findings()
        if is_release(self._subject.inventory.identity.name.version):
            plan = self.trim("auto")
            yield from (finding for finding in plan.findings if finding.code == "ptx-kept")
            for name, trim in plan.files.items():
                cause = f"holds {size_text(trim.ptx_bytes)} of PTX, which no promised GPU needs"
                yield warning("ptx-in-release", cause, file=name, fix="`manywheel repair` strips it")

    def trim(self, ptx: PtxMode, *, prune: bool = False) -> TrimPlan:
        """What a repair of it as a release would take out."""
        own: Mapping[str, DeviceCode] = {
            name: code for name, code in self._codes.items() if not looks_bundled(name)
        }
        prune = prune and bool(self._cuda)
        return plan_trim(
            own, ptx=ptx, is_release=True, declared=self._cuda, known_gpus=self._known, prune=prune
        )

    def _has_rocm_code_elsewhere(self) -> bool:
        inventory = self._subject.inventory
        if any(code.bundles for code in self._codes.values()):
            return False
        # The runtime's own device wheels hold the runtime's kernels, not this project's.
        wheels = (r.name for r in requirements(inventory.identity.metadata) if not r.name.startswith("rocm"))
        return any(name.endswith(".kpack") for name in inventory.files) or any(
            map(_DEVICE_WHEEL.search, wheels)
        )

    def _data_findings(self) -> Iterator[Finding]:
        runtimes = self._subject.options.catalog.runtimes.values()
        listed = (data for runtime in runtimes for library in runtime.libraries for data in library.data)
        for place in sorted({data.destination for data in listed if data.every_gpu} if self._rocm else ()):
            names = [name for name in self._subject.inventory.files if f"/{place}/" in name]
            if names and (
                lacking := [gpu for gpu in self._rocm if not any(mentions_arch(n, gpu) for n in names)]
            ):
                folder = str(PurePosixPath(names[0].partition(f"/{place}/")[0], place))
                cause = f"has no data for the declared {', '.join(lacking)}"
                yield error(
                    "gpu-data-missing",
                    cause,
                    file=folder,
                    fix="repair the original with the full --rocm-arch",
                )
