"""Someone with an environment, who types commands for real pip or real uv."""

import html
import os
import re
from pathlib import Path

import pip

from tests.support.project import Installed
from tests.support.tools import run, tool

_PIP = Path(pip.__file__).with_name("__pip-runner__.py")


class User:
    def __init__(self, folder, installer, others, bytecode):
        self.environment, self.installer, self.others = Installed(folder), installer, others
        default = f"{others.url}/default"
        self.variables = {
            name: value for name, value in os.environ.items() if name not in ("PIP_NO_INDEX", "UV_OFFLINE")
        }
        self.variables |= {"PIP_INDEX_URL": default, "UV_INDEX_URL": default, "VIRTUAL_ENV": str(folder)}
        self.variables |= {"PIP_NO_CACHE_DIR": "1", "PATH": f"{folder}/bin:{Path(tool('uv')).parent}"}
        self.variables |= {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
        # The pip that runs these tests, inside the user's environment.
        (folder / "bin/pip").write_text(f'#!/bin/sh\nexec {folder}/bin/python {_PIP} "$@"\n')
        (folder / "bin/pip").chmod(0o755)

    def type(self, text):
        return run("/bin/sh", "-c", text, env=self.variables)

    def follow_page(self, index, channel, variant):
        self.type(self.read_page(index, channel, variant, self.installer))

    def read_page(self, index, channel, variant, tool):
        section = f'data-channel="{channel}" data-variant="{variant}".*?data-installer="{tool}"'
        page = index.contents()["index.html"].decode()
        return html.unescape(re.search(f"{section}.*?<code>(.*?)</code>", page, re.DOTALL)[1])

    def install(self, *words):
        return self.type(" ".join(["pip" if self.installer == "pip" else "uv pip", "install", *words]))

    def has(self, *modules):
        # Bytecode would hide a wheel of the same size that is installed within the same second.
        lines = [
            "import sys; sys.dont_write_bytecode = True",
            *(f"import {m}; print({m}.BUILT)" for m in modules),
        ]
        return self.environment.run("\n".join(lines)).stdout.split()
