import json

import pytest

from manywheel.options.preflight import Expectation
from tests.support.preflight import drivers, preflight
from tests.support.project import Project
from tests.support.tools import manywheel

PRELUDE = """import json, os, sys, time
def report(name, status, detail=""):
    with open(os.environ["MANYWHEEL_SMOKE_RESULTS"], "a") as results:
        print(json.dumps({"name": name, "status": status, "detail": detail, "seconds": 1}), file=results)
"""


def smoke(project, script, *flags, **options):
    (project.root / "use.py").write_text(PRELUDE + script)
    return preflight(project.wheel(), "--smoke", "use.py", *flags, **options)


def test_a_script_sees_the_installed_wheel_and_only_the_variables_meant_for_it(tmp_path):
    (tmp_path / "p.py").write_text("raise SystemExit('the source folder was imported')")
    script = """import p, shutil
assert shutil.which("python") == sys.executable and shutil.which("gcc")
assert os.listdir(os.environ["HOME"]) == []
report("variables", "passed", json.dumps(dict(os.environ)))"""
    passed = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "1", "TPU_WORKER_ID": "2", "MINE": "3"}
    env = {**passed, "HOST_BOUNDS": "4", "TOKEN": "5", "LD_LIBRARY_PATH": tmp_path}
    flags = ["--pass-env", "MINE", "--pass-env", "UNSET"]
    report = smoke(Project(tmp_path, version="1+cu130"), script, *flags, env=env)
    seen = json.loads(report["smoke"][0]["detail"])
    assert seen.items() >= {**passed, "HOST_BOUNDS": "4", "MANYWHEEL_LABEL": "cu130"}.items()
    assert (seen["MANYWHEEL_ACCELERATOR"], seen["MANYWHEEL_ACCELERATOR_VERSION"]) == ("cuda", "13.0")
    assert not seen.keys() & {"TOKEN", "LD_LIBRARY_PATH"}
    assert report["codes"] == ["pass-env-unset"]


@pytest.mark.parametrize(
    ("script", "checks", "cause"),
    [
        ("sys.exit('wrong sum')", {"use.py": "failed"}, "exited with status 1:\nwrong sum"),
        ("report('a', 'failed', 'off by 2')", {"a": "failed"}, "a failed: off by 2"),
        ("report('a', 'passed'); os.abort()", {"a": "passed", "use.py": "failed"}, "signal 6"),
        ("report('a', 'fine')", {"use.py": "failed"}, "cannot be understood"),
        ("report('a', 'started')", {"a": "failed", "use.py (the rest)": "not run"}, "it gave no result"),
        (
            "report('a', 'started'); report('a', 'passed'); report('b', 'started'); time.sleep(99)",
            {"a": "passed", "b": "failed", "use.py (the rest)": "not run"},
            "b failed: it gave no result; the script was still running after 3 s",
        ),
    ],
)
def test_how_a_script_can_fail(project, script, checks, cause):
    report = smoke(project, script, "--smoke-timeout", "3", expect=1)
    assert report["checks"] == checks
    assert cause in report["causes"]["smoke-failed"]


def test_the_built_in_script_is_found_by_its_name(project):
    report = preflight(project.wheel(), "--smoke", "torch", expect=1)
    assert report["checks"] == {"cpu/import": "failed"}
    assert "No module named 'torch'" in report["causes"]["smoke-failed"]


def test_not_run_is_never_a_pass(project):
    absent = "report('cuda/a', 'not run', 'no GPU'); report('cuda/b', 'not run', 'no GPU')"
    assert smoke(project, absent, expect=3)["causes"] == {"smoke-not-run": "not run: cuda/a, cuda/b: no GPU"}
    mixed = f"report('cpu/a', 'passed'); {absent}"
    assert smoke(project, mixed, "--require-device", env=drivers(project, "cuda"), expect=1)["codes"] == [
        "device-found",
        "device-required",
    ]
    shown = manywheel("preflight", project.wheel(), "--installer", "uv", "--smoke", "use.py").stdout
    assert "preflight passed; 2 smoke checks not run" in shown
    project.files["p/__init__.py"] = "1/0"
    assert smoke(project, "", expect=1)["checks"] == {"use.py": "not run"}


def test_require_device_is_about_the_devices_checks(project):
    on_cpu = "report('cpu/a', 'passed'); report('cpu/b', 'not run', 'no such kernel')"
    on_gpu = "report('cuda/a', 'passed'); report('cuda/b', 'not run', 'no such kernel')"
    env = drivers(project, "cuda")
    report = smoke(project, f"{on_cpu}; {on_gpu}", "--require-device", env=env)
    assert report["codes"] == ["device-found", "smoke-not-run"]
    report = smoke(project, on_cpu, "--require-device", env=env, expect=1)
    assert "for the CPU" in report["causes"]["device-required"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("report('a', 'failed'); typo", "NameError"),
        ("report('a', 'started'); typo", "NameError"),
        ("report('a', 'failed'); sys.exit('no data')", "no data"),
    ],
)
def test_a_broken_script_is_no_expected_failure(project, script, cause):
    report = smoke(project, script, "--expect-fail", "*", expect=1)
    assert cause in report["causes"]["smoke-failed"]
    assert "probe.py" not in report["causes"]["smoke-failed"]


def test_a_script_is_a_main_program_and_a_crash_can_be_expected(project):
    script = """import multiprocessing
def double(x): return 2 * x
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(double, [2]) == 4 and sys.argv == [__file__]
    report('a', 'started'); os.abort()"""
    assert smoke(project, script, "--expect-fail", "a")["checks"]["a"] == "expected failure"


def test_known_failures_from_the_config(project):
    (project.root / "config.yml").write_text(
        "preflight: {expect_fail: ['flex*:p>=1,<2', fixed, typo, 'old:<1', 'other:torch>=2']}"
    )
    script = "report('flex/a', 'failed'); report('fixed', 'passed'); sys.exit(1)"
    report = smoke(project, script, "--config", "config.yml")
    assert report["checks"] == {"flex/a": "expected failure", "fixed": "passed"}
    assert report["codes"] == ["smoke-expected-failure", "smoke-unexpected-pass", "expect-fail-unmatched"]
    assert smoke(project, "report('old', 'failed')", "--config", "config.yml", expect=1)["checks"] == {
        "old": "failed"
    }


def test_a_range_covers_variants_and_nightlies():
    expectation = Expectation.parse("cuda/flex*:Torch>=2.13,<2.15")
    versions = ["2.12.1", "2.13.0.dev1+cpu", "2.14.1+cu130", "2.15.0.dev1", "2.15.0"]
    assert [version for version in versions if expectation.applies("p", {"torch": version})] == versions[1:3]


def test_bad_smoke_options_are_reported_together(project):
    flags = ["--smoke", "gone.py", "--expect-fail", "a:torch>>2", "--pass-env", "A=b", "--smoke-timeout", "0"]
    assert manywheel("preflight", project.wheel(), *flags, expect=2).stderr.count("error[usage]") == 4


def test_smoke_options_without_a_script_are_reported(project):
    report = preflight(project.wheel(), "--expect-fail", "a", "--pass-env", "PATH")
    assert report["codes"] == ["option-unused"] * 2
