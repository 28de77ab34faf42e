"""Typed readers for YAML nodes. A mistake is noted and reading goes on, so that all are reported at once."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from manywheel import limits
from manywheel.errors import InputError
from manywheel.findings import Finding, error

_TAG = "tag:yaml.org,2002:"
MERGE_TAG = _TAG + "merge"
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def is_null(node: yaml.Node) -> bool:
    return node.tag == _TAG + "null"


def read(path: Path) -> yaml.Node | None:
    """Return the file's one document, or None if it says nothing."""
    text = _text(path)
    try:
        documents = [node for node in yaml.compose_all(text, Loader=_BoundedLoader) if not is_null(node)]
    except limits.LimitError as problem:
        raise problem.about(str(path)) from None
    except RecursionError:  # only past a raised limit
        raise InputError.of("config-syntax", "nested too deeply to be read", file=str(path)) from None
    except yaml.MarkedYAMLError as problem:
        raise _syntax_error(path, text, problem) from problem
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        cause = f"the control character {ord(text[problem.position]):#04x} is not allowed in YAML"
        raise InputError.of(
            "config-syntax", cause, file=f"{path}:{line}", fix="save it as UTF-8"
        ) from problem
    except (OverflowError, ValueError) as problem:  # how the scanner meets an escape beyond Unicode
        raise InputError.of("config-syntax", f"not valid YAML: {problem}", file=str(path)) from problem
    if len(documents) > 1:
        place = f"{path}:{documents[1].start_mark.line + 1}"
        raise InputError.of("config-syntax", "a second YAML document", file=place, fix="remove the `---`")
    return documents[0] if documents else None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            limits.enforce("config-size", os.fstat(file.fileno()).st_size, str(path))
            data = b""
            while len(data) <= limits.value("config-size") and (more := file.read(1 << 20)):
                data += more  # a pipe has no size
    except OSError as problem:
        cause = f"cannot read the config: {problem.strerror}"
        fix = "run from the project's root, or name the file with --config"
        raise InputError.of("config-unreadable", cause, file=str(path), fix=fix) from problem
    limits.enforce("config-size", len(data), str(path), at_least=True)
    encoding = next((name for name, marks in _ENCODINGS.items() if data.startswith(marks)), "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as problem:
        line = data[: problem.start].decode(encoding, "replace").count("\n") + 1
        cause = f"not {encoding.upper()} text"
        place = f"{path}:{line}"
        raise InputError.of("config-unreadable", cause, file=place, fix="save it as UTF-8") from problem


def _syntax_error(path: Path, text: str, problem: yaml.MarkedYAMLError) -> InputError:
    mark = problem.problem_mark
    cause = str(problem.problem)
    if problem.context and problem.context_mark:
        cause += f" ({problem.context}, line {problem.context_mark.line + 1})"
    fix = "use spaces, not tabs" if mark and text[mark.index : mark.index + 1] == "\t" else ""
    # It comes with text pasted from a web page, and YAML trips over it only on a later line.
    if mark and (position := text.rfind("\xa0", 0, mark.index + 1)) >= 0:
        line = text.count("\n", 0, position) + 1
        fix = fix or f"line {line} has a non-breaking space; type an ordinary one"
    return InputError.of("config-syntax", cause, file=f"{path}:{mark.line + 1 if mark else 1}", fix=fix)


class _BoundedLoader(yaml.SafeLoader):
    """Refuses what would make a walk of the tree endless or huge. An alias counts as all that it repeats."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._depth = 0
        self._nodes = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        limits.enforce("config-depth", self._depth + 1, at_least=True)
        if getattr(event, "tag", None) not in (None, "!", _TAG + "str", _TAG + "float", _TAG + "int"):
            raise _refusal(
                event, f"the YAML tag {event.tag} has no meaning here; quote text that starts with !"
            )
        before = self._nodes
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._nodes += 1
            self._sizes[id(node)] = self._nodes - before
        elif id(node) in self._sizes:
            self._nodes += self._sizes[id(node)]
        else:
            raise _refusal(event, f"the alias *{event.anchor} contains itself")
        limits.enforce("config-nodes", self._nodes, at_least=True)
        return node


def _refusal(event: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=event.start_mark)


T = TypeVar("T")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadValue(Exception):
    """Raised by a function that converts one piece of text."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix


def suggest(word: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.7 if len(word) < 4 else 0.6)
    return f"did you mean `{nearest[0]}`?" if nearest else f"use one of: {', '.join(known)}"


class Mistakes:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A dict, because an alias would otherwise repeat the mistakes of what it names.
        self._lines: dict[Finding, int] = {}

    def add(self, line: int, code: str, cause: str, fix: str = "") -> None:
        self._lines[error(code, cause, file=f"{self._path}:{line}", fix=fix)] = line

    def raise_if_any(self) -> None:
        if self._lines:
            raise InputError(*sorted(self._lines, key=self._lines.__getitem__))


@dataclass(frozen=True)
class Field:
    """A node, and the key that it stands under."""

    name: str
    node: yaml.Node
    mistakes: Mistakes

    @property
    def line(self) -> int:
        return int(self.node.start_mark.line) + 1

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    def refuse(self, cause: str, fix: str = "", code: str = "config-value") -> None:
        self.mistakes.add(self.line, code, f"{self.name}: {cause}" if self.name else cause, fix)

    def value(self, convert: Callable[[str], T]) -> T | None:
        if not self.is_scalar:
            shape = "a list" if isinstance(self.node, yaml.SequenceNode) else "a mapping"
            self.refuse(f"expected one value, found {shape}")
        elif is_null(self.node) or not self.node.value.strip():
            self.refuse("has no value")
        elif not self.node.value.strip().isprintable():
            self.refuse(f"{self.node.value!r} holds a line break or an invisible character")
        else:
            try:
                return convert(self.node.value.strip())
            except BadValue as problem:
                self.refuse(str(problem), problem.fix)
        return None

    def items(self) -> list[Field]:
        """One value stands for a list of one, and no value for an empty list."""
        if isinstance(self.node, yaml.SequenceNode):
            return [Field(self.name, node, self.mistakes) for node in self.node.value]
        return [] if is_null(self.node) else [self]

    def required_items(self) -> list[Field]:
        if not self.items():
            self.refuse("has no value")
        return self.items()

    def verbatim(self) -> str:
        """Text in which spaces and line breaks matter, and which may be empty."""
        if not self.is_scalar:
            self.refuse("expected text, found a list or a mapping", "put the text in quotes")
        elif re.search("[\0\ud800-\udfff]", self.node.value):
            self.refuse("holds a character that no program can be given")
        else:
            return str(self.node.value)
        return ""

    def labels(self) -> tuple[str, ...]:
        """A list whose items may hold spaces, which may also be typed as `a, b`."""
        return tuple(part.strip() for text in self.texts() for part in text.split(",") if part.strip())

    def texts(self) -> tuple[str, ...]:
        return tuple(text for item in self.items() if (text := item.value(str)))

    def words(self, convert: Callable[[str], str]) -> tuple[str, ...]:
        """A list of distinct words, which may also be typed as `a, b` or `a;b`."""
        found: dict[str, None] = {}
        for item in self.required_items():
            for typed in item.value(_split) or ():
                try:
                    word = convert(typed)
                except BadValue as problem:
                    item.refuse(str(problem), problem.fix)
                    continue
                if word in found:
                    item.refuse(f"{word} is listed twice")
                found[word] = None
        return tuple(found)

    def plain(self) -> Any:
        """Dicts, lists and text as typed, for a section that another part validates. No value is `{}`."""
        if isinstance(self.node, yaml.SequenceNode):
            return [item.plain() for item in self.items()]
        if isinstance(self.node, yaml.ScalarNode):
            return {} if is_null(self.node) else self.node.value
        return {key: field.plain() for key, field in self.named().items()}

    def named(self) -> Entries:
        """The entries under keys that the user chooses, as typed."""
        return self._entries(None)

    def mapping(self, known: Collection[str]) -> Entries:
        """The entries by canonical key: lower case, with underscores."""
        return self._entries(known)

    def _entries(self, known: Collection[str] | None) -> Entries:
        if is_null(self.node):
            return Entries()
        if not isinstance(self.node, yaml.MappingNode):
            fix = f"the keys are: {', '.join(known)}" if known else ""
            self.refuse("expected lines of the form `key: value`", fix)
            return Entries()
        merged: dict[str, Field] = {}
        entries: dict[str, Field] = {}
        lines: dict[str, int] = {}
        for key_node, node in self.node.value:
            if key_node.tag == MERGE_TAG:
                for base in Field(self.name, node, self.mistakes).items():
                    merged = base._entries(known) | merged
                continue
            key_field = Field(self.name, key_node, self.mistakes)
            if not (typed := key_field.value(str)):
                continue
            key = typed if known is None else typed.lower().replace("-", "_")
            if known is not None and key not in known:
                fix = "put a space after the colon" if ":" in key else suggest(key, known)
                if self.node.flow_style and is_null(node) and ":" not in key:
                    fix = "inside braces, a list needs brackets: [a, b]"
                key_field.refuse(f"unknown key `{typed}`", fix, "config-unknown-key")
            elif key in entries:
                cause = f"`{typed}` is already set on line {lines[key]}"
                key_field.refuse(cause, "keep one of the two", "config-repeated-key")
            else:
                entries[key] = Field(key, node, self.mistakes)
                lines[key] = key_field.line
        return Entries(merged | entries)


class Entries(dict[str, Field]):
    """A mapping's fields, with readers that give nothing for a key that is left out."""

    def read(self, key: str, reader: Callable[[Field], T]) -> T | None:
        return reader(self[key]) if key in self else None

    def value(self, key: str, convert: Callable[[str], T]) -> T | None:
        return self[key].value(convert) if key in self else None

    def words(self, key: str, convert: Callable[[str], str]) -> tuple[str, ...]:
        return self[key].words(convert) if key in self else ()

    def listed(self, key: str) -> list[Field]:
        return self[key].items() if key in self else []


def _split(text: str) -> list[str]:
    if words := re.findall(r"[^,; ]+", text):
        return words
    raise BadValue("has no value")


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise BadValue(f"`{text}` is neither true nor false")
    return _BOOLEANS[text.lower()]


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise BadValue(f"`{text}` is not a whole number")
    return int(text)


def number(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)", text):
        raise BadValue(f"`{text}` is not a number")
    return float(text)
