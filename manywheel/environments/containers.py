"""Start a container with docker or podman, and build the commands that run this manywheel inside it.

Folders are mounted at the paths that they have on this machine, so a path means the same on both sides. A
container shares this machine's network, so an index or a proxy on loopback works there too.
"""

from __future__ import annotations

import contextlib
import grp
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from manywheel import process
from manywheel.catalog import lanes
from manywheel.environments.portable import INSIDE, Pack
from manywheel.environments.standalone import KEEPER
from manywheel.errors import UntestableError
from manywheel.progress import Progress
from manywheel.text import decode

ENGINES = ("docker", "podman")
LABEL = "manywheel"  # every container has this label, for `docker ps --filter label=manywheel`
_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_PIP_CACHE = Path("/var/cache/manywheel-pip")
_SECONDS_TO_GIVE_BACK = 120
_NO_PYTHON = 96
# The engine's own client reads these, so it must not get the values that are meant for the container.
_HIDDEN = ("SSL_CERT_FILE", "SSL_CERT_DIR", "PATH", "HOME", "LD_LIBRARY_PATH", "TMPDIR")
# Takes the Pythons to try, then `--`, then the arguments for the first one that is new enough.
_START_PYTHON = f"""\
for python; do
  shift
  [ "$python" = -- ] && break
  if [ -z "$found" ] && "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    found=$python
  fi
done
[ -n "$found" ] || exit {_NO_PYTHON}
exec "$found" -I "$@"
"""


@dataclass(frozen=True)
class ContainerSpec:
    """What a container is made from, and what it can see of this machine."""

    image: str
    arch: str = field(default_factory=platform.machine)
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()  # what root writes there is given to the folder's owner at the end
    downloads: Path | None = None  # a folder that keeps pip's downloads, but none of the wheels it builds
    options: Sequence[str] = ()  # more options for `run`, such as those that pass a GPU through


