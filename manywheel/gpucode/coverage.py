"""Check that a wheel has code for each declared GPU.

A container is the fat binary of one translation unit, which messages call a compiled unit. A wheel's
containers need not all cover the same GPUs: some are built for extra architectures, some hold a kernel that
is launched on only one GPU, and nvcc's link step adds an empty one for its default GPU. The headers do not
show whether such a difference is a mistake, so it is an error only if no container at all supports a GPU.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from manywheel.findings import Finding, error, note, warning
from manywheel.gpucode.architectures import (
    CudaArch,
    Support,
    capability,
    cuda_support,
    rocm_support,
    xpu_support,
)
from manywheel.gpucode.model import SPIRV, Bundle, Container, DeviceCode


@dataclass(frozen=True)
class Coverage:
    """How well a wheel's CUDA containers or HIP bundles support one GPU."""

    gpu: str
    counts: Mapping[Support, int]  # the number of containers or bundles at each level of support
    files_without: tuple[str, ...]  # the binaries that have code for other GPUs only

    @property
    def total(self) -> int:
        """The number of containers or bundles in the wheel."""
        return sum(self.counts.values())

    @property
    def with_code(self) -> int:
        """The number of containers or bundles with code that the GPU can run."""
        return self.total - self.counts.get(Support.NONE, 0)

    @property
    def by_all(self) -> Support:
        """The lowest level of support in any container."""
        return min(self.counts, default=Support.NONE)

    @property
    def by_some(self) -> Support:
        """The highest level of support in any container."""
        return max(self.counts, default=Support.NONE)

    def to_json(self) -> dict[str, object]:
        """Return the coverage as it appears in `--json` output."""
        return {
            "gpu": self.gpu,
            "by_all": self.by_all.name.lower(),
            "by_some": self.by_some.name.lower(),
            "containers": {level.name.lower(): self.counts.get(level, 0) for level in Support},
        }


def cuda_coverage(codes: Mapping[str, DeviceCode], gpu: int) -> Coverage:
    """Return how well the binaries support an NVIDIA GPU. `codes` maps file names to their GPU code."""
    levels = {
        file: [
            cuda_support(container.entries, gpu)
            for container in code.containers
            if any(entry.kind != "other" for entry in container.entries)
        ]
        for file, code in codes.items()
    }
    return _coverage(capability(gpu), _without_optional(levels, codes))


def rocm_coverage(codes: Mapping[str, DeviceCode], gpu: str) -> Coverage:
    """Return how well the binaries support an AMD GPU. `codes` maps file names to their GPU code."""
    levels = {
        file: [rocm_support(bundle.entries, gpu) for bundle in code.bundles if bundle.entries]
        for file, code in codes.items()
    }
    return _coverage(gpu, _without_optional(levels, codes))


def xpu_coverage(codes: Mapping[str, DeviceCode], gpu: str) -> Coverage:
    """Return how well the binaries support an Intel GPU.

    A binary's SPIR-V is the fallback for its other images, so it counts as an image only if it is alone.
    """
    levels = {}
    for file, code in codes.items():
        portable = [
            e for image in code.images for e in image.entries if image.entries == (e,) and e.target == SPIRV
        ]
        native = [image for image in code.images if any(e.target != SPIRV for e in image.entries)]
        levels[file] = [xpu_support([*image.entries, *portable], gpu) for image in native or code.images]
    return _coverage(gpu, levels)


def with_loose_code_merged(codes: Mapping[str, DeviceCode]) -> dict[str, DeviceCode]:
    """Count all the loose files that are each for one GPU as one compiled unit."""
    loose = {name: code for name, code in codes.items() if code.is_loose and _gpu_count(code) == 1}
    merged = {name: code for name, code in codes.items() if name not in loose}
    if loose:
        entries = tuple(e for code in loose.values() for unit in code.containers for e in unit.entries)
        objects = tuple(e for code in loose.values() for unit in code.bundles for e in unit.entries)
        name = f"{min(loose)} and {len(loose) - 1} more" if len(loose) > 1 else min(loose)
        containers, bundles = (Container(0, entries),) * bool(entries), (Bundle(0, objects),) * bool(objects)
        merged[name] = DeviceCode(containers, bundles, is_loose=True, is_per_gpu=True)
    return merged


