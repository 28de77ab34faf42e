"""The options of the commands that work on an index: `publish`, `release` and `status`.

A class called ...Settings holds what the user sets. The command's ...Options class extends it with what is
worked out from the matrix, which this package cannot import.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from manywheel.findings import Finding, error
from manywheel.options import kinds
from manywheel.options.check import CheckOptions
from manywheel.options.kinds import (
    CHANNEL,
    GLOBS,
    SIZE,
    SWITCH,
    BadValue,
    Integer,
    Kind,
    Number,
    OneOrEach,
    PathValue,
    unless_empty,
)
from manywheel.options.table import OptionTable, option

# The check options that publish also takes as flags. The others come only from the config.
PUBLISH_CHECK_OPTIONS = ("max_size", "exclude", "ignore", "python", "sysroot")
PULL_REQUEST_EVENTS = ("pull_request", "merge_group")  # prefixes
SAFE_ASSET_NAME = r"[\w+-]+(\.[\w+-]+)*"  # GitHub turns other characters into dots
ASSET_FIELDS = (
    *("name", "version", "label", "python", "abi", "platform", "arch"),
    *("variant", "accelerator", "accelerator_major", "torch", "torch_dotted"),
)

_PROJECT = Kind("NAME", unless_empty)
# A flag may be 0. In the config, 0 would apply every night, so it is treated as a mistake.
_KEEP_LIMIT = Integer("N", partial(kinds.integer, least=0), in_config=kinds.positive)


def _yank_reason(text: str) -> str:
    # One byte that is not UTF-8 would make uv refuse the whole page.
    if not text.isprintable():
        raise BadValue("must be one line of printable text, in UTF-8")
    return text


def _candidate(text: str) -> str | None:
    number = text.removeprefix("rc")
    if text and not re.fullmatch(r"\d[\w.]*", number, re.ASCII):
        raise BadValue(f"`{text}` is not a candidate's number", "write its build tag, as in 2 or rc2")
    return number or None


def _commit(text: str) -> str | None:
    if text and not re.fullmatch(r"[0-9a-f]{7,64}", text.lower()):
        raise BadValue(f"`{text}` is not the hash of a commit", "pass the output of `git rev-parse HEAD`")
    return text.lower() or None


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@\s]+(/[^\s?#]*)?", text):
        raise BadValue("must be an http or https address, with no password or query")
    return text


def _asset_names(text: str) -> str | bool:
    """Parse `attach`: true, false, or a template for the names of the wheels."""
    if text.isalpha():
        return kinds.boolean(text)
    for name in re.findall(r"\{(.*?)\}", text):
        if name not in ASSET_FIELDS:
            raise BadValue(f"unknown placeholder {{{name}}}", kinds.suggest(name, ASSET_FIELDS))
    if not re.fullmatch(SAFE_ASSET_NAME, re.sub(r"\{\w+\}", "x", text), re.ASCII):
        raise BadValue("GitHub would rename such a file", "use letters, digits, placeholders and + - _ .")
    return text


def _event(text: str) -> str:
    if text.startswith(PULL_REQUEST_EVENTS):
        cause = "each pull request tests a different change, so status cannot tell when a job began to fail"
        raise BadValue(cause, "choose another event, such as push or schedule")
    return text


@dataclass(frozen=True)
class IndexOptions(OptionTable):
    """Which index a command changes."""

    SECTION = "publish"

    to: str = option(Kind("DEST"), "", help="the index: a folder, s3://BUCKET/PREFIX or github://OWNER/REPO")
    url: str = option(
        Kind("URL", unless_empty),
        "",
        help="the index's public address, for the install commands on its pages",
    )
    pages: str = option(
        Kind("DIR", unless_empty), "", help="for github://: a checkout of the branch that GitHub Pages serves"
    )
    pages_path: str = option(
        Kind("DIR", kinds.path_in_repository),
        ".",
        help="for github://: the index's folder in that branch, if other pages are there too",
    )
    project: str = option(
        _PROJECT,
        "",
        key=None,
        inherits="project",
        help="the project to change",
        default_help="the only one in the index",
    )

    @classmethod
    def superseded(cls, flags: Mapping[str, Any], configured: Mapping[str, Any]) -> Collection[str]:
        """Drop the config's `url` if --to names an index other than the config's."""
        destinations = {to.rstrip("/") for to in (flags.get("to"), configured.get("to")) if to}
        return ("url",) if len(destinations) > 1 else ()

    def _mistakes(self) -> Iterator[Finding]:
        if not self.to:
            yield error(
                "usage", "there is no destination index", fix="pass --to, or set `publish.to` in the config"
            )
        elif self.pages and not self.source("pages").place and not self.to.startswith("github://"):
            yield self.source("pages").error(
                "is only for github://; a folder or S3 bucket holds the pages itself"
            )


@dataclass(frozen=True)
class IndexChange(OptionTable):
    """The base of the commands that change an index."""

    dry_run: bool = option(
        SWITCH, False, key=None, help="run every check and print the plan, but change nothing"
    )
    now: datetime = field(default_factory=lambda: datetime.now(timezone.utc))


@dataclass(frozen=True)
class PublishSettings(IndexChange):
    """What the user sets for `manywheel publish`."""

    channel: str = option(
        CHANNEL, "", help="the channel to publish to", default_help="nightly for a dev version, else test"
    )
    variant: str = option(
        Kind("VARIANT"),
        "",
        help="the variant to publish as, such as cu130",
        default_help="that of the wheel's build, else its local label, else cpu",
    )
    only: tuple[str, ...] = option(
        GLOBS,
        (),
        help="require wheels only for the builds whose names match, instead of for the whole matrix",
    )
    candidate: str = option(
        Kind("N", _candidate),
        "",
        help="the release candidate that files without a build tag belong to",
        default_help="for sdists and other platforms' wheels, that of the wheels in the same call",
    )
    commit: str = option(
        Kind("HASH", _commit),
        "",
        help="record this commit as the files' source, and fail if their published siblings have another",
    )


@dataclass(frozen=True)
class PublishCheckOptions(CheckOptions):
    """The options of the check that publish runs on each wheel first."""

    max_size: str | None = option(
        SIZE,
        key="publish.max_size",
        inherits=("repair.max_size", "check.max_size"),
        help="refuse to publish a wheel that is larger than this, as in 850MB",
    )


@dataclass(frozen=True)
class PromoteSettings(IndexChange):
    """What the user sets for `manywheel release promote`."""

    candidate: str = option(
        Kind("N", lambda text: text.removeprefix("rc")), "", help="fail unless the newest candidate is rcN"
    )
    commit: str = option(
        Kind("HASH", _commit), "", help="fail if the candidate was published as built from another commit"
    )
    download: Path | None = option(
        PathValue("DIR"), help="also save the verified files of one variant in this folder"
    )
    download_variant: str = option(Kind("VARIANT"), "", flag="--variant", help="the variant to download")
    allow_fewer: bool = option(
        SWITCH,
        False,
        help="accept fewer files than the previous candidate had, where no matrix says which to expect",
    )

    def _mistakes(self) -> Iterator[Finding]:
        if bool(self.download) != bool(self.download_variant):
            yield error(
                "usage",
                "--download and --variant go together: --variant chooses what to download, "
                "and all variants are always promoted",
            )


@dataclass(frozen=True)
class YankOptions(IndexChange):
    """The options of `manywheel release yank`."""

    reason: str | None = option(
        Kind("TEXT", _yank_reason),
        help="the message that installers show to a user who pins this version",
        default_help="the reason given before, if any",
    )
    channel: str = option(
        CHANNEL, "", help="the channel to yank from", default_help="nightly for a dev version, else release"
    )
    variant: str = option(Kind("VARIANT"), "", help="yank only this variant", default_help="all")
    undo: bool = option(SWITCH, False, help="make a yanked version available again")

    def _mistakes(self) -> Iterator[Finding]:
        if self.undo and self.reason:
            yield error("usage", "--undo takes no --reason")


@dataclass(frozen=True)
class PruneOptions(IndexChange):
    """The options of `manywheel release prune`. A nightly is kept if it is within either limit."""

    SECTION = "publish"

    keep_days: int | None = option(_KEEP_LIMIT, help="keep the nightlies that are at most this many days old")
    keep_count: int | None = option(_KEEP_LIMIT, help="keep this many of each variant's newest nightlies")
    allow_empty: bool = option(SWITCH, False, key=None, help="remove even a variant's last nightly")

    @classmethod
    def superseded(cls, flags: Mapping[str, Any], configured: Mapping[str, Any]) -> Collection[str]:
        """Ignore both of the config's limits if either flag is given, so that the flag alone decides."""
        limits = ("keep_days", "keep_count")
        return limits if any(flags.get(limit) is not None for limit in limits) else ()

    def _mistakes(self) -> Iterator[Finding]:
        if self.keep_days is None and self.keep_count is None:
            fix = "pass one of them, or set `keep_days` or `keep_count` under `publish` in the config"
            yield error("usage", "prune needs --keep-days or --keep-count", fix=fix)


