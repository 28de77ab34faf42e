"""Follow a project's CMakeLists.txt, and the files that it includes, through their conditions."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from manywheel.builder.project.files import VENDORED_FOLDERS, Place, ProjectFiles, table
from manywheel.builder.project.trace import (
    CMAKE_OPTION,
    LONGEST_VALUE,
    UNKNOWN,
    Scope,
    Sign,
    Trace,
    Value,
    all_true,
    negated,
    switches_of,
    toolkit_version,
)

CMAKE_LISTS = "CMakeLists.txt"
_TOKEN = re.compile(
    r'#?\[(=*)\[.*?(?:\]\1\]|\Z)|#[^\n]*|"(?:[^"\\]|\\.)*"?|[()]|(?:[^\s()#"\\]|\\.)+', re.DOTALL
)
_REFERENCE = re.compile(r"\$(ENV)?\{([\w.+-]*)\}")
_FALSE = re.compile(r"|0|OFF|NO|FALSE|N|IGNORE|(.*-)?NOTFOUND", re.IGNORECASE)
_TRUE = re.compile(r"[1-9]\d*|ON|YES|TRUE|Y", re.IGNORECASE)
_ON_LINUX = {
    **dict.fromkeys(("WIN32", "MSVC", "MINGW", "APPLE", "ANDROID", "IOS", "EMSCRIPTEN"), ""),
    "UNIX": "1",
    "LINUX": "1",
    "CMAKE_SYSTEM_NAME": "Linux",
}
_SET_BY_CMAKE = re.compile(r"(?!.*_ARCHITECTURES$)(CMAKE|PROJECT|SKBUILD|ARG|Python).*|.*(_FOUND|VERSION.*)")
_LANGUAGES = {"CUDA": Sign.CUDA, "HIP": Sign.ROCM, "SYCL": Sign.XPU}
_BLOCKS = ("if", "foreach", "while", "function", "macro")
_READS_ONLY = re.compile(r"message|mark_as_advanced|(target|add|set)_\w+")
_CHECKS_A_FLAG = re.compile(r"check_(\w+_)?compiler_flag")
_VERSION_ORDERS = {"LESS": (-1,), "LESS_EQUAL": (-1, 0), "GREATER": (1,), "GREATER_EQUAL": (0, 1)}
_STEPS = 50_000  # bounds one trace, since macros that call each other twice take exponential time


@dataclass
class Command:
    """A command and its arguments as they are written. One that opens a block has the commands inside it."""

    name: str
    arguments: list[str]
    place: Place
    body: list[Command] = field(default_factory=list)
    otherwise: list[Command] = field(default_factory=list)  # an `elseif` is an `if` in here


class CMakeScript:
    """A project's CMake files, which are parsed once and can be traced under many scenarios."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        folder = table(files.pyproject, "tool", "scikit-build", "cmake").get("source-dir", ".")
        self.top_file = posixpath.normpath(f"{folder}/{CMAKE_LISTS}")
        self._parsed: dict[str, list[Command]] = {}
        self._modules: dict[str, str] | None = None

    def commands(self, file: str) -> list[Command]:
        """Return the commands of one file."""
        if file not in self._parsed:
            self._parsed[file] = _nested(_commands(self.files.text(file), file))
        return self._parsed[file]

    def module(self, name: str) -> str:
        """Return the path of the project's file that `include(name)` most likely means, or ""."""
        if self._modules is None:
            paths = (path for path in self.files.sources if path.endswith(".cmake"))
            self._modules = {posixpath.basename(path): path for path in paths}
        return self._modules.get(posixpath.basename(name).removesuffix(".cmake") + ".cmake", "")

    def follow(self, trace: Trace) -> None:
        """Add what the CMake files consult and do to a trace."""
        with suppress(RecursionError):
            _Reader(self, trace).include(self.top_file)
        trace.certain = True


def _commands(text: str, file: str) -> Iterator[Command]:
    command, depth, line, counted = Command("", [], Place(file)), 0, 1, 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word[0] == "#":
            continue
        if depth == 0 and word not in "()":
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            command = Command(word.lower(), [], Place(file, line))
            continue
        was_open, depth = depth > 0, max(0, depth + (word == "(") - (word == ")"))
        if was_open and depth:
            command.arguments.append(word)
        elif was_open:
            yield command


def _nested(commands: Iterator[Command]) -> list[Command]:
    top: list[Command] = []
    open_blocks: list[tuple[Command, list[Command]]] = []  # each with the list that is being filled
    for command in commands:
        if command.name in ("else", "elseif") and open_blocks:
            opener, _ = open_blocks.pop()
            if command.name == "elseif":
                command.name = "if"
                opener.otherwise.append(command)
            open_blocks.append(
                (command, command.body) if command.name == "if" else (opener, opener.otherwise)
            )
        elif command.name.startswith("end") and command.name[3:] in _BLOCKS:
            del open_blocks[-1:]
        else:
            (open_blocks[-1][1] if open_blocks else top).append(command)
            if command.name in _BLOCKS:
                open_blocks.append((command, command.body))
    return top


