"""Parse the config's own values, such as Python versions and accelerators, into one canonical spelling.

Each function takes text as people type it, and raises BadValue if it is not valid.
"""

from __future__ import annotations

import re

from manywheel.catalog import lanes
from manywheel.catalog.variants import LABEL_FIELDS
from manywheel.config.model import NO_LABEL, ON_THE_RUNNER
from manywheel.options.kinds import BadValue, boolean, suggest

_OLDEST_PYTHON_MINOR = 8
_CRON_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(7))


def install_from(text: str) -> str:
    """Validate the path or URL that the workflows install manywheel from."""
    if not _match(r"\.{0,2}/.*|\.(\[.*\])?|(manywheel(\[.*\])? *@ *)?[a-z][a-z0-9+]*://.+", text):
        raise BadValue(
            f"`{text}` is neither a path nor a URL, "
            "and the package called manywheel on PyPI is not this project",
            "give a path that starts with ./ or a URL such as git+https://HOST/manywheel@COMMIT",
        )
    return text


def python(text: str) -> str:
    """Parse a Python version, so that cp312 becomes 3.12."""
    found = _match(r"(?:cp|py|python|cpython-?)?3[._]?([1-9]\d?)(t?)", text)
    if not found or int(found[1]) < _OLDEST_PYTHON_MINOR:
        raise BadValue(
            f"`{text}` is not a supported Python version",
            "use Python 3.8 or later, written as in 3.10, 3.14t or cp312",
        )
    return f"3.{found[1]}{found[2].lower()}"


def abi3(text: str) -> bool | str:
    """Parse `abi3`: true, false, or the first Python version that uses the stable ABI."""
    if not any(character.isdigit() for character in text):
        return boolean(text)
    if (version := python(text)).endswith("t"):
        raise BadValue("a free-threaded Python has no stable ABI", f"write {version.rstrip('t')}")
    return version


def label(text: str) -> str:
    """Validate the template of a local version label, or `none`."""
    if text.lower() in (NO_LABEL, "false"):
        return NO_LABEL
    template = text.removeprefix("+")
    for name in re.findall(r"\{(.*?)\}", template):
        if name not in LABEL_FIELDS:
            raise BadValue(f"unknown placeholder {{{name}}}", suggest(name, LABEL_FIELDS))
    if not _match(r"[a-z0-9]+([._-][a-z0-9]+)*", re.sub(r"\{\w+\}", "x", template)):
        fix = 'use letters, digits, dots and placeholders, as in "pt{torch}{accelerator}"; or write `none`'
        raise BadValue(f"`{text}` is not a local version label", fix)
    return re.sub(r"[-_](?![a-z]*\})", ".", template.lower())  # as installers normalize it


def architecture(text: str) -> str:
    """Parse a CPU architecture, so that arm64 becomes aarch64."""
    known = lanes.load().architectures
    for entry in known.values():
        if text.lower() in (entry.name, *entry.aliases):
            return entry.name
    raise BadValue(f"unknown CPU architecture `{text}`", suggest(text.lower(), known))


def accelerator(text: str) -> tuple[str, str]:
    """Parse an accelerator into its name and version. Only a variant such as cu130 has a version."""
    known = lanes.load().accelerators
    found = _match(r"([a-z]+)[ -]?(\d.*)?", text)
    for entry in known.values():
        if found and found[1].lower() in (entry.name, *entry.aliases):
            return entry.name, version(found[2], entry) if found[2] else ""
    raise BadValue(f"unknown accelerator `{text}`", suggest(text.lower(), known))


def version(text: str, entry: lanes.Accelerator) -> str:
    """Parse a version of this accelerator's toolkit, so that cu130 becomes 13.0, and cu13 becomes 13."""
    if not entry.versioned:
        raise BadValue(f"{entry.name} has no versions", "leave the version out")
    prefix = f"(?:{'|'.join((entry.name, *entry.aliases, 'v'))})?-?"
    if (found := _match(prefix + r"(\d+)", text)) and found[1] in entry.majors:
        return found[1]
    found = _match(prefix + r"([1-9]\d?)\.(0|[1-9]\d?)", text)
    if not found and "." not in entry.variant:
        found = _match(prefix + r"([1-9]\d)(0|[1-9]\d?)", text)
    if not found:
        fix = f"write MAJOR.MINOR; the catalog has {', '.join([*entry.toolkits, *entry.majors])}"
        raise BadValue(f"`{text}` is not a {entry.name} version", fix)
    return f"{found[1]}.{found[2]}"


def image(text: str) -> str:
    """Validate the name of a container image, or `none`."""
    if text.lower() == ON_THE_RUNNER:
        return ON_THE_RUNNER
    if not _match(r"[a-z0-9][\w./:@-]*", re.sub(r"\{(arch|version)\}", "x", text)):
        fix = "write NAME:TAG, which may contain {arch} and {version}; for no container, write `none`"
        raise BadValue(f"`{text}` is not a container image", fix)
    return text


def plat(text: str) -> str:
    """Parse a target's `plat`: a manylinux tag, `linux` or `auto`. The CPU architecture is optional."""
    suffix = "|".join(lanes.load().architectures)
    if not _match(rf"auto|(linux|manylinux(2014|_\d+_\d+))(_({suffix}))?", text):
        raise BadValue(
            f"`{text}` is not a platform tag that the matrix supports",
            "write a manylinux tag such as manylinux_2_28, or auto",
        )
    return text.lower()


def schedule(text: str) -> str:
    """Parse a time of day in UTC, or a cron line, into a cron line."""
    if found := _match(r"([01]?\d|2[0-3]):([0-5]\d)(?: *UTC)?", text):
        return f"{int(found[2])} {int(found[1])} * * *"
    fields = text.split()
    if len(fields) == len(_CRON_RANGES) and all(map(_is_cron_field, fields, _CRON_RANGES)):
        return " ".join(fields)
    raise BadValue(
        f"`{text}` is not a schedule",
        'write a time in UTC, such as 07:30, or a cron line, such as "30 7 * * 1-5"',
    )


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)


def _is_cron_field(text: str, allowed: range) -> bool:
    item = r"(\*|\d\d?(-\d\d?)?|[a-z]{3}(-[a-z]{3})?)(/\d\d?)?"
    numbers = re.findall(r"(?<![/\d])\d+", text)
    return bool(_match(f"{item}(,{item})*", text)) and all(int(number) in allowed for number in numbers)
