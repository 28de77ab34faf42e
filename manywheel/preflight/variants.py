"""What a label such as +cu130 implies: where the dependencies are, and which torch is the right one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch import TORCH, torch_version_module
from manywheel.findings import Finding, error
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.installer_settings import is_on, pip_settings
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.subject import Subject

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")


def is_offline(options: PreflightOptions) -> bool:
    uv_is_offline = options.installer == "uv" and is_on(os.environ.get("UV_OFFLINE"))
    return options.no_index or uv_is_offline or is_on(pip_settings().get("no-index"))


def index_named_by(options: PreflightOptions) -> str:
    """The setting by which the user chose the main index, if any. An extra index is no such choice."""
    if options.keep_variant_indexes and not options.index_url:
        return ""  # `build` took torch from the variant's index too, whatever mirror this machine has
    pip = pip_settings()
    settings = {
        "--index-url": options.index_url,
        "--from-index": options.from_index,
        "pip's index-url setting": pip.get("index-url") or pip.get("pypi-url"),
        **{name: os.environ.get(name) for name in _UV_INDEX_VARIABLES},
    }
    return next((name for name, value in settings.items() if value), "")


def variant_indexes(subject: Subject, catalog: Catalog, siblings: Sequence[Subject] = ()) -> list[str]:
    requires = subject.requires.union(*(sibling.requires for sibling in siblings))
    variant = variants.parse(subject.label)
    if variant and variant.torch:  # torch may come through another requirement
        requires |= {TORCH}
    return variant.indexes(requires, catalog) if variant else []


def wrong_torch(subject: Subject, contents: Contents, catalog: Catalog) -> Iterator[Finding]:
    wanted, torch = variants.parse(subject.label), contents.distributions.get(TORCH)
    if torch is None or wanted is None:
        return
    if wanted.torch and variants.series(torch.version) != wanted.torch:
        yield error(
            "wrong-torch-variant",
            f"is built for torch {wanted.torch}, but the installed torch is {torch.version}",
            fix=f"make it require that one: `manywheel repair --require 'torch=={wanted.torch}.*'`",
        )
    if wanted.accelerator.has_device and (found := built_for(torch)) not in ("", wanted.base):
        yield error(
            "wrong-torch-variant",
            f"is built for {wanted.base}, but the installed torch {torch.version} is built for {found}",
            fix=f"take torch from {wanted.torch_index(catalog)}, and require a version that exists there",
        )


def built_for(torch: Distribution) -> str:
    return variants.torch_built_for(torch.version, torch_version_module(torch.site))
