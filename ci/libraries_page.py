"""Write docs/reference/libraries.md from the catalog of runtimes."""

from collections.abc import Sequence
from pathlib import Path

from manywheel.catalog.runtimes import Library, Runtime, load

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/libraries.md"
INTRODUCTION = """\
<!-- Generated from manywheel/catalog/runtimes.json by `make docs`. -->

# Runtime libraries

These are the libraries that manywheel knows for each runtime.
[Use and extend the library lists](../libraries.md) explains the fields, and how to add a version.
[What has been tested on what](../tested.md#the-library-lists) gives the evidence for each list.

Libraries with the role `preload` are listed in the order in which they are loaded. The role `OS` marks the
operating system's libraries that are bundled along with a runtime.

- **CUDA.** cuDNN, cuSPARSELt, NCCL and NVSHMEM are versioned separately from the toolkit. Their lowest
  version is an early release for that CUDA major, and a wheel built against a newer one may need more.
  `libnvToolsExt.so.1` is in NVTX 12.8, but not in 12.9.
- **ROCm.** The order differs from PyTorch's, so that hipBLAS comes after rocSOLVER, which it links, and
  rocBLAS after hipBLASLt. `libmagma.so` is optional: it comes from PyTorch's build images and not from ROCm.
- **XPU.** oneMKL's libraries leave each other out of `DT_NEEDED`, so none of them is preloaded.
"""
FLAGS = ("keep_name", "bare_name", "optional", "generic")


def render() -> str:
    """Return the page, with one section for each runtime."""
    return INTRODUCTION + "".join(f"\n{_section(runtime)}\n" for runtime in load().runtimes.values())


def _section(runtime: Runtime) -> str:
    rows = [("Library", "Role", "Distribution", "Folder", "Opens", "Data", "Notes")]
    rows += [_row(library, library.role) for library in runtime.libraries if library.role != "driver"]
    rows += [_row(library, "OS") for library in runtime.os_libraries]
    parts = [f"## `{runtime.name}`: {runtime.title}", _table(rows)]
    if drivers := [library.name for library in runtime.libraries if library.role == "driver"]:
        parts.append(f"These come from the user's driver: {_code(*drivers)}.")
    if runtime.plugins:
        parts.append(f"The dependencies of these plugins are never followed: {_code(*runtime.plugins)}.")
    if runtime.bound == "major" and len(runtime.versions) > 1:
        versions = runtime.versions
        rows = [(name, *(row.get(name, "") for row in versions.values())) for name in runtime.distributions]
        parts.append(_table([("Lowest version for", *versions), *rows]))
    return "\n\n".join(parts)


def _row(library: Library, role: str) -> tuple[str, ...]:
    notes = [flag.replace("_", " ") for flag in FLAGS if getattr(library, flag)]
    notes += [f"{key} {getattr(library, key)}" for key in ("since", "until") if getattr(library, key)]
    data = ", ".join(f"`{item.source}` ({item.filter})" for item in library.data)
    place = (library.distribution, _code(library.folder))
    return _code(library.name), role, *place, _code(*library.opens), data, ", ".join(notes)


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as a Markdown table, without the columns that are empty."""
    header, *body = zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
