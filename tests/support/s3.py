"""A real S3-compatible server, SeaweedFS, on the loopback address."""

import contextlib
import functools
import itertools
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.tools import tool

ACCESS_KEY = "publisher"
SECRET_KEY = "s3-secret-that-no-log-may-show"
_PORT_FLAGS = [
    f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_IDENTITIES = [
    {
        "name": "publisher",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
]
_shared_loader = functools.cache(botocore.session.create_loader)  # reading the models costs more than a test


class S3Server:
    bucket = "wheels"

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )
        self._numbers = itertools.count()

    def use(self, monkeypatch):
        """Point this process and its children here. Returns an unused destination and its prefix."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
        prefix = f"index{next(self._numbers)}/whl/"
        return f"s3://{self.bucket}/{prefix}", prefix

    def get(self, key):
        try:
            return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            return None

    def contents(self, prefix):
        listing = self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])
        keys = [entry["Key"] for entry in listing if not entry["Key"].endswith("/")]
        return {key.removeprefix(prefix): self.get(key) for key in keys}


@contextlib.contextmanager
def serve_s3(folder):
    (folder / "s3.json").write_text(json.dumps({"identities": _IDENTITIES}))
    ports = dict(zip(_PORT_FLAGS, _free_ports(len(_PORT_FLAGS)), strict=True))
    command = [tool("weed"), "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-s3.config=s3.json"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            server = S3Server(f"http://127.0.0.1:{ports['-s3.port']}")
            _wait_until_writable(server, process, folder / "log")
            yield server
        finally:
            process.kill()
            process.wait()
            for port in ports.values():  # no flag moves these
                for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    leftover.unlink()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def _wait_until_writable(server, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(BotoCoreError, ClientError):
            server.client.create_bucket(Bucket=server.bucket)
        with contextlib.suppress(BotoCoreError, ClientError):
            server.client.put_object(Bucket=server.bucket, Key="ready", Body=bytes(100_000))
            return
        time.sleep(0.2)
    raise AssertionError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
