"""Draft a first config for `manywheel init`, by reading a project's build files without running them."""

from __future__ import annotations

import json
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from manywheel.builder.project.cibuildwheel import OWN_FILES, USUAL_ARCHITECTURES, Cibuildwheel
from manywheel.builder.project.draft import Line, count_comments, flow, note, render, section
from manywheel.builder.project.files import PYPROJECT, ProjectFiles
from manywheel.builder.project.setup_py import SETUP_PY, parse_python
from manywheel.builder.project.switches import BuildScripts
from manywheel.builder.project.targets import TargetDrafter
from manywheel.builder.project.testsuite import suggested_tests
from manywheel.builder.project.traits import ProjectTraits, names_of
from manywheel.catalog import lanes
from manywheel.catalog.torch_releases import released
from manywheel.catalog.variants import TORCH, series
from manywheel.config.model import NO_LABEL, Config
from manywheel.config.workflow_files import SECOND_NAME, main_workflow
from manywheel.errors import InputError
from manywheel.options.common import DEFAULT_CONFIG
from manywheel.options.kinds import BadValue, distribution_name, path_in_repository
from manywheel.options.workflows import DOCUMENTATION, USUAL_BRANCHES
from manywheel.repository import PUBLIC_HOSTS, default_branch, remote_repository

SCHEMA_FILE = "manywheel.schema.json"
_HEADER = (
    f"# yaml-language-server: $schema={SCHEMA_FILE}",
    "# After an edit, run `manywheel workflows`. `manywheel matrix` lists the builds.",
    "# A line with no space after its # is a suggestion. Delete the # to use it.",
)


class StarterConfig(NamedTuple):
    """The text of a first config, and the number of its comments that are worth a look."""

    text: str
    comments: int


def starter_config(source: str, project: str | None) -> StarterConfig:
    """Draft a config for the project in `source`. `project` overrides its name."""
    try:
        source = path_in_repository(source)
        scripts = BuildScripts(_open_project(Path(source)))
        traits = ProjectTraits(scripts)
        if not (project or traits.name):
            cause = "the project's name cannot be read without running its setup.py"
            raise InputError.of("bad-project", cause, file=source, fix="give it with --project")
        project = distribution_name(project or traits.name)
    except BadValue as problem:
        raise InputError.of("usage", str(problem), fix=problem.fix) from None
    origin = _install_source()
    why = "Where the workflows install manywheel from. `manywheel` on PyPI is an unrelated project."
    lines = [
        Line("format", "1"),
        Line("project", project),
        *([Line("source", source)] if source != "." else []),
        Line("install_from", origin or "git+https://HOST/manywheel@COMMIT", why, is_sure=bool(origin)),
        *_build_lines(scripts, traits, Cibuildwheel(scripts.files, source)),
        *_repository_lines(project),
    ]
    return StarterConfig("\n".join([*_HEADER, *render(lines)]) + "\n", count_comments(lines))


def _repository_lines(project: str) -> list[Line]:
    """Return the lines that fit the workflows into this repository, and say how to publish."""
    root, settings = Path(), []
    if (branch := default_branch(root, or_current=True)) and branch not in USUAL_BRANCHES:
        settings.append(Line("branches", [branch], "the default branch"))
    if main_workflow(Config(DEFAULT_CONFIG), root) == SECOND_NAME:
        settings.append(Line("file", SECOND_NAME, "so that your own wheels.yml can stay"))
    why = "A push or a pull request builds one wheel for each accelerator, and none if it changes only these:"
    settings.append(Line("skip_paths", DOCUMENTATION, why))
    host, repository = remote_repository(root, "origin") or ("", "")
    owner, _, name = (repository if host in PUBLIC_HOSTS else f"OWNER/{project}").partition("/")
    index = {
        "to": f"github://{owner}/{name}",
        "url": f"https://{owner.lower()}.github.io/{name}/whl",
        "pages_path": "whl",
    }
    how = (
        "Until `publish` is set, a tag builds every wheel and publishes none. With this, the tag v1.2.0 "
        "releases them to an index on GitHub Pages. Add `pypi: VARIANT` to upload one variant to PyPI too."
    )
    return [
        *section("workflows", settings),
        Line("publish", index | {"candidates": False}, how, is_sure=False),
    ]


def _open_project(source: Path) -> ProjectFiles:
    files = ProjectFiles(source)
    if not (files.has(PYPROJECT) or files.has(SETUP_PY)):
        fix = "run this command in the project's root, or name the project's folder with --source"
        raise InputError.of("bad-project", "has no pyproject.toml and no setup.py", file=str(source), fix=fix)
    for name in (PYPROJECT, *OWN_FILES):
        files.toml(name)
    files.text(SETUP_PY)
    for name, cause in files.errors.items():
        raise InputError.of("bad-project", cause, file=str(source / name))
    return files


