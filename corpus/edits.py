"""Edit every ELF file of the survey's wheels with our own editor, and compare what eu-elflint says.

Run `make elflint`. It fails if a file needs patchelf, or if eu-elflint has a new complaint about one.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from corpus.survey import LIST
from corpus.wheels import fetch, load
from manywheel.elf.image import MAGIC
from manywheel.elf.model import ElfFile
from manywheel.elf.read import read_elf_file
from manywheel.errors import ManywheelError
from manywheel.options.repair import RepairOptions
from manywheel.repair.edit import edit_binary
from manywheel.repair.plan import BinaryEdit


def main() -> int:
    """Print each problem and the totals, and return 1 if there was any problem."""
    parser = argparse.ArgumentParser(prog="python -m corpus.edits", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the wheels whose pin or platform has one of these")
    words = parser.parse_args().words or [""]
    entries = [entry for entry in (*load(LIST), *load()) if any(word in str(entry) for word in words)]
    wheels = {wheel.name: wheel for wheel in map(fetch, entries)}
    totals = Counter(wheels=0, files=0, problems=0)
    with ProcessPoolExecutor() as pool:
        for name, results in zip(wheels, pool.map(edit_wheel, wheels.values()), strict=True):
            totals.update(wheels=bool(results), files=len(results), problems=sum(map(bool, results.values())))
            for member, problems in results.items():
                for problem in problems[:3]:
                    print(f"{name}: {member}: {problem}", flush=True)
    print(", ".join(f"{what}: {count}" for what, count in totals.items()))
    return 1 if totals["problems"] else 0


def edit_wheel(wheel: Path) -> dict[str, list[str]]:
    """Edit each dynamically linked file of a wheel, and return its problems by its name."""
    results = {}
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "binary")
        for member in archive.namelist():
            with archive.open(member) as content:
                if content.read(len(MAGIC)) != MAGIC:
                    continue
            path.write_bytes(archive.read(member))
            if (elf := read_elf_file(path)) and elf.is_dynamic:
                results[member] = list(problems_of_edit(path, elf))
    return results


def problems_of_edit(path: Path, elf: ElfFile) -> Iterator[str]:
    """Give a file names that do not fit in place, as bundling does, and yield what goes wrong."""
    edit = BinaryEdit(
        soname="" if elf.is_program else "libedited-0123456789abcdef.so",
        replace_needed={name: f"{name}.0123456789" for name in elf.needed[:1]},
        rpath=("$ORIGIN/../a.libs", *elf.search_path),
    )
    before = _complaints(path)
    try:
        if not edit_binary(path, "the file", edit, RepairOptions()):
            yield "needs patchelf"
            return
    except ManywheelError as problem:
        yield str(problem)
    yield from _complaints(path) - before


def _complaints(path: Path) -> Counter[str]:
    """Count eu-elflint's complaints, without their numbers, since an edit shifts offsets and segments."""
    done = subprocess.run(["eu-elflint", "--gnu-ld", "--quiet", path], capture_output=True, check=False)
    said = (done.stdout + done.stderr).decode(errors="replace")
    said = re.sub(r"(content of note section): .*", r"\1", said)  # the rest is some earlier error's text
    return Counter(re.sub(r"\b(0x[0-9a-f]+|\d+)\b", "N", said).splitlines())


if __name__ == "__main__":
    sys.exit(main())
