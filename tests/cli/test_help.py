"""`--help`, and the flags that every command has."""

import re
import shlex

import pytest

from ci.options_pages import examples, public_parsers
from manywheel import cli
from tests.support.in_process import call


@pytest.mark.parametrize("parser", list(public_parsers()), ids=lambda parser: parser.prog)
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
