"""Installers write a symbolic link as a text file, so each becomes what it points to."""

from __future__ import annotations

import bisect
import posixpath
from collections import deque
from collections.abc import Iterator

from manywheel import limits
from manywheel.findings import Finding, error
from manywheel.inventory import WheelFile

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
