"""The warning that a wheel is mostly debug information, which only its first repair can act on."""

import pytest

from tests.support.in_process import call_json, codes

DEBUG_SECTION = '__asm__(".pushsection .debug_macro; .fill {}; .popsection");'


def test_the_first_repair_warns_and_its_advice_works(project):
    project.extension(value=1, rpath="/build", code=DEBUG_SECTION.format(3_000_000))
    (finding,) = project.repair()["findings"]
    assert (finding["code"], finding["severity"]) == ("unstripped", "warning")
    assert "take 3.0 MB of its 3.0 MB" in finding["cause"] and "--strip" in finding["fix"]
    kept = project.repair("--ignore", "unstripped")
    assert kept["codes"] == codes(call_json("check", kept["path"], "--ignore", "unstripped")) == []
    stripped = project.repair("--strip")
    assert stripped["codes"] == []
    installed = project.install(stripped["path"])
    assert installed.value() == 1
    assert (installed.site / "p/e.so").stat().st_size < 100_000


@pytest.mark.parametrize(("debug", "data"), [(1_000_000, 0), (3_000_000, 9_000_000)])
def test_a_small_saving_is_not_mentioned(project, debug, data):
    project.extension(code=DEBUG_SECTION.format(debug))
    project.files["p/data"] = bytes(data)
    assert project.repair()["codes"] == []
