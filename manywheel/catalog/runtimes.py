"""Load runtimes.json: the libraries of CUDA, ROCm, oneAPI and torch, and the wheels that provide them.

Build scripts may load this file by its path. It therefore imports only the standard library, and its records
are NamedTuples, because dataclasses do not work in a module that is missing from sys.modules.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "runtimes.json")

_CHOICES = {
    "role": ("preload", "bundle", "driver"),
    "filter": ("all", "arch-or-generic", "arch-only"),
    "auto": ("link", "bundle"),
    "bound": ("major", "minor"),
}
_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*")
_MAJOR_MINOR = re.compile(r"[0-9]+\.[0-9]+")
_FILE_NAME = re.compile(r"[\w*][\w.+*-]*", re.ASCII)
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_FOLDER = re.compile(r"[\w.+-]+(/[\w.+-]+)*", re.ASCII)  # ":" or "$" would change an RPATH's meaning
_PREFIX_LIB = "../../"  # <prefix>/lib, seen from site-packages


class CatalogError(ValueError):
    """An entry in the catalog or in an override is invalid. The message starts with the entry's path."""


def version_key(version: str) -> tuple[int, int]:
    """Return a version's major and minor as integers, so that 7.14 sorts after 7.2 and 7.2.1 equals 7.2."""
    if not (found := _VERSION.match(version)):
        raise CatalogError(f"{version!r} is not a version such as 13.0")
    major, minor, *_ = [*map(int, found[0].split(".")), 0]
    return major, minor


class Data(NamedTuple):
    """A data file or folder that a library reads at run time, and that must be bundled with it."""

    source: str  # relative to the toolkit's root, or absolute
    destination: str  # relative to the folder that the library is bundled in
    filter: str = "all"  # which files to keep: all, arch-or-generic or arch-only
    optional: bool = False
    every_gpu: bool = False  # the library works only on GPUs that have a file here


class Library(NamedTuple):
    """A shared library of a runtime."""

    name: str
    role: str  # preload, bundle (never preloaded) or driver (never shipped)
    since: str = ""  # the first runtime version that has it
    until: str = ""  # the last runtime version that has it
    distribution: str = ""  # the package that provides it
    folder: str = ""  # where that package installs it, relative to site-packages
    needs: tuple[str, ...] = ()  # its DT_NEEDED entries within the same runtime
    opens: tuple[str, ...] = ()  # the libraries that it loads with dlopen
    data: tuple[Data, ...] = ()
    keep_name: bool = False  # it must not get a hash in its name when it is bundled
    bare_name: bool = False  # it is loaded as libX.so, although only a versioned file may exist
    optional: bool = False  # a working toolkit may lack it
    generic: bool = False  # it is also used on its own, like libgomp, so it does not imply this runtime
    alias: str = ""  # the name that it is loaded by, if that is not `name` without its version
    soname: str = ""  # the full soname, for when its package is not installed
    accelerator: str = ""  # set if only torch's builds for this accelerator have it
    sonames: tuple[tuple[str, str], ...] = ()  # the first runtime version with each soname, oldest first
    opened_by: str = ""  # the Python package that loads it by its bare name, if nothing else does

    def soname_at(self, version: str | None) -> str:
        """Return the soname in a version of the runtime, or in the newest. It is empty if it is not known."""
        known = [name for since, name in self.sonames if version_key(since) <= version_key(version or since)]
        return known[-1] if known else self.soname

    @property
    def opened_as(self) -> str:
        """The unversioned file name that other libraries pass to dlopen, such as libx.so."""
        return self.alias or self.name.partition(".so")[0] + ".so"

    def matches(self, soname: str) -> bool:
        """Tell whether a soname is this library's name, with or without further version numbers.

        For example, libx.so matches libx.so.7, and libx.so.7 does not match libx.so.8.
        """
        if "*" not in self.name and not soname.startswith(self.name):  # the common case, answered quickly
            return False
        while not (fnmatchcase(soname, self.name) if "*" in self.name else soname == self.name):
            soname, _, number = soname.rpartition(".")
            if not (soname and number.isdigit()):
                return False
        return True


