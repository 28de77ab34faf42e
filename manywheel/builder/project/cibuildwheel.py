"""Translate a project's cibuildwheel settings for manylinux into lines of manywheel's config."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from manywheel.builder.project.draft import ITEM, Line, note, section
from manywheel.builder.project.files import PYPROJECT, Place, ProjectFiles, strings, table
from manywheel.builder.project.testsuite import copying, dependency_group
from manywheel.catalog import lanes, runtimes
from manywheel.catalog.variants import TORCH
from manywheel.config import values
from manywheel.deps.names import is_gpu_runtime
from manywheel.deps.policy import Platform
from manywheel.matrix.lanes import glibc_minor
from manywheel.options.kinds import BadValue
from manywheel.wheel.scan import parse_requirement

OWN_FILES = ("cibuildwheel.toml", ".cibuildwheel.toml")
USUAL_ARCHITECTURES = ("x86_64", "aarch64")
_PY_API = "wheel.py-api"
_TABLES = ("environment", "config-settings")
_TRANSLATED = re.compile(
    r"environment|config-settings|before-\w+|test-(?!skip).*|manylinux-(x86_64|aarch64)-image"
)
_INSTALLS_A_CHECKER = re.compile(r"(python3? -m |uv )?pip3? install( +(-U|abi3audit|auditwheel|twine)\S*)+")
_MOST_PATTERNS = 1000  # that the braces of one selector may expand to


class Cibuildwheel:
    """The settings that apply to manylinux builds. All of its answers are empty for a project with none."""

    def __init__(self, files: ProjectFiles, source: str) -> None:
        self._files, self._source = files, source
        self._file = next(filter(files.has, OWN_FILES), PYPROJECT)
        self._top = table(files.toml(self._file), "tool", "cibuildwheel")
        self._settings: dict[str, Any] = {}
        self._places: dict[str, Place] = {}
        self._for_some: list[tuple[dict[str, Any], int]] = []  # overrides of some builds, with their index
        self._apply(self._top, "")
        self._apply(table(self._top, "linux"), "linux")

    def architectures(self) -> list[str]:
        """Return the CPU architectures in `archs` that manywheel builds, or [] if it is not set."""
        listed, known = _words(self._settings.get("archs")), lanes.load().architectures
        usual = USUAL_ARCHITECTURES if any(word.startswith(("auto", "native")) for word in listed) else ()
        return [arch for arch in known if arch in (*listed, *usual) or "all" in listed]

    def builds(self, python: str, arch: str) -> bool:
        """Tell whether `build` and `skip` select a wheel. A free-threaded Python has to be named."""
        wanted = self._settings.get("build", "*")
        if python.endswith("t") and not re.search(r"[\d*?}\]]t\b", " ".join(_words(wanted))):
            return False
        return _selects(wanted, python, arch) and not _selects(self._settings.get("skip"), python, arch)

    def apply_overrides(self, pythons: Sequence[str], architectures: Sequence[str]) -> None:
        """Merge the overrides that apply to every one of these builds, and keep those that apply to some."""
        overrides = self._top.get("overrides")
        for index, override in enumerate(overrides if isinstance(overrides, list) else ()):
            selector = table(override).get("select")
            selected = [_selects(selector, python, arch) for python in pythons for arch in architectures]
            if all(selected):
                self._apply(override, "overrides", index)
            elif any(selected):
                self._for_some.append((override, index))
                settings = _mapping(override.get("config-settings"))
                # An abi3 wheel serves the later Pythons too, and the earlier ones ignore the tag.
                if _PY_API in settings and all(
                    any(_selects(selector, python, arch) for python in pythons) for arch in architectures
                ):
                    merged = _mapping(self._settings.get("config-settings")) | {_PY_API: settings[_PY_API]}
                    self._settings["config-settings"] = merged
                    self._places[_PY_API] = self._place("config-settings", "overrides", index)

    def py_api(self) -> tuple[str, Place] | None:
        """Return the tag, such as cp312, that is passed to the build backend, and where that is written."""
        settings = _mapping(self._settings.get("config-settings"))
        found = re.search(r"py-limited-api=(cp3\d+)", str(settings))
        tag = found[1] if found else str(settings.get(_PY_API))
        if not re.fullmatch(r"cp3\d+|py[\d.py]+", tag):
            return None
        return tag, self._places.get(_PY_API) or self._places["config-settings"]

    def variables(self) -> dict[str, str]:
        """Return the variables of `environment`, as they are written."""
        listed = _mapping(self._settings.get("environment"))
        named = {
            name: value for name, value in listed.items() if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        }
        return {name: str(value) for name, value in named.items() if "\0" not in str(value)}

    def place_of(self, key: str) -> Place:
        """Return where a setting that applies is written."""
        return self._places.get(key, Place(self._file))

    def config_settings(self) -> list[Line]:
        """Return `build.config_settings`."""
        settings = _mapping(self._settings.get("config-settings"))
        place = self._places.get("config-settings") or self._places.get(_PY_API)
        return [Line("config_settings", settings, f"from {place}")] if settings else []

    def hooks(self) -> list[Line]:
        """Return the lines of `hooks`."""
        before_build = [*self._commands("before-all"), *self._commands("before-build")]
        return [
            *section("before_build", before_build),
            *section("before_test", [*self._commands("before-test")]),
        ]

    def test(self) -> list[Line]:
        """Return the lines of `test`, or [] if there is no test command."""
        commands = [text.replace("\\\n", " ").strip() for text in strings(self._settings.get("test-command"))]
        command = " && ".join(filter(None, commands)).replace("\t", " ")
        if not command:
            return []
        place = self.place_of("test-command")
        if not command.isprintable() or "{wheel}" in command:
            return [
                note(f"{place} has a test command. Put it in `test.command`, as one line without {{wheel}}.")
            ]
        command = copying(_words(self._settings.get("test-sources")), self._in_project(command))
        groups = _words(self._settings.get("test-groups"))
        requires = [
            *_requirement_texts(self._settings.get("test-requires")),
            *(text for group in groups for text in dependency_group(self._files, group)),
        ]
        extras = [
            name for word in _words(self._settings.get("test-extras")) for name in word.split(",") if name
        ]
        lines = [*self._test_requirements(requires), *([Line("extras", extras)] if extras else [])]
        return [*lines, Line("command", command, f"from {place}")]

    def excluded(self) -> list[Line]:
        """Return `repair.exclude`, without the libraries that manywheel leaves out by itself."""
        command = " ".join(strings(self._settings.get("repair-wheel-command")))
        globs = list(dict.fromkeys(re.findall(r"--exclude[= ]+[\"']?([^\s\"'$`]+)", command)))
        system = Platform("x86_64", "glibc").policies[-1].libraries
        of_system = [glob for glob in globs if any(fnmatchcase(name, glob) for name in system)]
        rest = [glob for glob in globs if glob not in of_system and not _is_of_a_runtime(glob)]
        place = self.place_of("repair-wheel-command")
        if rest and of_system:  # such a list is a catch-all, and repair warns of each pattern that is unused
            why = f"{place} also leaves these out. Keep only those that the wheel links to."
            return [Line("exclude", rest, why, is_sure=False)]
        return [Line("exclude", rest, f"from {place}")] if rest else []

    def image(self, architectures: Sequence[str]) -> list[Line]:
        """Return a target's `plat` or `image`, if the project does not build in the usual image."""
        keys = {arch: f"manylinux-{arch}-image" for arch in architectures}
        named = {
            str(self._settings[key]).replace(arch, "{arch}"): key
            for arch, key in keys.items()
            if key in self._settings
        }
        if not named:
            return []
        (name, key), catalog = next(iter(named.items())), lanes.load()
        why = f"from {self.place_of(key)}"
        is_sure = len(named) == 1 and all(key in self._settings for key in keys.values())
        minor, usual = (glibc_minor(f"{plat}_x86_64") for plat in (name, catalog.accelerators["cpu"].plat))
        with suppress(BadValue):
            if minor is None:
                return [Line("image", values.image(name), why, is_sure)]
            if usual and minor < usual and catalog.newest_image_within(minor, "x86_64"):
                return [Line("plat", values.plat(name), why, len(named) == 1)]
            if minor != usual and (image := catalog.manylinux_images.get(str(minor))):
                return [Line("image", image, why, len(named) == 1)]
        return []

    def untranslated(self) -> list[Line]:
        """Return a comment for each override that applies to only some of the builds."""
        notes = []
        for override, index in self._for_some:
            keys = [key for key, value in override.items() if _matters(key, value)]
            if keys:
                place, selector = (
                    self._place("select", "overrides", index),
                    " ".join(_words(override["select"])),
                )
                notes.append(
                    note(f"{place} changes {', '.join(keys)} for {selector} only, which is left out here.")
                )
        return notes

    def _apply(self, layer: dict[str, Any], heading: str, index: int = 0) -> None:
        """Add one table's settings. Each replaces the earlier one, unless `inherit` says otherwise."""
        for key, value in layer.items():
            earlier, mode = self._settings.get(key), table(layer, "inherit").get(key)
            first, second = (value, earlier) if mode == "prepend" else (earlier, value)
            if earlier is None or mode not in ("append", "prepend"):
                self._settings[key] = value
            elif key in _TABLES:
                self._settings[key] = _mapping(first) | _mapping(second)
            else:
                self._settings[key] = strings(first) + strings(second)
            if _TRANSLATED.fullmatch(key) or key.startswith(("manylinux-", "repair-", "build", "skip")):
                self._places[key] = self._place(key, heading, index)

    def _place(self, key: str, heading: str, index: int) -> Place:
        """Find the line of a key, which tomllib does not report. `index` counts the overrides."""
        wanted, current, overrides = f"tool.cibuildwheel.{heading}".rstrip("."), "", -1
        for place, line in self._files.lines(self._file):
            if found := re.fullmatch(r"\s*\[\[?([\w.\- ]+)\]\]?\s*", line):
                current = found[1].strip()
                overrides += current == "tool.cibuildwheel.overrides"
            dotted = current if found else f"{current}.{line.partition('=')[0].strip()}"
            if f"{dotted}.".startswith(f"{wanted}.{key}.") and (heading != "overrides" or overrides == index):
                return place
        return Place(self._file)

    def _commands(self, key: str) -> Iterator[Line]:
        place = self.place_of(key)
        for text in strings(self._settings.get(key)):
            command = text.strip().replace("{project}", ".").replace("{package}", shlex.quote(self._source))
            if not command or "\0" in command or _INSTALLS_A_CHECKER.fullmatch(command):
                continue
            if re.search(rf"pip3? install.*\s[\"']?{TORCH}\b", command):
                why = f"{place} installs torch, which manywheel does for each version under `torch`."
                yield Line(ITEM, command, why, is_sure=False)
            elif key == "before-test" and "pip install" in command:
                why = f"{place} installs packages for the tests. List those in `test.requires` instead."
                yield Line(ITEM, command, why, is_sure=False)
            else:
                if key == "before-all":
                    yield note(
                        f"{place} runs this in a container. `run --image none` runs it on your machine."
                    )
                yield Line(ITEM, command, f"from {place}")

    def _in_project(self, command: str) -> str:
        """Respell the placeholders: cibuildwheel's {package} is the folder that manywheel calls {project}."""
        up = "" if self._source == "." else "/.." * len(self._source.split("/"))

        def respelled(found: re.Match[str]) -> str:
            is_inside = found[1] == "package" or (self._files.root / found[2].lstrip("/")).exists()
            return f"{{project}}{'' if is_inside else up}{found[2]}"

        return re.sub(r"\{(project|package)\}([\w./-]{0,200})", respelled, command)

    def _test_requirements(self, texts: list[str]) -> list[Line]:
        valid = [text for text in texts if parse_requirement(text)]
        lines = [Line("requires", valid)] if valid else []
        if others := " ".join(text for text in texts if text not in {*valid}):
            lines.append(note(f"{self.place_of('test-requires')} also installs `{others}` for the tests."))
        return lines


