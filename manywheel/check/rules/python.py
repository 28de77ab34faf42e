"""Whether the Pythons that may install a wheel can import its extension modules."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from manywheel.check.closure import Closure
from manywheel.check.subject import Subject
from manywheel.deps.layout import Binary
from manywheel.deps.roles import is_module, is_test, module_name
from manywheel.findings import Finding, error, warning
from manywheel.text import first_few
from manywheel.versions import overlap
from manywheel.wheel.filename import WheelName
from manywheel.wheel.scan import Identity

_SUFFIX = re.compile(r"\.cpython-(\d)(\d+)(t?)[dm]*(?:-[\w-]+)?\.so$")
_MODULE_FILE = re.compile(r"(?!\d)\w+(?P<abi>\.(cpython-[\w-]+|pypy[\w-]+|abi3t?))?\.so")


def requires_python_findings(identity: Identity) -> Iterator[Finding]:
    text = identity.metadata.first("Requires-Python")
    if not text:
        return
    required, tagged = _required(identity), identity.name.python_versions
    if required is None:
        cause = f"`Requires-Python: {text}` cannot be parsed, so it was not held to the tag"
        yield warning("metadata-mismatch", cause, fix="correct requires-python, and build again")
    elif tagged and not any(_admits(required, python) for python in tagged):
        cause = f"no Python can install it: the tag says {_tag(identity.name)}, but Requires-Python is {text}"
        yield error("metadata-mismatch", cause, fix="correct requires-python, or build for another Python")


def suffix_findings(subject: Subject) -> Iterator[Finding]:
    """Python imports a module only under its own suffix, or a neutral one."""
    name = subject.inventory.identity.name
    built_for: dict[str, dict[str, Binary]] = {}
    for binary in filter(is_module, subject.binaries):
        found = _SUFFIX.search(binary.file_name)
        module = f"{binary.folder}/{binary.file_name.partition('.')[0]}"
        built_for.setdefault(module, {})[f"{found[1]}.{found[2]}{found[3]}" if found else ""] = binary
    for files in built_for.values():
        # A wheel for any Python that ships a file for each of several is taken at its word.
        if "" in files or name.cpython in files or (not name.cpython and len(files) > 1):
            continue
        python, binary = next(iter(files.items()))
        if not name.cpython and name.python_versions == [python]:
            continue
        is_abi_untrue = name.cpython or name.abis[0].startswith("abi3")
        report = error if is_abi_untrue or _fails_for_some(subject, binary, python) else warning
        cause = f"only Python {python} can import it, but the tag says {_tag(name)}"
        fix = "clean the build folder, and build for the tag's Python"
        if not is_abi_untrue:
            fix = "have the build backend tag the wheel for that Python"
        yield report("wrong-python", cause, file=binary.name, fix=fix)


def module_name_findings(subject: Subject, closure: Closure) -> Iterator[Finding]:
    """A file with no PyInit_ at all is left alone: setuptools names plain libraries like modules too."""
    for load in closure.loads:
        binary, name = load.root, module_name(load.root)
        form = _MODULE_FILE.fullmatch(binary.file_name)
        if not (form and binary.elf.python_modules) or binary.file_name in closure.needed:
            continue
        # Python's lookup goes on into the libraries that the file links.
        if any(name in mapped.elf.python_modules for mapped in load.mapped):
            continue
        is_imported = form["abi"] or closure.sources.imports(name)
        if not is_imported and name.startswith("lib"):
            continue
        is_certain = is_imported and not is_test(binary.name) and not closure.sources.loader_of(binary)
        defined = first_few(f"PyInit_{module}" for module in binary.elf.python_modules)
        yield (error if is_certain else warning)(
            "wrong-module-name",
            f"cannot be imported as {name}: it defines {defined}, but not PyInit_{name}",
            file=binary.name,
            fix="give the module the same name in its source and in the build",
        )


def _fails_for_some(subject: Subject, module: Binary, python: str) -> bool:
    """Whether another Python may install the wheel, and finds no source to import in the module's place."""
    identity = subject.inventory.identity
    fallback = module.name.removesuffix(module.file_name) + module.file_name.partition(".")[0] + ".py"
    if is_test(module.name) or fallback in subject.inventory.files:
        return False
    required = _required(identity) or SpecifierSet()
    return any(
        other != python.rstrip("t") and _admits(required, other) for other in identity.name.python_versions
    )


def _required(identity: Identity) -> SpecifierSet | None:
    try:
        return SpecifierSet(identity.metadata.first("Requires-Python"))
    except InvalidSpecifier:
        return None


def _admits(required: SpecifierSet, python: str) -> bool:
    return overlap(required, SpecifierSet(f"=={python}.*"))


def _tag(name: WheelName) -> str:
    return f"{'.'.join(name.pythons)}-{'.'.join(name.abis)}"
