"""What the docs point to exists: links, files of this repository, commands, flags and finding codes."""

import re
import shlex

import pytest

from manywheel.codes import all_codes
from tests.support.tools import REPOSITORY

PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md"), *REPOSITORY.glob("examples/*/README.md")]
COMMANDS = REPOSITORY / "docs/reference/commands.md"  # generated from the parsers, and tested against them


def matches(pattern):
    return [(page, found) for page in PAGES for found in re.findall(pattern, page.read_text(), re.MULTILINE)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_between_our_pages_leads_somewhere():
    broken = []
    for page, (file, anchor) in matches(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)"):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    linked = set(re.findall(r"\]\((docs/[^)#]+)", (REPOSITORY / "README.md").read_text()))
    assert {str(page.relative_to(REPOSITORY)) for page in REPOSITORY.glob("docs/**/*.md")} <= linked


def test_every_page_that_the_code_names_exists():
    patterns = ("Makefile", "manywheel/**/*.py", "benchmarks/*.py", "corpus/*.*", "ci/*.*")
    text = "".join(path.read_text() for pattern in patterns for path in REPOSITORY.glob(pattern))
    named = set(re.findall(r"\bdocs/[\w/.-]+\.(?:md|json)", text))
    assert named and [name for name in named if not (REPOSITORY / name).exists()] == []


def test_every_path_into_this_repository_exists():
    paths = {path for _, path in matches(r"`((?:manywheel|tests|benchmarks|corpus|examples)/[\w/.-]*)`")}
    paths.remove("manywheel/workflows/templates/")  # workflows_src/ is installed there
    architecture = (REPOSITORY / "docs/contributing.md").read_text().split("\n## ")[1]
    modules = re.findall(r"`([\w/]+(?:/|\.py))`", architecture)
    paths |= {f"manywheel/{module.removeprefix('manywheel/')}" for module in modules}
    assert len(modules) > 20
    assert sorted(path for path in paths if not (REPOSITORY / path).exists()) == []


@pytest.fixture(scope="module")
def flags():
    """Each command's flags, from the reference."""
    common, *sections = COMMANDS.read_text().split("\n## ")
    rows = r"^\| `(?:(-\w), )?(--?[\w-]+)"
    return {
        section.partition("\n")[0]: {flag for row in re.findall(rows, common + section, re.M) for flag in row}
        for section in sections
    }


def test_every_command_line_has_a_real_command_and_real_flags(flags):
    lines = matches(r"(?:^|^\$ |^  |`|\$\()manywheel ([a-z][^`#|&)\n]*)")
    shown = [(page, line) for page, line in lines if not line.startswith("ci ")]
    shown = [(page, line) for page, line in shown if line.split()[0] in {name.split()[0] for name in flags}]
    assert len(shown) > 80
    wrong = []
    for page, line in shown:
        words = shlex.split(line)
        known = flags.get(words[0]) or flags[" ".join(words[:2])]
        wrong += [f"{page.name}: {line}" for word in words if word.startswith("-") and word not in known]
    assert wrong == []


def test_every_finding_that_is_shown_has_a_real_code():
    shown = {code for _, code in matches(r"\b(?:error|warning|note)\[([\w-]+)\]")}
    assert shown and shown <= {row.code for row in all_codes()}
