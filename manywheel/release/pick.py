"""`manywheel pick`: find the wheel of an index that fits an environment and its GPU."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog import variants
from manywheel.catalog.runtimes import version_key
from manywheel.catalog.variants import TORCH, Variant, series
from manywheel.check.rules.metadata import parse_specifiers
from manywheel.deps.installed import installed_distributions, site_folders
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.environments.pythons import Interpreter
from manywheel.errors import FaultError
from manywheel.findings import Finding, note
from manywheel.gpucode.architectures import Support, support_by_names
from manywheel.options.pick import PickOptions
from manywheel.preflight.system import gpu_targets
from manywheel.release.index.facts import BuildFacts
from manywheel.release.index.install import INSTALLERS, InstallCommands, torch_pin
from manywheel.release.index.manifest import File, InstallSources, Place
from manywheel.release.index.summary import natural_order
from manywheel.release.index.visitor import Visitor
from manywheel.text import first_few
from manywheel.versions import applies

_GPU_UNUSED = "it would leave the GPU unused"


@dataclass(frozen=True)
class UserMachine:
    """The Python, torch and GPUs that a wheel is picked for."""

    python: Interpreter
    torch: TorchBuild | None
    gpus: tuple[str, ...]  # such as 9.0, gfx942 or xpu
    driver: str  # NVIDIA's, if it is known

    @classmethod
    def find(cls, options: PickOptions) -> UserMachine:
        """Describe the environment that the options name, without importing its torch."""
        active = os.environ.get("VIRTUAL_ENV")
        usual = os.path.join(active, "bin/python") if active else "python3"
        named = options.python or usual
        named = os.path.join(named, "bin/python") if os.path.isdir(named) else named
        python = Interpreter.ask(os.path.abspath(shutil.which(named) or named), read_only=True)
        installed = installed_distributions(site_folders(python.executable)).get(TORCH)
        torch = TorchBuild.read(str(installed.version), installed.site) if installed else None
        gpus, driver = (
            (tuple(gpu for gpu in options.gpu if gpu != "none"), "") if options.gpu else gpu_targets()
        )
        return cls(python, torch, gpus, driver)

    def gpus_for(self, accelerator: str) -> list[str]:
        """Return those of the GPUs that cuda, rocm or xpu drives."""
        return [gpu for gpu in self.gpus if _accelerator_of(gpu) == accelerator]

    def __str__(self) -> str:
        built_for = f" for {self.torch.variant.base}" if self.torch and self.torch.variant else ""
        torch = f"torch {self.torch.version}{built_for}" if self.torch else "no torch"
        gpus = f"the GPU {', '.join(self.gpus)}" if self.gpus else "no GPU"
        return f"Python {self.python.version} on {self.python.machine}, {torch} and {gpus}"


class Offer(NamedTuple):
    """One wheel of the index, with what the index knows about it."""

    place: Place
    file: File
    sources: InstallSources
    facts: BuildFacts

    @property
    def variant(self) -> Variant:
        """The accelerator and torch that it is built for. For a wheel with no label, its GPU code tells."""
        named, code = variants.parse(self.place.variant), self.facts.gpu_code
        if named and (self.file.version.local or named.accelerator.has_device):
            return named
        prefixes = {"sm_": "cuda", "compute_": "cuda", "gfx": "rocm"}
        kinds = (kind for prefix, kind in prefixes.items() if any(name.startswith(prefix) for name in code))
        accelerator = variants.accelerators()[next(kinds, "cpu")]
        return Variant(accelerator, "", variants.torch_series(self.place.variant))

    @property
    def uses_torch(self) -> bool:
        """Whether the installed torch decides if it works."""
        return bool(self.sources.torch or self.variant.torch)


class Choice(NamedTuple):
    """The wheel that fits, and the commands that install it."""

    offer: Offer
    address: str  # of the index that the command installs from
    command: str
    findings: tuple[Finding, ...]


def pick(wanted: Requirement, environment: UserMachine, options: PickOptions) -> Choice:
    """Choose the best wheel, or raise an error that says why none fits and which is the nearest."""
    index = Visitor(options.index)
    offers = _offers(index, wanted, options.channel)
    accelerator = _wanted_accelerator(offers, environment)
    misfits = {offer: list(_misfits(offer, environment, accelerator)) for offer in offers}
    fitting = [offer for offer in offers if not misfits[offer]]
    if not fitting:
        raise _nothing_fits(wanted, environment, misfits)
    best = max(fitting, key=lambda offer: _preference(offer, environment))
    has_torch = bool(environment.torch and best.uses_torch)
    torch = (
        (_pin_of(environment.torch),) if environment.torch else torch_pin(best.place.variant, best.sources)
    )
    folder, extras = index.folder_for(best.place, best.file), tuple(sorted(wanted.extras))
    wheel = InstallCommands(index.url, folder, str(best.file.version), best.sources, torch, extras)
    installer = options.installer or ("uv" if _is_made_by_uv(environment.python) else "pip")
    python = shlex.quote(environment.python.executable)
    named = {"pip": f"{python} -m pip install", "uv": f"{INSTALLERS['uv']} --python {python}"}
    # Outside an active virtual environment, a bare `pip` or `uv` may mean another Python.
    is_active = not options.python and os.environ.get("VIRTUAL_ENV")
    start = "" if is_active else named[installer]
    commands = wheel.commands(installer, replace_torch=not has_torch, start=start)
    return Choice(best, wheel.own_index, " && ".join(commands), tuple(_remarks(best, environment, misfits)))


def _offers(index: Visitor, wanted: Requirement, channel: str) -> list[Offer]:
    """List the project's wheels that are in the wanted versions and are not yanked."""
    project, known = canonicalize_name(wanted.name), index.summary.places
    offers = []
    for place in (place for place in known if (place.project, place.channel) == (project, channel)):
        manifest, facts = index.manifest(place), index.facts(place)
        for file in manifest.listed():
            if not file.is_sdist and file.yanked is None and wanted.specifier.contains(file.version, True):
                sources = manifest.sources.get(file.release, InstallSources())
                offers.append(Offer(place, file, sources, facts.get(file.path, BuildFacts())))
    if not offers:
        channels = sorted(
            {place.channel for place in known if place.project == project and known[place]} - {channel}
        )
        projects = sorted({place.project for place in known})
        fix = (
            f"its projects are: {first_few(projects, 10)}" if project not in projects else "check the version"
        )
        fix = f"try --channel {' or '.join(channels)}" if channels else fix
        raise FaultError.of(
            "no-wheel-fits", f"the {channel} channel has no wheel of {wanted}", file=index.url, fix=fix
        )
    return offers


