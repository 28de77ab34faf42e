"""Read the log in which glibc's loader and probe.py record which libraries a process loads, and for whom.

The loader writes its lines because of LD_DEBUG=files. probe.py adds what the loader cannot know, such as the
Python file that called ctypes. Each line starts with the id of its process.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

_LINE = re.compile(r" *(\d+):\t(.*)")
_OPENED = re.compile(r"opening file=(.+) \[\d+\]; direct_opencount=\d+")
_REQUESTED = re.compile(r"file=(.+) \[\d+\];  dynamically loaded by (.+) \[\d+\]")
_INITIALISED = "calling init: "
_PROBE_MARK = "manywheel"
# These call dlopen for Python code, so the loader's name for the caller says nothing about who wanted it.
_GO_BETWEENS = ("_ctypes", "libffi", "_cffi_backend")


@dataclass(frozen=True)
class Trace:
    """The libraries that one process loaded.

    Paths are spelled as the loader spells them, except that those in a sysroot start with the sysroot.
    """

    loaded: frozenset[str]  # every mapped file, library or not, and libraries that were closed again
    opened: frozenset[str]  # the libraries opened with dlopen, even if they were loaded already
    requests: frozenset[
        tuple[str, str]
    ]  # each name given to dlopen, and the binary or Python file that asked
    anonymous: frozenset[str]  # those of `opened` for which, at least once, no caller is known


@dataclass
class _Process:
    loaded: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)
    requests: set[tuple[str, str]] = field(default_factory=set)
    anonymous: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)  # the stems of requests that the loader has not met yet

    def frozen(self) -> Trace:
        return Trace(
            frozenset(self.loaded),
            frozenset(self.opened),
            frozenset(self.requests),
            frozenset(self.anonymous),
        )


class TraceLog:
    """Collects the traces of any number of processes from the pieces of a log, without keeping the text.

    `on_host` translates a path that the processes see into a path on this machine.
    """

    def __init__(self, on_host: Callable[[str], str]) -> None:
        self._on_host = on_host
        self._running: dict[str, _Process] = {}
        self._ended: dict[Trace, None] = {}
        self._unfinished_line = b""
        self._finished: set[str] = set()  # what these processes load from now on is for probe.py itself
        self.effects: set[str] = set()  # what an import changed in its process
        self.imports_wheel = False  # whether a process of the tests imported one of the wheel's packages
        self.stray_modules: set[str] = set()  # files from elsewhere that took the place of one of them

    def feed(self, piece: bytes) -> None:
        """Read the next piece of the log."""
        *lines, self._unfinished_line = (self._unfinished_line + piece).split(b"\n")
        for line in lines:
            if not (found := _LINE.fullmatch(os.fsdecode(line))):
                continue
            pid, text = found.groups()
            if pid not in self._running:
                self._running[pid] = _Process()
            if text.startswith(f"{_PROBE_MARK}\0"):
                self._read_probe_line(pid, *text.split("\0")[1:4])
            elif pid not in self._finished:
                self._read_loader_line(self._running[pid], text)

    def traces(self) -> list[Trace]:
        """Return the distinct traces so far."""
        return list({**self._ended, **{process.frozen(): None for process in self._running.values()}})

    def as_one_trace(self) -> Trace:
        """Return the trace of a log that holds only one process, and any that it forked."""
        together = _Process()
        for process in self._running.values():
            together.loaded |= process.loaded
            together.opened |= process.opened
            together.requests |= process.requests
            together.anonymous |= process.anonymous
        return together.frozen()

    def _read_loader_line(self, process: _Process, text: str) -> None:
        if text.startswith(_INITIALISED):
            process.loaded.add(self._path(text.removeprefix(_INITIALISED)))
        elif found := _REQUESTED.fullmatch(text):
            if not os.path.basename(found[2]).startswith(_GO_BETWEENS):
                self._add_request(process, found[1], found[2])
        elif found := _OPENED.fullmatch(text):
            process.opened.add(path := self._path(found[1]))
            # The loader names the caller only for a library that is not loaded yet.
            if library_stem(path) not in process.awaited:
                process.anonymous.add(path)
            process.awaited.discard(library_stem(path))

    def _read_probe_line(self, pid: str, event: str, subject: str = "", caller: str = "") -> None:
        process = self._running[pid]
        if event == "finished":
            self._finished.add(pid)
        elif event == "effect":
            self.effects.add(subject)
        elif event == "ctypes" and pid not in self._finished:
            self._add_request(process, subject, caller)
        elif event == "mapped":
            process.loaded.add(sys.intern(subject))
        elif event == "forked" and subject in self._running:
            process.loaded |= self._running[subject].loaded
        elif event == "starting":  # an earlier program had this id
            self._ended[self._running.pop(pid).frozen()] = None
        elif event == "imported":
            self.imports_wheel = True
        elif event == "stray":
            self.stray_modules.add(subject)

    def _add_request(self, process: _Process, name: str, caller: str) -> None:
        process.requests.add((self._path(name), self._path(caller)))
        process.awaited.add(library_stem(name))

    def _path(self, text: str) -> str:
        return sys.intern(self._on_host(text))  # most processes load the same libraries


def logging_to(folder: str) -> dict[str, str]:
    """Return the variables that make glibc log which binary opens which library, to `folder`/loader.PID.

    They do not affect the search for libraries.
    """
    return {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/loader"}


def library_stem(path: str) -> str:
    """Return `libx` for /usr/lib/libx.so.1. A library may be asked for with or without its version."""
    return os.path.basename(path).partition(".so")[0]
