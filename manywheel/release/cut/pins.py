"""Pin a release branch's images, GPU lists and requirements, so that later builds of it use the same ones.

This module also warns about whatever stays unpinned, and about GPUs that the release no longer runs on.
"""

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
from manywheel.gpucode.architectures import CudaArch, Support, capability, cuda_support, parse_cuda_archs
from manywheel.gpucode.model import Entry
from manywheel.http import Bearer, Client
from manywheel.matrix import Lane
from manywheel.release.cut import requirements
from manywheel.text import without_credentials
from manywheel.versions import applies

# Multi-platform types come first: an image pinned to one platform's manifest would not run on another.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_FUTURE_GPU = 9990  # a compute capability above every real GPU's, which only PTX can run on


def pins_of(lanes: Sequence[Lane]) -> Pins:
    """Return pins that hold each lane's current image, GPU list and requirements.

    The GPU list keeps its `+PTX` entries. `manywheel build` decides later whether a release strips them.
    """
    return Pins(
        images={lane.pinned_as: lane.image for lane in lanes if lane.image},
        gpus={lane.name: lane.gpus for lane in lanes if lane.gpus},
        requirements={lane.variant: lane.requirements for lane in lanes if lane.requirements},
    )


def resolve_pins(pins: Pins, config: Config, lanes: Sequence[Lane]) -> Pins:
    """Replace image tags with digests, and version ranges with exact versions.

    This queries container registries and package indexes, and raises one error that lists every failure.
    """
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
    """Warn about each image and requirement that can still change after the cut."""
    by_hand = "write an exact version in the pins file on the release branch"
    fix = by_hand if was_resolved else "cut with --resolve (to redo a cut, first delete its branches)"
    for image in _moving_images(pins):
        yield warning("image-can-move", f"{image} is pinned only by its tag, which can be moved", fix=fix)
    for text in dict.fromkeys(text for texts in pins.requirements.values() for text in texts):
        if not requirements.is_fixed(Requirement(text)):
            yield warning("requirement-can-move", f"{text} also matches future versions", fix=fix)
    sections = [config.build, *(config.section("build", target.sections) for target in config.targets)]
    own = (text for section in sections for text in cast("tuple[str, ...]", section.get("requires", ())))
    moving = [text for text in dict.fromkeys(own) if not requirements.is_fixed(Requirement(text))]
    if "git+" in config.install_from and not re.search(r"@[0-9a-f]{40}", config.install_from):
        moving.append("`install_from`, which names no commit,")
    for text in moving:
        fix = "pin it in the config, or pin it for the release only with an entry in `release.edits`"
        yield warning(
            "requirement-can-move", f"{text} can change after the cut", file=str(config.path), fix=fix
        )


def _moving_images(pins: Pins) -> list[str]:
    return [image for image in dict.fromkeys(pins.images.values()) if not _has_digest(image)]


def _exact_requirements(client: Client, config: Config, lanes: Sequence[Lane]) -> tuple[str, ...]:
    """Return exact versions for the requirements that the lanes of one variant share.

    torch is first in the list and is resolved first, because it may require one version of the toolkit.
    """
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
            continue  # torch's requirements are unknown, and a pin might contradict them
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
                "no-version",
                f"{without_credentials(index)} has no {wanted} that all of these builds can install: {names}",
            )
        if newest and wanted.name == TORCH and len(exact) > 1:
            torch_requires = requirements.dependencies(client, newest)
    return tuple(exact.values())


@contextlib.contextmanager
def _collecting_errors(problems: list[Finding], what: str) -> Iterator[None]:
    """Add a failure inside the block to `problems` instead of raising it."""
    try:
        yield
    except FaultError as problem:
        fix = "correct it in the config, or cut without --resolve"
        problems.append(error("resolve-failed", f"cannot resolve {what}: {problem}", fix=fix))


class ImageReference(NamedTuple):
    """A container image's name, split into registry, repository and tag."""

    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, image: str) -> ImageReference:
        """Parse a name as docker does: the first component is a registry only if it looks like a host."""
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
        """The URL of the image's manifest."""
        scheme = "http" if _LOOPBACK.fullmatch(self.registry) else "https"
        return f"{scheme}://{self.registry}/v2/{self.repository}/manifests/{self.tag}"


