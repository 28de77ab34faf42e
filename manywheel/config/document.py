"""From a file to a YAML node tree. Nodes keep their line and their spelling: 3.10 is never 3.1."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any

import yaml

from manywheel.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_NODES = 20_000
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
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        cause = f"cannot read the config: {problem.strerror}"
        fix = "run from the project's root, or name the file with --config"
        raise InputError.of("config-unreadable", cause, file=str(path), fix=fix) from problem
    if len(data) > MAX_BYTES:
        cause = f"larger than {MAX_BYTES // 1024} KiB, which is too large for a config"
        raise InputError.of("config-unreadable", cause, file=str(path))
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
        if self._depth >= MAX_DEPTH:
            raise _refusal(event, f"nested more than {MAX_DEPTH} levels deep")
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
        if self._nodes > MAX_NODES:
            raise _refusal(event, f"more than {MAX_NODES} values, counting those that aliases repeat")
        return node


def _refusal(event: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=event.start_mark)
