"""Following a page of docs/guides as its reader would."""

import os
import re
import sys
from pathlib import Path

from tests.support.tools import REPOSITORY, run

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Guide:
    """An `sh` block is run, a `text` block shows lines of its output, and any other is a file.

    A file's first line is a comment with its path. `offline` maps words of the page to what replaces them.
    """

    def __init__(self, name, folder, offline, **variables):
        text = (REPOSITORY / "docs/guides" / name).read_text()
        for typed, used in offline.items():
            assert typed in text, f"{name} no longer says {typed}"
            text = text.replace(typed, str(used))
        sections = (section.partition("\n") for section in re.split(r"^## ", text, flags=re.MULTILINE))
        self.unread = {title: blocks for title, _, body in sections if (blocks := _BLOCK.findall(body))}
        self.folder = folder
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = {**os.environ, "PATH": path, **{key: str(value) for key, value in variables.items()}}
        self.variables |= {"PIP_COMPILE": "0", "PYTHONDONTWRITEBYTECODE": ""}  # only what is used is compiled

    def follow(self, title, prefix=(), expect=0):
        """Does all that the next section says, and returns what its commands printed."""
        assert title == next(iter(self.unread))
        printed = ""
        for language, block in self.unread.pop(title):
            if language == "sh":
                printed += self.shell(block, prefix, expect)
            elif language == "text":
                _assert_shown(block, printed)
            else:
                write(self.folder, {block.partition("\n")[0].removeprefix("# "): block})
        return printed

    def shell(self, script, prefix=(), expect=0):
        command = [*prefix, "bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}"]
        printed = run(*command, cwd=self.folder, env=self.variables, expect=expect).stdout
        print(script, printed, sep="\n")  # pytest shows it if a later step fails
        return printed


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


def _assert_shown(excerpt, printed):
    """Each line is there, however columns are padded. `...` stands for any text."""
    for line in excerpt.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert re.search(pattern, re.sub(r" +", " ", printed)), f"{line}\nis not in\n{printed}"
