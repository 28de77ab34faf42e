"""Read `source`: a folder of this repository, or another git repository with a ref and patches."""

from __future__ import annotations

import re
from urllib.parse import parse_qs

from manywheel.config.model import Key, Upstream
from manywheel.options.kinds import BadValue, git_name, path_in_repository
from manywheel.options.yaml_fields import Field

SOURCE_KEYS = {
    "git": Key("the URL of the repository", "required"),
    "ref": Key("the tag, commit or branch to build", "the default branch"),
    "subdirectory": Key("the project's folder in that repository", "`.`"),
    "patches": Key("globs for patch files in your own repository, applied in order with `git apply`"),
}
_URL = re.compile(r"(?P<host>(?:git\+)?[a-z]+://[^/]*/|[\w.-]+@[\w.-]+:)(?P<path>[^@#]+)(?:@(?P<ref>[^#]+))?")


def read_source(field: Field) -> tuple[str, Upstream | None]:
    """Return the project's folder, and the other repository that it is in, if there is one."""
    if field.is_scalar:
        return field.value(_folder_or_url) or (".", None)
    given = field.mapping(SOURCE_KEYS)
    if "git" not in given:
        field.refuse("has no `git`", "add `git: URL`, or give only a folder", "config-missing-key")
    folder, upstream = given.value("git", _url) or (".", Upstream(""))
    if upstream.ref and "ref" in given:
        given["ref"].refuse(f"the URL already names the ref {upstream.ref}", "keep one of the two")
    patches = tuple(filter(None, (item.value(path_in_repository) for item in given.listed("patches"))))
    ref = given.value("ref", git_name) or upstream.ref
    return given.value("subdirectory", path_in_repository) or folder, Upstream(upstream.url, ref, patches)


def _folder_or_url(text: str) -> tuple[str, Upstream | None]:
    return _url(text) if "://" in text or _URL.match(text) else (path_in_repository(text), None)


def _url(text: str) -> tuple[str, Upstream]:
    """Parse a URL as pip writes it: git+https://HOST/PATH@REF#subdirectory=FOLDER."""
    address, _, fragment = text.partition("#")
    found = _URL.fullmatch(address)
    if not found or text.startswith("-") or address.endswith((".tar.gz", ".zip", ".whl")):
        raise BadValue("this is not the URL of a git repository", "write git+https://HOST/PROJECT@REF")
    url = (found["host"] + found["path"]).removeprefix("git+")
    (folder, *_) = parse_qs(fragment).get("subdirectory", ["."])
    return path_in_repository(folder), Upstream(url, git_name(found["ref"] or ""))
