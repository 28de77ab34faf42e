"""From what was given to an environment that has it installed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.errors import InputError
from manywheel.findings import Finding, note
from manywheel.preflight import published
from manywheel.preflight.contents import Contents
from manywheel.preflight.environment import install, installer_for
from manywheel.preflight.interpreter import Interpreter, choose_interpreter
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.siblings import required_siblings
from manywheel.preflight.subject import Subject, find_installed, parse_requirement, require_python
from manywheel.preflight.variants import index_named_by, is_offline, variant_indexes
from manywheel.progress import Progress


class Preparation:
    """Keeps what it has learnt, for the report of a job that is cut short."""

    def __init__(self, options: PreflightOptions, others: Sequence[Path], progress: Progress) -> None:
        self._options, self._others, self._progress = options, others, progress
        self.base: Interpreter | None = None
        self.contents: Contents | None = None
        self.indexes: list[str] = []
        self.notes: list[Finding] = []

    def run(self, given: str, scratch: Path) -> tuple[Subject, Interpreter, Contents]:
        options = self._options
        if "://" in given:
            fix = "download the wheel first, or give its name and --from-index"
            raise InputError.of("usage", "is a URL, and not a file or a name", fix=fix)
        is_file = given.endswith(".whl") or not (options.installed or options.from_index)
        wanted = Subject.of_wheel(Path(given)) if is_file else parse_requirement(given)
        self.base = base = choose_interpreter(wanted.name if isinstance(wanted, Subject) else None, options)
        if options.installed:
            self.contents = Contents(base, wanted.project if isinstance(wanted, Subject) else wanted.name)
            return find_installed(wanted, self.contents, base), base, self.contents

        wheel = Path(given)
        if isinstance(wanted, Subject):
            require_python(wanted, base)
        if options.from_index:
            wheel = self._download(wanted, wheel, options.from_index, base, scratch / "download")
            self.indexes.append(options.from_index)
        subject = wanted if isinstance(wanted, Subject) else Subject.of_wheel(wheel)
        require_python(subject, base)
        extras = f"[{','.join(wanted.extras)}]" if isinstance(wanted, Requirement) and wanted.extras else ""
        return subject, *self._install(subject, f"{wheel.absolute()}{extras}", base, scratch / "env")

    def _download(
        self, wanted: Subject | Requirement, given: Path, index: str, base: Interpreter, folder: Path
    ) -> Path:
        self._progress.stage("downloading")
        if isinstance(wanted, Requirement):
            return published.download(str(wanted), index, base, folder, self._options.pre)
        pinned = f"{wanted.name.distribution}=={wanted.name.version}"
        arrived = published.download(pinned, index, base, folder, self._options.pre)
        published.require_same(given, arrived, index)
        return arrived

    def _install(
        self, subject: Subject, wheel: str, base: Interpreter, folder: Path
    ) -> tuple[Interpreter, Contents]:
        options = self._options
        # What is published must do without local files.
        siblings = {} if options.from_index else required_siblings(subject, self._others, base)
        self._choose_indexes(subject, list(siblings.values()))
        if installer_for(base, options) != options.installer:
            cause = "pip did the install, without uv's settings, since uv cannot serve every --sysroot"
            self.notes.append(note("installer-changed", cause))
        self._progress.stage("installing")
        files = {sibling.project: path for path, sibling in siblings.items()}
        interpreter = install(wheel, files, base, folder, self.indexes, options)
        self.contents = contents = Contents(interpreter, subject.project)
        if subject.project not in contents.distributions:
            fix = "take `target` and `prefix` out of uv's configuration, or use --installer pip"
            raise InputError.of("usage", "the installer put it outside the fresh environment", fix=fix)
        if used := [path.name for project, path in files.items() if project in contents.distributions]:
            self.notes.append(note("sibling-wheel", f"installed with {', '.join(used)} from this call"))
        return interpreter, contents

    def _choose_indexes(self, subject: Subject, siblings: Sequence[Subject]) -> None:
        indexes = variant_indexes(subject, self._options.catalog, siblings)
        if not indexes or is_offline(self._options):
            return
        if setting := index_named_by(self._options):
            cause = f"{setting} names an index, so the variant's own was not used: {', '.join(indexes)}"
            fix = "if a dependency is missing or of another variant, pass it as --extra-index-url"
            self.notes.append(note("variant-index-unused", cause, fix=fix))
        else:
            self.indexes += indexes
