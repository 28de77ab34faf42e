"""Running generated workflows with act, on this machine, with stand-ins for GitHub's own actions."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import yaml

from manywheel import __version__
from manywheel.catalog import lanes
from tests.support.inputs import WHEELS
from tests.support.project import Project
from tests.support.saxpy import EXAMPLE
from tests.support.toolchains import cuda_home
from tests.support.tools import REPOSITORY, manywheel, run, tool

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_STAND_INS = {
    "actions/setup-python": (
        "python-version allow-prereleases update-environment",
        'echo "python-path=$HOST_PYTHON" >> "$GITHUB_OUTPUT"',
    ),
    "actions/upload-artifact": (
        "name path if-no-files-found overwrite retention-days",
        'mkdir -p "$ARTIFACTS/$name" && cp $path "$ARTIFACTS/$name"',
    ),
    "actions/download-artifact": (
        "name pattern merge-multiple path",
        'mkdir -p "$path"; [ -n "$pattern" ] || cp "$ARTIFACTS/$name"/* "$path"\n'
        'for file in "$ARTIFACTS"/${pattern:-.}/*.whl; do [ ! -e "$file" ] || cp "$file" "$path"; done',
    ),
}
# It writes down its arguments, and runs on this machine what it is asked to run in the image's Python.
_DOCKER = """\
import json, os, sys
words = sys.argv[1:]
with open(os.environ["DOCKER_CALLS"], "a") as calls:
    print(json.dumps(words), file=calls)
command = words[words.index("c0ffee") + 1 :] if words[0] == "exec" else []
if words[0] == "run":
    print("c0ffee")
elif command and command[0].startswith("/"):
    program = os.environ["HOST_PYTHON"] if command[0].startswith("/opt/python") else command[0]
    os.execv(program, [program, *command[1:]])
"""


def git(*arguments, **options):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return run("git", *identity, *arguments, **options).stdout.strip()


def stand_in_docker(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "docker").write_text(f"#!{sys.executable} -S\n{_DOCKER}")
    (folder / "docker").chmod(0o755)
    return {"DOCKER_CALLS": str(folder / "calls"), "HOST_PYTHON": sys.executable}


def docker_calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def linked_manywheel(folder):
    """A wheel that only points at this checkout and its dependencies, so that each job is set up quickly."""
    project = Project(folder, "manywheel", __version__)
    project.files = {"manywheel.pth": f"{REPOSITORY}\n{sysconfig.get_path('purelib')}\n"}
    entry_points = f"manywheel-{__version__}.dist-info/entry_points.txt"
    project.files[entry_points] = "[console_scripts]\nmanywheel = manywheel.cli:main\n"
    return project.wheel("py3-none-any", purelib=True)


def act_on_host(root, scratch, *arguments):
    """Returns act's exit status, each job's result, and the log. Programs in `scratch`/bin come first."""
    variables = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "PATH": f"{scratch / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(scratch),
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "XDG_CONFIG_HOME": str(scratch / "config"),
        "ACT_DISABLE_VERSION_CHECK": "1",
    }
    done = run(
        tool("act"),
        *arguments,
        "--platform=ubuntu-24.04=-self-hosted",
        *("--action-offline-mode", "--no-cache-server", "--json", "--secret=GITHUB_TOKEN=none"),
        *("--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1"),
        cwd=root,
        env=variables,
        expect=None,
    )
    entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    shown = [entry for entry in entries if entry.get("raw_output") or "Failure" in entry["msg"]]
    log = "\n".join(f"{entry.get('job', '').strip()}: {entry['msg'].rstrip()}" for entry in shown)
    results = {_job_name(entry): entry["jobResult"] for entry in entries if "jobResult" in entry}
    return done.returncode, results, log + done.stderr


class Repository:
    """examples/saxpy in a git repository of its own, with a config and its generated workflows."""

    def __init__(self, folder, config):
        self.folder, self.root = folder, folder / "repository"
        self.artifacts = folder / "artifacts"
        shutil.copytree(EXAMPLE, self.root, ignore=shutil.ignore_patterns("build", "*.egg-info"))
        (folder / "tool").mkdir()
        (self.root / "ci").mkdir()
        shutil.copy(wheel := linked_manywheel(folder / "tool"), self.root / "ci")
        head = (
            f"project: saxpy\ninstall_from: ./ci/{wheel.name}\npython: {PYTHON}\nbuild: {{sccache: false}}\n"
        )
        (self.root / "ci/manywheel.yml").write_text(head + config)
        git("init", "--initial-branch=main", cwd=self.root)
        git("remote", "add", "origin", "http://127.0.0.1/example/saxpy", cwd=self.root)

    def commit(self):
        manywheel("workflows", cwd=self.root)
        git("add", "--all", cwd=self.root)
        git("commit", "--message=Change", cwd=self.root, expect=None)  # there may be none

    def act(self, event="push", ref="refs/heads/main", env=None):
        self.commit()
        if ref.startswith("refs/tags/"):
            git("update-ref", ref, "HEAD", cwd=self.root)
        shutil.rmtree(self.artifacts, ignore_errors=True)
        (self.folder / "event.json").write_text(json.dumps({"ref": ref}))
        variables = {
            **stand_in_docker(self.folder / "bin"),
            "ARTIFACTS": self.artifacts,
            "CUDA_HOME": cuda_home(),
            "PIP_FIND_LINKS": WHEELS,
            **(env or {}),
        }
        options = [f"--eventpath={self.folder / 'event.json'}", *self._stand_ins()]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return act_on_host(self.root, self.folder, event, *options)

    def _stand_ins(self):
        for name, (inputs, script) in _STAND_INS.items():
            step = {"id": "only", "shell": "bash", "run": script}
            step["env"] = {key: f"${{{{ inputs.{key} }}}}" for key in inputs.split() if "-" not in key}
            action = {
                "name": name,
                "description": "A stand-in",
                "inputs": {key: {"description": key} for key in inputs.split()},
                "outputs": {
                    "python-path": {"description": "", "value": "${{ steps.only.outputs.python-path }}"}
                },
                "runs": {"using": "composite", "steps": [step]},
            }
            folder = self.folder / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "action.yml").write_text(yaml.safe_dump(action))
            yield f"--local-repository={name}@{lanes.load().actions[name].commit}={folder}"

    def wheels(self, artifacts="wheels-*"):
        return sorted(self.artifacts.glob(f"{artifacts}/*.whl"), key=lambda path: Path(path).name)


def _job_name(entry):
    """As in `cpu-x86_64/build`."""
    *callers, _, _ = entry["job"].strip().split("/")
    return "/".join([*callers, entry["jobID"]])
