"""`--help`, and the page that is made of it."""

import argparse
import os
import re
import shlex

import pytest

from manywheel import cli
from tests.support.in_process import call
from tests.support.tools import REPOSITORY

PAGE = REPOSITORY / "docs/commands.md"
MARK = "<!-- The rest is made from --help: UPDATE_GOLDEN=1 pytest tests/cli/test_help.py -->\n"
PUBLIC = [name for name in cli.COMMANDS if name != "ci"]
EVERYWHERE = {"help", "json", "quiet", "verbose", "limit", "nested_limit", "config"}


def children(parser):
    groups = (a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return next(groups, {})


def parsers():
    for name in PUBLIC:
        parser = children(cli.build_parser(name))[name]
        yield from children(parser).values() or [parser]


def examples(parser):
    return [line.strip() for line in (parser.epilog or "").splitlines()[1:]]


def section(parser):
    rows = []
    for action in (action for action in parser._actions if action.dest not in EVERYWHERE):
        value = action.metavar or "|".join(action.choices or [action.dest.upper()])
        name = " ".join([", ".join(action.option_strings), value * (action.nargs != 0)]).strip()
        rows.append(" | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", action.help or "")))
    table = "".join(f"| {row} |\n" for row in rows)
    title, shown = parser.prog.removeprefix("manywheel "), "\n".join(examples(parser))
    head = f"\n## {title}\n\n{parser.description}\n\n```sh\n{shown}\n```\n"
    return f"{head}\n| Argument | Meaning |\n|---|---|\n{table}"


def test_the_page_is_current():
    expected = PAGE.read_text().split(MARK)[0] + MARK + "".join(map(section, parsers()))
    if os.environ.get("UPDATE_GOLDEN"):
        PAGE.write_text(expected)
    assert PAGE.read_text() == expected


@pytest.mark.parametrize("parser", list(parsers()), ids=lambda parser: parser.prog)
def test_each_command_has_examples_that_parse(parser):
    assert examples(parser)
    for example in examples(parser):
        words = shlex.split(re.search(r"manywheel ([^)>|]*)", example)[1], comments=True)
        cli.build_parser(words[0]).parse_args(words)
    assert "examples:\n  " in parser.format_help()


def test_quiet_drops_notes_and_verbose_shows_programs(tmp_path):
    (tmp_path / "m.yml").write_text("project: p\npython: 3.12\ntorch: 9.0\ntargets: cpu")
    assert "note[" in call("matrix", "--config=m.yml").stderr
    assert call("matrix", "--config=m.yml", "-q").stderr == ""
    said = call("env", "py3.12-cpu.torch9.0-x86_64", "--config=m.yml", "--ref=main", "-v").stderr
    assert said.startswith("+ git ")


def test_a_password_in_a_mistyped_argument_is_not_repeated():
    assert "hunter2" not in call("matrix", "https://me:hunter2@example.invalid", expect=2).stderr
