import dataclasses
import re
import sys
from pathlib import Path

import pytest

from manywheel import api, cli, limits
from manywheel.options.check import CheckOptions
from manywheel.options.preflight import PreflightOptions
from manywheel.options.repair import RepairOptions
from tests.support.in_process import call_json
from tests.support.tools import REPOSITORY, run


@pytest.fixture
def raw(project, monkeypatch):
    project.extension(needs=[project.library("liba.so")])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.lib))
    return project.wheel()


def test_reports_are_those_of_json(raw):
    Path("ci").mkdir()
    Path("ci/manywheel.yml").write_text("project: p\npython: 3.12\ntargets: cpu\nrepair: {local_version: x}")
    (repaired,) = api.repair(str(raw), wheel_dir="out", keep_name="liba*")
    assert [repaired.to_json()] == call_json("repair", raw, "-w", "out", "--keep-name", "liba*")["wheels"]
    assert (repaired.ok, repaired.output.name[:5], repaired.output.exists()) == (True, "p-1+x", True)

    checked = api.check([raw, repaired.output])
    assert [r.to_json() for r in checked] == call_json("check", raw, repaired.output, expect=1)["wheels"]
    assert "missing-library" in [finding.code for finding in checked[0].findings]

    (proven,) = api.preflight(Path("out").glob("*.whl"), python=Path(sys.executable))
    assert [run["module"] for run in proven.to_json()["imports"]] == ["p", "p.e"]
    assert api.matrix().items() <= call_json("matrix").items()


def test_a_bad_wheel_is_a_report_and_a_bad_call_is_an_exception(raw):
    assert [report.exit_code for report in api.repair(["absent.whl", raw])] == [2, 0]
    assert api.check(raw, limit={"members": 1})[0].exit_code == 2
    for wheels, options in (
        (Path().glob("none*"), {}),
        (raw, {"max_size": "big"}),
        (raw, {"config": "absent"}),
    ):
        with pytest.raises(api.ManywheelError) as caught:
            api.check(wheels, **options)
        assert (caught.value.exit_code, len(caught.value.findings)) == (2, 1)
    with pytest.raises(TypeError, match="'plat'"):
        api.check(raw, plat="auto")
    for key, value in (("dry_run", "no"), ("build_tag", 2), ("cuda_arch", [8.0]), ("limit", "members=2")):
        with pytest.raises(TypeError, match=f"{key} cannot be"):
            api.repair(raw, **{key: value})


def test_limits_end_with_their_calls_in_any_order():
    first, second = limits.changed({"members": 17}), limits.changed({})
    before = dict(limits._in_force)
    for step in (first.__enter__, second.__enter__):
        step()
    for call in (first, second):
        call.__exit__(None, None, None)
    assert limits._in_force == before


def test_ldpaths_may_be_typed_as_for_the_flag(raw, project):
    assert api.repair(raw, ldpaths=f"/absent:{project.lib}")[0].ok


@pytest.mark.parametrize(
    ("command", "keywords", "options"),
    [
        ("repair", api.RepairOptions, RepairOptions),
        ("check", api.CheckOptions, CheckOptions),
        ("preflight", api.PreflightOptions, PreflightOptions),
    ],
)
def test_each_flag_has_a_keyword_that_takes_effect(command, keywords, options):
    flags = vars(cli.build_parser(command).parse_args([command, "w"])).keys()
    assert keywords.__annotations__.keys() == flags - {
        "command",
        "run",
        "wheels",
        "json",
        "quiet",
        "verbose",
        "as_build",
    }
    fields = {field.name for field in dataclasses.fields(options)}
    assert keywords.__annotations__.keys() - fields <= {"config", "limit"}


def test_the_example_in_the_docs_runs_and_type_checks(raw):
    (example,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/api.md").read_text(), re.DOTALL)
    Path("example.py").write_text(example)
    assert "wheelhouse/p-1-" in run(sys.executable, "example.py").stdout
    Path("wrong.py").write_text("from manywheel import api\napi.repair('w', strip='yes')")
    cache = f"--cache-dir={REPOSITORY / '.mypy_cache'}"
    files = map(Path.resolve, map(Path, ("example.py", "wrong.py")))
    said = run(sys.executable, "-m", "mypy", cache, *files, cwd=REPOSITORY, expect=1).stdout
    assert re.findall(r"(\w+\.py):\d+: error", said) == ["wrong.py"]