def _wanted_accelerator(offers: Sequence[Offer], environment: UserMachine) -> str:
    """Return the accelerator that the wheel must be for, or an empty string to leave that to torch.

    A user with a GPU is never given the CPU wheel in silence, if the project has wheels for that kind of GPU.
    """
    installable = (offer for offer in offers if _suits_platform(offer, environment))
    offered, torch = {offer.variant.accelerator.name for offer in installable}, environment.torch
    # Intel's come last, since most are a processor's own, which nobody chose for computing.
    present = [name for name in ("cuda", "rocm", "xpu") if environment.gpus_for(name) and name in offered]
    if torch and torch.variant and any(offer.uses_torch for offer in offers):
        name = torch.variant.accelerator.name
        return name if name in present else "" if name in offered and name != "cpu" else "cpu"
    return next(iter(present), "cpu")


def _suits_platform(offer: Offer, environment: UserMachine) -> bool:
    return not {"any", *environment.python.platforms}.isdisjoint(offer.file.wheel_name.platforms)


def _misfits(offer: Offer, environment: UserMachine, accelerator: str) -> Iterator[str]:
    """Yield each reason for which a wheel does not fit."""
    python, torch, name, variant = environment.python, environment.torch, offer.file.wheel_name, offer.variant
    allowed = parse_specifiers(offer.file.requires_python) or SpecifierSet()
    if not name.fits_python(python.version) or not allowed.contains(python.full_version, True):
        only = (
            offer.file.requires_python
            if name.fits_python(python.version)
            else name.cpython or name.pythons[0]
        )
        yield f"it is for Python {only}, and this is {python.version}"
    if not _suits_platform(offer, environment):
        yield f"it is for {name.platforms[0]}, and this system takes at most {python.platforms[0]}"
    other_build = torch_mismatch(replace(variant, torch=""), torch) if torch and offer.uses_torch else None
    if torch and offer.uses_torch:
        required = map(Requirement, (*torch_pin(offer.place.variant, offer.sources), *offer.sources.torch))
        applying = (r for r in required if applies(r, python.machine, python.version))
        if unmet := next((r for r in applying if not r.specifier.contains(torch.version, True)), None):
            yield f"it needs {unmet}, and the installed torch is {torch.version}"
    if other_build:
        yield f"it is built for {other_build.wanted}, and the installed torch for {other_build.found}"
    elif accelerator not in ("", own := variant.accelerator.name, offer.place.variant):
        lacks = (
            "no such GPU was found"
            if not environment.gpus_for(own)
            else f"the GPU for {accelerator} comes first"
        )
        yield _GPU_UNUSED if own == "cpu" else f"it is for {own}, and {lacks}"
    yield from _gpu_misfits(offer, environment)


def _gpu_misfits(offer: Offer, environment: UserMachine) -> Iterator[str]:
    variant, code = offer.variant, offer.facts.gpu_code
    gpus = environment.gpus_for(variant.accelerator.name)
    if code and gpus and not any(support_by_names(code, gpu) for gpu in gpus):
        yield f"it has no code for the GPU {', '.join(gpus)}; it has {', '.join(code)}"
    oldest = variant.accelerator.oldest_drivers.get(variant.version.partition(".")[0], "0")
    if gpus and environment.driver and version_key(environment.driver) < version_key(oldest):
        yield f"it needs NVIDIA's driver {oldest} or later, and this one is {environment.driver}"


