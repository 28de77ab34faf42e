"""What the templates are given: the matrix, and the options of each manywheel command in it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

from manywheel.catalog import lanes
from manywheel.config import DEFAULT_PATH, Config
from manywheel.findings import Finding, note, warning
from manywheel.matrix import Lane, Matrix

INSTALL_VARIABLE = "MANYWHEEL_INSTALL_FROM"


def variables(config: Config, matrix: Matrix, root: Path) -> dict[str, object]:
    catalog = lanes.load()
    return {
        "config": config,
        "config_path": (_inside(config.path, root) or DEFAULT_PATH).as_posix(),
        "matrix": matrix,
        "catalog": catalog,
        "install_variable": INSTALL_VARIABLE,
        "action": partial(_pinned, catalog),
        "repair_options": repair_options,
        "preflight_options": partial(preflight_options, config),
    }


def repair_options(lane: Lane) -> list[str]:
    options = [f"--plat={lane.plat}", f"--local-version={lane.variant}"]
    if lane.accelerator.gpu_key and lane.gpus:
        options.append(f"--{lane.accelerator.gpu_key.replace('_', '-')}={lane.gpu_list}")
    if lane.ptx:
        options.append(f"--ptx={lane.ptx}")
    return options


def preflight_options(config: Config, lane: Lane) -> list[str]:
    if not lane.parts.toolkit.index:
        return []
    # A flag beats the file, so the file's own indexes are repeated beside the lane's.
    own = cast("tuple[str, ...]", config.preflight.get("extra_index_url", ()))
    return [f"--extra-index-url={url}" for url in dict.fromkeys((*own, lane.parts.toolkit.index))]


def findings(config: Config, matrix: Matrix, root: Path) -> Iterator[Finding]:
    """What would surprise the user once the workflows run."""
    warn = partial(warning, file=str(config.path))
    if not config.install_from:
        cause = f"without `install_from`, the jobs need the repository variable {INSTALL_VARIABLE}"
        yield warn(
            "config-no-install-source", cause, fix="add `install_from: git+https://HOST/manywheel@COMMIT`"
        )
    if not _inside(config.path, root):
        cause = f"the config is outside the repository, so the jobs will read {DEFAULT_PATH} instead"
        yield warn("config-outside", cause, fix="move it there, or run from the repository's root")
    for key, fix in (
        ("plat", "set `plat` on the target"),
        ("local_version", "the label is always the variant"),
    ):
        if key in config.repair:
            yield warn("config-overridden", f"the workflows override `{key}` under `repair`", fix=fix)
    for test in matrix.tests:
        if not test.runner:
            name = test.accelerator.name
            cause = f'the {name} test will report "not run"'
            yield note(
                "config-no-runner", cause, file=str(config.path), fix=f"add `runners: {{{name}: LABEL}}`"
            )


def _inside(path: Path, root: Path) -> Path | None:
    # The file itself may be a link: the jobs must use the name that the repository has for it.
    located, base = path.parent.resolve() / path.name, root.resolve()
    return located.relative_to(base) if located.is_relative_to(base) else None


def _pinned(catalog: lanes.Catalog, name: str) -> str:
    if name not in catalog.actions:
        raise ValueError(f"the catalog has no pin for the action {name}")
    return f"{name}@{catalog.actions[name].commit} # {catalog.actions[name].version}"
