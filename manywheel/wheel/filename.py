"""A wheel's file name, and which Pythons its tags allow to install it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.errors import InputError

# The glibc versions that the platform tags from before PEP 600 stand for.
LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
SDIST_SUFFIX = ".tar.gz"
_NAME = re.compile(
    r"([\w.]+)-([\w.!+]+)(?:-(\d[\w.]*))?-([\w.]+)-([\w.]+)-([\w.]+)(?:-([0-9a-z._]+))?\.whl", re.ASCII
)
_PYTHON_TAG = re.compile(r"[a-z]+(\d)(\d*)")
_MINOR_VERSIONS = 40  # more than any tag or version specifier names


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name, each spelled as it is there."""

    distribution: str
    version: str
    build: str
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    variant_label: str = ""  # as in PEP 825; it has nothing to do with the local version label

    @classmethod
    def parse(cls, file_name: str) -> WheelName:
        """Split a file name into its parts, or raise InputError if it is not a wheel's."""
        match = _NAME.fullmatch(file_name)
        # In a name such as p-1-x-py3-none-any.whl, the x is a bad build tag, and `any` is no variant label.
        if not match or (match[7] and not _PYTHON_TAG.match(match[4])):
            raise InputError.of(
                "bad-file-name",
                "is not named like a wheel",
                fix="a wheel's file name must have the form NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl",
            )
        distribution, version, build, pythons, abis, platforms, variant_label = match.groups("")
        try:
            Version(version)
        except ValueError:
            raise InputError.of(
                "bad-file-name", f"{version} in the file name is not a valid version"
            ) from None
        tags = [tuple(part.split(".")) for part in (pythons, abis, platforms)]
        return cls(distribution, version, build, tags[0], tags[1], tags[2], variant_label)

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.pythons, self.abis, self.platforms))
        return (
            "-".join(filter(None, (self.distribution, self.version, self.build, *tags, self.variant_label)))
            + ".whl"
        )

    @property
    def label(self) -> str:
        """The local version label in normalised form, such as `cu130`. It is empty if there is none."""
        return Version(self.version).local or ""

    @property
    def tags(self) -> list[str]:
        """Every PYTHON-ABI-PLATFORM tag that the name stands for."""
        return ["-".join(tag) for tag in itertools.product(self.pythons, self.abis, self.platforms)]

    @property
    def cpython(self) -> str | None:
        """The one CPython that can install this wheel, such as 3.12 or 3.14t; None if several can."""
        match = re.fullmatch(r"cp(\d)(\d+)(t?)[dm]*", self.abis[0]) if len(self.abis) == 1 else None
        return f"{match[1]}.{match[2]}{match[3]}" if match else None

    def is_for(self, *systems: str) -> bool:
        """Return whether the wheel is for any platform, or for one of these systems: linux, macosx or win."""
        return any(
            tag == "any" or tag.partition("_")[0].rstrip("0123456789").endswith(systems)
            for tag in self.platforms
        )

    def fits_python(self, python: str, platforms: Iterable[str] | None = None) -> bool:
        """Return whether a CPython, such as 3.12 or 3.14t, can install this wheel.

        `platforms` are the platform tags that the interpreter accepts. Without them, any platform will do.
        """
        if platforms is not None and {"any", *platforms}.isdisjoint(self.platforms):
            return False
        return any(tags_fit_python(*pair, python) for pair in itertools.product(self.pythons, self.abis))

    @property
    def python_versions(self) -> list[str]:
        """The Python versions, such as 3.12, that can install this wheel, newest first.

        The version that a tag names is always included, even for PyPy's tags and for debug ABIs.
        """
        versions: list[str] = []
        for tag in filter(None, map(_PYTHON_TAG.fullmatch, self.pythons)):
            major, minor = tag.groups()
            # A tag such as py3 or cp39-abi3 fits every later version, so one far-off version is tested.
            far_off = f"{major}.{_MINOR_VERSIONS}"
            if any(tags_fit_python(tag[0], abi, far_off + end) for abi in self.abis for end in ("", "t")):
                versions += [f"{major}.{n}" for n in reversed(range(int(minor or 0), _MINOR_VERSIONS))]
            elif minor:
                versions.append(f"{major}.{int(minor)}")
        return versions


def name_in_files(project: str) -> str:
    """Return a project's name as the names of its wheels and sdists must spell it."""
    return canonicalize_name(project).replace("-", "_")


def oldest_glibc(architecture: str) -> int:
    """Return the N of the oldest manylinux_2_N that installers accept for an architecture."""
    return 5 if architecture in ("x86_64", "i686") else 17


def tags_fit_python(python_tag: str, abi_tag: str, python: str) -> bool:
    """Return whether a CPython, such as 3.12 or 3.14t, installs wheels with this Python tag and ABI tag."""
    return (python_tag, abi_tag) in _supported_tags(python)


@functools.cache
def _supported_tags(python: str) -> frozenset[tuple[str, str]]:
    from packaging import tags  # slow to import, and most commands never get here

    version = tuple(map(int, python.removesuffix("t").split(".")))
    abi = f"cp{python.replace('.', '')}{'m' if version < (3, 8) else ''}"
    supported = (*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, None, ["any"]))
    return frozenset((tag.interpreter, tag.abi) for tag in supported)
