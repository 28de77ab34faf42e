"""Generating the preload module, and reading the one that an earlier repair left."""

from __future__ import annotations

import ast
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.catalog.runtimes import version_key
from manywheel.catalog.torch import TORCH
from manywheel.check.assumptions import PRELOAD_MODULE
from manywheel.errors import FaultError
from manywheel.repair.gpu.linking import Provided
from manywheel.repair.gpu.variant import TorchVariant
from manywheel.repair.plan import PlannedFile

_TEMPLATE = Path(__file__).with_name("preload_template.py")
_FORMAT = 1


@dataclass(frozen=True)
class Preload:
    linked: Sequence[Provided]  # leaf first
    modules: Mapping[str, Sequence[str]]  # the file names among them that each extension module links
    aliases: Sequence[str]  # installed paths
    requirements: Mapping[str, str]
    torch_variant: TorchVariant | None

    def source(self, folder: str) -> bytes:
        """The module for the package that is installed in this folder."""
        # torch goes first, so that it loads the runtime that it was built for.
        ordered = sorted(self.linked, key=lambda provided: provided.distribution != TORCH)
        values = {
            "TORCH": ascii(self._torch()),
            "LIBRARIES": _tuple_of(
                [(p.binary.file_name, p.folder, p.distribution, _when(p), self._command(p)) for p in ordered]
            ),
            "MODULES": _tuple_of([(module, tuple(names)) for module, names in sorted(self.modules.items())]),
            "ALIASES": _tuple_of([posixpath.relpath(alias, folder) for alias in self.aliases]),
        }
        pattern = re.compile(rf"^({'|'.join(values)}): .*$", re.MULTILINE)
        text = pattern.sub(lambda found: f"{found[1]} = {values[found[1]]}", _TEMPLATE.read_text("utf-8"))
        return re.sub(r"  # type: ignore.*", "", text).encode()

    def _command(self, provided: Provided) -> str:
        requirement = shlex.quote(self.requirements[provided.distribution])
        index = provided.use.runtime.distributions[provided.distribution].index if provided.use else ""
        if provided.distribution != TORCH:
            return f"pip install {requirement}" + (f" --extra-index-url {index}" if index else "")
        variant = self.torch_variant.name if self.torch_variant else ""
        where = f" --index-url {index.format(variant=variant)}" if index and variant else ""
        return f"pip install --force-reinstall {requirement}{where}"

    def _torch(self) -> tuple[object, ...] | None:
        if TORCH not in self.requirements:
            return None
        variant = self.torch_variant
        runtime = (variant.field, variant.major, variant.title) if variant and variant.major else ()
        return self.requirements[TORCH], *_series_allowed(Requirement(self.requirements[TORCH])), runtime


def earlier_layout(
    files: Mapping[str, PlannedFile], read: Callable[[PlannedFile], bytes]
) -> dict[str, tuple[str, str]]:
    """The folder and distribution of each library that an earlier repair linked."""
    layout = {}
    for name in (name for name in files if name.endswith(f"/{PRELOAD_MODULE}.py")):
        try:
            assignments = (node for node in ast.parse(read(files[name])).body if isinstance(node, ast.Assign))
            tables = {ast.unparse(node.targets[0]): node.value for node in assignments}
            if ast.literal_eval(tables["FORMAT"]) != _FORMAT:
                raise ValueError
            for library, folder, distribution, *_ in ast.literal_eval(tables["LIBRARIES"]):
                layout[str(library)] = str(folder), str(distribution)
        # The last two are how Python's parser refuses deep nesting.
        except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
            cause = "was edited, or was written by a newer manywheel"
            raise FaultError.of("bad-preload", cause, file=name, fix="repair the original wheel") from None
    return layout


def _when(provided: Provided) -> str:
    if provided.distribution == TORCH:
        return "torch for a GPU" if provided.entry and provided.entry.accelerator else "torch"
    return "first" if provided.entry is None or provided.entry.role == "preload" else "on demand"


def _series_allowed(requirement: Requirement) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The oldest and newest X.Y; empty where the requirement leaves it open."""
    exact = (s for s in requirement.specifier if re.match(r"\d+\.\d", s.version))
    bounds = {specifier.operator: version_key(specifier.version) for specifier in exact}
    oldest = bounds.get("==") or bounds.get(">=") or ()
    is_one_series = "==" in bounds or (oldest and bounds.get("<") == (oldest[0], oldest[1] + 1))
    return oldest, oldest if is_one_series else ()


def _tuple_of(rows: Sequence[object]) -> str:
    return "".join(["(\n", *(f"    {row!a},\n" for row in rows), ")"]) if rows else "()"
