"""One field gives an option's flag, config key, schema entry, API keyword and documentation."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import pytest

from ci import options_pages
from manywheel.cli.arguments import add_options
from manywheel.options.build import BuildSettings
from manywheel.options.check import CheckOptions
from manywheel.options.preflight import BUILT_IN_SMOKE, PreflightOptions
from manywheel.options.repair import SHOW_OPTIONS, RepairOptions
from manywheel.pipeline.option_reader import OptionReader
from tests.support.tools import REPOSITORY, run

NEW_FIELD = """
    new_thing: tuple[str, ...] = option(GLOBS, (), variable="NEW_THING", help="try something new")
"""
USE_IT = """
import os
from manywheel import api, cli
from manywheel.pipeline.option_reader import OptionReader

flags = vars(cli.build_parser("repair").parse_args(["repair", "w", "--new-thing=flag"]))
for given, variables in ((flags, {}), ({}, {"NEW_THING": "variable"}), ({"config": "m.yml"}, {})):
    print(*OptionReader(given, variables).repair().new_thing)
print(api.repair("absent.whl", new_thing=["keyword"])[0].exit_code)
try:
    api.repair("absent.whl", new_thing=1)
except TypeError as problem:
    print(problem)
"""


def test_the_generated_files_are_current():
    stale = [path.name for path, text in options_pages.render().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_one_new_field_is_all_that_an_option_needs(tmp_path):
    for folder in ("manywheel", "ci"):
        shutil.copytree(REPOSITORY / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    Path("docs/reference").mkdir(parents=True)
    table, anchor = Path("manywheel/options/repair.py"), '    SECTION = "repair"\n'
    table.write_text(table.read_text().replace(anchor, anchor + NEW_FIELD))
    Path("m.yml").write_text("repair: {new-thing: [key]}")

    run(sys.executable, "-m", "ci.options_pages")
    assert run(sys.executable, "-c", USE_IT).stdout.splitlines() == [
        *("flag", "variable", "key", "2"),
        "new_thing cannot be 1; see its type in RepairOptions",
    ]
    schema = json.loads(Path("docs/manywheel.schema.json").read_text())
    assert schema["definitions"]["repair"]["properties"]["new_thing"]["description"] == "try something new"
    for file, expected in {
        "docs/reference/commands.md": "| `--new-thing GLOB` (repeatable) | try something new; default: $NEW",
        "docs/reference/config.md": "| `new_thing` | `--new-thing` | list | try something new",
        "manywheel/options/keywords.py": "    new_thing: Words\n",
    }.items():
        assert expected in Path(file).read_text()


@pytest.mark.parametrize("table", [RepairOptions, CheckOptions, PreflightOptions, BuildSettings])
def test_every_flag_has_a_config_key_unless_it_is_about_one_machine_or_one_call(table):
    of_this_machine = {"python", "sysroot", "jobs", "no_isolation", "image", "engine", "share_packages"}
    of_this_call = {"wheel_dir", "outdir", "dry_run", "preflight", "installed", "from_index", "pypi", "torch"}
    for name, option in table.declared().items():
        assert not option.flag or bool(option.key) != (name in of_this_machine | of_this_call), name


def test_a_command_can_offer_some_of_a_tables_flags():
    parser = argparse.ArgumentParser()
    add_options(parser, RepairOptions, only=SHOW_OPTIONS)
    Path("m.yml").write_text("repair: {provider: torch}")
    flags = vars(parser.parse_args(["--exclude=a"]))
    options = OptionReader({**flags, "config": "m.yml"}, {}).repair()
    assert (flags.keys(), options.exclude, options.provider) == (set(SHOW_OPTIONS), ("a",), ("torch",))


def test_the_built_in_smoke_scripts_exist():
    assert [name for name, path in BUILT_IN_SMOKE.items() if Path(path).is_file()] == ["torch"]


@pytest.mark.parametrize("command", ["repair", "check", "preflight", "publish", "release", "status", "build"])
def test_help_imports_nothing_slow(command):
    said = run(sys.executable, "-X", "importtime", "-m", "manywheel", command, "--help").stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "manywheel.options.table" in imported
    assert not imported & {"yaml", "packaging", "manywheel.deps", "manywheel.catalog", "manywheel.gpucode"}
