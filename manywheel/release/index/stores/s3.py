"""Store an index in an S3 bucket."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from manywheel.errors import FaultError
from manywheel.findings import Finding, note, warning
from manywheel.http import back_off
from manywheel.release.index.documents import time_text
from manywheel.release.index.manifest import HTML_PAGE, JSON_PAGE, METADATA_SUFFIX
from manywheel.release.index.stores import base
from manywheel.release.index.stores.base import Document, Role
from manywheel.release.index.stores.s3_role import session_as
from manywheel.text import masked
from manywheel.threads import run_all
from manywheel.wheel.filename import SDIST_SUFFIX

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef


ATTEMPTS = 5
_Result = TypeVar("_Result")
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
_CUT_SHORT = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
_FIXES = {
    403: "check the credentials: they need s3:GetObject, s3:PutObject, s3:ListBucket, "
    "s3:AbortMultipartUpload and, to prune, s3:DeleteObject",
    404: "check the bucket's name, and create it if it is new",
    501: "the S3 server must support conditional writes (If-Match and If-None-Match)",
}
PART_SIZE = 16 << 20
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 4
_LARGEST_OBJECT = 5 * 1000**4
_PROBE_KEY, _PROBE = ".manywheel/", b"Shows that a key which ends in a slash can hold content.\n"
_UNSAFE = (
    "this S3 server ignores conditional writes, so two publishers that run at once "
    "can drop each other's wheels from the index"
)
_UNSAFE_FIX = "run one publisher at a time, or upgrade the S3 server"


class S3Store:
    """A `Store` in S3 or a compatible service. Every write is conditional, so publishers need no lock."""

    serves_json = True
    pages_are_live = True

    def __init__(self, bucket: str, prefix: str, role: Role | None = None) -> None:
        self.bucket, self.prefix = bucket, prefix
        self._remarks: list[Finding] = []
        self._conditions_were_tried = False
        with _reporting_errors(self.describe("")):
            self.client = _connect(role)

    def describe(self, key: str) -> str:
        """Return the s3:// URL of a key."""
        return f"s3://{self.bucket}/{self.prefix}{key}"

    def read(self, key: str) -> Document | None:
        """Return a manifest or page with its ETag as the token, or None if it does not exist."""

        def fetch() -> Document:
            answer = self.client.get_object(**self._at(key))
            return Document(answer["Body"].read(), answer["ETag"])

        with _reporting_errors(self.describe(key)):
            try:
                return _retry_download(fetch)
            except ClientError as problem:
                if _is_missing(problem):
                    return None
                raise

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        """Write a manifest or page, or return False if its ETag is no longer `token`."""
        condition = {"IfMatch": token} if token else {"IfNoneMatch": "*"}
        request = {**self._at(key), **condition, "Body": content, "ContentMD5": _content_md5(content)}
        with _reporting_errors(self.describe(key)):
            try:
                self.client.put_object(**request, ContentType=_content_type(key), CacheControl="no-cache")
            except ClientError as problem:
                if _lost_race(problem):
                    return False
                raise
        return True

    def page_keys(self, folder: str) -> list[str]:
        """Return the keys for a folder's page.

        A website endpoint serves FOLDER/index.html. The REST endpoint serves the key FOLDER/ itself, so the
        page is also written there if the S3 server allows that.
        """
        has_own_key = bool(self.prefix + folder) and self._holds_folder_keys
        return [folder + HTML_PAGE, *([folder] if has_own_key else [])]

    def existing_page(self, folder: str) -> str | None:
        """Return the key of the folder's current page, or None if it has none."""
        if self.read(folder + HTML_PAGE):
            return folder + HTML_PAGE
        own = self.read(folder)  # an object without links is only a folder marker
        return folder if own and b"href" in own.content.lower() else None

    def folders(self, folder: str) -> list[str]:
        """Return the names of a folder's direct subfolders."""
        return sorted(name[:-1] for name in self._names(folder) if name.endswith("/"))

    def upload_times(self, folder: str) -> dict[str, str]:
        """Map the key of every object below a folder to the time when it was stored."""
        with _reporting_errors(self.describe(folder)):
            listing = self.client.get_paginator("list_objects_v2")
            return {
                entry["Key"].removeprefix(self.prefix): time_text(entry["LastModified"])
                for page in listing.paginate(Bucket=self.bucket, Prefix=self.prefix + folder)
                for entry in page.get("Contents", [])
            }

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Return an error for each file above S3's size limit."""
        return base.over_limit(sizes, _LARGEST_OBJECT, "S3")

    def remarks(self) -> list[Finding]:
        """Return warnings about features that the S3 server turned out to lack."""
        return self._remarks

    def sha256(self, key: str) -> str | None:
        """Return an object's hash from its metadata or else its content, or None if it is missing."""

        def measure() -> str:
            digest = hashlib.sha256()
            for window in self._windows(key):
                digest.update(window)
            return digest.hexdigest()

        with _reporting_errors(self.describe(key)):
            try:
                recorded = self.client.head_object(**self._at(key))["Metadata"]
                return {name.lower(): value for name, value in recorded.items()}.get(
                    "sha256"
                ) or _retry_download(measure)
            except ClientError as problem:
                if _is_missing(problem):
                    return None
                raise

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Upload a file unless it exists, and test once whether the S3 server honours conditional writes."""
        headers = {
            "ContentType": _content_type(key),
            "CacheControl": "max-age=31536000, immutable",
            "Metadata": {"sha256": sha256},
        }
        for attempt in range(ATTEMPTS):
            if attempt > 1:
                time.sleep(back_off(attempt - 1))
            if stored := self.sha256(key):
                base.require_same(self.describe(key), stored, sha256)
                return
            with _reporting_errors(self.describe(key)):
                try:
                    _create_object(self.client, self._at(key), headers, source, sha256)
                    if key.endswith(METADATA_SUFFIX) and not self._conditions_were_tried:
                        # Upload this small file again. A server that honours conditions refuses it.
                        self._conditions_were_tried = True
                        _create_object(self.client, self._at(key), headers, source, sha256)
                        self._remarks.append(
                            warning("unsafe-store", _UNSAFE, file=self.describe(""), fix=_UNSAFE_FIX)
                        )
                    return
                except ClientError as problem:
                    if not _lost_race(problem):
                        raise
        cause = "every attempt to upload it conflicted with another write"
        raise FaultError.of("s3-failed", cause, file=self.describe(key), fix="run the same command again")

    def url(self, key: str) -> str:
        """Return an empty string, because a wheel is in the same folder as the page that links to it."""
        return ""

    def download(self, key: str, target: Path) -> None:
        """Download an object to `target`."""

        def save() -> None:
            with target.open("wb") as file:
                file.writelines(self._windows(key))

        with _reporting_errors(self.describe(key)):
            _retry_download(save)

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete the named objects from a folder, ignoring any that do not exist."""
        for name in sorted({key.removeprefix(folder) for key in self.upload_times(folder)} & {*names}):
            with _reporting_errors(self.describe(folder + name)):
                self.client.delete_object(**self._at(folder + name))

    @functools.cached_property
    def _holds_folder_keys(self) -> bool:
        """Whether a key that ends in a slash can hold content. Servers backed by a file system refuse."""
        if self._probe_is_there():
            return True
        with _reporting_errors(self.describe(_PROBE_KEY)):
            try:
                self.client.put_object(
                    **self._at(_PROBE_KEY), Body=_PROBE, ContentMD5=_content_md5(_PROBE), IfNoneMatch="*"
                )
            except ClientError as problem:
                if _status_of(problem) not in (400, 409, 412):
                    raise
        if self._probe_is_there():
            return True
        cause = (
            "installers cannot use this S3 server's own URL, because the server "
            "cannot store a page under a key that ends in a slash"
        )
        fix = "give users the URL of a website endpoint, or of a proxy, that serves index.html for a folder"
        self._remarks.append(note("needs-website", cause, file=self.describe(""), fix=fix))
        return False

    def _probe_is_there(self) -> bool:
        document = self.read(_PROBE_KEY)
        return document is not None and document.content == _PROBE

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def _windows(self, key: str) -> Iterator[bytes]:
        return self.client.get_object(**self._at(key))["Body"].iter_chunks(base.WINDOW)

    def _names(self, folder: str) -> list[str]:
        start = self.prefix + folder
        keys = []
        with _reporting_errors(self.describe(folder)):
            listing = self.client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self.bucket, Prefix=start, Delimiter="/"):
                keys += [entry["Key"] for entry in page.get("Contents", [])]
                keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        return [key.removeprefix(start) for key in keys]


