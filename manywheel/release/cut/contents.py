"""What the release commit and the version bump hold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain

import yaml

from manywheel.config import Config
from manywheel.config.model import Edit
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.release.cut import pins as gpus
from manywheel.release.cut.pins import pins_of, resolved, still_moving
from manywheel.release.cut.plan import Branch, bump_message, release_message
from manywheel.release.cut.project import Project, StatedVersion, Tree, is_generated, with_line_ends_of
from manywheel.release.cut.series import Series, first_release, moved_on

_PLACES_SHOWN = 40
_SNIFFED_BYTES = 8000  # as in git, a NUL among these makes a file binary


@dataclass
class _Outcome:
    searched: int = 0
    places: list[str] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def apply_edits(tree: Tree, config: Config, series: Series) -> Iterator[Finding]:
    """In order, so that each sees the result of those before it."""
    config_path = tree.resolve(str(config.path))
    for edit in config.release.edits:
        place = config.place(edit.line)
        by_glob = {glob: _matching(tree, glob) for glob in edit.files}
        find, replacement = _filled(edit.find, series), _filled(edit.replace, series)
        outcome = _apply(tree, sorted(set().union(*by_glob.values())), find, replacement, config_path)
        unused = [_why_unused(tree, glob) for glob in by_glob if not by_glob[glob]]
        if outcome.generated:
            cause = "this edit would be lost, since the cut generates these files again:"
            fix = "narrow `files`, and edit the config or the template in workflows_src/ instead"
            yield error("edit-generated", "\n".join([cause, *outcome.generated]), file=place, fix=fix)
        elif len(outcome.places) != edit.expect:
            fix = "correct `files`, `find` or `expect`, and commit that to the base"
            cause = "\n".join([*_mismatch(edit, find, outcome), *unused])
            yield error("edit-mismatch", cause, file=place, fix=fix)
        else:
            yield from (warning("edit-unused-glob", cause, file=place) for cause in unused)


def _why_unused(tree: Tree, glob: str) -> str:
    if any(path.startswith(f"{glob}/") for path in tree.entries):
        return f"`{glob}` is a folder; write `{glob}/**` for the files in it"
    return f"`{glob}` matches no file in the base commit"


def _apply(tree: Tree, paths: Sequence[str], find: str, replacement: str, config_path: str) -> _Outcome:
    pattern = re.compile(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", find.encode()))))
    outcome = _Outcome()
    outcome.passed_over += (f"{path} is a link or a submodule" for path in paths if not tree.is_file(path))
    for path, content in tree.scan(list(filter(tree.is_file, paths))):
        outcome.searched += 1
        spared = _own_definitions(content) if path == config_path else range(0)
        spans = [match.span() for match in pattern.finditer(content) if match.start() not in spared]
        if not spans:
            continue
        if b"\0" in content[:_SNIFFED_BYTES]:
            outcome.passed_over.append(f"{path} is binary")
        elif is_generated(path, content):
            outcome.generated.append(path)
        else:
            bounds = [0, *chain.from_iterable(spans), len(content)]
            pieces = [content[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
            outcome.places += (f"{path}:{line}" for line in _line_numbers(pieces, find))
            tree.write(path, with_line_ends_of(content, replacement.encode()).join(pieces))
    return outcome


def _own_definitions(config_text: bytes) -> range:
    """Where the config lists the edits, and so always holds the text that they look for."""
    text = config_text.decode(errors="surrogateescape")
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.YAMLError:  # an earlier edit broke it, which is reported when it is loaded
        return range(0)
    for name in ("release", "edits"):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        node = next((value for key, value in pairs if str(key.value).lower() == name), None)
    marks = (node.start_mark.index, node.end_mark.index) if node else (0, 0)
    return range(*(len(text[:mark].encode(errors="surrogateescape")) for mark in marks))


def _line_numbers(pieces: Sequence[bytes], find: str) -> Iterator[int]:
    line = 1
    for before in pieces[:-1]:
        line += before.count(b"\n")
        yield line
        line += find.count("\n")


def _mismatch(edit: Edit, find: str, outcome: _Outcome) -> Iterator[str]:
    found = len(outcome.places)
    files = "1 file" if outcome.searched == 1 else f"{outcome.searched} files"
    yield f"{find!r} should match {_times(edit.expect)}, and matches {_times(found)} in {files}"
    yield from outcome.places[:_PLACES_SHOWN]
    if found > _PLACES_SHOWN:
        yield f"and {found - _PLACES_SHOWN} more"
    yield from (f"not edited: {reason}" for reason in outcome.passed_over[:_PLACES_SHOWN])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _filled(text: str, series: Series) -> str:
    return text.replace("{major}", str(series.major)).replace("{minor}", str(series.minor))


def _matching(tree: Tree, glob: str) -> list[str]:
    """A file's own name matches it too, even with brackets in it."""
    parts = glob.split("/")
    return [path for path in tree.entries if path == glob or _matches(path.split("/"), parts)]


