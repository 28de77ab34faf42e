import os
import pty
import subprocess
import sys

import pytest

from tests.support.in_process import call_json, codes
from tests.support.tools import manywheel, manywheel_json, run, tool


def test_the_three_spellings_of_repair_agree(project):
    project.extension()
    wheel = project.wheel()
    spellings = [
        [sys.executable, "-m", "manywheel.repair"],
        [sys.executable, "-m", "manywheel", "repair"],
        [tool("manywheel"), "repair"],
    ]
    (summary,) = {run(*command, wheel).stdout for command in spellings}
    assert [line.split()[0] for line in summary.splitlines()] == ["wrote", "linked", "tag", "size"]


def test_a_log_gets_plain_lines_and_a_terminal_gets_a_bar(project):
    project.extension()
    project.files["p/big"] = bytes(20_000_000)
    wheel = project.wheel()
    log = manywheel("repair", wheel).stderr
    assert f"{wheel.name}: reading 20.0 MB\n" in log
    assert "\x1b" not in log

    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "CI": ""}
    child = subprocess.Popen([sys.executable, "-m", "manywheel", "repair", wheel], stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # the child has closed its end
        os.close(ours)
    assert child.wait() == 0
    assert b"reading" in shown
    assert b"\x1b[" in shown


def test_names_from_a_wheel_cannot_steer_a_terminal_or_a_runner(project):
    project.extension()
    late = {"p/\x1b[2J\n::error::x\r##[error]y": ""}
    log = manywheel("repair", project.wheel(after_record=late), env={"LC_ALL": "C"}).stderr
    assert r"p/\x1b[2J\x0a::error::x\x0d#\x23[error]y: is not listed" in log


def test_many_findings_of_one_kind_read_as_one(project):
    project.extension()
    log = manywheel("repair", "-q", project.wheel(after_record={f"p/{n}": "" for n in range(1000)})).stderr
    assert len(log.splitlines()) == 10
    assert "992 more" in log


def test_a_bad_call_is_json_too():
    document = manywheel_json("repair", "--no-such-flag", "x.whl", expect=2)
    assert (document["exit_code"], document["findings"][0]["code"]) == (2, "usage")


@pytest.mark.parametrize(("redirection", "status"), [("--json >/dev/full", 1), (">/dev/full", 1), (">&-", 0)])
def test_an_unusable_stdout_gives_no_traceback(redirection, status):
    done = run("sh", "-c", f'"$0" -m manywheel libs tpu {redirection}', sys.executable, expect=status)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr


def test_an_interrupt_still_gives_a_json_document(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("manywheel.cli.libs.run", interrupted)
    assert codes(call_json("libs", "tpu", expect=130)) == ["interrupted"]
