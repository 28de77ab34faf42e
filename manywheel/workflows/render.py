"""Render the Jinja templates of the workflows. A user's template replaces the shipped one of the same name.

Users' templates rely on the names of the variables, filters and hooks here, so those must not change.
"""

from __future__ import annotations

import json
import re
import textwrap
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import jinja2
import yaml
from jinja2.runtime import Macro

from manywheel import __version__
from manywheel.catalog import lanes
from manywheel.config import DEFAULT_PATH, Config
from manywheel.config.jobs import GENERAL, PUBLISHER
from manywheel.config.model import ON_THE_RUNNER
from manywheel.config.workflow_files import MARKER, USUAL_NAME, WORKFLOW_FOLDER, call_interface
from manywheel.errors import InputError
from manywheel.findings import Finding
from manywheel.matrix import DeviceTest, Lane, Matrix
from manywheel.matrix.jobs import (
    HOOKS_FILE,
    TEMPLATE_FOLDER,
    job_containers,
    jobs_of,
    plain_job_container,
    uses_cache,
)
from manywheel.matrix.lanes import HOSTED_MINUTES, hosted_architecture
from manywheel.workflows import action_pins

_OUTPUT_SUFFIXES = (".yml.j2", ".yaml.j2", ".action.j2")
_HOOKS = ("before_setup", "before_build", "after_build", "before_test", "before_publish")
_HEADER = f"{MARKER} Do not edit: change the config or {TEMPLATE_FOLDER}/, then run `manywheel workflows`.\n"
INSTALL_VARIABLE = "MANYWHEEL_INSTALL_FROM"
# The extra `pypi`. The jobs cannot ask for it by name, because `install_from` is a path or a URL.
_PYPI_EXTRA = ("email-validator>=2.2", "readme-renderer>=44", "trove-classifiers")


def render(root: Path, variables: Mapping[str, object], main_name: str) -> dict[Path, str]:
    """Render every template, and return the text of each output file by its path in the repository.

    NAME.yml.j2 becomes a workflow, and NAME.action.j2 a composite action. A template that renders to nothing
    gives no file. The workflow from wheels.yml.j2 is called `main_name`.
    """
    paths = {
        path.name: path
        for folder in (shipped_templates(), root / TEMPLATE_FOLDER)
        for path in folder.glob("[!.]*.j2")
    }
    environment = _environment(paths, variables)
    files: dict[Path, str] = {}
    problems: list[Finding] = []
    for name in sorted(name for name in paths if name.endswith(_OUTPUT_SUFFIXES)):
        try:
            if text := _render_one(environment, name, paths).strip():
                path = _output_path(main_name if name == f"{USUAL_NAME}.j2" else name)
                if path in files:
                    cause = f"another template is also rendered to {path}"
                    raise InputError.of(
                        "template", cause, file=str(paths[name]), fix="change `workflows.file`"
                    )
                files[path] = _validated(f"{_HEADER}{text}\n", paths[name])
        except InputError as problem:
            problems += problem.findings
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return files


def template_variables(
    config: Config, matrix: Matrix, root: Path, pins: Mapping[str, lanes.Action]
) -> dict[str, object]:
    """Return the variables and functions that templates can use."""
    catalog = lanes.load()
    default_runner = catalog.architectures[catalog.default_arch].runner
    tested = {lane.accelerator.name: lane.accelerator for lane in matrix.lanes if lane.device_runner}
    device_jobs: dict[str, list[lanes.Accelerator]] = {}
    for accelerator in tested.values():
        device_jobs.setdefault(accelerator.test_job, []).append(accelerator)
    general = config.runners.get(GENERAL, ())
    publisher = config.runners.get(PUBLISHER, general)
    runners = [
        *config.runners.values(),
        *(r for target in config.targets for r in (target.runner, target.test_runner)),
    ]
    continuations = max((jobs_of(config, lane, root).continuations for lane in matrix.lanes), default=0)
    return {
        "config": config,
        "config_path": (config.path_below(root) or DEFAULT_PATH).as_posix(),
        "default_config_path": DEFAULT_PATH.as_posix(),
        "matrix": matrix,
        "catalog": catalog,
        "version": __version__,
        "install_from": config.install_from.replace("{version}", __version__),
        "install_variable": INSTALL_VARIABLE,
        "default_runner": default_runner,
        "publish_runner": _labels_expression(publisher) if publisher else default_runner,
        "general_runner": _labels_expression(general) if general else default_runner,
        "upload_runner": _unless_proposed(publisher or (default_runner,), general or (default_runner,)),
        "general_container": plain_job_container(config, general),
        "publish_container": plain_job_container(config, publisher),
        "job_containers": partial(job_containers, config),
        "has_own_runners": any(labels and not hosted_architecture(labels) for labels in runners),
        "pypi_extra": _PYPI_EXTRA,
        "options": config.workflow_options,
        "publishing": config.publishing,
        "other_wheels": config.workflow_options.other_wheels and call_interface(config, root),
        # zizmor wants `$/` instead of `./` for a local action, but actionlint and act cannot read that.
        "local": "# zizmor: ignore[self-repository]",
        "hosted_minutes": HOSTED_MINUTES,
        "device_jobs": device_jobs,
        "host_groups": [group for accelerator in tested.values() for group in accelerator.host_groups],
        "destination": config.destination_kind,
        "pages_folder": config.pages_folder,
        "action": partial(action_pins.reference, pins),
        "docker_options": _docker_options,
        "summary": _summary,
        "tests_use_source": "before_test" in config.hooks
        or any(g.options(config, "test") for g in (*matrix.lanes, *matrix.tests)),
        "labels": _labels_expression,
        "job_image": _preflight_job_image,
        "build_jobs": ["build", *(f"build-{number + 2}" for number in range(continuations))],
        "is_cached": any(uses_cache(config, lane) for lane in matrix.lanes),
        "cached_in_releases": [
            lane.name for lane in matrix.lanes if lane.options(config, "build").get("cache_in_releases")
        ],
    }


