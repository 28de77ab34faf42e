"""No name from a wheel leaves its folder, becomes an option, or steers a terminal or a CI runner."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.hostile import append, library
from tests.support.project import dynamic, extract, members
from tests.support.tools import manywheel, tool

# An escape sequence in 7 and 8 bits, both kinds of workflow command after each line break, HTML, Markdown.
EVIL = (
    "\x1b[2J\x9b2J\x07\u202e\n::error::EVIL\r::stop-commands::EVIL\n"
    "  ::add-mask::EVIL ##[error]EVIL<img>\n\n# EVIL"
)
ON_ONE_LINE = EVIL.replace("\n", " ").replace("\r", " ")
OUR_ANNOTATION = re.compile(r"::(error|warning|notice) title=[^:]*::")


def assert_harmless(text):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text)
    for line in text.split("\n"):
        assert not line.lstrip().startswith("::") or OUR_ANNOTATION.match(line), line
        assert "##[" not in line, line


def shown(*arguments, **options):
    """All that a CI job would show. It must mention the names, or the test would prove nothing."""
    summary = Path("summary").absolute()
    summary.write_text("")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    done = manywheel(*arguments, env=env, expect=None, **options)
    log = done.stdout + done.stderr
    assert "EVIL" in log
    assert "Traceback" not in log
    assert_harmless(log)
    assert_harmless(summary.read_text())
    assert not re.search(r"<img|^# EVIL", summary.read_text(), re.MULTILINE)
    return done


@pytest.fixture
def evil_wheel(project):
    """It is repairable, given --exclude and --ignore, so that the summary of a success is shown as well."""
    project.files[f"p/{EVIL}/liba.so"] = library(f"liba{EVIL}", [f"libgone{EVIL}"], f"/build/{EVIL}")
    module = project.extension(
        code='int f(void); int g(void) __asm__("MARK_' + "x" * 200 + '");', value="g()"
    )
    mark = b"MARK_" + b"x" * 200
    project.files["p/e.so"] = module.read_bytes().replace(mark, EVIL.encode().ljust(len(mark), b"x"))
    return project.wheel(
        metadata=f"Requires-Python: >=3\nSummary: {ON_ONE_LINE}\n", after_record={f"p/late{EVIL}": ""}
    )


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("repair", 1),
        ("repair --exclude libgone*", 1),
        ("repair --exclude libgone* --ignore missing-symbol", 0),
        ("repair --exclude libgone* --ignore missing-symbol --dry-run", 0),
        ("show", 0),
        ("check", 1),
        ("check --json", 1),
        ("preflight --installer uv", 1),
    ],
)
def test_names_in_a_report(evil_wheel, command, exit_code):
    assert shown(*command.split(), evil_wheel).returncode == exit_code


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_what_an_import_prints(project, flags):
    project.files["p/__init__.py"] = f"import sys; print({EVIL!r}); sys.exit({EVIL!r})"
    done = shown("preflight", "--installer", "uv", project.wheel(), *flags)
    assert "error[import-" in done.stderr
    if flags:
        assert "##[error]EVIL" in json.loads(done.stdout)["wheels"][0]["findings"][0]["cause"]


@pytest.mark.parametrize("command", ["repair", "check", "preflight"])
def test_names_in_a_refusal(project, command):
    wheel = project.wheel()
    misnamed = Path(f"{EVIL}.whl")
    misnamed.write_bytes(wheel.read_bytes())
    other = Path("q-1-py3-none-any.whl")
    metadata = f"Name: {ON_ONE_LINE}\nVersion: 1\n"
    append(other, {"q-1.dist-info/METADATA": metadata, "q-1.dist-info/WHEEL": "Wheel-Version: 1.0\n"})
    append(wheel, {f"../{EVIL}": ""})
    assert shown(command, wheel, misnamed, other).returncode == 2


@pytest.mark.parametrize(
    "arguments", [[EVIL], ["check", "x.whl", f"--{EVIL}"], ["check", "x.whl", "-j", EVIL]]
)
def test_names_in_a_usage_error(arguments):
    assert shown(*arguments).returncode == 2


@pytest.mark.parametrize("name", ["--help", "--output=stolen", "@stolen"])
def test_a_name_that_reads_as_an_option(project, name):
    """As a member, a folder, a need, and the file name of a library that is bundled."""
    project.lib.mkdir(parents=True)
    (project.lib / name).write_bytes(library(name))
    project.files[f"{name}/{name}.so"] = library("liba.so", [name], str(project.lib))
    Path("stolen").write_text("secret")
    env = {"MANYWHEEL_PATCHELF": tool("patchelf")}
    is_refused = name.startswith("@")
    report = project.repair(env=env, expect=int(is_refused))
    assert Path("stolen").read_text() == "secret"
    if is_refused:
        assert "starts with '@'" in report["findings"][0]["cause"]
    else:
        (bundled,) = report["bundled"]
        needer = extract(report["path"], f"{name}/{name}.so")
        assert dynamic(needer, "NEEDED") == [bundled["destination"].removeprefix("p.libs/")]


@pytest.mark.parametrize(
    ("soname", "flags"),
    [
        ("../../escaped.so", []),
        ("../../escaped.so", ["--keep-name", "*"]),
        ("/escaped.so", ["--include", "libb.so"]),
    ],
)
def test_a_bundled_library_stays_in_its_folder(project, soname, flags):
    project.lib.mkdir(parents=True)
    (project.lib / "libb.so").write_bytes(library(soname))
    needs = ["libb.so", "$ORIGIN/../../../../lib/libb.so", f"{project.lib}/../lib/libb.so"]
    project.files["p/liba.so"] = library("liba.so", needs, str(project.lib))
    output = project.repair(*flags, env={"LD_LIBRARY_PATH": project.lib})["path"]
    assert {name.partition("/")[0] for name in members(output)} == {"p", "p.libs", "p-1.dist-info"}
    assert sorted(os.listdir(project.root)) == ["build-p", "dist", "wheelhouse"]


def test_members_outside_the_environment(project):
    names = ["p/..\\..\\x", "p-1.data/data/../../../x", "//x", "p/./../../x"]
    wheel = append(project.wheel(), dict.fromkeys(names, ""))
    assert manywheel("repair", wheel, expect=2).stderr.count("outside the environment") == len(names)
