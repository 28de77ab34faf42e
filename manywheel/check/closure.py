"""Whether every binary loads cold, from the wheel, its required distributions, the policy and the driver."""

from __future__ import annotations

import functools
import posixpath
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from manywheel.check.assumptions import PRELOAD_MODULE, TORCH, relies_on_torch
from manywheel.check.providers import Offer, Providers
from manywheel.check.subject import Subject, is_entry_point, is_module
from manywheel.findings import Finding, Severity, note, warning
from manywheel.loader.layout import Binary, Layout, is_portable, is_within
from manywheel.loader.platform import Platform
from manywheel.loader.policy import is_libpython
from manywheel.loader.search import Link, Process

_LOADS_BY_HAND = re.compile(r"CDLL|LoadLibrary|load_library|dlopen|load_nvidia_dynamic_lib")
_REPAIR = "run `manywheel repair` on it"
_TORCH_FIRST = "`import torch` comes first"
_PRELOAD_FIRST = "the package's preload comes first"


@dataclass(frozen=True)
class Load:
    """What one import, run or dlopen would map."""

    root: Binary
    links: list[Link]
    mapped: list[Binary]
    severity: Severity  # of a fault in it


class Closure:
    def __init__(self, subject: Subject, platform: Platform) -> None:
        self._subject = subject
        self._catalog = subject.options.catalog
        self._policy = platform.policies[-1]
        self._own = set(subject.binaries)
        libraries = [binary for binary in reversed(subject.binaries) if not binary.elf.is_program]
        self._by_name = {b.elf.soname: b for b in libraries} | {b.file_name: b for b in libraries}
        needed = {name for binary in self._own for name in binary.elf.needed}
        self.providers = Providers(subject, platform)
        # torch loads its own copy of a runtime first, whatever the wheel holds under that soname.
        outside = (name for name in needed if name not in self._by_name or self._catalog.matches(name))
        offers = self.providers.gather(sorted(name for name in outside if not self.is_hosts(name)))
        self.offers = {offer.binary: offer for offer in offers}
        files: dict[str, Binary | None] = dict.fromkeys(
            map(subject.environment.path_of, subject.inventory.files)
        )
        self._layout = Layout({**{b.path: b for b in self.offers}, **files, **{b.path: b for b in self._own}})
        self._assumed: dict[str, dict[str, None]] = {}
        self._unmet: dict[tuple[Binary, str], tuple[Load, Link, str]] = {}
        self._by_order_alone: dict[tuple[Binary, str], Link] = {}
        self.loads = self._load_all(needed)

    def is_hosts(self, name: str) -> bool:
        """Whether the user's machine is meant to supply it."""
        if self._policy.allows_library(name) or self._catalog.is_driver(name) or is_libpython(name):
            return True
        return any(fnmatchcase(name, glob) for glob in self._subject.options.exclude)

    @functools.cached_property
    def essential(self) -> set[Binary]:
        """The entry points, and all that they link."""
        return {binary for load in self.loads if load.severity == "error" for binary in load.mapped}

    def findings(self) -> Iterator[Finding]:
        yield from (self._explain(*unmet) for unmet in self._unmet.values())
        for link in self._by_order_alone.values():
            cause = f"finds {link.name} only because another file has loaded it first"
            yield warning("load-order", cause, file=link.requester.name, fix=_REPAIR)
        for assumption, files in self._assumed.items():
            more = f" and {len(files) - 1} more" if len(files) > 1 else ""
            yield note("assumed", f"{assumption}, for {next(iter(files))}{more}")
        used = {self.offers[b] for load in self.loads for b in load.mapped if b in self.offers}
        if unread := sorted({offer.distribution for offer in used if not offer.installed}):
            cause = f"the catalog stands in for {', '.join(unread)}, so no symbols were compared with theirs"
            yield note("provider-not-read", cause, fix="name an environment that has them with --python")
        if any(offer.distribution == TORCH for offer in used) and not self.providers.requires(TORCH):
            yield warning("missing-requirement", "links torch, but does not require it", fix=_REPAIR)

    def _load_all(self, needed: set[str]) -> list[Load]:
        """Entry points first. What another file links is judged as part of that load."""
        loads = []
        mapped: set[Binary] = set()
        for root in sorted(self._own, key=lambda b: (not is_entry_point(b), b.file_name in needed, b.path)):
            if root not in mapped or is_module(root):
                loads.append(self._load(root))
                mapped.update(loads[-1].mapped)
        return loads

    def _load(self, root: Binary) -> Load:
        process = Process(self._layout)
        load = Load(root, [], [], "error" if is_entry_point(root) else "warning")
        waiting = process.open(root)
        while waiting:
            link = waiting.pop(0)
            if (
                link.found
                and link.requester in self._own
                and not process.search(link.requester, link.name).found
            ):
                self._by_order_alone.setdefault((link.requester, link.name), link)
            elif not link.found and not self.is_hosts(link.name):
                if offer := self._loaded_before(link, process):
                    link = link._replace(found=offer.binary)
                    waiting += process.open(offer.binary)
                elif link.requester in self._own or self.providers.offers(link.name):
                    chain = " -> ".join(binary.name for binary in [*process.chain(link.requester)][::-1])
                    self._unmet.setdefault((link.requester, link.name), (load, link, chain))
            load.links.append(link)
        load.mapped.extend(process.loaded_by)
        return load

    def _loaded_before(self, link: Link, process: Process) -> Offer | None:
        root = next(iter(process.loaded_by))
        if root.elf.is_program:  # no Python code runs before it
            return None
        needed = (name for binary in process.loaded_by for name in binary.elf.needed)
        follows_torch = relies_on_torch(self._subject.project, needed, self._catalog)
        for offer in self.providers.offers(link.name):
            is_preloaded = any(
                f"'{name}" in self._preloads for name in (link.name, link.name.partition(".so")[0] + ".so'")
            )
            if is_preloaded or (offer.comes_with_torch and follows_torch):
                self._assumed.setdefault(_PRELOAD_FIRST if is_preloaded else _TORCH_FIRST, {})[root.name] = (
                    None
                )
                return offer
        return None

    @functools.cached_property
    def _preloads(self) -> str:
        """The text of the generated preloads that their packages do import."""
        files = self._subject.inventory.files
        folders = [name.rpartition("/")[0] for name in files if name.endswith(f"/{PRELOAD_MODULE}.py")]
        hooked = [
            f
            for f in folders
            if f"{f}/__init__.py" in files and PRELOAD_MODULE in self._subject.text(f"{f}/__init__.py")
        ]
        return "".join(self._subject.text(f"{folder}/{PRELOAD_MODULE}.py") for folder in hooked)

    @functools.cached_property
    def _sources(self) -> dict[str, str]:
        files = self._subject.inventory.files
        return {n: self._subject.text(n) for n in files if n.endswith(".py") and PRELOAD_MODULE not in n}

    @functools.cached_property
    def _hand_written_loaders(self) -> dict[str, str]:
        return {name: text for name, text in self._sources.items() if _LOADS_BY_HAND.search(text)}

    def _explain(self, load: Load, link: Link, chain: str) -> Finding:
        code, is_certain, cause, fix = self._diagnose(load, link)
        reached = f"\nreached by {chain}" if link.requester is not load.root else ""
        severity = load.severity if is_certain else "warning"
        return Finding(code, severity, f"needs {link.name}, {cause}{reached}", link.requester.name, fix)

    def _diagnose(self, load: Load, link: Link) -> tuple[str, bool, str, str]:
        """The code, whether the load is sure to fail, the cause and the fix."""
        name = posixpath.basename(link.name)
        if link.obstacle:
            return "unreachable-library", True, "but meets a file of that name that is not a library", _REPAIR
        offer = next(iter(self.providers.offers(name)), None)
        if library := self._by_name.get(name) or (offer and offer.binary):
            if first := self._may_load_first(load, library, offer):
                return "load-order", False, f"which it finds only if {first} has loaded it", _REPAIR
            if library.file_name != name and not offer:
                cause = f"but it is shipped under another name, as {library.name}"
                return "unreachable-library", True, cause, _REPAIR
            return "unreachable-library", True, f"but no search path leads to {library.name}", _REPAIR
        for runtime, entry in self._catalog.matches(name):
            if entry.distribution and not entry.generic:
                is_optional = self.providers.is_optional(entry.distribution, runtime)
                where = "only in an extra" if is_optional else "nowhere"
                cause = f"but requires {entry.distribution}, which has it, {where}"
                return "missing-requirement", not is_optional, cause, _REPAIR
        if likely := self._likely_suppliers(link):
            fix = "name an environment that has the requirements with --python"
            return "unverified-library", False, f"which may come from {' or '.join(likely)}", fix
        cause = "which is not in the wheel, its requirements or the policy"
        return "missing-library", True, cause, f"{_REPAIR}, or pass --exclude {name} if users supply it"

    def _may_load_first(self, load: Load, library: Binary, offer: Offer | None) -> str:
        if load.root.elf.is_program:
            return ""
        if offer and not offer.is_in_catalog:
            return f"`import` of {offer.distribution}"
        others = (other for other in self.loads if other is not load and is_module(other.root))
        if module := next((other.root.name for other in others if library in other.mapped), None):
            return module
        return self._loaded_by_hand(library) if is_module(load.root) else ""

    def _loaded_by_hand(self, library: Binary) -> str:
        """The Python file that may load it."""
        loaders = self._hand_written_loaders
        stem = library.file_name.partition(".")[0]
        words = (stem.removeprefix("lib"), ".so")
        direct = (name for name, text in loaders.items() if any(word in text for word in words))
        # Another file may hand the name to a loader, with its version filled in.
        quoted = re.compile(rf"""["']{re.escape(stem.rstrip(string.digits))}""")
        callers = (name for name, text in self._sources.items() if loaders and quoted.search(text))
        return next(direct, "") or next(callers, "")

    def _likely_suppliers(self, link: Link) -> list[str]:
        """Unread requirements, if one has a kindred name or the binary looks outside its wheel."""
        unread = self.providers.unread
        stem = re.sub(r"^lib|\.so.*", "", link.name).lower()
        words = {name: [w.removeprefix("py").removeprefix("lib") for w in name.split("-")] for name in unread}
        kindred = [
            n
            for n in unread
            if any(len(w) > 2 and (w in stem or (len(stem) > 2 and stem in w)) for w in words[n])
        ]
        binary = link.requester
        folders = (
            self._layout.follow(e, binary.folder)
            for e in binary.elf.search_path
            if is_portable(e, binary.folder)
        )
        return kindred or (unread if any(map(self._is_shared, folders)) else [])

    def _is_shared(self, folder: str | None) -> bool:
        """Whether other distributions may install there: a common prefix, or a namespace package."""
        site = self._subject.environment.site
        if folder is None or not is_within(folder, site):
            return True
        parts = folder.removeprefix(site).split("/")[1:]
        if not parts:
            return False
        is_own = canonicalize_name(parts[0].removesuffix(".libs")) == self._subject.project
        is_bundle = parts[0].endswith(".libs")
        if not self._layout.has_folder(folder):  # PyQt's libraries install into its bindings' package
            return not (is_own and is_bundle)
        packages = ("/".join([site, *parts[: depth + 1], "__init__.py"]) for depth in range(len(parts)))
        return not (is_own or is_bundle or any(package in self._layout.files for package in packages))
