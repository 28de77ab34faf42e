"""An index in an S3 bucket. Every write is conditional, so publishers need no lock."""

from __future__ import annotations

import functools
import hashlib
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from manywheel import web
from manywheel.errors import FaultError
from manywheel.findings import Finding, note, warning
from manywheel.release.index.layout import HTML_PAGE, JSON_PAGE, METADATA_SUFFIX
from manywheel.release.index.stores import base, s3_client, s3_upload
from manywheel.release.index.stores.base import Document
from manywheel.release.index.stores.s3_client import content_md5, explained, is_missing, lost_race, whole

_LARGEST_OBJECT = 5 * 1000**4
_PROBE_KEY, _PROBE = ".manywheel/", b"Shows that a key which ends in a slash can hold content.\n"
_UNSAFE = (
    "this store ignores conditional writes, so publishers that run at once can lose each other's entries"
)
_ALONE = "run one at a time, or upgrade the store"


class S3Store:
    serves_json = True
    pages_are_live = True

    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket, self.prefix = bucket, prefix
        self._remarks: list[Finding] = []
        self._conditions_were_tried = False
        with explained(self.describe("")):
            self.client = s3_client.connect()

    def describe(self, key: str) -> str:
        return f"s3://{self.bucket}/{self.prefix}{key}"

    def read(self, key: str) -> Document | None:
        def fetch() -> Document:
            answer = self.client.get_object(**self._at(key))
            return Document(answer["Body"].read(), answer["ETag"])

        with explained(self.describe(key)):
            try:
                return whole(fetch)
            except ClientError as problem:
                if is_missing(problem):
                    return None
                raise

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        condition = {"IfMatch": token} if token else {"IfNoneMatch": "*"}
        request = {**self._at(key), **condition, "Body": content, "ContentMD5": content_md5(content)}
        with explained(self.describe(key)):
            try:
                self.client.put_object(**request, ContentType=_content_type(key), CacheControl="no-cache")
            except ClientError as problem:
                if lost_race(problem):
                    return False
                raise
        return True

    def page_keys(self, folder: str) -> list[str]:
        """Website hosting looks for index.html. The REST endpoint looks for the very key, slash and all."""
        has_own_key = bool(self.prefix + folder) and self._holds_folder_keys
        return [folder + HTML_PAGE, *([folder] if has_own_key else [])]

    def existing_page(self, folder: str) -> str | None:
        if self.read(folder + HTML_PAGE):
            return folder + HTML_PAGE
        own = self.read(folder)  # without links, it is only a store's way to show a folder
        return folder if own and b"href" in own.content.lower() else None

    def folders(self, folder: str) -> list[str]:
        return sorted(name[:-1] for name in self._names(folder) if name.endswith("/"))

    def objections(self, sizes: Mapping[str, int]) -> list[Finding]:
        return base.over_limit(sizes, _LARGEST_OBJECT, "S3")

    def remarks(self) -> list[Finding]:
        return self._remarks

    def sha256(self, key: str) -> str | None:
        def measure() -> str:
            digest = hashlib.sha256()
            for window in self._windows(key):
                digest.update(window)
            return digest.hexdigest()

        with explained(self.describe(key)):
            try:
                recorded = self.client.head_object(**self._at(key))["Metadata"]
                return {name.lower(): value for name, value in recorded.items()}.get("sha256") or whole(
                    measure
                )
            except ClientError as problem:
                if is_missing(problem):
                    return None
                raise

    def add(self, key: str, source: Path, sha256: str) -> None:
        headers = {
            "ContentType": _content_type(key),
            "CacheControl": "max-age=31536000, immutable",
            "Metadata": {"sha256": sha256},
        }
        for attempt in range(s3_client.ATTEMPTS):
            if attempt > 1:
                time.sleep(web.back_off(attempt - 1))
            if stored := self.sha256(key):
                base.require_same(self.describe(key), stored, sha256)
                return
            with explained(self.describe(key)):
                try:
                    s3_upload.create(self.client, self._at(key), headers, source, sha256)
                    if key.endswith(METADATA_SUFFIX) and not self._conditions_were_tried:
                        # The same small file again: harmless, and refused by a store that heeds conditions.
                        self._conditions_were_tried = True
                        s3_upload.create(self.client, self._at(key), headers, source, sha256)
                        self._remarks.append(
                            warning("unsafe-store", _UNSAFE, file=self.describe(""), fix=_ALONE)
                        )
                    return
                except ClientError as problem:
                    if not lost_race(problem):
                        raise
        cause = "each upload met a conflicting write"
        raise FaultError.of("s3-failed", cause, file=self.describe(key), fix="run the same command again")

    def url(self, key: str) -> str:
        return ""

    def download(self, key: str, target: Path) -> None:
        def save() -> None:
            with target.open("wb") as file:
                file.writelines(self._windows(key))

        with explained(self.describe(key)):
            whole(save)

    def discard(self, folder: str, names: Collection[str]) -> None:
        for name in sorted(set(self._names(folder)).intersection(names)):
            with explained(self.describe(folder + name)):
                self.client.delete_object(**self._at(folder + name))

    @functools.cached_property
    def _holds_folder_keys(self) -> bool:
        """Stores that sit on a file system take such a key for a folder, and refuse or drop its content."""
        if self._probe_is_there():
            return True
        with explained(self.describe(_PROBE_KEY)):
            try:
                self.client.put_object(
                    **self._at(_PROBE_KEY), Body=_PROBE, ContentMD5=content_md5(_PROBE), IfNoneMatch="*"
                )
            except ClientError as problem:
                if s3_client.status_of(problem) not in (400, 409, 412):
                    raise
        if self._probe_is_there():
            return True
        cause = "this store keeps no content under a key that ends in a slash, so its own URL is not an index"
        fix = "give users a website endpoint or a proxy that answers a folder with its index.html"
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
        with explained(self.describe(folder)):
            listing = self.client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self.bucket, Prefix=start, Delimiter="/"):
                keys += [entry["Key"] for entry in page.get("Contents", [])]
                keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        return [key.removeprefix(start) for key in keys]


def _content_type(key: str) -> str:
    if key.endswith((".whl", METADATA_SUFFIX)):
        return "application/octet-stream"
    if key.endswith(f"/{JSON_PAGE}"):
        return "application/vnd.pypi.simple.v1+json"
    return "application/json" if key.endswith(".json") else "text/html; charset=utf-8"
