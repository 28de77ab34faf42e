"""Install a wheel and its dependencies into a fresh virtual environment, downloading it first if asked to."""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel import process
from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH, Variant
from manywheel.deps.installed import Distribution, installed_distributions
from manywheel.deps.layout import is_within
from manywheel.deps.shared_packages import SharedPackages
from manywheel.deps.torch import variant_label
from manywheel.environments.pythons import Interpreter
from manywheel.environments.venv import (
    PackageSources,
    Venv,
    installer_variables,
    main_index_setting,
    pip_command,
    pip_is_offline,
    pip_settings,
    site_packages,
    uv_is_offline,
)
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.findings import Finding, note
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.child import read_if_written
from manywheel.preflight.contents import Contents
from manywheel.preflight.wheel_info import (
    WheelInfo,
    choose_interpreter,
    extras_for_tests,
    find_installed,
    parse_requirement,
    require_python,
    required_siblings,
)
from manywheel.progress import Progress
from manywheel.text import decode

_OTHER_SOURCES = ("PIP_NO_INDEX", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
_BESIDES_PYPI = ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_FIND_LINKS")
# Only pip's log shows that an index was unreachable. A 404 means only that the index lacks the project.
_INDEX_UNREACHABLE = re.compile(r"Could not fetch URL \S+: (?!404 )(.*) - skipping")
# How pip and uv say that this machine does not support a wheel's tags.
_UNSUPPORTED_TAG = (
    "is not a supported wheel on this platform",
    "wheel is compatible with",
    "is incompatible with the current platform",
)


class Installation:
    """Installs one wheel for a test.

    The attributes are filled in along the way, so that the report can show them even if a step fails.
    """

    def __init__(self, options: PreflightOptions, others: Sequence[Path], progress: Progress) -> None:
        self._options, self._others, self._progress = options, others, progress
        self.base: Interpreter | None = None
        self.contents: Contents | None = None
        self.indexes: list[str] = []  # the extra indexes that preflight added
        self.notes: list[Finding] = []
        self._constraints: dict[str, str] = {}  # by project; each applies only if something requires it

    def run(self, given: str, scratch: Path) -> tuple[WheelInfo, Interpreter, Contents]:
        """Install a wheel file or a requirement under `scratch`. With `--installed`, only find it.

        Return the wheel's metadata, the Python that has the wheel installed, and all that is installed there.
        """
        options = self._options
        if "://" in given:
            fix = "download the wheel first, or pass the project's name with --from-index"
            raise InputError.of("usage", "is a URL, but preflight takes a file or a project name", fix=fix)
        is_file = given.endswith(".whl") or not (options.installed or options.from_index)
        wanted = WheelInfo.of_file(Path(given)) if is_file else parse_requirement(given)
        self.base = base = choose_interpreter(wanted.name if isinstance(wanted, WheelInfo) else None, options)
        if options.installed:
            self.contents = Contents(base, wanted.project if isinstance(wanted, WheelInfo) else wanted.name)
            return find_installed(wanted, self.contents, base), base, self.contents

        path = Path(given)
        if isinstance(wanted, WheelInfo):
            require_python(wanted, base)
        if options.from_index:
            path = self._download(wanted, path, options.from_index, base, scratch / "download")
            self.indexes.append(options.from_index)
        wheel = wanted if isinstance(wanted, WheelInfo) else WheelInfo.of_file(path)
        require_python(wheel, base)
        extras_for_tests(wheel, options)  # so that a mistake is reported before anything is installed
        if wheel.name.variant_label:  # installers ignore such a file until they implement PEP 825
            plain = scratch / str(replace(wheel.name, variant_label=""))
            path = Path(shutil.copy(path, plain))
        self._path, self._extras = (
            path.absolute(),
            wanted.extras if isinstance(wanted, Requirement) else set(),
        )
        self._venv = Venv(base, scratch / "env", inherits=options.inherit_packages)
        return wheel, *self._install(wheel)

    def add_test_requirements(self, wheel: WheelInfo, contents: Contents) -> Contents:
        """Install what the project's tests need, keeping the wheel and its torch. Return the new contents."""
        options, extras = self._options, extras_for_tests(wheel, self._options)
        if options.installed:
            return contents
        required = list(options.test_requires)
        if torch := contents.distributions.get(TORCH):
            if "@" not in self._constraints.get(TORCH, ""):  # a sibling wheel is held by its path already
                self._constraints[TORCH] = f"{TORCH}=={torch.version_text}"
        elif TORCH in self._constraints:  # the build has a torch version, but the wheel does not require it
            required.append(self._constraints[TORCH])
        if not (required or extras):
            return contents
        self._progress.stage("installing the tests' requirements")
        self._options = replace(options, pypi=False)  # users never install these, so any index may serve them
        names = {canonicalize_name(Requirement(text).name) for text in required}
        self._add_variant_indexes(wheel, {*names, *wheel.required_by(extras)})
        # Naming the wheel again keeps the installer from replacing it, or breaking what it requires.
        self._install_with_dependencies(wheel, extras, required, "the tests' requirements")
        return Contents(self._venv.interpreter(), wheel.project, contents.inherited)

    def _download(
        self, wanted: WheelInfo | Requirement, given: Path, index: str, base: Interpreter, folder: Path
    ) -> Path:
        self._progress.stage("downloading")
        if isinstance(wanted, Requirement):
            return _download_wheel(str(wanted), index, base, folder, self._options.pre)
        pinned = f"{wanted.name.distribution}=={wanted.name.version}"
        downloaded = _download_wheel(pinned, index, base, folder, self._options.pre)
        _require_same(given, downloaded, index)
        return downloaded

    def _install(self, wheel: WheelInfo) -> tuple[Interpreter, Contents]:
        options, venv = self._options, self._venv
        # Users of a published wheel do not have our local files.
        siblings = {} if options.from_index else required_siblings(wheel, self._others, venv.base)
        self._add_variant_indexes(wheel, {name for sibling in siblings.values() for name in sibling.requires})
        if venv.usable_installer(options.installer) != options.installer:
            lack = "see the image's own packages" if venv.inherits else "support every --sysroot"
            cause = f"pip was used in place of uv, which does not {lack}; uv's settings did not apply"
            self.notes.append(note("installer-changed", cause))
        self._progress.stage("installing")
        # The other wheels of this command are constraints, so each is installed only if it is required.
        files = {sibling.project: path for path, sibling in siblings.items()}
        if torch := self._torch_constraint(wheel):
            self._constraints[TORCH] = torch
        self._constraints |= {name: f"{name} @ {path.resolve().as_uri()}" for name, path in files.items()}
        venv.create()
        if venv.inherits:  # otherwise pip would be content with the base Python's copies of these versions
            urls = [
                f"{name} @ {path.absolute().as_uri()}"
                for name, path in {wheel.project: self._path, **files}.items()
            ]
            self._run_installer(urls, "it", "--no-deps", "--ignore-installed")
        self._install_with_dependencies(wheel, (), (), "it")
        interpreter = venv.interpreter()
        inherited = venv.base.site_folders if venv.inherits else ()
        self.contents = contents = Contents(interpreter, wheel.project, inherited)
        if wheel.project not in contents.distributions or contents.is_inherited(wheel.project):
            fix = "take `target` and `prefix` out of uv's configuration, or use --installer pip"
            raise InputError.of("usage", "was installed outside the fresh environment", fix=fix)
        if used := [path.name for project, path in files.items() if project in contents.distributions]:
            cause = f"installed with {', '.join(used)}, given in the same command"
            self.notes.append(note("sibling-wheel", cause))
        return interpreter, contents

    def _install_with_dependencies(
        self, wheel: WheelInfo, extras: Sequence[str], others: Sequence[str], what: str
    ) -> None:
        """Install the wheel and other requirements, taking from the shared packages what they have."""
        options, venv = self._options, self._venv
        listed = ",".join(sorted({*self._extras, *extras}))
        brackets = f"[{listed}]" if listed else ""
        sharing: AbstractContextManager[list[str]] = nullcontext([])
        if (
            options.share_packages
            and options.installer == "pip"
            and not (venv.inherits or venv.base.emulator)
        ):
            shared = SharedPackages(
                Path(options.share_packages), (self._sources(), pip_settings(), options.pypi, options.torch)
            )
            sharing = shared.installing(venv, list(map(Requirement, [wheel.project + brackets, *others])))
        with sharing as flags:
            # In a plain path, installers would take a ; for a marker and a # for a comment.
            self._run_installer([f"{wheel.project}{brackets} @ {self._path.as_uri()}", *others], what, *flags)

    def _sources(self) -> PackageSources:
        options = self._options
        extra_indexes = (*options.extra_index_url, *self.indexes)
        return PackageSources(
            options.index_url, extra_indexes, options.find_links, options.no_index, options.pre
        )

    def _torch_constraint(self, wheel: WheelInfo) -> str:
        """Return the torch that the environment must get: the image's own, or else that of the build."""
        if wheel.project == TORCH:
            return ""
        if self._venv.inherits:
            torch = installed_distributions(self._venv.base.site_folders).get(TORCH)
            return f"{TORCH}=={torch.version_text}" if torch else ""
        variant = self._variant(wheel)
        if variant and variant.torch and (self._options.torch or variant is self._options.variant):
            return variant.torch_requirement
        return self._newest_of_variant(wheel, variant) if variant and variant.accelerator.has_device else ""

    def _variant(self, wheel: WheelInfo) -> Variant | None:
        """Return the wheel's variant, with the torch that --torch names."""
        variant, torch = _variant_of(wheel, self._options.variant), self._options.torch
        if not torch or (variant and variant.torch == torch):
            return variant
        return replace(variant or Variant(variants.accelerators()["cpu"]), torch=torch)

    def _newest_of_variant(self, wheel: WheelInfo, variant: Variant) -> str:
        """Pin the newest torch that the wheel allows on its variant's index, or return an empty string.

        Otherwise a newer torch on the default index would win, whatever accelerator it is for.
        """
        index, base = variant.torch_index(self._options.catalog), self._venv.base
        if index not in self.indexes or self._options.find_links or TORCH not in wheel.requires:
            return ""
        command = [*pip_command("install", base, base.executable), *PackageSources(index).flags()]
        command += ["--dry-run", "--no-deps", "--ignore-installed", "--report=-", "--break-system-packages"]
        done = process.capture([*command, "--", *wheel.requirements_on(TORCH)], _from_one_index("install"))
        # If the index has none, the install says why, or the torch that it gets is reported.
        return (
            ""
            if done.returncode
            else f"{TORCH}=={json.loads(done.stdout)['install'][0]['metadata']['version']}"
        )

    def _add_variant_indexes(self, wheel: WheelInfo, also_required: Collection[str]) -> None:
        options = self._options
        indexes = variant_indexes(wheel, options.catalog, also_required, options.variant)
        if options.torch and (variant := self._variant(wheel)) and (variant.torch_channel or indexes):
            indexes = variant.indexes({TORCH, *wheel.requires, *also_required}, options.catalog)
        indexes = [index for index in indexes if index not in self.indexes]
        is_offline = options.no_index or (options.installer == "uv" and uv_is_offline()) or pip_is_offline()
        if not indexes or is_offline or options.pypi or options.inherit_packages:  # an image has torch
            return
        if setting := index_named_by(options):
            cause = f"{setting} names an index, so the variant's own index was not used: {', '.join(indexes)}"
            fix = "if a dependency is missing or of the wrong variant, "
            fix += "pass the variant's index as --extra-index-url"
            if (unused := note("variant-index-unused", cause, fix=fix)) not in self.notes:
                self.notes.append(unused)
        else:
            self.indexes += indexes

    def _run_installer(self, requirements: Sequence[str], what: str, *flags: str) -> None:
        """Run pip or uv with these flags. `what` names the requirements if they cannot be installed."""
        options, venv = self._options, self._venv
        installer = venv.usable_installer(options.installer)
        variables = {**installer_variables(), **options.cache_variables}
        if options.pypi:
            variables = {name: value for name, value in variables.items() if name not in _BESIDES_PYPI}
        if self._constraints:
            constraints = venv.folder / "constraints.txt"
            constraints.write_text("".join(f"{line}\n" for line in self._constraints.values()), "utf-8")
            name = f"{installer.upper()}_CONSTRAINT"  # the flag would replace the user's own constraints
            variables[name] = f"{variables.get(name, '')} {constraints.as_uri()}".strip()
        if options.share_packages:  # uv shares what it has unpacked by itself
            variables.setdefault("UV_CACHE_DIR", os.path.abspath(f"{options.share_packages}/uv"))
        command = venv.install_command(requirements, self._sources(), *flags, installer=installer)
        if (done := process.capture(command, variables)).returncode:
            cause = process.with_output(f"{installer} could not install {what}", done.stderr or done.stdout)
            if any(phrase in cause for phrase in _UNSUPPORTED_TAG):
                has = (
                    f"; this one has Python {venv.base.version} and glibc {venv.base.glibc}"
                    if venv.base.glibc
                    else ""
                )
                fix = f"run preflight on a system that supports the wheel's tags{has}"
                raise UntestableError.of("wrong-machine", cause, fix=fix)
            torch = self._constraints.get(TORCH) if TORCH in cause else None
            fix = f"torch is held to {torch} for this test, so every requirement must allow that"
            if options.pypi:
                fix = "require only what PyPI has, or keep this wheel off PyPI"
            raise FaultError.of("install-failed", cause, fix=fix if torch or options.pypi else "")


def variant_indexes(
    wheel: WheelInfo, catalog: Catalog, also_required: Collection[str] = (), built_as: Variant | None = None
) -> list[str]:
    """List the indexes that the wheel's variant implies for its dependencies, such as PyTorch's for cu130."""
    requires = wheel.requires.union(also_required)
    variant = _variant_of(wheel, built_as)
    if variant and variant.torch:  # torch may come through another requirement
        requires |= {TORCH}
    return variant.indexes(requires, catalog) if variant else []


def _variant_of(wheel: WheelInfo, built_as: Variant | None) -> Variant | None:
    """Return the build's variant, which knows more about torch than a label can say, or else the label's."""
    label = variant_label(wheel.label, built_as)
    return built_as if built_as and label == built_as.label else variants.parse(label)


def index_named_by(options: PreflightOptions) -> str:
    """Name the flag or setting with which the user chose the main index, or return an empty string.

    If the user chose one, preflight does not add the variant's indexes. --extra-index-url does not count.
    """
    if options.index_url:
        return "--index-url"
    if options.keep_variant_indexes:
        return (
            ""  # `build` takes torch from the variant's index even if a mirror is set, so the test must too
        )
    return "--from-index" if options.from_index else main_index_setting()


def split_sites(interpreter: Interpreter, contents: Contents, folder: Path) -> Interpreter:
    """Make an environment that has each installed distribution under its own prefix, as Nix and Bazel do."""
    venv = Venv(interpreter, folder / "env")
    venv.create()
    lines = []
    for distribution in contents.distributions.values():
        prefix = folder / "prefixes" / distribution.name
        site = site_packages(interpreter, prefix)
        # A hard link changes the link count and ctime of the original, which --installed must not touch.
        _link_files(distribution, str(site), str(prefix), symbolic=interpreter.read_only)
        lines.append(f"import site; site.addsitedir({str(site)!a})\n")
    (site_packages(interpreter, venv.folder) / "split.pth").write_text("".join(lines), encoding="utf-8")
    return venv.interpreter()


def _link_files(distribution: Distribution, site: str, prefix: str, symbolic: bool) -> None:
    """Link each file into `site`. Folders are created and not linked, so that `..` cannot lead back."""
    made = set()
    for name, source in distribution.files.items():
        destination = os.path.normpath(os.path.join(site, name))
        if not is_within(destination, prefix) or not os.path.isfile(source) or os.path.lexists(destination):
            continue
        if (parent := os.path.dirname(destination)) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        try:
            (os.symlink if symbolic else os.link)(source, destination)
        except OSError:  # a file system without hard links
            os.symlink(source, destination)


def _download_wheel(requirement: str, index: str, base: Interpreter, folder: Path, pre: bool) -> Path:
    """Download the wheel that pip picks for this Python from one index, with no other source or cache."""
    folder.mkdir()
    log = folder / "log"
    command = [*pip_command("download", base, base.executable), *PackageSources(index, pre=pre).flags()]
    command += [f"--dest={folder}", "--no-deps", "--no-cache-dir", "--only-binary=:all:", f"--log={log}"]
    variables = _from_one_index("download")
    done = process.capture([*command, requirement], variables)
    if done.returncode and "a different python" in done.stderr.lower():
        # Download it anyway, so that the report can quote its Requires-Python.
        done = process.capture([*command, "--ignore-requires-python", requirement], variables)
    if not done.returncode:
        return next(folder.glob("*.whl"))
    if unreachable := _INDEX_UNREACHABLE.search(decode(read_if_written(log))):
        cause = f"the index {index} could not be read: {unreachable[1]}"
        fix = "check the URL, the network and the credentials"
        raise UntestableError.of("index-unreachable", cause, fix=fix)
    cause = f"pip could not get a wheel of {requirement} from {index}"
    raise FaultError.of("not-on-index", process.with_output(cause, done.stderr or done.stdout))


def _from_one_index(command: str) -> dict[str, str]:
    """Return the variables for a pip command that must see only the index that it is given."""
    return {name: value for name, value in installer_variables(command).items() if name not in _OTHER_SOURCES}


def _require_same(given: Path, downloaded: Path, index: str) -> None:
    if downloaded.name != given.name:
        what = f"{downloaded.name} instead of this wheel"
    elif not filecmp.cmp(given, downloaded, shallow=False):
        what = "a file with this name but different contents"
    else:
        return
    raise FaultError.of(
        "index-wheel-differs",
        f"{index} gives users {what}",
        fix="publish this wheel under a new version or build tag, and yank any wheel that outranks it",
    )
