"""Ask git what a run's commit has changed, to skip a needless run or to refuse a wrong one."""

from __future__ import annotations

import json
import os
import posixpath
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from manywheel import config as configs
from manywheel.config import Config, catalog_file, pins
from manywheel.errors import FaultError, InputError
from manywheel.matrix.jobs import TEMPLATE_FOLDER
from manywheel.matrix.stamp import is_version_tag
from manywheel.release.git import Git
from manywheel.text import first_few, path_matches

_HASH_LENGTHS = (40, 64)


def changes_only_skipped_paths(config: Config, github: Mapping[str, str]) -> bool:
    """Tell whether a push, a pull request or a merge group changes nothing but `workflows.skip_paths`.

    A path filter in the workflow would leave a required check pending for good. If in doubt, say no.
    """
    event = json.loads(Path(path).read_bytes()) if (path := github.get("GITHUB_EVENT_PATH")) else {}
    base = (event.get("pull_request") or {}).get("base", {}).get("sha")
    base = base or (event.get("merge_group") or {}).get("base_sha") or event.get("before")
    changed = _changed_since(base) if base else None
    globs = config.workflow_options.skip_paths
    return bool(changed) and all(any(path_matches(path, glob) for glob in globs) for path in changed or ())


def require_source_of(config: Config, tag: str, commit: str) -> None:
    """Refuse to add builds to a release unless this checkout differs from its tag only in CI files."""
    changed = _changed_since(commit)
    if changed is None:
        difference = "git cannot compare the two"
    elif others := [path for path in changed if not _is_ci_file(config, path)]:
        difference = f"they differ in {first_few(others)}"
    elif not (difference := _upstream_difference(config, commit)):
        return
    raise FaultError.of(
        "other-source",
        f"these wheels would join {tag} without being built from its source: {difference}",
        fix=f"run this on a branch from {tag} that changes only CI files; or, if the wheels will behave "
        "the same, set the input `allow_other_source`",
    )


def _changed_since(commit: str) -> list[str] | None:
    """List the paths that differ between a commit and HEAD, or return None if this clone lacks the commit."""
    options = ("--name-only", "--no-renames", "-z", "--end-of-options")
    done = Git(Path()).attempt("diff", *options, commit, "HEAD", "--")
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


def _is_ci_file(config: Config, path: str) -> bool:
    own = (config.path_below(Path()) or config.path).as_posix()
    folders = (".github", TEMPLATE_FOLDER, "ci", ".ci")
    beside = (
        own,
        *(module.path_for(Path(own)).as_posix() for module in (pins, catalog_file)),
        posixpath.join(posixpath.dirname(own), "*.schema.json"),
    )
    is_patch = config.upstream and any(path_matches(path, glob) for glob in config.upstream.patches)
    return not is_patch and any(path_matches(path, glob) for glob in (*beside, *(f"{f}/**" for f in folders)))


def _upstream_difference(config: Config, commit: str) -> str:
    """Say how `source` in the config may stand for other files than it did at the release's commit."""
    name = (config.path_below(Path()) or config.path).as_posix()
    git, old = Git(Path()), replace(config, upstream=None)  # if the tag is from before it had this config
    if git.ask("ls-tree", commit, "--", name):
        then = git.attempt("cat-file", "blob", f"{commit}:{name}")
        if then.returncode:
            return f"this clone lacks the tag's {name}"
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            (copy := Path(scratch, config.path.name)).write_bytes(then.stdout)
            try:
                old = configs.load(copy, config.learned)
            except InputError:
                return f"the tag's {name} cannot be read"
    if (old.source, old.upstream) != (config.source, config.upstream):
        return "`source` in the config has changed"
    if config.upstream and not (
        is_version_tag(config.upstream.ref) or len(config.upstream.ref) in _HASH_LENGTHS
    ):
        return "`source` names neither a version's tag nor a commit, so it may have moved"
    return ""
