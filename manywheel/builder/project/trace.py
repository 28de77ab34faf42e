"""What the readers of setup.py and CMake share.

A reader follows a script's conditions under one `Scenario`, without running any of it. Whatever it cannot
work out is UNKNOWN, and it then follows both branches. It notes what it meets on the way in a `Trace`.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from manywheel.builder.project.files import Place

UNKNOWN: Any = object()
CMAKE_OPTION = "-D"  # starts the name of a switch that is a CMake option and not an environment variable
GPU_PRESENT = "torch.cuda.is_available()"  # traced like a switch, although no config can set it
LONGEST_VALUE = 4096  # a longer text is UNKNOWN, so that a script which doubles one cannot use up the memory


class Sign(Enum):
    """Something that a build script does, or a word that shows it."""

    GPU_EXTENSION = auto()  # torch's CUDAExtension, which serves both CUDA and ROCm
    CUDA = auto()
    ROCM = auto()
    XPU = auto()
    BINARY = auto()  # it builds an extension module or a library
    CUDA_ARCH = auto()  # a compiler flag for one fixed GPU
    NAMED_GPU = auto()  # a GPU such as 9.0a or gfx942, which the script treats specially
    WHEEL_DOWNLOAD = auto()
    IMPORT = auto()  # of a module that is not the project's own, with no fallback
    ABI3_TAG = auto()
    OPENMP = auto()
    DEBUG_INFO = auto()
    HOST_CPU_ONLY = auto()
    AVX512 = auto()


_SIGNS_IN_TEXT = {
    Sign.CUDA: r"\S*\.cu|(\S*/)?nvcc( -.*| \S+\.cu\b.*)?|-D\w*CUDA(:BOOL)?=(ON|TRUE|1)",
    Sign.ROCM: r"\S*\.hip|(\S*/)?hipcc( -.*)?|--offload-arch=\S*|-D\w*(HIP|ROCM)(:BOOL)?=(ON|TRUE|1)",
    Sign.XPU: r"\S*\.sycl|(\S*/)?icpx|-fsycl",
    Sign.NAMED_GPU: r"\d\d?\.\d[af]|gfx\d{2,3}[0-9a-f]",
    Sign.ABI3_TAG: r"cp3\d*|abi3",
    Sign.OPENMP: r"-fopenmp",
    Sign.DEBUG_INFO: r"-lineinfo|--generate-line-info|--device-debug",
    Sign.HOST_CPU_ONLY: r"-m(arch|cpu)=native",
    Sign.AVX512: r"-mavx512\w+|-march=(x86-64-v4|skylake-avx512)",
}
_SIGN_IN_TEXT = re.compile("|".join(f"(?P<{sign.name}>{text})" for sign, text in _SIGNS_IN_TEXT.items()))
_GPU_FLAG = re.compile(r"(?:code=|-arch[= ])(\S+)")
_GPU_IN_FLAG = re.compile(r"\b(sm|compute)_(\d{2,3}[af]?)\b")


class Value(NamedTuple):
    """The value of an expression, the switches that it was made from, and where it is written."""

    known: Any = UNKNOWN
    switches: frozenset[str] = frozenset()
    place: Place | None = None


@dataclass(frozen=True)
class Scenario:
    """A build on a Linux machine with no GPU. Without an accelerator, every switch is UNKNOWN."""

    accelerator: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)  # by the switch's name
    toolkit: str = ""  # its version, such as 13.0


@dataclass
class Switch:
    """An environment variable or a CMake option that a build script consults."""

    name: str
    place: Place
    default: str = ""
    compared_with: dict[str, None] = field(default_factory=dict)  # an ordered set
    separator: str = ""  # what the script splits it at


class Mark(NamedTuple):
    """One sign, at one place."""

    sign: Sign
    place: Place
    text: str = ""


@dataclass
class Trace:
    """What a build consults and does under one scenario."""

    scenario: Scenario
    switches: dict[str, Switch] = field(default_factory=dict)
    marks: dict[Mark, bool] = field(default_factory=dict)  # true if it is reached for certain
    setup_keywords: dict[str, Any] = field(default_factory=dict)  # the known arguments of setup()
    cmake_options: dict[str, Any] = field(default_factory=dict)  # those that setup.py passes to CMake
    certain: bool = True  # whether the statement that is being read is reached for certain

    def consult(self, name: str, place: Place, default: Value) -> Value:
        """Note that the script reads a switch, and return what it gets."""
        switch = self.switches.setdefault(name, Switch(name, place))
        if isinstance(default.known, str):
            switch.default = switch.default or default.known
        known = self.scenario.settings.get(name, default.known) if self.scenario.accelerator else UNKNOWN
        return Value(known, default.switches | {name})

    def compare(self, value: Value, others: Iterable[object]) -> None:
        """Note that a value, which may come from switches, is compared with some constants."""
        texts = dict.fromkeys(str(other) for other in others if type(other) in (str, int) and other != "")
        for name in value.switches:
            self.switches[name].compared_with.update(texts)

    def mark(self, sign: Sign, place: Place, text: str = "") -> None:
        """Note a sign at the statement that is being read."""
        mark = Mark(sign, place, text)
        self.marks[mark] = self.certain or self.marks.get(mark, False)

    def mark_text(self, text: str, place: Place, is_compared: bool = False) -> None:
        """Note the signs in a string that the script spells out, such as a file name or a compiler flag.

        A flag that is only compared with something is not passed to a compiler.
        """
        if len(text) > LONGEST_VALUE:
            return
        found = _SIGN_IN_TEXT.fullmatch(text)
        if found and (found.lastgroup == Sign.NAMED_GPU.name or not is_compared):
            self.mark(Sign[str(found.lastgroup)], place, text)
        targets = "" if is_compared else " ".join(_GPU_FLAG.findall(text.replace("arch=compute", "")))
        for kind, gpu in _GPU_IN_FLAG.findall(targets):
            self.mark(Sign.CUDA_ARCH, place, gpu + "+PTX" * (kind == "compute"))

    def found(self, *signs: Sign) -> list[Mark]:
        """Return the marks with these signs that may be reached, in the order in which they were met."""
        return [mark for mark in self.marks if mark.sign in signs]

    def weight(self, *signs: Sign) -> int:
        """Measure how much of these signs is reached. A certain mark counts double."""
        return sum(1 + self.marks[mark] for mark in self.found(*signs))


class Scope:
    """The variables of a script or a function."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.names: ChainMap[str, Value] = ChainMap()
        self.outer = outer

    def get(self, name: str) -> Value | None:
        """Return a variable's value, or None if it is not set here or further out."""
        return self.names.get(name) or (self.outer.get(name) if self.outer else None)

    def either(self, trace: Trace, *branches: Callable[[], bool]) -> None:
        """Follow branches of which an unknown one is taken. Each returns whether the script goes on after it.

        A variable stays known only if those that go on agree about it.
        """
        before, was_certain, outcomes = self.names, trace.certain, []
        for branch in branches:
            self.names, trace.certain = before.new_child(), False
            if branch():
                outcomes.append(self.names)
        self.names, trace.certain = before, was_certain
        for name in {name for outcome in outcomes for name in outcome.maps[0]}:
            before[name] = one_of([outcome.get(name, Value()) for outcome in outcomes])


