"""Every name that the released version offered is still there. Each list is read from the released code."""

import ast
import json
import re

import pytest
import yaml

from tests.compatibility.comparison import assert_nothing_lost, key_paths
from tests.compatibility.installation import PROBE, VERSIONS_WITH_RELEASED_CI_STEPS, strings_in
from tests.compatibility.schemas import schema_paths
from tests.support.tools import run


def test_commands_and_flags(released, today):
    old, new = released.probe("commands"), today.probe("commands")
    assert old["release yank"]["--channel"]["choices"] and old["repair"]["--exclude"]["repeatable"]
    if today.version not in VERSIONS_WITH_RELEASED_CI_STEPS:  # released workflows refuse another version
        old = {name: flags for name, flags in old.items() if name == "ci plan" or not name.startswith("ci ")}
    assert sorted(old.keys() - new.keys()) == []
    problems = [
        f"manywheel {command}: {name} {problem}"
        for command in old
        for name in {**old[command], **new[command]}
        for problem in argument_problems(old[command].get(name), new[command].get(name))
    ]
    assert not problems, "\n".join(problems)


def argument_problems(old, new):
    if not new:
        yield "is gone"
        return
    if new["required"] and new["nargs"] != "*" and not (old and old["required"]):
        yield "is now required"
    if not old:
        return
    wider = {None: ("?", "+", "*"), "+": ("*",), "?": ("*",)}.get(old["nargs"], ())
    if new["nargs"] not in (old["nargs"], *wider):
        yield f"had nargs={old['nargs']} and now has {new['nargs']}"
    if old["repeatable"] and not new["repeatable"]:
        yield "can no longer be repeated"
    # Some flags listed their choices only in the metavar, and checked them later.
    listed = old["metavar"].split("|") if re.fullmatch(r"[a-z-]+(\|[a-z-]+)+", old["metavar"]) else []
    if new["choices"] and (lost := {*(old["choices"] or listed)} - {*new["choices"]}):
        yield f"no longer takes {sorted(lost)}"
    # A default may be applied after parsing, so that the config can set it. Then the help must state it.
    default = old["default"] or "".join(re.findall(r"default: (\d+)$", old["help"]))
    stated = [new["default"]] if new["default"] else re.findall(r"[\w/-]+(?:\.\w+)*", new["help"])
    if default and default.removesuffix(".0") not in [word.removesuffix(".0") for word in stated]:
        yield f"no longer defaults to {default}"


def test_limits_can_be_raised_by_their_names(released, both):
    refusal = released.run("libs", "--limit=unknown=1", expect=2).stderr
    names = refusal.partition("choose from ")[2].strip().split(", ")
    assert len(names) > 10
    both.run("libs", "--path", *(f"--limit={name}=1000000000" for name in names))


def test_environment_variables(released, today):
    documented = set(re.findall(r"\w+", "".join(map(text_of, released.source.glob("docs/**/*.md")))))
    read = strings_in(
        node.args[0]
        for node in released.nodes
        if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("environ.get")
    )
    names = read | {
        name
        for name in released.strings
        if re.fullmatch(r"(?!DT_)[A-Z]+(_[A-Z]+)+", name)
        and (name in documented or name.startswith(("MANYWHEEL_", "AUDITWHEEL_", "GITHUB_")))
    }
    names -= {"NAME_OR_PATH", "URL_OR_DEST", "URL_OR_DIR"}  # these are metavars
    assert {"MANYWHEEL_CONFIG", "AUDITWHEEL_PATCHER", "SOURCE_DATE_EPOCH", "GH_TOKEN"} <= names
    assert sorted(names - today.strings - catalog_strings(today)) == []


def text_of(path):
    return path.read_text(encoding="utf-8")


def catalog_strings(installation):
    return set(re.findall(r'"([\w-]+)"', "".join(map(text_of, installation.package.glob("catalog/*.json")))))


def test_config_keys(released, today):
    old, new = (schema_paths(json.loads(each.run("matrix", "--schema").stdout)) for each in (released, today))
    assert {"targets.repair.keep_name", "release.edits.expect", "pull_request=none"} <= old
    assert sorted(old - new) == []


def test_finding_codes(released, today):
    codes = released_finding_codes(released)
    assert len(codes) == 252
    assert sorted(codes - today.strings) == []


