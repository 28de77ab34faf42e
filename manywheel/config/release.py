"""Reading the `release` section."""

from __future__ import annotations

from manywheel.config import spelling
from manywheel.config.fields import Field
from manywheel.config.model import Edit, Release

RELEASE_KEYS = ("version_file", "base", "remote", "edits")
EDIT_KEYS = ("files", "find", "replace", "expect")


def read_release(section: Field) -> Release:
    given = section.mapping(RELEASE_KEYS)
    return Release(
        version_file=given.value("version_file", spelling.source) or "",
        base=given.value("base", spelling.git_name) or "",
        remote=given.value("remote", spelling.git_name) or "",
        edits=tuple(filter(None, map(_edit, given.listed("edits")))),
    )


def _edit(item: Field) -> Edit | None:
    given = item.mapping(EDIT_KEYS)
    if missing := [f"`{key}`" for key in EDIT_KEYS if key not in given]:
        fix = "an edit has files, find, replace, and the number of matches to expect"
        item.refuse(f"this edit has no {' and no '.join(missing)}", fix, "config-missing-key")
        return None
    files = tuple(filter(None, (glob.value(spelling.source) for glob in given["files"].required_items())))
    find = given["find"].verbatim()
    if not find and given["find"].is_scalar:
        given["find"].refuse("has no value")
    return Edit(
        item.line, files, find, given["replace"].verbatim(), given.value("expect", spelling.positive) or 0
    )