def _matches(path: Sequence[str], glob: Sequence[str]) -> bool:
    """`*` stays within a folder, and `**` stands for any number of them."""
    if not path or not glob:
        return not path and not glob
    if glob[0] == "**":
        return len(glob) == 1 or any(_matches(path[skip:], glob[1:]) for skip in range(len(path)))
    return fnmatchcase(path[0], glob[0]) and _matches(path[1:], glob[1:])


@dataclass(frozen=True)
class Release:
    branch: Branch
    gpus: tuple[gpus.LaneGpus, ...]
    findings: tuple[Finding, ...]


def bump(project: Project, stated: StatedVersion, series: Series, following: Series) -> Branch:
    version = moved_on(stated.text, following)
    project.set_version(stated, version)
    return Branch(following.bump_branch, "", bump_message(series, version), project.tree.changes())


def release(project: Project, series: Series, following: Series | None, resolve: bool) -> Release:
    nightly_lanes, stated = project.lanes(), project.version()
    findings = [*_judge_version(stated, series), *apply_edits(project.tree, project.config(), series)]
    if has_errors(findings):
        raise FaultError(*findings)
    try:
        config, lanes, edited = project.config(), project.lanes(), project.version()
    except InputError as problem:
        broken = error("edit-breaks-config", "the edits leave the config or the version file unusable")
        raise FaultError(broken, *problem.findings) from problem
    version = first_release(stated.text if stated else "0", series)
    if edited:
        project.set_version(edited, version)
    if lanes:
        pins = pins_of(lanes)
        pins = resolved(pins, config, lanes) if resolve else pins
        project.write_text(project.pins_path, pins.dumps())
        findings += [*still_moving(pins, config, resolve), *project.regenerate_workflows()]
    # From the pinned config, as the builds of the release will read it.
    proof = gpus.compare(nightly_lanes, project.lanes(), version)
    findings += (finding for lane in proof for finding in lane.findings())
    message = release_message(series, following)
    return Release(Branch(series.release_branch, "", message, project.tree.changes()), proof, tuple(findings))


def _judge_version(stated: StatedVersion | None, series: Series) -> Iterator[Finding]:
    if stated is None:
        cause = "no file states the version, so none is changed and there is no bump branch"
        yield note("cut-no-version", cause, fix="if one does, name it as `version_file` under `release`")
    elif Series.of(stated.text) > series:
        cause = f"the base is at version {stated.text}, which is already past {series}"
        fix = f"cut {Series.of(stated.text)}, or pass an earlier commit as --base"
        yield error("cut-version", cause, file=stated.name, fix=fix)
    elif Series.of(stated.text) < series:
        cause = f"the base is at version {stated.text}, so the release jumps ahead to {series}"
        yield warning("cut-version", cause, file=stated.name)
