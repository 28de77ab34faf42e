"""Holding a wheel's GPU code to what it promises, and deciding what to take out of it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from manywheel.catalog.gpus import cuda_gpus
from manywheel.catalog.runtimes import Catalog
from manywheel.device.code import DeviceCode
from manywheel.device.coverage import coverage_findings
from manywheel.device.gpus import parse_cuda_archs, parse_rocm_archs
from manywheel.device.trim import TrimPlan, plan_trim
from manywheel.elf.image import FileSource
from manywheel.findings import Finding, note
from manywheel.inventory import WheelFile, device_code_of
from manywheel.loader.names import is_gpu_runtime, looks_bundled
from manywheel.repair.options import RepairOptions
from manywheel.repair.plan import PlannedFile


def project_code(files: dict[str, PlannedFile], catalog: Catalog) -> dict[str, DeviceCode]:
    """The GPU code of all binaries but a runtime's own, which serves every GPU whatever the project does."""
    codes = {}
    for name, file in files.items():
        code = None
        if file.elf and isinstance(file.source, WheelFile):
            code = file.source.device_code
        elif file.elf and isinstance(file.source, Path) and not is_gpu_runtime(name, catalog):
            with FileSource(file.source) as source:
                code = device_code_of(source, file.elf)
        if code and not is_gpu_runtime(name, catalog):
            codes[name] = code
    return codes


def rocm_gpus(codes: Collection[DeviceCode], options: RepairOptions) -> tuple[str, ...]:
    """Those declared, else those built for. Empty stands for all."""
    built_for = (entry.target for code in codes for bundle in code.bundles for entry in bundle.entries)
    gpus = {target.partition(":")[0] for target in parse_rocm_archs(options.rocm_arch) or built_for}
    return tuple(sorted(gpus)) if all(re.fullmatch(r"gfx[0-9a-f]+", gpu) for gpu in gpus) else ()


def plan_device_code(
    files: dict[str, PlannedFile],
    catalog: Catalog,
    bundled_before: Collection[str],
    options: RepairOptions,
    known_gpus: tuple[str | None, str],
    is_release: bool,
) -> tuple[TrimPlan, list[Finding]]:
    """Records each trim in `files`. `known_gpus` is the CUDA version and the CPU architecture."""
    codes = project_code(files, catalog)
    declared = parse_cuda_archs(options.cuda_arch)
    findings = coverage_findings(codes, declared, parse_rocm_archs(options.rocm_arch))
    own = {name: code for name, code in codes.items() if not _is_bundled(name, files[name], bundled_before)}

    def trim(selected: dict[str, DeviceCode]) -> TrimPlan:
        gpus = cuda_gpus(*known_gpus) if selected else ()
        return plan_trim(
            selected,
            ptx=options.ptx,
            is_release=is_release,
            declared=declared,
            known_gpus=gpus,
            newer_gpus=[
                gpu for gpu in cuda_gpus(None, known_gpus[1]) if gpus and float(gpu) > float(gpus[-1])
            ],
            prune=options.prune_archs,
        )

    plan = trim(own)
    for name, file_trim in plan.files.items():
        files[name] = replace(files[name], edit=replace(files[name].edit, trim=file_trim))
    for name in trim({name: code for name, code in codes.items() if name not in own}).files:
        cause = "was bundled and may be a vendor's, so its GPU code is left as it is"
        findings.append(
            note(
                "device-code-kept", cause, file=name, fix="if it is yours, have the build put it in the wheel"
            )
        )
    return plan, list(dict.fromkeys([*findings, *plan.findings]))


def _is_bundled(name: str, file: PlannedFile, bundled_before: Collection[str]) -> bool:
    return isinstance(file.source, Path) or posixpath.basename(name) in bundled_before or looks_bundled(name)