def coverage_findings(
    codes: Mapping[str, DeviceCode],
    declared_cuda: Sequence[CudaArch],
    declared_rocm: Sequence[str],
    *,
    label: str = "",
    accelerator: str = "",
    borrowed: Mapping[str, str] | None = None,
) -> list[Finding]:
    """Report each declared GPU that the code does not run on, or runs on only in part.

    `label` is the wheel's local version, such as cu130, and `accelerator` is its accelerator, such as cuda.
    `borrowed` names, by accelerator, a linked library such as rocBLAS that brings kernels of its own.
    """

    def no_code(name: str, title: str, declared: Sequence[Coverage] = ()) -> Iterator[Finding]:
        return _no_code(title, declared, label if accelerator == name else "", (borrowed or {}).get(name, ""))

    findings = unreadable_findings(codes)
    all_read = not findings
    cuda = [cuda_coverage(codes, gpu) for gpu in dict.fromkeys(arch.gpu for arch in declared_cuda)]
    if any(code.containers for code in codes.values()) or not all_read:
        findings += (finding for coverage in cuda for finding in _judge(coverage, certain=all_read))
    else:
        findings += no_code("cuda", "CUDA", cuda)
    if all_read and not any(code.images for code in codes.values()):
        findings += no_code("xpu", "SYCL")

    if any(code.in_kpack for code in codes.values()):  # then other wheels hold the ROCm code
        return findings
    rocm = [rocm_coverage(codes, gpu) for gpu in declared_rocm]
    if any(code.bundles for code in codes.values()) or not all_read:
        findings += (finding for coverage in rocm for finding in _judge(coverage, certain=all_read))
    else:
        findings += no_code("rocm", "ROCm", rocm)
    return findings


def unreadable_findings(codes: Mapping[str, DeviceCode]) -> list[Finding]:
    """Return a warning for each binary whose GPU code could not be parsed."""
    return [
        warning(
            "device-code-unreadable",
            f"its device code cannot be read, so it is neither checked nor trimmed ({code.unreadable})",
            file=file,
            fix="inspect the file with cuobjdump or clang-offload-bundler to see whether it is damaged",
        )
        for file, code in codes.items()
        if code.unreadable
    ]


def _gpu_count(code: DeviceCode) -> int:
    for_nvidia = {entry.arch for unit in code.containers for entry in unit.entries}
    return len(for_nvidia) + len({e.target.partition(":")[0] for unit in code.bundles for e in unit.entries})


def _without_optional(
    levels: Mapping[str, list[Support]], codes: Mapping[str, DeviceCode]
) -> Mapping[str, list[Support]]:
    """Beside other code, files for single GPUs are tuned kernels, and a GPU needs none of its own."""
    if not any(in_file for file, in_file in levels.items() if not codes[file].is_per_gpu):
        return levels
    return {file: in_file for file, in_file in levels.items() if any(in_file) or not codes[file].is_per_gpu}


def _coverage(gpu: str, levels: Mapping[str, list[Support]]) -> Coverage:
    counts = Counter(level for in_file in levels.values() for level in in_file)
    without = (file for file, in_file in levels.items() if set(in_file) == {Support.NONE})
    return Coverage(gpu, dict(counts), tuple(without))


def _no_code(runtime: str, declared: Sequence[Coverage], label: str, library: str) -> Iterator[Finding]:
    fix = f"check that the build found the {runtime} toolkit and did not fall back to the CPU"
    if library and (declared or label):
        cause = f"the wheel has no {runtime} code of its own, so it runs on the GPUs that {library} supports"
        report = note if runtime == "ROCm" else warning  # a CUDA build without its kernels links cuBLAS too
        yield report("no-device-code", cause, fix=f"if it should have kernels, {fix}")
    elif declared:
        gpus = ", ".join(coverage.gpu for coverage in declared)
        yield error(
            "no-device-code", f"the wheel has no {runtime} code for the declared GPUs: {gpus}", fix=fix
        )
    elif label:
        yield warning(
            "no-device-code", f"the wheel is labelled {label}, but holds no {runtime} code", fix=fix
        )


def _judge(coverage: Coverage, *, certain: bool) -> Iterator[Finding]:
    """Report a declared GPU with missing or PTX-only code. `certain` is false if some code was unreadable."""
    gpu, total = coverage.gpu, coverage.total
    rebuild = f"add {gpu} to the arch list that the project's compiler gets"
    if not coverage.with_code:
        fix = f"{rebuild}, or stop declaring it"
        if certain:
            yield error("gpu-not-served", f"{gpu} is declared, but no device code runs on it", fix=fix)
        else:
            yield warning("gpu-not-served", f"{gpu} is declared, but no readable code runs on it", fix=fix)
        return
    if by_ptx := coverage.counts.get(Support.PTX_ONLY):
        cause = (
            f"{gpu} has only PTX in {by_ptx} of {total} compiled units; PTX is slow to load "
            "and needs a driver as new as the toolkit"
        )
        yield warning("gpu-ptx-only", cause, fix=rebuild)
    fix = f"{rebuild}, unless the code that lacks {gpu} is meant only for other GPUs"
    for file in coverage.files_without:
        yield warning("gpu-partly-served", f"none of its device code runs on {gpu}", file=file, fix=fix)
    if coverage.with_code < total and not coverage.files_without:
        report = warning if 2 * coverage.with_code < total else note
        cause = f"{gpu} has code in only {coverage.with_code} of {total} compiled units"
        yield report("gpu-partly-served", cause, fix=fix)
