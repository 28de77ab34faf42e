"""List the NVIDIA GPUs that each CUDA version supports on each CPU architecture, from gpus.json.

An entry applies from its CUDA version up to the version of the next entry. Jetson boards are listed only for
the CUDA versions in which they use the same toolkit as servers.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from manywheel.errors import FaultError, InputError

DATA = Path(__file__).with_name("gpus.json")

GpuTable = Mapping[str, Mapping[str, tuple[str, ...]]]  # by CUDA version, then by CPU architecture


def cuda_gpus(cuda_version: str | None, cpu_arch: str) -> tuple[str, ...]:
    """Return the compute capabilities that a CUDA version supports on a CPU architecture, oldest first.

    The version "13" stands for every 13.x, and None for every version.
    """
    table = load()
    found = {gpu for version in _entries_for(cuda_version, table) for gpu in table[version].get(cpu_arch, ())}
    # Assume every GPU for an unlisted architecture. With none, repair would strip PTX that is needed.
    found = found or {gpu for by_cpu in table.values() for gpus in by_cpu.values() for gpu in gpus}
    return tuple(sorted(found, key=_numbers))


def _entries_for(cuda_version: str | None, table: GpuTable) -> list[str]:
    """Return the versions in the table that apply to a CUDA version, or else the nearest earlier one."""
    versions = sorted(table, key=_numbers)
    if cuda_version is None:
        return versions
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4})*", cuda_version):
        raise InputError.of(
            "bad-cuda-version",
            f"`{cuda_version}` is not a CUDA version",
            fix="write MAJOR.MINOR, such as 13.0",
        )
    wanted = _numbers(cuda_version)[:2]
    matching = [version for version in versions if _numbers(version)[: len(wanted)] == wanted]
    earlier = [version for version in versions if _numbers(version) < wanted]
    return matching or earlier[-1:] or versions[:1]


@cache
def load() -> GpuTable:
    """Return the table in gpus.json."""
    return parse(DATA.read_text(encoding="utf-8"))


def parse(text: str) -> GpuTable:
    """Parse and validate the text of gpus.json."""
    try:
        table = {
            version: {cpu: tuple(gpus.split()) for cpu, gpus in by_cpu.items()}
            for version, by_cpu in json.loads(text)["cuda"].items()
        }
        problems = list(_problems(table))
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        problems = [f"an entry has the wrong shape: {problem}"]
    if problems:
        raise FaultError.of("catalog-invalid", "\n".join(problems), file=DATA.name)
    return table


def _problems(table: GpuTable) -> Iterator[str]:
    cpus = sorted({cpu for by_cpu in table.values() for cpu in by_cpu})
    if not cpus:
        yield "no GPUs are listed"
    for version, by_cpu in table.items():
        if not re.fullmatch(r"\d+\.\d+", version):
            yield f"the version {version} is not MAJOR.MINOR"
        for cpu in cpus:
            gpus = by_cpu.get(cpu, ())
            if not gpus:
                yield f"CUDA {version} has no GPUs for {cpu}"
            if len(set(gpus)) < len(gpus):
                yield f"CUDA {version} lists a GPU twice for {cpu}"
            for gpu in gpus:
                if not re.fullmatch(r"\d+\.\d", gpu):
                    yield f"CUDA {version} on {cpu}: {gpu} is not a compute capability"


def _numbers(dotted: str) -> tuple[int, ...]:
    return tuple(map(int, dotted.split(".")))
