"""Real git repositories, with a real remote on disk."""

import os
import subprocess

from tests.support.in_process import call
from tests.support.tools import tool

CONFIG = """\
project: saxpy
install_from: .
python: [3.12]
targets:
  - {accelerator: cpu}
  - {accelerator: cuda, version: 13.0}
release:
  edits:
    - {files: "ci/*.sh", find: "@main", replace: "@release/{major}.{minor}", expect: 2}
"""
FILES = {
    "ci/manywheel.yml": CONFIG,
    "ci/setup.sh": "get tools@main\nget data@main\n",
    "version.txt": "2.14.0a0\n",
}
CUT = ["bump/2.15", "orig/release/2.14", "release/2.14"]


class Repository:
    def __init__(self, path):
        self.path = path

    @classmethod
    def create(cls, path, *options):
        path.mkdir()
        cls(path).git("init", "-q", "--template=", "-b", "main", *options)
        return cls(path)

    def clone(self, path, *options):
        self.git("clone", "-q", "--template=", *options, self.path.as_uri(), path)
        return Repository(path)

    def raw(self, *arguments, stdin=None):
        command = [tool("git"), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.path, input=stdin, capture_output=True, check=False)
        assert done.returncode == 0, f"{command}\n{done.stderr.decode()}"
        return done.stdout

    def git(self, *arguments):
        return self.raw(*arguments).decode().strip()

    def write(self, files):
        """None deletes a file."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def commit_workflows(self):
        previous = os.getcwd()
        os.chdir(self.path)
        try:
            call("workflows")
        finally:
            os.chdir(previous)
        return self.commit()

    def show(self, name, branch="release/2.14"):
        return self.raw("cat-file", "blob", f"{branch}:{name}")

    def branches(self):
        """All but main, with their commits."""
        listing = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listing.splitlines() if not line.startswith("main "))

    def snapshot(self):
        """Every file, in .git too, with its content and the time of its last change."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {str(p.relative_to(self.path)): (p.read_bytes(), p.stat().st_mtime_ns) for p in files}


def neutral_git(monkeypatch, folder):
    """No settings of the developer's, and no repository above `folder`."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    settings = folder / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.invalid\n[maintenance]\nauto = false\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(folder.parent))