class Distribution(NamedTuple):
    """A published package that provides some of a runtime's libraries, such as nvidia-cublas."""

    name: str
    via: str = ""  # a metapackage that installs it
    require_via: bool = False  # require the metapackage instead
    with_torch: bool = False  # torch for the same accelerator already requires it
    index: str = ""  # type: ignore[assignment]  # hides tuple.index, which nothing calls
    extra_folders: tuple[str, ...] = ()
    device_extra: str = ""  # the extra of `via` with one GPU's kernels; {gpu} is its name, or "all"


class Runtime(NamedTuple):
    """A family of libraries that are released together, such as CUDA 13 or ROCm."""

    name: str
    title: str
    accelerator: str
    auto: str  # what `--runtime auto` does: link or bundle
    libraries: tuple[Library, ...]
    label: str = ""  # a regular expression for its local version label, with the groups major and minor
    marker: str = ""  # the environment marker of requirements on its packages
    bound: str = "major"  # whether those requirements pin the major or the minor version
    homes: tuple[str, ...] = ()  # environment variables that point to the toolkit
    default_homes: tuple[str, ...] = ()  # where to look for the toolkit if none of those is set
    home_folders: tuple[str, ...] = ()  # the toolkit's library folders
    version_file: str = ""  # the file in the toolkit that holds its version
    versions: Mapping[str, Mapping[str, str]] = {}  # each package's minimum version, oldest runtime first
    distributions: Mapping[str, Distribution] = {}
    os_libraries: tuple[Library, ...] = ()  # system libraries that are bundled along with it
    plugins: tuple[str, ...] = ()  # globs for optional libraries, whose dependencies are not followed
    core: str = ""  # the library, such as libcudart, whose soname shows the runtime's major version
    vendor_names: tuple[str, ...] = ()  # globs for the vendor's libraries that are not in `libraries`
    bare_names: bool = False  # each bundled library must also answer to its name without a version
    with_kernels: tuple[str, ...] = ()  # globs for the libraries that have kernels, or compile them

    def at(self, version: str | None = None) -> tuple[Library, ...]:
        """Return the libraries of one version, or of the newest by default. Drivers are included."""
        if not version:
            version = next(reversed(list(self.versions)), "")
        if not version:
            return tuple(library for library in self.libraries if not library.until)
        key = version_key(version)
        return tuple(
            library
            for library in self.libraries
            if version_key(library.since or version) <= key <= version_key(library.until or version)
        )

    def version_in(self, label: str) -> str | None:
        """Return the X.Y that a local version label gives for this runtime, or None."""
        match = re.match(self.label, label) if self.label else None
        return f"{match['major']}.{match['minor']}" if match else None

    def find(self, soname: str) -> Library | None:
        """Return the library that matches a soname, in any version. An exact name wins over a glob."""
        found = [library for library in self.libraries if library.matches(soname)]
        return min(found, key=lambda library: "*" in library.name, default=None)

    def minimum(self, distribution: str, version: str | None = None) -> str:
        """Return the oldest X.Y of a distribution that works for a build against this runtime version.

        The result is an empty string if the catalog does not know.
        """
        if version and self.bound == "minor" and distribution in self.distributions:
            return "{}.{}".format(*version_key(version))  # these packages share the runtime's version
        lowest = ""
        for known, minimums in self.versions.items():
            if not (lowest and version) or version_key(known) <= version_key(version):
                lowest = minimums.get(distribution, "")
        return lowest


class Project(NamedTuple):
    """Special rules for repairing one project's own wheels, such as torch's."""

    name: str
    lib_dir: str = ""  # the folder in the wheel for bundled libraries
    keep_names: tuple[str, ...] = ()  # bundled libraries that get no hash in their names
    whole_list: bool = False  # bundle all of a runtime's libraries, and not only the linked ones


class Catalog(NamedTuple):
    """The contents of runtimes.json, with the user's overrides applied."""

    runtimes: Mapping[str, Runtime]
    projects: Mapping[str, Project]
    learned_torch: Mapping[str, Any] = {}  # the releases in the catalog file beside the config

    def is_driver(self, soname: str) -> bool:
        """Tell whether a library is part of a GPU driver, and so must come from the user's machine."""
        libraries = (library for runtime in self.runtimes.values() for library in runtime.libraries)
        return any(library.role == "driver" and library.matches(soname) for library in libraries)

    def is_plugin(self, file_name: str) -> bool:
        """Tell whether a file is an optional plugin of a runtime, whose dependencies may be missing."""
        name = file_name.rpartition("/")[2]
        return any(fnmatchcase(name, glob) for runtime in self.runtimes.values() for glob in runtime.plugins)

    def matches(self, soname: str) -> list[tuple[Runtime, Library]]:
        """Return a (runtime, library) pair for each runtime that has this soname. Drivers are left out."""
        found = ((runtime, runtime.find(soname)) for runtime in self.runtimes.values())
        return [(runtime, library) for runtime, library in found if library and library.role != "driver"]

    def project(self, name: str) -> Project | None:
        """Return the special rules for a project, or None if it has none."""
        return self.projects.get(re.sub(r"[-_.]+", "-", name).lower())


