"""Which indexes, beyond the installer's default, hold a wheel's requirements."""

from __future__ import annotations

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.archive.wheelname import WheelName
from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch import TORCH
from manywheel.inventory import requirements
from manywheel.release.index.intake import Wheel
from manywheel.release.index.layout import NIGHTLY
from manywheel.release.index.manifest import Needs
from manywheel.release.index.summary import architecture_of
from manywheel.versions import applies


def needs_of(wheel: Wheel, catalog: Catalog) -> Needs:
    name = wheel.identity.name
    variant = variants.parse(wheel.place.variant) or variants.parse(wheel.file.version.local or "")
    required = [r for r in requirements(wheel.identity.metadata) if _is_always_installed(r, name)]
    if not variant or not required:
        return Needs()
    names = {canonicalize_name(requirement.name) for requirement in required} - {TORCH}
    runtime_indexes = [_public(index) for index in variant.indexes(names, catalog)]
    torch = [r for r in required if canonicalize_name(r.name) == TORCH and not r.url]
    if not torch:
        return Needs(tuple(runtime_indexes))
    index = _public(variant.torch_index(catalog))
    if variant.toolkit.index and not runtime_indexes:  # torch itself requires that runtime
        runtime_indexes = [variant.toolkit.index]
    if any(".dev" in bound.version and bound.operator != "<" for r in torch for bound in r.specifier):
        index = re.sub(rf"(/{NIGHTLY})?(/{re.escape(variant.base)}/?)$", rf"/{NIGHTLY}\2", index)
    return Needs((index, *runtime_indexes), tuple(map(str, torch)), index)


def _public(index: str) -> str:
    """It goes into the manifest and onto the landing page, so without the publisher's credentials."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", index)


def _is_always_installed(requirement: Requirement, name: WheelName) -> bool:
    """Not an extra's. Other markers are left to the installer, since one command serves every wheel."""
    is_conditional = requirement.marker is not None and "extra" in str(requirement.marker)
    return not is_conditional or applies(requirement, architecture_of(name.platforms[0]), name.cpython)
