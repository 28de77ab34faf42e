"""Work out the values of the simple Python expressions with which a setup.py reads its switches."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from manywheel.builder.project.trace import LONGEST_VALUE, UNKNOWN, Scenario, Value, toolkit_version

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_TEXT_METHODS = ("lower", "upper", "casefold", "strip", "split", "startswith", "endswith", "isdigit")
_FUNCTIONS: dict[str, Callable[[Any], object]] = {
    "bool": bool,
    "int": int,
    "str": str,
    "len": len,
    "any": any,
    "all": all,
    **dict.fromkeys(("set", "list", "tuple", "sorted"), tuple),
    **dict.fromkeys(("Version", "parse", "LooseVersion"), lambda text: tuple(map(int, text.split(".")))),
    "strtobool": lambda text: text.lower() in ("y", "yes", "t", "true", "on", "1"),
}
_ON_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}
_EXTENSION_HELPER = "torch.utils.cpp_extension"
# What is truthy only in a build for one accelerator, and None or false in the others.
_ONLY_WITH = {
    "cuda": ("torch.version.cuda", f"{_EXTENSION_HELPER}.CUDA_HOME", "shutil.which(nvcc)"),
    "rocm": (
        *("torch.version.hip", "shutil.which(hipcc)"),
        *(f"{_EXTENSION_HELPER}.{name}" for name in ("ROCM_HOME", "HIP_HOME", "IS_HIP_EXTENSION")),
    ),
}


class Imported(NamedTuple):
    """Something from outside the project, such as os.environ."""

    name: str


class Present:
    """A value of which it is known only that it is true, such as the path of the toolkit."""


def fact(name: str, scenario: Scenario) -> Any:
    """Return what a build machine says about a name such as sys.platform, or UNKNOWN."""
    for accelerator, names in _ONLY_WITH.items():
        if name in names and scenario.accelerator:
            return Present() if accelerator == scenario.accelerator else None
    return _ON_LINUX.get(name, UNKNOWN)


def is_plain(value: Value) -> bool:
    """Tell whether a value is a known constant, or a tuple of them."""
    return value.known is None or type(value.known) in (str, int, float, bool, tuple)


def truth(value: Value) -> bool | None:
    """Return whether a value is true, or None if that is not known."""
    return bool(value.known) if is_plain(value) or isinstance(value.known, Present) else None


def compared(left: Value, comparison: ast.cmpop, right: Value, scenario: Scenario) -> bool | None:
    """Return the result of one comparison, or None if it is not known."""
    operands = None
    if is_plain(left) and is_plain(right):
        operands = left.known, right.known
    elif right.known is None and isinstance(left.known, Present):
        operands = True, None
    elif isinstance(comparison, ast.Lt | ast.LtE | ast.Gt | ast.GtE) and is_plain(right):
        operands = toolkit_version(right.known, scenario)
    with suppress(TypeError):
        return _COMPARISONS[type(comparison)](*operands) if operands else None
    return None


def called(name: str, owner: Value | None, arguments: list[Value]) -> Any:
    """Return the result of a harmless built-in function, or of a method of the text `owner`, or UNKNOWN."""
    if name == "bool" and len(arguments) == 1 and isinstance(arguments[0].known, Present):
        return True
    if not all(is_plain(value) and len(str(value.known)) <= LONGEST_VALUE for value in arguments):
        return UNKNOWN
    known = [argument.known for argument in arguments]
    with suppress(AttributeError, OverflowError, TypeError, ValueError):
        if owner and isinstance(owner.known, str):
            result = getattr(owner.known, name)(*known) if name in _TEXT_METHODS else UNKNOWN
            return tuple(result) if isinstance(result, list) else result
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*known)
    return UNKNOWN


def joined(parts: list[Value]) -> Any:
    """Return the text of an f-string's parts, or of texts that are added, or UNKNOWN."""
    if not all(type(part.known) in (str, int, bool) for part in parts):
        return UNKNOWN
    text = "".join(str(part.known) for part in parts)
    return text if len(text) <= LONGEST_VALUE else UNKNOWN
