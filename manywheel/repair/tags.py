"""Choose the platform tags that the repaired wheel gets, from `--plat` and the best tag of `deps.tags`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from manywheel.deps.origins import Origin
from manywheel.deps.policy import Platform, PlatformTag, Policy, libc_of
from manywheel.deps.resolve import Graph
from manywheel.deps.tags import TagVerdict, best_tag, is_true, violations
from manywheel.errors import InputError
from manywheel.findings import Finding, error, warning
from manywheel.repair.plan import Context


class ChosenTags(NamedTuple):
    """The platform tags to write, and the verdict that they come from."""

    platforms: tuple[str, ...]
    verdict: TagVerdict
    findings: Sequence[Finding] = ()


def policy_to_repair_for(platform: Platform, plat: str, old_tags: Sequence[str]) -> Policy:
    """Return the policy whose allow-list decides what is bundled: that of `--plat`, or else the newest.

    musl has no symbol versions from which an older tag could be derived, so there the input's tag counts.
    """
    tag = PlatformTag.parse(plat)
    if tag and tag != PlatformTag(platform.architecture, None) and not platform.policy_for(tag):
        cause = f"--plat {plat} does not suit a wheel for {platform.architecture} with {platform.libc}"
        raise InputError.of(
            "usage", cause, fix=f"choose auto, or a tag such as {', '.join(p.tag for p in platform.policies)}"
        )
    return platform.claimed_policy([plat]) or platform.policy_for_tags(
        old_tags if platform.libc == "musl" else ()
    )


def choose_tags(context: Context, graph: Graph) -> ChosenTags:
    """Choose the best true tag, and the requested one. It is an error if there is no such tag."""
    options, rules, old_tags = context.options, context.rules, context.identity.name.platforms
    verdict = best_tag(graph, rules)
    requested = rules.platform.claimed_policy([options.plat])
    if not graph.by_requester:
        return ChosenTags(old_tags, verdict)
    if options.plat != "auto" and not requested:  # it is the plain `linux` tag, which is always true
        return ChosenTags(old_tags if options.no_update_tags else (options.plat,), verdict)
    best = verdict.policy
    if not is_true(rules.policy, graph, rules):
        return ChosenTags(old_tags, verdict, list(_explain(context, graph, best)))
    if options.no_update_tags:  # if one of them is untrue, check's rules refuse the result
        return ChosenTags(old_tags, verdict)
    # A requested tag that auditwheel does not list, such as manylinux_2_25, can be older than the best.
    chosen = [policy for policy in (None if requested and options.only_plat else best, requested) if policy]
    if requested:
        chosen = [policy for policy in chosen if _age(policy) <= _age(requested)]
    tags = {tag for policy in chosen for tag in (policy.tag, *policy.aliases)}
    findings = []
    for old_tag in (tag for tag in old_tags if (parsed := PlatformTag.parse(tag)) and parsed.libc):
        policy = rules.platform.claimed_policy([old_tag])
        violation = next(violations(policy, graph, rules), None) if policy else None
        if (policy and not violation) or (not policy and _is_true_without_libc(old_tag, context, graph)):
            tags.add(old_tag)
        else:
            why = (
                f", because {violation.binary.name} {violation.cause}" if violation else " of these binaries"
            )
            findings.append(warning("untrue-tag", f"the tag {old_tag} is not true{why}; it is dropped"))
    return ChosenTags(tuple(sorted(tags)), verdict, findings)


def _is_true_without_libc(tag: str, context: Context, graph: Graph) -> bool:
    """Static binaries need nothing of the system, so manylinux and musllinux tags are both true of them."""
    parsed = PlatformTag.parse(tag)
    is_static = not graph.having(Origin.SYSTEM) and not any(
        libc_of(b.name, b.elf) for b in graph.by_requester
    )
    return is_static and parsed is not None and parsed.architecture == context.rules.platform.architecture


def _age(policy: Policy) -> tuple[int, ...]:
    tag = PlatformTag.parse(policy.tag)
    return tag.libc_version if tag else ()


def _explain(context: Context, graph: Graph, best: Policy | None) -> Iterator[Finding]:
    policy = context.rules.policy
    for violation in violations(policy, graph, context.rules):
        binary, fix = violation.binary, violation.fix
        if binary in graph.host_libraries and violation.version:
            fix = f"repair in a container that is as old as {policy.tag}, so that its copy is bundled"
        if best:
            fix += f", or accept fewer systems with --plat {best.tag}"
        yield error(
            violation.code, violation.cause + graph.lineage.reached_by(binary), file=binary.name, fix=fix
        )
