"""The contenders agree with their peers and targets, and the cheap ones really run."""

from zipfile import ZipFile

import pytest

from benchmarks import report
from benchmarks.contenders import BY_NAME, CONTENDERS, TARGETS
from benchmarks.inputs import INPUTS
from benchmarks.measure import ContenderError, Measurement, measure
from benchmarks.preload_time import PROCESSES, preload_seconds
from tests.support.tools import tool


def test_a_peer_runs_on_the_same_input():
    assert len(BY_NAME) == len(CONTENDERS)
    assert {contender.input for contender in CONTENDERS} == set(INPUTS)
    assert all(BY_NAME[each.peer].input == each.input for each in CONTENDERS if each.peer)
    assert all(BY_NAME[each.floor].input == each.input for each in CONTENDERS if each.floor)


def test_each_ratio_is_against_the_contenders_own_peer():
    seconds = {"auditwheel": 1000, "check": 2, "show": 30, "preflight-saxpy": 1, "by-hand-saxpy": 4}
    seconds |= {"preflight-torch": 1, "preload": 0.011}
    rows = report.figures({name: Measurement((time,), 1, 0, 0, 0) for name, time in seconds.items()})
    assert (rows["check"]["speedup"], rows["preflight-saxpy"]["speedup"]) == (15, 4)
    assert {
        t.contender: report.verdict(t, rows)
        for t in TARGETS
        if t.contender in rows and "memory" not in t.figure
    } == {
        "check": "missed",
        "preflight-saxpy": "met",
        "preflight-torch": "not measured",
        "preload": "missed",
    }


def test_the_preload_is_charged_for_what_it_imports():
    ctypes = "import time:       900 |       1500 |     ctypes\n"
    preload = "import time:       400 |       1900 |   pkg._manywheel_preload\n"
    assert preload_seconds(f"{ctypes}{preload}import time:       100 |       2600 | pkg\n") == 0.0019
    with pytest.raises(SystemExit, match="did not import a preload"):
        preload_seconds(ctypes)


def test_the_preload_is_timed_with_its_library_in_a_provider(tmp_path):
    tool("gcc")
    wheel = INPUTS["cuda-user"].make(tmp_path)
    with ZipFile(wheel) as archive:
        assert not any("libcudart" in name for name in archive.namelist())
    result = measure(BY_NAME["preload"], wheel, tmp_path)
    assert len(result.run_seconds) == PROCESSES
    assert min(result.run_seconds) > 0


@pytest.mark.parametrize("name", ["check", "show", "preflight-saxpy"])
def test_a_wheel_that_cannot_be_read_gets_no_time(tmp_path, name):
    wheel = tmp_path / "saxpy-1.0-py3-none-any.whl"
    wheel.write_text("not a zip")
    with pytest.raises(ContenderError, match="exit status"):
        measure(BY_NAME[name], wheel, tmp_path)
