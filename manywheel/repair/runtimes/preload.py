"""Generating the preload module, and reading the one that an earlier repair left."""

from __future__ import annotations

import ast
import io
import posixpath
import re
import shlex
import tokenize
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.catalog.runtimes import version_key
from manywheel.catalog.variants import TORCH
from manywheel.deps.layout import Binary, Environment
from manywheel.deps.roles import PRELOAD_MODULE
from manywheel.errors import FaultError
from manywheel.findings import Finding, warning
from manywheel.repair.plan import PlannedFile
from manywheel.repair.runtimes.link import Provided
from manywheel.repair.runtimes.select import TorchVariant

_TEMPLATE = Path(__file__).with_name("preload_template.py")
_FORMAT = 1


@dataclass(frozen=True)
class Preload:
    linked: Sequence[Provided]  # leaf first
    modules: Mapping[str, Sequence[str]]  # the file names among them that each extension module links
    aliases: Sequence[str]  # installed paths
    requirements: Mapping[str, str]
    torch_variant: TorchVariant | None

    def source(self, folder: str) -> bytes:
        """The module for the package that is installed in this folder."""
        # torch goes first, so that it loads the runtime that it was built for.
        ordered = sorted(self.linked, key=lambda provided: provided.distribution != TORCH)
        values = {
            "TORCH": ascii(self._torch()),
            "LIBRARIES": _tuple_of(
                [(p.binary.file_name, p.folder, p.distribution, _when(p), self._command(p)) for p in ordered]
            ),
            "MODULES": _tuple_of([(module, tuple(names)) for module, names in sorted(self.modules.items())]),
            "ALIASES": _tuple_of([posixpath.relpath(alias, folder) for alias in self.aliases]),
        }
        pattern = re.compile(rf"^({'|'.join(values)}): .*$", re.MULTILINE)
        text = pattern.sub(lambda found: f"{found[1]} = {values[found[1]]}", _TEMPLATE.read_text("utf-8"))
        return re.sub(r"  # type: ignore.*", "", text).encode()

    def _command(self, provided: Provided) -> str:
        requirement = shlex.quote(self.requirements[provided.distribution])
        index = provided.use.runtime.distributions[provided.distribution].index if provided.use else ""
        if provided.distribution != TORCH:
            return f"pip install {requirement}" + (f" --extra-index-url {index}" if index else "")
        variant = self.torch_variant.name if self.torch_variant else ""
        where = f" --index-url {index.format(variant=variant)}" if index and variant else ""
        return f"pip install --force-reinstall {requirement}{where}"

    def _torch(self) -> tuple[object, ...] | None:
        if TORCH not in self.requirements:
            return None
        variant = self.torch_variant
        runtime = (variant.field, variant.major, variant.title) if variant and variant.major else ()
        return self.requirements[TORCH], *_series_allowed(Requirement(self.requirements[TORCH])), runtime


def earlier_layout(
    files: Mapping[str, PlannedFile], read: Callable[[PlannedFile], bytes]
) -> dict[str, tuple[str, str]]:
    """The folder and distribution of each library that an earlier repair linked."""
    layout = {}
    for name in (name for name in files if name.endswith(f"/{PRELOAD_MODULE}.py")):
        try:
            assignments = (node for node in ast.parse(read(files[name])).body if isinstance(node, ast.Assign))
            tables = {ast.unparse(node.targets[0]): node.value for node in assignments}
            if ast.literal_eval(tables["FORMAT"]) != _FORMAT:
                raise ValueError
            for library, folder, distribution, *_ in ast.literal_eval(tables["LIBRARIES"]):
                layout[str(library)] = str(folder), str(distribution)
        # The last two are how Python's parser refuses deep nesting.
        except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
            cause = "was edited, or was written by a newer manywheel"
            raise FaultError.of("bad-preload", cause, file=name, fix="repair the original wheel") from None
    return layout


def _when(provided: Provided) -> str:
    if provided.distribution == TORCH:
        return "torch for a GPU" if provided.entry and provided.entry.accelerator else "torch"
    return "first" if provided.entry is None or provided.entry.role == "preload" else "on demand"