def _matters(key: str, value: object) -> bool:
    if key == "config-settings":
        return bool(_mapping(value).keys() - {_PY_API})
    is_checker = key.startswith("before-") and all(map(_INSTALLS_A_CHECKER.fullmatch, strings(value)))
    return bool(_TRANSLATED.fullmatch(key)) and not is_checker


def _is_of_a_runtime(glob: str) -> bool:
    """Tell whether a pattern means a library of torch, of a GPU runtime or of a GPU driver."""
    catalog = runtimes.load()
    stem = re.split(r"\*|\.so", glob)[0]
    libraries = (library for runtime in catalog.runtimes.values() for library in runtime.libraries)
    names = {library.name.partition(".so")[0] for library in libraries if not library.generic}
    return stem in names or is_gpu_runtime(f"{stem}.so", catalog)


def _words(value: object) -> list[str]:
    return [word for text in strings(value) for word in text.split()]


def _shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _requirement_texts(value: object) -> list[str]:
    """Return the items of `test-requires`, each with the file that follows it if it is `-r`."""
    items = _shell_words(value) if isinstance(value, str) else strings(value)
    return re.sub(r"(?m)^(-r|-c|-e|--[\w-]+)\n", r"\1 ", "\n".join(items)).split("\n") if items else []


def _mapping(value: object) -> dict[str, Any]:
    """Read a setting that is a table, or a string of KEY=VALUE words."""
    if isinstance(value, str):
        return dict(word.partition("=")[::2] for word in _shell_words(value))
    return {key: item for key, item in table(value).items() if not isinstance(item, dict)}


def _selects(selector: object, python: str, arch: str) -> bool:
    """Tell whether a selector, whose globs may have braces, matches a manylinux build."""
    identifier = f"cp{python.replace('.', '')}-manylinux_{arch}"
    patterns = _words(selector)
    for _ in range(_MOST_PATTERNS):
        if not patterns:
            break
        pattern = patterns.pop()
        if braces := re.search(r"\{([^{}]*)\}", pattern):
            numbers = re.fullmatch(r"(\d{1,3})\.\.(\d{1,3})", braces[1])
            choices = range(int(numbers[1]), int(numbers[2]) + 1) if numbers else braces[1].split(",")
            patterns += [
                f"{pattern[: braces.start()]}{choice}{pattern[braces.end() :]}" for choice in choices
            ]
        elif fnmatchcase(identifier, pattern):
            return True
    return False