class _Reader:
    """One pass over the CMake files. All variables share one scope, which is close enough for options."""

    def __init__(self, script: CMakeScript, trace: Trace) -> None:
        self.script, self.trace = script, trace
        self.scope = Scope()
        self.scope.names.update({name: Value(text) for name, text in _ON_LINUX.items()})
        self.macros: dict[str, Command] = {}
        self.open_files: set[str] = set()
        self.place = Place(script.top_file)
        self.steps = 0

    def include(self, file: str) -> None:
        if file not in self.open_files and VENDORED_FOLDERS.isdisjoint(file.split("/")):
            self.open_files.add(file)
            self.block(self.script.commands(file))
            self.open_files.remove(file)

    def block(self, commands: list[Command]) -> bool:
        """Follow commands, and return whether the file or function goes on after them."""
        return all(map(self.command, commands))

    def command(self, command: Command) -> bool:
        self.steps += 1
        self.place, name, words = command.place, command.name, command.arguments
        if name == "return" or self.steps > _STEPS:
            return False
        if name == "if" and (taken := self.condition(words)) is not None:
            return self.block(command.body if taken else command.otherwise)
        if name in ("function", "macro") and words:
            self.macros[words[0].lower()] = command
        elif name in _BLOCKS:
            if name == "foreach" and words:
                self.scope.names[words[0]] = Value()
            blocks = (command.body, command.otherwise)
            self.scope.either(self.trace, *(partial(self.block, block) for block in blocks))
        elif words and name != "message":
            self.plain_command(name, words, [self.expanded(word) for word in words])
        elif name in self.macros:
            self.block(self.macros[name].body)
        return True

    def plain_command(self, name: str, words: list[str], values: list[Value]) -> None:
        if _CHECKS_A_FLAG.fullmatch(name) and "avx512" in " ".join(words[:-1]):
            self.declare(words[-1], Value())  # CMake skips a check whose result is given as an option
            return
        self.note_signs(name, words)
        first = values[0].known if isinstance(values[0].known, str) else ""
        if name in ("option", "cmake_dependent_option"):
            self.declare(first, values[2] if values[2:] else Value("OFF"))
        elif name == "set" and "CACHE" in words and "FORCE" not in words:
            self.declare(first, _as_list(values[1 : words.index("CACHE")]))
        elif name == "set":
            end = next((index for index, word in enumerate(words) if word in ("CACHE", "PARENT_SCOPE")), None)
            self.scope.names[first] = _as_list(values[1:end])
        elif name == "set_property" and words[0] == "CACHE" and "STRINGS" in words:
            choices = _as_list(values[words.index("STRINGS") + 1 :]).known
            self.trace.compare(self.variable(words[1]), choices.split(";") if choices is not UNKNOWN else [])
        elif name == "string" and first in ("TOLOWER", "TOUPPER") and values[2:]:
            text = values[1].known
            known = text if text is UNKNOWN else text.lower() if first == "TOLOWER" else text.upper()
            self.scope.names[words[2]] = Value(known, values[1].switches)
        elif name == "include":
            self.include(self.script.module(words[0].strip('"')))
        elif name == "add_subdirectory":
            folder = re.sub(r"^\$\{\w+_DIR\}/", "", words[0].strip('"'))
            self.include(posixpath.normpath(f"{self.place.file}/../{folder}/{CMAKE_LISTS}"))
        elif macro := self.macros.get(name):
            self.scope.names.update(zip(macro.arguments[1:], values, strict=False))
            self.block(macro.body)
        elif not _READS_ONLY.fullmatch(name):  # any other command may store a result in one of its arguments
            self.scope.names.update({word: Value() for word in words if word.isidentifier()})

    def note_signs(self, name: str, words: list[str]) -> None:
        if name in ("project", "enable_language"):
            for language in _LANGUAGES.keys() & words:
                self.trace.mark(_LANGUAGES[language], self.place, "language")
            if "CUDA" in words:  # CMake now fills this in from CUDAARCHS, which the builder sets
                self.scope.names.setdefault("CMAKE_CUDA_ARCHITECTURES", Value())
        elif name in ("cuda_add_library", "hip_add_library"):
            self.trace.mark(_LANGUAGES[name.partition("_")[0].upper()], self.place, "language")
        if re.search(r"add_(library|module|extension|executable)$", name):
            self.trace.mark(Sign.BINARY, self.place, name)
        for index, word in enumerate(words):
            if not word.strip('"').endswith((".cu", ".hip")):  # lists of sources are often made in any case
                self.trace.mark_text(word.strip('"'), self.place)
            if word == "CUDA_ARCHITECTURES" or (
                (name, word) == ("set", "CMAKE_CUDA_ARCHITECTURES")
                and ("CACHE" in words) <= ("FORCE" in words)
            ):
                self.note_architectures(words[index + 1 :])

    def note_architectures(self, words: list[str]) -> None:
        for item in ";".join(word.strip('"') for word in words).split(";"):
            if not (found := re.fullmatch(r"(\d{2,3}[af]?)(-real|-virtual)?", item)):
                break
            self.trace.mark(Sign.CUDA_ARCH, self.place, found[1] + "+PTX" * (found[2] != "-real"))

    def declare(self, name: str, default: Value) -> None:
        """Read an option or a cache variable. It keeps a value that the script has already given it."""
        if name and name not in self.scope.names:
            self.scope.names[name] = self.option(name, default)

    def option(self, name: str, default: Value) -> Value:
        passed = self.trace.cmake_options.get(CMAKE_OPTION + name, default.known)
        return self.trace.consult(CMAKE_OPTION + name, self.place, default._replace(known=passed))

    def variable(self, name: str) -> Value:
        """Return a variable's value, which is None if it is not defined."""
        if name.startswith("ENV{"):
            return self.trace.consult(name[4:-1], self.place, Value(None))
        if value := self.scope.get(name):
            return value
        return Value() if _SET_BY_CMAKE.fullmatch(name) else self.option(name, Value(None))

    def expanded(self, word: str) -> Value:
        """Return an argument's text, with its references to variables filled in."""
        used: list[Value] = []

        def fill_in(reference: re.Match[str]) -> str:
            name = reference[2]
            is_set = (
                reference[1]
                or name in self.scope.names
                or CMAKE_OPTION + name in self.trace.scenario.settings
            )
            used.append(self.variable(f"ENV{{{name}}}" if reference[1] else name) if is_set else Value())
            return used[-1].known if isinstance(used[-1].known, str) else ""

        text = _REFERENCE.sub(fill_in, word.strip('"')[:LONGEST_VALUE])
        is_known = "${" not in text and "$ENV{" not in text and len(text) < LONGEST_VALUE
        return Value(
            text if is_known and all(v.known is not UNKNOWN for v in used) else UNKNOWN, switches_of(used)
        )

    def condition(self, words: list[str]) -> bool | None:
        """Return the result of an `if`, or None if it is not known."""
        if len(terms := _split(words, "OR")) > 1:
            return negated(all_true([negated(self.condition(term)) for term in terms]))
        if len(terms := _split(words, "AND")) > 1:
            return all_true([self.condition(term) for term in terms])
        match words:
            case ["NOT", *rest]:
                return negated(self.condition(rest))
            case ["(", *inner, ")"]:
                return self.condition(inner)
            case ["DEFINED", name]:
                known = UNKNOWN if "$" in name else self.variable(name).known
                return None if known is UNKNOWN else known is not None
            case [word]:
                known = self.operand(word, undefined="").known
                return None if known is UNKNOWN else not _FALSE.fullmatch(known)
            case [left, comparison, right]:
                return self.comparison(left, comparison, right)
        return None

    def operand(self, word: str, undefined: str) -> Value:
        """Return the value of a word in a condition, where a bare word names a variable."""
        if not word.isidentifier() or _TRUE.fullmatch(word) or _FALSE.fullmatch(word):
            return self.expanded(word)
        value = self.variable(word)
        return value._replace(known=undefined) if value.known is None else value

    def comparison(self, left: str, comparison: str, right: str) -> bool | None:
        one, other = self.operand(left, undefined=left), self.scope.get(right) or self.expanded(right)
        if comparison in ("STREQUAL", "EQUAL"):
            self.trace.compare(one, [other.known])
            return None if UNKNOWN in (one.known, other.known) else bool(one.known == other.known)
        if comparison == "MATCHES" and (found := re.fullmatch(r"\^?\(?([\w|]+)\)?\$?", str(other.known))):
            self.trace.compare(one, found[1].split("|"))
            return None if one.known is UNKNOWN else any(word in one.known for word in found[1].split("|"))
        versions = toolkit_version(other.known, self.trace.scenario) if "CUDA" in left.upper() else None
        if versions and (orders := _VERSION_ORDERS.get(comparison.removeprefix("VERSION_"))):
            return (versions[0] > versions[1]) - (versions[0] < versions[1]) in orders
        return None


def _as_list(values: list[Value]) -> Value:
    texts: list[Any] = [value.known for value in values]
    return Value(UNKNOWN if UNKNOWN in texts else ";".join(texts), switches_of(values))


def _split(words: list[str], operator: str) -> list[list[str]]:
    """Split a condition at an operator, outside parentheses."""
    terms: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word == operator and depth == 0:
            terms.append([])
        else:
            terms[-1].append(word)
    return terms