def one_of(values: list[Value]) -> Value:
    """Return what is known about a value that is any one of these."""
    agree = values and all(value.known == values[0].known for value in values)
    return Value(values[0].known if agree else UNKNOWN, switches_of(values))


def switches_of(values: Iterable[Value]) -> frozenset[str]:
    """Return the switches that some values were made from. Only a few are kept, to bound the work."""
    return frozenset(sorted({name for value in values for name in value.switches})[:8])


def all_true(truths: Iterable[bool | None]) -> bool | None:
    """Combine conditions with `and`, where None means unknown."""
    seen = set(truths)
    return False if False in seen else None if None in seen else True


def negated(truth: bool | None) -> bool | None:
    """Apply `not` to a condition that may be unknown."""
    return None if truth is None else not truth


def toolkit_version(other: object, scenario: Scenario) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Return the toolkit's version and `other` as numbers, if `other` can only be a version of CUDA.

    Scripts ask nvcc for its version in many ways, but no other tool that they ask has these numbers.
    """
    text = ".".join(map(str, other)) if isinstance(other, tuple) else str(other)
    found = re.fullmatch(r"(1[0-4])\.(\d)(\.0)?", text)
    if not (found and scenario.accelerator == "cuda" and scenario.toolkit):
        return None
    return tuple(map(int, scenario.toolkit.split("."))), (int(found[1]), int(found[2]))
