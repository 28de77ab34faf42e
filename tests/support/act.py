"""Running generated workflows with act, on this machine, with stand-ins for GitHub's own actions."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import yaml

from manywheel import __version__
from manywheel.catalog import lanes
from tests.support.containers import docker_service
from tests.support.inputs import WHEELS, published
from tests.support.loopback_index import serve_indexes
from tests.support.project import Project
from tests.support.saxpy import EXAMPLE
from tests.support.toolchains import cuda_home
from tests.support.tools import REPOSITORY, manywheel, run, tool

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_STAND_INS = {
    "actions/setup-python": (
        "python-version allow-prereleases update-environment",
        '[ -z "$NOT_UBUNTU" ]\n'
        '[ "$python_version" = 3.12 ] && path=$TOOL_PYTHON_PATH || path=$WHEEL_PYTHON_PATH\n'
        'echo "python-path=$path" >> "$GITHUB_OUTPUT"',
    ),
    "actions/attest": ("subject-path", "ls $subject_path"),
    "pypa/gh-action-pypi-publish": (
        "packages-dir repository-url user password attestations",
        '"$TOOL_PYTHON_PATH" -m twine upload --repository-url "$repository_url" '
        '-u "$user" -p "$password" "$packages_dir"/*',
    ),
    "astral-sh/setup-uv": ("enable-cache", 'dirname "$UV" >> "$GITHUB_PATH"'),
    "docker/setup-qemu-action": ("platforms", "true"),
    "actions/upload-artifact": (
        "name path if-no-files-found overwrite retention-days",
        'mkdir -p "$ARTIFACTS/$name" && cp $path "$ARTIFACTS/$name"',
    ),
    "actions/download-artifact": (
        "name pattern merge-multiple path",
        'mkdir -p "$path"; [ -n "$pattern" ] || cp "$ARTIFACTS/$name"/* "$path"\n'
        'for file in "$ARTIFACTS"/${pattern:-none}/*; do [ ! -e "$file" ] || cp "$file" "$path"; done',
    ),
    "actions/cache/restore": (
        "path key restore-keys",
        'for saved in "$ARTIFACTS/../caches/$key"*; do [ ! -e "$saved" ] || tar -xf "$saved"; done',
    ),
    "actions/cache/save": (
        "path key",
        'mkdir -p "$ARTIFACTS/../caches"; tar -cf "$ARTIFACTS/../caches/$key" "$path"',
    ),
}


def git(*arguments, **options):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return run("git", *identity, *arguments, **options).stdout.strip()


def recording_docker(folder):
    """The real client. It writes down how each container is started, and lets it reach a loopback index."""
    folder.mkdir(parents=True, exist_ok=True)
    network = 'case "$*" in *--network=*) ;; *) set -- --network=host "$@" ;; esac'
    starting = f'echo "$*" >> {folder}/started; shift; {network}; set -- run "$@"'
    script = f'#!/bin/sh\nif [ "$1" = run ]; then {starting}; fi\nexec {tool("docker")} "$@"\n'
    (folder / "docker").write_text(script)
    (folder / "docker").chmod(0o755)


def linked_manywheel(folder):
    """A wheel that only points at this checkout and its dependencies, so that each job is set up quickly."""
    project = Project(folder, "manywheel_link", __version__)
    project.files = {"manywheel.pth": f"{REPOSITORY}\n{sysconfig.get_path('purelib')}\n"}
    entry_points = f"manywheel_link-{__version__}.dist-info/entry_points.txt"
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
        "--secret=GITHUB_TOKEN=none",
        *arguments,
        "--platform=ubuntu-24.04=-self-hosted",
        *("--action-offline-mode", "--no-cache-server", "--json"),
        *("--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1"),
        cwd=root,
        env=variables,
        expect=None,
        timeout=600,
    )
    entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    shown = [entry for entry in entries if entry.get("raw_output") or "Failure" in entry["msg"]]
    log = "\n".join(f"{entry.get('job', '').strip()}: {entry['msg'].rstrip()}" for entry in shown)
    results = {_job_name(entry): entry["jobResult"] for entry in entries if "jobResult" in entry}
    return done.returncode, results, log + done.stderr


class Repository:
    """examples/saxpy in a git repository of its own, with a config and its generated workflows."""

    def __init__(self, folder, config, python=PYTHON, build="{sccache: false}", host_python=sys.executable):
        self.host_python = host_python
        self.folder, self.root = folder, folder / "repository"
        self.artifacts = folder / "artifacts"
        shutil.copytree(EXAMPLE, self.root, ignore=shutil.ignore_patterns("build", "*.egg-info"))
        (folder / "tool").mkdir()
        (self.root / "ci").mkdir()
        shutil.copy(wheel := linked_manywheel(folder / "tool"), self.root / "ci")
        head = f"project: saxpy\ninstall_from: ./ci/{wheel.name}\npython: {python}\nbuild: {build}\n"
        (self.root / "ci/manywheel.yml").write_text(head + config)
        git("init", "--initial-branch=main", cwd=self.root)
        git("remote", "add", "origin", "http://127.0.0.1/example/saxpy", cwd=self.root)

    def commit(self):
        manywheel("workflows", cwd=self.root)
        git("add", "--all", cwd=self.root)
        git("commit", "--message=Change", cwd=self.root, expect=None)  # there may be none

    def act(self, event="push", ref="refs/heads/main", env=None, more=()):
        self.commit()
        if ref.startswith("refs/tags/"):
            git("update-ref", ref, "HEAD", cwd=self.root)
        shutil.rmtree(self.artifacts, ignore_errors=True)
        self.artifacts.mkdir()
        (self.folder / "event.json").write_text(json.dumps({"ref": ref}))
        variables = {
            "TOOL_PYTHON_PATH": sys.executable,
            "WHEEL_PYTHON_PATH": self.host_python,
            "ARTIFACTS": self.artifacts,
            "CUDA_HOME": cuda_home(),
            "PIP_FIND_LINKS": WHEELS,
            **(env or {}),
        }
        options = [f"--eventpath={self.folder / 'event.json'}", *self._stand_ins()]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return act_on_host(self.root, self.folder, event, *options, *more)

    def act_with_containers(self, env=None, more=(), **options):
        """Jobs start on this machine, as on a runner. Their `docker` and `container:` then reach podman."""
        recording_docker(self.folder / "bin")
        (self.folder / "cache").mkdir()
        # The linked manywheel, the stand-ins' artifacts, and act's files, which are not in RUNNER_TEMP.
        volumes = [f"{folder}:{folder}:ro" for folder in (REPOSITORY, sysconfig.get_path("purelib"))]
        volumes += [f"{folder}:{folder}" for folder in (self.artifacts, self.folder / "cache")]
        more = [*more, "--pull=false", "--container-daemon-socket=-", "--network=host"]
        with serve_indexes(self.folder / "indexes") as served, docker_service(volumes) as service:
            index = served.publish(
                "simple", *map(published, ("setuptools-*", "sccache-*", "nvidia_cuda_runtime-13.0*"))
            )
            variables = {
                **service,
                "PIP_INDEX_URL": index,
                "PIP_NO_INDEX": "0",
                "CUDA_HOME": "",
                **(env or {}),
            }
            with mock.patch.dict(os.environ, service):
                return self.act(env=variables, more=[*more, "--platform=device=-self-hosted"], **options)

    def action(self, name):
        return f"{name}@{lanes.load().actions[name].commit}"

    def started_containers(self):
        return (self.folder / "bin/started").read_text()

    def _stand_ins(self):
        for name, (inputs, script) in _STAND_INS.items():
            step = {"id": "only", "shell": "bash", "run": script}
            step["env"] = {key.replace("-", "_"): f"${{{{ inputs.{key} }}}}" for key in inputs.split()}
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
            repository = "/".join(name.split("/")[:2])
            commit = lanes.load().actions[repository].commit
            yield f"--local-repository={repository}@{commit}={self.folder / repository}"

    def wheels(self, artifacts="wheels-*"):
        return sorted(self.artifacts.glob(f"{artifacts}/*.whl"), key=lambda path: Path(path).name)


def _job_name(entry):
    """As in `cpu-x86_64/build`."""
    *callers, _, _ = entry["job"].strip().split("/")
    return "/".join([*callers, entry["jobID"]])
