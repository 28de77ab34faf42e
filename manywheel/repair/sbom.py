"""Record where the bundled libraries came from: a CycloneDX SBOM (PEP 770), and their licence texts.

This machine's package manager (dpkg, rpm or apk) is asked which package owns each library.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.utils import canonicalize_name

from manywheel import __version__
from manywheel.errors import FaultError
from manywheel.findings import Finding, note
from manywheel.process import capture
from manywheel.repair.plan import BundledLibrary, Files, PlannedFile, ReadFile
from manywheel.text import decode
from manywheel.wheel.scan import Identity

SBOM = "sboms/manywheel.cdx.json"
LICENCES = "licenses/bundled"
_FORMAT_VERSION = "1"

_LICENCE_NAME = re.compile(r"(licen[cs]e|copying|copyright|notice|eula).*", re.IGNORECASE)
_RPM_BATCH = 32
_FEW_PATHS = 8
_COMMON_LICENCE = re.compile(r"/usr/share/common-licenses/([\w.+-]*\w)")


def plan_sbom(
    files: Files, identity: Identity, bundled: Sequence[BundledLibrary], sysroot: str, read: ReadFile
) -> tuple[Files, list[Finding]]:
    """Return the SBOM and the licence texts to add, and a note on the libraries that have no licence text.

    What an earlier repair recorded is kept.
    """
    name = f"{identity.dist_info}/{SBOM}"
    earlier = _parse(name, read(files[name])) if name in files else None
    if not (earlier or bundled):
        return {}, []
    origins = trace([library.source for library in bundled], sysroot)
    components = {component["bom-ref"]: component for component in earlier["components"]} if earlier else {}
    added: dict[str, PlannedFile] = {}
    for library in bundled:
        origin = origins[library.source]
        component = _component(library, origin)
        components[component["bom-ref"]] = component
        for text in origin.licences:
            if (member := f"{identity.dist_info}/{LICENCES}/{origin.package}/{text.name}") not in files:
                added.setdefault(member, PlannedFile(text))
    document = _document(identity, [components[key] for key in sorted(components)])
    if earlier and not bundled:
        document["metadata"]["tools"] = earlier["metadata"]["tools"]
    if document != earlier:
        added[name] = PlannedFile(json.dumps(document, indent=2).encode() + b"\n")
    if unlicensed := [library.name for library in bundled if not origins[library.source].licences]:
        fix = "unless it is your own code, add its licence text with --include FILE=FOLDER"
        return added, [
            note("no-licence-text", f"no licence text was found for {', '.join(unlicensed)}", fix=fix)
        ]
    return added, []


def bundled_before(files: Files, identity: Identity, read: ReadFile) -> set[str]:
    """Return the file names of the libraries that earlier repairs bundled."""
    name = f"{identity.dist_info}/{SBOM}"
    components = _parse(name, read(files[name]))["components"] if name in files else []
    return {str(component["bom-ref"]).rpartition("#")[0] for component in components}


class Provenance(NamedTuple):
    """The package that a library came from, and the files that hold its licence."""

    package: str
    version: str = ""
    purl: str = ""
    licences: tuple[Path, ...] = ()


# Each takes the root folder and paths inside it, and answers for those that its database knows.
_Lookup = Callable[[str, Sequence[str]], dict[str, Provenance]]


def trace(paths: Sequence[str], sysroot: str) -> dict[str, Provenance]:
    """Find the package of each library, by asking dpkg, rpm and apk, or else by looking beside the file."""
    # Where /lib is a link to /usr/lib, a database may know a file by either name.
    spellings = {
        path: list(dict.fromkeys([inside, inside.removeprefix("/usr")]))
        for path in paths
        if (inside := path.removeprefix(sysroot)) != path or not sysroot
    }
    found: dict[str, Provenance] = {}
    lookups: tuple[_Lookup, ...] = (_dpkg, _rpm, _apk)
    for lookup in lookups:
        if unknown := [name for path, names in spellings.items() if path not in found for name in names]:
            known = lookup(sysroot, unknown)
            found.update(
                {path: known[name] for path, names in spellings.items() for name in names if name in known}
            )
    texts_at_top = functools.cache(_licences_in)  # many libraries share one prefix
    return {path: found.get(path) or _unpackaged(Path(path), texts_at_top) for path in paths}


def _component(library: BundledLibrary, origin: Provenance) -> dict[str, Any]:
    file_name = library.destination.rpartition("/")[2]
    return {
        "type": "library",
        "bom-ref": f"{file_name}#{library.sha256[:16]}",
        "name": origin.package,
        **{key: value for key, value in (("version", origin.version), ("purl", origin.purl)) if value},
        "hashes": [{"alg": "SHA-256", "content": library.sha256}],
        "properties": [{"name": "manywheel:file", "value": file_name}],
    }


def _document(identity: Identity, components: list[dict[str, Any]]) -> dict[str, Any]:
    project, version = canonicalize_name(identity.name.distribution), identity.name.version
    purl = f"pkg:pypi/{project}@{quote(version, safe='')}"
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {
                "type": "library",
                "bom-ref": purl,
                "name": project,
                "version": version,
                "purl": purl,
            },
            "tools": {"components": [{"type": "application", "name": "manywheel", "version": __version__}]},
            "properties": [{"name": "manywheel:format", "value": _FORMAT_VERSION}],
        },
        "components": components,
        "dependencies": [{"ref": purl, "dependsOn": [component["bom-ref"] for component in components]}],
    }


def _parse(name: str, content: bytes) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(content)
        is_ours = {"name": "manywheel:format", "value": _FORMAT_VERSION} in document["metadata"]["properties"]
        if (
            is_ours
            and document["metadata"]["tools"]
            and isinstance(document["components"], list)
            and all(isinstance(c["bom-ref"], str) for c in document["components"])
        ):
            return document
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    cause = "is damaged, or was written by a newer manywheel"
    raise FaultError.of("bad-sbom", cause, file=name, fix="repair the original wheel, or upgrade manywheel")


def _dpkg(root: str, paths: Sequence[str]) -> dict[str, Provenance]:
    """Find the Debian package that owns each path.

    This reads dpkg's own files, since `dpkg-query --search` takes as long as the rest of a small repair.
    """
    owners = _dpkg_owners(f"{root}/var/lib/dpkg/info", paths)
    status = Path(f"{root}/var/lib/dpkg/status")
    entries = status.read_bytes().split(b"\n\n") if owners and status.is_file() else []
    found = {}
    for package in dict.fromkeys(owners.values()):
        name = package.partition(":")[0]
        # The copies of a package for several architectures must have one version.
        own = (entry for entry in entries if entry.startswith(os.fsencode(f"Package: {name}\n")))
        stated = re.search(rb"^Version: (\S+)", b"\n".join(own), re.MULTILINE)
        version = decode(stated[1]) if stated else ""
        notice = Path(f"{root}/usr/share/doc/{name}/copyright")
        # Debian's notices refer to the long licences instead of including them.
        cited = _COMMON_LICENCE.findall(decode(notice.read_bytes())) if notice.is_file() else []
        texts = [notice, *(Path(f"{root}/usr/share/common-licenses/{text}") for text in sorted(set(cited)))]
        found[package] = _packaged("deb", root, name, version, texts)
    return {path: found[package] for path, package in owners.items()}


def _dpkg_owners(folder: str, paths: Sequence[str]) -> dict[str, str]:
    wanted = {os.fsencode(path): path for path in paths}
    owners: dict[str, str] = {}
    names = os.listdir(folder) if os.path.isdir(folder) else []
    for name in sorted(name for name in names if name.endswith(".list")):
        with contextlib.suppress(OSError), open(f"{folder}/{name}", "rb", buffering=0) as file:
            text = file.read()
            # A few searches are quicker than splitting the list; thousands are not.
            is_worth_splitting = len(wanted) > _FEW_PATHS or any(path in text for path in wanted)
            for path in wanted.keys() & text.split(b"\n") if is_worth_splitting else ():
                owners.setdefault(wanted[path], name.removesuffix(".list"))
    return owners


def _rpm(root: str, paths: Sequence[str]) -> dict[str, Provenance]:
    # Asked about a database that does not exist, rpm would create one.
    databases = (Path(f"{root}/{folder}") for folder in ("var/lib/rpm", "usr/lib/sysimage/rpm"))
    if not any(any(folder.glob("*")) for folder in databases) or not shutil.which("rpm"):
        return {}
    query = ["rpm", f"--root={root or '/'}", "--query"]
    # rpm's answers do not name their paths, so a batch only shows whether to ask about its paths singly.
    batches = [paths[at : at + _RPM_BATCH] for at in range(0, len(paths), _RPM_BATCH)]
    ask = [*query, "--queryformat", "owned\n", "--file"]
    if len(batches) > 1:
        batches = [batch for batch in batches if "owned" in capture([*ask, *batch]).stdout.splitlines()]
    found = {}
    for path in (path for batch in batches for path in batch):
        owner = capture(
            [*query, "--queryformat", "%{NAME}\t%{VERSION}-%{RELEASE}\t%{SOURCERPM}\n", "--file", path]
        )
        if owner.returncode == 0 and owner.stdout.count("\t") >= 2:
            name, version, source = owner.stdout.splitlines()[0].split("\t")
            listed = capture([*query, "--licensefiles", name]).stdout.splitlines()
            texts = [Path(root + line) for line in listed if line.startswith("/")]
            if not texts:  # the subpackages of one source often share one package's texts, as libgomp does
                siblings = capture(
                    [*query, "--all", "--queryformat", "%{SOURCERPM}\t%{NAME}\n"]
                ).stdout.splitlines()
                names = sorted(line.partition("\t")[2] for line in siblings if line.startswith(f"{source}\t"))
                texts = [text for other in names for text in _texts_of(Path(f"{root}/usr"), other)]
            found[path] = _packaged("rpm", root, name, version, texts)
    return found


def _apk(root: str, paths: Sequence[str]) -> dict[str, Provenance]:
    database = Path(f"{root}/lib/apk/db/installed")
    found = {}
    latest: dict[str, str] = {}
    for line in decode(database.read_bytes()).splitlines() if database.is_file() else ():
        key, _, latest[key] = line.partition(":")
        if key == "R" and (path := f"/{latest.get('F')}/{latest['R']}") in paths:
            name = latest.get("P", "")
            found[path] = _packaged(
                "apk", root, name, latest.get("V", ""), _texts_of(Path(f"{root}/usr"), name)
            )
    return found


def _packaged(kind: str, root: str, name: str, version: str, texts: Sequence[Path]) -> Provenance:
    release = Path(f"{root}/etc/os-release")
    vendor = re.search(
        r"^ID=\W?([\w.-]+)", decode(release.read_bytes()) if release.is_file() else "", re.MULTILINE
    )
    purl = f"pkg:{kind}/{vendor[1] + '/' if vendor else ''}{quote(name, safe='')}@{quote(version, safe=':')}"
    return Provenance(name, version, purl, tuple(text for text in texts if text.is_file()))


def _unpackaged(path: Path, texts_at_top: Callable[[Path], list[Path]]) -> Provenance:
    """Describe a library that no package manager owns, with the licence texts that are near it.

    After `make install` the texts are under share/, and an unpacked SDK has them in its top folder.
    """
    name = path.name.partition(".so")[0]
    if not path.parent.name.startswith("lib"):
        return Provenance(name)
    prefix = path.parent.parent
    texts = _texts_of(prefix, name) or _texts_of(prefix, name.removeprefix("lib"))
    is_shared_prefix = str(prefix) in ("/", "/usr", "/usr/local") or (prefix / "conda-meta").exists()
    return Provenance(name, licences=tuple(texts or ([] if is_shared_prefix else texts_at_top(prefix))))


def _texts_of(prefix: Path, package: str) -> list[Path]:
    dedicated = sorted(path for path in (prefix / "share/licenses" / package).glob("*") if path.is_file())
    return dedicated or _licences_in(prefix / "share/doc" / package)


def _licences_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _LICENCE_NAME.fullmatch(path.name) and path.is_file())
