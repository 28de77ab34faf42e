"""Standalone script: run pip so that it evaluates environment markers for another interpreter.

pip's --platform and --python-version choose among wheels, but pip still evaluates a requirement's marker
for the Python that runs it. This script replaces the `platform` functions that markers are read from.
"""

import platform
import runpy
import sys

if __name__ == "__main__":
    pip_parent, machine, version = sys.argv[1:4]
    del sys.argv[1:4]
    vars(platform).update(
        machine=lambda: machine,
        python_version=lambda: version,
        python_version_tuple=lambda: tuple(version.split(".")),
    )
    sys.path.insert(0, pip_parent)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