def _build_lines(scripts: BuildScripts, traits: ProjectTraits, cibuildwheel: Cibuildwheel) -> list[Line]:
    """Return the lines that say what to build, and how."""
    torch = _torch(traits) if traits.torch_in_build else ""
    architectures = cibuildwheel.architectures() or USUAL_ARCHITECTURES
    supported = _pythons(traits, _torch(traits) if torch or TORCH in names_of(traits.dependencies) else "")
    selected = [name for name in supported if any(cibuildwheel.builds(name, arch) for arch in architectures)]
    usual = [name for name in supported if not name.endswith("t")]
    pythons = selected or usual
    cibuildwheel.apply_overrides(pythons, architectures)
    drafter = TargetDrafter(scripts, cibuildwheel, torch)
    accelerators = [target.accelerator for target in drafter.targets]
    traces = [scripts.trace(target.scenario) for target in drafter.targets if not target.doubt]

    lines = []
    if parse_python(scripts.files.text(SETUP_PY)) is None:
        lines.append(note("This Python cannot parse setup.py, so its switches are missing here."))
    lines.append(Line("python", pythons, "as cibuildwheel's settings select" if pythons != usual else ""))
    lines += traits.wheel_kind(pythons[0], traces[0], cibuildwheel.py_api())
    if torch:
        why = f"{traits.torch_in_build} builds against torch. List each version that you support."
        lines += [note(why), Line("torch", [torch])]
    elif accelerators == ["cpu"]:
        lines.append(Line("label", NO_LABEL, "PyPI refuses a version with a label, such as 1.0+cpu"))
    lines += [
        Line(
            "sdist", True, "Also build a source distribution, and prove that a wheel builds from it.", False
        ),
        Line("targets", children=drafter.target_lines()),
        *drafter.shared_lines(),
        *section("hooks", cibuildwheel.hooks()),
    ]
    is_one_wheel = any(
        line.key in ("abi3", "py3_none") and line.value is True and line.is_sure for line in lines
    )
    has_several = pythons[1:] and not is_one_wheel and accelerators != ["cpu"]
    jobs = traits.job_per_python() if has_several else []
    lines += section(
        "build", [*traits.missing_build_requirements(traces), *cibuildwheel.config_settings(), *jobs]
    )
    lines += section(
        "repair", [*traits.strip(" ".join(cibuildwheel.variables().values())), *cibuildwheel.excluded()]
    )
    on_gpu = accelerators != ["cpu"]
    suite = suggested_tests(scripts.files, traits, on_cpu="cpu" in accelerators, on_gpu=on_gpu)
    return [*lines, *_test_lines(cibuildwheel.test(), suite), *cibuildwheel.untranslated()]


def _test_lines(configured: list[Line], suite: list[Line]) -> list[Line]:
    """Return `test`: cibuildwheel's command if it has one, and otherwise the suggested test suite."""
    if not any(line.key for line in configured):
        return [*configured, *suite]
    others = [
        note(f"{line.why} To run them, replace this section with: {flow(line.value)}") for line in suite
    ]
    return section("test", [*configured, *others])


def _pythons(traits: ProjectTraits, torch: str) -> list[str]:
    catalog = lanes.load()
    release = catalog.torch_releases.get(series(torch))
    known = [python for python in (release or catalog).pythons if python in catalog.pythons]
    allowed = traits.requires_python
    # Any release of that series will do: >=3.10.2 does not rule out 3.10.
    fitting = [python for python in known if any(f"{python.rstrip('t')}.{n}" in allowed for n in (0, 99))]
    if not fitting:
        usual = ", ".join(python for python in known if not python.endswith("t"))
        raise InputError.of(
            "bad-project", f"the project requires Python {allowed}, and manywheel knows {usual}"
        )
    return fitting


def _torch(traits: ProjectTraits) -> str:
    """Return the newest torch that the project allows, with a patch number if the project pins one."""
    allowed, catalog = traits.requires_torch, lanes.load()
    for specifier in allowed:
        if specifier.operator == "==" and re.fullmatch(r"\d+\.\d+(\.\d+|\.\*)?", specifier.version):
            return specifier.version.removesuffix(".*")
    known = released(catalog.torch_releases)[::-1]
    return next((v for v in known if any(f"{v}.{n}" in allowed for n in (0, 99))), known[0])


def _install_source() -> str:
    """Return the URL that this manywheel was installed from, if a CI runner can install from it too."""
    try:
        origin = json.loads(metadata.distribution("manywheel").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return ""
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "https" or url.username or url.query:
        return ""
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}" if vcs else str(url.geturl())