def shipped_templates() -> Path:
    """Return the folder of manywheel's own templates, which is outside the package in a checkout."""
    packaged = Path(__file__).with_name("templates")
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / TEMPLATE_FOLDER


def unused_files(root: Path) -> list[Path]:
    """Return the files in the user's template folder that are neither rendered nor included."""
    own = [path for path in sorted((root / TEMPLATE_FOLDER).glob("[!.]*")) if path.is_file()]
    texts = "".join(_read(path) for path in own if path.suffix == ".j2")
    known = {HOOKS_FILE, *(path.name for path in shipped_templates().iterdir())}
    others = (
        path for path in own if path.name not in known and not path.name.endswith((*_OUTPUT_SUFFIXES, ".md"))
    )
    return [path for path in others if f'"{path.name}"' not in texts.replace("'", '"')]


def quote(value: object) -> str:
    """Return a value as a YAML string. A value that is not a string is written as JSON, for `fromJSON`."""
    if isinstance(value, jinja2.Undefined):
        value = str(value)  # raises an error that names the undefined variable
    text = _escape_expressions(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if '"' in text and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text, ensure_ascii=False)


def block_lines(items: Iterable[str], indent: int) -> str:
    """Return a YAML block scalar with one item on each line. The config allows no line break in an item."""
    rows = [" " * indent + _escape_expressions(item) for item in items]
    return "\n".join(["|-", *rows]) if rows else '""'


def job_id(name: str) -> str:
    """Return a name as a valid job id, such as rocm7_2-x86_64 for rocm7.2-x86_64."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _escape_expressions(text: str) -> str:
    """Escape `${{`, which GitHub Actions would evaluate inside any YAML string."""
    return text.replace("${{", "${{ '${{' }}")


def _labels_expression(texts: Iterable[str]) -> str:
    """Return runner labels as an expression, because actionlint rejects unknown labels in a plain list."""
    return f"${{{{ fromJSON({_labels_literal(texts)}) }}}}"


def _unless_proposed(trusted: Sequence[str], other: Sequence[str]) -> str:
    """Return an expression for a runner that never gets the code of a pull request or a merge queue."""
    if trusted == other:
        return trusted[0] if hosted_architecture(trusted) else _labels_expression(trusted)
    is_proposed = "(startsWith(github.event_name, 'pull_request') || github.event_name == 'merge_group')"
    return f"${{{{ fromJSON({is_proposed} && {_labels_literal(other)} || {_labels_literal(trusted)}) }}}}"


def _labels_literal(texts: Iterable[str]) -> str:
    return "'{}'".format(re.sub(r"['{}:#]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(list(texts))))


def _indent_steps(text: str) -> str:
    """Indent a hook's steps to fit into a job, however the user indented them."""
    body = textwrap.dedent(str(text)).strip("\n")
    return textwrap.indent(body, " " * 6) + "\n" if body.strip() else ""


def _output_path(template: str) -> Path:
    if template.endswith(".action.j2"):
        return Path(".github/actions", template.removesuffix(".action.j2"), "action.yml")
    return WORKFLOW_FOLDER / template.removesuffix(".j2")


def _environment(paths: Mapping[str, Path], variables: Mapping[str, object]) -> jinja2.Environment:
    def load(name: str) -> tuple[str, str, Callable[[], bool]] | None:
        return (_read(paths[name]), str(paths[name]), lambda: True) if name in paths else None

    # Jinja's usual delimiters clash with `${{ }}`. Ours mean nothing in a workflow or a usual script.
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load),
        variable_start_string="<{",
        variable_end_string="}>",
        block_start_string="<%",
        block_end_string="%>",
        comment_start_string="<#",
        comment_end_string="#>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(quote=quote, lines=block_lines, job_id=job_id)
    environment.globals.update(variables, hook=partial(_hook, environment, paths.get(HOOKS_FILE)))
    return environment


