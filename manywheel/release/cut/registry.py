"""An image tag's digest, by the OCI distribution API and without an account."""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

import requests

from manywheel import web
from manywheel.errors import FaultError

# The indexes come first: the digest of one platform's manifest would not run on another.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, image: str) -> Reference:
        """As docker reads it: the first part is a host only if it looks like one."""
        host, slash, rest = image.partition("/")
        if not (slash and (host == "localhost" or re.search(r"[.:]", host))):
            host, rest = "docker.io", image
        repository, _, tag = rest.partition(":")
        if host in ("docker.io", "index.docker.io"):
            host, repository = (
                "registry-1.docker.io",
                repository if "/" in repository else f"library/{repository}",
            )
        return cls(host, repository, tag or "latest")

    @property
    def url(self) -> str:
        scheme = "http" if _LOOPBACK.fullmatch(self.registry) else "https"
        return f"{scheme}://{self.registry}/v2/{self.repository}/manifests/{self.tag}"


def is_fixed(image: str) -> bool:
    return "@" in image


def with_digest(client: web.Client, image: str) -> str:
    """The tag stays in the name for people; docker goes by the digest."""
    reference = Reference.parse(image)
    headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
    # Docker Hub counts a GET as a pull, and a HEAD not.
    response = client.request("HEAD", reference.url, headers=headers, allow=[401])
    auth = web.Bearer(_token(client, response, reference)) if response.status_code == 401 else None
    if auth:
        response = client.request("HEAD", reference.url, headers=headers, auth=auth)
    if response.headers.get("Content-Type", "").partition(";")[0] not in _MANIFEST_TYPES:
        raise FaultError.of("registry", f"{reference.registry} did not answer with an image manifest")
    digest = response.headers.get("Docker-Content-Digest", "")
    if not _DIGEST.fullmatch(digest):
        manifest = client.get(reference.url, headers=headers, auth=auth).content
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
    return f"{image}@{digest}"


def _token(client: web.Client, refusal: requests.Response, reference: Reference) -> str:
    scheme, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
    if scheme.lower() != "bearer" or "realm" not in challenge:
        raise FaultError.of("registry", f"{reference.registry} serves this image only to those who log in")
    query = {"scope": f"repository:{reference.repository}:pull"}
    query |= {key: challenge[key] for key in ("service", "scope") if key in challenge}
    answer = client.decode(client.get(challenge["realm"], params=query))
    token = isinstance(answer, dict) and (answer.get("token") or answer.get("access_token"))
    if not isinstance(token, str) or not token:
        raise FaultError.of("registry", f"{reference.registry} gave no token for an anonymous pull")
    client.secrets.append(token)
    return token
