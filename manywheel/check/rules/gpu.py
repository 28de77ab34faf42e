"""Check that a wheel has code and data for the GPUs that it declares, and tabulate its GPU code."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from manywheel.catalog.gpus import cuda_gpus
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import accelerator_name, accelerators
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.deps.names import (
    OTHER_TOOLKIT,
    cuda_version,
    is_gpu_runtime,
    looks_bundled,
    soname_conflict,
    unhashed,
)
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.architectures import (
    PORTABLE_TARGET,
    Support,
    cuda_support,
    entry_support,
    mentions_arch,
    names_an_arch,
    parse_cuda_archs,
    parse_rocm_archs,
    rocm_support,
)
from manywheel.gpucode.coverage import (
    Coverage,
    coverage_findings,
    cuda_coverage,
    rocm_coverage,
    with_loose_code_merged,
    xpu_coverage,
)
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.trim import PtxMode, TrimPlan, plan_trim
from manywheel.text import first_few, size_text
from manywheel.versions import is_release
from manywheel.wheel.scan import Identity, requirements

if TYPE_CHECKING:
    from manywheel.options.check import WheelOptions

_DEVICE_WHEEL = re.compile(r"(^|-)device-(gfx|all)")


class GpuRow(NamedTuple):
    """One row of the report's GPU table: how much of the wheel's code runs on one GPU."""

    runtime: str  # cuda, rocm or xpu
    coverage: Coverage
    size: int  # the bytes of code that this GPU would run
    declared: bool

    def to_json(self) -> dict[str, object]:
        """Return the row as it appears in `--json`."""
        return {
            "runtime": self.runtime,
            **self.coverage.to_json(),
            "bytes": self.size,
            "declared": self.declared,
        }


def declared_gpus_have_code(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report missing GPU code: for a declared GPU, or for the accelerator that the version label names."""
    needed = (
        {name for binary in wheel.own_binaries for name in binary.elf.needed} if wheel.platform else set()
    )
    yield from code_findings(
        wheel.device_code, wheel.files, needed, wheel.identity, wheel.options, wheel.label
    )


def code_findings(
    codes: Mapping[str, DeviceCode],
    files: Collection[str],
    needed: Collection[str],
    identity: Identity,
    options: WheelOptions,
    label: str = "",
) -> Iterator[Finding]:
    """Judge a wheel's GPU code. `needed` names the libraries that the project's own binaries link.

    repair calls this too, with the code of the libraries that it bundles.
    """
    codes, catalog = _own_code(codes, options.catalog), options.catalog
    cuda, rocm = parse_cuda_archs(options.cuda_arch), parse_rocm_archs(options.rocm_arch)
    accelerator, split = accelerator_name(label), [name for name, code in codes.items() if code.in_kpack]
    holders = _kpack_holders(files, identity)
    if split and not holders:
        cause = (
            "has had its GPU code moved out by kpack, but the wheel has no .kpack file and no device wheel"
        )
        fix = "ship the .kpack files, or require the wheels that have them, such as NAME-device-gfx942"
        yield error("no-device-code", cause, file=split[0], fix=fix)
    elif holders and (split or not any(code.bundles for code in codes.values())):
        # A holder whose name has no GPU in it may be for any.
        for gpu in rocm if all(map(names_an_arch, holders)) else ():
            if not any(mentions_arch(name, gpu) for name in holders):
                cause = f"{gpu} is declared, but the kernels are in {first_few(holders)}, and none is for it"
                yield error("gpu-not-served", cause, fix=f"add the code for {gpu}, or stop declaring it")
        accelerator, rocm = "" if accelerator == "rocm" else accelerator, ()
    borrowed = {
        runtime.accelerator: name
        for name in sorted(map(unhashed, needed))
        for runtime, _ in catalog.matches(name)
        if any(fnmatchcase(name, glob) for glob in runtime.with_kernels)
    }
    yield from coverage_findings(codes, cuda, rocm, label=label, accelerator=accelerator, borrowed=borrowed)


