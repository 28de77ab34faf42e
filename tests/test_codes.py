"""The table of finding codes has exactly the codes that the source reports."""

import ast
import re
from collections import Counter, defaultdict

from ci import findings_page
from manywheel.codes import CODES, all_codes
from tests.support.tools import REPOSITORY

PACKAGE = [ast.parse(path.read_text()) for path in sorted(REPOSITORY.glob("manywheel/**/*.py"))]


def reported_codes(trees):
    """Return each string that is passed as, or assigned to, something called `code`."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    positions = positions_of_code(nodes)
    constants = {name: value for tree in trees for name, value in assignments(tree.body)}
    places = [value for name, value in assignments(nodes) if name == "code"]
    places += [argument for tree in trees for argument in passed_through_aliases(tree)]
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "code":
            places.append(node.value)
        elif isinstance(node, ast.arguments):
            defaults = [
                *zip(reversed(node.args), reversed(node.defaults), strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            places += [default for argument, default in defaults if argument.arg == "code"]
        elif isinstance(node, ast.Call):
            called, *arguments = node.args if name_of(node.func) == "partial" else [node.func, *node.args]
            wanted = {index for choice in choices(called) for index in positions[name_of(choice)]}
            places += [arguments[index] for index in wanted if index < len(arguments)]
    values = (constants.get(name_of(choice), choice) for place in places for choice in choices(place))
    texts = (value.value for value in values if isinstance(value, ast.Constant))
    return {text for text in texts if isinstance(text, str) and re.fullmatch(r"[a-z][a-z0-9-]+", text)}


def positions_of_code(nodes):
    """Map the name of each function or class that takes a `code` to the positions where it does."""
    positions = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            names = [argument.arg for argument in node.args.args if argument.arg not in ("self", "cls")]
        elif isinstance(node, ast.ClassDef):
            names = [field.target.id for field in node.body if isinstance(field, ast.AnnAssign)]
        else:
            continue
        if "code" in names:
            positions[node.name].add(names.index("code"))
    return positions


def passed_through_aliases(tree):
    """Yield the first argument of calls such as `report(...)`, after `report = error if x else warning`."""
    nodes = list(ast.walk(tree))
    aliases = set()
    for name, value in assignments(nodes):
        is_partial = isinstance(value, ast.Call) and name_of(value.func) == "partial" and len(value.args) == 1
        if name_of(value.args[0] if is_partial else choices(value)[0]) in ("error", "warning", "note"):
            aliases.add(name)
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in aliases:
            yield from node.args[:1]


def assignments(nodes):
    for node in nodes:
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                yield from zip(map(name_of, target.elts), value.elts, strict=False)
            else:
                yield name_of(target), value


def choices(node):
    return [*choices(node.body), *choices(node.orelse)] if isinstance(node, ast.IfExp) else [node]


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def test_the_scan_sees_each_way_of_reporting_a_code():
    source = """
NAMED = "by-constant"
def error(code, cause): ...
def run(command, code="by-default"): ...
class Violation:
    cause: str
    code: str
error("by-position", "not-a-code")
error(NAMED, "")
error("by-if" if x else "by-else", "")
run([], code="by-keyword")
Violation("", "by-field")
partial(error, "by-partial")
report = error if x else warning
report("by-alias", "")
warn = partial(warning, file="")
warn("by-shorthand", "")
code = "by-variable"
"""
    assert reported_codes([ast.parse(source)]) == set(re.findall(r"by-\w+", source))


def test_the_table_has_every_code_in_the_source_and_no_other():
    reported, listed = reported_codes(PACKAGE), {row.code for row in all_codes()}
    assert reported - listed == set(), "add these to manywheel/codes.json, then run `make docs`"
    assert listed - reported == set(), "nothing reports these"


def test_each_code_has_one_complete_row():
    assert [code for code, count in Counter(row.code for row in all_codes()).items() if count > 1] == []
    for row in all_codes():
        assert row.commands and row.meaning.endswith(".") and row.fix.endswith("."), row


def test_ignore_accepts_the_codes_of_every_rule_and_not_those_of_unreadable_input():
    rules = [ast.parse(path.read_text()) for path in REPOSITORY.glob("manywheel/check/rules/*.py")]
    in_rules = reported_codes([*rules, ast.parse((REPOSITORY / "manywheel/findings.py").read_text())])
    assert "missing-symbol" in in_rules and in_rules <= CODES.keys()
    assert not {"bad-archive", "usage", "over-limit"} & CODES.keys()


def test_the_reference_page_is_up_to_date():
    assert findings_page.PAGE.read_text(encoding="utf-8") == findings_page.render(), "run `make docs`"
