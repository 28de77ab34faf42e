"""Load a config file as a tree of YAML nodes, within the limits on its size and depth."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import Any

import yaml

from manywheel import limits
from manywheel.errors import InputError
from manywheel.options.yaml_fields import TAG_PREFIX, is_null

_ALLOWED_TAGS = (None, "!", *(TAG_PREFIX + name for name in ("str", "float", "int")))
_FIXES = {"\t": "use spaces, not tabs", "`": "remove the ``` lines of Markdown, or put the value in quotes"}
# UTF-32 comes first, because its little-endian byte-order mark begins with UTF-16's.
_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def read(path: Path) -> yaml.Node | None:
    """Return the root node of the file's YAML document, or None if the file is empty."""
    text = _text(path)
    try:
        documents = [node for node in yaml.compose_all(text, Loader=_BoundedLoader) if not is_null(node)]
    except limits.LimitError as problem:
        raise problem.about(str(path)) from None
    except RecursionError:  # possible only if the user raised config-depth
        raise InputError.of("config-syntax", "nested too deeply to be read", file=str(path)) from None
    except yaml.MarkedYAMLError as problem:
        raise _syntax_error(path, text, problem) from problem
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        cause = f"the control character {ord(text[problem.position]):#04x} is not allowed in YAML"
        raise InputError.of(
            "config-syntax", cause, file=f"{path}:{line}", fix="save it as UTF-8"
        ) from problem
    except (OverflowError, ValueError) as problem:  # PyYAML raises these for an escape beyond Unicode
        raise InputError.of("config-syntax", f"not valid YAML: {problem}", file=str(path)) from problem
    if len(documents) > 1:
        place = f"{path}:{documents[1].start_mark.line + 1}"
        raise InputError.of("config-syntax", "has a second YAML document", file=place, fix="remove the `---`")
    return documents[0] if documents else None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            limits.enforce("config-size", os.fstat(file.fileno()).st_size, str(path))
            data = b""
            while len(data) <= limits.value("config-size") and (more := file.read(1 << 20)):
                data += more  # read in pieces, because a pipe reports no size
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
    fix = _FIXES.get(text[mark.index : mark.index + 1], "") if mark else ""
    if "alias" in cause:
        fix = "put a value that starts with * in quotes"
    # Text pasted from a web page often has non-breaking spaces, and PyYAML fails only on a later line.
    if mark and (position := text.rfind("\xa0", 0, mark.index + 1)) >= 0:
        line = text.count("\n", 0, position) + 1
        fix = fix or f"line {line} has a non-breaking space; type an ordinary one"
    return InputError.of("config-syntax", cause, file=f"{path}:{mark.line + 1 if mark else 1}", fix=fix)


class _BoundedLoader(yaml.SafeLoader):
    """Refuses a tree that is circular or too large. An alias counts as every node that it repeats."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._depth = 0
        self._nodes = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        limits.enforce("config-depth", self._depth + 1, at_least=True)
        if getattr(event, "tag", None) not in _ALLOWED_TAGS:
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
