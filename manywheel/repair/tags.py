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

    A musl wheel without `--plat` keeps the policy of its own tag, because musl has no symbol versions from
    which to work out an older one.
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
    """Choose the wheel's tags: the oldest that it satisfies, and the one that `--plat` asks for.

    The input's tags are kept if the wheel satisfies them. If it does not satisfy the policy that it is
    repaired for, the result holds errors that say why.
    """
    options, rules, old_tags = context.options, context.rules, context.identity.name.platforms
    verdict = best_tag(graph, rules)
    requested = rules.platform.claimed_policy([options.plat])
    if not graph.by_requester:
        return ChosenTags(old_tags, verdict)
    if options.plat != "auto" and not requested:  # the plain `linux` tag, which every wheel satisfies
        return ChosenTags(old_tags if options.no_update_tags else (options.plat,), verdict)
    best = verdict.policy
    if not is_true(rules.policy, graph, rules):
        return ChosenTags(old_tags, verdict, list(_explain(context, graph, best)))
    if options.no_update_tags:  # check's rules refuse the result if it does not satisfy these tags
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
            why = f": {violation.binary.name} {violation.cause}" if violation else ""
            findings.append(
                warning("untrue-tag", f"the tag {old_tag} is dropped, as the wheel does not satisfy it{why}")
            )
    return ChosenTags(tuple(sorted(tags)), verdict, findings)


def _is_true_without_libc(tag: str, context: Context, graph: Graph) -> bool:
    """Tell whether the binaries are all static, and are built for this tag's architecture.

    They then need nothing from the system, so they satisfy both manylinux and musllinux tags.
    """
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
            fix = f"repair in an image that is as old as {policy.tag}, so that an older copy is bundled"
        if best:
            fix += f", or pass --plat {best.tag}, which installs on fewer systems"
        yield error(
            violation.code, violation.cause + graph.lineage.reached_by(binary), file=binary.name, fix=fix
        )