def load(overrides: Mapping[str, Any] | None = None) -> Catalog:
    """Load and validate the catalog.

    `overrides` has the same shape as "runtimes" in the file, and is merged over it. Booleans in it may be
    given as the strings "true" and "false".
    """
    with open(PATH, encoding="utf-8") as file:
        document = json.load(file, object_pairs_hook=_unique_keys)
    raw: dict[str, dict[str, Any]] = {}
    for layer in (document["runtimes"], {} if overrides is None else overrides):
        for name, entry in _mapping(layer, "runtimes").items():
            raw[name] = _merge_runtime(raw, name, _mapping(entry, f"runtimes.{name}"))
    projects = {
        name: Project(**_fields(Project, entry, f"projects.{name}", name=name))
        for name, entry in document["projects"].items()
    }
    catalog = Catalog({name: _runtime(name, entry) for name, entry in raw.items()}, projects)
    _check_drivers(catalog)
    return catalog


def _require(condition: object, where: str, problem: str) -> None:
    if not condition:
        raise CatalogError(f"{where}: {problem}")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        _no_repeats([key for key, _ in pairs], f"runtimes.json: {entry.get('name', pairs[0][0])}")
    return entry


def _no_repeats(names: list[str], where: str) -> None:
    if len(set(names)) < len(names):
        raise CatalogError(f"{where}: {max(names, key=names.count)} is listed twice")


def _mapping(value: Any, where: str) -> dict[str, Any]:
    is_mapping = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    _require(is_mapping, where, "must be a mapping whose keys are strings")
    return dict(value)


def _sequence(value: Any, where: str) -> list[Any]:
    _require(isinstance(value, (list, tuple)), where, "must be a list")
    return list(value)


