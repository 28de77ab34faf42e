"""Writing a plan out. The wheel gets its name only after it has been read back."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Collection
from pathlib import Path

from manywheel.archive.reader import ZipReader
from manywheel.archive.writer import draft_in
from manywheel.errors import FaultError, InputError
from manywheel.progress import Progress
from manywheel.repair.assembly import assemble
from manywheel.repair.options import RepairOptions
from manywheel.repair.plan import Plan
from manywheel.repair.verify import verify_closure, verify_directory
from manywheel.sizes import parse_size, size_text


class WheelBuilder:
    def __init__(
        self, reader: ZipReader, plan: Plan, options: RepairOptions, threads: int, progress: Progress
    ) -> None:
        self._reader = reader
        self._plan = plan
        self._options = options
        self._threads = threads
        self._progress = progress

    def write(self, inputs: Collection[Path]) -> Path:
        """`inputs` are never replaced: an output of the same name must be the same bytes."""
        folder = self._options.wheel_dir
        folder.mkdir(parents=True, exist_ok=True)
        with draft_in(folder) as (draft, stream):
            fingerprints, edited = assemble(
                self._reader, self._plan, self._options, self._threads, self._progress, stream
            )
            stream.close()  # NFS may report a full disk only now
            verify_closure(self._plan, edited)
            self._check_budget(draft.stat().st_size)
            verify_directory(draft, fingerprints)
            if self._reader.has_changed():
                raise FaultError.of(
                    "input-changed", "changed while it was being repaired", fix="run the repair again"
                )
            return self._publish(draft, folder / str(self._plan.name), inputs)

    def _check_budget(self, size: int) -> None:
        budget = parse_size(self._options.max_size or "")
        if budget is not None and size > budget:
            cause = f"would be {size_text(size)}, which is over the budget of {size_text(budget)}"
            raise FaultError.of("over-budget", cause, fix="try --strip, --prune-archs or --runtime link")

    def _publish(self, draft: Path, output: Path, inputs: Collection[Path]) -> Path:
        if not (output.exists() and any(path.exists() and output.samefile(path) for path in inputs)):
            os.replace(draft, output)
        elif not filecmp.cmp(draft, output, shallow=False):
            cause = f"the result would replace the input {output}"
            raise InputError.of("would-replace-input", cause, fix="choose another folder with -w")
        return output
