"""`manywheel libs`: list the libraries of a GPU runtime."""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.errors import InputError

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog, Library, Runtime

_EXAMPLES = """\
examples:
  manywheel libs rocm
  manywheel libs cuda --version 13.0 --json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "runtime",
        nargs="?",
        metavar="RUNTIME",
        help="cuda, rocm, xpu or tpu; also cuda12, cuda13, therock or torch",
    )
    parser.add_argument("--version", metavar="X.Y", help="list only the libraries of this runtime version")
    parser.add_argument(
        "--path", action="store_true", help="print the path of the catalog's JSON file instead"
    )
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the chosen runtimes' libraries."""
    from manywheel.catalog import runtimes

    catalog = option_reader(arguments).catalog
    version = arguments.version
    if arguments.path and arguments.runtime is None:
        selected = []
    else:
        selected = _select(catalog, arguments.runtime, version)
    if arguments.json:
        listed = [] if arguments.path else [_to_json(_narrow(runtime, version)) for runtime in selected]
        output.print_json("libs", 0, path=runtimes.PATH, version=version, runtimes=listed)
    elif arguments.path:
        output.say(runtimes.PATH)
    else:
        for runtime in selected:
            if runtime is not selected[0]:
                output.say()
            _print(_narrow(runtime, version), version)
    return 0


def _select(catalog: Catalog, name: str | None, version: str | None) -> list[Runtime]:
    everything = catalog.runtimes.values()
    gpus = [runtime for runtime in everything if runtime.accelerator != "cpu"]
    selected = [r for r in everything if r.name == name] or [r for r in gpus if r.accelerator == name]
    if not selected:
        names = sorted({*catalog.runtimes, *(runtime.accelerator for runtime in gpus)})
        cause = "no runtime was named" if name is None else f"{name!r} is not a runtime"
        raise InputError.of("usage", cause, fix=f"choose from {', '.join(names)}")
    if version is None:
        return selected
    # An unlisted minor version uses the nearest older one's libraries. An unlisted major one is an error.
    if found := re.fullmatch(r"([0-9]+\.)[0-9]+(\.[0-9]+)*", version):
        matching = [r for r in selected if not r.versions or any(v.startswith(found[1]) for v in r.versions)]
        if matching:
            return matching
    known = ", ".join(known for runtime in selected for known in runtime.versions)
    fix = f"choose from {known}" if known else "write MAJOR.MINOR, such as 2.14"
    raise InputError.of("usage", f"{version!r} is not a known version of {name}", fix=fix)


def _narrow(runtime: Runtime, version: str | None) -> Runtime:
    return runtime._replace(libraries=runtime.at(version)) if version else runtime


def _to_json(value: object) -> object:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def _print(runtime: Runtime, version: str | None) -> None:
    count = Counter(library.role for library in runtime.libraries)
    summary = f"{count['preload']} preloaded, leaf first; {count['bundle']} bundle-only"
    if count["driver"]:
        summary += f"; {count['driver']} left to the driver"
    output.say(f"{runtime.title}, {f'version {version}' if version else 'all versions'}: {summary}")
    rows = [("LIBRARY", "ROLE", "VERSIONS", "DISTRIBUTION", "FOLDER", "DATA")]
    rows += [_row(library, library.role) for library in runtime.libraries]
    rows += [_row(library, "os") for library in runtime.os_libraries]
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    output.print_table(list(zip(*used, strict=True)), indent="  ")


def _row(library: Library, role: str) -> tuple[str, str, str, str, str, str]:
    bounds = (library.since and f">={library.since}", library.until and f"<={library.until}")
    data = ", ".join(item.source for item in library.data)
    return library.name, role, ",".join(filter(None, bounds)), library.distribution, library.folder, data
