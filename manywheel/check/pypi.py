"""Report what PyPI would refuse, as far as a file alone can show it. This is `check --pypi`.

The rules follow those of PyPI's upload code, Warehouse, as of August 2026.
"""

from __future__ import annotations

import configparser
import email.utils
import importlib
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from packaging import metadata as core
from packaging.utils import canonicalize_version

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules.installing import scripts_of
from manywheel.check.rules.metadata import licence_files_exist, missing_licence_files
from manywheel.check.sdist import Sdist
from manywheel.codes import INSTALL_EXTRA, RUN_REPAIR
from manywheel.errors import InputError
from manywheel.findings import Finding, error, note
from manywheel.text import size_text
from manywheel.wheel.filename import SDIST_SUFFIX, name_in_files
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import parse_requirement
from manywheel.wheel.zip.audit import refused_by_pypi

CODE = "pypi-refuses"
_EXTRA = ("email_validator", "readme_renderer", "trove_classifiers")
_REBUILD = "correct the project's metadata, and build again"
_LARGEST_FILE = 100 << 20  # unless the project has been granted more
_HIGHEST_RATIO, _RATIO_APPLIES_ABOVE = 50, 64 << 20
_LONGEST_SUMMARY, _LONGEST_URL_LABEL, _LONGEST_FILE_NAME = 512, 32, 255 - len(".metadata")
_METADATA_VERSIONS = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3", "2.4", "2.5")
_LINUX = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORMS = re.compile(
    rf"any|win32|win_(arm64|amd64|ia64)|linux_armv[67]l|pyemscripten_\d+_\d+_wasm32"
    rf"|manylinux(1|2010)_(x86_64|i686)|manylinux2014_({_LINUX}|ppc64)"
    rf"|manylinux_\d+_\d+_({_LINUX}|riscv64|ppc64)|musllinux_\d+_\d+_({_LINUX}|riscv64)"
    r"|macosx_(10_\d+|(1[1-5]|2[6-9])_0)_(ppc|ppc64|i386|x86_64|arm64|intel|fat|fat3|fat64|universal2?)"
    r"|ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator)|android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)"
)


def require_extra() -> None:
    """Raise InputError unless the libraries that PyPI itself judges metadata with are installed."""
    try:
        for module in _EXTRA:
            importlib.import_module(module)
    except ModuleNotFoundError as problem:
        cause = f"--pypi needs {problem.name}, which is not installed"
        raise InputError.of("missing-extra", cause, fix=INSTALL_EXTRA.format("pypi")) from None


def refusals_of_wheel(wheel: CheckedWheel, has_own_size_limit: bool) -> Iterator[Finding]:
    """Report each reason for which PyPI would refuse a wheel."""
    assert wheel.archive
    identity, name, reader = wheel.identity, wheel.identity.name, wheel.archive.reader
    for platform in (platform for platform in name.platforms if not _PLATFORMS.fullmatch(platform)):
        fix = RUN_REPAIR if platform.startswith("linux_") else "publish it on an index of your own"
        yield _refusal(f"it has the platform tag {platform}", fix=fix)
    if name.distribution != (normalised := name_in_files(name.distribution)):
        yield _refusal(
            f"its name must start with {normalised}", fix="build with a current version of the backend"
        )
    if identity.dist_info != (expected := f"{name.distribution}-{name.version}.dist-info"):
        cause = f"its metadata is in {identity.dist_info}, and not in {expected}"
        yield _refusal(cause, fix="build with a current version of the backend, and do not rename the file")
    unpacked = sum(member.size for member in reader.members)
    if unpacked > max(_RATIO_APPLIES_ABOVE, _HIGHEST_RATIO * reader.size):
        cause = f"it unpacks to more than {_HIGHEST_RATIO} times its size, as a ZIP bomb does"
        yield _refusal(cause, fix="leave out the files that are mostly zeros, or store them uncompressed")
    for member, cause in refused_by_pypi(reader):
        fix = (
            "rename the file"
            if "control character" in cause
            else f"{RUN_REPAIR}, which writes a plain archive"
        )
        yield _refusal(cause, file=member, fix=fix)
    yield from _scripts(wheel)
    yield from _any_file(reader.path.name, reader.size, has_own_size_limit)
    yield from (replace(finding, severity="error") for finding in licence_files_exist(wheel))
    yield from _metadata(identity.metadata, f"{identity.dist_info}/METADATA")


def refusals_of_sdist(sdist: Sdist, has_own_size_limit: bool) -> Iterator[Finding]:
    """Report each reason for which PyPI would refuse an sdist."""
    metadata = sdist.metadata
    version = canonicalize_version(metadata.first("Version"), strip_trailing_zero=False)
    expected = f"{name_in_files(metadata.first('Name'))}-{version}{SDIST_SUFFIX}"
    if sdist.path.name != expected:
        yield _refusal(f"it must be called {expected}", fix="build with a current version of the backend")
    for name in (name for name, member in sdist.members.items() if member.issparse()):
        yield _refusal("the archive has a sparse member", file=name, fix="make it without tar's --sparse")
    for declared in missing_licence_files(metadata, sdist.has):
        cause = f"PKG-INFO has `License-File: {declared}`, and that file is missing"
        yield _refusal(cause, fix="correct license-files, and build again")
    yield from _any_file(sdist.path.name, sdist.size, has_own_size_limit)
    yield from _metadata(metadata, f"{sdist.top}/PKG-INFO")


def _refusal(reason: str, *, file: str = "", fix: str = _REBUILD) -> Finding:
    return error(CODE, f"PyPI refuses the upload, because {reason}", file=file, fix=fix)


