"""`manywheel publish`, and the output that it shares with the commands under `release`."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, add_options, option_reader
from manywheel.cli.output import meter
from manywheel.options.release import (
    PUBLISH_CHECK_OPTIONS,
    IndexOptions,
    PublishCheckOptions,
    PublishSettings,
)
from manywheel.text import count

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.release.index.change import IndexPlan
    from manywheel.release.index.site import Site

_EXAMPLES = """\
examples:
  manywheel publish wheelhouse/ dist/ --to /srv/whl
  manywheel publish wheelhouse/*.whl --to s3://bucket/whl --only 'py*-cu130-x86_64'
  manywheel publish wheelhouse/*.whl --to github://owner/repo --pages gh-pages
"""
_DONE = {"add": "added", "yank": "yanked", "restore": "restored", "remove": "removed", "keep": "unchanged"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "wheels",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="the wheels and sdists to publish, or folders of them",
    )
    add_options(parser, IndexOptions, only=("to", "url", "pages", "pages_path"))
    add_options(parser, PublishSettings)
    add_options(parser, PublishCheckOptions, only=PUBLISH_CHECK_OPTIONS, group="the check before publishing")
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Check the files, add them to the index, and print what changed."""
    from manywheel.check.job import expand_folders
    from manywheel.release.index.manifest import require_variant
    from manywheel.release.index.publish import PublishOptions, publish

    reader = option_reader(arguments)
    options = reader.read(PublishOptions, matrix=reader.matrix, check_options=reader.check_before_publish)
    if "variant" in options.sources:
        options = replace(options, variant=require_variant(options.variant))
    site = open_site(reader.read(IndexOptions), reader.config)
    with meter(arguments.quiet) as progress:
        paths, skipped = expand_folders(arguments.wheels)
        plan = publish(site, paths, options, progress)
    return print_result("publish", arguments, site, replace(plan, findings=(*skipped, *plan.findings)))


def open_site(index: IndexOptions, config: Config | None) -> Site:
    """Open the index that the options name. In a workflow's job, S3 is reached with the config's role."""
    from manywheel.release.github import OIDC_URL_VARIABLE
    from manywheel.release.index.site import Site
    from manywheel.release.index.stores import open_store
    from manywheel.release.index.stores.base import Role

    pages = Path(index.pages, index.pages_path) if index.pages else None
    settings = config.publishing if config and os.environ.get(OIDC_URL_VARIABLE) else None
    role = Role(settings.aws_role, settings.aws_region) if settings and settings.aws_role else None
    return Site(open_store(index.to, pages, partial(output.say, stream=sys.stderr), role), index.url)


def print_result(command: str, arguments: argparse.Namespace, site: Site, plan: IndexPlan) -> int:
    """Print what was done to the index, or what a dry run would do, and return the exit code."""
    from manywheel.release.index.pages import link_to

    dry_run = bool(arguments.dry_run)
    findings = [*plan.findings, *site.remarks()]
    if arguments.json:
        base = site.public_url()
        files = [
            {
                "action": action,
                **place._asdict(),
                **file._asdict(),
                "path": place.folder + file.path,
                "url": file.url or f"{base and base + '/'}{place.folder}{link_to(file)}",
            }
            for place, (action, file) in plan.steps()
        ]
        found = [finding.to_json() for finding in findings]
        fields = {"dry_run": dry_run, "url": base, "files": files, "findings": found}
        output.print_json(
            command, plan.exit_code, action=getattr(arguments, "release_command", command), **fields
        )
    else:
        _print_steps(plan, dry_run)
        output.say(f"index: {site.public_url() or site.store.describe('')}")
        if not (site.store.pages_are_live or dry_run):
            output.say(f"commit and push {site.store.describe('')} to make the change public")
    output.print_findings(findings)
    return plan.exit_code


def _print_steps(plan: IndexPlan, dry_run: bool) -> None:
    words = {action: f"would {action}" for action in _DONE} if dry_run else _DONE
    output.print_table([(words[action], place.folder + file.path) for place, (action, file) in plan.steps()])
    has_sdist = any(step.file.is_sdist for _, step in plan.steps())
    totals = Counter(step.action for _, step in plan.steps())
    summary = ", ".join(
        f"{count(total, 'file' if has_sdist else 'wheel')} {_DONE[action]}"
        for action, total in totals.items()
    )
    output.say("dry run: nothing was changed" if dry_run and totals else summary or "nothing to do")
