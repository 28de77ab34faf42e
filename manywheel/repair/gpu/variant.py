"""Which build of torch a wheel with GPU parts needs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from manywheel.catalog.runtimes import Catalog, version_key
from manywheel.catalog.torch import TORCH, torch_facts, torch_version_module
from manywheel.findings import Finding, error
from manywheel.repair.gpu.selection import Circumstances, Use

_TORCH_VERSION_FIELDS = {"cuda": "cuda", "rocm": "hip"}


class TorchVariant(NamedTuple):
    name: str  # such as cu130, if the label says
    field: str  # of torch.version
    major: str  # empty if unknown
    title: str


def torch_variant(
    catalog: Catalog, uses: Sequence[Use], facts: Circumstances, findings: list[Finding]
) -> TorchVariant | None:
    gpus = [use for use in uses if use.runtime.name != TORCH]
    labelled = [
        Use(r, "link", r.version_in(facts.label))
        for r in catalog.runtimes.values()
        if r.version_in(facts.label)
    ]
    use = next(iter([*gpus, *labelled]), None)
    if use is None or len(gpus) == len(uses):
        return None
    runtime = use.runtime
    field = _TORCH_VERSION_FIELDS.get(runtime.accelerator, "")
    majors = {version_key(version)[0] for version in ([use.version] if use.version else runtime.versions)}
    major = str(*majors) if field and len(majors) == 1 else ""
    name = re.match(rf"{runtime.label or runtime.accelerator}", facts.label)
    variant = TorchVariant(name[0] if name else "", field, major, f"{runtime.title.split()[0]} {major}")
    torch = facts.installed.get(TORCH)
    recorded = torch_facts(torch_version_module(torch.site)) if torch else {}
    built_for = recorded.get(field, "").partition(".")[0]
    if major and built_for.isdigit() and built_for != major:
        cause = f"is for {variant.title}, but the torch that it links here is for major {built_for}"
        findings.append(error("wrong-variant", cause, fix="name the build's environment with --python"))
    return variant