def _preference(offer: Offer, environment: UserMachine) -> tuple[object, ...]:
    """Return a sort key that puts the best wheel last."""
    variant, torch = offer.variant, environment.torch
    theirs = torch.variant.version if torch and torch.variant else ""
    levels = [
        support_by_names(offer.facts.gpu_code, gpu) for gpu in environment.gpus_for(variant.accelerator.name)
    ]
    return (
        variant.accelerator.has_device,  # the CPU's wheel is a last resort beside a torch for a GPU
        offer.file.candidate.version,
        # A wheel that does not use torch still shares the runtime's wheels with it.
        variant.version.partition(".")[0] == theirs.partition(".")[0],
        min(levels, default=Support.NONE) >= Support.COMPATIBLE,
        variant.version == theirs,
        version_key(variant.torch if variant.torch[:1].isdigit() else "0"),
        version_key(variant.version or "0"),
        offer.file.candidate.rank,
    )


def _nothing_fits(
    wanted: Requirement, environment: UserMachine, misfits: Mapping[Offer, list[str]]
) -> FaultError:
    def is_for_this_machine(offer: Offer) -> bool:
        return any(
            tag.endswith((environment.python.machine, "any")) for tag in offer.file.wheel_name.platforms
        )

    def nearness(offer: Offer) -> tuple[object, ...]:
        theirs, ours = environment.torch.version if environment.torch else "", offer.variant.torch
        distance = abs(_minor_number(theirs) - _minor_number(ours)) if theirs and ours else 0
        return is_for_this_machine(offer), -len(misfits[offer]), -distance, *_preference(offer, environment)

    nearest = max(misfits, key=nearness)
    reasons = [f"The nearest is {nearest.file.name}, but:", *misfits[nearest]]
    cause = "\n".join([f"no wheel of {wanted} fits {environment}", *reasons])
    same = (offer for offer in misfits if offer.file.candidate.version == nearest.file.candidate.version)
    offered = sorted(
        {o.place.variant for o in same if o == nearest or is_for_this_machine(o)}, key=natural_order
    )
    fix = f"use an environment that suits one of {', '.join(offered)}, or build the project from its source"
    if not environment.gpus and nearest.variant.accelerator.has_device:
        fix += "; to install for a GPU that is not in this machine, pass --gpu"
    elif any(misfits[offer] == [_GPU_UNUSED] for offer in misfits):
        fix += "; for the CPU's wheel, pass --gpu none"
    return FaultError.of("no-wheel-fits", cause, fix=fix)


def _remarks(best: Offer, environment: UserMachine, misfits: Mapping[Offer, list[str]]) -> Iterator[Finding]:
    newest = max(offer.file.candidate.version for offer in misfits)
    if best.file.candidate.version < newest:
        later = min((o for o in misfits if o.file.candidate.version == newest), key=lambda o: len(misfits[o]))
        why = next(iter(misfits[later]), "it would not use a GPU")
        yield note(
            "pick-older", f"{newest} has no wheel that fits; the nearest is {later.file.name}, but {why}"
        )
    accelerator, theirs = best.variant.accelerator, environment.torch.variant if environment.torch else None
    has_gpu_torch = bool(theirs and theirs.accelerator.has_device and best.uses_torch)
    gpus = environment.gpus_for(accelerator.name)
    if accelerator.has_device and not gpus:
        yield note(
            "pick-unchecked",
            "no GPU was found, so the installed torch alone decided",
            fix="pass --gpu to check one",
        )
    elif accelerator.gpu_key and not best.facts.gpu_code:
        yield note("pick-unchecked", f"the index does not say which GPUs {best.file.name} has code for")
    elif not accelerator.has_device and ({*environment.gpus} - {"xpu"} or has_gpu_torch):
        is_up_to_torch = environment.torch and best.uses_torch and not has_gpu_torch
        why = "the installed torch does not use one" if is_up_to_torch else "no wheel for a GPU fits"
        yield note("pick-unchecked", f"this wheel does not use a GPU, because {why}")
    elif best.facts.gpu_code and (
        unserved := [g for g in gpus if not support_by_names(best.facts.gpu_code, g)]
    ):
        yield note("pick-unchecked", f"this wheel has no code for the GPU {', '.join(unserved)}")


def _minor_number(version: str) -> int:
    """Return a number by which neighbouring minor versions differ by one."""
    major, minor, *_ = [*map(int, re.findall(r"\d+", version)), 0, 0]
    return major * 100 + minor


def _pin_of(torch: TorchBuild) -> str:
    version = Version(torch.version)
    return f"{TORCH}=={version.public}" if version.is_prerelease else f"{TORCH}=={series(version.public)}.*"


def _accelerator_of(gpu: str) -> str:
    return "xpu" if gpu == "xpu" else "rocm" if gpu.startswith("gfx") else "cuda"


def _is_made_by_uv(python: Interpreter) -> bool:
    settings = Path(python.prefix, "pyvenv.cfg")
    return settings.is_file() and b"\nuv = " in settings.read_bytes()
