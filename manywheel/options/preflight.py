"""The options of `manywheel preflight`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from manywheel.findings import Finding, warning
from manywheel.options import kinds
from manywheel.options.common import engine_option
from manywheel.options.kinds import (
    GLOBS,
    LIST_SCHEMA,
    REQUIREMENTS,
    SECONDS,
    SWITCH,
    BadValue,
    Choice,
    Kind,
    Names,
    Paths,
    PathText,
    Texts,
    image_name,
)
from manywheel.options.table import OptionTable, default_catalog, option

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

    from manywheel.catalog.runtimes import Catalog
    from manywheel.catalog.variants import Variant
    from manywheel.options.yaml_fields import Field

BUILT_IN_SMOKE = {"torch": str(Path(__file__).parents[1] / "preflight" / "smoke_torch.py")}
# The headings in --help.
_INSTALLING, _SMOKE, _TESTS = "installing", "smoke checks", "the project's own tests"


class _Script(Kind):
    """A shell script, which the config may also give as a list of its lines."""

    description = "shell script, or a list of its lines"
    schema = LIST_SCHEMA

    def from_yaml(self, field: Field) -> str:
        """Read the lines exactly as typed."""
        return "\n".join(item.verbatim() for item in field.required_items()).strip()


class Expectation(NamedTuple):
    """One --expect-fail entry: the smoke checks that should fail, and in which versions of a distribution."""

    text: str
    glob: str
    distribution: str  # empty for the distribution under test
    versions: SpecifierSet

    @classmethod
    def parse(cls, text: str) -> Expectation:
        """Parse GLOB, GLOB:SPECIFIER or GLOB:REQUIREMENT, or raise ValueError."""
        from packaging.requirements import Requirement
        from packaging.specifiers import SpecifierSet
        from packaging.utils import canonicalize_name

        glob, _, condition = (part.strip() for part in text.partition(":"))
        if not glob:
            raise ValueError(text)
        if not condition[:1].isalpha():
            return cls(text, glob, "", SpecifierSet(condition))
        requirement = Requirement(condition)
        if requirement.url or requirement.marker or requirement.extras:
            raise ValueError(text)
        return cls(text, glob, canonicalize_name(requirement.name), requirement.specifier)

    def applies(self, project: str, installed: Mapping[str, str]) -> bool:
        """Tell whether the installed version is in `versions`. A pre-release also counts as its release."""
        from packaging.version import Version

        try:
            version = Version(installed.get(self.distribution or project, ""))
        except ValueError:
            return False
        return any(self.versions.contains(v, prereleases=True) for v in (str(version), version.base_version))

    def covers(self, check_name: str) -> bool:
        """Tell whether this entry names the smoke check."""
        return check_name == self.glob or fnmatchcase(check_name, self.glob)


def _expectation(text: str) -> str:
    try:
        Expectation.parse(text)
    except (ValueError, RecursionError, SyntaxError):
        fix = "write a glob of check names, with versions if needed, as in 'cuda/*flex*:torch>=2.13,<2.15'"
        raise BadValue(f"`{text}` is not of the form GLOB or GLOB:SPEC", fix) from None
    return text


def _module_name(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise BadValue(
            f"`{text}` is not the name of a module", "write the name as you would in an import statement"
        )
    return text


def _image(text: str) -> str | None:
    return None if text.lower() == "none" else image_name(text)


def _variable_name(text: str) -> str:
    if "=" in text:  # the value may be a secret, so the message leaves it out
        raise BadValue(f"takes only a name, such as {text.partition('=')[0]}, and no value")
    return text


@dataclass(frozen=True)
class PreflightOptions(OptionTable):
    """The options of `manywheel preflight`."""

    SECTION = "preflight"

    python: str | None = option(
        PathText("EXE"), key=None, help="the Python to test with", default_help="one that fits the wheel"
    )
    imports: tuple[str, ...] = option(
        Names("MODULE", _module_name),
        (),
        flag="--import",
        key="preflight.import",
        help="a module to import",
        default_help="the wheel's top-level packages",
    )
    skip_import: tuple[str, ...] = option(GLOBS, (), help="do not import these modules or their submodules")
    timeout: float = option(SECONDS, 120, help="the time limit for each import, in seconds")
    allow: tuple[str, ...] = option(
        GLOBS,
        (),
        extends=("repair.exclude", "check.exclude"),
        help="a library that users install themselves, so it may be loaded from this machine",
    )
    strict: bool = option(SWITCH, False, help="fail on warnings too")
    split_sites: bool = option(
        SWITCH, False, help="import a second time, with each distribution installed in a folder of its own"
    )
    cpu: str | None = option(
        Choice("baseline", "x86-64-v2", "x86-64-v3"),
        help="import a second time under qemu-user, on a processor that has only these instructions",
    )
    sysroot: str | None = option(
        PathText("DIR"),
        key=None,
        help="test under qemu-user, with the Python and libraries of another CPU architecture in this folder",
    )
    image: str | None = option(
        Kind("IMAGE", _image),
        key=None,
        help="install and test in a container of this image, which needs only a shell and the wheel's Python",
    )
    engine: str | None = engine_option()

    installed: bool = option(
        SWITCH, False, key=None, group=_INSTALLING, help="install nothing, and test what --python already has"
    )
    from_index: str | None = option(
        Kind("URL"),
        key=None,
        group=_INSTALLING,
        help="install the wheel from this index; if WHEEL is a file, the index's copy must be identical",
    )
    pypi: bool = option(
        SWITCH,
        False,
        key=None,
        group=_INSTALLING,
        help="install dependencies from PyPI or its mirror alone, as a plain `pip install` would for a user",
    )
    torch: str | None = option(
        Kind("VERSION", kinds.torch_version),
        key=None,
        group=_INSTALLING,
        help="test with this torch, such as 2.16, 2.16.0 or nightly",
        default_help="that of --build, else the newest that the wheel allows",
    )
    installer: str = option(Choice("pip", "uv"), "pip", group=_INSTALLING, help="the installer to use")
    index_url: str | None = option(
        Kind("URL"),
        short="-i",
        group=_INSTALLING,
        help="install dependencies from this index, instead of the default one and the torch or vendor index",
    )
    extra_index_url: tuple[str, ...] = option(
        Texts("URL"), (), group=_INSTALLING, help="also look for dependencies in this index"
    )
    find_links: tuple[str, ...] = option(
        Paths("URL_OR_DIR"),
        (),
        short="-f",
        group=_INSTALLING,
        help="also look for dependencies in this folder or web page",
    )
    no_index: bool = option(SWITCH, False, group=_INSTALLING, help="use no package index at all")
    pre: bool = option(SWITCH, False, group=_INSTALLING, help="allow pre-releases of dependencies")
    share_packages: str | None = option(
        PathText("DIR"),
        key=None,
        group=_INSTALLING,
        help="keep dependencies that suit every Python, such as NVIDIA's, here for later preflights",
        default_help="they are shared among this command's wheels",
    )

    smoke: tuple[str, ...] = option(
        Paths("FILE|torch"),
        (),
        group=_SMOKE,
        help="run this Python script against the installed wheel; `torch` is a built-in script",
    )
    device_smoke: tuple[str, ...] = option(
        Paths(), (), flag=None, help="more smoke scripts, which run only with `--require-device`"
    )
    smoke_timeout: float = option(
        SECONDS, 1800, group=_SMOKE, help="the time limit for each script, in seconds"
    )
    pass_env: tuple[str, ...] = option(
        Names("NAME", _variable_name),
        (),
        group=_SMOKE,
        help="pass this environment variable to the scripts and the tests",
    )
    expect_fail: tuple[str, ...] = option(
        Texts("GLOB[:SPEC]", _expectation),
        (),
        group=_SMOKE,
        help="smoke checks that are known to fail, as in 'cuda/*flex*:torch>=2.13,<2.15'",
    )
    require_device: bool = option(
        SWITCH, False, group=_SMOKE, help="fail if this machine has no GPU or other device for the wheel"
    )

    test_command: str | None = option(
        _Script("CMD"),
        key="test.command",
        group=_TESTS,
        help="a shell command that tests the installed wheel from an empty folder; {project} is the source",
    )
    test_device_command: str | None = option(
        _Script("CMD"),
        flag=None,
        key="test.device_command",
        help="the command to run instead in the device test, which is preflight with `--require-device`",
    )
    test_requires: tuple[str, ...] = option(
        REQUIREMENTS, (), key="test.requires", group=_TESTS, help="a package to install for the tests"
    )
    test_extras: tuple[str, ...] = option(
        Names("NAME"),
        (),
        key="test.extras",
        group=_TESTS,
        help="an extra of the wheel to install for the tests",
    )
    test_timeout: float = option(
        SECONDS, 7200, key="test.timeout", group=_TESTS, help="the time limit for the tests, in seconds"
    )

    project_folder: Path = Path()  # what {project} stands for in a test command
    # The variant of the build that made the wheel, if that is known. It counts in place of the wheel's label.
    variant: Variant | None = None
    device: str = ""  # the accelerator that a test of another lane's wheel is for, such as tpu
    inherit_packages: bool = False  # keep the Python's own packages visible, for `torch_from: image`
    # Use the variant's own indexes even with `from_index`, or with an index in the installer's settings.
    keep_variant_indexes: bool = False
    # The config's test caches, as variables for the installer, the smoke scripts and the tests.
    cache_variables: Mapping[str, str] = field(default_factory=dict)
    catalog: Catalog = field(default_factory=default_catalog, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.require_device:  # from here on, `smoke` lists every script to run
            object.__setattr__(self, "smoke", tuple(dict.fromkeys((*self.smoke, *self.device_smoke))))

    @property
    def command_to_run(self) -> str:
        """The test command for this run, or an empty string if there is none."""
        return ((self.require_device and self.test_device_command) or self.test_command or "").strip()

    @classmethod
    def superseded(cls, flags: Mapping[str, Any], configured: Mapping[str, Any]) -> Collection[str]:
        """Let --smoke replace both of the config's lists of scripts, and --test-command both commands.

        --pypi sets aside the config's places to find packages in.
        """
        for_devices = {"smoke": "device_smoke", "test_command": "test_device_command"}
        places = (
            ["index_url", "extra_index_url", "find_links", "no_index", "pre"] if flags.get("pypi") else []
        )
        return [*places, *(name for flag, name in for_devices.items() if flags.get(flag) is not None)]

    def unused(self) -> Iterator[Finding]:
        """Warn about options that have no effect without --smoke or --test-command.

        They are not errors, because a config may set them for other runs.
        """
        has_tests = bool(self.test_command or self.test_device_command)
        needs = (
            ("--expect-fail", self.expect_fail, self.smoke, "--smoke"),
            ("--pass-env", self.pass_env, self.smoke or has_tests, "--smoke or --test-command"),
            ("--test-requires", self.test_requires, has_tests, "--test-command"),
            ("--test-extras", self.test_extras, has_tests, "--test-command"),
        )
        for flag, values, is_used, needed in needs:
            if values and not is_used:
                yield warning("option-unused", f"{flag} has no effect without {needed}")

    def _mistakes(self) -> Iterator[Finding]:
        if self.installed and self.from_index:
            yield self.source("installed").error("installs nothing, so it cannot be used with --from-index")
        for flag in (name for name in ("pypi", "torch") if self.installed and getattr(self, name)):
            yield self.source("installed").error(f"installs nothing, so it cannot be used with --{flag}")
        yield from self._missing_folder("sysroot")
        for name in ("smoke", "device_smoke") if self.require_device else ("smoke",):
            for script in getattr(self, name):
                if script not in BUILT_IN_SMOKE and not os.path.isfile(script):
                    cause = f"{script} is neither a file nor a built-in script ({', '.join(BUILT_IN_SMOKE)})"
                    yield self.source(name).error(cause)