@dataclass(frozen=True)
class WorkflowPublishOptions(OptionTable):
    """The keys under `publish` that only the generated workflows read."""

    SECTION = "publish"

    candidates: bool = option(
        SWITCH,
        True,
        flag=None,
        help="whether a release needs a candidate first; if not, its tag builds, tests and releases",
    )
    pypi: str | Mapping[str, str] = option(
        OneOrEach(str, kinds.distribution_name),
        "",
        flag=None,
        help="the variant that a release also sends to PyPI, or `sdist`; or each variant's own name there",
    )
    pypi_file_limit: str | Mapping[str, str] = option(
        OneOrEach(kinds.size, kinds.size),
        "",
        flag=None,
        help="the size of a file that PyPI has granted, for all names or for each",
        default_help="100MiB",
    )
    pypi_project_limit: str | Mapping[str, str] = option(
        OneOrEach(kinds.size, kinds.size),
        "",
        flag=None,
        help="the size of all files together that PyPI has granted, for all names or for each",
        default_help="10GiB",
    )
    pypi_url: str = option(
        Kind(parse=_address), "", flag=None, help="the upload address of a server to use in PyPI's place"
    )
    pypi_index: str = option(
        Kind(parse=_address), "", flag=None, help="the address at which that server lists its projects"
    )
    attach: str | bool = option(
        Kind(parse=_asset_names),
        False,
        flag=None,
        help="also attach a release's files to its tag's GitHub release: `true`, or a template for names",
    )
    pages_branch: str = option(
        Kind(parse=kinds.git_name), "gh-pages", flag=None, help="for github://: the branch that Pages serves"
    )
    pages_path: str = option(
        Kind(), ".", flag=None, key=None, inherits="publish.pages_path", help="the index's folder"
    )
    aws_role: str = option(
        Kind(), "", flag=None, help="the IAM role that the workflows assume to write to S3"
    )
    aws_region: str = option(Kind(), "us-east-1", flag=None, help="the AWS region of the S3 bucket")


