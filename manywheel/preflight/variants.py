"""What a label such as +cu130 implies: where the dependencies are, and which torch is the right one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.catalog import lanes
from manywheel.catalog.runtimes import Catalog
from manywheel.check.assumptions import TORCH
from manywheel.findings import Finding, error
from manywheel.preflight.child import read_text
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.installer_settings import is_on, pip_settings
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.subject import Subject

_ANY_TORCH_WILL_DO = ("", "cpu")
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")
_TORCH_AXIS = re.compile(r"(?<![a-z])torch(\d+\.\d+)")
_ASSIGNMENT = re.compile(r"""^(\w+)(?::[^=\n]*)? *= *['"]([^'"]+)['"]""", re.MULTILINE)


def variant_of(label: str) -> str:
    """cu130 from cu130.torch2.14; empty if the label names none."""
    for accelerator in lanes.load().accelerators.values():
        form = re.escape(accelerator.variant).replace(r"\{major\}", r"\d+").replace(r"\{minor\}", r"\d+")
        if not accelerator.tests and (found := re.search(rf"(?<![a-z]){form}", label)):
            return found[0]
    return ""


def is_offline(options: PreflightOptions) -> bool:
    uv_is_offline = options.installer == "uv" and is_on(os.environ.get("UV_OFFLINE"))
    return options.no_index or uv_is_offline or is_on(pip_settings().get("no-index"))


def index_named_by(options: PreflightOptions) -> str:
    """The setting by which the user chose the main index, if any. An extra index is no such choice."""
    pip = pip_settings()
    settings = {
        "--index-url": options.index_url,
        "--from-index": options.from_index,
        "pip's index-url setting": pip.get("index-url") or pip.get("pypi-url"),
        **{name: os.environ.get(name) for name in _UV_INDEX_VARIABLES},
    }
    return next((name for name, value in settings.items() if value), "")


def variant_indexes(subject: Subject, catalog: Catalog, siblings: Sequence[Subject] = ()) -> list[str]:
    requires = subject.requires.union(*(sibling.requires for sibling in siblings))
    if _TORCH_AXIS.search(subject.label):  # torch may come through another requirement
        requires |= {TORCH}
    variant = variant_of(subject.label)
    return list(dict.fromkeys(_indexes(variant, requires, catalog))) if variant else []


def _indexes(variant: str, requires: frozenset[str], catalog: Catalog) -> Iterator[str]:
    by_variant = {
        accelerator.label(version): toolkit.index
        for accelerator in lanes.load().accelerators.values()
        for version, toolkit in accelerator.toolkits.items()
    }
    for runtime in catalog.runtimes.values():
        for distribution in runtime.distributions.values():
            names = {distribution.name, canonicalize_name(distribution.via.partition("[")[0])}
            if distribution.index and names & requires:
                # A runtime's index may move between versions, which the lanes know. A config's own one wins.
                is_stock = distribution.index in by_variant.values()
                index = (is_stock and by_variant.get(variant)) or distribution.index
                yield index.replace("{variant}", variant)


def wrong_torch(subject: Subject, contents: Contents, catalog: Catalog) -> Iterator[Finding]:
    wanted, torch = variant_of(subject.label), contents.distributions.get(TORCH)
    if torch is None:
        return
    axis = _TORCH_AXIS.search(subject.label)
    if axis and not SpecifierSet(f"=={axis[1]}.*").contains(torch.version, prereleases=True):
        yield error(
            "wrong-torch-variant",
            f"is built for torch {axis[1]}, but the installed torch is {torch.version}",
            fix=f"make it require that one: `manywheel repair --require 'torch=={axis[1]}.*'`",
        )
    if wanted not in _ANY_TORCH_WILL_DO and (found := built_for(torch)) not in ("", wanted):
        index = catalog.runtimes[TORCH].distributions[TORCH].index.replace("{variant}", wanted)
        yield error(
            "wrong-torch-variant",
            f"is built for {wanted}, but the installed torch {torch.version} is built for {found}",
            fix=f"take torch from {index}, and require a version that exists there",
        )


def built_for(torch: Distribution) -> str:
    """Some indexes allow no label, so torch's own record of its build is the second source."""
    facts = dict(_ASSIGNMENT.findall(read_text(Path(torch.site, "torch/version.py"))))
    for version in (torch.version, facts.get("__version__", "")):
        if variant := variant_of(version.partition("+")[2]):
            return variant
    accelerators = lanes.load().accelerators
    for key, accelerator in (("cuda", "cuda"), ("rocm", "rocm"), ("hip", "rocm"), ("xpu", "xpu")):
        if key in facts:
            return accelerators[accelerator].label(".".join(facts[key].split(".")[:2]))
    return "cpu" if "torch/version.py" in torch.files else ""
