"""From what was given to an environment that has it installed."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel import process
from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.errors import FaultError, InputError, ManywheelError, UntestableError
from manywheel.findings import Finding, error, note
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.child import read_text
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.interpreter import Interpreter, choose_interpreter
from manywheel.preflight.subject import Subject, find_installed, parse_requirement, require_python
from manywheel.preflight.venv import (
    install,
    installer_for,
    installer_variables,
    is_on,
    pip_command,
    pip_settings,
)
from manywheel.progress import Progress
from manywheel.wheel.filename import WheelName

_OTHER_SOURCES = ("PIP_NO_INDEX", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
# pip tells only its log why it had no answer. A 404 is an answer: the project is not there.
_NO_ANSWER = re.compile(r"Could not fetch URL \S+: (?!404 )(.*) - skipping")


def download(requirement: str, index: str, base: Interpreter, folder: Path, pre: bool) -> Path:
    folder.mkdir()
    log = folder / "log"
    command = [*pip_command("download", base, base.executable), f"--index-url={index}", f"--dest={folder}"]
    command += ["--no-deps", "--no-cache-dir", "--only-binary=:all:", f"--log={log}", *["--pre"] * pre]
    variables = {
        name: value for name, value in installer_variables("download").items() if name not in _OTHER_SOURCES
    }
    done = process.capture([*command, requirement], variables)
    if done.returncode and "a different python" in done.stderr.lower():
        # Fetch it all the same: its own metadata will say which Python it needs.
        done = process.capture([*command, "--ignore-requires-python", requirement], variables)
    if not done.returncode:
        return next(folder.glob("*.whl"))
    if no_answer := _NO_ANSWER.search(read_text(log)):
        cause = f"the index {index} could not be read: {no_answer[1]}"
        raise UntestableError.of(
            "index-unreachable", cause, fix="check the URL, the network and the credentials"
        )
    cause = f"pip could not get a wheel of {requirement} from {index}"
    raise FaultError.of("not-on-index", process.with_output(cause, done.stderr or done.stdout))


def require_same(wheel: Path, arrived: Path, index: str) -> None:
    if arrived.name != wheel.name:
        what = f"{arrived.name} instead"
    elif not filecmp.cmp(wheel, arrived, shallow=False):
        what = "other bytes under this name"
    else:
        return
    raise FaultError.of(
        "index-wheel-differs",
        f"{index} gives users {what}",
        fix="publish this wheel under a new version or build tag, and withdraw any that outranks it",
    )


# The other wheels of the same call that a wheel requires: no index has them yet.


def required_siblings(
    subject: Subject, others: Sequence[Path], interpreter: Interpreter
) -> dict[Path, Subject]:
    """At most one for each project, needed directly or through another. Markers are left to the installer."""
    chosen: dict[Path, Subject] = {}
    projects = {subject.project}
    waiting = list(subject.requirements)
    while waiting:
        requirement = waiting.pop(0)
        if canonicalize_name(requirement.name) in projects or requirement.url:
            continue
        candidates = dict(_candidates(requirement, others, interpreter))
        # One call may hold several variants: the wheel's own is best, then one that suits them all.
        for label in (subject.label, "", None):
            if path := next((p for p, other in candidates.items() if label in (None, other.label)), None):
                chosen[path] = candidates[path]
                projects.add(chosen[path].project)
                waiting += chosen[path].requirements
                break
    return chosen


def _candidates(
    requirement: Requirement, others: Sequence[Path], interpreter: Interpreter
) -> Iterator[tuple[Path, Subject]]:
    for path in others:
        with contextlib.suppress(ManywheelError, OSError):  # its own report says what is wrong with it
            name = WheelName.parse(path.name)
            if (
                canonicalize_name(name.distribution) == canonicalize_name(requirement.name)
                and requirement.specifier.contains(name.version, prereleases=True)
                and name.fits_python(interpreter.version, interpreter.platforms)
            ):
                yield path, Subject.of_wheel(path)


# What a label such as +cu130 implies: where the dependencies are, and which torch is the right one.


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
    if mismatch := torch_mismatch(wanted, TorchBuild.read(torch.version, torch.site)):
        fix = f"take torch from {wanted.torch_index(catalog)}, and require a version that exists there"
        if mismatch.kind == "torch version":
            fix = f"make it require that one: `manywheel repair --require 'torch=={wanted.torch}.*'`"
        yield error("wrong-torch-variant", str(mismatch), fix=fix)


def built_for(torch: Distribution) -> str:
    variant = TorchBuild.read(torch.version, torch.site).variant
    return variant.base if variant else ""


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
            return download(str(wanted), index, base, folder, self._options.pre)
        pinned = f"{wanted.name.distribution}=={wanted.name.version}"
        arrived = download(pinned, index, base, folder, self._options.pre)
        require_same(given, arrived, index)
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
