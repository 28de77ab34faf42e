"""A first config for a project, from what its files say."""

from __future__ import annotations

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from manywheel.builder.survey import Survey, survey
from manywheel.catalog import lanes
from manywheel.catalog.variants import series
from manywheel.config import spelling
from manywheel.config.fields import BadValue
from manywheel.errors import InputError

SCHEMA_FILE = "manywheel.schema.json"


def starter_config(source: str, project: str | None) -> str:
    try:
        source = spelling.source(source)
        found = survey(Path(source))
        if not (project or found.name):
            cause = "the project's name is not stated in a form that can be read without running it"
            raise InputError.of("bad-project", cause, file=source, fix="give it with --project")
        project = spelling.project(project or found.name)
    except BadValue as problem:
        raise InputError.of("usage", str(problem), fix=problem.fix) from None
    install_from = _install_source()
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# After an edit, run `manywheel workflows`. `manywheel matrix` lists the builds.",
        "format: 1",
        f"project: {_scalar(project)}",
        *([f"source: {_scalar(source)}"] if source != "." else []),
        "# Where the workflows get manywheel. The name on PyPI is another project's.",
        f"install_from: {_scalar(install_from)}"
        if install_from
        else "# install_from: git+https://HOST/manywheel@COMMIT",
        f"python: [{', '.join(_pythons(found))}]",
        *(["abi3: true"] if found.uses_limited_api else []),
        *([f"torch: [{_torch(found)}]"] if found.uses_torch else []),
        "targets:",
        *(f"  - {target}" for target in _targets(found)),
        "build: {sccache: false} # true caches compilations, once sccache is installed",
    ]
    return "\n".join(lines) + "\n"


def _pythons(found: Survey) -> list[str]:
    catalog = lanes.load()
    torch = catalog.torch.get(series(_torch(found))) if found.uses_torch else None
    usual = [python for python in (torch or catalog).pythons if not python.endswith("t")]
    # Any release of that series will do: >=3.10.2 does not rule out 3.10.
    fitting = [python for python in usual if any(f"{python}.{n}" in found.requires_python for n in (0, 99))]
    if not fitting:
        cause = f"it requires Python {found.requires_python}, and the catalog has {', '.join(usual)}"
        raise InputError.of("bad-project", cause)
    return fitting


def _torch(found: Survey) -> str:
    """The newest that the project allows, with its patch number if the project names one."""
    for specifier in found.requires_torch:
        if specifier.operator == "==" and re.fullmatch(r"\d+\.\d+(\.\d+|\.\*)?", specifier.version):
            return specifier.version.removesuffix(".*")
    known = sorted(lanes.load().torch, key=Version, reverse=True)
    return next((v for v in known if any(f"{v}.{n}" in found.requires_torch for n in (0, 99))), known[0])


def _targets(found: Survey) -> list[str]:
    """A project with GPU code may not build without it, so it gets no CPU target unasked."""
    catalog = lanes.load()
    targets = []
    for accelerator in (catalog.accelerators[name] for name in found.accelerators):
        usual = catalog.torch.get(
            series(_torch(found)), catalog.torch[max(catalog.torch, key=Version)]
        ).variants
        versions = [version for version in accelerator.toolkits if accelerator.label(version) in usual]
        oldest_of_each_major = {version.partition(".")[0]: version for version in reversed(versions)}
        listed = f", version: [{', '.join(reversed(oldest_of_each_major.values()))}]" * accelerator.versioned
        targets.append(f"{{accelerator: {accelerator.name}{listed}}}")
    return targets or ["{accelerator: cpu, arch: [x86_64, aarch64]}"]


def _install_source() -> str:
    """The URL that this manywheel was installed from, if a runner can use it too."""
    try:
        origin = json.loads(metadata.distribution("manywheel").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return ""
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "https" or url.username or url.query:
        return ""
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}" if vcs else str(url.geturl())


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w([\w./+:@-]*\w)?", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
