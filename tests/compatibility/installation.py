"""One version of manywheel, built from its source and installed in a virtual environment of its own."""

import ast
import json
import os
import sys
import sysconfig
from functools import cached_property
from pathlib import Path

from tests.support.project import Installed
from tests.support.tools import run, tool

RELEASED_COMMIT = "052a165a3f484d752676d1d04dd69da92378324d"
# Users' copies of the templates call the `ci` steps. These versions have kept the released ones.
VERSIONS_WITH_RELEASED_CI_STEPS = ("0.1.0", "0.2.0", "0.3.0", "0.4.0")
PROBE = Path(__file__).with_name("probe.py")


class Installation:
    def __init__(self, source, folder):
        self.source = source
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
        environment = Installed(folder / "venv", *folder.glob("*.whl"))
        # The dependencies are borrowed from the tests' environment, so nothing is downloaded.
        (environment.site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        (environment.folder / "bin/uv").symlink_to(tool("uv"))
        self.python = environment.python
        self.script = environment.folder / "bin/manywheel"
        self.package = environment.site / "manywheel"
        imported = environment.run("import manywheel; print(manywheel.__file__)").stdout.strip()
        assert Path(imported).parent == self.package

    def run(self, *arguments, module=None, env=None, **options):
        """Run the `manywheel` script, or `python -m MODULE`."""
        program = [self.python, "-m", module] if module else [self.script]
        done = run(*program, *arguments, env=_variables(env), **options)
        assert "Traceback" not in done.stderr or "preflight" in arguments, done.stderr
        return done

    def probe(self, question, *arguments, **options):
        """Ask probe.py a question about this installation."""
        done = run(self.python, PROBE, question, *arguments, env=_variables(), **options)
        return json.loads(done.stdout.splitlines()[-1])

    @cached_property
    def version(self):
        return self.run("--version").stdout.split()[-1]

    @cached_property
    def nodes(self):
        """Every node of the syntax tree of every module."""
        trees = (ast.parse(path.read_bytes()) for path in self.package.rglob("*.py"))
        return [node for tree in trees for node in ast.walk(tree)]

    @cached_property
    def strings(self):
        return strings_in(self.nodes)


def strings_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _variables(more=None):
    # PYTHONPATH could lead to the checkout, and without bytecode each call would compile the package again.
    dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {name: str(value) for name, value in (more or {}).items()}
