"""Installing what the backend needs. torch comes from the variant's own index, and is held to it."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.builder.workspace import Workspace
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch import TORCH, torch_version_module
from manywheel.catalog.variants import series, torch_built_for
from manywheel.errors import FaultError
from manywheel.matrix import Lane


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def install(workspace: Workspace, lane: Lane, requirements: Sequence[str], catalog: Catalog) -> None:
    indexes = [lane.parts.toolkit.index] if lane.parts.toolkit.index else []
    torches = [text for text in requirements if name_of(text) == TORCH]
    if torches:
        # Beside the default index, pip would take whichever torch is newest, whatever its variant.
        index = lane.parts.torch_index(catalog)
        fix = f"see that {index} has it for this Python"
        workspace.install(torches, "--no-deps", f"--index-url={index}", fix=fix)
        indexes.append(index)
    if torch := torch_version(workspace, lane, catalog):
        requirements = [*requirements, f"{TORCH}=={torch}"]
    workspace.install(list(dict.fromkeys(requirements)), *(f"--extra-index-url={url}" for url in indexes))


def torch_version(workspace: Workspace, lane: Lane, catalog: Catalog) -> str:
    """Of the installed torch, once it is seen to be the lane's; empty if there is none."""
    torch = workspace.distribution(TORCH)
    if torch is None:
        return ""
    found = torch_built_for(torch.version, torch_version_module(str(torch.locate_file(""))))
    # Code for the CPU alone links the same libraries in every variant.
    is_other_variant = lane.accelerator.has_device and found != lane.parts.base
    if is_other_variant or (lane.torch and series(torch.version) != series(lane.torch)):
        cause = f"this build is for {lane.variant}, but its torch is {torch.version}, built for {found}"
        fix = f"take torch from {lane.parts.torch_index(catalog)}; pip's own settings may lead elsewhere"
        raise FaultError.of("wrong-torch-variant", cause, fix=fix)
    return torch.version
