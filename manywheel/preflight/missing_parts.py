"""Find the wheel's modules that import a part of their own package which was left out of the wheel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from manywheel.preflight.contents import Contents, parents
from manywheel.text import decode

# Only an import that is not indented is sure to run. Parsing all of torch would take nine seconds, and a
# wrong match does no harm here, because each suspect is then really imported.
_IMPORT = re.compile(
    r"\nimport +(?P<plain>[\w.]+)"
    r"|\nfrom +(?P<dots>\.*)(?P<module>[\w.]*) +import +(?P<names>\([^()]{0,9999}\)|.*)"
)
_NAME = re.compile(r"(?:^|[(,])\s*(\w+)")
MOST_SUSPECTS = 10


def suspects(contents: Contents) -> list[str]:
    """Name one module for each part of the package that is imported, and that seems not to be installed."""
    sources = contents.source_modules()
    packages = {name for name, path in sources.items() if path.endswith("/__init__.py")}
    present = contents.own_modules()
    present |= {parent for name in present for parent in parents(name)}
    texts = {name: f"\n{decode(Path(path).read_bytes())}" for name, path in sources.items()}
    words = {name: set(re.findall(r"\w+", texts[name])) for name in packages}
    first_importer: dict[str, str] = {}
    for name, text in texts.items():
        for target, is_surely_a_module in _imports(
            text, name if name in packages else name.rpartition(".")[0]
        ):
            missing = next((m for m in reversed([target, *parents(target)]) if m not in present), "")
            package, _, last = missing.rpartition(".")
            if package not in packages:
                continue
            # `from p import x` may also mean a name that p defines, or gets from `import *` or __getattr__.
            may_be_a_name = (
                last in words[package] or "import *" in texts[package] or "__getattr__" in words[package]
            )
            if is_surely_a_module or not may_be_a_name:
                first_importer.setdefault(missing, name)
    return sorted(set(first_importer.values()))


def _imports(text: str, package: str) -> Iterator[tuple[str, bool]]:
    """Yield the full name of everything that a module imports, and whether that has to be a module."""
    for found in _IMPORT.finditer(text):
        if found["plain"]:
            yield found["plain"], True
            continue
        base = package.rsplit(".", len(found["dots"]) - 1)[0] if found["dots"] else ""
        module = ".".join(filter(None, (base, found["module"])))
        yield module, True
        for name in _NAME.findall(re.sub(r"#.*", "", found["names"])):
            yield f"{module}.{name}", False
