"""Read a wheel's local version label, such as `cu130.torch2.14`, as the variant that it names."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from manywheel.catalog import runtimes, torch_releases
from manywheel.catalog.torch_releases import series as series

if TYPE_CHECKING:
    from manywheel.catalog import lanes

TORCH, NIGHTLY = "torch", torch_releases.NIGHTLY
LABEL_FIELDS = ("variant", "accelerator", "torch", "torch_dotted")  # the placeholders of a label's template
# A word may start anywhere but after a letter, so that `pt214cu130` names CUDA 13.0.
_WORD_START = r"(?<![a-z])"


@dataclass(frozen=True)
class Variant:
    """An accelerator, its version if it has versions, and the torch version if the wheel is tied to one."""

    accelerator: lanes.Accelerator
    version: str = ""  # such as 13.0, or 13 for a wheel that serves every CUDA 13.x
    torch: str = ""  # such as 2.14, 2.14.1, 2.15.0rc1 or nightly
    newer_toolkit: str = ""  # the toolkit version to compile with, if it is not `oldest_version`
    stable_abi: bool = False  # the wheel also works with later versions of torch, so its label names none
    # The variants that this torch was built for, if the config's catalog file says so.
    torch_variants: tuple[str, ...] = field(default=(), compare=False)

    @property
    def oldest_version(self) -> str:
        """The oldest MAJOR.MINOR that the wheel must run on.

        For a major version alone, that is the oldest minor version for which torch was built. Without a torch
        version, every current release of torch counts. A torch that is too new for the catalog is taken to be
        like the newest one there.
        """
        if self.version not in self.accelerator.majors:
            return self.version
        in_use = self._in_use(self.version) or self.accelerator.toolkits_of(self.version)
        return min(in_use, key=runtimes.version_key)

    def _in_use(self, major: str) -> list[str]:
        """List the toolkit versions with this major version for which torch was built."""
        from manywheel.catalog import lanes

        catalog = lanes.load()
        releases = list(catalog.torch.values())
        if self.torch:
            releases = [torch_releases.lookup(catalog.torch_releases, self.torch) or releases[-1]]
        labels = self.torch_variants or [label for release in releases for label in release.variants]
        start = self.accelerator.label(major)
        return [accelerator_version(label) for label in labels if label.startswith(start)]

    @property
    def toolkit_version(self) -> str:
        """The MAJOR.MINOR to compile with. A newer toolkit can need symbols that an older runtime lacks."""
        return self.newer_toolkit or self.oldest_version

    @property
    def torch_base(self) -> str:
        """The variant of the torch to build and test with, such as `cu130`, which is never a major alone."""
        version = self.oldest_version
        if self.stable_abi and self.accelerator.compatible_minors:  # a later torch may have only later minors
            in_use = sorted(self._in_use(version.partition(".")[0]), key=runtimes.version_key)
            version = next(
                (v for v in in_use if runtimes.version_key(v) >= runtimes.version_key(version)), version
            )
        return self.accelerator.label(version)

    @property
    def base(self) -> str:
        """The label without its torch part, such as `cu130`."""
        return self.accelerator.label(self.version)

    @property
    def label(self) -> str:
        """The whole label, such as `cu130.torch2.14`."""
        return f"{self.base}.torch{series(self.torch)}" if self.torch and not self.stable_abi else self.base

    @property
    def torch_channel(self) -> str:
        """The channel of PyTorch's index that has this torch: nightly, test, or "" for a release."""
        return NIGHTLY if self.torch == NIGHTLY else "test" if "rc" in self.torch else ""

    @property
    def torch_requirement(self) -> str:
        """The requirement that selects this torch from its index, or "" if there is no torch version."""
        if self.torch == NIGHTLY:
            return f"{TORCH}>=0.dev0"  # a bound that is a pre-release makes installers accept those
        if self.torch_channel:  # PyTorch publishes a candidate under the version of its final release
            return f"{TORCH}>={self.torch},<={self.torch.partition('rc')[0]}"
        return self.torch and f"{TORCH}=={self.torch}" + (".*" if self.torch.count(".") == 1 else "")

    def fill_in(self, template: str) -> str:
        """Return the label that a template such as `pt{torch}{accelerator}` gives this variant."""
        dotted = series(self.torch)
        values = (self.label, self.base, dotted.replace(".", ""), dotted)
        filled = template.format_map(dict(zip(LABEL_FIELDS, values, strict=True)))
        return ".".join(filter(None, filled.split(".")))

    @property
    def toolkit(self) -> lanes.Toolkit:
        """The catalog's entry for this toolkit version, or an empty entry if the version is unknown."""
        from manywheel.catalog.lanes import Toolkit

        return self.accelerator.toolkits.get(self.known_toolkit, Toolkit())

    @property
    def known_toolkit(self) -> str:
        """The version of the catalog's entry to use, or an empty string.

        A new toolkit that torch has been built for is taken to be like the newest of its major version.
        """
        version, key = self.toolkit_version, runtimes.version_key
        if version in self.accelerator.toolkits:
            return version
        newest = max(self.accelerator.toolkits_of(version.partition(".")[0]), key=key, default="")
        is_new = (
            newest and key(version) > key(newest) and self.accelerator.label(version) in self.torch_variants
        )
        return newest if is_new else ""

    def torch_index(self, catalog: runtimes.Catalog | None = None) -> str:
        """Return the URL of the index that has torch built for this variant."""
        entry = (catalog or runtimes.load()).runtimes[TORCH].distributions[TORCH]
        return entry.index.replace("{variant}", self._torch_folder)

    @property
    def _torch_folder(self) -> str:
        return f"{self.torch_channel}/{self.torch_base}" if self.torch_channel else self.torch_base

    def indexes(self, required: Collection[str], catalog: runtimes.Catalog) -> list[str]:
        """Return the extra indexes that hold the `required` distributions, given by their canonical names."""
        stock = {kit.index for kit in self.accelerator.toolkits.values()}
        found = []
        for entry in (e for runtime in catalog.runtimes.values() for e in runtime.distributions.values()):
            if entry.index and {entry.name, canonicalize_name(entry.via.partition("[")[0])} & {*required}:
                # lanes.json has the index for each toolkit version. An index from the user's config wins.
                index = (entry.index in stock and self.toolkit.index) or entry.index
                found.append(index.replace("{variant}", self._torch_folder))
        return list(dict.fromkeys(found))


