"""Real containers, from the images that ci/make-images.sh makes."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from manywheel.environments.containers import why_cannot_run
from tests.support.project import PYTHON
from tests.support.tools import REPOSITORY, run, tool, unavailable

SETTINGS = {"CONTAINERS_CONF": str(REPOSITORY / "ci/containers.conf")}


def podman(*arguments, **options):
    return run(tool("podman"), *arguments, env=os.environ | SETTINGS, **options)


def image(name):
    """Return the full name of `builder`, `cuda`, `s390x` or `glibc228`."""
    full = f"localhost/manywheel-test/{name}"
    if podman("image", "exists", full, expect=None).returncode:
        unavailable(f"the image {full} (see ci/make-images.sh)")
    if PYTHON != "cp311":
        unavailable("Python 3.11, which the images have,")
    if name == "s390x" and why_cannot_run("s390x"):
        unavailable("a binfmt handler for s390x")
    return full


def containers_of(folder):
    """Return the ids of the containers, running or not, that have this folder mounted."""
    listed = podman("ps", "--all", "--format={{.ID}} {{.Mounts}}").stdout.splitlines()
    return [line.split()[0] for line in listed if str(folder) in line]


@contextlib.contextmanager
def docker_service(volumes=()):
    """Serve Docker's API from podman on a private socket, and yield the variable that names it.

    Every container that it starts gets the `volumes`, each as FOLDER:FOLDER[:ro].
    """
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        socket = Path(folder, "podman.sock")
        command = [tool("podman"), "system", "service", "--time=0", f"unix://{socket}"]
        settings = Path(SETTINGS["CONTAINERS_CONF"]).read_text()
        settings = settings.replace("[containers]", f"[containers]\nvolumes = {json.dumps(list(volumes))}")
        Path(folder, "containers.conf").write_text(settings)
        variables = os.environ | {"CONTAINERS_CONF": f"{folder}/containers.conf"}
        service = subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL)
        try:
            while not socket.exists():
                assert service.poll() is None
                time.sleep(0.05)
            yield {"DOCKER_HOST": f"unix://{socket}"}
        finally:
            service.terminate()
            service.wait()
