"""Read the keys that control the workflows' jobs: runners, env, secrets, hooks, caches and actions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from manywheel.catalog import lanes
from manywheel.config.model import Cache
from manywheel.gpucode.architectures import fill_in_gpus
from manywheel.options.kinds import BadValue, path_in_repository
from manywheel.options.yaml_fields import Field

HOOKS = ("before_build", "after_build", "before_test")
CACHES = ("build", "test")
PUBLISHER = "publish"
GENERAL = "general"  # the runner of the short jobs that plan a run and check its results


def runner_names() -> dict[str, str]:
    """Map each key that `runners` accepts, such as arm64, to its canonical name."""
    catalog = lanes.load()
    names = {
        alias: arch.name for arch in catalog.architectures.values() for alias in (arch.name, *arch.aliases)
    }
    for entry in catalog.accelerators.values():
        for arch in entry.images if entry.has_device else ():
            names[catalog.device_runner_key(entry, arch)] = catalog.device_runner_key(entry, arch)
    return names | {PUBLISHER: PUBLISHER, GENERAL: GENERAL}


def read_runners(section: Field) -> Mapping[str, tuple[str, ...]]:
    """Read `runners`: the labels of the machine for each CPU architecture and device."""
    names = runner_names()
    runners: dict[str, tuple[str, ...]] = {}
    for key, field in section.mapping(names).items():
        if names[key] in runners:
            field.refuse(f"{names[key]} already has a runner", "keep one of the two", "config-repeated-key")
        runners[names[key]] = read_runner(field)
    return runners


def read_runner(field: Field) -> tuple[str, ...]:
    """Read one runner's labels."""
    return field.labels() if field.required_items() else ()


def read_env(section: Field) -> Mapping[str, str]:
    """Read `env`: the environment variables for a build."""
    gpu_keys = {entry.gpu_variable: entry.gpu_key for entry in lanes.load().accelerators.values()}
    variables = {}
    for name, field in _variables(section).items():
        if gpu_keys.get(name):
            field.refuse(
                "cannot be set under `env`, because `check` would not know which GPUs to expect",
                f"set `{gpu_keys[name]}` on the target",
            )
        variables[name] = field.verbatim()
        if re.search(rf"\$\{{?{re.escape(name)}\b", variables[name]):
            field.refuse(
                f"${name} would not be expanded, because `env` values are used as written",
                "write the whole value",
            )
    return variables


def read_gpu_env(section: Field, accelerator: lanes.Accelerator) -> Mapping[str, str]:
    """Read `gpu_env`: variables that get the lane's GPU list, in the spelling that the project expects."""
    variables = read_env(section)
    sample = next(gpus for toolkit in accelerator.toolkits.values() for gpus in [*toolkit.gpus.values(), ()])
    for name, text in variables.items():
        field = section.named()[name]
        if "{gpus" not in text:
            field.refuse("has no {gpus} to fill in", "add {gpus} to it, or move it to `env`")
        try:
            fill_in_gpus(text, sample, accelerator.gpu_separator)
        except ValueError as problem:
            fix = "show two GPUs as the project writes them, as in {gpus:80;90} or {gpus:gfx90a gfx942}"
            field.refuse(str(problem), fix)
    return variables


def secret(text: str) -> str:
    """Validate the name of a GitHub secret, and return it in upper case."""
    if not re.fullmatch(r"(?!GITHUB_|MANYWHEEL_)[A-Z_][A-Z0-9_]*", text.upper()):
        raise BadValue(
            f"`{text}` cannot name a secret", "list the secret's name, such as HF_TOKEN, and never its value"
        )
    return text.upper()


def read_hooks(section: Field) -> Mapping[str, str]:
    """Read `hooks`. Each is a shell script, or a list of its lines."""
    given = section.mapping(HOOKS)
    return {
        key: "\n".join(item.verbatim() for item in field.required_items()) for key, field in given.items()
    }


def read_caches(section: Field) -> Mapping[str, tuple[Cache, ...]]:
    """Read `caches`: the folders to keep for the build and test stages."""
    return {stage: tuple(_caches(field)) for stage, field in section.mapping(CACHES).items()}


def _caches(field: Field) -> Iterator[Cache]:
    """Read a list in which each item is a folder, or `VARIABLE: folder`."""
    for item in field.required_items():
        for variable, folder in ({"": item} if item.is_scalar else _variables(item)).items():
            yield Cache(folder.value(_cache_folder) or "", variable)


def _variables(section: Field) -> Mapping[str, Field]:
    given = section.named()
    for name, field in given.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            field.refuse("is not the name of an environment variable", "write NAME: value")
    return given


def _cache_folder(text: str) -> str:
    folder = path_in_repository(text)
    if folder == "." or re.search(r"^[!#]|[*?\[]", folder):
        raise BadValue(
            f"`{text}` is not one folder inside the repository",
            "give a relative path with no wildcards, such as .cache/sccache",
        )
    return folder


def read_actions(section: Field) -> Mapping[str, lanes.Action]:
    """Read `actions`: the commit and version that each GitHub action is pinned to."""
    pins = {}
    for name, field in section.named().items():
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name, re.ASCII):
            field.refuse("is not an action's repository", "write OWNER/REPOSITORY")
        elif pin := field.value(_pin):
            pins[name] = pin
    return pins


def _pin(text: str) -> lanes.Action:
    found = re.fullmatch(r"([0-9a-f]{40}) +(v?\d+(?:\.\d+)*)", text)
    if not found:
        raise BadValue(
            f"`{text}` is not a commit hash followed by a version",
            "write the 40-character hash, a space and the action's version, with no #",
        )
    return lanes.Action(found[2], found[1])
