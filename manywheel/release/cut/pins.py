"""Pinning what would otherwise move under a release: images, GPU lists and requirements."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, cast

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog import gpus, runtimes
from manywheel.catalog.variants import TORCH
from manywheel.config import Config
from manywheel.config.pins import Pins
from manywheel.errors import FaultError
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.architectures import CudaArch, Service, capability, cuda_service, parse_cuda_archs
from manywheel.gpucode.model import Entry
from manywheel.http import Bearer, Client
from manywheel.matrix import Lane
from manywheel.release.cut import requirements
from manywheel.text import without_credentials
from manywheel.versions import applies

# The indexes come first: the digest of one platform's manifest would not run on another.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_FUTURE_GPU = 9990


def pins_of(lanes: Sequence[Lane]) -> Pins:
    """The declared GPU list is pinned, PTX and all: `build` applies the release's rule to it."""
    return Pins(
        images={lane.pinned_as: lane.image for lane in lanes if lane.image},
        gpus={lane.name: lane.gpus for lane in lanes if lane.gpus},
        requirements={lane.variant: lane.requirements for lane in lanes if lane.requirements},
    )


def resolve_pins(pins: Pins, config: Config, lanes: Sequence[Lane]) -> Pins:
    """Ask the registries and indexes. Raises one error with all that could not be resolved."""
    problems: list[Finding] = []
    digests, exact = {}, {}
    with contextlib.closing(Client()) as client:
        for image in _moving_images(pins):
            with _collecting_errors(problems, image):
                digests[image] = _with_digest(client, image)
        for variant, texts in pins.requirements.items():
            with _collecting_errors(problems, f"{', '.join(texts)} for {variant}"):
                exact[variant] = _exact_requirements(
                    client, config, [lane for lane in lanes if lane.variant == variant]
                )
    if problems:
        raise FaultError(*problems)
    images = {key: digests.get(image, image) for key, image in pins.images.items()}
    return replace(pins, images=images, requirements=exact)


def unpinned_warnings(pins: Pins, config: Config, was_resolved: bool) -> Iterator[Finding]:
    by_hand = "write an exact version in the pins file on the release branch"
    fix = by_hand if was_resolved else "cut with --resolve; to redo a cut, first delete its branches"
    for image in _moving_images(pins):
        yield warning("image-can-move", f"{image} is a tag, which its owner can move", fix=fix)
    for text in dict.fromkeys(text for texts in pins.requirements.values() for text in texts):
        if not requirements.is_fixed(Requirement(text)):
            yield warning("requirement-can-move", f"{text} admits versions that are yet to come", fix=fix)
    sections = [config.build, *(target.sections.get("build", {}) for target in config.targets)]
    own = (text for section in sections for text in cast("tuple[str, ...]", section.get("requires", ())))
    moving = [text for text in dict.fromkeys(own) if not requirements.is_fixed(Requirement(text))]
    if "git+" in config.install_from and not re.search(r"@[0-9a-f]{40}", config.install_from):
        moving.append("`install_from`, which names no commit,")
    for text in moving:
        fix = "make it exact in the config, or with an edit under `release`"
        yield warning("requirement-can-move", f"{text} can still move", file=str(config.path), fix=fix)


def _moving_images(pins: Pins) -> list[str]:
    return [image for image in dict.fromkeys(pins.images.values()) if not _has_digest(image)]


def _exact_requirements(client: Client, config: Config, lanes: Sequence[Lane]) -> tuple[str, ...]:
    """`lanes` are one variant's. torch comes first, and may itself need one version of the toolkit."""
    variant, builds = lanes[0].parts, [build for lane in lanes for build in lane.builds]
    torch_index = variant.torch_index(runtimes.load(config.runtimes))
    exact = {text: text for text in lanes[0].requirements}
    if all(requirements.is_fixed(Requirement(text)) for text in exact):
        return tuple(exact)
    torch_requires: list[Requirement] | None = []
    for text in exact:
        wanted = Requirement(text)
        index = (wanted.name != TORCH and variant.toolkit.index) or torch_index
        if torch_requires is None:
            continue  # a blind pin could contradict torch's own
        for dependency in torch_requires:
            is_needed = any(applies(dependency, build.lane.arch, build.python) for build in builds)
            if is_needed and canonicalize_name(dependency.name) == canonicalize_name(wanted.name):
                wanted.specifier &= dependency.specifier
        newest = requirements.newest(client, index, wanted, builds)
        if newest:
            exact[text] = requirements.pinned_to(wanted, newest.version)
        elif wanted.name == TORCH or variant.toolkit.index:  # torch's index need not mirror a toolkit
            names = ", ".join(build.name for build in builds)
            raise FaultError.of(
                "no-version", f"{without_credentials(index)} has no {wanted} that suits all of {names}"
            )
        if newest and wanted.name == TORCH and len(exact) > 1:
            torch_requires = requirements.dependencies(client, newest)
    return tuple(exact.values())


