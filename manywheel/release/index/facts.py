"""Read and write `builds.json`, which says what each published file was built from and which GPUs it is for.

No page depends on it. It stands beside the manifest, so that the manifest keeps its format.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from manywheel.release.index.documents import dump_document, parsing_document, string_list, typed

FACTS = "builds.json"


class BuildFacts(NamedTuple):
    """What is known about one file's build. An empty field is unknown."""

    commit: str = ""
    gpu_code: tuple[str, ...] = ()  # such as sm_90a, compute_120 or gfx942


def parse_facts(content: bytes, where: str) -> dict[str, BuildFacts]:
    """Return the facts by the path of each file. `where` names the document in errors."""
    with parsing_document(
        content, where, "restore it, or delete it: only `pick` and --commit use it"
    ) as document:
        return {
            path: BuildFacts(typed(fields["commit"], str), string_list(fields["gpu_code"]))
            for path, fields in typed(document["files"], dict).items()
        }


def dump_facts(facts: Mapping[str, BuildFacts]) -> bytes:
    """Serialise the facts of one project folder."""
    return dump_document({"files": {path: known._asdict() for path, known in facts.items()}})