def _has_digest(image: str) -> bool:
    return "@" in image


def _with_digest(client: Client, image: str) -> str:
    """Return `image` with its current digest appended. The tag stays for readers; docker uses the digest."""
    reference = ImageReference.parse(image)
    headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
    # Docker Hub counts a GET against its pull limit, but not a HEAD.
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
    """Fetch the token for an anonymous pull from the address that a 401 response gives."""
    scheme, _, rest = unauthorized.headers.get("WWW-Authenticate", "").partition(" ")
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
    if scheme.lower() != "bearer" or "realm" not in challenge:
        raise FaultError.of("registry", f"{reference.registry} needs a login for this image")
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
    """A CUDA lane's GPU lists for nightlies and for the release, and the GPUs that the release loses."""

    lane: str
    ptx: str
    nightly: tuple[str, ...]
    release: tuple[str, ...]
    lost: tuple[str, ...]
    loses_future_gpus: bool

    def to_json(self) -> dict[str, object]:
        """Return the comparison as `--json` prints it."""
        return asdict(self)

    def findings(self) -> Iterator[Finding]:
        """Warn if the release loses GPUs, or if `ptx: auto` has to keep PTX in the release."""
        if self.lost:
            cause = f"the release of {self.lane} will not run on {', '.join(self.lost)}"
            yield warning("gpus-lost", cause, fix="to keep them, add them to `cuda_arch`, or set `ptx: keep`")
        kept = ", ".join(str(arch) for arch in parse_cuda_archs(self.release) if arch.ptx)
        if kept and self.ptx == "auto":
            cause = f"the release of {self.lane} keeps {kept}, because some GPUs can run only its PTX"
            fix = (
                "list those GPUs in `cuda_arch`; "
                "or set `ptx: keep` to keep the PTX, or `ptx: strip` to give up those GPUs"
            )
            yield warning("ptx-kept", cause, fix=fix)


def compare_gpus(nightly: Sequence[Lane], release: Sequence[Lane], version: str) -> tuple[LaneGpus, ...]:
    """Compare each CUDA lane before and after the cut, whose edits can change, add or remove lanes."""
    before = {lane.name: lane for lane in nightly if lane.accelerator.has_ptx}
    after = {lane.name: lane for lane in release if lane.accelerator.has_ptx}
    return tuple(
        _compare_lane(lane, before.get(name), after.get(name), version)
        for name, lane in (before | after).items()
    )


def _compare_lane(lane: Lane, on_base: Lane | None, on_branch: Lane | None, version: str) -> LaneGpus:
    nightly = on_base.gpus_for(None) if on_base else ()
    release = on_branch.gpus_for(version) if on_branch else ()
    # Start from the declared list and not the nightly one, so that GPUs lost to `ptx: strip` are reported.
    before, after = parse_cuda_archs(on_base.gpus if on_base else ()), parse_cuda_archs(release)
    # Take the GPUs of every CUDA version, because PTX also runs on GPUs newer than this lane's toolkit.
    known = {arch.gpu for arch in (*parse_cuda_archs(gpus.cuda_gpus(None, lane.arch)), *before)}
    lost = [
        gpu for gpu in (*sorted(known), _FUTURE_GPU) if _runs_on(before, gpu) and not _runs_on(after, gpu)
    ]
    named = tuple(capability(gpu) for gpu in lost if gpu in known)
    return LaneGpus(lane.name, lane.ptx, nightly, release, named, _FUTURE_GPU in lost)


def _runs_on(archs: Sequence[CudaArch], gpu: int) -> bool:
    """Tell whether code that was compiled for `archs` runs on a GPU."""
    code = [Entry("cubin", arch.gpu, arch.variant, 0) for arch in archs]
    code += [Entry("ptx", arch.gpu, arch.variant, 0) for arch in archs if arch.ptx]
    return cuda_support(code, gpu) > Support.NONE