def _series_allowed(requirement: Requirement) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The oldest and newest X.Y; empty where the requirement leaves it open."""
    exact = (s for s in requirement.specifier if re.match(r"\d+\.\d", s.version))
    bounds = {specifier.operator: version_key(specifier.version) for specifier in exact}
    oldest = bounds.get("==") or bounds.get(">=") or ()
    is_one_series = "==" in bounds or (oldest and bounds.get("<") == (oldest[0], oldest[1] + 1))
    return oldest, oldest if is_one_series else ()


def _tuple_of(rows: Sequence[object]) -> str:
    return "".join(["(\n", *(f"    {row!a},\n" for row in rows), ")"]) if rows else "()"


# Making an import the first thing that a module does, without changing what the module means.


_SKIPPED = (tokenize.COMMENT, tokenize.NL, tokenize.ENCODING)
_TEXT_START = re.compile(r"[rRuU]?['\"]")


def with_first_statement(source: bytes, statement: str) -> bytes:
    """It goes after the docstring and the __future__ imports. Raises SyntaxError if those cannot be read."""
    try:
        encoding, _ = tokenize.detect_encoding(iter(source.splitlines(keepends=True)).__next__)
        lines = io.StringIO(source.decode(encoding), newline="").readlines()
        (row, column), shares_line = _end_of_preamble(lines)
    except (tokenize.TokenError, UnicodeError, LookupError) as problem:
        raise SyntaxError(str(problem)) from None
    if any(line.split("#")[0].strip() == statement or f"; {statement}" in line for line in lines):
        return source
    ending = lines[0][len(lines[0].rstrip("\r\n")) :] if lines else ""
    ending = ending or "\n"
    if shares_line:
        lines[row - 1] = f"{lines[row - 1][:column]}; {statement}{lines[row - 1][column:]}"
    else:
        if row and not lines[row - 1].endswith(("\n", "\r")):
            lines[row - 1] += ending
        lines.insert(row, statement + ending)
    return "".join(lines).encode(encoding)


def _end_of_preamble(lines: list[str]) -> tuple[tuple[int, int], bool]:
    """The row and column to insert after, and whether another statement may follow on that row."""
    # A shebang and a coding line count only on the first two rows.
    comments = [row + 1 for row, line in enumerate(lines[:2]) if _is_leading_comment(lines, row, line)]
    end = (max(comments, default=0), 0)
    shares_line = False
    for index, (tokens, terminator) in enumerate(_statements(lines)):
        is_docstring = index == 0 and _is_plain_string(tokens)
        if not is_docstring and [token.string for token in tokens[:2]] != ["from", "__future__"]:
            break
        shares_line = terminator.string == ";"
        end = tokens[-1].end if shares_line else terminator.start
    return end, shares_line


def _is_leading_comment(lines: list[str], row: int, line: str) -> bool:
    return line.lstrip().startswith("#") and all(above.lstrip()[:1] in ("#", "") for above in lines[:row])


def _is_plain_string(tokens: list[tokenize.TokenInfo]) -> bool:
    strings = [token for token in tokens if token.string not in ("(", ")")]
    return bool(strings) and all(t.type == tokenize.STRING and _TEXT_START.match(t.string) for t in strings)


def _statements(lines: list[str]) -> Iterator[tuple[list[tokenize.TokenInfo], tokenize.TokenInfo]]:
    """Only while they could belong to the preamble: the rest may be in a newer syntax than ours."""
    plain = iter(line.rstrip("\r\n") + "\n" for line in lines)
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(lambda: next(plain, "")):
        if token.type == tokenize.NEWLINE or token.string == ";":
            if tokens:
                yield tokens, token
            tokens = []
        elif token.type not in _SKIPPED:
            if not tokens and token.type != tokenize.STRING and token.string not in ("from", "("):
                return
            tokens.append(token)


# Putting the preload into the packages that need it.


_STATEMENT = f"from . import {PRELOAD_MODULE}"
_SHARED_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\(")


def add_preload(
    files: dict[str, PlannedFile],
    preload: Preload,
    users: Iterable[Binary],
    environment: Environment,
    read: Callable[[PlannedFile], bytes],
) -> tuple[list[str], list[Finding]]:
    """Hook the outermost package around each of `users`. Returns the modules written, and the warnings."""
    inits = {posixpath.dirname(environment.path_of(n)): n for n in files if n.endswith("/__init__.py")}
    outermost: dict[str, bytes] = {}
    for folder in sorted(filter(environment.in_site, inits)):
        # Other wheels overwrite the __init__.py of a namespace that they share.
        if not _around(folder, outermost) and not _SHARED_NAMESPACE.search(
            source := read(files[inits[folder]])
        ):
            outermost[folder] = source
    homes = {user: _around(user.folder, outermost) for user in users}
    # What is in no package is imported or opened by one of them.
    hooked = set(outermost) if None in homes.values() else set(filter(None, homes.values()))
    written, problems = [], {}
    for package in sorted(hooked):
        member = inits[package]
        try:
            changed = with_first_statement(outermost[package], _STATEMENT)
        except SyntaxError as problem:
            problems[member] = f"cannot be given the preload, as it is not valid Python ({problem})"
            continue
        folder = posixpath.dirname(member)
        if changed != outermost[package]:
            files[member] = replace(files[member], source=changed)
            for stale in [name for name in files if name.startswith(f"{folder}/__pycache__/__init__.")]:
                del files[stale]
        written.append(f"{folder}/{PRELOAD_MODULE}.py")
        files[written[-1]] = PlannedFile(preload.source(package))
    for user, home in homes.items():
        if home is None and (user.elf.python_modules or not hooked):
            problems[user.name] = "is in no package with an __init__.py, so it can rely only on its RPATH"
    fix = "it loads when all is installed in one site-packages; move it into a package to lift that limit"
    return written, [warning("no-preload", cause, file=name, fix=fix) for name, cause in problems.items()]


def _around(folder: str, packages: Iterable[str]) -> str | None:
    return next((package for package in packages if f"{folder}/".startswith(f"{package}/")), None)
