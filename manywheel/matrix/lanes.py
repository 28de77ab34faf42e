"""Fill in a lane's image, runner, platform tag, GPUs and requirements.

A setting in the config wins over the pins file of a release branch, which wins over the catalog.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from manywheel.catalog import lanes
from manywheel.catalog.torch_releases import lookup
from manywheel.catalog.variants import TORCH, Variant
from manywheel.config import Config, Target, pins, values
from manywheel.config.model import NO_LABEL, ON_THE_RUNNER
from manywheel.deps.policy import PlatformTag
from manywheel.findings import Finding, error, warning
from manywheel.matrix.model import DeviceTest, Lane
from manywheel.options.kinds import BadValue
from manywheel.options.merge import merge
from manywheel.options.repair import RepairOptions
from manywheel.versions import overlap

HOSTED_MINUTES = 360  # the longest that a job may run on a GitHub-hosted runner


def hosted_architecture(labels: Sequence[str]) -> str | None:
    """Return the CPU architecture of a standard GitHub-hosted runner, or None for any other runner."""
    found = re.fullmatch(r"ubuntu-(?:latest|[\d.]+)(-arm)?", " ".join(labels))
    return found and ("aarch64" if found[1] else "x86_64")


def glibc_minor(platform: str) -> int | None:
    """Return 28 for manylinux_2_28_x86_64, or None for a platform tag that names no glibc."""
    tag = PlatformTag.parse(platform)
    return tag.libc_version[1] if tag and tag.libc == "glibc" else None


class LaneMaker:
    """Makes lanes and device tests from the config's targets, and adds any problems to `findings`."""

    def __init__(self, config: Config, catalog: lanes.LaneCatalog, findings: list[Finding]) -> None:
        self._config = config
        self._catalog = catalog
        self._findings = findings

    def lane(self, target: Target, variant: Variant, arch_name: str, pythons: tuple[str, ...]) -> Lane:
        """Return the lane for one variant and CPU architecture of a target."""
        accelerator, arch = variant.accelerator, self._catalog.architectures[arch_name]
        runner = target.runner or self._config.runners.get(arch.name, (arch.runner,))
        hosted = hosted_architecture(runner)
        emulated = arch.emulated and hosted is not None
        if target.runner and len(target.architectures) > 1:
            self._refuse(
                target,
                "one `runner` cannot build for several architectures",
                "set each architecture's runner under `runners`",
            )
        elif hosted not in (None, arch.name) and not emulated:
            self._refuse(target, f"{runner[0]} is an {hosted} runner, not {arch.name}", f"use {arch.runner}")
        if arch.preflight_image and target.image == ON_THE_RUNNER:
            cause = f"`image: none` cannot build for {arch.name}: setup-python has no Python for it"
            self._refuse(target, cause, f"give {arch.name} a target of its own, with an image")
        plat = self._plat(target, accelerator, arch.name)
        image = _image(
            target.image or self._catalog_image(target, variant, arch.name, plat), variant, arch.name
        )
        torch_in_image = (target.torch_from or self._config.torch_from) == "image"
        label = target.label or self._config.label or "{variant}"
        if "{torch" in label and not variant.torch:
            self._refuse(
                target, f"the label {label} names a torch version, and this target has none", "add `torch`"
            )
        # The catalog's image may change with manywheel's version, so its pin is keyed by the lane's name.
        pinned_as = image if target.image else f"{accelerator.label(variant.toolkit_version)}-{arch.name}"
        image = image and self._config.pins.images.get(pinned_as, image)
        # A wheel from the target's own image may need that image's libraries, so it is also tested there.
        own_image = (image or ON_THE_RUNNER) if target.image or torch_in_image else ""
        test_image = target.test_image or own_image or accelerator.test_images.get(arch.name) or image
        device_key = self._catalog.device_runner_key(accelerator, arch.name)
        preflight_image = target.preflight_image.format(arch=arch.name, version=variant.toolkit_version)
        return Lane(
            accelerator,
            variant.version,
            variant.torch,
            arch.name,
            pythons,
            image=image,
            runner=runner,
            sections=target.sections,
            newer_toolkit=variant.newer_toolkit,
            torch_variants=variant.torch_variants,
            plat=plat,
            plat_is_default=not (target.plat or self._repair_option(target, "plat")),
            label="" if label == NO_LABEL else variant.fill_in(label),
            pinned_as=pinned_as,
            emulated=emulated,
            gpus=self._gpus(target, variant, arch.name),
            ptx=(target.ptx or self._configured_ptx(target)) if accelerator.has_ptx else "",
            abi3=self._config.abi3,
            abi3_from=self._config.abi3_from,
            py3_none=self._config.py3_none,
            torch_in_image=torch_in_image,
            timeout=target.timeout or HOSTED_MINUTES,
            variables={**self._config.env, **target.env},
            gpu_variables=target.gpu_env,
            preflight_image=preflight_image or own_image,
            requirements=self._requirements(variant),
            device_runner=target.test_runner or self._config.runners.get(device_key, ()),
            device_image=_image(test_image, variant, arch.name) if accelerator.has_device else "",
        )

    def device_test(
        self, target: Target, variant: Variant, torches: Mapping[str, tuple[str, ...]], wheels: Lane
    ) -> DeviceTest:
        """Return the test that a test-only target, such as tpu, runs on the wheels of the lane `wheels`.

        `torches` has the torch versions to test with, for each Python.
        """
        accelerator, arch = variant.accelerator, wheels.arch
        device_key = self._catalog.device_runner_key(accelerator, arch)
        return DeviceTest(
            accelerator,
            variant.version,
            variant.torch,
            arch,
            tuple(torches),
            image=_image(target.image or accelerator.images[arch], variant, arch),
            runner=target.runner or self._config.runners.get(device_key, ()),
            sections=target.sections,
            wheels=wheels,
            stable_torches=torches if wheels.stable_torches else {},
        )

    def _refuse(self, target: Target, cause: str, fix: str) -> None:
        self._findings.append(error("config-value", cause, file=self._config.place(target.line), fix=fix))

    def _repair_option(self, target: Target, key: str) -> object:
        return merge(RepairOptions, config=self._config.settings(target.sections)).values.get(key)

    def _configured_ptx(self, target: Target) -> str:
        return str(self._repair_option(target, "ptx") or "auto")

    def _plat(self, target: Target, accelerator: lanes.Accelerator, arch: str) -> str:
        # The catalog's policy applies only to the catalog's image.
        default = "auto" if target.image else accelerator.plat
        plat = target.plat or str(self._repair_option(target, "plat") or default)
        try:
            plat = values.plat(plat)
        except BadValue as problem:
            self._refuse(target, f"plat: {problem}", problem.fix)
        named = next((name for name in self._catalog.architectures if plat.endswith(f"_{name}")), "")
        if named and named != arch:
            fix = f"write `plat: {plat.removesuffix('_' + named)}`, and each build adds its own architecture"
            self._refuse(target, f"plat: {plat} does not fit {arch}, which this target builds for", fix)
        return plat if named or plat == "auto" else f"{plat}_{arch}"

    def _catalog_image(self, target: Target, variant: Variant, arch: str, plat: str) -> str:
        """Return the accelerator's usual image, or an older one if its glibc is too new for `plat`."""
        accelerator = variant.accelerator
        usual, wanted = accelerator.images[arch], glibc_minor(plat)
        if wanted is None or wanted >= (glibc_minor(f"{accelerator.plat}_{arch}") or 0):
            return usual
        if not accelerator.compiler and (older := self._catalog.newest_image_within(wanted, arch)):
            return older
        cause = (
            f"plat: {plat} needs glibc 2.{wanted}, and the catalog's image for {variant.base} is "
            f"{accelerator.plat}; repair will refuse a wheel that uses anything newer"
        )
        fix = "remove `plat`, or set `image` to one that has that glibc"
        self._findings.append(warning("config-value", cause, file=self._config.place(target.line), fix=fix))
        return usual

    def _gpus(self, target: Target, variant: Variant, arch: str) -> tuple[str, ...]:
        accelerator = variant.accelerator
        configured = self._repair_option(target, accelerator.gpu_key)
        pinned = self._config.pins.gpus.get(f"{variant.label}-{arch}")
        gpus = target.gpus or (configured if isinstance(configured, tuple) else ()) or pinned
        gpus = gpus or _usual_gpus(variant, arch)
        if accelerator.gpu_variable and not gpus:
            cause = (
                f"the catalog has no GPU list for {variant.base}, so {accelerator.gpu_variable} is not set"
            )
            place, fix = self._config.place(target.line), f"add `{accelerator.gpu_key}` to this target"
            self._findings.append(warning("config-no-gpus", cause, file=place, fix=fix))
        return gpus

    def _requirements(self, variant: Variant) -> tuple[str, ...]:
        wanted = [
            package.replace("{version}", variant.toolkit_version) for package in variant.toolkit.packages
        ]
        if variant.torch:
            wanted.insert(0, variant.torch_requirement)
        pinned = {
            Requirement(text).name: text for text in self._config.pins.requirements.get(variant.label, ())
        }
        # The stable ABI's label names no torch, so its pin would outlive a change to `torch`.
        pin = pinned.get(TORCH) if variant.stable_abi else None
        if pin and not overlap(Requirement(pin).specifier, Requirement(variant.torch_requirement).specifier):
            cause = f"{pinned.pop(TORCH)} is not used, since the config now builds with torch {variant.torch}"
            place = str(pins.path_for(self._config.path))
            self._findings.append(warning("pin-unused", cause, file=place, fix="correct it, or remove it"))
        return tuple(pinned.get(Requirement(text).name, text) for text in wanted)


def variant_with(config: Config, variant: Variant, torch: str) -> Variant:
    """Return a variant for this torch, with what the config's catalog file knows about that torch."""
    release = lookup(config.learned, torch)
    return replace(variant, torch=torch, torch_variants=release.variants if release else ())


def _usual_gpus(variant: Variant, arch: str) -> tuple[str, ...]:
    """Return the catalog's GPUs. In a wheel for a whole major, PTX serves those that later minors added."""
    gpus = variant.toolkit.gpus.get(arch, ())
    if gpus and variant.version in variant.accelerator.majors:
        return (*gpus[:-1], f"{gpus[-1].removesuffix('+PTX')}+PTX")
    return gpus


def _image(pattern: str, variant: Variant, arch: str) -> str:
    return "" if pattern == ON_THE_RUNNER else pattern.format(arch=arch, version=variant.toolkit_version)
