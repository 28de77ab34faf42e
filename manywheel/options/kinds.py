"""The kinds of value that an option can have: text, a switch, a number, a list and so on.

A kind parses a value from a flag, a variable, an API keyword or the config, and describes it for the
config's JSON Schema, the API's type hints and the documentation. Each parser function in this module
takes the text that the user typed, and returns the value or raises BadValue.
"""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.errors import InputError
from manywheel.text import parse_size, size_text

if TYPE_CHECKING:
    from manywheel.options.yaml_fields import Field


Schema = dict[str, Any]
Parser = Callable[[str], Any]

# An editor reads 3.10 as a number and `yes` as a boolean, where manywheel reads the text as typed.
TEXT_SCHEMA: Schema = {"type": ["string", "number", "boolean"]}
NUMBER_SCHEMA: Schema = {"type": ["number", "string"]}
SWITCH_SCHEMA: Schema = {"type": ["boolean", "string"]}
LIST_SCHEMA: Schema = {"$ref": "#/definitions/list"}

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LARGEST_INTEGER = 10**18


def one_or_more(item: Schema) -> Schema:
    """Return the schema of a list that may also be written as its one item."""
    return {"anyOf": [item, {"type": ["array", "null"], "items": item}]}


def mapping_of(value: Schema) -> Schema:
    """Return the schema of a mapping whose keys the user chooses."""
    return {"type": ["object", "null"], "additionalProperties": value}


class Kind:
    """Parses and describes an option's value. This base class takes one string; subclasses take the rest."""

    description = "text"
    schema = TEXT_SCHEMA
    action = "store"  # the argparse action
    annotation = "str"  # the type hint of the API keyword
    keyword_types: tuple[type, ...] = (str,)

    def __init__(self, metavar: str = "", parse: Parser = str, *, in_config: Parser | None = None) -> None:
        """`parse` validates one value. `in_config`, if given, is used instead for values from the config."""
        self.metavar = metavar
        self.parse = parse
        self.parse_in_config = in_config or parse

    def from_flag(self, given: Any) -> Any:
        """Parse what argparse collected, or a variable's text. A result of None counts as not given."""
        return self.parse(given)

    def keyword_as_flag(self, value: Any) -> Any:
        """Turn an API keyword's value into what argparse would have collected, or raise TypeError."""
        if not isinstance(value, self.keyword_types):
            raise TypeError(value)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def from_yaml(self, field: Field) -> Any:
        """Parse a config value into plain data. A mistake is recorded with its line."""
        return field.value(self.parse_in_config)

    def from_config(self, value: Any) -> Any:
        """Turn the plain data that a config holds into the option's value."""
        return value


class Switch(Kind):
    """A flag that takes no value, and true or false in the config."""

    description = "true or false"
    schema = SWITCH_SCHEMA
    action = "store_true"
    annotation = "bool"
    keyword_types = (bool,)

    def __init__(self) -> None:
        super().__init__(parse=bool, in_config=boolean)


class Integer(Kind):
    """A whole number."""

    description = "whole number"
    schema = NUMBER_SCHEMA
    annotation = "int"
    keyword_types: tuple[type, ...] = (int,)

    def keyword_as_flag(self, value: Any) -> str:
        """Turn the number into the text that a flag would hold."""
        return str(+super().keyword_as_flag(value))  # the plus turns True into 1


class Number(Integer):
    """A number that may have a fraction."""

    description = "number"
    annotation = "float"
    keyword_types = (int, float)


class Choice(Kind):
    """One of a fixed set of words, matched case-insensitively."""

    def __init__(self, *choices: str) -> None:
        super().__init__("|".join(choices), self._choose)
        self._choices = choices
        self.description = f"{', '.join(choices[:-1])} or {choices[-1]}"
        self.schema = {**TEXT_SCHEMA, "examples": list(choices)}
        self.annotation = f"Literal[{', '.join(map(repr, choices))}]".replace("'", '"')

    def _choose(self, text: str) -> str:
        if text.lower() not in self._choices:
            fix = did_you_mean(text.lower(), self._choices)
            raise BadValue(f"must be {self.description}, not `{text}`", fix)
        return text.lower()


class PathText(Kind):
    """The name of a file, a folder or a program, kept as text."""

    annotation = "StrPath"
    keyword_types = (str, os.PathLike)


class PathValue(PathText):
    """The name of a file or a folder, as a Path."""

    def __init__(self, metavar: str) -> None:
        super().__init__(metavar, Path, in_config=str)

    def from_config(self, value: str) -> Path:
        """Turn the config's string into a Path. The config keeps the string, for workflow templates."""
        return Path(value)


