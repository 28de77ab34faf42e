"""The wheel's own files as an installer should meet them: no links, no binaries in purelib."""

from __future__ import annotations

import bisect
import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from manywheel import limits
from manywheel.deps.layout import split_scheme
from manywheel.deps.policy import Platform, foreign_binaries
from manywheel.findings import Finding, error, warning
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import PLAIN, PlannedFile
from manywheel.wheel.scan import UNLISTED_IN_RECORD, Damage, Inventory, WheelFile, damage_of

_MOST_LINKS = 40


def without_links(files: dict[str, WheelFile], findings: list[Finding]) -> dict[str, WheelFile]:
    if not any(file.member.is_symlink for file in files.values()):
        return files
    tree = _Tree(files)
    plain = {}
    for name, file in files.items():
        found = dict(tree.contents(name)) if file.member.is_symlink else {name: file}
        plain.update(found)
        if not found:
            cause = f"is a link to {file.link_target}, which is not in the wheel"
            findings.append(error("broken-link", cause, file=name, fix="ship the file itself"))
    limits.enforce("unpacked-size", sum(file.member.size for file in plain.values()))
    return plain


class _Tree:
    def __init__(self, files: dict[str, WheelFile]) -> None:
        self._files = files
        self._position = {name: at for at, name in enumerate(files)}
        self._sorted = sorted(files)
        self._targets: dict[str, str | None] = {}
        self._names_made = 0  # links to folders of links multiply, so a few members can stand for billions

    def contents(self, link: str) -> Iterator[tuple[str, WheelFile]]:
        """Each file at or below the link, under its name by way of the link."""
        waiting: list[tuple[str, str, tuple[str, ...]]] = [(link, link, ())]
        while waiting:
            name, member, entered = waiting.pop()
            real = self._target(member) if self._files[member].member.is_symlink else member
            if real in self._files:
                yield name, self._files[real]
            elif real is not None and real not in entered:
                limits.enforce("folder-depth", name.count("/") + 1, link, at_least=True)
                inside = self._below(real)
                self._names_made += len(inside)
                limits.enforce("members", self._names_made, link, at_least=True)
                entered = (*entered, real)
                waiting += [(name + other.removeprefix(real), other, entered) for other in reversed(inside)]

    def _below(self, folder: str) -> list[str]:
        """In the wheel's order."""
        start, end = (bisect.bisect_left(self._sorted, folder + mark) for mark in "/0")  # "0" follows "/"
        return sorted(self._sorted[start:end], key=self._position.__getitem__)

    def _target(self, link: str) -> str | None:
        if link not in self._targets:
            self._targets[link] = self._follow(link)
        return self._targets[link]

    def _follow(self, link: str) -> str | None:
        walked, ahead, hops = "", deque(link.split("/")), 0
        while ahead:
            walked = posixpath.normpath(posixpath.join(walked, ahead.popleft()))
            if walked.count("/") > limits.value("folder-depth"):
                return None
            if walked in self._files and self._files[walked].member.is_symlink:
                target, hops = self._files[walked].link_target, hops + 1
                if not target or target.startswith("/") or hops > _MOST_LINKS:
                    return None
                walked = posixpath.dirname(walked)
                ahead.extendleft(reversed(target.split("/")))
        return walked


@dataclass
class Staged:
    files: dict[str, PlannedFile] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # a second name of a library, and its first
    findings: list[Finding] = field(default_factory=list)


def stage(
    inventory: Inventory, platform: Platform | None, excluded: Patterns, *, keep_copies: bool
) -> Staged:
    staged = Staged()
    regenerated = {f"{inventory.identity.dist_info}/{name}" for name in UNLISTED_IN_RECORD}
    for name, cause in inventory.record_faults:
        staged.findings.append(
            warning("record", cause, file=name, fix="none is needed: a true RECORD is written")
        )
    for name in sorted(regenerated & inventory.files.keys()):
        if not name.endswith("/RECORD"):
            staged.findings.append(
                warning("signature-dropped", "signs a RECORD that is rewritten", file=name)
            )
    files = without_links({n: f for n, f in inventory.files.items() if n not in regenerated}, staged.findings)
    files = _out_of_purelib(files, staged.findings)
    if platform:
        staged.findings += foreign_binaries(
            {name: file.elf for name, file in files.items() if file.elf}, platform
        )
    for name, file in files.items():
        runs = bool(file.elf and platform and platform.runs(file.elf))
        permissions = (file.member.mode & 0o777 or PLAIN) | 0o400
        staged.files[name] = PlannedFile(file, permissions, file.elf if runs else None)
        if damage := damage_of(name, file):
            staged.findings.append(_damaged(name, damage, excluded))
    if not keep_copies:
        staged.aliases = _second_names({name: files[name] for name, file in staged.files.items() if file.elf})
    for alias, real in staged.aliases.items():
        cause = f"is {posixpath.basename(real)} again, so it becomes a small alias that loads that one copy"
        fix = f"projects that link to it need -l:{posixpath.basename(real)}; --keep-copies leaves it as it is"
        staged.findings.append(warning("library-alias", cause, file=alias, fix=fix))
    return staged


def _out_of_purelib(files: dict[str, WheelFile], findings: list[Finding]) -> dict[str, WheelFile]:
    """Some systems keep purelib apart from platlib, where no $ORIGIN path could join the two."""
    binary = next(
        (name for name, file in files.items() if file.elf and split_scheme(name)[0] == "purelib"), None
    )
    if binary is None:
        return files
    cause = "is a binary in purelib, so all of purelib moves to the wheel's root"
    findings.append(warning("binary-in-purelib", cause, file=binary, fix="declare the project as not pure"))
    moved = {}
    for name, file in files.items():
        scheme, path = split_scheme(name)
        moved[path if scheme == "purelib" and path not in files else name] = file
    return moved


def _damaged(name: str, damage: Damage, excluded: Patterns) -> Finding:
    file_name = posixpath.basename(name)
    if damage.matters and not excluded.matches(file_name):
        fix = f"build it again; if it is only test data, pass --exclude {file_name}"
        return error("damaged-elf", damage.cause, file=name, fix=fix)
    return warning("damaged-elf", f"{damage.cause}; it is left as it is", file=name)


def _second_names(binaries: dict[str, WheelFile]) -> dict[str, str]:
    """Copies of a library in one folder, and links to it, would each be mapped with their own globals."""
    groups: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    for name, file in binaries.items():
        elf = file.elf
        if elf and elf.is_dynamic and not elf.is_program and not elf.python_modules:
            groups[posixpath.dirname(file.member.name), file.sha256].append(name)
    aliases = {}
    for names in groups.values():
        elf = binaries[names[0]].elf
        soname = elf.soname if elf else ""
        real = max(
            names, key=lambda n: (posixpath.basename(n) == soname, binaries[n].member.name == n, len(n), n)
        )
        for name in names:
            file_name, real_name = posixpath.basename(name), posixpath.basename(real)
            # Copies under unrelated names may be meant as separate instances.
            is_related = file_name.partition(".")[0] == real_name.partition(".")[0]
            if file_name != real_name and (is_related or binaries[name].member is binaries[real].member):
                aliases[name] = real
    return aliases