@dataclass(frozen=True)
class StatusSettings(OptionTable):
    """What the user sets for `manywheel status`."""

    repository: str = option(
        Kind("OWNER/REPO", unless_empty),
        "",
        flag="--repo",
        variable="GITHUB_REPOSITORY",
        help="the GitHub repository",
        default_help="the one that the git remote points to",
    )
    workflow: str = option(
        Kind("FILE", os.path.basename),
        "wheels.yml",
        help="the workflow whose runs to read",
        default_help="the one that `manywheel workflows` writes, usually wheels.yml",
    )
    branch: str = option(Kind("BRANCH"), "", help="read this branch's runs instead of the nightly ones")
    event: str = option(
        Kind("EVENT", _event),
        "",
        help="read the runs for this event, such as push, instead of the nightly ones",
    )
    runs: int = option(
        Integer("N", partial(kinds.integer, least=1, most=1000)),  # GitHub lists no more for one filter
        14,
        help="the number of runs to look back over",
    )
    index: str = option(
        Kind("URL_OR_DEST", unless_empty),
        "",
        inherits=("publish.to", "publish.url"),
        help="the index that has the nightlies",
    )
    pages: Path | None = option(
        PathValue("DIR"), inherits="publish.pages", help="for a github:// index: a checkout of its pages"
    )
    project: str = option(_PROJECT, "", inherits="project", help="the project to look for in the index")
    stale_after: float = option(
        Number("DAYS", partial(kinds.duration, unit="days", most=36500)),
        3,
        help="report a variant whose newest nightly is more than this many days old",
    )

    def _mistakes(self) -> Iterator[Finding]:
        if self.index and not self.project:
            yield error("usage", "the project to look for in the index is unknown", fix="pass --project")