def _hook(environment: jinja2.Environment, file: Path | None, name: str, condition: str = "") -> str:
    """Return the steps that the user's hooks.j2 defines for one hook, or an empty string.

    With a `condition`, each step runs only if that expression is true, besides any condition of its own.
    """
    if file is None:
        return ""
    macros = {
        k: v for k, v in vars(environment.get_template(HOOKS_FILE).module).items() if isinstance(v, Macro)
    }
    if unknown := [key for key in macros if key not in _HOOKS]:
        fix = f"use one of: {', '.join(_HOOKS)}"
        raise InputError.of(
            "template",
            f"the macro {unknown[0]} is not a hook, so no job would run it",
            file=str(file),
            fix=fix,
        )
    steps = str(macros[name]()) if name in macros else ""
    return _indent_steps(_with_condition(steps, condition) if condition else steps)


def _with_condition(text: str, condition: str) -> str:
    """Add a condition to each step in a YAML list, and leave the rest of the user's text as it is."""
    text = textwrap.dedent(text)
    try:
        document = yaml.compose(text)
    except yaml.YAMLError:  # the whole workflow is validated later, with a better message
        return text
    steps = document.value if isinstance(document, yaml.SequenceNode) else []
    for step in (step for step in reversed(steps) if isinstance(step, yaml.MappingNode) and step.value):
        if own := next((value for key, value in step.value if key.value == "if"), None):
            expression = re.sub(r"^\$\{\{(.*)\}\}$", r"\1", str(own.value).strip(), flags=re.DOTALL).strip()
            start, end = own.start_mark.index, len(text[: own.end_mark.index].rstrip())
            added = json.dumps(f"{condition} && ({expression})", ensure_ascii=False)
        else:
            start = end = (first := step.value[0][0].start_mark).index
            added = f"if: {condition}" + (", " if step.flow_style else "\n" + " " * first.column)
        text = text[:start] + added + text[end:]
    return text


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as problem:
        raise InputError.of(
            "template", "is not UTF-8 text", file=str(path), fix="save it as UTF-8"
        ) from problem
    except OSError as problem:
        raise InputError.of("template", f"cannot be read: {problem.strerror}", file=str(path)) from problem


def _render_one(environment: jinja2.Environment, name: str, paths: Mapping[str, Path]) -> str:
    """Render a template, and report any failure with the template's file and line."""
    try:
        return environment.get_template(name).render()
    except InputError:
        raise
    except Exception as problem:  # a template is the user's code, and can raise anything
        # Jinja rewrites the traceback, so that its frames name template files and lines.
        known = set(map(str, paths.values()))
        frames = [frame for frame in traceback.extract_tb(problem.__traceback__) if frame.filename in known]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else str(paths[name])
        missing = isinstance(problem, jinja2.TemplateNotFound)
        cause = f"there is no template {problem}" if missing else str(problem)
        raise InputError.of("template", cause, file=place) from problem


def _validated(text: str, template: Path) -> str:
    """Return a template's output after checking that it is a YAML mapping."""
    try:
        document = yaml.compose(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as problem:
        cause = f"its output is not valid YAML: {' '.join(str(problem).split())}"
        raise InputError.of("template", cause, file=str(template)) from problem
    if not isinstance(document, yaml.MappingNode):
        raise InputError.of("template", "its output is not a YAML mapping", file=str(template))
    return text


def _docker_options(accelerator: lanes.Accelerator) -> str:
    return " ".join([*accelerator.docker_options, *(f"--group-add={g}" for g in accelerator.host_groups)])


def _preflight_job_image(lane: Lane) -> str:
    """Return the image that a lane's whole preflight job runs in, if setup-python has no Python for it."""
    usual = lanes.load().architectures[lane.arch].preflight_image
    return usual and (usual if lane.preflight_image in ("", ON_THE_RUNNER) else lane.preflight_image)


def _summary(group: Lane | DeviceTest) -> str:
    """Describe a lane for the comment on its job, so that a change to the config shows in the workflow."""
    parts = [f"Python {' '.join(group.pythons)}"]
    if isinstance(group, Lane):
        parts += [
            "abi3" * group.abi3,
            "py3-none" * group.py3_none,
            group.plat,
            group.gpu_list,
            group.ptx and f"ptx {group.ptx}",
        ]
        parts += [f"torch {' '.join(group.torches)}"] * bool(
            group.torch.count(".") > 1 or group.stable_torches
        )
    return " | ".join(filter(None, parts))
