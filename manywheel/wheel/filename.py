"""A wheel's file name, with each part as it is spelled there."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from manywheel.errors import InputError

_NAME = re.compile(r"([\w.]+)-([\w.!+]+)(?:-(\d[\w.]*))?-([\w.]+)-([\w.]+)-([\w.]+)\.whl", re.ASCII)


@dataclass(frozen=True)
class WheelName:
    distribution: str
    version: str
    build: str
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]

    @classmethod
    def parse(cls, file_name: str) -> WheelName:
        match = _NAME.fullmatch(file_name)
        if not match:
            raise InputError.of(
                "bad-file-name",
                "is not named like a wheel",
                fix="a wheel is called NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl",
            )
        distribution, version, build, pythons, abis, platforms = match.groups("")
        try:
            Version(version)
        except InvalidVersion:
            raise InputError.of(
                "bad-file-name", f"{version} in the file name is not a valid version"
            ) from None
        return cls(
            distribution, version, build, *(tuple(part.split(".")) for part in (pythons, abis, platforms))
        )

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.pythons, self.abis, self.platforms))
        return "-".join(filter(None, (self.distribution, self.version, self.build, *tags))) + ".whl"

    @property
    def tags(self) -> list[str]:
        return ["-".join(tag) for tag in itertools.product(self.pythons, self.abis, self.platforms)]

    @property
    def cpython(self) -> str | None:
        """The one CPython that can install this wheel, such as 3.12 or 3.14t; None if several can."""
        match = re.fullmatch(r"cp(\d)(\d+)(t?)[dm]*", self.abis[0]) if len(self.abis) == 1 else None
        return f"{match[1]}.{match[2]}{match[3]}" if match else None