def test_values_that_programs_compare_with(released, today):
    """Some of these need a GPU or a rare fault to appear in JSON, so they are looked for in the source."""
    values = strings_in(
        part
        for node in released.nodes
        if isinstance(node, ast.Assign)
        and ast.unparse(node.targets[0]) in ("ORIGINS", "Action", "State", "Severity", "PtxMode")
        for part in ast.walk(node.value)
    )
    assert {"borrowed", "restore", "leftover", "note", "strip"} <= values
    assert sorted(values - today.strings) == []


def released_finding_codes(released):
    """The released code has no table of all its codes, so this finds each way in which it names one."""
    takes_a_code = re.compile(r"\b(of|error|warning|note|warn|refuse|Finding|Violation|_Diagnosis)$")
    places = []
    for node in released.nodes:
        if isinstance(node, ast.Call) and takes_a_code.search(called := ast.unparse(node.func)):
            places += node.args[1:3] if called.endswith("refuse") else node.args[:1]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "partial":
            places += node.args[1:2] if takes_a_code.search(ast.unparse(node.args[0])) else []
        elif isinstance(node, ast.keyword) and node.arg == "code":
            places.append(node.value)
        elif isinstance(node, ast.arguments) and "code" in [a.arg for a in (*node.args, *node.kwonlyargs)]:
            places += [*node.defaults, *node.kw_defaults]
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "CODES":
            places += node.value.keys
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            places += [node.value] if re.match("import-|sccache-", str(node.value.value)) else []
    return {text for text in strings_in(places) if re.fullmatch(r"[a-z][a-z0-9-]+", text)}


def test_api_names_and_signatures(released, today):
    old = released.probe("api")
    assert "cause" in old["Finding"]["members"] and "wheel_dir" in old["RepairOptions"]["keywords"]
    assert_nothing_lost(old, today.probe("api"))


def test_runtime_catalog_loads_by_path_with_only_the_standard_library(released, today, tmp_path):
    def described(installation):
        copies = tmp_path / installation.package.parents[4].name
        copies.mkdir()
        for name in ("runtimes.py", "runtimes.json"):  # the docs say that these two can be copied
            (copies / name).write_bytes((installation.package / "catalog" / name).read_bytes())
        return json.loads(run(installation.python, "-IS", PROBE, "runtimes", copies / "runtimes.py").stdout)

    old = described(released)
    assert old["added"] == "13.9" and "at" in old["names"]["Runtime"]["methods"]
    assert_nothing_lost(old, described(today))


@pytest.mark.parametrize("name", ["catalog/runtimes.json", "catalog/lanes.json"])
def test_catalog_files_keep_their_keys(released, today, name):
    old, new = (key_paths(json.loads(text_of(each.package / name))) for each in (released, today))
    assert sorted(old - new) == []


def test_schema_of_checks_report(released, today):
    old, new = (schema_paths(json.loads(text_of(i.package / "check/schema.json"))) for i in (released, today))
    assert "wheels.findings.severity=error" in old
    assert sorted(old - new) == []


def test_shipped_templates_keep_their_names(released, today):
    old, new = ({p.name for p in each.package.glob("workflows/templates/*")} for each in (released, today))
    assert "wheels.yml.j2" in old
    assert sorted(old - new) == []


def test_torch_smoke_script_runs_alone(released, today):
    def results(installation):  # -S hides torch, and manywheel too
        done = run(installation.python, "-IS", installation.package / "preflight/smoke_torch.py")
        return [{**json.loads(line), "seconds": 0} for line in done.stdout.splitlines()]

    old = results(released)
    assert (old[-1]["name"], old[-1]["status"]) == ("cpu/import", "failed")
    assert_nothing_lost(old, results(today))


def test_action_keeps_its_inputs(released, today):
    old, new = (yaml.safe_load(text_of(each.source / "action.yml")) for each in (released, today))
    assert_nothing_lost(old["inputs"], new["inputs"], free=["description"])
    assert not [name for name, details in new["inputs"].items() if details.get("required")]


def test_pre_commit_hook(released, today):
    old, new = (yaml.safe_load(text_of(each.source / ".pre-commit-hooks.yaml")) for each in (released, today))
    assert_nothing_lost(old, new, free=["name", "description"])
