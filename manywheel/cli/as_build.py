"""`--build NAME`: running repair, check or preflight as one build of the matrix calls for."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from typing import Any

from manywheel import matrix
from manywheel.builder.workspace import handed_over
from manywheel.catalog.variants import TORCH, series
from manywheel.config import Config
from manywheel.config.targets import TARGET_SECTIONS
from manywheel.environments import pythons
from manywheel.matrix import Build, Lane

_OF_SMOKE = ("smoke", "pass_env", "expect_fail", "smoke_timeout")


def narrowed(config: Config, arguments: argparse.Namespace) -> Config:
    """Fills in the flags that were left out, and returns the config with the target's own sections."""
    group, python = matrix.plan(config).group_named(arguments.as_build)
    lane = group if isinstance(group, Lane) else group.wheels
    sections: dict[str, Any] = {name: lane.options(config, name) for name in TARGET_SECTIONS}
    sections["preflight"] = dict(group.options(config, "preflight"))
    sections["repair"] = {key: value for key, value in sections["repair"].items() if key != "build_tag"}
    if arguments.command == "preflight":
        arguments.keep_variant_indexes = True
        if arguments.from_index:  # these very bytes have passed the smoke checks already
            sections["preflight"] = {k: v for k, v in sections["preflight"].items() if k not in _OF_SMOKE}
        caches = config.cache_variables("test")
        os.environ.update(caches)
        if caches and (arguments.smoke or sections["preflight"].keys() & _smoke_keys(arguments)):
            arguments.pass_env = [*(arguments.pass_env or sections["preflight"].get("pass_env", ())), *caches]
        if not (arguments.sysroot or arguments.installed):
            arguments.python = pythons.find(python, arguments.python)
    else:
        _fill_in(lane.build_for(python), arguments)
    if arguments.command == "repair" and lane.torch:  # the label promises it, whatever the wheel links
        required = arguments.require or sections["repair"].get("require", ())
        arguments.require = [*required, f"{TORCH}=={series(lane.torch)}.*"]
    return replace(config, **sections)


def _smoke_keys(arguments: argparse.Namespace) -> set[str]:
    return {"smoke", "device_smoke"} if arguments.require_device else {"smoke"}


def _fill_in(build: Build, arguments: argparse.Namespace) -> None:
    lane = build.lane
    environment, toolkit = handed_over(build.name)
    os.environ.update(toolkit)
    implied = {"python": environment, **build.check_options}
    if arguments.command == "repair":
        implied |= {"plat": lane.plat, "local_version": lane.variant, "ptx": lane.ptx}
    for flag, value in implied.items():
        if value and getattr(arguments, flag) is None:
            setattr(arguments, flag, value)