@contextlib.contextmanager
def _collecting_errors(problems: list[Finding], what: str) -> Iterator[None]:
    try:
        yield
    except FaultError as problem:
        fix = "correct it in the config, or cut without --resolve"
        problems.append(error("resolve-failed", f"cannot resolve {what}: {problem}", fix=fix))


class ImageReference(NamedTuple):
    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, image: str) -> ImageReference:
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


def _has_digest(image: str) -> bool:
    return "@" in image


def _with_digest(client: Client, image: str) -> str:
    """The tag stays in the name for people; docker goes by the digest."""
    reference = ImageReference.parse(image)
    headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
    # Docker Hub counts a GET as a pull, and a HEAD not.
    response = client.request("HEAD", reference.url, headers=headers, allow=[401])
    auth = Bearer(_anonymous_token(client, response, reference)) if response.status_code == 401 else None
    if auth:
        response = client.request("HEAD", reference.url, headers=headers, auth=auth)
    if response.headers.get("Content-Type", "").partition(";")[0] not in _MANIFEST_TYPES:
        raise FaultError.of("registry", f"{reference.registry} did not answer with an image manifest")
    digest = response.headers.get("Docker-Content-Digest", "")
    if not _DIGEST.fullmatch(digest):
        manifest = client.get(reference.url, headers=headers, auth=auth).content
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
    return f"{image}@{digest}"


def _anonymous_token(client: Client, unauthorized: requests.Response, reference: ImageReference) -> str:
    scheme, _, rest = unauthorized.headers.get("WWW-Authenticate", "").partition(" ")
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


@dataclass(frozen=True)
class LaneGpus:
    lane: str
    ptx: str
    nightly: tuple[str, ...]
    release: tuple[str, ...]
    lost: tuple[str, ...]
    loses_future_gpus: bool

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def findings(self) -> Iterator[Finding]:
        if self.lost:
            cause = f"the release of {self.lane} will not run on {', '.join(self.lost)}"
            yield warning("gpus-lost", cause, fix="to keep them, add them to `cuda_arch`, or set `ptx: keep`")
        kept = ", ".join(str(arch) for arch in parse_cuda_archs(self.release) if arch.ptx)
        if kept and self.ptx == "auto":
            cause = f"the release of {self.lane} keeps {kept}, since some GPUs have no other code"
            fix = "list those GPUs in `cuda_arch`, or set `ptx: keep` or `ptx: strip`"
            yield warning("ptx-kept", cause, fix=fix)


def compare_gpus(nightly: Sequence[Lane], release: Sequence[Lane], version: str) -> tuple[LaneGpus, ...]:
    """An edit to the config can change, add or remove a lane."""
    before = {lane.name: lane for lane in nightly if lane.accelerator.has_ptx}
    after = {lane.name: lane for lane in release if lane.accelerator.has_ptx}
    return tuple(
        _compare_lane(lane, before.get(name), after.get(name), version)
        for name, lane in (before | after).items()
    )


def _compare_lane(lane: Lane, on_base: Lane | None, on_branch: Lane | None, version: str) -> LaneGpus:
    nightly = on_base.gpus_for(None) if on_base else ()
    release = on_branch.gpus_for(version) if on_branch else ()
    # The declared list is the nightly one, but for `ptx: strip`, whose losses must show too.
    before, after = parse_cuda_archs(on_base.gpus if on_base else ()), parse_cuda_archs(release)
    # Of any CUDA version: PTX also serves GPUs that came after this lane's toolkit.
    known = {arch.gpu for arch in (*parse_cuda_archs(gpus.cuda_gpus(None, lane.arch)), *before)}
    lost = [
        gpu for gpu in (*sorted(known), _FUTURE_GPU) if _runs_on(before, gpu) and not _runs_on(after, gpu)
    ]
    named = tuple(capability(gpu) for gpu in lost if gpu in known)
    return LaneGpus(lane.name, lane.ptx, nightly, release, named, _FUTURE_GPU in lost)


def _runs_on(archs: Sequence[CudaArch], gpu: int) -> bool:
    code = [Entry("cubin", arch.gpu, arch.variant, 0) for arch in archs]
    code += [Entry("ptx", arch.gpu, arch.variant, 0) for arch in archs if arch.ptx]
    return cuda_service(code, gpu) > Service.NONE