class Texts(Kind):
    """A list: the flag may be repeated, and the config takes one value or several."""

    description = "list"
    schema = LIST_SCHEMA
    action = "append"
    annotation = "Words"

    def from_flag(self, given: str | Iterable[str]) -> tuple[Any, ...]:
        """Parse each use of the flag."""
        texts = [given] if isinstance(given, str) else given
        return tuple(self.parse(item) for text in texts for item in self._split_flag(text))

    def keyword_as_flag(self, value: Any) -> list[str]:
        """Turn one value, or an iterable of values, into a list of strings."""
        is_several = isinstance(value, Iterable) and not isinstance(value, str)
        return list(map(super().keyword_as_flag, value if is_several else [value]))

    def from_yaml(self, field: Field) -> tuple[Any, ...]:
        """Parse each item of the list."""

        def parse_item(text: str) -> list[Any]:
            return [self.parse_in_config(part) for part in self._split_config(text)]

        return tuple(value for item in field.items() for value in item.value(parse_item) or ())

    def _split_flag(self, text: str) -> list[str]:
        return [text]

    def _split_config(self, text: str) -> list[str]:
        return self._split_flag(text)


class Names(Texts):
    """A list of names or globs. They never hold a comma, so the config may also write `a, b`."""

    def _split_config(self, text: str) -> list[str]:
        return [part.strip() for part in text.split(",") if part.strip()]


class Paths(Texts):
    """A list of files or folders."""

    annotation = "Paths"
    keyword_types = (str, os.PathLike)


class SearchPath(Paths):
    """Folders that are separated by colons, as in LD_LIBRARY_PATH."""

    action = "store"

    def _split_flag(self, text: str) -> list[str]:
        return [folder for folder in text.split(":") if folder]


class GpuList(Texts):
    """GPU architectures, which may be typed as in TORCH_CUDA_ARCH_LIST."""

    def from_yaml(self, field: Field) -> tuple[str, ...]:
        """Parse the list, and refuse one that is empty or repeats a GPU."""
        return field.words(self.parse)

    def _split_flag(self, text: str) -> list[str]:
        return split_words(text)


class FindingPatterns(Texts):
    """A list of findings to ignore, each as CODE or CODE:GLOB. The config may also map a CODE to globs."""

    schema = one_or_more({"anyOf": [TEXT_SCHEMA, mapping_of(LIST_SCHEMA)]})

    def from_yaml(self, field: Field) -> tuple[str, ...]:
        """Parse each entry into the form that the flag takes."""
        patterns: list[str] = []
        for item in field.items():
            if not isinstance(plain := item.plain(), dict):
                patterns += super().from_yaml(item)
                continue
            for key, globs in item.mapping([key.lower().replace("-", "_") for key in plain]).items():
                try:
                    code = self.parse(key.replace("_", "-"))
                except BadValue as problem:
                    item.refuse(str(problem), problem.fix)
                else:
                    patterns += [f"{code}:{glob}" for glob in globs.texts() or [""]]
        return tuple(patterns)


class ConfigSettings(Kind):
    """PEP 517 config settings: each key has a string or a list. Only the config can give them."""

    description = "mapping"
    schema = mapping_of(LIST_SCHEMA)

    def from_yaml(self, field: Field) -> dict[str, str | list[str]]:
        """Read each value exactly as typed."""
        return {
            key: value.verbatim() if value.is_scalar else [item.verbatim() for item in value.items()]
            for key, value in field.named().items()
        }


class OneOrEach(Kind):
    """One value, or a mapping from names to values. Only the config can give it."""

    description = "text, or a mapping"
    schema = {"anyOf": [TEXT_SCHEMA, mapping_of(TEXT_SCHEMA)]}  # noqa: RUF012

    def __init__(self, one: Parser, each: Parser) -> None:
        super().__init__(parse=one)
        self._each = each

    def from_yaml(self, field: Field) -> Any:
        """Parse the value, or each value of the mapping."""
        if field.is_scalar:
            return field.value(self.parse)
        return {key: value.value(self._each) for key, value in field.named().items()}


def unless_empty(text: str) -> str | None:
    """Treat an empty flag as not given, since scripts pass `--url "$URL"` even when URL is unset."""
    return text or None


class BadValue(Exception):
    """A value is not valid. The caller adds where it came from."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix


def suggest(word: str, known: Collection[str]) -> str:
    """Return the fix for an unknown word: the closest known word, or else all of them."""
    return did_you_mean(word, known) or f"use one of: {', '.join(known)}"


def did_you_mean(word: str, known: Collection[str]) -> str:
    """Return a question that names the closest known word, or "" if none is close."""
    import difflib

    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.7 if len(word) < 4 else 0.6)
    return f"did you mean `{nearest[0]}`?" if nearest else ""


def boolean(text: str) -> bool:
    """Parse true or false, or YAML's other words for them."""
    if text.lower() not in _BOOLEANS:
        raise BadValue(f"`{text}` is neither true nor false")
    return _BOOLEANS[text.lower()]


def integer(text: str, least: int = -_LARGEST_INTEGER, most: int = _LARGEST_INTEGER) -> int:
    """Parse a whole number within these bounds."""
    try:
        value = int(text)
    except ValueError:
        raise BadValue(f"`{text}` is not a whole number") from None
    if value < least:
        raise BadValue(f"must be at least {least}, not {text}")
    if value > most:
        raise BadValue(f"must be at most {most}, not {text}")
    return value