def _any_file(file_name: str, size: int, has_own_size_limit: bool) -> Iterator[Finding]:
    if size > _LARGEST_FILE and not has_own_size_limit:
        fix = (
            "ask PyPI for a higher limit, and pass that as --max-size; "
            "or repair with --strip and --prune-archs"
        )
        yield _refusal(f"it is {size_text(size)}, and a project's limit starts at 100 MiB", fix=fix)
    if len(file_name) > _LONGEST_FILE_NAME:
        yield _refusal(f"its name is longer than {_LONGEST_FILE_NAME} characters", fix="give it fewer tags")


def _scripts(wheel: CheckedWheel) -> Iterator[Finding]:
    file = f"{wheel.identity.dist_info}/entry_points.txt"
    try:
        names = [script.name for script in scripts_of(wheel, strict=True)]
    except configparser.Error as problem:
        yield _refusal(f"this file is invalid: {problem.message.splitlines()[0]}", file=file)
        return
    for name in (name for name in names if not re.fullmatch(r"[\w.-]+", name)):
        yield _refusal(f"the command `{name}` has other characters than letters, digits and _.-", file=file)


def _metadata(headers: Headers, file: str) -> Iterator[Finding]:
    raw, unparsed = core.parse_email(bytes(headers))
    if raw.get("metadata_version", "") < "2.4":
        raw.pop("license_files", None)  # setuptools wrote it before it was a standard, so uploaders drop it
    reasons = [f"the field {field.title()} is unknown, repeated or malformed" for field in unparsed]
    # Uploaders send no empty field.
    raw = cast("core.RawMetadata", {key: value for key, value in raw.items() if value})
    try:
        core.Metadata.from_raw(raw)
    except core.ExceptionGroup as group:
        reasons += sorted(str(problem).splitlines()[0] for problem in group.exceptions)
    reasons += [*_beyond_the_standard(raw), *_classifiers(raw), *_addresses(raw)]
    yield from (_refusal(reason, file=file) for reason in reasons)
    if "+" in raw.get("version", ""):
        fix = (
            "publish it on an index of your own, "
            "or remove the label with `manywheel repair --local-version ''`"
        )
        yield _refusal(f"its version, {raw['version']}, has a local label", file=file, fix=fix)
    yield from _description(raw, file)


def _beyond_the_standard(raw: core.RawMetadata) -> Iterator[str]:
    if raw.get("metadata_version") not in _METADATA_VERSIONS:
        yield f"it does not accept `Metadata-Version: {raw.get('metadata_version', '')}`"
    if len(raw.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"the summary is longer than {_LONGEST_SUMMARY} characters"
    if raw.get("license") and raw.get("license_expression"):
        yield "it has both License and License-Expression"
    others = (*raw.get("provides_dist", ()), *raw.get("obsoletes_dist", ()))
    yield from (f"`{text}` is not a valid requirement" for text in others if not parse_requirement(text))
    for text in (*raw.get("requires_dist", ()), *others):
        if (requirement := parse_requirement(text)) and requirement.url:
            yield f"it requires {requirement.name} by a URL"


def _classifiers(raw: core.RawMetadata) -> Iterator[str]:
    import trove_classifiers

    for classifier in raw.get("classifiers", ()):
        if classifier in trove_classifiers.deprecated_classifiers:
            yield f"the classifier `{classifier}` is deprecated"
        elif classifier not in trove_classifiers.classifiers:
            yield f"`{classifier}` is not a classifier that it knows"


def _addresses(raw: core.RawMetadata) -> Iterator[str]:
    import email_validator

    for text in (raw.get("author_email", ""), raw.get("maintainer_email", "")):
        address = email.utils.parseaddr(text)[1]
        try:
            if address and address != "UNKNOWN":  # PyPI drops this placeholder of distutils
                email_validator.validate_email(address, check_deliverability=False)
        except email_validator.EmailNotValidError:
            yield f"`{address}` is not a valid email address"
    labelled = raw.get("project_urls", {})
    for label in (label for label in labelled if not 0 < len(label) <= _LONGEST_URL_LABEL):
        yield f"the label `{label}` of a project URL must have 1 to {_LONGEST_URL_LABEL} characters"
    plain = (url for url in (raw.get("home_page"), raw.get("download_url")) if url and url != "UNKNOWN")
    yield from (
        f"`{url}` is not an http or https URL" for url in (*plain, *labelled.values()) if not _is_url(url)
    )


def _description(raw: core.RawMetadata, file: str) -> Iterator[Finding]:
    """Render the description as PyPI does. Only reStructuredText can fail."""
    text, content_type = raw.get("description", "").strip(), raw.get("description_content_type", "")
    fix = 'set `readme = "README.md"` under [project]'
    if text in ("", "UNKNOWN"):
        yield note(
            "no-description", "has no description, so its page on PyPI will be empty", file=file, fix=fix
        )
    elif content_type.partition(";")[0].strip().lower() in ("", "text/x-rst"):
        from readme_renderer import rst

        complaints = io.StringIO()
        if rst.render(raw["description"], stream=complaints) is None:
            first = complaints.getvalue().strip().partition("\n")[0].replace("<string>:", "line ")
            fix = "correct the README" if content_type else f"if it is Markdown, {fix}; otherwise correct it"
            yield _refusal(
                f"the description does not render as reStructuredText: {first}", file=file, fix=fix
            )


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018 (it raises ValueError if the port is invalid)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and not re.search(r"\s", parts.netloc)
