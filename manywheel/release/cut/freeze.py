"""Pinning what would otherwise move under a release: images, GPU lists and requirements."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel import web
from manywheel.catalog import runtimes
from manywheel.catalog.torch import TORCH
from manywheel.config import Config
from manywheel.config.pins import Pins
from manywheel.errors import FaultError
from manywheel.findings import Finding, error, warning
from manywheel.matrix import Lane
from manywheel.release.cut import registry, requirements
from manywheel.versions import applies


def pins_of(lanes: Sequence[Lane]) -> Pins:
    """The declared GPU list is pinned, PTX and all: `build` applies the release's rule to it."""
    return Pins(
        images={lane.pinned_as: lane.image for lane in lanes if lane.image},
        gpus={lane.name: lane.gpus for lane in lanes if lane.gpus},
        requirements={lane.variant: lane.requirements for lane in lanes if lane.requirements},
    )


def resolved(pins: Pins, config: Config, lanes: Sequence[Lane]) -> Pins:
    """Ask the registries and indexes. Raises one error with all that could not be resolved."""
    problems: list[Finding] = []
    digests, exact = {}, {}
    with contextlib.closing(web.Client()) as client:
        for image in _moving_images(pins):
            with _noting(problems, image):
                digests[image] = registry.with_digest(client, image)
        for variant, texts in pins.requirements.items():
            with _noting(problems, f"{', '.join(texts)} for {variant}"):
                exact[variant] = _exact(client, config, [lane for lane in lanes if lane.variant == variant])
    if problems:
        raise FaultError(*problems)
    images = {key: digests.get(image, image) for key, image in pins.images.items()}
    return replace(pins, images=images, requirements=exact)


def still_moving(pins: Pins, config: Config, was_resolved: bool) -> Iterator[Finding]:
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
    return [image for image in dict.fromkeys(pins.images.values()) if not registry.is_fixed(image)]


def _exact(client: web.Client, config: Config, lanes: Sequence[Lane]) -> tuple[str, ...]:
    """`lanes` are one variant's. torch comes first, and may itself need one version of the toolkit."""
    variant, builds = lanes[0].parts, [build for lane in lanes for build in lane.builds]
    torch_index = variant.torch_index(runtimes.load(config.runtimes))
    exact = {text: text for text in lanes[0].requirements}
    if all(requirements.is_fixed(Requirement(text)) for text in exact):
        return tuple(exact)
    torch_needs: list[Requirement] | None = []
    for text in exact:
        wanted = Requirement(text)
        index = (wanted.name != TORCH and variant.toolkit.index) or torch_index
        if torch_needs is None:
            continue  # a blind pin could contradict torch's own
        for need in torch_needs:
            is_needed = any(applies(need, build.lane.arch, build.python) for build in builds)
            if is_needed and canonicalize_name(need.name) == canonicalize_name(wanted.name):
                wanted.specifier &= need.specifier
        offer = requirements.newest(client, index, wanted, builds)
        if offer:
            exact[text] = requirements.pinned_to(wanted, offer.version)
        elif wanted.name == TORCH or variant.toolkit.index:  # torch's index need not mirror a toolkit
            names = ", ".join(build.name for build in builds)
            raise FaultError.of("no-version", f"{web.shown(index)} has no {wanted} that suits all of {names}")
        if offer and wanted.name == TORCH and len(exact) > 1:
            torch_needs = requirements.needs(client, offer)
    return tuple(exact.values())


@contextlib.contextmanager
def _noting(problems: list[Finding], subject: str) -> Iterator[None]:
    try:
        yield
    except FaultError as problem:
        fix = "correct it in the config, or cut without --resolve"
        problems.append(error("resolve-failed", f"cannot resolve {subject}: {problem}", fix=fix))