@dataclass(frozen=True)
class Container:
    """A running container, and the Python that runs manywheel in it."""

    engine: str
    name: str
    python: str
    settings: Mapping[str, str]

    def command(self, words: Sequence[str], variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that run a program in the container, in this folder."""
        variables = {**self.settings, **variables}
        # Only the names go on the command line, where other users could read a secret.
        options = [
            f"--workdir={os.getcwd()}",
            *(f"--env={name}" for name in variables if name not in _HIDDEN),
        ]
        options += [f"--env={name}={variables[name]}" for name in variables if name in _HIDDEN]
        for_client = {name: value for name, value in variables.items() if name not in _HIDDEN}
        return [self.engine, "exec", *options, self.name, *words], {**os.environ, **for_client}


@dataclass(frozen=True)
class Engine:
    """A docker or podman command that works."""

    program: str

    @classmethod
    def find(cls, named: str | None, fix: str) -> Engine:
        """Return the named engine, or else the first that works. `fix` says how to do without one."""
        problems = []
        for name in [named] if named else ENGINES:
            if not shutil.which(name):
                problems.append(f"{name} is not installed")
            elif (done := process.capture([name, "ps", "--quiet"])).returncode:
                problems.append(process.with_output(f"{name} does not work", done.stderr))
            else:
                return cls(name)
        cause = "\n".join(["there is no container engine to use:", *problems])
        raise UntestableError.of("no-engine", cause, fix=f"install and start docker or podman; or {fix}")

    def require_image(self, image: str, arch: str, progress: Progress) -> None:
        """Pull an image, unless this machine already has it for that CPU architecture."""
        wanted = _docker_platform(arch)
        if (found := self._architecture_of(image)) == wanted:
            return
        progress.stage(f"pulling {image}")
        is_local = image.startswith("localhost/")  # podman's name for an image that came from no registry
        done = (
            None if is_local else process.capture([self.program, "pull", "-q", f"--platform={wanted}", image])
        )
        if (found := self._architecture_of(image) or found) == wanted:
            return
        if found:
            cause = f"the image {image} is for {found}, not {wanted}"
            raise UntestableError.of("no-image", cause, fix=f"name an image for {arch}")
        cause = f"the image {image} is not on this machine"
        cause = process.with_output(f"{cause}, and cannot be pulled", done.stderr) if done else cause
        fix = f"check the name, and `{self.program} login` if its registry is private; or name another image"
        raise UntestableError.of("no-image", cause, fix=fix)

    @contextlib.contextmanager
    def start(self, spec: ContainerSpec, pack: Pack) -> Iterator[Container]:
        """Run a container during the block. It removes itself afterwards, even if manywheel is killed."""
        name = f"manywheel-{uuid.uuid4().hex[:12]}"
        keeper = INSIDE / "lib" / KEEPER.relative_to(Path(__file__).parents[2])
        owned = [*map(str, spec.writable), *([f"{_PIP_CACHE}/http-v2"] if spec.downloads else [])]
        command = [self.program, "run", *_run_options(spec, pack), f"--name={name}", "--entrypoint=sh"]
        command += [spec.image, "-c", _START_PYTHON, "sh", *_python_candidates(), "--", str(keeper), *owned]
        process.announce(command)
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile() as errors:
            # In a session of its own, the client gets no Ctrl-C, and so lasts until the clean-up is done.
            client = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True)
            try:
                assert client.stdout
                if not (python := os.fsdecode(client.stdout.readline()).strip()):
                    status = client.wait()
                    errors.seek(0)
                    raise _did_not_start(spec, status, decode(errors.read()))
                cache = {"PIP_CACHE_DIR": str(_PIP_CACHE)} if spec.downloads else {}
                yield Container(self.program, name, python, {**pack.variables, **cache})
            finally:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    client.communicate(timeout=_SECONDS_TO_GIVE_BACK)  # this closes the keeper's stdin
                process.capture([self.program, "rm", "--force", name])  # in case the keeper never ran
                client.kill()
                client.wait()

    def _architecture_of(self, image: str) -> str:
        done = process.capture(
            [self.program, "image", "inspect", "--format={{.Os}}/{{.Architecture}}", image]
        )
        return "" if done.returncode else done.stdout.strip()


def why_cannot_run(arch: str) -> str:
    """Return why this machine cannot run containers of a CPU architecture, or "" if it can."""
    if arch == platform.machine():
        return ""
    for handler in _BINFMT.glob("*"):
        with contextlib.suppress(OSError):
            text = decode(handler.read_bytes())
            if text.startswith("enabled") and arch in f"{handler.name} {text}":
                return ""
    return f"this {platform.machine()} machine has no QEMU registered for {arch}; install qemu-user-static"


def device_options(accelerator: lanes.Accelerator) -> list[str]:
    """Return the options of `docker run` that give a container this kind of device."""
    groups = (group.gr_gid for group in grp.getgrall() if group.gr_name in accelerator.host_groups)
    return [*accelerator.docker_options, *(f"--group-add={number}" for number in groups)]


def _run_options(spec: ContainerSpec, pack: Pack) -> list[str]:
    options = ["--rm", "--interactive", "--pull=never", f"--label={LABEL}", "--network=host", "--user=0:0"]
    options += ["--init=false", "--security-opt=label=disable"]  # SELinux would otherwise hide the mounts
    options += [f"--platform={_docker_platform(spec.arch)}"] * (spec.arch != platform.machine())
    options += [option for option in spec.options if option not in options]
    options += [_mount(pack.folder, INSIDE, "readonly")]
    if spec.downloads:
        options += [_mount(spec.downloads, _PIP_CACHE / "http-v2")]
    readable = _outermost(path.absolute() for path in (*spec.readable, *pack.package_folders))
    options += [_mount(path, path, "readonly") for path in readable if path not in spec.writable]
    return options + [_mount(path, path) for path in dict.fromkeys(spec.writable)]


def _mount(source: Path, target: Path, *flags: str) -> str:
    fields = ["type=bind", f"source={source}", f"target={target}", *flags]
    quoted = ('"' + text.replace('"', '""') + '"' if {*text} & {",", '"'} else text for text in fields)
    return f"--mount={','.join(quoted)}"  # the value is a line of CSV


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """Drop each path that another one already makes visible."""
    listed = {Path(os.path.normpath(path)) for path in paths}
    return sorted(path for path in listed if listed.isdisjoint(path.parents))


def _python_candidates() -> list[str]:
    """List the Pythons that may run manywheel. Our own version comes first, since it can use our bytecode."""
    versions = [f"{sys.version_info.major}.{sys.version_info.minor}", *reversed(lanes.load().pythons)]
    abis = [f"cp{version.replace('.', '')}" for version in versions]
    in_manylinux = [f"/opt/python/{abi.rstrip('t')}-{abi}/bin/python" for abi in abis]
    on_path = [f"python{version}" for version in versions]
    return [in_manylinux[0], on_path[0], "python3", "python", *in_manylinux[1:], *on_path[1:]]


def _docker_platform(arch: str) -> str:
    known = lanes.load().architectures
    return known[arch].docker_platform if arch in known else f"linux/{arch}"


def _did_not_start(spec: ContainerSpec, status: int, errors: str) -> UntestableError:
    if status == _NO_PYTHON:
        cause = f"the image {spec.image} has no Python 3.10 or later, which manywheel needs to run there"
        return UntestableError.of("no-python", cause, fix="put one on the image's PATH, or in /opt/python")
    cause = process.with_output(f"a container of {spec.image} did not start", errors)
    return UntestableError.of(
        "no-image", cause, fix="check that the image has `sh`, and that the engine can run it"
    )
