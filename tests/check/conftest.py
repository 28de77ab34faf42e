import json

import jsonschema
import pytest

from manywheel.cli import build_parser
from manywheel.codes import CODES
from tests.support.project import ARCH, PYTHON
from tests.support.tools import REPOSITORY

SCHEMA = json.loads((REPOSITORY / "manywheel/check/schema.json").read_text())
jsonschema.Draft202012Validator.check_schema(SCHEMA)
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


@pytest.fixture
def check(project, capsys):
    """Return a function that checks one wheel, and validates the report against the schema.

    `seen` has a `severity code file` line for each file of each finding. Notes of unchecked symbols go
    to `unchecked`.
    """

    def run(*flags, wheel=None, after=(), metadata="", tag=f"{PYTHON}-{PYTHON}-manylinux_2_36_{ARCH}"):
        # In this process, because starting another would take most of each test's time.
        words = ["check", *after, wheel or project.wheel(tag, metadata), *flags, "--json"]
        arguments = build_parser("check").parse_args([*map(str, words)])
        capsys.readouterr()
        exit_code = arguments.run(arguments)
        document = json.loads(capsys.readouterr().out)
        VALIDATOR.validate(document)
        assert document["exit_code"] == exit_code
        report = document["wheels"][-1]
        findings = [
            finding | file for finding in report["findings"] for file in ({}, *finding.get("also", ()))
        ]
        assert {finding["code"] for finding in findings} <= CODES.keys()
        assert all(finding["fix"] for finding in findings if finding["severity"] != "note")
        failing = ("error", "warning") if "--strict" in flags else ("error",)
        assert report["exit_code"] == any(finding["severity"] in failing for finding in findings)
        gaps = [finding for finding in findings if finding["code"] == "symbols-not-checked"]
        report["unchecked"] = "\n".join(finding["cause"] for finding in gaps)
        report["seen"] = [
            f"{f['severity']} {f['code']} {f['file']}".strip() for f in findings if f not in gaps
        ]
        report["text"] = "\n".join(f"{finding['cause']}\n{finding['fix']}" for finding in findings)
        return report

    return run
