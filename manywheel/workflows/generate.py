"""Compare the rendered workflows with the files on disk, and write the differences.

`--check`, `--dry-run` and a real run all start from the same plan, so they cannot disagree.
"""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from manywheel import matrix
from manywheel.catalog import lanes
from manywheel.config import Config
from manywheel.config.workflow_files import MARKER, main_workflow
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors
from manywheel.text import decode, remove_abandoned_drafts, write_whole
from manywheel.workflows import action_pins, render, validate

_OUTPUT_GLOBS = (".github/workflows/*.yml", ".github/workflows/*.yaml", ".github/actions/*/action.yml")
Files = dict[Path, str]
State = Literal["current", "missing", "stale", "leftover"]


@dataclass(frozen=True)
class WorkflowFile:
    """A generated file's text on disk and the text that it should have. None means no file."""

    path: Path  # relative to the repository's root
    old: str | None
    new: str | None

    @property
    def state(self) -> State:
        """Whether the file is current, missing, stale, or left over from an earlier config."""
        if self.old == self.new:
            return "current"
        return "missing" if self.old is None else "leftover" if self.new is None else "stale"

    def diff(self) -> list[str]:
        """Return the lines of a unified diff from the old text to the new."""
        # Split on "\n" alone, so that a lost final newline shows too.
        old, new = ([] if text is None else text.split("\n") for text in (self.old, self.new))
        if old[-1:] in ([""], []) and new[-1:] in ([""], []):
            old, new = old[:-1], new[:-1]
        before = os.devnull if self.old is None else f"a/{self.path}"
        after = os.devnull if self.new is None else f"b/{self.path}"
        return list(difflib.unified_diff(old, new, before, after, lineterm=""))

    def to_json(self) -> dict[str, object]:
        """Return this file's entry in `manywheel workflows --json`."""
        return {"path": str(self.path), "state": self.state, "diff": "\n".join(self.diff())}


@dataclass(frozen=True)
class WorkflowPlan:
    """Every generated file of a repository, changed or not, and the warnings about its config."""

    root: Path
    changes: tuple[WorkflowFile, ...]
    findings: tuple[Finding, ...]

    def drift(self) -> list[Finding]:
        """Return an error for each file that is not up to date."""
        causes = {
            "missing": "has not been generated",
            "stale": "is out of date with the config, the templates or this version of manywheel",
            "leftover": "was generated, but the config no longer needs it",
        }
        fix = "run `manywheel workflows` and commit the result"
        return [
            error("workflow-drift", causes[change.state], file=str(change.path), fix=fix)
            for change in self.changes
            if change.state != "current"
        ]


def plan(config: Config, root: Path = Path(), *, update_actions: bool = False) -> WorkflowPlan:
    """Work out which generated files `root`/.github/ should have, without writing anything."""
    planned = matrix.plan(config)
    present = {path.relative_to(root): _read(path) for glob in _OUTPUT_GLOBS for path in root.glob(glob)}
    generated = {path: text for path, text in present.items() if text.startswith(MARKER)}
    pins = {**lanes.load().actions, **config.actions}
    variables = render.template_variables(config, planned, root, pins)
    rendered = render.render(root, variables, main_workflow(config, root))
    wanted = _with_newer_pins(rendered, generated, config.actions, update_actions)
    findings = (
        *planned.findings,
        *validate.check_config(config, planned, root),
        *validate.check_files(config, wanted),
        *validate.check_repository(config, root),
    )
    if has_errors(findings):
        raise InputError(*(finding for finding in findings if finding.severity == "error"))
    if conflicts := sorted(wanted.keys() & present.keys() - generated.keys()):
        cause = "was not written by manywheel, but has the name of a file that manywheel generates"
        fix = "rename it; or, if it has the main workflow's name, choose another with `workflows.file`"
        raise FaultError(*(error("workflow-conflict", cause, file=str(p), fix=fix) for p in conflicts))
    changes = (
        WorkflowFile(path, generated.get(path), wanted.get(path)) for path in sorted(wanted | generated)
    )
    return WorkflowPlan(root, tuple(changes), findings)


def _with_newer_pins(rendered: Files, generated: Files, pinned: Collection[str], update: bool) -> Files:
    """Return the rendered files, keeping any newer action versions that the files on disk already use.

    Actions that the config pins are left as rendered. A bot may have updated some files and not others, so
    each file keeps its own versions.
    """
    anywhere = action_pins.found_in([*rendered.values(), *generated.values()])
    in_use = action_pins.found_in(rendered.values()).keys() - pinned
    newest = {name: action_pins.newest_release(name, anywhere[name]) for name in in_use if update}
    wanted = {}
    for path, text in rendered.items():
        pins = anywhere | action_pins.found_in([generated.get(path, "")]) | newest
        wanted[path] = action_pins.upgrade(text, {name: pins[name] for name in in_use})
    return wanted


def apply(planned: WorkflowPlan) -> None:
    """Write the files that changed, and delete those that are left over."""
    texts = {
        planned.root / c.path: c.new for c in planned.changes if c.new is not None and c.state != "current"
    }
    for folder in {(planned.root / change.path).parent for change in planned.changes}:
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(folder)
    write_whole(texts)  # a partial file could lack the header, and look hand-written
    for change in planned.changes:
        if change.new is None:
            (planned.root / change.path).unlink()


def _read(path: Path) -> str:
    # A checkout with CRLF line ends is not out of date.
    return decode(path.read_bytes()).replace("\r\n", "\n") if path.is_file() else ""
