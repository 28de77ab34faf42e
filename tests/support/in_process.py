"""Calling the command line without starting Python again."""

import contextlib
import io
import json
import signal
import subprocess
import sys

from manywheel import cli


def call(*arguments, expect=0):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    interval = sys.getswitchinterval()
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            code = cli.main([*map(str, arguments)])
    finally:
        sys.setswitchinterval(interval)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert expect in (code, None), f"{out.getvalue()}\n{err.getvalue()}"
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def call_json(*arguments, expect=0):
    return json.loads(call(*arguments, "--json", expect=expect).stdout)


def codes(document):
    return [finding["code"] for finding in document["findings"]]