def accelerators() -> Mapping[str, lanes.Accelerator]:
    """Return the accelerators that a label can name."""
    from manywheel.catalog import lanes  # imported late: only a wheel with a label needs it

    return lanes.load().accelerators


@functools.cache
def parse(label: str) -> Variant | None:
    """Return the variant that a label names, or None if it names no accelerator, as with a commit hash."""
    for accelerator in accelerators().values() if label else ():
        form = re.escape(accelerator.variant).replace(r"\{major\}\{minor\}", r"(\d\d)(\d+)")
        form = form.replace(r"\{major\}", r"(\d+)").replace(r"\{minor\}", r"(\d+)")
        if not accelerator.tests and (found := re.search(_WORD_START + form, label)):
            return Variant(accelerator, ".".join(found.groups()), torch_series(label))
        for major in accelerator.majors:
            if re.search(rf"{_WORD_START}{accelerator.label(major)}(?!\d|\.\d)", label):
                return Variant(accelerator, major, torch_series(label))
    return None


def torch_series(label: str) -> str:
    """Return the MAJOR.MINOR of the torch that a label names, or `nightly`, or an empty string."""
    found = re.search(rf"{_WORD_START}torch(\d+\.\d+|{NIGHTLY})", label)
    return found[1] if found else ""


def accelerator_name(label: str) -> str:
    """Return the accelerator that a label names, such as `cuda`, or an empty string.

    Unlike `parse`, this accepts a label with an incomplete version, such as `cuda12` or `rocm7`.
    """
    if variant := parse(label):
        return variant.accelerator.name
    for accelerator in accelerators().values() if label else ():
        prefix = re.escape(accelerator.variant.partition("{")[0])
        if accelerator.versioned and re.search(rf"{_WORD_START}({prefix}|{accelerator.name})\d", label):
            return accelerator.name
    return ""


def accelerator_version(label: str) -> str:
    """Return the version in a label: `13.0` for `cu130`, `13` for `cu13`, else an empty string."""
    if variant := parse(label):
        return variant.version
    if not (name := accelerator_name(label)):
        return ""
    prefix = re.escape(accelerators()[name].variant.partition("{")[0])
    found = re.search(rf"{_WORD_START}{prefix}(\d\d?)(?!\d)", label)
    return found[1] if found else ""


def runtime_version(runtime: runtimes.Runtime, label: str) -> str | None:
    """Return the version that a label gives for this runtime, or None if the label is not for it.

    That is MAJOR.MINOR, or the major version alone for a label such as `cu13`.
    """
    variant = parse(label)
    if variant and variant.version in variant.accelerator.majors:
        return variant.version if runtime.version_in(variant.torch_base) else None
    # A runtime that the user's config adds may have a label of its own, which no accelerator has.
    return runtime.version_in(label) or (runtime.version_in(variant.base) if variant else None)
