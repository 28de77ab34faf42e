"""Apply the find-and-replace edits in the config's `release.edits` to the release commit."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import yaml

from manywheel.config import Config
from manywheel.config.model import Edit
from manywheel.findings import Finding, error, warning
from manywheel.release.cut.plan import Series
from manywheel.release.cut.project import Tree, is_generated, with_line_ends_of
from manywheel.text import path_matches

_PLACES_SHOWN = 40
_SNIFFED_BYTES = 8000  # as in git, a file is binary if it has a NUL in this many first bytes


def apply_edits(tree: Tree, config: Config, series: Series) -> Iterator[Finding]:
    """Apply the edits to `tree` in order, and yield a finding for each that does not match as expected."""
    config_path = tree.resolve(str(config.path))
    for edit in config.release.edits:
        place = config.place(edit.line)
        by_glob = {glob: _matching(tree, glob) for glob in edit.files}
        find, replacement = _fill_in_series(edit.find, series), _fill_in_series(edit.replace, series)
        result = _apply(tree, sorted(set().union(*by_glob.values())), find, replacement, config_path)
        unused = [_why_unused(tree, glob) for glob in by_glob if not by_glob[glob]]
        if result.generated:
            cause = "this edit would be lost, because the cut regenerates these files:"
            fix = "leave them out of `files`, and edit the config or the template in workflows_src/ instead"
            yield error("edit-generated", "\n".join([cause, *result.generated]), file=place, fix=fix)
        elif len(result.places) != edit.expect:
            fix = "correct `files`, `find` or `expect`, and commit the change to the branch that you cut from"
            cause = "\n".join([*_mismatch(edit, find, result), *unused])
            yield error("edit-mismatch", cause, file=place, fix=fix)
        else:
            yield from (warning("edit-unused-glob", cause, file=place) for cause in unused)


@dataclass
class _EditResult:
    """What one edit matched: `places` holds a FILE:LINE for each replacement."""

    searched: int = 0
    places: list[str] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def _why_unused(tree: Tree, glob: str) -> str:
    """Explain why a glob matches no file."""
    if any(path.startswith(f"{glob}/") for path in tree.entries):
        return f"`{glob}` is a folder; write `{glob}/**` for the files in it"
    return f"`{glob}` matches no file in the base commit"


def _apply(tree: Tree, paths: Sequence[str], find: str, replacement: str, config_path: str) -> _EditResult:
    """Replace `find` in each of the files, whichever line endings they use."""
    pattern = re.compile(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", find.encode()))))
    result = _EditResult()
    result.skipped += (f"{path} is a link or a submodule" for path in paths if not tree.is_file(path))
    for path, content in tree.scan(list(filter(tree.is_file, paths))):
        result.searched += 1
        ignored = _own_definitions(content) if path == config_path else range(0)
        spans = [match.span() for match in pattern.finditer(content) if match.start() not in ignored]
        if not spans:
            continue
        if b"\0" in content[:_SNIFFED_BYTES]:
            result.skipped.append(f"{path} is binary")
        elif is_generated(path, content):
            result.generated.append(path)
        else:
            bounds = [0, *chain.from_iterable(spans), len(content)]
            pieces = [content[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
            result.places += (f"{path}:{line}" for line in _line_numbers(pieces, find))
            tree.write(path, with_line_ends_of(content, replacement.encode()).join(pieces))
    return result


def _own_definitions(config_text: bytes) -> range:
    """Return the byte range of `release.edits` in the config, so that an edit does not match itself."""
    text = config_text.decode(errors="surrogateescape")
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.YAMLError:  # an earlier edit broke the config; loading it later reports that
        return range(0)
    for name in ("release", "edits"):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        node = next((value for key, value in pairs if str(key.value).lower() == name), None)
    marks = (node.start_mark.index, node.end_mark.index) if node else (0, 0)
    return range(*(len(text[:mark].encode(errors="surrogateescape")) for mark in marks))


def _line_numbers(pieces: Sequence[bytes], find: str) -> Iterator[int]:
    """Yield the line of each match, given the pieces of a file between the matches."""
    line = 1
    for before in pieces[:-1]:
        line += before.count(b"\n")
        yield line
        line += find.count("\n")


def _mismatch(edit: Edit, find: str, result: _EditResult) -> Iterator[str]:
    """Yield the lines of the message for an edit that matched too often or too rarely."""
    found = len(result.places)
    files = "1 file" if result.searched == 1 else f"{result.searched} files"
    yield f"{find!r} should match {_times(edit.expect)}, and matches {_times(found)} in {files}"
    yield from result.places[:_PLACES_SHOWN]
    if found > _PLACES_SHOWN:
        yield f"and {found - _PLACES_SHOWN} more"
    yield from (f"not edited: {reason}" for reason in result.skipped[:_PLACES_SHOWN])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _fill_in_series(text: str, series: Series) -> str:
    return text.replace("{major}", str(series.major)).replace("{minor}", str(series.minor))


def _matching(tree: Tree, glob: str) -> list[str]:
    return [path for path in tree.entries if path_matches(path, glob)]