def _create_object(
    client: S3Client, target: Mapping[str, Any], headers: Mapping[str, Any], source: Path, sha256: str
) -> None:
    """Create an object from a file, in parts if it is large. This never replaces an existing object."""
    if source.stat().st_size <= PART_SIZE:
        content = source.read_bytes()
        base.require_unchanged(source, hashlib.sha256(content).hexdigest(), sha256)
        client.put_object(
            **target, **headers, Body=content, ContentMD5=_content_md5(content), IfNoneMatch="*"
        )
        return
    upload = {**target, "UploadId": client.create_multipart_upload(**target, **headers)["UploadId"]}
    try:
        parts = _send_parts(client, upload, source, sha256)
        client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
    except BaseException:
        with contextlib.suppress(BotoCoreError, ClientError):  # S3 bills for parts until they are aborted
            client.abort_multipart_upload(**upload)
        raise


def _send_parts(
    client: S3Client, upload: Mapping[str, Any], source: Path, sha256: str
) -> list[CompletedPartTypeDef]:
    def send(part: tuple[int, bytes]) -> CompletedPartTypeDef:
        number, content = part
        answer = client.upload_part(
            **upload, PartNumber=number, Body=content, ContentMD5=_content_md5(content)
        )
        return {"PartNumber": number, "ETag": answer["ETag"]}

    part_size = max(PART_SIZE, math.ceil(source.stat().st_size / _MAX_PARTS))
    digest = hashlib.sha256()
    sent: list[CompletedPartTypeDef] = []
    with source.open("rb") as file:
        while batch := [content for _ in range(_PARTS_AT_ONCE) if (content := file.read(part_size))]:
            for content in batch:
                digest.update(content)
            sent += run_all(send, list(enumerate(batch, start=len(sent) + 1)), _PARTS_AT_ONCE)
    base.require_unchanged(source, digest.hexdigest(), sha256)
    return sent


