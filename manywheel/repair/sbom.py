"""Record the bundled libraries in the wheel: a CycloneDX SBOM (PEP 770), and their licence texts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from manywheel import __version__
from manywheel.errors import FaultError
from manywheel.findings import Finding, note
from manywheel.repair.plan import BundledLibrary, Files, PlannedFile, ReadFile
from manywheel.repair.provenance import Provenance, trace
from manywheel.wheel.scan import Identity

SBOM = "sboms/manywheel.cdx.json"
LICENCES = "licenses/bundled"
_FORMAT_VERSION = "1"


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
        fix = "unless it is your own code, ship the text with --include FILE=FOLDER"
        return added, [
            note("no-licence-text", f"no licence text was found for {', '.join(unlicensed)}", fix=fix)
        ]
    return added, []


def bundled_before(files: Files, identity: Identity, read: ReadFile) -> set[str]:
    """Return the file names of the libraries that earlier repairs bundled."""
    name = f"{identity.dist_info}/{SBOM}"
    components = _parse(name, read(files[name]))["components"] if name in files else []
    return {str(component["bom-ref"]).rpartition("#")[0] for component in components}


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
