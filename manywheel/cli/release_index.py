"""`manywheel release promote`, `yank` and `prune`, and what they share with `publish`."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.cli import output, settings
from manywheel.cli.output import meter
from manywheel.errors import InputError
from manywheel.options.merge import merged

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Matrix
    from manywheel.release.index.change import IndexPlan
    from manywheel.release.index.site import Site

CHANNELS = ("nightly", "test", "release")
_DONE = {"add": "added", "yank": "yanked", "restore": "restored", "remove": "removed", "keep": "unchanged"}


def add_commands(commands: argparse._SubParsersAction[Any]) -> None:
    def command(name: str, summary: str, run: object) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        add_index_flags(parser)
        parser.add_argument("--project", help="default: the config's, or the only one in the index")
        parser.set_defaults(run_release=run, action=name)
        return parser

    add = command(
        "promote", "copy the newest candidate, byte for byte, from test to release", _promote
    ).add_argument
    add("version", metavar="VERSION", help="as in 2.14.0 or v2.14.0")
    add("--candidate", default="", metavar="N", help="refuse unless the newest candidate is rcN")
    add("--download", type=Path, metavar="DIR", help="also save the verified wheels of --variant here")
    add("--variant", help="the variant to download")
    add(
        "--allow-fewer",
        action="store_true",
        help="with no matrix: allow fewer wheels than the candidate before",
    )

    add = command("yank", "make installers pass over a version unless it is pinned", _yank).add_argument
    add("version", metavar="VERSION", help="as in 2.14.0")
    add("--reason", metavar="TEXT", help="what installers tell a user who pins it")
    add("--channel", choices=CHANNELS, help="default: nightly for a dev version, else release")
    add("--variant", help="default: all")
    add("--undo", action="store_true", help="offer the version again")

    add = command("prune", "drop old nightlies", _prune).add_argument
    add("--keep-days", type=int, metavar="N", help="keep what was published in the last N days")
    add("--keep-count", type=int, metavar="N", help="keep the newest N versions of each variant")
    add("--allow-empty", action="store_true", help="drop even a variant's last nightly")


def add_index_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--to",
        metavar="DEST",
        help="a folder, s3://BUCKET/PREFIX or github://OWNER/REPO; default: the config's",
    )
    add("--url", help="the index's public address, for the install commands on its landing page")
    add("--pages", metavar="DIR", help="for GitHub: a checkout of the branch that GitHub Pages serves")
    add("--dry-run", action="store_true", help="run every gate and print the plan, but change nothing")
    settings.add_config_flag(parser)


def open_site(arguments: argparse.Namespace, config: Config | None) -> Site:
    from manywheel.release.index.site import Site
    from manywheel.release.index.stores import open_store

    configured = {key: str(value) for key, value in (config.publish if config else {}).items()}
    destination = configured.get("to") if arguments.to is None else arguments.to
    if not destination:
        raise InputError.of(
            "usage", "there is no destination", fix="pass --to, or set `publish.to` in the config"
        )
    if arguments.pages and not destination.startswith("github://"):
        raise InputError.of("usage", "--pages is for a github:// destination; any other holds its own pages")
    if configured.get("to", destination).rstrip("/") != destination.rstrip("/"):
        configured.pop("url", None)  # it is the address of another index
    pages = arguments.pages or configured.get("pages")
    store = open_store(destination, Path(pages) if pages else None, on_wait=_say_waiting)
    return Site(store, arguments.url or configured.get("url", ""))


def matrix_of(config: Config | None) -> Matrix | None:
    from manywheel import matrix

    return matrix.plan(config) if config and config.targets else None


def report(command: str, arguments: argparse.Namespace, site: Site, plan: IndexPlan) -> int:
    from manywheel.release.index.pages import link_to

    findings = [*plan.findings, *site.remarks()]
    if arguments.json:
        base = site.public_url()
        files = [
            {
                "action": action,
                **place._asdict(),
                **file._asdict(),
                "path": place.folder + file.name,
                "url": file.url or f"{base and base + '/'}{place.folder}{link_to(file)}",
            }
            for place, (action, file) in plan.steps()
        ]
        found = [finding.to_json() for finding in findings]
        fields = {"dry_run": arguments.dry_run, "url": base, "files": files, "findings": found}
        output.print_json(command, plan.exit_code, action=getattr(arguments, "action", command), **fields)
    else:
        _print_steps(plan, arguments.dry_run)
        output.say(f"index: {site.public_url() or site.store.describe('')}")
        if not (site.store.pages_are_live or arguments.dry_run):
            output.say(f"commit and push {site.store.describe('')} to serve it")
    output.print_findings(findings)
    return plan.exit_code


def _print_steps(plan: IndexPlan, dry_run: bool) -> None:
    words = {action: f"would {action}" for action in _DONE} if dry_run else _DONE
    output.print_table([(words[action], place.folder + file.name) for place, (action, file) in plan.steps()])
    totals = Counter(step.action for _, step in plan.steps())
    summary = ", ".join(f"{output.count(total, 'wheel')} {_DONE[action]}" for action, total in totals.items())
    output.say("dry run: nothing was changed" if dry_run and totals else summary or "nothing to do")


def _say_waiting(message: str) -> None:
    output.say(message, sys.stderr)


def _open(arguments: argparse.Namespace) -> tuple[Config | None, Site, str]:
    config = settings.optional_config(arguments)
    site = open_site(arguments, config)
    project = site.project(arguments.project or (config.project if config else ""))
    site.require_index_of(project)
    return config, site, project


def _promote(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.layout import parse_version
    from manywheel.release.index.promote import PromoteOptions, promote

    version = parse_version(arguments.version)
    if bool(arguments.download) != bool(arguments.variant):
        raise InputError.of("usage", "--download and --variant go together; all variants are always promoted")
    config, site, project = _open(arguments)
    options = PromoteOptions(
        matrix_of(config),
        arguments.allow_fewer,
        arguments.download,
        arguments.variant or "",
        dry_run=arguments.dry_run,
        candidate=arguments.candidate.removeprefix("rc"),
    )
    with meter(arguments.quiet) as progress:
        plan = promote(site, project, version, options, progress)
    return report("release", arguments, site, plan)


def _yank(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.layout import parse_version
    from manywheel.release.index.yank import YankOptions, yank

    version = parse_version(arguments.version)
    if arguments.undo and arguments.reason:
        raise InputError.of("usage", "--undo takes no --reason")
    _, site, project = _open(arguments)
    options = YankOptions(**merged(YankOptions, vars(arguments)))
    return report("release", arguments, site, yank(site, project, version, options))


def _prune(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.prune import PruneOptions, prune

    config, site, project = _open(arguments)
    # A limit on the command line is the whole rule: the config's other limit would keep more than it says.
    has_limit = arguments.keep_days is not None or arguments.keep_count is not None
    configured = config.publish if config and not has_limit else {}
    options = PruneOptions(**merged(PruneOptions, configured, vars(arguments)))
    return report("release", arguments, site, prune(site, project, options))