def cpu_wheel_has_no_gpu_code(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report each binary of a CPU wheel that holds GPU code, or links a GPU's runtime or driver."""
    if accelerator_name(wheel.label) != "cpu":
        return
    needed = {name for binary in wheel.own_binaries for name in binary.elf.needed}
    for_a_gpu = {name for name in needed if _is_only_for_a_gpu(unhashed(name), wheel.options.catalog)}
    fix = "correct the label, or build from a clean source folder: a GPU build may have left this file there"
    for binary in wheel.own_binaries:
        code = wheel.device_code.get(binary.name) or DeviceCode()
        if code.containers or code.bundles or code.images or code.in_kpack:
            fault = f"holds {'CUDA' if code.containers else 'SYCL' if code.images else 'HIP'} code"
        elif linked := [name for name in binary.elf.needed if name in for_a_gpu]:
            fault = f"links the GPU library {linked[0]}"
        else:
            continue
        yield error("wrong-variant", f"{fault}, but the wheel is for the CPU", file=binary.name, fix=fix)


def declared_gpus_have_data(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a bundled ROCm library, such as rocBLAS, that has no kernel files for a declared GPU."""
    declared = [gpu for gpu in parse_rocm_archs(wheel.options.rocm_arch) if gpu != PORTABLE_TARGET]
    runtimes = wheel.options.catalog.runtimes.values()
    listed = (data for runtime in runtimes for library in runtime.libraries for data in library.data)
    for place in sorted({data.destination for data in listed if data.every_gpu} if declared else ()):
        names = [name for name in wheel.files if f"/{place}/" in name]
        lacking = [gpu for gpu in declared if not any(mentions_arch(name, gpu) for name in names)]
        if names and lacking:
            folder = str(PurePosixPath(names[0].partition(f"/{place}/")[0], place))
            cause = f"has no kernel files for the declared {', '.join(lacking)}"
            fix = "repair the original wheel again, with every declared GPU in --rocm-arch"
            yield error("gpu-data-missing", cause, file=folder, fix=fix)


def sonames_fit_the_label(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a binary that links another version of a GPU runtime than the one that the label names."""
    conflict = functools.cache(functools.partial(soname_conflict, wheel.options.catalog, wheel.label))
    for binary in wheel.own_binaries:
        for name in binary.elf.needed:
            if cause := conflict(unhashed(name)):
                yield error("wrong-variant", cause, file=binary.name, fix=OTHER_TOOLKIT)


def release_has_no_ptx(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report PTX in a release wheel. This is skipped during a repair, which handles PTX itself."""
    if wheel.archive and is_release(wheel.identity.name.version):
        plan = possible_trim(wheel, "auto")
        yield from (finding for finding in plan.findings if finding.code == "ptx-kept")
        for name, trim in plan.files.items():
            cause = f"holds {size_text(trim.ptx_bytes)} of PTX, which no declared GPU needs"
            yield warning("ptx-in-release", cause, file=name, fix="`manywheel repair` strips it")


def gpu_rows(wheel: CheckedWheel) -> Iterator[GpuRow]:
    """Yield a row for each GPU that is declared, is compiled for, or exists for the wheel's CUDA version."""
    codes = _project_code(wheel)
    containers = [container.entries for code in codes.values() for container in code.containers]
    declared = {arch.gpu for arch in parse_cuda_archs(wheel.options.cuda_arch)}
    built = {entry.arch for entries in containers for entry in entries if entry.kind == "cubin"}
    known = {arch.gpu for arch in parse_cuda_archs(_known_cuda_gpus(wheel, codes))}
    for gpu in sorted(declared | built | known):
        size = 0
        for entries in containers:
            best = cuda_support(entries, gpu)
            size += max((e.size for e in entries if best and entry_support(e, gpu) == best), default=0)
        yield GpuRow("cuda", cuda_coverage(codes, gpu), size, gpu in declared)
    rocm = parse_rocm_archs(wheel.options.rocm_arch)
    objects = [entry for code in codes.values() for bundle in code.bundles for entry in bundle.entries]
    for target in sorted({*rocm, *(entry.target for entry in objects)}):
        size = sum(entry.size for entry in objects if rocm_support([entry], target) > Support.NONE)
        yield GpuRow("rocm", rocm_coverage(codes, target), size, target in rocm)
    for_xpu = [entry for code in codes.values() for image in code.images for entry in image.entries]
    for target in sorted({entry.target for entry in for_xpu}):
        size = sum(entry.size for entry in for_xpu if entry.target == target)
        yield GpuRow("xpu", xpu_coverage(codes, target), size, declared=False)


def compiled_for(wheel: CheckedWheel) -> tuple[str, ...]:
    """Name the targets of the project's GPU code, such as sm_90a, compute_120 or gfx942.

    If GPUs are declared, code that serves none of them is left out. nvcc's link step adds such an entry.
    """
    codes, declared = _project_code(wheel).values(), parse_cuda_archs(wheel.options.cuda_arch)
    entries = {entry._replace(size=0) for code in codes for unit in code.containers for entry in unit.entries}
    gpus = [arch.gpu for arch in declared]
    names = {e.name for e in entries if any(entry_support(e, gpu) for gpu in gpus or [e.arch])}
    names |= {entry.target for code in codes for bundle in code.bundles for entry in bundle.entries}
    return tuple(sorted(names))


def possible_trim(wheel: CheckedWheel, ptx: PtxMode, *, prune: bool = False) -> TrimPlan:
    """Work out which GPU code a repair would remove if this wheel were a release."""
    codes, declared = _project_code(wheel), parse_cuda_archs(wheel.options.cuda_arch)
    return plan_trim(
        {name: code for name, code in codes.items() if not (looks_bundled(name) or code.is_loose)},
        ptx=ptx,
        is_release=True,
        declared=declared,
        known_gpus=_known_cuda_gpus(wheel, codes),
        prune=prune and bool(declared),
    )


def _project_code(wheel: CheckedWheel) -> dict[str, DeviceCode]:
    return _own_code(wheel.device_code, wheel.options.catalog)


def _own_code(codes: Mapping[str, DeviceCode], catalog: Catalog) -> dict[str, DeviceCode]:
    """Leave out vendors' libraries and their data, which serve GPUs that the project may not."""
    listed = (library for runtime in catalog.runtimes.values() for library in runtime.libraries)
    data = {f"/{each.destination.removeprefix('../')}/" for library in listed for each in library.data}
    own = (
        name
        for name in codes
        if not is_gpu_runtime(name, catalog) and not any(place in name for place in data)
    )
    return with_loose_code_merged({name: codes[name] for name in own})


def _is_only_for_a_gpu(name: str, catalog: Catalog) -> bool:
    """Tell whether only a GPU build needs a library. CPU wheels use MKL and libtpu too."""
    for runtime in catalog.runtimes.values():
        library = runtime.find(name)
        if (library and not library.generic) or (runtime.core and name.startswith(f"{runtime.core}.so")):
            accelerator = accelerators().get((library and library.accelerator) or runtime.accelerator)
            if accelerator and accelerator.has_device and not accelerator.tests:
                return True
    return False


def _known_cuda_gpus(wheel: CheckedWheel, codes: dict[str, DeviceCode]) -> tuple[str, ...]:
    if not (wheel.platform and any(code.containers for code in codes.values())):
        return ()
    needed = {name for binary in wheel.layout.binaries for name in binary.elf.needed}
    return cuda_gpus(cuda_version(wheel.options.catalog, wheel.label, needed), wheel.platform.architecture)


def _kpack_holders(files: Collection[str], identity: Identity) -> list[str]:
    """Name the .kpack files and the device wheels that hold a wheel's kernels, as TheRock arranges them."""
    # ROCm's own device wheels hold ROCm's kernels, and not this project's.
    required = {r.name for r in requirements(identity.metadata) if not r.name.startswith("rocm")}
    packs = (name.rpartition("/")[2] for name in files if name.endswith(".kpack"))
    return sorted({*packs, *filter(_DEVICE_WHEEL.search, required)})