def positive(text: str) -> int:
    """Parse a whole number from 1 up."""
    return integer(text, least=1)


def duration(text: str, unit: str, most: float = math.inf) -> float:
    """Parse a number of seconds or days that is above 0."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and value > 0):
        raise BadValue(f"`{text}` is not a number of {unit} above 0")
    if value > most:
        raise BadValue(f"must be at most {most} {unit}, not {text}")
    return value


def size(text: str, least: int = 0) -> str:
    """Validate a size such as 850MB. It stays text, so that messages can repeat it."""
    found, fix = parse_size(text), "write a number and a unit, such as 850MB"
    if found is None:
        raise BadValue(f"`{text}` is not a size", fix)
    if found < least:
        raise BadValue(f"`{text}` is only {size_text(found)}, and the least is {size_text(least)}", fix)
    return text


def requirement(text: str) -> str:
    """Validate a PEP 508 requirement."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except (InvalidRequirement, RecursionError, SyntaxError) as problem:
        raise BadValue(f"`{text}` is not a requirement: {str(problem).splitlines()[0]}") from None
    return text


def distribution_name(text: str) -> str:
    """Validate the name of a distribution."""
    if not re.fullmatch(r"[a-z0-9]([\w.-]*[a-z0-9])?", text, re.ASCII | re.IGNORECASE):
        raise BadValue(f"`{text}` is not a distribution name", "use the name in the project's pyproject.toml")
    return text


def path_in_repository(text: str) -> str:
    """Normalize a path that must stay inside the repository."""
    folder = posixpath.normpath(text.replace("\\", "/"))
    if re.fullmatch(r"(/|~|[a-zA-Z]:/).*|\.\.(/.*)?", folder):
        raise BadValue(f"`{text}` is outside the repository", "give a path relative to the repository's root")
    return folder


def git_name(text: str) -> str:
    """Validate the name of a git remote or ref."""
    if text.startswith("-") or " " in text:
        raise BadValue(f"`{text}` is not a valid name for a git remote or ref")
    return text


def image_name(text: str) -> str | None:
    """Validate the name of a container image, or `none`. An empty flag counts as not given."""
    if text and not re.fullmatch(r"[a-z0-9][\w./:@-]*", text, re.ASCII | re.IGNORECASE):
        raise BadValue(f"`{text}` is not a container image", "write NAME:TAG; for no container, write `none`")
    return text.lower() if text.lower() == "none" else text or None


def cuda_arch(text: str) -> str:
    """Parse one NVIDIA compute capability, so that sm_80 becomes 8.0."""
    from manywheel.gpucode.architectures import parse_cuda_archs

    return _gpu(parse_cuda_archs, text)


def rocm_arch(text: str) -> str:
    """Parse one AMD GPU target, such as gfx942."""
    from manywheel.gpucode.architectures import parse_rocm_archs

    return _gpu(parse_rocm_archs, text)


def split_words(text: str) -> list[str]:
    """Split a list that is typed as `a, b`, `a;b` or `a b`."""
    return re.findall(r"[^,;\s]+", text)


SWITCH = Switch()
GLOBS = Names("GLOB")
IMAGE = Kind("IMAGE", image_name)
SIZE = Kind("SIZE", size)
MEMORY = Kind("SIZE", partial(size, least=100_000_000))  # anything less is a number that lacks its unit
SECONDS = Number("SECONDS", partial(duration, unit="seconds"))
REQUIREMENTS = Texts("SPEC", requirement)
CUDA_ARCHS = GpuList("LIST", cuda_arch)
ROCM_ARCHS = GpuList("LIST", rocm_arch)
PTX_MODE = Choice("auto", "keep", "strip")
CHANNEL = Choice("nightly", "test", "release")


def _gpu(parse: Callable[[str], Sequence[object]], text: str) -> str:
    try:
        return str(parse(text)[0])
    except InputError as problem:
        raise BadValue(problem.findings[0].cause, problem.findings[0].fix) from None


def torch_version(text: str) -> str:
    """Parse a torch version, so that torch==2.14.* becomes 2.14. It may be a candidate, or `nightly`."""
    start, word = r"(?a)(?:torch[-=]*|v)?", text.lower()
    if word == "nightly":
        return word
    if candidate := re.fullmatch(start + r"([1-9]\.\d\d?)(\.\d\d?)?[-.]?rc\.?([1-9]\d?)", word):
        return f"{candidate[1]}{candidate[2] or '.0'}rc{candidate[3]}"
    if found := re.fullmatch(start + r"([1-9]\.(?:0|[1-9]\d?)(?:\.\d{1,2})?)(?:\.[*x])?", word):
        return found[1]
    fix = "write one such as 2.14, 2.14.1, 2.15.0rc1 or `nightly`; the config's `torch` also takes `newest 3`"
    raise BadValue(f"`{text}` is not a torch version", fix)
