"""The contents of a config file, in canonical spelling. An empty value means that the key was left out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog import lanes
from manywheel.catalog.lanes import Action
from manywheel.catalog.torch_releases import TorchReleases
from manywheel.config.pins import Pins
from manywheel.options.merge import Setting, merge
from manywheel.options.release import WorkflowPublishOptions
from manywheel.options.table import Source
from manywheel.options.workflows import WorkflowOptions

ON_THE_RUNNER = "none"  # as an image, this means that no container is used
NO_LABEL = "none"  # as a label, this means that the version has no local part
Options = Mapping[str, object]
_OPTION_SECTIONS = ("build", "repair", "check", "preflight", "test", "publish", "workflows")


class Key(NamedTuple):
    """What the schema and the reference page say about a key that is not a command's option."""

    help: str
    default: str = ""


class OptionSection(dict[str, object]):
    """One command's options from the config. `places` has the file and line where each is set."""

    def __init__(self, values: Options | None = None, places: Mapping[str, str] | None = None) -> None:
        super().__init__(values or {})
        self.places = places or {}


@dataclass(frozen=True)
class Target:
    """One entry of `targets`: an accelerator, and the versions and CPU architectures to build it for."""

    line: int
    accelerator: str
    versions: tuple[str, ...] = ()
    toolkits: tuple[str, ...] = ()  # newer toolkits to compile with, at most one for each major version
    architectures: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()  # cuda_arch or rocm_arch, whichever this accelerator takes
    ptx: str = ""
    image: str = ""
    plat: str = ""
    pythons: tuple[str, ...] = ()
    torches: tuple[str, ...] = ()
    runner: tuple[str, ...] = ()
    test_runner: tuple[str, ...] = ()
    test_image: str = ""
    preflight_image: str = ""
    timeout: int | None = None
    label: str = ""
    torch_from: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    gpu_env: Mapping[str, str] = field(default_factory=dict)  # values that hold {gpus}
    sections: Mapping[str, OptionSection] = field(default_factory=dict)  # override the top-level sections


@dataclass(frozen=True)
class Rule:
    """One entry of `exclude` or `pull_request`. It selects the builds that match every key in `axes`."""

    line: int
    axes: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Upstream:
    """Another git repository that holds the project, and the patches to apply to it."""

    url: str
    ref: str = ""  # a branch, a tag or a commit; empty for the default branch
    patches: tuple[str, ...] = ()  # globs, from the root of the repository that has the config


@dataclass(frozen=True)
class Cache:
    """A folder that the workflows keep from one run to the next."""

    folder: str
    variable: str = ""  # an environment variable to set to the folder's absolute path, if any


@dataclass(frozen=True)
class Edit:
    """A text replacement that `release cut` makes on the release branch."""

    line: int
    files: tuple[str, ...]  # globs, from the repository's root
    find: str
    replace: str
    expect: int  # the number of matches that must be found


@dataclass(frozen=True)
class Release:
    """The `release` section: how to cut a release branch."""

    version_file: str = ""  # the first of `version_files`
    base: str = ""
    remote: str = ""
    edits: tuple[Edit, ...] = ()
    version_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    """A whole config file. Users' workflow templates read these attributes, so their names must stay."""

    path: Path
    project: str = ""
    source: str = "."  # the project's folder, in this repository or in `upstream`
    upstream: Upstream | None = None
    install_from: str = ""
    pythons: tuple[str, ...] = ()
    torches: tuple[str, ...] = ()
    torch_from: str = ""
    abi3: bool = False
    abi3_from: str = ""  # the oldest Python that uses the stable ABI; empty if all of them do
    py3_none: bool = False
    label: str = ""
    sdist: bool = False
    targets: tuple[Target, ...] = ()
    exclusions: tuple[Rule, ...] = ()
    pull_request: tuple[Rule, ...] | None = None  # None means one build for each accelerator
    nightly: str = ""  # a cron schedule
    runners: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    hooks: Mapping[str, str] = field(default_factory=dict)
    caches: Mapping[str, tuple[Cache, ...]] = field(default_factory=dict)
    actions: Mapping[str, Action] = field(default_factory=dict)
    build: OptionSection = field(default_factory=OptionSection)
    repair: OptionSection = field(default_factory=OptionSection)
    check: OptionSection = field(default_factory=OptionSection)
    preflight: OptionSection = field(default_factory=OptionSection)
    test: OptionSection = field(default_factory=OptionSection)
    publish: OptionSection = field(default_factory=OptionSection)
    workflows: OptionSection = field(default_factory=OptionSection)
    release: Release = field(default_factory=Release)
    runtimes: Options = field(default_factory=dict)  # additions to the catalog
    pins: Pins = field(default_factory=Pins)
    torch_stable_abi: bool = False
    learned: TorchReleases = field(default_factory=dict)  # from the catalog file

    @property
    def torch_releases(self) -> TorchReleases:
        """What is known about torch's releases. The catalog file wins over the built-in catalog."""
        return {**lanes.load().torch_releases, **self.learned}

    def section(self, name: str, of_target: Mapping[str, OptionSection] | None = None) -> OptionSection:
        """Return a command's options: the top-level section, overridden key by key by the target's own."""
        shared: OptionSection = getattr(self, name)
        own = (of_target or {}).get(name, OptionSection())
        return OptionSection({**shared, **own}, {**shared.places, **own.places})

    def settings(self, of_target: Mapping[str, OptionSection] | None = None) -> dict[str, Setting]:
        """Return every option that this file sets, keyed by "section.key", with a target's overrides."""
        settings = (
            {"project": Setting(self.project, Source("project", str(self.path)))} if self.project else {}
        )
        for name in _OPTION_SECTIONS:
            section = self.section(name, of_target)
            for key, value in section.items():
                settings[f"{name}.{key}"] = Setting(value, Source(key, section.places[key]))
        return settings

    @property
    def publishing(self) -> WorkflowPublishOptions:
        """The keys under `publish` that the workflows read, with their defaults."""
        return merge(WorkflowPublishOptions, config=self.settings()).as_options(WorkflowPublishOptions)

    @property
    def workflow_options(self) -> WorkflowOptions:
        """The keys under `workflows`, with their defaults."""
        return merge(WorkflowOptions, config=self.settings()).as_options(WorkflowOptions)

    @property
    def destination_kind(self) -> str:
        """The kind of index in `publish.to`: s3, github or folder, or "" if there is none."""
        scheme, separator, _ = str(self.publish.get("to", "")).partition("://")
        return scheme.lower() if separator else scheme and "folder"

    @property
    def pages_folder(self) -> str:
        """Where a workflow's job checks out the branch of a github:// index."""
        return str(self.publish.get("pages", "pages"))

    def path_below(self, root: Path) -> Path | None:
        """Return this file's path from the repository's root, or None if it is outside."""
        # Only the folder is resolved: if the file is a symlink, the jobs must use the symlink's own name.
        located, base = self.path.parent.resolve() / self.path.name, root.resolve()
        return located.relative_to(base) if located.is_relative_to(base) else None

    def place(self, line: int) -> str:
        """Return FILE:LINE for a line of this file, such as ci/manywheel.yml:3."""
        return f"{self.path}:{line}"

    def cache_variables(self, stage: str) -> dict[str, str]:
        """Return the environment variables that point to the cache folders of "build" or "test"."""
        return {c.variable: str(Path(c.folder).absolute()) for c in self.caches.get(stage, ()) if c.variable}
