"""Check a wheel's GPU code against the declared GPUs, and decide which PTX and cubins to remove."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog.gpus import cuda_gpus
from manywheel.check.rules import is_ignored_by
from manywheel.check.rules.gpu import code_findings
from manywheel.deps.names import cuda_version, is_gpu_runtime, looks_bundled
from manywheel.elf.image import FileSource
from manywheel.findings import Finding, note
from manywheel.gpucode.architectures import parse_cuda_archs, parse_rocm_archs
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.trim import TrimPlan, plan_trim
from manywheel.repair.metadata import with_requested_requirements
from manywheel.repair.plan import Context, Files
from manywheel.repair.runtimes.select import RuntimeUse
from manywheel.repair.sbom import bundled_before
from manywheel.versions import is_release
from manywheel.wheel.scan import WheelFile, device_code_of


class GpuCodePlan(NamedTuple):
    """What is removed from the wheel's GPU code."""

    trim: TrimPlan
    files: Files  # the binaries that are trimmed, each with the trim added to its edit
    findings: Sequence[Finding]


def plan_gpu_code(context: Context, files: Files, uses: Sequence[RuntimeUse]) -> GpuCodePlan:
    """Plan which PTX and cubins to remove from the project's own binaries. Bundled libraries keep theirs."""
    options, codes = context.options, _project_code(context, files)
    identity = replace(
        context.identity, metadata=with_requested_requirements(context.identity.metadata, options)
    )
    own = (file.elf for name, file in files.items() if file.elf and not is_gpu_runtime(name, options.catalog))
    gaps = code_findings(codes, files, {name for elf in own for name in elf.needed}, identity, options)
    findings = [gap for gap in gaps if not any(is_ignored_by(entry, gap) for entry in options.ignore)]
    codes = {name: code for name, code in codes.items() if not code.is_loose}  # those are never trimmed
    earlier = bundled_before(files, context.identity, context.read)
    bundled = {
        name: code
        for name, code in codes.items()
        if isinstance(files[name].source, Path) or posixpath.basename(name) in earlier or looks_bundled(name)
    }
    plan = _trim(context, files, uses, {name: code for name, code in codes.items() if name not in bundled})
    for name in _trim(context, files, uses, bundled).files:
        cause = "is a bundled library and may come from a GPU vendor, so its GPU code is left as it is"
        fix = "if it is your own library, have the build put it in the wheel so that repair can trim it"
        findings.append(note("device-code-kept", cause, file=name, fix=fix))
    trimmed = {
        name: replace(files[name], edit=replace(files[name].edit, trim=trim))
        for name, trim in plan.files.items()
    }
    return GpuCodePlan(plan, trimmed, list(dict.fromkeys([*findings, *plan.findings])))


def rocm_gpus(context: Context) -> tuple[str, ...]:
    """Return the AMD GPUs that are declared, or else those that the wheel has code for. Empty means all."""
    bundles = (bundle for code in _project_code(context, context.files).values() for bundle in code.bundles)
    built_for = (entry.target for bundle in bundles for entry in bundle.entries)
    gpus = {target.partition(":")[0] for target in parse_rocm_archs(context.options.rocm_arch) or built_for}
    return tuple(sorted(gpus)) if all(re.fullmatch(r"gfx[0-9a-f]+", gpu) for gpu in gpus) else ()


def _trim(
    context: Context, files: Files, uses: Sequence[RuntimeUse], codes: dict[str, DeviceCode]
) -> TrimPlan:
    if not codes:
        return TrimPlan({}, ())
    options, architecture = context.options, context.rules.platform.architecture
    toolkit = next((use.version for use in uses if use.runtime.accelerator == "cuda" and use.version), None)
    needed = {name for file in files.values() if file.elf for name in file.elf.needed}
    # The label goes first: a cu12 wheel must also serve the GPUs that later toolkits of CUDA 12 added.
    version = cuda_version(options.catalog, context.label, ()) or toolkit
    known = cuda_gpus(version or cuda_version(options.catalog, "", needed), architecture)
    return plan_trim(
        codes,
        ptx=options.ptx,
        is_release=is_release(context.identity.name.version),
        declared=parse_cuda_archs(options.cuda_arch),
        known_gpus=known,
        newer_gpus=[gpu for gpu in cuda_gpus(None, architecture) if float(gpu) > float(known[-1])],
        prune=options.prune_archs,
    )


def _project_code(context: Context, files: Files) -> dict[str, DeviceCode]:
    """Read the GPU code of every file that is not a vendor's library."""
    catalog = context.options.catalog
    codes = {}
    for name, file in files.items():
        code = file.source.device_code if isinstance(file.source, WheelFile) else None
        if isinstance(file.source, Path) and file.elf and not is_gpu_runtime(name, catalog):
            with FileSource(file.source) as source:
                code = device_code_of(source, file.elf)
        if code and not is_gpu_runtime(name, catalog):
            codes[name] = code
    return codes