def _merge_runtime(known: Mapping[str, dict[str, Any]], name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Merge an entry over the runtime of the same name, or over the one that it `extends`."""
    where = f"runtimes.{name}"
    base = known.get(name, {})
    if "extends" in entry:
        parent = entry.pop("extends")
        _require(not base, where, "exists already, so it cannot extend another")
        _require(parent in list(known), where, f"extends {parent!r}, which is not one of {', '.join(known)}")
        base = dict(known[parent])
        if versions := _versions(entry.get("versions", {}), where):
            # The new runtime has its own versions, which start from the parent's newest minimums.
            newest = list(_versions(base.get("versions", {}), where).values())[-1:]
            base["versions"] = {next(iter(versions)): minimums for minimums in newest}
    merged = {**base, **entry}
    for key in ("versions", "distributions"):
        merged[key] = dict(base.get(key, {}))
        for item, value in _mapping(entry.get(key, {}), f"{where}.{key}").items():
            merged[key][item] = {**merged[key].get(item, {}), **_mapping(value, f"{where}.{key}.{item}")}
    for key in ("libraries", "os_libraries"):
        merged[key] = _merge_libraries(base.get(key, []), entry.get(key, []), f"{where}.{key}")
    return merged


def _merge_libraries(base: list[dict[str, Any]], changes: Any, where: str) -> list[dict[str, Any]]:
    """Merge library entries by name. A new library goes before the first one that depends on it."""
    entries = [_mapping(entry, f"{where}[{at}]") for at, entry in enumerate(_sequence(changes, where))]
    for at, entry in enumerate(entries):
        _require(isinstance(entry.get("name"), str), f"{where}[{at}]", "has no name")
        for key in entry.keys() & {"needs", "opens"}:
            _sequence(entry[key], f"{where}[{entry['name']}].{key}")
    _no_repeats([entry["name"] for entry in entries], where)
    if not base:
        return entries
    merged = [dict(library) for library in base]
    for entry in entries:
        names, name = [library["name"] for library in merged], entry["name"]
        old = entry.pop("replaces", name)
        if old in names:
            merged[names.index(old)].update(entry)
            for library in merged:
                for key in library.keys() & {"needs", "opens"}:
                    library[key] = [name if other == old else other for other in library[key]]
        else:
            _require(old == name, f"{where}[{name}]", f"replaces {old!r}, which is not listed")
            users = (at for at, library in enumerate(merged) if name in library.get("needs", ()))
            merged.insert(next(users, len(merged)), entry)
    return merged


def _fields(record: Any, entry: Any, where: str, **parsed: Any) -> dict[str, Any]:
    """Validate an entry, and return it as keyword arguments for a NamedTuple.

    A field must have the type of its default, or be a string if it has no default. The fields in `parsed`
    have been validated already.
    """
    values: dict[str, Any] = {}
    for key, value in _mapping(entry, where).items():
        if key not in record._fields:
            raise CatalogError(f"{where}: unknown key {key!r}; the keys are {', '.join(record._fields)}")
        default, here = record._field_defaults.get(key, ""), f"{where}.{key}"
        if key in parsed:
            _require(key != "name", here, "is given by the entry's key, so leave it out")
        elif isinstance(default, bool):
            _require(str(value).lower() in ("true", "false"), here, "must be true or false")
            values[key] = str(value).lower() == "true"
        elif isinstance(default, tuple):
            values[key] = items = tuple(_sequence(value, here))
            _require(all(item and isinstance(item, str) for item in items), here, "must be a list of names")
            _no_repeats(list(items), here)
        else:
            _require(isinstance(value, str), here, "must be a string")
            if key in _CHOICES and value not in _CHOICES[key]:
                raise CatalogError(f"{here}: {value!r} is not one of {', '.join(_CHOICES[key])}")
            values[key] = value
    values.update(parsed)
    for key in record._fields[: -len(record._field_defaults)]:
        _require(values.get(key), f"{where}.{key}", "is missing or empty")
    return values


def _check_folders(folders: Iterable[str], where: str, start: str = "") -> None:
    """Reject a path that leaves its root folder, other than through the prefix `start`."""
    for folder in filter(None, folders):
        rest = "." if folder == start.rstrip("/") else folder.removeprefix(start)
        is_safe = _FOLDER.fullmatch(rest) and ".." not in rest.split("/")
        _require(is_safe, where, f"{folder!r} must be a plain relative path that stays inside its root")


def _versions(entries: Any, where: str) -> dict[str, dict[str, str]]:
    """Sort a runtime's versions, and give each the minimums that it inherits from older ones."""
    entries = _mapping(entries, f"{where}.versions")
    for version in entries:
        _require(_MAJOR_MINOR.fullmatch(version), f"{where}.versions", f"{version!r} is not of the form X.Y")
    versions: dict[str, dict[str, str]] = {}
    inherited: dict[str, str] = {}
    for version in sorted(entries, key=version_key):
        here = f"{where}.versions.{version}"
        for name, lowest in _mapping(entries[version], here).items():
            is_valid = isinstance(lowest, str) and _MAJOR_MINOR.fullmatch(lowest)
            _require(is_valid, f"{here}.{name}", f"{lowest!r} is not a string of the form X.Y")
        versions[version] = inherited = {**inherited, **entries[version]}
    return versions


def _data(entry: Any, where: str) -> Data:
    data = Data(**_fields(Data, entry, where))
    _check_folders([data.source], f"{where}.source", start="/")
    _check_folders([data.destination], f"{where}.destination", start="../")
    return data


def _library(entry: Mapping[str, Any], where: str) -> Library:
    where = f"{where}[{entry['name']}]"
    listed = _sequence(entry.get("data", ()), f"{where}.data")
    data = tuple(_data(item, f"{where}.data[{at}]") for at, item in enumerate(listed))
    by_version = _mapping(entry.get("sonames", {}), f"{where}.sonames")
    for version, soname in by_version.items():
        is_valid = _MAJOR_MINOR.fullmatch(version) and isinstance(soname, str)
        _require(is_valid, f"{where}.sonames", "must give a soname for each version of the form X.Y")
    sonames = tuple(sorted(by_version.items(), key=lambda item: version_key(item[0])))
    library = Library(**_fields(Library, entry, where, data=data, sonames=sonames))
    for name in filter(
        None, (library.name, library.alias, library.soname, *library.opens, *by_version.values())
    ):
        _require(_FILE_NAME.fullmatch(name) and ".so" in name, where, f"{name!r} is not a bare .so file name")
    _require(
        library.role != "preload" or "*" not in library.name,
        where,
        "a preloaded library's name cannot be a pattern",
    )
    for version in filter(None, (library.since, library.until)):
        _require(_MAJOR_MINOR.fullmatch(version), where, f"{version!r} is not of the form X.Y")
    if library.since and library.until:
        _require(
            version_key(library.since) <= version_key(library.until), where, "`since` is later than `until`"
        )
    _require(bool(library.distribution) == bool(library.folder), where, "give both distribution and folder")
    _require(
        library.role != "driver" or not library.distribution, where, "a driver cannot have a distribution"
    )
    _check_folders([library.folder], f"{where}.folder", start=_PREFIX_LIB)
    return library


def _distribution(name: str, entry: Any, where: str) -> Distribution:
    distribution = Distribution(**_fields(Distribution, entry, where, name=name))
    _require(_NAME.fullmatch(name), where, "must be a normalized name: lower case, with hyphens")
    _require(distribution.via or not distribution.require_via, where, "`require_via` needs `via`")
    _check_folders(distribution.extra_folders, f"{where}.extra_folders", start=_PREFIX_LIB)
    return distribution


def _runtime(name: str, entry: Mapping[str, Any]) -> Runtime:
    where = f"runtimes.{name}"
    _require(_NAME.fullmatch(name), where, "must be a name in lower case")
    parsed: dict[str, Any] = {
        key: tuple(_library(item, f"{where}.{key}") for item in entry[key])
        for key in ("libraries", "os_libraries")
    }
    parsed["versions"] = _versions(entry["versions"], where)
    parsed["distributions"] = {
        key: _distribution(key, item, f"{where}.distributions.{key}")
        for key, item in entry["distributions"].items()
    }
    runtime = Runtime(**_fields(Runtime, entry, where, name=name, **parsed))
    try:
        has_groups = not runtime.label or {"major", "minor"} <= set(re.compile(runtime.label).groupindex)
    except re.error as problem:
        raise CatalogError(f"{where}.label: {problem}") from None
    _require(
        has_groups, f"{where}.label", "must be a regular expression with the named groups major and minor"
    )
    _check_folders((*runtime.home_folders, runtime.version_file), where)
    for version, minimums in runtime.versions.items():
        for unknown in minimums.keys() - runtime.distributions.keys():
            raise CatalogError(f"{where}.versions.{version}: {unknown} is not under distributions")
    _check_references(runtime, where)
    return runtime


def _check_references(runtime: Runtime, where: str) -> None:
    """Check that the libraries and distributions that a library names are listed, in load order."""
    libraries = (*runtime.os_libraries, *runtime.libraries)
    _no_repeats([library.name for library in libraries], f"{where}.libraries")
    roles = {library.name: library.role for library in libraries}
    earlier = set()
    for library in libraries:
        here, stem = f"{where}.libraries[{library.name}]", library.name
        while stem := stem.rpartition(".")[0]:
            _require(stem not in roles, here, f"is covered already by {stem}")
        if library.distribution and library.distribution not in runtime.distributions:
            raise CatalogError(f"{here}: {library.distribution} is not under distributions")
        for needed in library.needs:
            _require(needed in roles, here, f"needs {needed}, which is not listed")
            if library.role == roles[needed] == "preload":
                _require(needed in earlier, here, f"needs {needed}, which must be listed before it")
        earlier.add(library.name)


def _check_drivers(catalog: Catalog) -> None:
    """Reject a library that is a driver in one runtime and is shipped by another."""
    listed = [(r.name, lib) for r in catalog.runtimes.values() for lib in (*r.libraries, *r.os_libraries)]
    drivers = {library.name: library for _, library in listed if library.role == "driver"}
    starts = tuple(name.partition("*")[0] for name in drivers)
    for name, library in listed:
        if library.role != "driver" and library.name.startswith(starts):
            for driver in drivers.values():
                problem = f"is also a driver ({driver.name}), and a driver is never shipped"
                _require(
                    not driver.matches(library.name), f"runtimes.{name}.libraries[{library.name}]", problem
                )