def _connect(role: Role | None) -> S3Client:
    """Create the client. boto3 finds the credentials, region and AWS_ENDPOINT_URL, and handles throttling."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        # Many S3-compatible servers lack the newer checksums. Every upload carries Content-MD5 instead.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return (session_as(role) if role else boto3.session.Session()).client("s3", config=config)


def _content_md5(content: bytes) -> str:
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


def _status_of(problem: ClientError) -> int:
    return problem.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _is_missing(problem: ClientError) -> bool:
    return _status_of(problem) == 404 and problem.response.get("Error", {}).get("Code") != "NoSuchBucket"


def _lost_race(problem: ClientError) -> bool:
    """Tell whether another writer changed the object (412), is changing it (409) or deleted it (404)."""
    return _status_of(problem) in (409, 412) or _is_missing(problem)


def _retry_download(transfer: Callable[[], _Result]) -> _Result:
    """Run a download, retrying if it breaks off. boto3 retries only until the response has begun."""
    for attempt in range(1, ATTEMPTS):
        with contextlib.suppress(*_CUT_SHORT):
            return transfer()
        time.sleep(back_off(attempt))
    return transfer()


@contextlib.contextmanager
def _reporting_errors(where: str) -> Iterator[None]:
    """Turn boto3's exceptions into an `s3-failed` error that contains no credentials."""
    try:
        yield
    except (ClientError, BotoCoreError, ValueError) as problem:
        fix = _FIXES.get(_status_of(problem), "") if isinstance(problem, ClientError) else ""
        if isinstance(problem, exceptions.NoCredentialsError):
            fix = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or a role"
        cause = masked(str(problem), (os.environ.get(name, "").strip() for name in _SECRET_VARIABLES))
        if "header" in cause.lower() and not isinstance(problem, ClientError):
            cause = "a request header is not valid: look for stray characters in the AWS credentials"
        raise FaultError.of("s3-failed", cause, file=where, fix=fix) from None


def _content_type(key: str) -> str:
    if key.endswith((".whl", SDIST_SUFFIX, METADATA_SUFFIX)):
        return "application/octet-stream"
    if key.endswith(f"/{JSON_PAGE}"):
        return "application/vnd.pypi.simple.v1+json"
    return "application/json" if key.endswith(".json") else "text/html; charset=utf-8"
