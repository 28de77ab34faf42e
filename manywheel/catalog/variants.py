"""What a wheel's local label says, and where the dependencies of that variant are."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from manywheel.catalog import lanes, runtimes
from manywheel.catalog.torch import TORCH, torch_facts


@dataclass(frozen=True)
class Variant:
    accelerator: lanes.Accelerator
    version: str = ""
    torch: str = ""  # MAJOR.MINOR, with or without a patch number

    @property
    def base(self) -> str:
        """cu130, whatever the torch."""
        return self.accelerator.label(self.version)

    @property
    def label(self) -> str:
        return f"{self.base}.torch{series(self.torch)}" if self.torch else self.base

    @property
    def toolkit(self) -> lanes.Toolkit:
        return self.accelerator.toolkits.get(self.version, lanes.Toolkit())

    def torch_index(self, catalog: runtimes.Catalog | None = None) -> str:
        entry = (catalog or runtimes.load()).runtimes[TORCH].distributions[TORCH]
        return entry.index.replace("{variant}", self.base)

    def indexes(self, required: Collection[str], catalog: runtimes.Catalog) -> list[str]:
        """Those beyond the default that hold these distributions, which are named in canonical form."""
        stock = {kit.index for kit in self.accelerator.toolkits.values()}
        found = []
        for entry in (e for runtime in catalog.runtimes.values() for e in runtime.distributions.values()):
            if entry.index and {entry.name, canonicalize_name(entry.via.partition("[")[0])} & {*required}:
                # A runtime's index may move between versions, which the lanes know. A config's own one wins.
                index = (entry.index in stock and self.toolkit.index) or entry.index
                found.append(index.replace("{variant}", self.base))
        return list(dict.fromkeys(found))


def series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def parse(label: str) -> Variant | None:
    """None if the label names no accelerator, as a commit's hash does not."""
    torch = re.search(r"(?<![a-z])torch(\d+\.\d+)", label)
    for accelerator in lanes.load().accelerators.values():
        form = re.escape(accelerator.variant).replace(r"\{major\}\{minor\}", r"(\d\d)(\d+)")
        form = form.replace(r"\{major\}", r"(\d+)").replace(r"\{minor\}", r"(\d+)")
        if not accelerator.tests and (found := re.search(rf"(?<![a-z]){form}", label)):
            return Variant(accelerator, ".".join(found.groups()), torch[1] if torch else "")
    return None


def torch_built_for(version: str, version_module: str) -> str:
    """From torch's version, else from the text of torch/version.py, since some indexes allow no label."""
    facts = torch_facts(version_module)
    for text in (version, facts.get("__version__", "")):
        if variant := parse(text.partition("+")[2]):
            return variant.base
    for accelerator in lanes.load().accelerators.values():
        for key in filter(facts.__contains__, accelerator.torch_fields):
            return accelerator.label(series(facts[key]))
    return "cpu" if version_module else ""
