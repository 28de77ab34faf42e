import ast
import sys
from pathlib import Path

import pytest

import manywheel

PACKAGE = Path(manywheel.__file__).parent
SCRIPTS = [*PACKAGE.glob("environments/standalone/[a-z]*.py"), PACKAGE / "preflight/smoke_torch.py"]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_standalone_script_needs_only_an_old_pythons_standard_library(script):
    tree = ast.parse(script.read_text(), feature_version=(3, 8))
    assert ast.get_docstring(tree).startswith("Standalone script: ")
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names]
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names
