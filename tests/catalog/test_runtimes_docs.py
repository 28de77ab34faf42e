import os
import re
import sys

import yaml

from manywheel.catalog.runtimes import load
from tests.support.tools import REPOSITORY, run

PAGE = REPOSITORY / "docs/libraries.md"
REFRESH = "UPDATE_GOLDEN=1 pytest tests/catalog/test_runtimes_docs.py"
MARK = f"<!-- Generated from here on: {REFRESH} -->\n"
FLAGS = ("keep_name", "bare_name", "optional", "generic")


def code(*names):
    return ", ".join(f"`{name}`" for name in names if name)


def table(rows):
    header, *body = zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def library_row(library, role):
    notes = [flag.replace("_", " ") for flag in FLAGS if getattr(library, flag)]
    notes += [f"{key} {getattr(library, key)}" for key in ("since", "until") if getattr(library, key)]
    data = ", ".join(f"`{item.source}` ({item.filter})" for item in library.data)
    place = (library.distribution, code(library.folder))
    return code(library.name), role, *place, code(*library.opens), data, ", ".join(notes)


def section(runtime):
    rows = [("Library", "Role", "Distribution", "Folder", "Opens", "Data", "Notes")]
    rows += [library_row(library, library.role) for library in runtime.libraries if library.role != "driver"]
    rows += [library_row(library, "OS") for library in runtime.os_libraries]
    parts = [f"### `{runtime.name}`: {runtime.title}", table(rows)]
    if drivers := [library.name for library in runtime.libraries if library.role == "driver"]:
        parts.append(f"Left to the driver: {code(*drivers)}.")
    if runtime.plugins:
        parts.append(f"Plugins, never followed: {code(*runtime.plugins)}.")
    if runtime.bound == "major" and len(runtime.versions) > 1:
        versions = runtime.versions
        rows = [(name, *(row.get(name, "") for row in versions.values())) for name in runtime.distributions]
        parts.append(table([("Lowest version for", *versions), *rows]))
    return "\n\n".join(parts)


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_the_tables_are_current():
    prose, _ = PAGE.read_text().split(MARK)
    expected = prose + MARK + "".join(f"\n{section(runtime)}\n" for runtime in load().runtimes.values())
    if os.environ.get("UPDATE_GOLDEN"):
        PAGE.write_text(expected)
    assert PAGE.read_text() == expected, f"run {REFRESH}"


def test_the_override_examples_load():
    minor, major = (load(yaml.load(text, yaml.BaseLoader)).runtimes for text in examples("yaml"))
    assert minor["cuda13"].minimum("nvidia-cuda-runtime", "13.6") == "13.6"
    assert major["cuda14"].find("libcudart.so.14").folder == "nvidia/cu14/lib"


def test_the_build_script_example_imports_no_manywheel():
    (script,) = examples("python")
    script += "import sys; print(len(preloads), 'manywheel' in sys.modules)"
    assert run(sys.executable, "-S", "-c", script, cwd=REPOSITORY).stdout.split() == ["22", "False"]
