"""`preflight --image`: run the whole preflight in a container, and pass its report on."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from manywheel import source
from manywheel.catalog import variants
from manywheel.deps.policy import linux_tags
from manywheel.environments.containers import ContainerSpec, device_options
from manywheel.environments.portable import local_folders
from manywheel.errors import FaultError
from manywheel.options.common import SOURCE_COPY_VARIABLE
from manywheel.options.preflight import PreflightOptions
from manywheel.pipeline.machines import machines
from manywheel.pipeline.option_reader import OptionReader
from manywheel.progress import SILENT, Progress
from manywheel.wheel.filename import WheelName


def preflight_in_image(
    wheels: Sequence[str],
    options: PreflightOptions,
    reader: OptionReader,
    flags: Sequence[str],
    stdout: IO[bytes] | None = None,
    progress: Progress = SILENT,
) -> int:
    """Run `manywheel preflight` in `options.image` with the same options, and return its exit code.

    `flags` are more flags for it, such as --json. The container can read the files that the options name, and
    cannot write to any of them.
    """
    assert options.image
    names = [WheelName.parse(os.path.basename(wheel)) for wheel in wheels if wheel.endswith(".whl")]
    architectures = [tag.architecture for name in names for tag in linux_tags(name)]
    places = [*wheels, *options.smoke, *options.find_links, *options.extra_index_url]
    places += filter(None, (options.index_url, options.from_index, str(reader.named_config or "")))
    labelled = (variants.accelerator_name(name.label) for name in names)
    accelerator = (
        options.variant.accelerator if options.variant else variants.accelerators().get(next(labelled, ""))
    )
    if shared := options.share_packages:
        os.makedirs(shared, exist_ok=True)
    kept = [*options.cache_variables.values(), *filter(None, [shared])]
    spec = ContainerSpec(
        options.image,
        platform.machine() if options.sysroot else next(iter(architectures), platform.machine()),
        readable=[Path.cwd(), *local_folders(places)],
        writable=[Path(folder).resolve() for folder in kept if os.path.isdir(folder)],
        options=device_options(accelerator) if accelerator and options.require_device else [],
    )
    variables = {name: os.environ[name] for name in options.pass_env if name in os.environ}
    variables |= {"MANYWHEEL_CONFIG": str(reader.named_config)} if reader.named_config else {}
    if (config := reader.config) and config.upstream and options.command_to_run:  # it cannot be fetched there
        folder = source.work_folder("tests/in-image")
        variables[SOURCE_COPY_VARIABLE] = str(
            source.copy_repository(config, folder / "source", with_ignored=True)[0]
        )
    arguments = ["preflight", *reader.as_arguments(PreflightOptions, leaving_out=("image", "engine")), *flags]
    progress.start_wheel(options.image)
    with machines(options.engine, "leave out --image", progress) as opener, opener.open(spec) as machine:
        progress.pause()
        outcome = machine.manywheel([*arguments, "--", *wheels], variables, stdout)
    if outcome.unprinted:
        raise FaultError(*outcome.unprinted)
    return outcome.exit_code
