"""From a value as people type it to its one canonical spelling."""

from __future__ import annotations

import posixpath
import re

from manywheel.catalog import lanes
from manywheel.config.fields import BadValue, suggest
from manywheel.config.model import ON_THE_RUNNER

_PTX_MODES = ("auto", "keep", "strip")
_OLDEST_PYTHON_MINOR = 8


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)


def project(text: str) -> str:
    if not _match(r"[a-z0-9]([\w.-]*[a-z0-9])?", text):
        raise BadValue(f"`{text}` is not a distribution name", "use the name in the project's pyproject.toml")
    return text


def source(text: str) -> str:
    folder = posixpath.normpath(text.replace("\\", "/"))
    if _match(r"(/|~|[a-z]:/).*|\.\.(/.*)?", folder):
        raise BadValue(f"`{text}` is outside the repository", "give a folder relative to its root")
    return folder


def install_from(text: str) -> str:
    if not _match(r"\.{0,2}/.*|\.(\[.*\])?|(manywheel(\[.*\])? *@ *)?[a-z][a-z0-9+]*://.+", text):
        raise BadValue(
            f"`{text}` is neither a path nor a URL, and the name manywheel on PyPI is not this project",
            "give a path that starts with ./ or a URL such as git+https://HOST/manywheel@COMMIT",
        )
    return text


def python(text: str) -> str:
    found = _match(r"(?:cp|py|python|cpython-?)?3[._]?([1-9]\d?)(t?)", text)
    if not found or int(found[1]) < _OLDEST_PYTHON_MINOR:
        raise BadValue(f"`{text}` is not a supported Python version", "write it as 3.10, 3.14t or cp312")
    return f"3.{found[1]}{found[2].lower()}"


def architecture(text: str) -> str:
    known = lanes.load().architectures
    for entry in known.values():
        if text.lower() in (entry.name, *entry.aliases):
            return entry.name
    raise BadValue(f"unknown CPU architecture `{text}`", suggest(text.lower(), known))


def accelerator(text: str) -> tuple[str, str]:
    """The name, and the version if the text is a variant such as cu130."""
    known = lanes.load().accelerators
    found = _match(r"([a-z]+)[ -]?(\d.*)?", text)
    for entry in known.values():
        if found and found[1].lower() in (entry.name, *entry.aliases):
            return entry.name, version(found[2], entry) if found[2] else ""
    raise BadValue(f"unknown accelerator `{text}`", suggest(text.lower(), known))


def version(text: str, entry: lanes.Accelerator) -> str:
    if not entry.versioned:
        raise BadValue(f"{entry.name} has no versions", "leave the version out")
    prefix = f"(?:{'|'.join((entry.name, *entry.aliases, 'v'))})?-?"
    found = _match(prefix + r"([1-9]\d?)\.(0|[1-9]\d?)", text)
    if not found and "." not in entry.variant:
        found = _match(prefix + r"([1-9]\d)(0|[1-9]\d?)", text)
    if not found:
        fix = f"write MAJOR.MINOR; the catalog has {', '.join(entry.toolkits)}"
        raise BadValue(f"`{text}` is not a {entry.name} version", fix)
    return f"{found[1]}.{found[2]}"


def cuda_arch(text: str) -> str:
    found = _match(r"(?:sm_?)?([1-9]\d?)\.?(\d[af]?)(\+ptx)?", text)
    # Without this, a bare 12 would be read as compute capability 1.2.
    if not found or int(found[1]) < 3:
        raise BadValue(f"`{text}` is not a compute capability", "write it as 8.0, 9.0a or 12.0+PTX")
    return f"{found[1]}.{found[2].lower()}{'+PTX' if found[3] else ''}"


def rocm_arch(text: str) -> str:
    if not _match(r"gfx([0-9a-f]{3,4}|\d+(-\d+)?-generic)(:[a-z]+[+-])*", text):
        raise BadValue(f"`{text}` is not an AMD GPU target", "write it as gfx90a or gfx1100")
    return text.lower()


def ptx(text: str) -> str:
    if text.lower() not in _PTX_MODES:
        raise BadValue(f"unknown mode `{text}`", suggest(text.lower(), _PTX_MODES))
    return text.lower()


def image(text: str) -> str:
    if text.lower() == ON_THE_RUNNER:
        return ON_THE_RUNNER
    if not _match(r"[a-z0-9][\w./:@-]*", re.sub(r"\{(arch|version)\}", "x", text)):
        fix = "write NAME:TAG, in which {arch} and {version} are filled in, or `none`"
        raise BadValue(f"`{text}` is not a container image", fix)
    return text


def plat(text: str) -> str:
    suffix = "|".join(lanes.load().architectures)
    if not _match(rf"auto|(linux|manylinux(2014|_\d+_\d+))(_({suffix}))?", text):
        raise BadValue(f"`{text}` is not a platform that a lane can build", "write manylinux_2_28 or auto")
    return text.lower()
