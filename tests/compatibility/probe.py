"""Describes the installed manywheel as one line of JSON. It is run by each version's own interpreter.

It uses only public entry points, so that it does not depend on how the package is laid out.
"""

import argparse
import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping
from unittest import mock


class CapturedError(BaseException):
    """Stops a command once the object that we want to look at has been built."""


def captured(owner, method, arguments):
    """Run a command until it first calls this method, and return the object that it was called on."""
    from manywheel.cli import main

    def stop(self, *_, **__):
        raise CapturedError(self)

    with mock.patch.object(owner, method, stop):
        try:
            main(arguments)
        except CapturedError as stopped:
            return stopped.args[0]
    raise SystemExit(f"{arguments} never called {method}")


def commands(*path):
    """The flags and positional arguments of this command and of all below it."""
    parser = captured(argparse.ArgumentParser, "parse_known_args", [*path, "--help"])
    for word in path:
        parser = _subcommands(parser)[word]
    actions = [action for action in parser._actions if not isinstance(action, argparse._SubParsersAction)]
    positionals = [action for action in actions if not action.option_strings]
    arguments = {f"argument {at}": _argument(parser, action) for at, action in enumerate(positionals, 1)}
    arguments |= {flag: _argument(parser, action) for action in actions for flag in action.option_strings}
    found = {" ".join(path): arguments}
    for name in _subcommands(parser):
        found |= commands(*path, name)
    return found


def _subcommands(parser):
    return next((a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction)), {})


def _argument(parser, action):
    return {
        "nargs": action.nargs,
        "required": action.required,
        "repeatable": action.nargs is None and _keeps_both_values(parser, action),
        "choices": action.choices and [str(choice) for choice in action.choices],
        "default": "" if action.default in (None, False, argparse.SUPPRESS) else str(action.default),
        "metavar": str(action.metavar or ""),
        "help": action.help or "",
    }


def _keeps_both_values(parser, action):
    namespace = argparse.Namespace()
    for value in ("first-value", "second-value"):
        action(parser, namespace, value, next(iter(action.option_strings), None))
    return "first-value" in repr(namespace)


def api():
    """Each name in `manywheel.api.__all__`, with its parameters, fields and methods."""
    from manywheel import api

    return {name: _definition(getattr(api, name)) for name in api.__all__}


def _definition(value):
    if not inspect.isclass(value):
        return {"parameters": _parameters(value)}
    if issubclass(value, dict):  # the keywords of a function
        return {"keywords": {name: name in value.__required_keys__ for name in value.__annotations__}}
    members = {name: inspect.getattr_static(value, name) for name in dir(value) if not name.startswith("_")}
    found = {
        "bases": {base.__name__: True for base in value.__mro__ if base.__module__ == "builtins"},
        "members": dict.fromkeys(members, True),
        "methods": {
            name: _parameters(getattr(value, name))
            for name, member in members.items()
            if inspect.isfunction(member) or isinstance(member, classmethod)
        },
        "parameters": _parameters(value.__init__),
    }
    if dataclasses.is_dataclass(value):
        found["members"] |= {field.name: True for field in dataclasses.fields(value) if field.name[0] != "_"}
    return found


def _parameters(function):
    """The name of `*args` or `**keywords` is of no concern to a caller, and nor is a private parameter."""
    found = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[parameter.kind.name] = {}
        elif not parameter.name.startswith("_"):
            found[parameter.name] = {} if parameter.kind == parameter.KEYWORD_ONLY else {"position": position}
            if parameter.default is not parameter.empty:
                found[parameter.name]["default"] = repr(parameter.default)
    return found


def call(function, arguments, keywords):
    """Call a function of the API, and describe what it returns or raises."""
    from manywheel import api

    try:
        result = getattr(api, function)(*json.loads(arguments), **json.loads(keywords))
    except api.ManywheelError as problem:
        return {"exit_code": problem.exit_code, "findings": _public_value(problem.findings)}
    except TypeError:
        return {"raised": "TypeError"}
    return result if isinstance(result, dict) else {"reports": _public_value(result)}


def _public_value(value):
    if isinstance(value, list | tuple):
        return [_public_value(item) for item in value]
    if not _is_ours(value):
        return value if isinstance(value, str | int | None) else repr(value)
    members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    fields = {name: _public_value(member) for name, member in members.items() if not callable(member)}
    return fields | {"to_json()": value.to_json()}


def _is_ours(value):
    return type(value).__module__.partition(".")[0] == "manywheel"


def template_names():
    """The filters, and an expression for each public attribute below `config`, `matrix` and `catalog`."""
    import jinja2

    environment = captured(jinja2.Environment, "get_template", ["workflows", "--dry-run"])
    seen = set()
    return {
        "filters": sorted(environment.filters.keys() - jinja2.Environment().filters.keys()),
        "expressions": [
            expression
            for name in ("catalog", "config", "matrix")
            for expression in _expressions(name, environment.globals[name], seen)
        ],
    }


def _expressions(name, value, seen):
    """Each attribute of a class is followed until it has been seen with a value that is not empty."""
    if _is_ours(value):
        for attribute in (each for each in dir(value) if not each.startswith("_")):
            member = getattr(value, attribute)
            if (type(value), attribute) not in seen and not inspect.isbuiltin(member):
                if member:
                    seen.add((type(value), attribute))
                yield from _expressions(f"{name}.{attribute}", member, seen)
    elif isinstance(value, Mapping):
        yield f"{name} is mapping"
        for key, item in value.items():
            yield from _expressions(f"{name}[{key!r}]", item, seen)
    elif isinstance(value, tuple | list) and any(map(_is_ours, value)):
        for index, item in enumerate(value):
            yield from _expressions(f"{name}[{index}]", item, seen)
    elif isinstance(value, tuple | list):
        yield f"{name} | list"
    else:
        yield f"{name} is callable" if callable(value) else name


def runtimes(path):
    """Load the runtime catalog by its path, as a build script does, and describe what it defines."""
    import runpy

    module = runpy.run_path(path)
    own = {
        name: value
        for name, value in module.items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module["__name__"]
    }
    catalog = module["load"]({"cuda13": {"versions": {"13.9": {"nvidia-cuda-runtime": "13.9"}}}})
    return {
        "names": {name: _definition(value) for name, value in own.items()},
        "added": catalog.runtimes["cuda13"].minimum("nvidia-cuda-runtime", "13.9"),
        "roles": {library.name: library.role for library in catalog.runtimes["rocm"].at("7.2")},
    }


if __name__ == "__main__":
    question, *words = sys.argv[1:]
    print(json.dumps(globals()[question](*words)))
